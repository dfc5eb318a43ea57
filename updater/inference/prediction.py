"""The total of the next n values, with the parameter integrated out.

The chance of each whole total is the evidence for it, with the posterior as the prior: beta-binomial, negative binomial
and their like need no code of their own. When the totals are too many to list, or not whole, the bounds come from a
search on the family's distribution function, averaged over the posterior.
"""

from collections.abc import Callable

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.inference.averaging import as_measure
from updater.inference.families import Family
from updater.inference.integration import Integrand, Measure, refine
from updater.inference.laws import ScalarLaw
from updater.inference.numerics import floats, interpolated
from updater.inference.priors import Posterior

LEFT_OUT = 1e-10  # the chance of a total beyond the end of a pmf that has no natural end
TIE = 1e-10  # lets a total that reaches a chance exactly do so despite rounding
LADDER = 10.0 ** np.array([-300, -100, -30, -10, 0, 10, 30, 100, 300])
EVEN = np.array([0.25, 0.5, 0.75])
CROWDED = np.array([-3e-2, -1e-3, -1e-5, 1e-5, 1e-3, 3e-2])
MOST_ROUNDS = 60
COSTLY = 200_000


def predict(posterior: Posterior, n: float, level: float, longest: int) -> tuple[float, float, float, Floats | None]:
    """The mean, the bounds, and the pmf if the totals are whole and at most `longest` of them are needed."""
    family = posterior.family
    chances = np.array([1 - level, 1 + level]) / 2  # a bound is the lowest total that reaches its chance
    mean = _mean(posterior, n)
    pmf = _pmf(posterior, n, longest)
    if pmf is not None:
        lower, upper = np.searchsorted(pmf.cumsum(), chances * (1 - TIE)).clip(0, len(pmf) - 1).tolist()
        return mean, lower, upper, pmf
    cdf = _cdf(posterior, n)
    guesses = n * posterior.quantile(chances[None])[0] if family.counts_events else floats([mean])
    lower, upper = _search(cdf, chances, guesses, family.whole_outcomes, n if family.bounded else np.inf)
    return mean, lower, upper, None


