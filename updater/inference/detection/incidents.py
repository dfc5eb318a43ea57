"""What becomes of a change. It opens an incident, which lasts until the level returns or is accepted as the new normal.

    State   What happens                                        Turn
    closed  a change is found                                   OPENED; the level before it is the baseline
    open    a change leads three times as far from the baseline WORSENED
    open    the level is back at the baseline                   RECOVERED, and closed
    open    a day passes, or a week if the change is severe     SETTLED, and closed

A return is found by a CUSUM of its own, which weighs the baseline against the changed level. So it may be gradual.

An incident is a record of `INCIDENT`, beside its series. A record of zeros is a series that has had none.
"""

from enum import IntEnum

import numpy as np

from updater.arrays.types import Array, Flags, Floats, Ints
from updater.inference.detection import changes, cycles, overdispersion
from updater.inference.numerics import clipped, floats

DAY_S = cycles.DAY * cycles.HOUR_S
SEVERE = np.log(3)  # Shifts are logs of the ratio of two rates, or of two odds.
LARGEST_SHIFT = np.log(1000)  # stands for a change to or from zero

# A return needs less evidence than a change: it is looked for only during an incident, and its level is known.
RETURN_THRESHOLD = 9.0
RETURN_SHIFT = np.log(2)  # However large the change, the level must come nearer to the baseline than to this.
RARE_EVENTS = 0.1  # a step; a level of so few is hard to tell from one of none
CYCLE_DRIFT = 0.4 / cycles.HOUR_S  # how fast a cycle that is not yet learned may move a rate's baseline
LARGEST_DRIFT = np.log(4)
BASELINE_STEPS = 32  # the weight of a baseline that becomes the level again

# After a relapse, a return must last twice as long as the one that failed. A flapping level is thus one incident.
RELAPSE_S = 3600.0
SHORTEST_CALM_S = 600.0

SETTLE_S = DAY_S
SETTLE_SEVERE_S = 7 * DAY_S
SETTLE_STEPS = 72  # Rows that are days apart would otherwise settle at the next one.

INCIDENT = np.dtype(
    [
        ("is_open", np.bool_),
        ("period", np.int16),  # of the cycle that has been taken out of the baseline
        ("baseline", np.float64),  # the level before the incident
        ("target", np.float64),  # the level that counts as a return to it
        ("shift", np.float32),  # from the baseline to the furthest level reported
        ("steps", np.float32),  # since it opened or worsened
        *((name, np.float64) for name in ("found_at", "changed_at", "before", "after")),  # the latest report
        *((name, np.float32) for name in overdispersion.FITTED),  # before the incident
        ("recovered_at", np.float64),
        ("recent", np.float32),  # how many have opened within the memory of the overdispersion
        ("calm_needed_s", np.float32),
        ("score", np.float32),  # of the CUSUM for a return, whose run is the calm
        *((name, np.float64) for name in ("calm_began", "calm_y", "calm_t", "calm_steps")),
    ],
    align=True,
)


class Turn(IntEnum):
    """What a step did to a series' incident."""

    NONE = 0
    OPENED = 1
    WORSENED = 2
    RECOVERED = 3
    SETTLED = 4


def follow(
    series: Array,
    incidents: Array,
    steps: changes.Steps,
    bounded: bool,
    threshold: float = changes.THRESHOLD,
    hold: float = 0.0,
) -> Ints:
    """Add a step to each series, and give the `Turn` that its incident takes.

    >>> series, incidents, one = np.zeros(1, changes.SERIES), np.zeros(1, INCIDENT), np.ones(1)
    >>> for time, y in enumerate([10] * 100 + [40] * 20 + [10] * 20):
    ...     step = changes.Steps(y * one, one, time * one, (time + 1) * one)
    ...     if turn := follow(series, incidents, step, bounded=False)[0]:
    ...         print(time, Turn(turn).name)
    104 OPENED
    122 RECOVERED
    """
    turns = np.zeros(len(series), np.intp)
    found = changes.detect(series, steps, bounded, threshold, hold)
    incidents["recent"] *= 1 - 1 / overdispersion.MEMORY_STEPS
    ongoing = np.flatnonzero(incidents["is_open"])
    if len(ongoing):
        _rebase(series, incidents, ongoing, bounded)
        _score_return(series, incidents, ongoing, steps, bounded)
    if found:
        changes.restart(series, found.rows)
        turns[found.rows] = _take_changes(series, incidents, steps, found, bounded)
    if len(ongoing):
        _close(series, incidents, ongoing[turns[ongoing] == Turn.NONE], turns, bounded)
    return turns


def baseline(series: Array, incidents: Array, bounded: bool) -> Floats:
    """The level that each series would have now, but for its incident."""
    return changes.multiplied(incidents["baseline"], cycles.usual(series["cycle"], series["ended"]).factor, bounded)


