"""A Bayesian posterior for every key of a live event stream."""

TYPE_CHECKING = False  # Importing `typing` takes time in which the command could not catch Ctrl-C.
if TYPE_CHECKING:
    from typing import Any

    from updater.engine import Engine

__all__ = ["Engine"]
VERSION = "0.2.0"


def __getattr__(name: str) -> Any:
    if name != "Engine":
        raise AttributeError(name)
    from updater.engine import Engine  # brings numpy, which most commands never need

    return Engine
