"""Overdispersion: how much more a series varies than its model allows. Evidence is divided by this factor, φ.

A step is y events in t trials or exposure. Each step is compared with the one before, and so is each block of
2, 4, 8, ... steps, which shows bursts that outlast a step.

- Only neighbours are compared, so a change of level spoils two pairs of each length at most. Such a pair counts for
  a bounded multiple of the usual: an outage cannot deafen the alert that should report it.
- Long blocks are few, so they are not taken at their word: all lengths together weigh the models in `spectra`.

A series is a record of `OVERDISPERSION`, and a record of zeros is a new series.
"""

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.inference.detection.spectra import BLOCKS, LENGTHS, fit
from updater.inference.numerics import floats

MEMORY_STEPS = 1024
MEMORY_PAIRS = 32  # at least, for long blocks
LARGEST_PAIR = 12  # times the usual
YOUNG_STEPS = 32  # the models are weighed at every step of a young series
REFIT_STEPS = 8  # and this often afterwards
MODEL_PAIRS = 4  # the weight of the fitted φ against the pairs of one length
SHORTEST_MEAN = 16  # steps; a shorter mean is far from normal, and is allowed the variance of this one

RECENT_STEPS = 64
RECENT_MARGIN = 1.5  # some two standard errors of a variance from so many pairs

FITTED = ("excess", "freedom", "drift")
_BLOCK = floats(BLOCKS)[:, None]
_KEEP = 1 - 1 / np.maximum(MEMORY_STEPS / BLOCKS, MEMORY_PAIRS)

OVERDISPERSION = np.dtype(
    [
        ("age", np.int64),  # steps so far
        ("aligned", np.int64),  # steps since the blocks were started
        ("excess", np.float32),  # φ - 1
        ("freedom", np.float32),  # of φ
        ("drift", np.float32),  # one over the steps for which the level holds still; 0 if it always does
        ("recent_ratio", np.float32),  # of single steps, over the last RECENT_STEPS
        # For each length: the last whole block, and the pairs' variance over the model's, with its weight.
        *((name, np.float64, (LENGTHS,)) for name in ("y", "t")),
        *((name, np.float32, (LENGTHS,)) for name in ("ratio", "weight", "pairs")),
    ],
    align=True,
)


def measure(series: Array, y: Floats, t: Floats, bounded: bool, span: Floats) -> None:
    """Add one step, with t > 0, to each series. The model is binomial if `bounded`, and otherwise Poisson.

    φ is for a level that is remembered for `span` steps. What moves more slowly than that is level, not overdispersion.

    >>> series = np.zeros(1, OVERDISPERSION)
    >>> for y in np.random.default_rng(1).poisson(5, 2000) * 40.0:  # events that come forty at a time
    ...     measure(series, np.array([y]), np.ones(1), bounded=False, span=np.array([np.inf]))
    >>> 36 < float(factor(series)[0]) < 44
    True
    """
    series["age"] += 1
    series["aligned"] += 1
    aligned = series["aligned"]
    lengths = np.minimum(np.bitwise_count(aligned ^ (aligned - 1)), LENGTHS)  # of the blocks that close
    longest = int(lengths.max(initial=1))
    closing = row, length = np.divmod((lengths[:, None] > np.arange(longest)).ravel().nonzero()[0], longest)

    def close(last: Floats, step: Floats) -> tuple[Floats, Floats]:
        """The total of each closing block, and of it together with the one before."""
        # As in a binary counter, a block that closes is this step and the last block of each shorter length.
        shorter = np.zeros((longest, len(last)))
        for below in range(longest - 1):
            np.add(shorter[below], last[:, below], out=shorter[below + 1])
        earlier = last[closing]
        block = step[row] + shorter[length, row]
        last[closing] = block
        return block, block + earlier

    block_y, pair_y = close(series["y"], y)
    block_t, pair_t = close(series["t"], t)
    # Given the pair's events, the later block's are binomial, or hypergeometric if trials bound them.
    share = block_t / pair_t
    observed = (block_y - pair_y * share) ** 2
    expected = pair_y * share * (1 - share)
    if bounded:
        expected *= (pair_t - pair_y) / np.maximum(pair_t - 1, pair_t / 2)
    telling = ((expected > 1e-30) & (aligned[row] > BLOCKS[length])).nonzero()[0]
    _record(series, row[telling], length[telling], observed[telling], expected[telling], bounded)
    due = ((series["age"] <= YOUNG_STEPS) | (series["age"] % REFIT_STEPS == 0)).nonzero()[0]
    if len(due):
        _refit(series, due, span[due])


