"""The inputs of a config, inside the test's process. Only the scraped target and the UDP sender are stood in for."""

import asyncio
from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from updater.daemon.inputs import Inputs
from updater.inputs import scrape
from updater.inputs.base import Host
from updater.inputs.statsd import Statsd


def at_once(work):
    future = Future()
    try:
        future.set_result(asyncio.run(work))
    except Exception as error:
        future.set_exception(error)
    return future


class Sources:
    def __init__(self, node, config):
        self.node, self.inputs = node, Inputs(Host(node.state, lambda: None))
        self.inputs.open(config)
        for source in self.inputs:
            source.configure(config)

    def take(self, now, exposition=b"", datagram=b""):
        """Every input looks at its source now, and what it finds is staged, as in a turn of the daemon's loop."""

        async def get(*_):
            return exposition

        pipeline, target = self.node.state.pipeline, nullcontext(SimpleNamespace(get=get))
        for source in () if self.node.failure else self.inputs:
            source._scan_at = source._scrape_at = 0.0
            if isinstance(source, Statsd):
                source._held.append(datagram)
            with patch.multiple(scrape, in_background=at_once, Connection=lambda *_: target):
                arrivals = source.read(now, True)
            if arrivals:
                arrivals.delta.streams += [part for it in arrivals.published for part in pipeline.published(it, now)]
                arrivals.delta.streams += [part for it in arrivals.parsed for part in pipeline.parsed(it, now)]
                self.node.stage(arrivals.delta)
