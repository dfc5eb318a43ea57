"""Where the memory goes, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from updater.config import Config
from updater.memory import Allowance, size_text
from updater.monitors import make_monitor
from updater.state.footprint import Footprint
from updater.state.node import Node
from updater.state.state import State

KEY_TEXT_BYTES = 16  # for each label


def forecast(config: Config) -> dict[str, Any]:
    """The shares of `max_memory` on this machine, and what each key and user takes of the state's."""
    allowance = Allowance(config.daemon.max_memory)
    state = State(make_monitor)
    Node(state).configure(config, 0.0)
    streams = {}
    for name, stream in state.streams.items():
        footprint = Footprint(stream, state.plans[name], state.followers(name))
        each_key = [price for price in footprint.prices if set(price.by) == set(stream.config.labels)]
        key = sum(price.row + price.texts * KEY_TEXT_BYTES * len(price.by) for price in each_key)
        streams[name] = {"key": key, "user": footprint.user_price}
    return {"limit": allowance.limit, "shares": allowance.shares, "streams": streams}


def forecast_lines(memory: Mapping[str, Any]) -> Iterator[str]:
    shares = ", ".join(f"{name} {size_text(size)}" for name, size in memory["shares"].items())
    yield f"max_memory: {size_text(memory['limit'])} ({shares})"
    for name, prices in memory["streams"].items():
        for what, price in prices.items():
            if price:
                most = int(float(f"{memory['shares']['state'] / price:.2g}"))
                yield f"  {name}: {size_text(price)} a {what}, so about {most:,} would fill the state's share"
