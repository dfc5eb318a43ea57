"""Send events to an updater daemon, ask it questions, and watch its snapshots."""

from updater_client.client import Client
from updater_client.errors import BufferFull, InDoubt, Rejected, RequestError, Unreachable, UpdaterError
from updater_client.watching import watch

__all__ = ["BufferFull", "Client", "InDoubt", "Rejected", "RequestError", "Unreachable", "UpdaterError", "watch"]
