"""Where a group stands with its alert, and which groups are worth showing first."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.jobs import Job, slices
from updater.monitors.alerts.groups import Groups, Labels
from updater.query.search import holding

type State = Literal["firing", "pending", "unsure", "learning", "history", "ok"]


class Standing(NamedTuple):
    """`reason` is whole sentences. `figures` are those that it rests on, and differ with the kind of alert."""

    state: State
    reason: str
    figures: dict[str, Any]


class Shortlist(NamedTuple):
    """The groups to show, and how many there are in all."""

    labels: list[Labels]
    matched: int
    firing: int


def shortlist(
    groups: Groups,
    where: Mapping[str, Sequence[str]],
    search: str,
    limit: int,
    size: int,
    nearness: Callable[[Ints], Floats],
) -> Job[Shortlist]:
    """Those that are firing, and then those nearest to it. They go by label, since rows may move while it yields."""
    best: list[tuple[bool, float, Labels]] = []
    matched = firing = 0
    for part in slices(len(groups["members"]), size):
        rows = groups.picked(part.start + np.flatnonzero(groups["members"][part]), where)
        if search and len(rows):
            rows = rows[holding(search, groups.labels(rows))]
        if len(rows):
            is_calm = ~groups["firing"][rows]
            distance = np.nan_to_num(-nearness(rows), nan=math.inf)
            first = np.lexsort((distance, is_calm))[:limit]
            ranked = zip(is_calm[first].tolist(), distance[first].tolist(), groups.labels(rows[first]), strict=True)
            best = heapq.nsmallest(limit, [*best, *ranked])
            matched += len(rows)
            firing += int(np.count_nonzero(~is_calm))
        yield
    return Shortlist([labels for *_, labels in best], matched, firing)
