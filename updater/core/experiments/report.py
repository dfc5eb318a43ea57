"""A look, with posterior figures and a sentence, as the results that users see."""

import math
from typing import Any

import numpy as np

from updater.core.experiments import sentences
from updater.core.experiments.look import Contest, Look
from updater.core.experiments.roster import Roster
from updater.core.experiments.sentences import Facts, Rival
from updater.core.experiments.tally import Tally
from updater.inference.arrays import Floats
from updater.inference.numerics import quietly

Result = dict[str, Any]
STATUSES: dict[float, str] = {1: "better", 0: "undecided", -1: "worse"}


class Report:
    """Figures for all the tests of a look are worked out together; `result` then picks one test's."""

    def __init__(self, roster: Roster, tally: Tally, look: Look, now: float) -> None:
        self._config, self._look, self._now, self._unit = roster.config, look, now, tally.unit
        self._size = size = look.seats.shape[1]
        *each, self._names = roster.arms.keys().take(look.seats.ravel()).columns()
        self.labels = list(zip(*each, strict=True))[::size] if each and size else roster.labels(look.tests)
        self._seen = roster.arms["seen"][look.seats].tolist()
        self._crossed = roster.tests["crossed"][look.tests].tolist() if tally.stream.config.unit else None
        self._split_log_e = _plain(look.split.log_e)
        self._arms: list[dict[str, Any]] = []
        self._rivals: list[Rival] = []
        if self._size:
            self._describe(tally)

    @quietly
    def _describe(self, tally: Tally) -> None:
        from updater.inference.experiments.comparison import Comparison  # brings scipy

        level = tally.stream.config.level
        posterior, trials, events = tally.posterior(self._look.seats.ravel(), self._now)
        comparison = Comparison(posterior, self._size)
        stray = self._look.split.stray
        standing = comparison.standing(self._config.goal == "higher", stray if stray.any() else None)
        columns = {"n": trials, "total": events, "mean": posterior.belief.mean()}
        columns |= {"p_best": standing.p_best.ravel(), "expected_loss": standing.expected_loss.ravel()}
        if self._config.split == "any":
            columns["weight"] = standing.weight.ravel()
        self._arms = [dict(zip(columns, row, strict=True)) for row in _plain(np.array(list(columns.values())).T)]
        if self._look.contest:
            self._compare(self._look.contest, standing.p_beats_control[:, 1:], comparison.lifts(level))

    def _compare(self, contest: Contest, p_beats_control: Floats, lifts: Floats) -> None:
        evidence, threshold = contest.evidence, contest.log_threshold
        columns = [p_beats_control.ravel(), *lifts.reshape(-1, 3).T, evidence.log_e, *evidence.safe_lifts(threshold).T]
        figures = zip(_plain(np.array(columns).T), contest.status.ravel().tolist(), strict=True)
        variants = [arm for place, arm in enumerate(self._arms) if place % self._size]
        for arm, ((chance, lower, median, upper, log_e, *safe), status) in zip(variants, figures, strict=True):
            arm["p_beats_control"], arm["lift"] = chance, {"lower": lower, "median": median, "upper": upper}
            arm["log_e"], arm["safe_lift"] = log_e, {"lower": safe[0], "upper": safe[1]}
            arm["status"] = STATUSES[status]
        names = [name for place, name in enumerate(self._names) if place % self._size]
        flags = contest.stray, contest.overlap, contest.too_few_records, contest.within_margin, contest.leaning > 0
        facts = *flags, evidence.information, evidence.present_lift(), evidence.growth_needed(threshold)
        self._rivals = list(map(Rival, names, variants, *(fact.ravel().tolist() for fact in facts), strict=True))

    def decision(self, row: int) -> dict[str, Any]:
        """The verdict that a decisive look has reached, with the figures of this moment."""
        contest = self._look.contest
        assert contest
        winner = self._config.control if contest.control_wins[row] else None
        if contest.variant_wins[row]:
            better = [
                rival for rival in self._own_rivals(row) if rival.figures["status"] == "better" and not rival.is_stray
            ]
            winner = max(better, key=lambda it: (it.figures["p_best"] or 0, it.figures["log_e"], it.name)).name
        verdict = "equivalent" if winner is None else "winner"
        return {"time": self._now, "verdict": verdict, "winner": winner, "arms": self._own_arms(row)}

    def result(self, row: int, decided: dict[str, Any] | None, invalid: bool) -> Result:
        look, own = self._look, slice(row * self._size, (row + 1) * self._size)
        result = bare_result(
            self._config.name, dict(zip(self._config.each, self.labels[row], strict=True)), decided, invalid
        )
        result["split"] = {"log_e": self._split_log_e[row], "mismatch": bool(look.split.mismatch[row])}
        result["arms"] = self._own_arms(row)
        if self._crossed is not None:
            result["users_in_two_arms"] = int(self._crossed[row])
        names = self._names[own]
        facts = Facts(
            config=self._config,
            result=result,
            unit=self._unit,
            seen={name for name, seen in zip(names, self._seen[row], strict=True) if seen},
            strays={name for name, stray in zip(names, look.split.stray[row].tolist(), strict=True) if stray},
            shares=sorted(zip(names, look.split.seen[row].tolist(), look.split.intended[row].tolist(), strict=True)),
            overfull=bool(look.overfull[row]),
            rivals=self._own_rivals(row),
        )
        result["reason"] = sentences.reason(facts)
        return result

    def _own_arms(self, row: int) -> dict[str, dict[str, Any]]:
        """The control first, and then by name, whatever the order of arrival."""
        own = slice(row * self._size, (row + 1) * self._size)
        arms = zip(self._names[own], self._arms[own], strict=True)
        return dict(sorted(arms, key=lambda arm: (arm[0] != self._config.control, arm[0])))

    def _own_rivals(self, row: int) -> list[Rival]:
        return sorted(self._rivals[row * (self._size - 1) : (row + 1) * (self._size - 1)], key=lambda it: it.name)


def bare_result(name: str, labels: dict[str, str], decided: dict[str, Any] | None, invalid: bool) -> Result:
    """All that needs no figures. `invalid` outranks a kept verdict."""
    kept = decided if decided and not invalid else {"verdict": "invalid" if invalid else "collecting", "winner": None}
    return {
        "experiment": name,
        "labels": labels,
        "verdict": kept["verdict"],
        "winner": kept["winner"],
        "reason": "",
        "split": {"log_e": None, "mismatch": False},
        "arms": {},
        "decided": decided,
    }


def _plain(figures: Floats) -> Any:
    """Nested lists, with None for a figure that does not exist."""
    if math.isfinite(np.abs(figures).max(initial=0)):
        return figures.tolist()
    return np.where(np.isfinite(figures), figures, None).tolist()  # type: ignore[call-overload]