def _pmf(posterior: Posterior, n: float, longest: int) -> Floats | None:
    family = posterior.family
    if type(family).log_ways is Family.log_ways:
        return None
    if family.bounded:
        size = n + 1
    else:
        rate = family.outcome_mean(posterior.quantile(np.array([[LEFT_OUT, 1 - LEFT_OUT]])), n).max()
        size = rate + 7 * np.sqrt(rate) + 12
    if not size <= longest + 1:
        return None
    totals = np.arange(size, dtype=np.float64)
    # Each total blurs the posterior over about the root of its distance from an end, so the log pmf is smooth on that
    # scale. Where a total is costly, a curve through four of them to that distance gives the others to seven digits.
    is_costly = len(totals) * posterior.prior.cost > COSTLY and len(totals) > 1000
    near = np.floor((np.arange(8 * np.sqrt(size / 2)) / 8) ** 2)
    known = np.unique(np.r_[near, totals[-1] - near, totals[-1] // 2]) if is_costly else totals
    logs = family.log_ways(known, n) + posterior.belief.log_chances(family, family.from_counts(known, n))
    if is_costly:
        logs = interpolated(known, np.maximum(logs, -800), totals)
    pmf = np.exp(logs)
    if not abs(pmf.sum() - 1) < 1e-3:  # the posterior is narrower than floats can show
        return None
    if family.bounded:
        return floats(pmf / pmf.sum())
    return floats(pmf[: max(np.count_nonzero(pmf[::-1].cumsum() > LEFT_OUT), 1)])


def _closed(posterior: Posterior, n: float) -> tuple[Floats, ScalarLaw] | None:
    """The weights and laws of the total, if the family has them in closed form."""
    components = posterior.belief.components()
    if components is None or (law := posterior.family.predictive(components[1], n)) is None:
        return None
    used = components[0][:, 0] > 0
    return components[0][used, 0], law.take((used, 0))


def _atoms(posterior: Posterior) -> tuple[Floats, Floats] | None:
    """The weights and points of the hypotheses that are still possible."""
    if (atoms := posterior.belief.atoms()) is None:
        return None
    used = atoms[1][:, 0] > 0
    return atoms[1][used, 0], atoms[0][used]


def _cdf(posterior: Posterior, n: float) -> Callable[[Floats], Floats]:
    given = posterior.family.outcome_cdf
    if atoms := _atoms(posterior):
        return lambda totals: floats(np.nan_to_num(given(totals[:, None], atoms[1], n)) @ atoms[0])
    if closed := _closed(posterior, n):
        return lambda totals: closed[1].cdf(totals[:, None]) @ closed[0]
    measure = as_measure(posterior, slices=2)
    whole = _log_integrals(measure, lambda x, _: np.zeros_like(x), 1)
    return lambda totals: np.exp(
        _log_integrals(measure, lambda x, keys: np.log(given(totals[keys], x, n)), len(totals)) - whole
    )


def _log_integrals(measure: Measure, log_factor: Callable[[Floats, Ints], Floats], count: int) -> Floats:
    return floats(refine(Integrand(measure, log_factor, np.empty((count, 0))), np.arange(count)).log_totals(count)[0])


def _mean(posterior: Posterior, n: float) -> float:
    """Not finite if there is none, as for the next wait after a single one."""
    family = posterior.family
    if family.counts_events:
        return float(n * posterior.figures(["mean"], 0)["mean"][0])
    if atoms := _atoms(posterior):
        return float(family.outcome_mean(atoms[1], n) @ atoms[0])
    if closed := _closed(posterior, n):
        return float(closed[1].mean() @ closed[0])
    measure = as_measure(posterior, slices=2)
    # An average that still gathers mass where floats end would never settle.
    ends = measure.scale.to_line(measure.scale.inside).clip(-600, 300)[:, None]

    def part(sign: int) -> float:
        integrand = Integrand(measure, lambda x, _: np.log(sign * family.outcome_mean(x, n)), np.empty((1, 0)))
        total = _log_integrals(measure, integrand.log_factor, 1)[0]
        return float(np.exp(total)) if integrand.on_line(ends, np.arange(1))[1].max() <= total - 14 else np.nan

    return part(1) - part(-1)


def _search(cdf: Callable[[Floats], Floats], chances: Floats, guesses: Floats, whole: bool, most: float) -> Floats:
    """The lowest total that reaches each chance; infinite if none does.

    Each round tries several totals in each bracket: some spread evenly, which makes it sure, and some crowded around
    the straight-line estimate, which makes it quick.
    """
    rungs = np.r_[0, LADDER, -LADDER, np.outer(guesses[np.isfinite(guesses)], [0.9, 0.999, 1.001, 1.1]).ravel()]
    rungs = np.unique(np.r_[-1, np.ceil(rungs.clip(0, most))] if whole else rungs)
    totals, reached = (np.tile(row, (len(chances), 1)) for row in (rungs, np.r_[0, cdf(rungs[1:])]))
    is_reached = reached[:, -1] >= chances
    for _ in range(MOST_ROUNDS):
        ends = (reached < chances[:, None]).sum(axis=1, keepdims=True).clip(1, totals.shape[1] - 1) + np.array([-1, 0])
        totals, reached = np.take_along_axis(totals, ends, 1), np.take_along_axis(reached, ends, 1)
        low, high = totals[:, :1], totals[:, 1:]
        enough = np.maximum(1 if whole else 1e-9 * np.ptp(high), 1e-15 * np.abs(high))
        if (high - low <= enough)[is_reached].all():
            break
        estimate = (chances[:, None] - reached[:, :1]) / np.diff(reached)
        shares = np.sort(np.hstack([np.tile(EVEN, (len(chances), 1)), np.nan_to_num(estimate) + CROWDED]).clip(0, 1))
        probes = np.where((high / low > 16) & (low != 0), low * (high / low) ** shares, low + (high - low) * shares)
        probes = (np.ceil(probes) if whole else probes).clip(low + whole, high)
        totals = np.hstack([low, probes, high])
        reached = np.hstack([reached[:, :1], cdf(probes.ravel()).reshape(probes.shape), reached[:, 1:]])
    return np.where(is_reached, totals[:, -1], np.inf)
