"""How much more a series varies than its model allows: the factor φ by which its evidence must be divided.

A step is y events in t trials or exposure. Each step is compared with the one before, and so is each block of
2, 4, 8, ... steps, which shows bursts that outlast a step.

- Only neighbours are compared, so a change of level spoils two pairs of each length at most. Such a pair counts for
  a bounded multiple of the usual: an outage cannot deafen the alert that should report it.
- Long blocks are few, so they are not taken at their word. All lengths together weigh a fixed set of models, each
  independent noise plus bursts of some size and duration. A rise over the short lengths thus foretells the long ones.
- φ comes with degrees of freedom, which are few while the series is young or the models disagree.

A series is a record of `CLUMPING`, and a record of zeros is a new series.
"""

from functools import cache

import numpy as np

from updater.inference.arrays import Array, Floats, Ints
from updater.inference.numerics import floats

LENGTHS = 9  # blocks of 1 to 256 steps
MEMORY_STEPS = 1024
MEMORY_PAIRS = 32  # at least, for long blocks
LARGEST_PAIR = 12  # times the usual
WORTH_OF_PAIR = 2 / 3  # in degrees of freedom, since pairs overlap
YOUNG_STEPS = 32  # the models are weighed at every step of a young series
REFIT_STEPS = 8  # and this often afterwards

BURST_STEPS = 2.0 ** np.arange(7)
BURST_SIZES = np.array([1, 2, 4, 8, 16, 32, 64, 128, 512, 4096])  # their long-run variance, over that of the noise
NO_BURSTS = 0.9  # prior probability
DOUBT = 1 / 8  # what a unit of the models' variance in ln φ adds to 1 / freedom; set by simulation

_BLOCKS = 2 ** np.arange(LENGTHS)
_KEEP = 1 - 1 / np.maximum(MEMORY_STEPS / _BLOCKS, MEMORY_PAIRS)

CLUMPING = np.dtype(
    [
        ("age", np.int64),  # steps so far
        ("aligned", np.int64),  # steps since the blocks were started
        ("excess", np.float32),  # φ - 1
        ("freedom", np.float32),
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
    closing = np.nonzero(aligned[:, None] & (_BLOCKS - 1) == 0)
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
    telling = np.flatnonzero((expected > 1e-30) & (aligned[row] > _BLOCKS[length]))
    is_poisson = variance is None and not bounded
    _record(series, row[telling], length[telling], observed[telling], expected[telling], is_poisson)

    due = np.flatnonzero((age <= YOUNG_STEPS) | (age % REFIT_STEPS == 0))
    if len(due):
        longest = np.full(len(due), LENGTHS - 1) if span is None else np.searchsorted(_BLOCKS[1:], span[due] / 2)
        series["excess"][due], series["freedom"][due] = _fit(series[due], longest)


def disown(series: Array, rows: Ints, earlier: Floats, freedom: Floats) -> None:
    """These series' last steps were a change and no burst: go back to the earlier φ, and start the blocks anew."""
    noise = 2 * np.sqrt(2 / np.maximum(series["pairs"][rows], 1))
    series["ratio"][rows] = np.minimum(series["ratio"][rows], earlier[:, None] * (1 + noise))
    series["excess"][rows], series["freedom"][rows], series["aligned"][rows] = earlier - 1, freedom, 0


def factor(series: Array) -> Floats:
    """φ, which is at least 1."""
    return floats(series["excess"]) + 1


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


def _fit(series: Array, longest: Ints) -> tuple[Floats, Floats]:
    """φ - 1 at the longest length, and its degrees of freedom. A ratio is a scaled χ² about the model's value."""
    log_prior, shapes = _models()
    worth = series["pairs"] * (WORTH_OF_PAIR * (np.arange(LENGTHS) <= longest[:, None]))
    total = np.maximum(worth.sum(axis=1, keepdims=True), 1e-9)
    squares = np.einsum("sl,lm->sm", worth * series["ratio"], 1 / shapes)  # not @, which may start threads
    noise = np.maximum(squares / total, 1)
    log_noise, log_shapes = np.log(noise), np.log(shapes)
    log_weight = log_prior - (squares / noise + total * log_noise + np.einsum("sl,lm->sm", worth, log_shapes)) / 2
    weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
    weight /= weight.sum(axis=1, keepdims=True)
    log_factor = log_noise + log_shapes[longest]
    mean = (weight * log_factor).sum(axis=1)
    variance = (weight * (log_factor - mean[:, None]) ** 2).sum(axis=1)
    # Steps without events count too: they say that the series has no bursts to speak of.
    seen = 2 * WORTH_OF_PAIR * np.minimum(series["age"] - 1, MEMORY_STEPS)
    return np.expm1(mean), seen / (1 + seen * DOUBT * variance)


@cache
def _models() -> tuple[Floats, Floats]:
    """Each model's log prior, and its ratio at each length (lengths by models). Bursts are autoregressive."""
    carried = np.exp(-1 / BURST_STEPS)

    def variance_of_sum(steps: Array) -> Array:
        return np.asarray(steps - 2 * carried * (1 - carried**steps) / (1 - carried**2))

    steps = _BLOCKS[:, None]
    shown = (4 * variance_of_sum(steps) - variance_of_sum(2 * steps)) / (2 * steps)  # of the long-run variance
    bursty = 1 + (shown[:, :, None] * BURST_SIZES).reshape(LENGTHS, -1)
    count = bursty.shape[1]
    prior = np.append(NO_BURSTS, np.full(count, (1 - NO_BURSTS) / count))
    return np.log(prior), np.column_stack([np.ones(LENGTHS), bursty])
