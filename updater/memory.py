"""When glibc gives freed memory back to the system. Other C libraries have no such controls, and are left alone."""

import ctypes

_LIBRARY = ctypes.CDLL(None)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def reuse_freed_memory() -> None:
    """Each round of events would else take fresh pages from the kernel, at a tenth of the cost of ingest."""
    if hasattr(_LIBRARY, "mallopt"):
        _LIBRARY.mallopt(M_TRIM_THRESHOLD, 2**26)
        _LIBRARY.mallopt(M_MMAP_THRESHOLD, 2**23)  # above the lines of one round of a followed log


def release_free_memory() -> None:
    """For a daemon, which would else keep all that a burst, a checkpoint or expired keys once took."""
    if hasattr(_LIBRARY, "malloc_trim"):
        _LIBRARY.malloc_trim(0)
