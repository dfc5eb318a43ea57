"""A prior drawn as straight lines between points. It is zero outside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.types import Floats
from updater.inference import specs
from updater.inference.families import Family
from updater.inference.integration import Measure
from updater.inference.numerics import floats
from updater.inference.priors.base import Prior
from updater.inference.priors.grid import Arbitrary, check_one_parameter
from updater.inference.scales import Scale


def parse(family: Family, spec: Mapping[str, Any]) -> Prior:
    specs.check_alone(spec, "density")
    check_one_parameter(family, "density")
    points = specs.items(spec["density"], "density", most=limits.PRIOR_POINTS)
    if len(points) < 2:
        raise specs.PriorError("density needs at least two [value, height] points")
    x, height = floats([_read(family, point, f"point {place} of density") for place, point in enumerate(points, 1)]).T
    if (np.diff(x) < 0).any():
        raise specs.PriorError("the points of density must be in rising order of value")
    lit = np.flatnonzero((np.diff(x) > 0) & (height[:-1] + height[1:] > 0))
    if not len(lit):
        raise specs.PriorError("density has zero mass: the area under its lines must be positive")
    x, height = x[lit[0] : lit[-1] + 2], height[lit[0] : lit[-1] + 2] / height.max()
    scale = Scale(float(x[0]), float(x[-1]))
    if not scale.inside[0] < scale.inside[1]:
        raise specs.PriorError("density is too narrow to integrate; use points for a single value")
    height /= np.trapezoid(height, x)

    def log_density(at: Floats) -> Floats:
        return floats(np.log(np.interp(at, x, height, left=0, right=0)))

    description = f"straight lines through {len(points)} points"
    if (x[0], x[-1]) != family.law.support:
        description += f"; only {x[0]:g} to {x[-1]:g} is possible"
    return Arbitrary(family, Measure(scale, log_density, x[1:-1]), np.unique(x), description)


def _read(family: Family, point: object, what: str) -> tuple[float, float]:
    value, height = specs.items(point, f"{what}, which is [value, height],", 2)
    low, high = family.law.support
    value = specs.number(
        value, f"the value of {what}", max(low, -limits.LARGEST_VALUE), min(high, limits.LARGEST_VALUE)
    )
    return value, specs.number(height, f"the height of {what}", 0)
