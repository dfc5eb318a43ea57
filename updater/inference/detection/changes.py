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
from updater.inference.numerics import floats

THRESHOLD = 14.0  # a log likelihood ratio: each unit more makes false alarms about e times rarer
RATIOS = np.array([1 / 6, 1 / 2, 4 / 5, 5 / 4, 2, 6])
IS_GROSS = np.isin(RATIOS, (1 / 6, 6))  # an outage, which no wandering level resembles
IS_SLIGHT = np.isin(RATIOS, (4 / 5, 5 / 4))
LARGEST_SCORE = 3.0  # of one step, so that a change takes at least four or five

# False alarms are rationed by time, not by steps. A series whose steps are ten times further apart than this has a
# tenth of the chances of one, so its threshold is lower by ln 10.
BUSY_STEP_S = np.where(IS_GROSS, 10.0, 60.0)
LARGEST_DISCOUNT = 4.0

# Added to the threshold of each ratio, for a share under one half. They spend most of the false alarms on a doubling of
# the rarer outcome, which is what people watch for. They were set by simulation to leave the total about as it is.
SHARE_OFFSETS = np.array([0.9, 0.4, 1.1, 1.1, -1.4, 0.9])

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
        memory_s[young] = _memory_of_young(series, hold)[young]
        usual = usual.widened(np.where(young, YOUNG_MARGIN, 1))
    # An empty night brings nothing to put in the place of what it would forget.
    _forget(series, memories=elapsed_s * np.minimum(usual.factor, 1) / memory_s)
    _begin_runs(series, steps.began)
    span = 2 * memory_s / spacing(series)  # A level that fades so is as steady as a plain mean of twice its memory.
    overdispersion.measure(series["overdispersion"], steps.y, steps.t, bounded, span)
    factor = _overdispersion_of_runs(series, usual, span, bounded)
    thresholds = threshold - _discount(series, factor, bounded)
    surcharge = np.interp(series["run_excess"], WANDER_EXCESS, (0, WANDER_SURCHARGE))
    needed = thresholds + np.where(IS_GROSS | young[:, None], 0, surcharge)  # A young rate has its margin instead.
    # With a ceiling on the score, a change that is undone while it is being held falls back at once.
    _extend_runs(series, steps, factor, usual, bounded, ceiling=needed + LARGEST_SCORE)

    is_over = (series["score"] >= needed) & (steps.ended[:, None] - series["run_began"] >= hold)
    if not is_over.any():
        return None
    rows = np.flatnonzero(is_over.any(axis=1))
    support = _two_sample_support(series[rows], bounded)
    freedom = np.maximum(series["run_freedom"][rows], 1e-9)
    evidence = freedom / 2 * np.log1p(2 * support / factor[rows] / freedom)
    newness = np.maximum(np.log(NEW_STEPS / series["overdispersion"]["age"][rows]), 0)
    enough = np.maximum(thresholds[rows] - np.where(IS_GROSS, newness[:, None], 0), threshold - NEW_DISCOUNT)
    has_changed = (is_over[rows] & (evidence >= enough)).any(axis=1)
    if not has_changed.any():
        return None
    rows = rows[has_changed]
    run = rows, support[has_changed].argmax(axis=1)  # The run that splits the data best dates the change.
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


def _forget(series: Array, memories: Floats) -> None:
    """Let the level fade by so many lengths of its memory, or at the pace of its drift."""
    is_suspect = series["score"][:, ~IS_SLIGHT].max(axis=1) >= LARGEST_SCORE  # Its run needs the level before it.
    keep = np.minimum(np.where(is_suspect, 1, np.exp(-memories)), 1 - floats(series["run_drift"].min(axis=1)))
    series["recent_changes"] *= 1 - 1 / overdispersion.MEMORY_STEPS
    for name in Totals._fields:
        series[name] *= keep
    for name in ("y_before", "run_y", "run_t", "run_steps"):
        series[name] *= keep[:, None]


def _begin_runs(series: Array, began: Floats) -> None:
    """A CUSUM that stands at zero begins a new run with this step."""
    at_zero = series["score"] == 0
    for name in overdispersion.FITTED:
        np.copyto(series[f"run_{name}"], series["overdispersion"][name][:, None], where=at_zero)
    np.copyto(series["y_before"], series["y"][:, None], where=at_zero)
    np.copyto(series["run_began"], began[:, None], where=at_zero)


