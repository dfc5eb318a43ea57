"""The families: what an event is, and how it updates a conjugate law."""

from collections.abc import Sequence
from importlib.metadata import entry_points

from updater.inference.families.base import Events, Family, Fault, Statistics
from updater.inference.families.bernoulli import Bernoulli
from updater.inference.families.categorical import Categorical
from updater.inference.families.exponential import Exponential
from updater.inference.families.histogram import Histogram
from updater.inference.families.normal import Normal
from updater.inference.families.poisson import Poisson
from updater_client.errors import unknown

__all__ = ["Bernoulli", "Events", "Family", "Fault", "Statistics", "make_family"]

ENTRY_POINTS = "updater.families"
_KINDS: list[type[Family]] = [Bernoulli, Poisson, Categorical, Exponential, Normal, Histogram]
BUILT_IN = {kind.name: kind for kind in _KINDS}


def make_family(name: str, categories: Sequence[str] = ()) -> Family:
    """The family of that name, built in or from an installed package. Raises ValueError if there is none.

    >>> make_family("categorical", ["red", "green", "blue"]).width
    3
    """
    if name in BUILT_IN:
        return BUILT_IN[name](categories)
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise ValueError(unknown("family", name, [*BUILT_IN, *sorted(installed.names)]))
    entry = installed[name]
    try:
        family = entry.load()(categories)
    except Exception as error:  # another package's code can fail in any way
        raise ValueError(f"family {name!r} could not be loaded from {entry.value}: {error}") from error
    if not isinstance(family, Family):
        raise ValueError(f"family {name!r} must be a subclass of Family, and {entry.value} is not")
    family.name = name
    return family
