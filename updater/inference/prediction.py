"""The total of the next n values, with the parameter integrated out.

The chance of each whole total is the evidence for it, with the posterior as the prior: beta-binomial, negative binomial
and their like need no code of their own. When the totals are too many to list, or not whole, the bounds come from a
search on the family's distribution function, averaged over the posterior.
"""

from collections.abc import Callable

import numpy as np

from updater.inference.arrays import Floats, Ints
from updater.inference.averaging import as_measure
from updater.inference.integration import Integrand, Measure, refine
from updater.inference.numerics import floats
from updater.inference.priors import Posterior

LEFT_OUT = 1e-10  # the chance of a total beyond the end of a pmf that has no natural end
FARTHEST = 1e300
TIE = 1e-10  # lets a total that reaches a chance exactly do so despite rounding
PROBES = 15
COSTLY = 200_000


def predict(posterior: Posterior, n: float, level: float, longest: int) -> tuple[float, float, float, Floats | None]:
    """The mean, the bounds, and the pmf if the totals are whole and at most `longest` of them are needed."""
    family = posterior.family
    chances = np.array([1 - level, 1 + level]) / 2  # a bound is the lowest total that reaches its chance
    pmf = _pmf(posterior, n, longest) if family.whole_outcomes else None
    if pmf is not None:
        lower, upper = np.searchsorted(pmf.cumsum(), chances * (1 - TIE)).clip(0, len(pmf) - 1)
        return n * posterior.figures(["mean"], 0)["mean"][0], lower, upper, pmf
    mean, cdf = _outcome(posterior, n)
    lower, upper = _search(cdf, chances, family.whole_outcomes, n if family.bounded else FARTHEST)
    return mean, lower, upper, None


def _pmf(posterior: Posterior, n: float, longest: int) -> Floats | None:
    family = posterior.family
    if family.bounded:
        size = n + 1
    else:
        rate = n * posterior.quantile(1 - LEFT_OUT)[0]
        size = rate + 7 * np.sqrt(rate) + 12
    if not size <= longest + 1:
        return None
    totals = np.arange(size, dtype=np.float64)
    # Each total blurs the posterior over about the root of its distance from an end, so the log pmf is smooth on that
    # scale. Where a total is costly, a spline through four of them to that distance gives the others to seven digits.
    is_costly = len(totals) * posterior.prior.cost > COSTLY and len(totals) > 1000
    near = np.floor((np.arange(8 * np.sqrt(size / 2)) / 8) ** 2)
    known = np.unique(np.r_[near, totals[-1] - near, totals[-1] // 2]) if is_costly else totals
    logs = family.log_ways(known, n) + posterior.belief.log_chances(family, family.from_counts(known, n))
    if is_costly:
        from scipy.interpolate import make_interp_spline

        logs = make_interp_spline(known, np.maximum(logs, -800), k=5)(totals)
    pmf = np.exp(logs)
    if family.bounded:
        return floats(pmf / pmf.sum())
    return floats(pmf[: max(np.count_nonzero(pmf[::-1].cumsum() > LEFT_OUT), 1)])


def _outcome(posterior: Posterior, n: float) -> tuple[float, Callable[[Floats], Floats]]:
    """The mean of the total, and its distribution function."""
    family = posterior.family
    if atoms := posterior.belief.atoms():
        points, weights = atoms[0][atoms[1][:, 0] > 0], atoms[1][atoms[1][:, 0] > 0, 0]
        mean = family.outcome_mean(points, n) @ weights
        return float(mean), lambda totals: floats(
            np.nan_to_num(family.outcome_cdf(totals[:, None], points, n)) @ weights
        )
    if (components := posterior.belief.components()) and (closed := family.predictive(components[1], n)):
        shares, law = components[0][:, 0], closed.take((slice(None), 0))
        return float(law.mean()[shares > 0] @ shares[shares > 0]), lambda totals: law.cdf(totals[:, None]) @ shares
    measure = as_measure(posterior, slices=2)
    log_mass = _log_averages(measure, lambda x, _: np.zeros_like(x), 1)[0]

    def cdf(totals: Floats) -> Floats:
        logs = _log_averages(measure, lambda x, keys: np.log(family.outcome_cdf(totals[keys], x, n)), len(totals))
        return floats(np.exp(logs - log_mass))

    return _mean(posterior, measure, n, log_mass), cdf


def _log_averages(measure: Measure, log_factor: Callable[[Floats, Ints], Floats], count: int) -> Floats:
    return floats(refine(Integrand(measure, log_factor, np.empty((count, 0))), np.arange(count)).log_totals(count)[0])


def _mean(posterior: Posterior, measure: Measure, n: float, log_mass: float) -> float:
    """NaN if the average has not settled at either end of the range, as for a waiting time after a single wait."""
    family = posterior.family
    if family.counts_events:
        return float(n * posterior.figures(["mean"], 0)["mean"][0])

    def part(sign: int) -> float:
        integrand = Integrand(measure, lambda x, _: np.log(sign * family.outcome_mean(x, n)), np.empty((1, 0)))
        total = refine(integrand, np.arange(1)).log_totals(1)[0, 0]
        ends = measure.scale.to_line(measure.scale.inside) + np.array([30, -1e-3])
        has_settled = integrand.on_line(ends[:, None], np.arange(1))[1].max() <= total - 14
        return float(np.exp(total - log_mass)) if has_settled else np.nan

    return part(1) - part(-1)


def _search(cdf: Callable[[Floats], Floats], chances: Floats, whole: bool, most: float) -> Floats:
    """The lowest total that reaches each chance; infinite if none does."""
    ladder = 10.0 ** np.r_[-300:-20:40, -20:20:4, 20:301:40]
    rungs = np.r_[-1, 0, ladder[(ladder >= 1) & (ladder < most)], most] if whole else np.r_[-ladder[::-1], 0, ladder]
    reached = np.r_[0, cdf(rungs[1:])]
    above = (reached < chances[:, None]).sum(axis=1)
    low, high = rungs[above - 1], rungs[np.minimum(above, len(rungs) - 1)]
    steps, both = np.arange(1, PROBES + 1) / (PROBES + 1), np.arange(len(chances))
    while (high - low > np.maximum(whole, 1e-15 * np.abs(high) + 1e-300)).any():
        if not whole and (high - low).max() < 1e-8 * np.ptp(high):
            break
        start, end = low[:, None], high[:, None]
        probes = np.where(
            (end / start > 16) & (start != 0), start * (end / start) ** steps, start + (end - start) * steps
        )
        probes = np.ceil(probes).clip(start, end) if whole else probes
        passed = (cdf(probes.ravel()).reshape(probes.shape) < chances[:, None]).sum(axis=1)
        table = np.column_stack([low, probes, high])
        low, high = table[both, passed], table[both, passed + 1]
    return np.where(above < len(rungs), high, np.inf)