def _refit(series: Array, rows: Ints, span: Floats) -> None:
    longest = np.searchsorted(BLOCKS[1:], span / 2)
    pairs = np.where(np.arange(LENGTHS) <= longest[:, None], series["pairs"][rows], 0)
    steps = np.minimum(series["age"][rows] - 1, MEMORY_STEPS)
    for name, values in zip(FITTED, fit(floats(series["ratio"][rows]), floats(pairs), steps, longest), strict=True):
        series[name][rows] = values


def roll_back(series: Array, rows: Ints, earlier: dict[str, Floats]) -> None:
    """These series' last steps were a change and no burst: go back to an earlier fit, and start the blocks anew."""
    noise = 2 * np.sqrt(2 / np.maximum(series["pairs"][rows], 1))
    usual = (1 + earlier["excess"][:, None]) * np.maximum(BLOCKS * earlier["drift"][:, None], 1) ** 3
    series["ratio"][rows] = np.minimum(series["ratio"][rows], usual * (1 + noise))
    series["aligned"][rows] = 0
    for name in FITTED:
        series[name][rows] = earlier[name]


def factor(series: Array) -> Floats:
    """φ, which is at least 1."""
    return floats(series["excess"]) + 1


def factor_of_runs(series: Array, steps: Floats, span: Floats) -> Floats:
    """φ as measured for means of so many steps (runs by series). It is below φ if a cycle cancels within the run, or
    if bursts outlast it: a mean has half the ratio at its own length, a quarter of that at the next, and so on.
    Blocks far longer than the run count only if the level is remembered for such a `span`.
    """
    pairs, ratios = (series[name].T.astype(float, order="C") for name in ("pairs", "ratio"))
    weighted = (pairs * ratios + MODEL_PAIRS * factor(series)) / (pairs + MODEL_PAIRS) / (2 * _BLOCK)
    weighted[-1] *= 2
    weighted *= np.maximum(span, 4 * SHORTEST_MEAN) >= _BLOCK
    length = BLOCKS[1:].searchsorted(np.maximum(steps, SHORTEST_MEAN) * 2**0.5)
    for longer in range(LENGTHS - 1, SHORTEST_MEAN.bit_length() - 1, -1):
        weighted[longer - 1] += weighted[longer]
    found = (weighted * _BLOCK).take(length * len(series) + np.arange(len(series)))
    return np.where(found > 0, found, np.inf)  # A run that outlasts the span has no such estimate.


def single_step_factor(series: Array) -> Floats:
    """The part of φ that shows between single steps, which a change of level hardly touches."""
    return np.maximum(floats(series["ratio"][:, 0]), 1)


def recent_share(series: Array) -> Floats:
    """At most how much of the usual variance between single steps the latest ones have shown."""
    return RECENT_MARGIN * floats(series["recent_ratio"]) / single_step_factor(series)


def _record(series: Array, row: Array, length: Array, observed: Floats, expected: Floats, bounded: bool) -> None:
    """Take in the squared difference of a pair of blocks, and what the model expects of it."""
    at = row, length
    ratios = series["ratio"]
    pairs = series["pairs"]
    ratio = ratios[at]
    keep = _KEEP[length]
    largest = LARGEST_PAIR * np.maximum(np.maximum(ratio, ratios[:, 0][row]), 1)
    if not bounded:  # Counts are often overdispersed a thousandfold, and the first steps have to say so.
        largest[series["age"][row] <= 3] = np.inf
    weight = keep * series["weight"][at] + expected
    series["weight"][at] = weight
    latest = np.minimum(observed / expected, largest)
    ratios[at] = ratio + (latest - ratio) * (expected / weight)
    pairs[at] = keep * pairs[at] + 1
    is_single = length == 0
    single = row[is_single]
    recent = series["recent_ratio"]
    recent[single] += (latest[is_single] - recent[single]) / np.minimum(pairs[:, 0][single], RECENT_STEPS)
