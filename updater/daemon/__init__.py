"""The loop that owns the state, with its sockets, publishing and reloading."""

from updater.daemon.daemon import Daemon
from updater.daemon.service import Service

__all__ = ["Daemon", "Service"]
