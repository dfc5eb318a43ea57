"""Gives freed memory back to the system. glibc would keep all that a burst, a checkpoint or expired keys once took."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # other C libraries have none, and give memory back unasked


def release_free_memory() -> None:
    if _trim:
        _trim(0)
