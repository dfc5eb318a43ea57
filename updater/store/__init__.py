"""The log and its checkpoints, on disk."""

from updater.store.database import StateError
from updater.store.store import Store, backup

__all__ = ["StateError", "Store", "backup"]
