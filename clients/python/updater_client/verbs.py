"""Everything that can be asked, written once over `request`, for the client and for the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import repeat
from typing import Any, TypedDict, Unpack

from updater_client.errors import RequestError

Row = dict[str, Any]
Where = Mapping[str, Any] | None
Moment = float | str | datetime | None  # Unix seconds, ISO 8601, or an age such as "2h"
ATTEMPTS = 3


class Span(TypedDict, total=False):
    since: Moment
    until: Moment


def as_rows(table: Mapping[str, Any]) -> list[Row]:
    """The rows of a page or a snapshot.

    >>> as_rows({"labels": {"site": ["a"]}, "columns": {"n": [3], "total": [[1, 2]]}, "categories": ["x", "y"]})
    [{'labels': {'site': 'a'}, 'n': 3, 'total': {'x': 1, 'y': 2}}]
    """
    labels, columns, categories = table["labels"], dict(table["columns"]), table.get("categories")
    for name, cells in columns.items() if categories else ():
        if cells and isinstance(cells[0], list) and name != "statistics":
            columns[name] = _dicts(categories, cells)
    size = len(next(iter((*labels.values(), *columns.values())), ()))
    keys = _dicts(labels, zip(*labels.values(), strict=True)) if labels else [{} for _ in range(size)]
    return _dicts(["labels", *columns], zip(keys, *columns.values(), strict=True))


def _dicts(names: Any, rows: Any) -> list[Row]:
    return list(map(dict, map(zip, repeat(tuple(names)), rows)))


class StartingOver:
    """Around work in a `while True`: it swallows the error `start_over`, until the attempts are used up."""

    def __init__(self) -> None:
        self._attempts = 0

    def __enter__(self) -> None:
        self._attempts += 1

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        return isinstance(error, RequestError) and error.code == "start_over" and self._attempts < ATTEMPTS


class Verbs(ABC):
    """`where` picks keys by label, each with a value or a list of them. A question pools all the keys that it picks.

    Given `since` or `until`, an answer is from the events of that time alone.
    """

    @abstractmethod
    def request(self, request: dict[str, Any]) -> Any:
        """Make any request of docs/protocol.md. Raises RequestError if it is refused."""

    def _ask(self, op: str, **arguments: Any) -> Any:
        request = {"op": op} | {name: value for name, value in arguments.items() if value is not None}
        attempt = StartingOver()
        while True:
            with attempt:
                return self.request(request)

    def pages(self, stream: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        """A summary as pages of columns, which is lighter than rows when there are many keys."""
        return self._pages("summary", stream=stream, **arguments)

    def _pages(self, op: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        page = self._ask(op, **arguments)
        yield page
        while page["next"]:
            page = self.request({"op": "page", **page["next"]})
            yield page

    def summary(
        self,
        stream: str,
        by: Sequence[str] | str | None = None,
        where: Where = None,
        *,
        sort: str | None = None,
        limit: int | None = None,
        category: Any = None,
        fields: Sequence[str] | None = None,
        since: Moment = None,
        until: Moment = None,
    ) -> list[Row]:
        """A row for each key. `sort` is a field or a label, with a leading "-" for the greatest first."""
        by = [by] if isinstance(by, str) else by
        arguments = {"by": by, "where": where, "sort": sort, "limit": limit, "category": category, "fields": fields}
        return self._rows("summary", stream=stream, since=since, until=until, **arguments)

    def series(
        self,
        stream: str,
        step: float | str,
        since: Moment = None,
        until: Moment = None,
        where: Where = None,
        by: Sequence[str] | str | None = None,
        *,
        fields: Sequence[str] | None = None,
    ) -> list[Row]:
        """A summary of each step of time, in order. A row covers from its `time` to its `until`."""
        by = [by] if isinstance(by, str) else by
        return self._rows(
            "series", stream=stream, step=step, since=since, until=until, where=where, by=by, fields=fields
        )

    def _rows(self, op: str, **arguments: Any) -> list[Row]:
        attempt = StartingOver()
        while True:
            with attempt:
                return [row for page in self._pages(op, **arguments) for row in as_rows(page)]

    def probability(
        self,
        stream: str,
        below: float | None = None,
        above: float | None = None,
        where: Where = None,
        category: Any = None,
        **span: Unpack[Span],
    ) -> Any:
        """That the parameter is below one value, above another, or between both."""
        return self._ask("probability", stream=stream, below=below, above=above, where=where, category=category, **span)

    def predict(
        self, stream: str, n: float = 1, where: Where = None, category: Any = None, **span: Unpack[Span]
    ) -> Any:
        """The total of the next n trials, values or units of exposure."""
        return self._ask("predict", stream=stream, n=n, where=where, category=category, **span)

    def sample(
        self,
        stream: str,
        n: int = 1,
        seed: int | None = None,
        where: Where = None,
        category: Any = None,
        **span: Unpack[Span],
    ) -> Any:
        return self._ask("sample", stream=stream, n=n, seed=seed, where=where, category=category, **span)

    def density(self, stream: str, where: Where = None, category: Any = None, **span: Unpack[Span]) -> Any:
        return self._ask("density", stream=stream, where=where, category=category, **span)

    def expect(
        self,
        stream: str,
        function: Callable[[Any], Any],
        where: Where = None,
        category: Any = None,
        **span: Unpack[Span],
    ) -> Any:
        """The posterior mean of `function(parameter)`. It is called here, with one value at a time."""
        nodes = self._ask("nodes", stream=stream, where=where, category=category, **span)
        return sum(weight * function(x) for x, weight in zip(nodes["x"], nodes["weights"], strict=True) if weight)

    def export_prior(self, stream: str, where: Where = None, **span: Unpack[Span]) -> Any:
        """The posterior in the form that `prior` takes, with a mark of the data behind it."""
        return self._ask("export_prior", stream=stream, where=where, **span)

    def experiment(self, name: str) -> Any:
        """A list of results: one, or one for each value of `each`."""
        return self._ask("experiment", name=name)

    def stop(self, name: str, where: Where = None) -> Any:
        """End an experiment's tests, or those that `where` picks by the labels in `each`. Gives their final results."""
        return self._ask("stop", name=name, where=where)

    def alerts(self, since: Moment = None, until: Moment = None) -> Any:
        """The alerts that are firing or, given either time, each notice of that range."""
        return self._ask("alerts", since=since, until=until)

    def explain(self, name: str, where: Where = None, limit: int | None = None) -> Any:
        """Where an alert's groups stand and why: those that are firing, then those nearest to it, up to `limit`."""
        return self._ask("explain", name=name, where=where, limit=limit)

    def status(self) -> Any:
        return self._ask("status")

    def reset(self, name: str, where: Where = None) -> Any:
        """Empty an experiment, or a stream with its experiments, or only the keys that `where` picks."""
        return self._ask("reset", name=name, where=where)
