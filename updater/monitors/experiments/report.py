"""A look, with posterior figures and a sentence, as the results that users see."""

import math
from typing import Any

import numpy as np

from updater.arrays.types import Floats
from updater.inference.numerics import quietly
from updater.monitors.experiments import sentences
from updater.monitors.experiments.figures import Figures
from updater.monitors.experiments.look import NO_WINNER, Contest, Look
from updater.monitors.experiments.roster import Roster
from updater.monitors.experiments.sentences import Facts, Rival
from updater.monitors.experiments.tally import Tally
from updater.monitors.experiments.verdicts import Record

Result = dict[str, Any]
STATUSES: dict[float, str] = {1: "better", 0: "undecided", -1: "worse"}


class Report:
    """Figures for all the tests of a look are worked out together; `result` then picks one test's."""

    def __init__(self, roster: Roster, tally: Tally, look: Look, counts: dict[str, Floats], now: float) -> None:
        self._config = roster.config
        self._look = look
        self._now = now
        self._unit = tally.unit
        self._size = size = look.arms.shape[1]
        *each, self._names = roster.arms.keys().take(look.arms.ravel()).columns()
        self.labels = list(zip(*each, strict=True))[::size] if each and size else roster.labels(look.tests)
        self._seen = roster.arms["seen"][look.arms].tolist()
        self._counts = {name: column.tolist() for name, column in counts.items()}
        self._split_log_e = _plain(look.split.log_e)
        self._adjusted = [False] * len(look.tests)
        self._arms: list[dict[str, Any]] = []
        self._rivals: list[Rival] = []
        if size:
            self._describe(Figures(tally, look, self._config.goal == "higher", now), tally.stream.config.level)

    @quietly
    def _describe(self, figures: Figures, level: float) -> None:
        standing = figures.standing
        columns = {
            "n": figures.trials,
            "total": figures.events,
            "mean": figures.means(),
            "p_best": standing.p_best,
            "expected_loss": standing.expected_loss,
        }
        if self._config.split == "any":
            columns["weight"] = standing.weight
        rows = _plain(np.array(list(columns.values())).reshape(len(columns), -1).T)
        self._arms = [dict(zip(columns, row, strict=True)) for row in rows]
        self._adjusted = figures.adjusted.tolist()
        if self._look.contest:
            self._compare(self._look.contest, *figures.against_control(level))

    def _compare(self, contest: Contest, p_beats_control: Floats, lifts: Floats) -> None:
        evidence = contest.evidence
        safe_lifts = evidence.safe_lifts(contest.log_threshold)
        safe_lifts[~contest.overlap.ravel()] = np.nan
        columns = [p_beats_control.ravel(), *lifts.reshape(-1, 3).T, evidence.log_e, *safe_lifts.T]
        figures = zip(_plain(np.array(columns).T), contest.status.ravel().tolist(), strict=True)
        variants = [arm for place, arm in enumerate(self._arms) if place % self._size]
        for arm, ((chance, lower, median, upper, log_e, *safe), status) in zip(variants, figures, strict=True):
            arm["p_beats_control"] = chance
            arm["lift"] = {"lower": lower, "median": median, "upper": upper}
            arm["log_e"] = log_e
            arm["safe_lift"] = {"lower": safe[0], "upper": safe[1]}
            arm["status"] = STATUSES[status]
        names = [name for place, name in enumerate(self._names) if place % self._size]
        facts = (  # in the order of Rival's fields
            contest.stray,
            contest.overlap,
            contest.too_few_records,
            contest.scatters,
            contest.challengers,
            contest.within_margin,
            contest.leaning > 0,
            evidence.information,
            evidence.present_lift(),
            evidence.growth_needed(contest.log_threshold),
        )
        self._rivals = list(map(Rival, names, variants, *(fact.ravel().tolist() for fact in facts), strict=True))

    def decision(self, row: int) -> dict[str, Any]:
        """The verdict that a decisive look has reached, with the figures of this moment."""
        winner = self._leader(row)
        verdict = "equivalent" if winner is None else "winner"
        return {"time": self._now, "verdict": verdict, "winner": winner, "arms": self._own_arms(row)}

    def result(self, row: int, record: Record, invalid: bool) -> Result:
        look = self._look
        labels = dict(zip(self._config.each, self.labels[row], strict=True))
        result = bare_result(self._config.name, labels, record, invalid)
        result["split"] = {
            "status": look.split.status(row),
            "log_e": self._split_log_e[row],
            "mismatch": bool(look.split.mismatch[row]),
        }
        result["adjusted"] = self._adjusted[row]
        result["arms"] = self._own_arms(row)
        result |= {name: int(counts[row]) for name, counts in self._counts.items()}
        names = self._names[self._own(row)]
        facts = Facts(
            config=self._config,
            result=result,
            unit=self._unit,
            seen={name for name, seen in zip(names, self._seen[row], strict=True) if seen},
            strays={name for name, stray in zip(names, look.split.stray[row].tolist(), strict=True) if stray},
            shares=sorted(zip(names, look.split.seen[row].tolist(), look.split.intended[row].tolist(), strict=True)),
            objection=next((it.sentence(row) for it in look.objections if it.applies[row]), None),
            rivals=self._own_rivals(row),
            leader=self._leader(row),
        )
        result["reason"] = sentences.reason(facts)
        return result

    def _leader(self, row: int) -> str | None:
        """The winner by the present evidence."""
        contest = self._look.contest
        if contest is None or contest.winner[row] == NO_WINNER:
            return None
        return self._names[self._own(row)][int(contest.winner[row])]

    def _own(self, row: int) -> slice:
        return slice(row * self._size, (row + 1) * self._size)

    def _own_arms(self, row: int) -> dict[str, dict[str, Any]]:
        """The control first, and then by name, whatever the order of arrival."""
        arms = zip(self._names[self._own(row)], self._arms[self._own(row)], strict=True)
        return dict(sorted(arms, key=lambda arm: (arm[0] != self._config.control, arm[0])))

    def _own_rivals(self, row: int) -> list[Rival]:
        return sorted(self._rivals[row * (self._size - 1) : (row + 1) * (self._size - 1)], key=lambda it: it.name)


def bare_result(name: str, labels: dict[str, str], record: Record, invalid: bool) -> Result:
    """All that needs no figures. `invalid` outranks a standing decision."""
    standing = record.decided or {"verdict": "collecting", "winner": None}
    return {
        "experiment": name,
        "labels": labels,
        "verdict": "invalid" if invalid else standing["verdict"],
        "winner": None if invalid else standing["winner"],
        "reason": "",
        "split": {"status": "unchecked", "log_e": None, "mismatch": False},
        "adjusted": False,
        "arms": {},
        "decided": record.decided,
        "withdrawn": record.withdrawn,
    }


def _plain(figures: Floats) -> Any:
    """Nested lists, with None for a figure that does not exist."""
    if math.isfinite(np.abs(figures).max(initial=0)):
        return figures.tolist()
    return np.where(np.isfinite(figures), figures, None).tolist()  # type: ignore[call-overload]
