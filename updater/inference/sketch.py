"""Values counted in bins of equal ratio, and the posterior of a quantile given those counts.

The bins are those of Masson, Rim and Lee (2019), "DDSketch": every value is within 2% of the middle of its bin.

Nothing is assumed about the shape of the values. Under a Dirichlet prior of next to no weight, the share of values
below an edge is a Beta, and the quantile is below that edge if that share is at least q. So each figure of a quantile
is the bin in which the running count reaches some rank, and that rank depends only on the number of values.

For each end of the interval, the prior is one value beyond that end. This gives the classical interval between two
order statistics, which covers the truth at least as often as it says, and has no upper end while the values are few.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrik

from updater.arrays.grouping import number_pairs
from updater.arrays.types import Array, Floats, Ints
from updater.inference.numerics import floats, quietly

RATIO = 1.02**2
SMALLEST = 1e-9  # Up to here a value counts as zero, in bin 0. It is a nanosecond in seconds,
LARGEST = 1e15  # and this is eleven days in nanoseconds.
BINS = 1408  # enough for that range, and a whole number of pages
FIGURES = ("median", "lower", "upper")

UPPER_EDGES = np.r_[0, SMALLEST * RATIO ** np.arange(1, BINS)]
LOWER_EDGES = UPPER_EDGES / RATIO
MIDDLES = UPPER_EDGES * 2 / (1 + RATIO)  # equally far from both edges, as a share of each

ROUNDING = 1e-11  # of a running share, which must not pass over the rank that it meets exactly
TABULATED_SIZES = np.geomspace(1e-3, 1e8, 700)


class Counts(NamedTuple):
    """The bins in use of some sketches, in order of sketch and then of bin."""

    sketch: Ints
    bin: Ints
    weight: Floats


def bins_of(values: Array) -> Ints:
    """
    >>> MIDDLES[bins_of(np.array([0, 0.25, 300]))].round(3).tolist()
    [0.0, 0.253, 302.792]
    """
    above_smallest = np.maximum(floats(values) / SMALLEST, 1)
    return np.ceil(np.log(above_smallest) / np.log(RATIO)).astype(np.intp)


def number_cells(group: Ints, bins: Ints) -> tuple[Ints, Ints, Ints]:
    """As `number_pairs`. Values seldom span more than a tenth of the bins, and a narrow range is quicker to number."""
    lowest = int(bins.min(initial=BINS))
    above = bins - lowest
    cell, own, found = number_pairs(group, above, int(above.max(initial=0)) + 1)
    return cell, own, found + lowest


@quietly
def quantile_figures(counts: Counts, sketches: int, quantiles: tuple[float, ...], level: float) -> Floats:
    """The FIGURES of each quantile, shaped (sketches, quantiles, 3). NaN where one does not exist."""
    figures = np.full((sketches, len(quantiles), len(FIGURES)), np.nan)
    sizes = np.bincount(counts.sketch, counts.weight, sketches)
    used = np.flatnonzero(sizes > 0)
    n = sizes[used]
    # As shares, a sketch of few values keeps its digits beside one of very many.
    running = np.cumsum(np.nan_to_num(counts.weight / sizes[counts.sketch]))
    first = np.searchsorted(counts.sketch, used)
    last = np.searchsorted(counts.sketch, used, side="right") - 1
    before = np.r_[0, running][first]

    def bin_at(rank: Floats) -> Ints:
        return counts.bin[np.searchsorted(running, before + rank / n - ROUNDING).clip(first, last)]

    tail = (1 - level) / 2
    for place, q in enumerate(quantiles):
        # The sample's own quantile is the posterior median under Kerman's (2011) neutral prior, Beta(1/3, 1/3).
        figures[used, place, 0] = MIDDLES[bin_at(q * n)]
        # With too few values, all of them may well lie on one side of the quantile.
        lower = LOWER_EDGES[bin_at(np.minimum(_values_below(n, q, tail), q * n))]
        figures[used, place, 1] = np.where((1 - q) ** n > tail, 0, lower)
        upper = UPPER_EDGES[bin_at(_values_below(n, q, 1 - tail) + 1)]
        figures[used, place, 2] = np.where(q**n > tail, np.nan, upper)
    return figures


def _values_below(n: Floats, q: float, chance: float) -> Floats:
    """With this chance, at most so many of n values are below the q-quantile. Faded values count in part."""
    return q * n + np.sqrt(n) * np.interp(np.log(n), np.log(TABULATED_SIZES), _tabulated(q, chance))


@lru_cache(256)
def _tabulated(q: float, chance: float) -> Floats:
    """Binomial quantiles take microseconds each. Less their mean and over √n they are smooth, and tend to a limit."""
    n = TABULATED_SIZES
    return floats((bdtrik(chance, n, q) - q * n) / np.sqrt(n))
