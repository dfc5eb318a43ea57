"""Finding a change in the level of a series, with no level given and in constant memory.

Six CUSUMs (Page, 1954, "Continuous inspection schemes") each suppose that the rate, or the odds, has been multiplied by
some ratio. A CUSUM's run is the steps since it last stood at zero, and it is judged against the steps before that run.

- One step adds a bounded score, so no single burst is a change, however large.
- A run is judged by the overdispersion known when it began, or a change would hide behind the variance that it adds.
- A change needs the CUSUM and a two-sample test to reach the threshold. The test allows for a level known from
  little data and, as Student's t does, for overdispersion known from little data.
- A daily or weekly cycle is taken out of each step. What would be usual an hour sooner or later is no change.
- A rate is young until its cycle is known. Evenings and weekends move it, so it must change much and abruptly.
- A series that is always drifting forgets its level at the pace of the drift, and so reports only sudden changes.

A series is a record of `SERIES`, and a record of zeros is a new series.
"""

from typing import NamedTuple

import numpy as np

from updater.arrays.types import Array, Flags, Floats, Ints
from updater.inference.detection import cycles, overdispersion
from updater.inference.numerics import clipped, floats

THRESHOLD = 14.0  # a log likelihood ratio: each unit more makes false alarms about e times rarer
RATIOS = np.array([1 / 6, 1 / 2, 4 / 5, 5 / 4, 2, 6])
RATIO = RATIOS[:, None]  # to go with `Runs`
IS_GROSS = np.isin(RATIO, (1 / 6, 6))  # an outage, which no wandering level resembles
IS_SLIGHT = np.isin(RATIO, (4 / 5, 5 / 4))
IS_MODERATE = IS_SLIGHT | (RATIO == 2)
LARGEST_SCORE = 3.0  # of one step, so that a change takes at least four or five

# False alarms are rationed by time, not by steps. A series whose steps are ten times further apart than this has a
# tenth of the chances of one, so its threshold is lower by ln 10.
BUSY_STEP_S = np.where(IS_GROSS, 10.0, 60.0)
LARGEST_DISCOUNT = 4.0

# Added to the threshold of each ratio, for a share under one half. They spend most of the false alarms on a doubling of
# the rarer outcome, which is what people watch for. They were set by simulation to leave the total about as it is.
SHARE_OFFSETS = np.array([0.9, 0.4, 1.1, 1.1, -1.4, 0.9])[:, None]

# The two-sample test is so wary of a new series that it would hold back even a gross change. So for those it asks for
# ln(NEW_STEPS / the series' steps) less, down to NEW_DISCOUNT below the threshold. The CUSUM must still pass in full.
NEW_STEPS = 4096
NEW_DISCOUNT = 5.0

# A level that is overdispersed at all tends to wander, and its moves have longer tails than φ accounts for. So a CUSUM
# that is not gross needs up to this much more, as φ - 1 passes through this range. Both were set by simulation.
WANDER_SURCHARGE = 4.0
WANDER_EXCESS = 0.1, 0.4
SHORT_STEP_S = 45.0  # With steps closer than this, the longest bursts in `spectra` last well under an hour.

LONGEST_RUN = 3  # times the steps before it: a run that is still undecided rests on a poorly known level
SHORT_RUN = 16  # steps that any run may last
OUTLIER = 8  # standard deviations
RARE_CHANGES = 2  # within the memory of the overdispersion
NEGLIGIBLE = 1e-9  # the weight of a step that is to tell nothing

# A young rate is compared with its last half hour. A day that swings 4 to 1 and the start of a weekend together move
# traffic by up to 0.4 an hour in the log, and so by 0.2 from that level. The margin covers this, with room to wander.
YOUNG_MEMORY_S = 1800.0
YOUNG_MARGIN = 1.3
FEWEST_STEPS = 4  # that the memory of a young rate holds, however far apart they are
FEWEST_STEPS_IN_CYCLE = 8  # once the day's swing is taken out, and the level moves less
FEWEST_EVENTS = 100  # likewise, after division by φ; they give the level to 10%

