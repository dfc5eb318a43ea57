"""A look, with posterior figures and a sentence, as the results that users see."""

from functools import cached_property
from typing import Any

import numpy as np

from updater.arrays.types import Floats
from updater.inference.numerics import quietly
from updater.monitors.experiments import sentences
from updater.monitors.experiments.advice import FIX_DATA, advice
from updater.monitors.experiments.figures import Figures
from updater.monitors.experiments.look import NO_WINNER, Contest, Look
from updater.monitors.experiments.mean_figures import MeanFigures
from updater.monitors.experiments.sentences import Facts, Rival
from updater.monitors.experiments.tally import MeanTally, RateTally, Tally
from updater.monitors.experiments.verdicts import Record
from updater.query.summary import plain

Result = dict[str, Any]
Arm = dict[str, Any]
STATUSES: dict[float, str] = {1: "better", 0: "undecided", -1: "worse"}


def figures_of(tally: Tally, look: Look, metric: str | None, now: float) -> Figures | MeanFigures:
    if isinstance(tally, MeanTally):
        return MeanFigures(look, metric)
    assert isinstance(tally, RateTally)
    return Figures(tally, look, now)


class Report:
    """Figures for all the tests of a look are worked out together; `result` then picks one test's.

    `extras` are further fields of the results, with a value for each test.
    """

    def __init__(self, tally: Tally, look: Look, extras: dict[str, list[Any]], level: float, now: float) -> None:
        roster = tally.roster
        self._config = roster.config
        self._tally = tally
        self._look = look
        self._extras = extras
        self._level = level
        self._now = now
        self._size = size = look.arms.shape[1]
        *each, self._names = roster.arms.keys().take(look.arms.ravel()).columns()
        self.labels = list(zip(*each, strict=True))[::size] if each and size else roster.labels(look.tests)
        self._seen = roster.arms["seen"][look.arms].tolist()
        self._split_log_e = plain(look.split.log_e)
        self._adjusted = [False] * len(look.tests)
        self._arms: list[Arm] = []
        if size:
            figures = figures_of(tally, look, self._config.primary, now)
            self._adjusted = figures.adjusted.tolist()
            self._arms = self._describe(figures, look.contest)

    @quietly
    def _describe(self, figures: Figures | MeanFigures, contest: Contest | None) -> list[Arm]:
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
        rows = plain(np.array(list(columns.values())).reshape(len(columns), -1).T)
        arms = [dict(zip(columns, row, strict=True)) for row in rows]
        if contest:
            self._compare(self._of_variants(arms), contest, *figures.against_control(self._level))
        return arms

    def _compare(self, variants: list[Arm], contest: Contest, p_beats_control: Floats, lifts: Floats) -> None:
        safe_lifts = contest.boundary.safe_lifts(contest.evidence)
        safe_lifts[~contest.overlap.ravel()] = np.nan
        columns = [p_beats_control.ravel(), *lifts.reshape(-1, 3).T, contest.evidence.log_e, *safe_lifts.T]
        figures = zip(plain(np.array(columns).T), contest.status.ravel().tolist(), strict=True)
        for arm, ((chance, lower, median, upper, log_e, *safe), status) in zip(variants, figures, strict=True):
            arm["p_beats_control"] = chance
            arm["lift"] = {"lower": lower, "median": median, "upper": upper}
            arm["log_e"] = log_e
            arm["safe_lift"] = {"lower": safe[0], "upper": safe[1]}
            arm["status"] = STATUSES[status]

    def _of_variants[T](self, of_arms: list[T]) -> list[T]:
        return [item for place, item in enumerate(of_arms) if place % self._size]

    @cached_property
    def _other_metrics(self) -> dict[str | None, list[Arm]]:
        look = self._look
        described: dict[str | None, list[Arm]] = {}
        for name in self._config.metrics.keys() - {self._config.primary}:
            described[name] = []
            if self._size:
                figures = figures_of(self._tally, look, name, self._now)
                described[name] = self._describe(figures, look.contest and Contest(look, name, []))
            if look.contest and (guardrail := look.guardrails.get(name)):
                states = np.select([guardrail.breached, guardrail.passed], ["breached", "passed"], "undecided")
                for arm, state in zip(self._of_variants(described[name]), states.ravel().tolist(), strict=True):
                    arm["guardrail"] = state
                for arm, users in zip(described[name], guardrail.affected.ravel().tolist(), strict=True):
                    arm["affected"] = round(users)
        return described

    @cached_property
    def _rivals(self) -> list[Rival]:
        contest = self._look.contest
        if contest is None:
            return []
        facts = (  # in the order of Rival's fields
            contest.stray,
            contest.overlap,
            contest.too_few_records,
            contest.scatters,
            contest.challengers,
            contest.within_margin,
            contest.leaning > 0,
            contest.evidence.information,
            contest.evidence.present_lift(),
            contest.evidence.growth_needed(contest.log_threshold),
        )
        names, variants = self._of_variants(self._names), self._of_variants(self._arms)
        rivals = list(map(Rival, names, variants, *(fact.ravel().tolist() for fact in facts), strict=True))
        for metric, guardrail in self._look.guardrails.items():
            for place in np.flatnonzero(guardrail.passed_as_rare):
                rivals[place].passed_as_rare += (metric,)
        return rivals

    def decision(self, row: int) -> dict[str, Any]:
        """The verdict that a decisive look has reached, with the figures of this moment."""
        winner = self._leader(row)
        verdict = "equivalent" if winner is None else "winner"
        return {"time": self._now, "verdict": verdict, "winner": winner, "arms": self.arms(row)}

    def split(self, row: int) -> dict[str, Any]:
        split = self._look.split
        return {"status": split.status(row), "log_e": self._split_log_e[row], "mismatch": bool(split.mismatch[row])}

    def result(self, row: int, record: Record, invalid: bool, ended: float | None = None) -> Result:
        look = self._look
        labels = dict(zip(self._config.each, self.labels[row], strict=True))
        result = bare_result(self._config.name, labels, record, invalid, ended)
        result["split"] = self.split(row)
        result["adjusted"] = self._adjusted[row]
        result["arms"] = self.arms(row)
        if self._config.metrics:
            result["metrics"] = {name: {"arms": self.arms(row, name)} for name in self._config.metrics}
        result |= {name: values[row] for name, values in self._extras.items()}
        if ended is not None and "days_left" in result:
            result["days_left"] = 0.0
        names = self._names[self._own(row)]
        facts = Facts(
            config=self._config,
            result=result,
            unit=self._tally.unit,
            seen={name for name, seen in zip(names, self._seen[row], strict=True) if seen},
            strays={name for name, stray in zip(names, look.split.stray[row].tolist(), strict=True) if stray},
            shares=sorted(zip(names, look.split.seen[row].tolist(), look.split.intended[row].tolist(), strict=True)),
            objection=next((it.sentence(row) for it in look.objections if it.applies[row]), None),
            rivals=self._own_rivals(row),
            leader=self._leader(row),
            is_young=bool(look.stage.is_young[row]),
            awaits_files=bool(look.stage.awaits_files[row]),
        )
        result["reason"] = sentences.reason(facts)
        result["action"], result["advice"] = advice(facts)
        if result["split"]["status"] != "unchecked":
            result["split"]["shares"] = {name: {"seen": seen, "intended": meant} for name, seen, meant in facts.shares}
        return result

    def _leader(self, row: int) -> str | None:
        """The winner by the present evidence."""
        contest = self._look.contest
        if contest is None or contest.winner[row] == NO_WINNER:
            return None
        return self._names[self._own(row)][int(contest.winner[row])]

    def _own(self, row: int) -> slice:
        return slice(row * self._size, (row + 1) * self._size)

    def arms(self, row: int, metric: str | None = None) -> dict[str, Arm]:
        """The control first, and then by name, whatever the order of arrival."""
        described = self._arms if metric in (None, self._config.primary) else self._other_metrics[metric]
        arms = zip(self._names[self._own(row)], described[self._own(row)], strict=True)
        return dict(sorted(arms, key=lambda arm: (arm[0] != self._config.control, arm[0])))

    def _own_rivals(self, row: int) -> list[Rival]:
        return sorted(self._rivals[row * (self._size - 1) : (row + 1) * (self._size - 1)], key=lambda it: it.name)


def bare_result(name: str, labels: dict[str, str], record: Record, invalid: bool, ended: float | None = None) -> Result:
    """All that needs no figures. `invalid` outranks a standing decision."""
    standing = record.decided or {"verdict": "collecting" if ended is None else "inconclusive", "winner": None}
    return {
        "experiment": name,
        "labels": labels,
        "verdict": "invalid" if invalid else standing["verdict"],
        "winner": None if invalid else standing["winner"],
        "action": "fix",
        "advice": FIX_DATA,
        "reason": "",
        "split": {"status": "unchecked", "log_e": None, "mismatch": False},
        "adjusted": False,
        "arms": {},
        "decided": record.decided,
        "withdrawn": record.withdrawn,
        "ended": ended,
    }
