"""Priors of every kind, read from the config's `prior` setting."""

from collections.abc import Mapping
from importlib import import_module

from updater.inference import specs
from updater.inference.families import Family
from updater.inference.priors.base import Posterior, Prior
from updater.inference.priors.conjugate import Conjugate
from updater.inference.specs import PriorError
from updater_client.errors import unknown

__all__ = ["Posterior", "Prior", "PriorError", "parse_prior"]

# Each is the key that marks a kind of prior, and the module that reads it. A module is imported when
# a config names it, since `distribution` needs scipy.stats, which takes a second.
KINDS = ("mixture", "points", "density", "distribution")


def parse_prior(family: Family, spec: object | None) -> Prior:
    """The prior that `spec` describes, or the family's default for None. Raises PriorError with the cause.

    >>> from updater.inference.families import make_family
    >>> for line in parse_prior(make_family("bernoulli"), {"mean": 0.2, "strength": 10}).explain(0.95):
    ...     print(line)
    Beta(2, 8), worth a uniform prior after 1 success and 7 failures
    mean 0.2, 95% interval 0.028145 to 0.482497
    """
    named = family.named_priors()
    if spec is None:
        return Conjugate(family, next(iter(named.values())))
    if isinstance(spec, str):
        if spec not in named:
            raise PriorError(unknown(f"{family.name} prior", spec, [*named, "learned"]))
        return Conjugate(family, named[spec])
    if isinstance(spec, list) and family.categories:
        spec = {"alpha": spec}
    keys = family.law.spellings()
    if not isinstance(spec, Mapping):
        raise PriorError(f"a prior is a name or a table such as {{ {', '.join(keys[0])} }}, not {spec!r}")
    for kind in KINDS:
        if kind in spec:
            return import_module(f"{__name__}.{kind}").parse(family, spec)
    specs.check_known(spec, dict.fromkeys([key for form in keys for key in form] + [*KINDS, "learned_by"]))
    return Conjugate(family, family.law.from_spec(spec, len(family.categories)))