SERIES = np.dtype(
    [
        ("overdispersion", overdispersion.OVERDISPERSION),
        ("cycle", cycles.CYCLE),
        ("recent_changes", np.float32),
        ("log_spacing", np.float32),  # the mean log of the seconds from one step to the next
        ("ended", np.float64),  # the latest step
        *((name, np.float64) for name in ("y", "t", "steps")),  # since the last change
        *((name, np.float64, RATIOS.shape) for name in ("y_before", "run_y", "run_t", "run_began")),
        *((name, np.float32, RATIOS.shape) for name in ("run_steps", "score")),
        *((f"run_{name}", np.float32, RATIOS.shape) for name in overdispersion.FITTED),  # as the run began
    ],
    align=True,
)
RUN_FIELDS = tuple(name for name in SERIES.names or () if SERIES[name].shape == RATIOS.shape)

# Those fields, copied out for one step and shaped (ratios, series). numpy is slow on a short last axis.
type Runs = dict[str, Array]


class Steps(NamedTuple):
    """One step for each series: y events in t > 0 trials or exposure, between two times."""

    y: Floats
    t: Floats
    began: Floats
    ended: Floats


class Totals(NamedTuple):
    """y events in t trials or exposure over so many steps, with any cycle taken out."""

    y: Floats
    t: Floats
    steps: Floats


class Changes(NamedTuple):
    """The series that have changed, with the time of the change, and the level (y / t) now without it and with it."""

    rows: Ints
    began: Floats
    before: Floats
    after: Floats
    earlier: Totals  # the data before the change
    since: Totals


def detect(
    series: Array, steps: Steps, bounded: bool, threshold: float = THRESHOLD, hold: float = 0.0
) -> Changes | None:
    """Add a step to each series, and report those that changed at least `hold` ago. Then `restart` them.

    >>> series, one = np.zeros(1, SERIES), np.ones(1)
    >>> for time, y in enumerate([10] * 100 + [40] * 10):
    ...     if found := detect(series, Steps(y * one, one, time * one, (time + 1) * one), bounded=False):
    ...         print(time, found.began, found.before.round(), found.after.round())
    ...         restart(series, found.rows)
    104 [100.] [10.] [40.]
    """
    steps, usual = _without_cycle(series, steps, bounded)
    elapsed_s = _keep_time(series, steps.ended)
    young = np.zeros(len(series), bool) if bounded else is_young(series)
    memory_s = np.full(len(series), np.inf)
    if young.any():
        memory_s = np.where(young, _memory_of_young(series, hold), memory_s)
        usual = usual.widened(np.where(young, YOUNG_MARGIN, 1))
    runs = {name: series[name].T.copy() for name in RUN_FIELDS}
    # An empty night brings nothing to put in the place of what it would forget.
    _forget(series, runs, memories=elapsed_s * np.minimum(usual.factor, 1) / memory_s)
    _begin_runs(series, runs, steps.began)
    span = 2 * memory_s / spacing(series)  # A level that fades so is as steady as a plain mean of twice its memory.
    overdispersion.measure(series["overdispersion"], steps.y, steps.t, bounded, span)
    factor = _overdispersion_of_runs(series, runs, usual, span, bounded)
    thresholds = threshold - _discount(series, factor, bounded)
    surcharge = WANDER_SURCHARGE * _wandering(runs)
    needed = thresholds + np.where(IS_GROSS | young, 0, surcharge)  # A young rate has its margin instead.
    gain = _gain(series, runs, steps, usual, bounded) / factor
    # With a ceiling on the score, a change that is undone while it is being held falls back at once.
    _extend_runs(series, runs, steps, gain, ceiling=needed + LARGEST_SCORE)
    _extend_level(series, steps, bounded)
    for name, values in runs.items():
        series[name].T[:] = values

    is_over = (runs["score"] >= needed) & (steps.ended - runs["run_began"] >= hold)
    if not is_over.any():
        return None
    rows = np.flatnonzero(is_over.any(axis=0))
    support = _two_sample_support(series["t"][rows], {name: it[:, rows] for name, it in runs.items()}, bounded)
    freedom = np.maximum(runs["run_freedom"][:, rows], 1e-9)
    evidence = freedom / 2 * np.log1p(2 * support / factor[:, rows] / freedom)
    newness = np.maximum(np.log(NEW_STEPS / series["overdispersion"]["age"][rows]), 0)
    enough = np.maximum(thresholds[:, rows] - np.where(IS_GROSS, newness, 0), threshold - NEW_DISCOUNT)
    has_changed = (is_over[:, rows] & (evidence >= enough)).any(axis=0)
    if not has_changed.any():
        return None
    rows = rows[has_changed]
    run = rows, support[:, has_changed].argmax(axis=0)  # The run that splits the data best dates the change.
    since = Totals(series["run_y"][run], series["run_t"][run], series["run_steps"][run])
    earlier = Totals(
        series["y_before"][run], _positive(series["t"][rows] - since.t), series["steps"][rows] - since.steps
    )
    before, after = (multiplied(part.y / part.t, usual.factor[rows], bounded) for part in (earlier, since))
    return Changes(rows, series["run_began"][run], before, after, earlier, since)


