"""One plain sentence for every state of a test."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from updater import limits
from updater.config import ExperimentConfig
from updater.config.values import duration_text
from updater.monitors.experiments.life import DEFAULT_RUNTIME_S

LEAST_INFORMATION = 2.5  # about five events expected in each of two equal arms
UNCOMMON = 0.1  # of the users; where more have a metric's events, their number explains nothing
TOO_MANY_TESTS = (
    f"The experiment is at its limit of {limits.EXPERIMENT_ARMS:,} arms, so further values of `each` are left out; "
    "declare one that picks fewer with `where`, or give the stream an `expire`."
)
TOO_MANY_ARMS = (
    f"Arms were left out, past the limit of {limits.ARMS} in a test and {limits.EXPERIMENT_ARMS:,} in all; "
    "declare an experiment that picks fewer with `where`"
)
# What is said of a count in a result that is not zero: its field, and the words after a count of one and of more.
COUNTS = {
    "users_in_two_arms": (
        "user was seen in two arms and counted in the first",
        "users were seen in two arms and counted in the first",
    ),
    "events_without_unit": (
        "event named no user, and is left out",
        "events named no user, and are left out",
    ),
    "exposures_left_out": (
        f"exposure is left out, since the test has its limit of {limits.JOINED_USERS:,} users",
        f"exposures are left out, since the test has its limit of {limits.JOINED_USERS:,} users",
    ),
    "events_dropped": (
        "event could wait no longer for its user's exposure, so the totals may lack it; send exposures first",
        "events could wait no longer for their users' exposures, so the totals may lack them; send exposures first",
    ),
    "early_conversions": (
        "user had a conversion before the exposure, which does not count",
        "users had conversions before their exposure, which do not count",
    ),
}
OUT_OF_STEP = "The arms' latest totals are of different times, so the verdict waits until every arm has the newest"


@dataclass
class Rival:
    """A variant, as against the control."""

    name: str
    figures: dict[str, Any]
    is_stray: bool
    overlaps: bool
    too_few_records: bool
    scatters: bool
    challenges_leader: bool
    within_margin: bool
    is_ahead: bool
    information: float
    present_lift: float
    growth_needed: float
    passed_as_rare: tuple[str, ...] = ()  # guardrails


@dataclass
class Facts:
    """All that the sentence about one test may draw on."""

    config: ExperimentConfig
    result: dict[str, Any]
    unit: str
    seen: set[str]
    strays: set[str]
    shares: list[tuple[str, float, float]]  # each arm's name, its share of the traffic, and that intended
    objection: str | None
    rivals: list[Rival]
    leader: str | None  # the winner by the present evidence, which need not be the one that stands
    is_young: bool  # `min_runtime` is not over
    awaits_files: bool

    def guardrails(self, rival: Rival, state: str) -> list[str]:
        metrics = self.result.get("metrics", {})
        return [name for name, metric in metrics.items() if metric["arms"][rival.name].get("guardrail") == state]

    @property
    def contenders(self) -> list[Rival]:
        return [rival for rival in self.rivals if not rival.is_stray]

    @property
    def measured(self) -> list[Rival]:
        """The variants that may yet win, and have enough data to be compared."""
        return [it for it in self.contenders if it.figures["status"] != "worse" and it.information >= LEAST_INFORMATION]

    @property
    def awaited(self) -> Rival:
        """Of those, the one that the verdict waits for: the most promising, or the last that may yet not be worse."""
        if ahead := [rival for rival in self.measured if rival.is_ahead]:
            return max(ahead, key=lambda rival: rival.figures["log_e"])
        return min(self.measured, key=lambda rival: rival.figures["log_e"])

    @property
    def still_needed(self) -> float:
        """The further units, over all arms, that would confirm its present lift."""
        return float(self.awaited.growth_needed * sum(arm["n"] for arm in self.result["arms"].values()))


def reason(facts: Facts) -> str:
    verdict = facts.result["verdict"]
    if facts.objection and verdict in ("invalid", "collecting", "inconclusive"):
        clauses = [facts.objection]
    elif verdict == "invalid":
        clauses = [f"The traffic is not split as intended, so the result cannot be trusted: {_shares(facts)}"]
    elif verdict == "collecting":
        clauses = [_collecting(facts), *_breaches(facts), *_caveats(facts)]
    elif verdict == "inconclusive":
        clauses = [_inconclusive(facts), *_obstacles(facts), *_breaches(facts), *_caveats(facts)]
    else:
        clauses = [_standing(facts), *_doubts(facts), *_caveats(facts)]
    if facts.strays and verdict != "invalid":
        left_out = "is left out as a stray arm" if len(facts.strays) == 1 else "are left out as stray arms"
        clauses.append(f"{listed(sorted(facts.strays), 3)} {left_out}")
    for name, (one, many) in COUNTS.items():
        if count := facts.result.get(name):
            clauses.append(f"{count:,} {one if count == 1 else many}")
    return "; ".join(clauses) + "."


def withdrawal(decided: dict[str, Any], overruled: bool) -> str:
    """Why a decision is withdrawn."""
    if overruled:
        return "Later data pointed to another verdict."
    if decided["winner"] is None:
        return "Later data put a variant's lift outside the margin, or brought a new variant."
    return f"With later data, too little evidence was left that {decided['winner']} wins."


def repeating_ids(can_have_unit: bool) -> str:
    remedy = "`unit` on the stream" if can_have_unit else "one record for each user, or with `unit` and a metric"
    return (
        "The same ids come again and again and keep to one arm, so the trials are not independent; "
        f"start again with {remedy}, or set `independent = true` if they really are"
    )


def waiting_successes(count: int) -> str:
    return (
        f"The totals lack {count:,} {'success that waits' if count == 1 else 'successes that wait'} for trials which "
        'have not come; if each row is a whole total so far, start again with `cumulative = "latest"`'
    )


def failure(error: Exception) -> str:
    return f"The figures could not be worked out ({type(error).__name__}: {error})."


def _standing(facts: Facts) -> str:
    control = facts.config.control
    winner = facts.result["winner"]
    rivals = facts.contenders or facts.rivals
    worse = [rival.figures["status"] == "worse" for rival in rivals]
    if winner is None:
        close = [rival for rival in rivals if rival.within_margin]
        if not close or not all(rival.within_margin or lost for rival, lost in zip(rivals, worse, strict=True)):
            return f"The arms were found equivalent, though the evidence has weakened since: {_lifts(rivals)}"
        return f"No variant beats {control} by as much as {_percent(facts.config.margin or 0)}: {_lifts(close)}"
    if winner == control and (breaches := list(_breaches(facts))):
        return f"{control} wins, since {listed(breaches, 3)}"
    if winner == control:
        is_decisive = all(worse)
        beaten = rivals[0].name if len(rivals) == 1 else "every variant"
    else:
        rivals = [rival for rival in facts.rivals if rival.name == winner]
        is_decisive = rivals[0].figures["status"] == "better"
        beaten = str(control)
    if not is_decisive:
        return f"{winner} was found to beat {beaten}, though the evidence has weakened since: {_lifts(rivals)}"
    return f"{winner} beats {beaten}: {_lifts(rivals)}"


def _breaches(facts: Facts) -> Iterator[str]:
    for rival in facts.contenders:
        if breached := facts.guardrails(rival, "breached"):
            yield f"{rival.name} breaches the guardrail on {listed(breached)}"


def _obstacles(facts: Facts) -> Iterator[str]:
    """Why a variant that is better, or as good, has not settled the test."""
    for rival in facts.contenders:
        status = rival.figures["status"]
        if status == "better" or (rival.within_margin and status != "worse"):
            claim = f"{rival.name} {'beats' if status == 'better' else 'is as good as'} {facts.config.control}"
            if undecided := facts.guardrails(rival, "undecided"):
                named = [_with_counts(facts, metric, rival) for metric in undecided]
                yield f"{claim}, but has not passed the guardrail on {listed(named)}"
            elif facts.is_young:
                runtime = duration_text(facts.config.min_runtime or DEFAULT_RUNTIME_S)
                yield f"{claim}, but the test has run for less than its `min_runtime` of {runtime}"


def _with_counts(facts: Facts, metric: str, rival: Rival) -> str:
    arms = facts.result["metrics"][metric]["arms"]
    control = facts.config.control
    if arms[control]["affected"] > UNCOMMON * arms[control]["n"]:
        return metric
    own, other = (f"{arms[name]['affected']:,} of {arms[name]['n']:,.0f}" for name in (rival.name, control))
    return f"{metric} ({own} users had any, against {other} in {control})"


def _inconclusive(facts: Facts) -> str:
    if facts.config.control is None:
        return "The test has ended, and has no verdict since no `control` is set"
    measured = [rival for rival in facts.contenders if rival.information > 0]
    if not measured:
        return "The test ended with too little data to rule out any lift"
    return f"The test ended with no decision, and rules out all but this: {_lifts(measured)}"


def _doubts(facts: Facts) -> Iterator[str]:
    """What speaks against a standing decision, but does not withdraw it."""
    if facts.result["winner"] and facts.leader not in (None, facts.result["winner"], facts.config.control):
        yield f"{facts.leader} also beats {facts.config.control}, and may be as good"
    if facts.result["winner"] != facts.config.control:
        yield from _breaches(facts)
    for rival in facts.contenders:
        for metric in rival.passed_as_rare if facts.result["winner"] in (None, rival.name) else ():
            yield f"{rival.name} passes the guardrail on {_with_counts(facts, metric, rival)}, as too rare to matter"
    if facts.result["split"]["mismatch"]:
        yield f"but the split looks wrong: {_shares(facts)}"
    if facts.objection:
        yield f"but {facts.objection[0].lower()}{facts.objection[1:]}"


def _caveats(facts: Facts) -> Iterator[str]:
    """What a reader should know, with or without a decision."""
    if withdrawn := facts.result["withdrawn"]:
        winner = withdrawn[-1]["winner"]
        claim = "the arms are equivalent" if winner is None else f"{winner} wins"
        yield f"an earlier verdict that {claim} was withdrawn"
    if any(rival.scatters for rival in facts.contenders):
        yield "the evidence is discounted, since the difference varies between periods by more than chance"
    status = facts.result["split"]["status"]
    if status == "doubtful":
        yield f"the split is doubtful: {_shares(facts)}"
    elif status == "unchecked" and len(facts.seen) > 1:
        yield "the split is unchecked"


def _collecting(facts: Facts) -> str:
    control = facts.config.control
    if not facts.seen:
        return "There is too little data: no events yet"
    if control is None:
        return "No `control` is set, so the figures describe the arms and there will be no verdict"
    if control not in facts.seen:
        return f"There is no control yet: {control} has had no events, only {listed(sorted(facts.seen))}"
    met = [rival for rival in facts.contenders if rival.name in facts.seen]
    if met and not any(rival.overlaps for rival in met):
        return (
            f"{control} and {listed([rival.name for rival in met])} never overlap in time, so they cannot be compared"
        )
    if facts.result["split"]["mismatch"]:
        return f"The verdict waits, since the split looks wrong: {_shares(facts)}"
    if facts.awaits_files:
        return "The verdict waits up to an hour for the files of the metrics that have had no events; `load` them"
    if not met:
        return f"There is too little data: only the control, {control}, has had events"
    return _progress(facts)


def _progress(facts: Facts) -> str:
    control = facts.config.control
    waiting = [rival for rival in facts.contenders if rival.figures["status"] != "worse"]
    measured = facts.measured
    if challengers := [rival.name for rival in waiting if rival.challenges_leader]:
        return (
            f"The verdict waits: {facts.leader} beats {control}, but is behind {listed(challengers, 3)} "
            "in the periods that they share"
        )
    if facts.config.look == "once":
        return f"The test is looked at once, at its end, so there is no verdict yet{_plan(facts)}"
    if obstacles := list(_obstacles(facts)):
        return f"The verdict waits: {listed(obstacles, 3)}"
    if not waiting or any(rival.figures["status"] == "better" for rival in waiting):
        return "The evidence has just become decisive, and the verdict is about to be recorded"
    if not measured:
        rival = waiting[0]
        if rival.name in facts.seen and not rival.overlaps:
            return f"{control} and {rival.name} never overlap in time, so they cannot be compared"
        if rival.name in facts.seen and rival.too_few_records:
            return f"There are too few records to tell how much the counts of {control} and {rival.name} vary"
        return f"There is too little data to compare {rival.name} with {control}"
    if facts.config.effect:
        return f"Still collecting: {_lifts(measured)}{_plan(facts)}"
    rival = facts.awaited
    said = f"Still collecting: {_lifts([rival])}, and the present lift"
    if rival.present_lift < math.inf:
        said += f" of {_percent(rival.present_lift, '+')}"
    if not math.isfinite(more := facts.still_needed):
        return f"{said} is too small to show"
    return f"{said} would take about {rough(more)} more {facts.unit} to confirm"


def _plan(facts: Facts) -> str:
    if not facts.config.effect:
        return ""
    said = f"; the test has {_percent(facts.result['progress'], digits=2)} of its planned size"
    days = facts.result["days_left"]
    return said if days is None else f"{said}, and {days_left(days)} left"


def days_left(days: float) -> str:
    return "a day or less" if round(days, 1) <= 1 else f"about {rough(days)} days"


def _lifts(rivals: list[Rival]) -> str:
    said = []
    for rival in rivals:
        lower, upper = rival.figures["safe_lift"].values()
        if lower is None:
            span = "unknown" if upper is None else f"at most {_percent(upper, '+')}"
        elif upper is None:
            span = f"at least {_percent(lower, '+')}"
        else:
            span = f"between {_percent(lower, '+')} and {_percent(upper, '+')}"
        said.append(f"the lift of {rival.name} is {span}")
    return listed(said, 3)


def _shares(facts: Facts) -> str:
    named = facts.config.split if isinstance(facts.config.split, dict) else facts.seen - facts.strays
    furthest = sorted(facts.shares, key=lambda arm: -round(abs(arm[1] - arm[2]), 9))
    said = [
        f"{name} has {_percent(seen, digits=4)} ({_percent(intended, digits=4) if name in named else 'none'} intended)"
        for name, seen, intended in furthest
        if seen or intended
    ]
    return listed(said)


def listed(parts: list[str], most: int = 6) -> str:
    """
    >>> listed(["A"]), listed(["A", "B", "C"]), listed(["A", "B", "C", "D"], 2)
    ('A', 'A, B and C', 'A, B and 2 more')
    """
    parts = parts if len(parts) <= most else [*parts[:most], f"{len(parts) - most} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _percent(share: float, sign: str = "", digits: int = 3) -> str:
    share = round(share, 6) + 0.0  # What is less is the arithmetic's noise, and a zero has no sign.
    return f"{sign if share > 0 else ''}{rough(100 * share, digits)}%"


def rough(number: float, digits: int = 2) -> str:
    """
    >>> rough(123_456), rough(0.04567), rough(20.0, 3)
    ('120,000', '0.046', '20')
    """
    rounded = float(f"{number:.{digits}g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 1000 else f"{rounded:g}"