def _rebase(series: Array, incidents: Array, rows: Ints, bounded: bool) -> None:
    """A cycle that is found during an incident says what was usual before it better than the old baseline did."""
    rows = rows[incidents["period"][rows] != series["cycle"]["period"][rows]]
    if len(rows):
        mean = cycles.mean_before(series["cycle"][rows], incidents["changed_at"][rows])
        mean = mean / (1 + mean) if bounded else mean
        for name in ("baseline", "target"):
            incidents[name][rows] = np.where(np.isnan(mean), incidents[name][rows], mean)
        incidents["period"][rows] = series["cycle"]["period"][rows]


def _score_return(series: Array, incidents: Array, rows: Ints, steps: changes.Steps, bounded: bool) -> None:
    """Add the step to the CUSUM that weighs the target against a level that is still changed."""
    own = incidents[rows]
    y, t, began, ended = (column[rows] for column in steps)
    usual = cycles.usual(series["cycle"][rows], (began + ended) / 2).factor
    expected = changes.multiplied(own["target"], usual, bounded)
    # A level of few events takes long to tell from its double, so a large change is then weighed at one more a step.
    shift = floats(own["shift"])
    events = np.maximum(_rarer(expected * t, t, bounded), 1e-9)
    reach = clipped(np.log1p(1 / events), RETURN_SHIFT, np.maximum(np.abs(shift) / 2, RETURN_SHIFT))
    ratio = np.exp(clipped(shift, -reach, reach))
    gain = -changes.log_likelihood_ratio(y, t, expected, ratio, bounded) / (1 + own["excess"])
    score = own["score"] + np.minimum(gain, changes.LARGEST_SCORE)
    is_new = own["score"] == 0
    own["calm_began"] = np.where(is_new, began, own["calm_began"])
    for name, more in (("calm_y", y), ("calm_t", t * usual), ("calm_steps", 1)):
        own[name] = np.where(is_new, 0, own[name]) + more
    own["score"] = clipped(score, 0, RETURN_THRESHOLD + changes.LARGEST_SCORE)
    own["steps"] += 1
    incidents[rows] = own


def _take_changes(series: Array, incidents: Array, steps: changes.Steps, found: changes.Changes, bounded: bool) -> Ints:
    """Decide what each change means to its series' incident: its beginning, its worsening, its end, or nothing."""
    own = incidents[found.rows]
    cycle = series["cycle"][found.rows]
    now = series["ended"][found.rows]
    after = found.since.y / found.since.t
    direction = np.sign(own["shift"])
    jump = _shift(found.before, found.after, bounded)
    is_back = jump * direction < 0
    left = _shift(own["target"], after, bounded) * direction  # of the way back

    # The detector may find a return after the incident's own CUSUM has, or find the rest of a gradual one.
    since_recovery_s = np.abs(now - own["recovered_at"])
    is_expected = is_back & (since_recovery_s < DAY_S) & (left > -RETURN_SHIFT)
    if not bounded:
        is_expected |= _has_precedent(series, steps, found)
    opens = ~own["is_open"] & ~is_expected
    distance = _shift(own["baseline"], after, bounded)
    worsens = own["is_open"] & ~is_back & (distance * direction > np.abs(own["shift"]) + SEVERE)
    undoes_most = is_back & (np.abs(jump) > 0.75 * np.minimum(np.abs(own["shift"]), 2 * SEVERE))
    returns = own["is_open"] & undoes_most & (left < _near_enough(own, cycle, found, now, bounded))

    # If the incident's own CUSUM has seen nothing of the return, an unknown cycle has moved the level meanwhile.
    has_moved = returns & (own["score"] == 0)
    _assign(own, has_moved, baseline=after, target=after)
    _assign(own, returns, score=np.maximum(own["score"], RETURN_THRESHOLD))

    is_relapse = (jump * direction > 0) & (since_recovery_s < RELAPSE_S)
    calm_s = clipped(2 * (found.began - own["calm_began"]), SHORTEST_CALM_S, 2 * RELAPSE_S)
    _assign(
        own,
        opens,
        is_open=True,
        recent=own["recent"] + 1,
        period=cycle["period"],
        baseline=found.earlier.y / found.earlier.t,
        target=_target(found, bounded),
        calm_needed_s=np.where(is_relapse, calm_s, 0),
        **{name: series["overdispersion"][name][found.rows] for name in overdispersion.FITTED},
    )
    _assign(
        own,
        opens | worsens,
        shift=np.where(opens, jump, distance),
        found_at=now,
        changed_at=found.began,
        before=found.before,
        after=found.after,
        steps=0,
        score=0,
    )
    incidents[found.rows] = own
    return np.select([opens, worsens], [Turn.OPENED, Turn.WORSENED], Turn.NONE)


def _assign(incidents: Array, where: Flags, **fields: Array | float) -> None:
    for name, values in fields.items():
        incidents[name] = np.where(where, values, incidents[name])