def level(series: Array, bounded: bool) -> Floats:
    """y / t since the last change, at the present point of any cycle."""
    return multiplied(_mean(series), cycles.usual(series["cycle"], series["ended"]).factor, bounded)


def spacing(series: Array) -> Floats:
    """The typical seconds from one step to the next."""
    return np.exp(floats(series["log_spacing"]))


def restart(series: Array, rows: Ints) -> None:
    """Forget the level of these series after a change.

    A change and its return are kept out of the overdispersion. More in quick succession are bursts, and are learned.
    """
    series["recent_changes"][rows] += 1
    rare = rows[series["recent_changes"][rows] <= RARE_CHANGES]
    run = rare, series["score"][rare].argmax(axis=1)
    fitted = {name: series[f"run_{name}"][run] for name in overdispersion.FITTED}
    overdispersion.roll_back(series["overdispersion"], rare, fitted)
    set_level(series, rows)


def set_level(series: Array, rows: Ints, totals: Totals | None = None) -> None:
    """Make these totals all that the series know of their level. Without any they know nothing."""
    for name in Totals._fields:
        series[name][rows] = getattr(totals, name) if totals else 0
    for name in ("run_y", "run_t", "run_steps", "score"):
        series[name][rows] = 0


def multiplied(level: Floats, factor: Floats, bounded: bool) -> Floats:
    """The level once its rate, or its odds, has been multiplied."""
    return level * factor / (1 + level * (factor - 1) if bounded else 1)


def log_likelihood_ratio(y: Floats, t: Floats, level: Floats, ratio: Floats, bounded: bool) -> Floats:
    """How much better y in t fits the level multiplied by the ratio than it fits the level."""
    more_expected = np.log1p(level * (ratio - 1)) if bounded else level * (ratio - 1)
    return floats(y * np.log(ratio) - t * more_expected)


def _without_cycle(series: Array, steps: Steps, bounded: bool) -> tuple[Steps, cycles.Usual]:
    """Steps that tell as much as these, of a level that does not follow the cycle."""
    periods = series["cycle"]["period"].copy()
    usual = cycles.follow(series["cycle"], *steps, bounded)
    if (found := series["cycle"]["period"] != periods).any():
        # All else was learned with the cycle still in it, and so was part of this step.
        afresh = np.zeros(found.sum(), SERIES)
        afresh["cycle"] = series["cycle"][found]
        series[found] = afresh
        weight = np.where(found, NEGLIGIBLE, 1)
        steps = steps._replace(y=steps.y * weight, t=steps.t * weight)
    if not series["cycle"]["period"].any():
        return steps, usual
    usual = _allow_for_empty_hours(series, steps, usual, bounded)
    if not bounded:
        return steps._replace(t=steps.t * usual.factor), usual
    share = (series["y"] + steps.y) / (series["t"] + steps.t)
    weight = 1 / (1 + share * (usual.factor - 1))
    return steps._replace(y=steps.y * weight, t=(steps.t + (steps.t - steps.y) * (usual.factor - 1)) * weight), usual


def _allow_for_empty_hours(series: Array, steps: Steps, usual: cycles.Usual, bounded: bool) -> cycles.Usual:
    """The cycle overstates hours that are always empty. Over a weekend, their emptiness would add up to a fall."""
    seconds = np.maximum(steps.ended - steps.began, np.minimum(steps.ended - series["ended"], cycles.HOUR_S))
    added = np.where(series["cycle"]["period"] > 0, cycles.ADDED * seconds / cycles.HOUR_S, 0)
    expected = steps.t * multiplied(_mean(series), usual.factor, bounded)

    def real_share(count: Floats) -> Floats:
        return np.maximum(1 - added / _positive(count), NEGLIGIBLE)

    most = usual.most / real_share(steps.t - expected) if bounded else usual.most
    return usual._replace(least=usual.least * real_share(expected), most=most)


