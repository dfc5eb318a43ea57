"""A Bayesian posterior for every key of a live event stream."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from updater.engine import Engine

__all__ = ["Engine"]


def __getattr__(name: str) -> Any:
    if name != "Engine":
        raise AttributeError(name)
    from updater.engine import Engine  # brings numpy, which most commands never need

    return Engine
