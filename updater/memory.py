"""The memory of the process: how much it may take, how much it has, and when glibc gives some back."""

import ctypes
import resource
from contextlib import suppress
from pathlib import Path

import psutil

_LIBRARY = ctypes.CDLL(None)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h

LEAST_BYTES = 300 * 10**6  # that a daemon can work in
PROGRAM_BYTES = 110 * 10**6  # Python and the libraries, in a daemon with no data
USUAL_MESSAGE_BYTES = 2**20  # Queues of messages up to this size fit in their share.


class Allowance:
    """`max_memory`, the shares that it is divided into, and how near the process is to it.

    >>> allowance = Allowance(600_000_000)
    >>> allowance.work // 10**6, allowance.queues // 10**6, allowance.state // 10**6
    (180, 120, 190)
    """

    def __init__(self, limit: int | None) -> None:
        self._process = psutil.Process()
        self.needed = 0  # by the state, of its share
        self.excess = 0  # what it needed beyond that share when it was opened, or the limit was set
        self.copy = 0  # the part of that which only a checkpoint takes
        self.is_copied = False  # while one is being written
        self.resize(limit)
        self.read()

    def resize(self, limit: int | None) -> None:
        self.limit = limit or max(LEAST_BYTES, available_bytes() // 2)
        self.work = min(self.limit * 3 // 10, 300 * 10**6)  # to decode and fold a round, and to answer queries
        self.queues = min(self.limit // 5, 2 * 10**9)  # half for what comes in, and half for what goes out
        self.state = self.limit - PROGRAM_BYTES - self.work - self.queues

    @property
    def shares(self) -> dict[str, int]:
        return {"program": PROGRAM_BYTES, "work": self.work, "queues": self.queues, "state": self.state}

    def read(self) -> int:
        """The resident size, which `resident` then remembers. Any thread may call it."""
        self.resident: int = self._process.memory_info().rss
        return self.resident

    @property
    def free(self) -> int:
        """As of the last reading. A state that was over its share when it was opened keeps the other shares whole."""
        ceiling = self.limit + min(self.excess, max(0, self.needed - self.state))
        return ceiling - self.resident - (0 if self.is_copied else self.copy)

    @property
    def is_tight(self) -> bool:
        """Whether work that can wait should, and work that frees memory should come first."""
        return self.free < self.work + self.queues

    @property
    def is_short(self) -> bool:
        """Whether the share for work has been eaten into."""
        return self.free < self.work

    @property
    def queued_messages(self) -> int:
        """How many ZeroMQ may hold from one connection. Further ones wait in the kernel, and then at the sender."""
        return min(1000, self.queues // 2 // USUAL_MESSAGE_BYTES)


def available_bytes(root: Path = Path("/")) -> int:
    """The least of the machine's memory, the process's own limits, and those of its control groups."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(psutil.virtual_memory().total, *(limit for limit in [*limits, *_group_limits(root)] if limit > 0), 2**63)


def _group_limits(root: Path) -> list[int]:
    """A group's ancestors bind it too. In a container the group itself is mounted at the top."""
    found = []
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]  # versions 1 and 2
        own = Path(group.lstrip("/"))
        for path in (root / "sys/fs/cgroup" / controllers / it / name for it in (own, *own.parents) for name in names):
            with suppress(OSError, ValueError):  # There is no such file, or it says "max".
                found.append(int(path.read_text()))
    return found


def size_text(size: float) -> str:
    """
    >>> size_text(600e6), size_text(12.64e9), size_text(1234)
    ('600 MB', '12.6 GB', '1.23 kB')
    """
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"


def reuse_freed_memory() -> None:
    """Each round of events would else take fresh pages from the kernel, at a tenth of the cost of ingest."""
    if hasattr(_LIBRARY, "mallopt"):
        _LIBRARY.mallopt(M_TRIM_THRESHOLD, 2**26)
        _LIBRARY.mallopt(M_MMAP_THRESHOLD, 2**23)  # above the lines of one round of a followed log


def release_free_memory() -> None:
    """For a daemon, which would else keep all that a burst, a checkpoint or expired keys once took."""
    if hasattr(_LIBRARY, "malloc_trim"):
        _LIBRARY.malloc_trim(0)