def _keep_time(series: Array, ended: Floats) -> Floats:
    """Note when this step ended, and return the seconds since the last one did."""
    gaps = np.minimum(series["overdispersion"]["age"], overdispersion.MEMORY_STEPS)
    elapsed_s = np.where(gaps > 0, np.maximum(ended - series["ended"], 1e-3), 1)
    series["log_spacing"] += (np.log(elapsed_s) - series["log_spacing"]) / np.maximum(gaps, 1)
    series["ended"] = ended
    return elapsed_s


def is_young(series: Array) -> Flags:
    """Whether a rate's cycle is still unknown. Steps that are days apart have no evenings to be mistaken."""
    sees_hours = spacing(series) < cycles.DAY * cycles.HOUR_S / 2
    return np.asarray(sees_hours & cycles.is_unknown(series["cycle"]))


def _memory_of_young(series: Array, hold: float) -> Floats:
    """The seconds for which a young rate remembers its level."""
    events = series["y"] / overdispersion.single_step_factor(series["overdispersion"])
    fewest_steps = np.where(series["cycle"]["period"] > 0, FEWEST_STEPS_IN_CYCLE, FEWEST_STEPS)
    fewest_steps = np.maximum(fewest_steps, FEWEST_EVENTS * series["steps"] / _positive(events))
    return np.maximum(fewest_steps * spacing(series), max(YOUNG_MEMORY_S, hold))


def _forget(series: Array, runs: Runs, memories: Floats) -> None:
    """Let the level fade by so many lengths of its memory, or at the pace of its drift."""
    is_suspect = ((runs["score"] >= LARGEST_SCORE) & ~IS_SLIGHT).any(axis=0)  # Its run needs the level before it.
    keep = np.minimum(np.where(is_suspect, 1, np.exp(-memories)), 1 - floats(runs["run_drift"].min(axis=0)))
    series["recent_changes"] *= 1 - 1 / overdispersion.MEMORY_STEPS
    for name in Totals._fields:
        series[name] *= keep
    for name in ("y_before", "run_y", "run_t", "run_steps"):
        runs[name] *= keep


def _begin_runs(series: Array, runs: Runs, began: Floats) -> None:
    """A CUSUM that stands at zero begins a new run with this step."""
    at_zero = runs["score"] == 0
    measured = series["overdispersion"]
    present = {f"run_{name}": measured[name] for name in overdispersion.FITTED}
    for name, values in (present | {"y_before": series["y"], "run_began": began}).items():
        runs[name] = np.where(at_zero, values, runs[name])


def _overdispersion_of_runs(series: Array, runs: Runs, usual: cycles.Usual, span: Floats, bounded: bool) -> Floats:
    """φ for each run: the least of what was known as it began, what is known now, and what runs of its length show."""
    measured = series["overdispersion"]
    factor = np.minimum(runs["run_excess"] + 1, overdispersion.factor(measured))
    factor = np.minimum(factor, overdispersion.factor_of_runs(measured, runs["run_steps"] + 1, span))
    # Single steps that scatter more than that may be a series' first bursts. But a gross change brings a scatter of its
    # own, behind which it would hide, so a short run is charged only half way.
    cautious = np.maximum(factor, overdispersion.single_step_factor(measured))
    factor = np.where(IS_GROSS & (runs["run_steps"] < SHORT_RUN), np.sqrt(factor * cautious), cautious)
    if not bounded:
        # Noise that multiplies the rate adds less variance at night, when the day's φ would hide a gross fall. Events
        # that come in batches are no quieter then, so the latest steps have to confirm it.
        lull = np.minimum(np.maximum(usual.factor, overdispersion.recent_share(measured)), 1)
        factor[0] = np.maximum(factor[0] * lull, 1)
    return factor


