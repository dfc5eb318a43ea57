"""The life of a decision: when one is made, how long it stands, and what is kept of it.

A test has at most one standing decision. It is made when the evidence passes the threshold, and it stands while that
evidence merely weakens. The gap between the two bars keeps a verdict from coming and going with every look.

| The decision | It is withdrawn when |
|---|---|
| A variant wins | The evidence that it is better is back below 1, or another variant overtakes it |
| The control wins | The evidence that some variant is worse is back below 1, or a new variant joins |
| Equivalent | A variant's estimate has left the margin, or a new variant joins |
| Any | The present evidence gives another verdict |

A win by a breached guardrail stands while the estimate is beyond the margin. Once a test has ended, nothing changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.types import Flags, Ints
from updater.monitors.experiments.look import CONTROL, NO_WINNER, Contest, Look
from updater.monitors.experiments.roster import Roster
from updater.state import codec
from updater.state.labels import as_key_list

type Labels = tuple[str, ...]


class Finding(IntEnum):
    """What the standing decision says about an arm. The roster has it as a column, so that a review decodes nothing."""

    ABSENT = 0
    WINNER = 1
    WORSE = 2
    OTHER = 3


@dataclass(frozen=True)
class Record:
    """A test's standing decision, and its withdrawn ones with the latest last. Both are as a result shows them."""

    decided: dict[str, Any] | None = None
    withdrawn: list[dict[str, Any]] = field(default_factory=list)
    final: dict[str, Any] | None = None  # the whole result, once the test has ended

    def after(self, withdrawal: dict[str, Any] | None, decided: dict[str, Any] | None) -> Record:
        """`withdrawal` has the fields that the standing decision gains as it is withdrawn."""
        if withdrawal and self.decided:
            return Record(decided, [*self.withdrawn, self.decided | withdrawal][-limits.WITHDRAWN :])
        return Record(self.decided or decided, self.withdrawn)