def _has_precedent(series: Array, steps: changes.Steps, found: changes.Changes) -> Flags:
    """Whether each rate has gone to where it was at this hour a day or a week ago, as it does every evening."""
    cycle = series["cycle"][found.rows]
    step_s = np.maximum(steps.ended - steps.began, changes.spacing(series))
    hourly_t = (steps.t * cycles.HOUR_S / step_s)[found.rows]
    # A rise may be dated from some stray event of the night, and then its latest step shows the level better.
    latest = np.where(found.after > found.before, (steps.y / steps.t)[found.rows], found.after)
    return cycles.has_precedent(cycle, found.after, hourly_t) | cycles.has_precedent(cycle, latest, hourly_t)


def _target(found: changes.Changes, bounded: bool) -> Floats:
    """The level to return to: the baseline, moved toward the change by as much as it is in doubt.

    A baseline of few events may be too good to be seen again, and one of none would take for ever to confirm.
    """
    y, t, steps = found.earlier
    events = _rarer(y, t, bounded)
    doubt = np.log(np.maximum(events + 1 + np.sqrt(events), RARE_EVENTS * steps) / (events + 0.5))
    jeffreys = np.minimum((y + 0.5) / (t + 1), 1) if bounded else (y + 0.5) / t
    shift = _shift(jeffreys, found.since.y / found.since.t, bounded)
    return changes.multiplied(jeffreys, np.exp(clipped(shift / 3, -doubt, doubt)), bounded)


def _near_enough(incidents: Array, cycle: Array, found: changes.Changes, now: Floats, bounded: bool) -> Floats:
    """How far short of the target a jump back may end, given the fewness of its events and any unknown cycle."""
    events = _rarer(found.since.y, found.since.t, bounded)
    near = np.minimum(np.abs(incidents["shift"]), RETURN_SHIFT) / 2 + 1.5 / np.sqrt(events + 1)
    return floats(near + _drift(incidents, cycle, now, bounded))


def _drift(incidents: Array, cycle: Array, now: Floats, bounded: bool) -> Floats:
    """How far a cycle that is not yet known may have moved a rate's baseline since the change."""
    drift = np.minimum(CYCLE_DRIFT * (now - incidents["changed_at"]), LARGEST_DRIFT)
    return np.where(cycles.is_unknown(cycle) & (not bounded), drift, 0)


def _level_after(incidents: Array, cycle: Array, now: Floats, bounded: bool) -> changes.Totals:
    """What a series goes on from after a return: the calm, so that a relapse is found at once.

    But a surge may end in an outage. A calm far beyond the baseline must not become the level unseen, so the series
    then goes on from the baseline, and finds that change like any other.
    """
    y, t, steps = (incidents[f"calm_{name}"] for name in changes.Totals._fields)
    beyond = _shift(y / t, incidents["baseline"], bounded) * np.sign(incidents["shift"])
    has_overshot = beyond > RETURN_SHIFT + _drift(incidents, cycle, now, bounded)
    weight = np.where(has_overshot, BASELINE_STEPS / steps, 1)
    return changes.Totals(weight * np.where(has_overshot, incidents["baseline"] * t, y), weight * t, weight * steps)


def _close(series: Array, incidents: Array, rows: Ints, turns: Ints, bounded: bool) -> None:
    """End the incidents that have recovered or settled, and note that in `turns`."""
    own = incidents[rows]
    now = series["ended"][rows]
    recovered = (own["score"] >= RETURN_THRESHOLD) & (now - own["calm_began"] >= own["calm_needed_s"])
    # A slow leak may have gone far beyond what was last reported.
    level = series["y"][rows] / np.maximum(series["t"][rows], 1e-100)
    is_severe = np.abs(_shift(own["baseline"], level, bounded)) >= SEVERE
    settle_s = np.where(is_severe, SETTLE_SEVERE_S, SETTLE_S)
    settled = ~recovered & (now - own["found_at"] >= settle_s) & (own["steps"] >= SETTLE_STEPS)
    turns[rows[recovered]] = Turn.RECOVERED
    turns[rows[settled]] = Turn.SETTLED
    incidents["is_open"][rows[recovered | settled]] = False
    if recovered.any():
        rows = rows[recovered]
        own = own[recovered]
        incidents["recovered_at"][rows] = now[recovered]
        changes.set_level(series, rows, _level_after(own, series["cycle"][rows], now[recovered], bounded))
        # However much a rare incident flapped, it was no burst, and must not hide the next one.
        is_rare = own["recent"] <= changes.RARE_CHANGES
        fitted = {name: own[name][is_rare] for name in overdispersion.FITTED}
        overdispersion.roll_back(series["overdispersion"], rows[is_rare], fitted)
        series["recent_changes"][rows[is_rare]] = 0


def _rarer(y: Floats, t: Floats, bounded: bool) -> Floats:
    """The count of events, or of the rarer outcome of a share."""
    return clipped(t - y, 0, y) if bounded else y


def _shift(before: Floats, after: Floats, bounded: bool) -> Floats:
    """The log of the ratio of two rates, or of two odds."""

    def log(level: Floats) -> Floats:
        rest = np.maximum(1 - level, 1e-30) if bounded else 1
        return floats(np.log(np.maximum(level, 1e-30) / rest))

    return clipped(log(after) - log(before), -LARGEST_SHIFT, LARGEST_SHIFT)
