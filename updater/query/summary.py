"""Statistics to the columns of a summary or a snapshot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from updater.arrays.types import Floats
from updater.query.selection import Slice
from updater.state.stream import Stream

OF_POSTERIOR = ("mean", "sd", "mode", "median", "lower", "upper", "log_evidence")


def field_names(stream: Stream) -> list[str]:
    extras = stream.family.extras(np.zeros((0, stream.family.width)))
    return ["n", "total", *OF_POSTERIOR[:-1], "mle", "posterior", "log_evidence", *extras, "updated"]


def figures(stream: Stream, data: Slice, names: Sequence[str]) -> dict[str, Floats]:
    """The named fields that are numbers, with NaN where one does not exist."""
    family = stream.family
    stats = data.stats
    n, total = family.counts(stats)
    found = {"n": n, "total": total, "updated": data.updated, "statistics": stats}
    if wanted := [name for name in names if name in OF_POSTERIOR]:
        found |= stream.prior.posterior(stats).figures(wanted, stream.config.level)
    if "mle" in names:
        found["mle"] = family.mle(stats)
    if set(names) - found.keys():
        found |= family.extras(stats)
    return {name: found[name] for name in names if name in found}


def summarise(stream: Stream, labels: Sequence[str], data: Slice, names: Sequence[str]) -> dict[str, Any]:
    """Labels and columns as plain values."""
    columns: dict[str, list[Any]] = {name: [] for name in names}
    if len(data.keys):
        columns |= {name: plain(it, name in ("n", "total")) for name, it in figures(stream, data, names).items()}
    if len(data.keys) and "posterior" in names:
        posterior = stream.prior.posterior(data.stats)
        columns["posterior"] = posterior.as_priors()
        if problems := posterior.problems():
            columns["problem"] = [problems.get(row) for row in range(len(data.keys))]
    return {"labels": dict(zip(labels, data.keys.columns(), strict=True)), "columns": columns}


def plain(values: Floats, counts: bool = False) -> list[Any]:
    """
    >>> plain(np.array([1.0, np.nan])), plain(np.array([3.0, 4.0]), counts=True)
    ([1.0, None], [3, 4])
    """
    exists = np.isfinite(values)
    if not exists.all():
        values = np.where(exists, values, None)  # type: ignore[call-overload]
    elif counts and np.abs(values).max(initial=0) < 2**62 and (values == np.floor(values)).all():
        values = values.astype(np.int64)
    return values.tolist()
