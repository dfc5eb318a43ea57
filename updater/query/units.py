"""What a stream's figures are of, in the words that pages and sentences use."""

from typing import NamedTuple

from updater.config import StreamConfig
from updater.config.values import duration_text


class Units(NamedTuple):
    """What `n` and `total` count, and what follows an estimate."""

    n: str
    total: str
    rate: str = ""


def units_of(config: StreamConfig) -> Units:
    if config.per:
        per = duration_text(config.per)
        return Units(f"periods of {per}", "events", f"per {per}")
    if config.categories:
        return Units("users" if config.unit else "counts", "in category")
    family = config.make_family()
    if family.bounded:
        return Units("users", "converted") if config.unit else Units("trials", "successes")
    if family.name == "exponential":
        return Units("waits", "time waited", "per unit of time")
    if family.counts_events:
        return Units("units of exposure", "events", "per unit of exposure")
    return Units("values", "sum")
