"""When glibc gives freed memory back to the system. Other C libraries have no such controls, and are left alone."""

import ctypes

_LIBRARY = ctypes.CDLL(None)
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # from malloc.h


def release_free_memory() -> None:
    """For a daemon, which would else keep all that a burst, a checkpoint or expired keys once took."""
    if hasattr(_LIBRARY, "malloc_trim"):
        _LIBRARY.malloc_trim(0)


def keep_freed_memory() -> None:
    """For a process that reads files, which would else ask the kernel for fresh pages at every block."""
    if hasattr(_LIBRARY, "mallopt"):
        for setting in {_TRIM_THRESHOLD: 2**28, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25, _ARENA_MAX: 1}.items():
            _LIBRARY.mallopt(*setting)