class Verdicts:
    """The record of every test that has had a decision. Records are kept encoded, so that no reader can alter one."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._records: dict[Labels, bytes] = {}

    def of(self, labels: Labels) -> Record:
        return Record(**codec.decode(self._records[labels])) if labels in self._records else Record()

    def put(self, labels: Labels, tests: Ints, record: Record) -> None:
        """`tests` holds the one row of the test with these labels."""
        self._records[labels] = codec.encode(vars(record))
        _, arms = self._roster.arms_of(tests)
        self._roster.tests["decided"][tests] = record.decided is not None
        self._roster.tests["ended"][tests] = record.final is not None
        self._roster.arms["finding"][arms] = [_finding(record, name) for name in self._roster.names(arms)]

    def forget(self, tests: Iterable[Labels]) -> None:
        for labels in tests:
            self._records.pop(labels, None)

    def clear(self) -> None:
        """All but the records of the tests that have ended."""
        self._records = {labels: record for labels, record in self._records.items() if self.of(labels).final}
        self._roster.tests["decided"][:] = False
        self._roster.arms["finding"][:] = Finding.ABSENT

    def save(self) -> list[dict[str, Any]]:
        return [{"labels": labels, "record": record} for labels, record in self._records.items()]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        """After the roster has been restored. The records alone say what was found about each arm."""
        self._records = {tuple(test["labels"]): bytes(test["record"]) for test in saved}
        findings = {}
        for labels in self._records:
            record = self.of(labels)
            for name in record.decided["arms"] if record.decided else ():
                findings[*labels, name] = _finding(record, name)
        if findings:
            arms = self._roster.arms.find(as_key_list(findings))
            self._roster.arms["finding"][arms[arms >= 0]] = np.array(list(findings.values()))[arms >= 0]


def _finding(record: Record, arm: str) -> Finding:
    if record.decided is None or arm not in record.decided["arms"]:
        return Finding.ABSENT
    if arm == record.decided["winner"]:
        return Finding.WINNER
    return Finding.WORSE if record.decided["arms"][arm].get("status") == "worse" else Finding.OTHER


class Ruling:
    """What a look does to its tests: whose decision it `withdraws`, where it `decides` anew, and which it `ends`."""

    def __init__(self, roster: Roster, look: Look) -> None:
        decided: Flags = roster.tests["decided"][look.tests]
        self.overruled: Flags = np.zeros_like(decided)  # The present evidence gives another verdict.
        self.withdraws: Flags = np.zeros_like(decided)
        self.decides: Flags = np.zeros_like(decided)
        self.ends = look.is_last
        contest = look.contest
        if contest is None:
            return
        if decided.any():
            findings = roster.arms["finding"][look.arms]
            won = findings == Finding.WINNER
            winner = np.where(won.any(axis=1), won.argmax(axis=1), NO_WINNER)
            takes_part = roster.arms["seen"][look.arms[:, 1:]] & ~contest.stray
            is_supported = _is_supported(contest, winner, findings[:, 1:], takes_part, roster.config.margin or 0)
            self.overruled = decided & _is_overruled(contest, winner)
            self.withdraws = self.overruled | (decided & ~is_supported)
        is_young = look.stage.is_young
        is_due = ~is_young | (contest.winner == CONTROL)  # Harm is reported at once.
        self.decides = contest.decisive & is_due & ~look.held_up & (self.withdraws | ~decided)
        if roster.config.effect:
            stands = self.decides | (decided & ~self.withdraws)
            self.ends = look.is_last | (stands & ~is_young & ~look.held_up)


def _is_supported(contest: Contest, winner: Ints, findings: Ints, takes_part: Flags, margin: float) -> Flags:
    """Whether enough is left of the evidence for the standing decision."""
    # One burst leaves the evidence near 1 however large it was, since it raises the variance as it does the score.
    # Where periods scatter, a decision therefore needs more than that to stand.
    remains = contest.log_e > np.where(contest.scatters, _log_firm(contest), 0)
    still_better = (contest.status > 0) | (remains & (contest.leaning > 0) & (contest.status == 0))
    seems_worse = (remains & (contest.leaning < 0)) | contest.seems_breached
    still_worse = (contest.status < 0) | (seems_worse & (findings == Finding.WORSE))
    estimate_is_within = np.abs(contest.evidence.present_lift()).reshape(findings.shape) < margin
    still_equivalent = contest.within_margin | (estimate_is_within & (findings != Finding.ABSENT))
    return np.select(
        [winner == NO_WINNER, winner == CONTROL],
        [np.all(still_equivalent | still_worse | ~takes_part, axis=1), np.all(still_worse | ~takes_part, axis=1)],
        np.any(still_better & (findings == Finding.WINNER), axis=1),
    )


def _is_overruled(contest: Contest, winner: Ints) -> Flags:
    """Whether the present evidence gives another verdict, by more than the noise from one look to the next."""
    differs: Flags = contest.decisive & (contest.winner != winner)
    is_winner = np.arange(1, 1 + contest.better.shape[1]) == winner[:, None]

    # A small real lift is both a win and within the margin, and its evidence may cross the threshold many times.
    firm = contest.log_e > _log_firm(contest)
    variant_is_firm = np.any(is_winner & firm & (contest.leaning > 0), axis=1)
    control_is_firm = (winner == CONTROL) & np.all((firm & (contest.leaning < 0)) | contest.stray, axis=1)
    differs &= ~((contest.winner == NO_WINNER) & (variant_is_firm | control_is_firm))

    has_rivals = (winner > CONTROL) & (contest.better.shape[1] > 1)
    if not has_rivals.any():
        return differs
    log_e_ahead = contest.log_e_ahead_of(winner)
    # Two variants that are equally good take turns in the lead, so a `better` winner gives way only to evidence.
    is_overtaken = np.any(contest.better & (log_e_ahead > 0), axis=1)
    differs &= is_overtaken | ~np.any(is_winner & contest.better, axis=1)
    # A variant that has yet to pass the control may still show that the winner is not the best.
    is_beaten = (log_e_ahead >= contest.log_threshold) & (contest.status >= 0) & ~contest.stray
    return differs | is_beaten.any(axis=1)


def _log_firm(contest: Contest) -> float:
    """Half way from no evidence to the threshold."""
    return contest.log_threshold / 2
