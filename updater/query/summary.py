"""Statistics to the columns of a summary or a snapshot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from updater.arrays.types import Floats
from updater.inference import sketch
from updater.query.selection import Slice, prior_of
from updater.state.stream import Stream
from updater_client.protocol import percentile_name

OF_POSTERIOR = ("mean", "sd", "mode", "median", "lower", "upper", "log_evidence")


def field_names(stream: Stream) -> list[str]:
    extras = stream.family.extras(np.zeros((0, stream.family.width)))
    quantiles = ["quantiles"] if stream.sketches else []
    return ["n", "total", *OF_POSTERIOR[:-1], "mle", "posterior", "log_evidence", *extras, *quantiles, "updated"]


def percentile_names(stream: Stream) -> list[str]:
    """What a histogram's quantiles are called where a field must be one number, as for sorting: "p99"."""
    return list(map(percentile_name, stream.config.shown_quantiles))


def quantile_figures(stream: Stream, data: Slice) -> Floats:
    """Shaped (keys, quantiles, figures)."""
    assert data.counts
    return sketch.quantile_figures(data.counts(), len(data.keys), stream.config.shown_quantiles, stream.config.level)


def plain_quantiles(stream: Stream, figures: Floats) -> list[dict[str, Any]]:
    names = list(map(str, stream.config.shown_quantiles))
    return [
        {name: {"median": it[0], "lower": it[1], "upper": it[2]} for name, it in zip(names, row, strict=True)}
        for row in plain(figures)
    ]


def figures(stream: Stream, data: Slice, names: Sequence[str]) -> dict[str, Floats]:
    """The named fields that are numbers, with NaN where one does not exist."""
    family = stream.family
    stats = data.stats
    n, total = family.counts(stats)
    found = {"n": n, "total": total, "updated": data.updated, "statistics": stats}
    if data.spans is not None:
        found |= {"time": data.spans[:, 0], "since": data.spans[:, 0], "until": data.spans[:, 1]}
    if wanted := [name for name in names if name in OF_POSTERIOR]:
        found |= prior_of(stream, data).posterior(stats).figures(wanted, stream.config.level)
    if "mle" in names:
        found["mle"] = family.mle(stats)
    if set(names).intersection(percentiles := percentile_names(stream)):
        found |= zip(percentiles, quantile_figures(stream, data)[:, :, 0].T, strict=True)
    if set(names) - found.keys():
        found |= family.extras(stats)
    return {name: found[name] for name in names if name in found}


def summarise(stream: Stream, labels: Sequence[str], data: Slice, names: Sequence[str]) -> dict[str, Any]:
    """Labels and columns as plain values."""
    columns: dict[str, list[Any]] = {name: [] for name in names}
    if len(data.keys):
        columns |= {name: plain(it, name in ("n", "total")) for name, it in figures(stream, data, names).items()}
    if len(data.keys) and "quantiles" in names:
        columns["quantiles"] = plain_quantiles(stream, quantile_figures(stream, data))
    if len(data.keys) and "posterior" in names:
        posterior = prior_of(stream, data).posterior(data.stats)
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
