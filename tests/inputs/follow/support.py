"""A follower inside the test's own process, so that a test decides when it looks at its files."""

import json
from pathlib import Path

import msgspec

from tests.support import engine
from updater.config import parse_config
from updater.inputs.base import Host
from updater.inputs.follow.follower import Follower

NOW = 1_800_000_000.0
BY_ID = '[streams.s]\nfamily = "poisson"\ntopic = "log"\nlabels = ["id"]\nfields = { value = { is = 1 } }\n'


def lines(first, last):
    """JSON Lines with the ids from `first` to before `last`."""
    return "".join(json.dumps({"id": number}) + "\n" for number in range(first, last))


def append(path, text):
    with Path(path).open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)


class Rig:
    """`stop` keeps only the state, as a kill does."""

    def __init__(self, follow, settings='format = "json"', streams=BY_ID):
        self.engine = engine(streams, NOW)
        self._streams = streams
        self.follower = None
        self.declare(follow, settings)
        self.look()

    def declare(self, follow, settings='format = "json"'):
        self.config = parse_config(f'[inputs.log]\nfollow = "{follow}"\n{settings}\n{self._streams}')
        self.stop()

    def stop(self):
        if self.follower:
            self.follower.close()
        self.follower = None

    def step(self):
        """One turn of the loop, with a scan. Starts the follower if it is stopped."""
        state = self.engine.node.state
        self.follower = self.follower or Follower(self.config.inputs["log"], Host(state, lambda: None))
        self.follower.configure(self.config)
        if arrivals := self.follower.read(NOW, True):
            delta = arrivals.delta
            delta.streams += (part for it in arrivals.published for part in state.pipeline.published(it, NOW))
            delta.streams += (part for it in arrivals.parsed for part in state.pipeline.parsed(it, NOW))
            delta.positions = msgspec.msgpack.decode(msgspec.msgpack.encode(delta.positions))
            self.engine.node.change(delta)

    def look(self):
        self.step()
        while self.follower.is_backlogged:
            self.step()
        return self

    def counts(self, label="id"):
        return {row["labels"][label]: row["total"] for row in self.engine.summary("s")}

    def has_exactly(self, first, last):
        wrong = self.look().counts().items() ^ {(str(number), 1) for number in range(first, last)}
        assert not wrong, sorted(wrong)[:10]

    @property
    def status(self):
        return self.engine.status()["streams"]["s"]
