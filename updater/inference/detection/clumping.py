"""How much more a series varies than its model allows: the factor φ by which its evidence must be divided.

A step is y events in t trials or exposure. Each step is compared with the one before, and so is each block of
2, 4, 8, ... steps, which shows bursts that outlast a step.

- Only neighbours are compared, so a change of level spoils two pairs of each length at most. Such a pair counts for
  a bounded multiple of the usual: an outage cannot deafen the alert that should report it.
- Long blocks are few, so they are not taken at their word: all lengths together weigh the models in `spectra`.

A series is a record of `CLUMPING`, and a record of zeros is a new series.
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

FITTED = ("excess", "freedom", "drift")
_KEEP = 1 - 1 / np.maximum(MEMORY_STEPS / BLOCKS, MEMORY_PAIRS)

CLUMPING = np.dtype(
    [
        ("age", np.int64),  # steps so far
        ("aligned", np.int64),  # steps since the blocks were started
        ("excess", np.float32),  # φ - 1
        ("freedom", np.float32),  # of φ
        ("drift", np.float32),  # one over the steps for which the level holds still; 0 if it always does
        # For each length: the last whole block, and the pairs' variance over the model's, with its weight.
        *((name, np.float64, (LENGTHS,)) for name in ("y", "t")),
        *((name, np.float32, (LENGTHS,)) for name in ("ratio", "weight", "pairs")),
    ],
    align=True,
)


def measure(
    series: Array, y: Floats, t: Floats, bounded: bool, variance: Floats | None = None, span: Floats | None = None
) -> None:
    """Add one step, with t > 0, to each series.

    The model is binomial if `bounded`, and otherwise Poisson, unless y is a sum of t values with this `variance` each.
    If φ is wanted for a mean of only `span` steps, what moves more slowly than that is level, not clumping.

    >>> series = np.zeros(1, CLUMPING)
    >>> for y in np.random.default_rng(1).poisson(5, 2000) * 40.0:  # events that come forty at a time
    ...     measure(series, np.array([y]), np.ones(1), bounded=False)
    >>> 36 < float(factor(series)[0]) < 44
    True
    """
    age, aligned = series["age"], series["aligned"]
    age += 1
    aligned += 1
    closing = np.nonzero(aligned[:, None] & (BLOCKS - 1) == 0)
    row, length = closing

    def close(last: Floats, step: Floats) -> tuple[Floats, Floats]:
        # As in a binary counter, a block that closes is this step and the last block of each shorter length.
        earlier = last[closing]
        last[closing] = block = step[row] + last.cumsum(axis=1)[row, length - 1] * (length > 0)
        return block, block + earlier

    (y, events), (t, size) = close(series["y"], y), close(series["t"], t)
    share = t / size
    observed = (y - events * share) ** 2
    expected = share * (1 - share)
    if variance is not None:
        observed, expected = observed / np.fmax(variance[row], 1e-100), expected * size * (variance[row] > 0)
    else:
        expected *= events * ((size - events) / np.maximum(size - 1, size / 2) if bounded else 1)
    telling = np.flatnonzero((expected > 1e-30) & (aligned[row] > BLOCKS[length]))
    is_poisson = variance is None and not bounded
    _record(series, row[telling], length[telling], observed[telling], expected[telling], is_poisson)

    due = np.flatnonzero((age <= YOUNG_STEPS) | (age % REFIT_STEPS == 0))
    if len(due):
        longest = np.full(len(due), LENGTHS - 1) if span is None else np.searchsorted(BLOCKS[1:], span[due] / 2)
        pairs = series["pairs"][due] * (np.arange(LENGTHS) <= longest[:, None])
        found = fit(floats(series["ratio"][due]), floats(pairs), np.minimum(age[due] - 1, MEMORY_STEPS), longest)
        for name, values in zip(FITTED, found, strict=True):
            series[name][due] = values


def disown(series: Array, rows: Ints, earlier: dict[str, Floats]) -> None:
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


def factor_of_runs(series: Array, steps: Floats) -> Floats:
    """φ as measured for means of so many steps (series by runs). It is below φ if a cycle cancels within the run, or
    if bursts outlast it: a mean has half the ratio at its own length, a quarter of that at the next, and so on.
    """
    pairs = floats(series["pairs"])
    ratios = (pairs * series["ratio"] + MODEL_PAIRS * factor(series)[:, None]) / (pairs + MODEL_PAIRS)
    weighted = ratios / (2 * BLOCKS)
    weighted[:, -1] *= 2
    factors = weighted[:, ::-1].cumsum(axis=1)[:, ::-1] * BLOCKS
    length = np.searchsorted(BLOCKS[1:], np.maximum(steps, SHORTEST_MEAN) * 2**0.5)
    return floats(factors[np.arange(len(series))[:, None], length])


def single_step_factor(series: Array) -> Floats:
    """The part of φ that shows between single steps, which a change of level hardly touches."""
    return np.maximum(floats(series["ratio"][:, 0]), 1)


def _record(series: Array, row: Array, length: Array, observed: Floats, expected: Floats, is_poisson: bool) -> None:
    at = row, length
    ratios, weights, pairs = series["ratio"], series["weight"], series["pairs"]
    ratio, keep = ratios[at], _KEEP[length]
    largest = LARGEST_PAIR * np.maximum(np.maximum(ratio, ratios[row, 0]), 1)
    if is_poisson:  # counts are often clumped a thousandfold, and the first steps have to say so
        largest[series["age"][row] <= 3] = np.inf
    weights[at] = weight = keep * weights[at] + expected
    ratios[at] = ratio + (np.minimum(observed / expected, largest) - ratio) * (expected / weight)
    pairs[at] = keep * pairs[at] + 1
