"""What pages show that no request tells: each variant's lift over time, and when events were last rejected."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from updater.ingest.delta import Delta
from updater.jobs import Job, slices
from updater.state import records
from updater.state.history.past import LIFTS
from updater.state.history.tiers import FINEST_S
from updater.state.labels import as_key_list
from updater.web.memo import GREATER_SHARE, KEPT_S
from updater.web.reader import Key, Reader, Result, key_of
from updater_client.errors import RequestError

SLICE_TESTS = 2000


def lifts(result: Result) -> dict[str, list[float]]:
    """The figures of LIFT for each variant."""
    found = {}
    for name, arm in result["arms"].items():
        if lift := arm.get("lift"):
            figures = arm["n"], lift["median"], lift["lower"], lift["upper"], *arm["safe_lift"].values()
            found[name] = [math.nan if figure is None else figure for figure in figures]
    return found


class Recorder:
    """Commits the lifts that have changed, and hears of rejections."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.rejected_at: dict[tuple[str | None, str], float] = {}  # by stream and reason
        self._due = time.monotonic() + 1  # a daemon that has just started has callers waiting
        self._noted: dict[str, dict[Key, list[float]]] = {}  # the last size and lift, by experiment, test and arm
        self._changed: dict[str, float] = {}  # when each experiment last did, until its lifts are noted
        self._note_changes(reader.state.of_kind("experiment"))

    def _note_changes(self, names: Iterable[str]) -> None:
        self._changed |= dict.fromkeys(names, time.monotonic())

    def hear(self, record: records.AnyRecord) -> None:
        if isinstance(record, Delta):
            self.rejected_at.update({(None, reason): record.time for reason in record.rejected})
            for part in record.streams:
                self.rejected_at.update({(part.stream, reason): record.time for reason in part.rejected})
                followers = self.reader.state.followers(part.stream)
                self._note_changes(it.config.name for it in followers if it.kind == "experiment")
        elif isinstance(record, records.Decision) and record.kind == "experiment":
            self._note_changes([record.name])
        elif isinstance(record, records.Reset | records.Declare):
            self._noted = {}
            self._changed = {}
            self._note_changes(self.reader.state.of_kind("experiment"))

    def attend(self, now: float) -> Job[None]:
        if self._changed and time.monotonic() >= self._due:
            self._due = time.monotonic() + FINEST_S / 2  # so that every step of the history gets a point
            with suppress(RequestError):  # a reload came in between
                yield from self.reader.memo.get("lifts", self.note_lifts, share=GREATER_SHARE)

    def note_lifts(self) -> Job[None]:
        node = self.reader.dispatcher.node
        for name in [name for name in self.reader.state.of_kind("experiment") if name in self._changed]:
            monitor = node.state.monitors.get(("experiment", name))
            lag_s = KEPT_S if monitor and monitor.config.each else 0  # by which shared results may be behind
            if not node.failure and time.monotonic() >= self._changed.get(name, 0) + lag_s:
                self._changed.pop(name, None)
            results = yield from self.reader.results(name)
            noted = self._noted.setdefault(name, {})
            for part in slices(len(results), SLICE_TESTS):
                found = {(*key_of(it), arm): figures for it in results[part] for arm, figures in lifts(it).items()}
                changed = {key: figures for key, figures in found.items() if noted.get(key) != figures[:2]}
                if changed and node.settle() and LIFTS + name in node.state.past.histories:
                    keys = as_key_list(changed)
                    rows = np.array(list(changed.values()), float)
                    node.change(records.Lifts(time=self.reader.clock(), name=name, keys=keys, figures=rows))
                    noted |= {key: figures[:2] for key, figures in changed.items()}
                yield