def _discount(series: Array, factor: Floats, bounded: bool) -> Floats:
    """How much lower than the threshold each run's own is."""
    discount = np.maximum(floats(series["log_spacing"]) - np.log(BUSY_STEP_S), 0)
    if bounded:
        is_common = 2 * series["y"] > series["t"]
        # Bursts look like rises, so an overdispersed share cannot afford the offsets.
        discount -= np.where(is_common, SHARE_OFFSETS[::-1], SHARE_OFFSETS) / factor
    return np.minimum(discount, LARGEST_DISCOUNT)


def _wandering(runs: Runs) -> Floats:
    """How far each run's φ - 1 is through `WANDER_EXCESS`, from 0 to 1."""
    low, high = WANDER_EXCESS
    return clipped((floats(runs["run_excess"]) - low) / (high - low), 0.0, 1.0)


def _gain(series: Array, runs: Runs, steps: Steps, usual: cycles.Usual, bounded: bool) -> Floats:
    """The log likelihood ratio that the step gives each run, if there were no overdispersion."""
    t_before = series["t"] - runs["run_t"]
    # The level before is its Jeffreys mean, which is never 0. A run must leave the whole range that is usual.
    before = (runs["y_before"] + 0.5) / (t_before + 1 if bounded else _positive(t_before))
    edge = np.where(RATIO > 1, usual.most / usual.factor, usual.least / usual.factor)
    if bounded:
        before = np.minimum(before, 1)
        # An overdispersed share may wander over an hour. If that is hundreds of steps, φ takes days to show it, and a
        # margin stands in. A halving needs none, since wandering errors mostly rise.
        is_unsure = (cycles.age(series["cycle"]) < cycles.WEEK) & (spacing(series) < SHORT_STEP_S)
        if is_unsure.any():
            margin = (1 + (YOUNG_MARGIN - 1) * _wandering(runs)) ** np.sign(RATIO - 1)
            edge = np.where(is_unsure & IS_MODERATE, edge * margin, edge)
    return log_likelihood_ratio(steps.y, steps.t, multiplied(before, edge, bounded), RATIO, bounded)


def _extend_runs(series: Array, runs: Runs, steps: Steps, gain: Floats, ceiling: Floats) -> None:
    steps_before = series["steps"] - runs["run_steps"]
    score = runs["score"] + np.minimum(gain, LARGEST_SCORE)
    longest = np.maximum(LONGEST_RUN * steps_before, SHORT_RUN)
    goes_on = (score > 1e-9) & (steps_before > 0.5) & (runs["run_steps"] < longest)
    runs["score"][:] = np.where(goes_on, np.minimum(score, ceiling), 0)
    for name, more in (("run_y", steps.y), ("run_t", steps.t), ("run_steps", 1)):
        runs[name] = np.where(goes_on, runs[name] + more, 0)


def _extend_level(series: Array, steps: Steps, bounded: bool) -> None:
    """The step is winsorised. An outlier taken whole would raise the level, and normal steps would seem a fall."""
    level = _mean(series)
    expected = level * steps.t
    factor = overdispersion.factor(series["overdispersion"])
    variance = factor * expected * (np.abs(1 - level) if bounded else 1)
    reach = OUTLIER * (np.sqrt(variance) + 4 * factor)  # The second term allows for the skew of small counts.
    series["y"] += np.where(series["steps"] < SHORT_RUN, steps.y, clipped(steps.y, expected - reach, expected + reach))
    series["t"] += steps.t
    series["steps"] += 1


def _two_sample_support(t: Floats, runs: Runs, bounded: bool) -> Floats:
    """The log likelihood ratio of one level in each run and another before it, against one level throughout."""
    share = runs["run_t"] / t

    def support(before: Floats, run: Floats) -> Floats:
        parts = (run, (before + run) * share), (before, (before + run) * (1 - share))
        return np.add(*(seen * np.log(_positive(seen) / _positive(expected)) for seen, expected in parts))

    found = support(runs["y_before"], runs["run_y"])
    if bounded:
        found += support(t - runs["run_t"] - runs["y_before"], runs["run_t"] - runs["run_y"])
    return np.maximum(found, 0)


def _mean(series: Array) -> Floats:
    return floats(series["y"] / _positive(series["t"]))


def _positive(values: Floats) -> Floats:
    return np.maximum(values, 1e-100)
