"""The one place where a request is answered, whether it came from a socket, HTTP or the same process."""

from collections.abc import Callable
from typing import Any

from updater.config.settings import Role, allows
from updater.jobs import Job, slices
from updater.protocol.writes import ingest, refuse, writable
from updater.query import requests
from updater.query.queries import Summaries, ask, checked_where, read_where
from updater.query.ranges import span
from updater.query.selection import select
from updater.query.status import describe, status
from updater.state import records
from updater.state.monitor import Monitor
from updater.state.node import Node
from updater.state.stream import Stream
from updater_client.errors import RequestError, named, unknown


def permit(role: Role, needed: Role) -> None:
    if not allows(role, needed):
        raise RequestError("forbidden", f"this needs a key or token with the role {needed}, and yours has {role}")


class Dispatcher:
    """`more_status` gives what only the layers above know."""

    def __init__(self, node: Node, more_status: Callable[[], dict[str, Any]] = dict) -> None:
        self.node = node
        self.summaries = Summaries(node.state, node.archive)
        self._more_status = more_status
        self._reading = 0  # queries under way, each of which may hold a row for every key

    def answer(self, given: dict[str, Any], now: float, role: Role = "admin") -> Job[Any]:
        """Raises RequestError when the caller is at fault or must try again."""
        request: requests.AnyRequest = requests.read(given, requests.AnyRequest)
        permit(role, request.role)
        job = self._run(request, now)
        if request.role != "read":
            return (yield from job)
        budget = self.node.state.budget
        while budget and self._reading and not isinstance(request, requests.Status) and budget.must_wait():
            yield
        self._reading += 1
        try:
            return (yield from self.node.state.unbroken(job))
        finally:
            self._reading -= 1
            if budget and budget.allowance.is_short:
                self.summaries.shed()

    def _run(self, request: requests.AnyRequest, now: float) -> Job[Any]:
        node = self.node
        state = self.node.state
        match request:
            case requests.Ingest():
                if request.stream not in state.streams:
                    refuse(node, unknown("stream", request.stream, state.streams), request.json or request.size, now)
                return (yield from ingest(node, request, now))
            case requests.Progress():
                node.settle()
                known = state.senders.receipt(self.stream(request.stream).config.name, request.key)
                return {"position": known.position if known else 0, "finished": bool(known and known.finished)}
            case requests.Reset():
                return (yield from self._reset(request, now))
            case requests.Stop():
                return (yield from self._stop(request, now))
            case requests.Status():
                return status(state) | self._more_status()
            case requests.Describe():
                return describe(state)
            case requests.Summary():
                return (yield from self.summaries.first_page(self.stream(request.stream), request, now))
            case requests.Series():
                return (yield from self.summaries.series(self.stream(request.stream), request, now))
            case requests.Page():
                return self.summaries.next_page(request, now)
            case requests.Experiment():
                monitor = self._monitor("experiment", request.name)
                if not monitor.skips_review(now):
                    yield from node.review(monitor, now)
                return (yield from monitor.results(now))
            case requests.Alerts() if request.since is not None or request.until is not None:
                since, until = span(request.since, request.until, now)
                return [
                    it for it in state.past.notices if (since is None or since <= it["time"]) and it["time"] <= until
                ]
            case requests.Explain():
                return (yield from self._explain(request, now))
            case requests.Alerts():
                firing = []
                for monitor in state.of_kind("alert").values():
                    firing += yield from monitor.results(now)
                return firing
        return (yield from ask(self.stream(request.stream), node.archive, request, now))

    def stream(self, name: str) -> Stream:
        return named("stream", name, self.node.state.streams)

    def _monitor(self, kind: str, name: str) -> Monitor[Any]:
        monitor = named(kind, name, self.node.state.of_kind(kind))
        if monitor.failure:
            remedy = "reset it" if kind == "experiment" else "reload the config"
            raise RequestError("internal", f"this {kind} has failed with {monitor.failure}; {remedy}")
        return monitor

    def _explain(self, request: requests.Explain, now: float) -> Job[dict[str, Any]]:
        alert = self._monitor("alert", request.name)
        where = checked_where(alert.stream, request.where)
        for label in () if alert.config.by is None else where.keys() - alert.config.by:
            raise RequestError("bad_request", f"where picks groups by the labels in `by`, and {label!r} is not one")
        return alert.explain(now, where, request.limit)

    def _stop(self, request: requests.Stop, now: float) -> Job[list[dict[str, Any]]]:
        """Returns the final results of the tests that were meant. One that had ended already stays as it was."""
        monitor = self._monitor("experiment", request.name)
        where = read_where(request.where)
        for label in where.keys() - monitor.config.each:
            raise RequestError("bad_request", f"where picks tests by the labels in `each`, and {label!r} is not one")
        self.node.settle()
        writable(self.node)
        yield from self.node.stop(monitor, now, where)
        results = yield from monitor.results(now)
        meant = [
            result
            for result in results
            if result["labels"].keys() == set(monitor.config.each)
            and all(result["labels"][label] in wanted for label, wanted in where.items())
        ]
        if not meant:
            raise RequestError("not_found", f"experiment {request.name!r} has no such test to stop")
        if any(result["ended"] is None for result in meant):
            raise RequestError("conflict", "a load or a reload is under way; stop the test once that has finished")
        return meant

    def _reset(self, request: requests.Reset, now: float) -> Job[dict[str, Any]]:
        node = self.node
        state = self.node.state
        name = request.name
        if request.where:
            stream = self.stream(name)
            where = checked_where(stream, request.where)
            node.settle()
            writable(node)
            node.change(records.Erase(time=now, stream=name, where=where))
            yield from node.committed()
            found = yield from select(stream, where)
            for part in slices(len(found)):
                node.settle()
                writable(node)
                if self.stream(name) is stream:
                    node.change(records.Remove(time=now, stream=name, keys=found.keys(part)))
                yield from node.committed()
                yield
            return {"keys": len(found)}
        streams = state.retired | state.streams
        names = [*streams, *state.retired_experiments, *state.of_kind("experiment")]
        if name not in names:
            raise RequestError("not_found", unknown("stream or experiment", name, names))
        node.settle()
        writable(node)
        keys = streams[name].size if name in streams else 0
        node.change(records.Reset(time=now, token=node.new_token(), name=name))
        yield from node.committed()
        return {"keys": keys}
