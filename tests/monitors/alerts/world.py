"""An Engine on a clock that the test moves, with a log to crash and recover from."""

import numpy as np

from updater.config import parse_config
from updater.engine import Engine
from updater.jobs import finish
from updater.monitors import make_monitor
from updater.state import codec
from updater.state.records import Decision
from updater.state.state import State

START = 1_800_000_000.0
MEMORIES = ['half_life = "15s"', 'half_life = "1h"', 'window = "1m"', 'window = "30m"']


class World:
    def __init__(self, stream, alert, start=START):
        self.now, self.notices, self.log = start, [], []
        self.config = config(stream, alert)
        self.engine = self._engine()
        self.checkpoint()

    def _engine(self):
        engine = Engine(self.config, clock=lambda: self.now)
        engine.node.listeners.append(self._hear)
        return engine

    def _hear(self, record):
        self.log.append(codec.encode([record]))
        if isinstance(record, Decision):
            self.notices.append(record.notice)

    @property
    def alert(self):
        return self.engine.node.state.monitors["alert", "a"]

    @property
    def states(self):
        return [notice["state"] for notice in self.notices]

    def step(self, values=None, seconds=10, **fields):
        """Events in the middle of a span of time, and a review at its end."""
        self.now += seconds / 2
        if values is not None:
            self.engine.observe_many("s", np.atleast_1d(values), **fields)
        self.now += seconds / 2
        self.engine.flush()

    def run(self, values, **fields):
        for value in values:
            self.step(value, **fields)

    def wait(self, steps, seconds=10):
        self.run([None] * steps, seconds=seconds)

    def load(self, values, times, **fields):
        """Events with times of their own, and no review."""
        columns = {"value": values, "time": times, **fields}
        columns = {name: np.broadcast_to(column, len(times)).tolist() for name, column in columns.items()}
        self.now = float(np.max(times))
        self.engine.request({"op": "ingest", "stream": "s", "size": len(times), "columns": columns})

    def replay(self, values, times, batches=1, **fields):
        """As from a file: the data's times are the clock."""
        self.alert.retrospective = True
        for left, part in enumerate(np.array_split(np.arange(len(times)), batches), 1 - batches):
            own = {name: np.asarray(it)[part] if np.ndim(it) else it for name, it in fields.items()}
            self.load(np.asarray(values)[part], np.asarray(times)[part], **own)
            finish(self.engine.node.review(self.alert, self.now, last=not left))
        return self.notices

    def checkpoint(self):
        self.saved, self.log = codec.encode(self.engine.node.state.save()), []

    def crash(self, down_s=0):
        """Start again from the checkpoint and the log."""
        state = State(make_monitor)
        state.restore(codec.decode(self.saved))
        for records in self.log:
            state.replay(*codec.decode_records(records))
        self.now += down_s
        self.engine = self._engine()
        self.engine.node.state = state
        self.engine.node.configure(self.config, self.now)

    def reload(self, stream, alert):
        self.config = config(stream, alert)
        self.engine.reload(self.config)


def config(stream, alert):
    return parse_config(f'[streams.s]\n{stream}\n[alerts.a]\nstream = "s"\n{alert}'.replace("; ", "\n"))
