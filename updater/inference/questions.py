"""Questions about the posterior of one key, answered in plain Python values.

`category` is the index of a category, and makes the question one about that category's share.
"""

import math
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.types import Floats
from updater.inference import prediction
from updater.inference.averaging import scalar_nodes
from updater.inference.numerics import TINY, floats, known, quietly
from updater.inference.priors import Posterior
from updater.inference.scales import FARTHEST

DENSITY_POINTS = 401
DENSITY_TAIL = 1e-5
VECTOR_NODES = 20_000
# The most categories in one answer, which keep it to a second or two.
LISTED_CATEGORIES = 1000
SEARCHED_CATEGORIES = 25
AVERAGED_SHARES = 200


class QuestionError(ValueError):
    """A question that has no answer. The message says why."""


def _subject(posterior: Posterior, category: int | None) -> Posterior:
    """The posterior that is asked about, once it is known to exist."""
    if category is not None and not posterior.family.categories:
        raise QuestionError("only a categorical stream has categories; leave out category")
    if problems := posterior.problems():
        raise QuestionError(problems[0])
    if np.isnan(posterior.figures(["median"], 0)["median"]).any():
        raise QuestionError("the prior is improper and there is too little data; send more, or give the stream a prior")
    return posterior.share(category)


def _number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise QuestionError(f"{what} must be a number, not {value!r}")
    return float(max(-1e308, min(value, 1e308)))