def _overdispersion_of_runs(series: Array, usual: cycles.Usual, span: Floats, bounded: bool) -> Floats:
    """φ for each run: the least of what was known as it began, what is known now, and what runs of its length show."""
    measured = series["overdispersion"]
    factor = np.minimum(series["run_excess"] + 1, overdispersion.factor(measured)[:, None])
    factor = np.minimum(factor, overdispersion.factor_of_runs(measured, series["run_steps"] + 1, span))
    # Single steps that scatter more than that may be a series' first bursts. But a gross change brings a scatter of its
    # own, behind which it would hide, so a short run is charged only half way.
    cautious = np.maximum(factor, overdispersion.single_step_factor(measured)[:, None])
    factor = np.where(IS_GROSS & (series["run_steps"] < SHORT_RUN), np.sqrt(factor * cautious), cautious)
    if not bounded:
        # Noise that multiplies the rate adds less variance at night, when the day's φ would hide a gross fall. Events
        # that come in batches are no quieter then, so the latest steps have to confirm it.
        lull = np.minimum(np.maximum(usual.factor, overdispersion.recent_share(measured)), 1)
        factor[:, 0] = np.maximum(factor[:, 0] * lull, 1)
    return factor


def _discount(series: Array, factor: Floats, bounded: bool) -> Floats:
    """How much lower than the threshold each run's own is."""
    discount = np.maximum(floats(series["log_spacing"])[:, None] - np.log(BUSY_STEP_S), 0)
    offsets = np.zeros(RATIOS.shape)
    if bounded:
        is_common = 2 * series["y"] > series["t"]
        offsets = np.where(is_common[:, None], SHARE_OFFSETS[::-1], SHARE_OFFSETS)
    # Bursts look like rises, so an overdispersed share cannot afford the offsets.
    return np.minimum(discount - offsets / factor, LARGEST_DISCOUNT)


def _extend_runs(
    series: Array, steps: Steps, factor: Floats, usual: cycles.Usual, bounded: bool, ceiling: Floats
) -> None:
    t_before = series["t"][:, None] - series["run_t"]
    steps_before = series["steps"][:, None] - series["run_steps"]
    # The level before is its Jeffreys mean, which is never 0. A run must leave the whole range that is usual.
    before = (series["y_before"] + 0.5) / (t_before + 1 if bounded else _positive(t_before))
    edge = np.where(RATIOS > 1, usual.most[:, None], usual.least[:, None]) / usual.factor[:, None]
    if bounded:
        # An overdispersed share may wander over an hour. If that is hundreds of steps, φ takes days to show it, and a
        # margin stands in. A halving needs none, since wandering errors mostly rise.
        margin = np.interp(series["run_excess"], WANDER_EXCESS, (1, YOUNG_MARGIN)) ** np.sign(RATIOS - 1)
        is_unsure = (cycles.age(series["cycle"]) < cycles.WEEK) & (spacing(series) < SHORT_STEP_S)
        edge = np.where(is_unsure[:, None] & (IS_SLIGHT | (RATIOS == 2)), edge * margin, edge)
    before = multiplied(np.minimum(before, 1) if bounded else before, edge, bounded)
    gain = log_likelihood_ratio(steps.y[:, None], steps.t[:, None], before, RATIOS, bounded) / factor
    score = series["score"] + np.minimum(gain, LARGEST_SCORE)
    longest = np.maximum(LONGEST_RUN * steps_before, SHORT_RUN)
    goes_on = (score > 1e-9) & (steps_before > 0.5) & (series["run_steps"] < longest)
    series["score"] = np.where(goes_on, np.minimum(score, ceiling), 0)
    series["y"] += _winsorised(series, steps, bounded)
    series["t"] += steps.t
    series["steps"] += 1
    for name, more in (("run_y", steps.y[:, None]), ("run_t", steps.t[:, None]), ("run_steps", 1)):
        series[name] = np.where(goes_on, series[name] + more, 0)


def _winsorised(series: Array, steps: Steps, bounded: bool) -> Floats:
    """The step as it enters the level. An outlier taken whole would raise that, and normal steps would seem a fall."""
    level = _mean(series)
    expected = level * steps.t
    factor = overdispersion.factor(series["overdispersion"])
    variance = factor * expected * (np.abs(1 - level) if bounded else 1)
    reach = OUTLIER * (np.sqrt(variance) + 4 * factor)  # The second term allows for the skew of small counts.
    return np.where(series["steps"] < SHORT_RUN, steps.y, np.clip(steps.y, expected - reach, expected + reach))


def _two_sample_support(series: Array, bounded: bool) -> Floats:
    """The log likelihood ratio of one level in each run and another before it, against one level throughout."""
    t = series["t"][:, None]
    share = series["run_t"] / t

    def support(before: Floats, run: Floats) -> Floats:
        parts = (run, (before + run) * share), (before, (before + run) * (1 - share))
        return np.add(*(seen * np.log(_positive(seen) / _positive(expected)) for seen, expected in parts))

    found = support(series["y_before"], series["run_y"])
    if bounded:
        found += support(t - series["run_t"] - series["y_before"], series["run_t"] - series["run_y"])
    return np.maximum(found, 0)


def _mean(series: Array) -> Floats:
    return floats(series["y"] / _positive(series["t"]))


def _positive(values: Floats) -> Floats:
    return np.maximum(values, 1e-100)
