"""A prior that is one of SciPy's continuous distributions, cut to the parameter's range."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from updater.arrays.types import Floats
from updater.inference import specs
from updater.inference.families import Family
from updater.inference.integration import Measure
from updater.inference.numerics import floats, quietly
from updater.inference.priors.base import Prior
from updater.inference.priors.grid import Arbitrary, check_one_parameter
from updater.inference.scales import Scale
from updater_client.errors import unknown

LADDER = np.array([1e-6, 1e-2, 0.5, 1 - 1e-2, 1 - 1e-6])
LEAST_INSIDE = 0.499  # a half-normal or half-Cauchy is meant; less than that is more likely a mistake
SLOW = ("ksone", "kstwo", "levy_stable", "studentized_range")  # SciPy integrates for each value of these densities


@quietly
def parse(family: Family, spec: Mapping[str, Any]) -> Prior:
    check_one_parameter(family, "distribution")
    law, title = _frozen(spec)
    start, end = law.support()
    if np.isnan(start):
        raise specs.PriorError(f"{title} is not a distribution: a parameter is outside what SciPy allows")
    low, high = family.law.support
    scale = Scale(float(max(low, start)), float(min(high, end)))
    below, above = float(law.cdf(low)), float(law.sf(high))
    inside = 1 - below - above
    if not inside >= LEAST_INSIDE:
        raise specs.PriorError(f"{title} has {1 - inside:.0%} of its mass outside the range {low:g} to {high:g}")

    def log_density(x: Floats) -> Floats:
        return floats(law.logpdf(x) - np.log(inside))

    try:
        with warnings.catch_warnings(action="ignore"):
            edges = law.ppf(below + inside * LADDER)
            beyond = floats([law.cdf(scale.inside[0]) - below, law.sf(scale.inside[1]) - above]) / inside
        # SciPy's figure may be rounding if it is tiny, and a failed integration if it is near an infinite end.
        first, last = np.log(np.where((beyond > 1e-12) & np.isfinite([scale.low, scale.high]), beyond, 0))
        if inside < 0.9995:
            title += f", cut to the range {low:g} to {high:g}, which holds {inside:.1%} of it"
        corners = floats([end for end in (scale.low, scale.high) if np.isfinite(end)])
        prior = Arbitrary(family, Measure(scale, log_density, edges, (first, last)), corners, title)
        mass = prior.posterior(np.zeros((1, family.width))).figures(["log_evidence"], 0)["log_evidence"][0]
    except ArithmeticError, ValueError, RuntimeError:
        mass = np.nan
    if not abs(mass) < 1e-4:
        raise specs.PriorError(f"SciPy's density for {title} does not integrate to 1; draw it with density instead")
    return prior


def _frozen(spec: Mapping[str, Any]) -> tuple[Any, str]:
    known = {name: law for name, law in vars(stats).items() if isinstance(law, stats.rv_continuous)}
    name = spec["distribution"]
    if not isinstance(name, str) or name not in known:
        raise specs.PriorError(unknown("continuous distribution of scipy.stats", name, known))
    if name in SLOW:
        raise specs.PriorError(f"the density of {name} takes too long to compute; draw it with density instead")
    shapes = (known[name].shapes or "").replace(",", " ").split()
    given = {key: value for key, value in spec.items() if key != "distribution"}
    specs.check_known(given, [*shapes, "loc", "scale"])
    if missing := [shape for shape in shapes if shape not in given]:
        raise specs.PriorError(f"{name} needs {' and '.join(missing)}")
    values = {key: (specs.positive if key == "scale" else specs.number)(value, key) for key, value in given.items()}
    return known[name](**values), f"{name}({', '.join(f'{key}={value:g}' for key, value in values.items())})"
