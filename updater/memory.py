"""When glibc gives freed memory back to the system. Other C libraries have no such controls, and are left alone."""

import ctypes

_LIBRARY = ctypes.CDLL(None)


def release_free_memory() -> None:
    """For a daemon, which would else keep all that a burst, a checkpoint or expired keys once took."""
    if hasattr(_LIBRARY, "malloc_trim"):
        _LIBRARY.malloc_trim(0)