def _whole(value: object, what: str, low: int, high: int) -> int:
    count = value if type(value) is int else _number(value, what)
    if count % 1 or not low <= count <= high:
        raise QuestionError(f"{what} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(count)


@quietly
def probability(
    posterior: Posterior, below: float | None = None, above: float | None = None, category: int | None = None
) -> float | dict[str, float]:
    """The probability that the parameter is below one value, above another, or between the two.

    >>> from updater.inference.families import make_family
    >>> from updater.inference.priors import parse_prior
    >>> paris = parse_prior(make_family("bernoulli"), None).posterior(np.array([[241_945, 493_472]]))
    >>> print(f"{probability(paris, above=0.5):.6g}")
    1.14606e-42
    """
    if below is None and above is None:
        raise QuestionError("give below, above or both")
    high = math.inf if below is None else _number(below, "below")
    low = -math.inf if above is None else _number(above, "above")
    if low > high:
        raise QuestionError(f"nothing is both above {low:g} and below {high:g}; swap them to ask about a range")
    posterior = _subject(posterior, category)
    chances = _between(posterior, low, high).clip(0, 1).tolist()
    names = posterior.family.categories
    return dict(zip(names, chances, strict=True)) if names else float(chances[0])


def _between(posterior: Posterior, low: float, high: float) -> Floats:
    """One probability, or one for each category."""
    if atoms := posterior.atoms:
        values, weights = atoms
        return floats(weights @ ((values > low) & (values < high))).ravel()
    ends = floats([low, high]).reshape((2, 1, 1) if posterior.family.categories else (2, 1))
    under, over = posterior.belief.cdf(ends), posterior.belief.sf(ends)
    # Of the two ways to take the difference, use the one between small tails, which keeps their digits.
    return floats(np.where(under[0] < over[1], under[1] - under[0], over[0] - over[1]).ravel())


@quietly
def predict(posterior: Posterior, n: float = 1, level: float = 0.95, category: int | None = None) -> dict[str, Any]:
    """The total of the next n trials, units of exposure or values: its mean, its interval and its pmf."""
    posterior = _subject(posterior, category)
    family = posterior.family
    if family.counts_events and not family.bounded:
        if not 1 / limits.LARGEST_VALUE <= _number(n, "n") <= limits.LARGEST_VALUE:
            raise QuestionError(f"n is an exposure, and must be above zero and at most {limits.LARGEST_VALUE:g}")
    else:
        n = _whole(n, "n", 1, limits.LARGEST_COUNT)
    names = family.categories
    if not names:
        return _prediction(posterior, n, level, limits.PREDICTED_VALUES)
    longest = limits.PREDICTED_VALUES // len(names)
    if len(names) > (LISTED_CATEGORIES if n < longest else SEARCHED_CATEGORIES):
        raise QuestionError(f"that is too much to predict for {len(names):,} categories at once; name one category")
    each = [_prediction(posterior.share(index), n, level, longest) for index in range(len(names))]
    answer = {field: {name: one[field] for name, one in zip(names, each, strict=True)} for field in each[0]}
    return answer if n < longest else answer | {"pmf": None}


def _prediction(posterior: Posterior, n: float, level: float, longest: int) -> dict[str, Any]:
    try:
        mean, lower, upper, pmf = prediction.predict(posterior, float(n), level, longest)
    except NotImplementedError:
        raise QuestionError(f"the {posterior.family.name} family does not say how to predict") from None
    bounds = [known(lower), known(upper)]
    if posterior.family.whole_outcomes:
        bounds = [int(bound) if bound is not None and bound <= limits.LARGEST_COUNT else bound for bound in bounds]
    return {"mean": known(mean), "lower": bounds[0], "upper": bounds[1], "pmf": None if pmf is None else pmf.tolist()}


@quietly
def density(posterior: Posterior, category: int | None = None) -> dict[str, list[float]]:
    """Points on the density, close enough to join with straight lines. For hypotheses: each value and its weight."""
    posterior = _subject(posterior, category)
    if posterior.family.categories:
        raise QuestionError("a density is of one category's share; name the category")
    if atoms := posterior.atoms:
        x, place = np.unique(atoms[0], return_inverse=True)
        return {"x": x.tolist(), "density": np.bincount(place, atoms[1][0]).tolist()}
    # Equal steps draw the outline, and equal shares of the mass make sure that no narrow peak falls between them.
    shares = np.r_[DENSITY_TAIL, 1e-4, 1e-3, np.linspace(0, 1, 201)[1:-1], 1 - 1e-3, 1 - 1e-4, 1 - DENSITY_TAIL]
    cuts = posterior.quantile(shares[None])[0]
    cuts = cuts[np.isfinite(cuts)]
    corners = posterior.corners[(posterior.corners > cuts[0]) & (posterior.corners < cuts[-1])]
    x = np.unique(np.r_[cuts, corners, np.linspace(cuts[0], cuts[-1], DENSITY_POINTS)])
    heights = np.exp(posterior.log_density(x[None])[0])
    return {"x": x[np.isfinite(heights)].tolist(), "density": heights[np.isfinite(heights)].tolist()}


@quietly
def sample(posterior: Posterior, n: int = 1, seed: int | None = None, category: int | None = None) -> list[Any]:
    """n draws of the parameter. The same seed gives the same draws."""
    posterior = _subject(posterior, category)
    count = _whole(n, "n", 0, limits.SAMPLE_VALUES // max(len(posterior.family.categories), 1))
    rng = np.random.default_rng(None if seed is None else _whole(seed, "seed", 0, 2**64 - 1))
    return list(np.nan_to_num(posterior.belief.draw(count, rng)).tolist())


@quietly
def nodes(posterior: Posterior, category: int | None = None) -> dict[str, list[Any]]:
    """Points and weights for which the sum of weight · f(x) is the posterior mean of f."""
    posterior = _subject(posterior, category)
    if atoms := posterior.atoms:
        x, weights = atoms[0], atoms[1][0]
    elif posterior.family.categories:
        x, weights = _vector_nodes(posterior)
    else:
        x, weights = scalar_nodes(posterior)
        if weights[np.abs(x) > FARTHEST / 2].sum() > 1e-9:
            raise QuestionError(f"the posterior reaches beyond {FARTHEST:g}, too far to average over; send more data")
    return {"x": x[weights != 0].tolist(), "weights": (weights[weights != 0] / weights.sum()).tolist()}


def _vector_nodes(posterior: Posterior) -> tuple[Floats, Floats]:
    components = posterior.belief.components()
    assert components is not None
    shares, laws = components
    used = np.flatnonzero(shares[:, 0] > 1e-12)
    if len(used) * len(posterior.family.categories) > AVERAGED_SHARES:
        raise QuestionError("there are too many shares to average over at once; name one category, or use sample")
    x, weights = zip(*(laws.take((index, 0)).nodes(VECTOR_NODES // len(used)) for index in used), strict=True)
    scaled = [shares[index, 0] * weight for index, weight in zip(used, weights, strict=True)]
    return np.concatenate(x).clip(TINY, 1), floats(np.concatenate(scaled))
