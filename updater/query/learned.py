"""What a stream's learned priors are now, for `status`, `updater check` and the dashboard."""

from typing import Any

import numpy as np

from updater.arrays.types import Ints
from updater.inference.priors.learned import FEWEST_KEYS, WEIGHTS
from updater.state.stream import Stream


def learned_priors(stream: Stream) -> dict[str, Any]:
    """Each `prior` is in the form that a config takes. `mean` and `strength` are those of its fitted component."""
    cohorts = stream.cohorts
    if cohorts.report is None:
        cohorts.report = {
            "learned_by": list(cohorts.by or ()),
            "time": cohorts.lessons.time,
            "fewest_keys": FEWEST_KEYS,
            "priors": [_described(stream, place) for place in range(len(cohorts.lessons.cohorts))],
        }
    return cohorts.report


def learned_prior(stream: Stream, cohort: Ints) -> dict[str, Any] | None:
    """The same for one key or pool: its entry of `priors`, or none. None if the stream does not learn."""
    if stream.cohorts.by is None:
        return None
    report = learned_priors(stream)
    (place,) = stream.cohorts.place(cohort)
    return report | {"priors": [report["priors"][place]] if place >= 0 else []}


def _described(stream: Stream, place: int) -> dict[str, Any]:
    cohorts = stream.cohorts
    assert cohorts.fitted
    lesson = cohorts.lessons.cohorts[place]
    laws = cohorts.fitted.laws.take((slice(None), place))
    parts = [{"weight": weight, **spec} for weight, spec in zip(WEIGHTS.tolist(), laws.to_specs(), strict=True)]
    fitted = lesson.parameters[0]
    return {
        "labels": dict(zip(cohorts.by or (), lesson.values, strict=True)),
        "keys": lesson.keys,
        "mean": np.asarray(laws.take(0).marginal().mean()).tolist(),
        "strength": sum(fitted) if stream.family.bounded else fitted[-1],
        "text": str(laws.take(0)),
        "prior": {"mixture": parts},
    }
