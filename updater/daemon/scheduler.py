"""Gives jobs their turns on the thread that owns the state, and takes work from other threads."""

import logging
import socket
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from updater.jobs import Job

log = logging.getLogger("updater")


class Scheduler:
    """Runs jobs round robin, one slice at a time."""

    def __init__(self, *queues: deque[Job[None]]) -> None:
        self._own: deque[Job[None]] = deque()
        self._submitted: deque[Job[None]] = deque()
        self._queues = deque([self._own, self._submitted, *queues])
        self._running: dict[str, Job[None]] = {}
        self.wake_reader, self.wake_writer = socket.socketpair()  # the loop sleeps on the first
        self.wake_reader.setblocking(False)
        self.wake_writer.setblocking(False)

    @property
    def has_work(self) -> bool:
        return any(self._queues)

    def start(self, name: str, make: Callable[[], Job[None]]) -> None:
        """Unless the job of this name is still running."""
        if name not in self._running:
            self._running[name] = self._guarded(name, make)
            self._own.append(self._running[name])

    def hurry(self, name: str, make: Callable[[], Job[None]], is_enough: Callable[[], bool]) -> None:
        """Run this job alone, and once more if it ends too soon, since it may have begun before the need arose."""
        for _ in range(2):
            if is_enough():
                return
            self.start(name, make)
            for _ in self._running[name]:
                if is_enough():
                    return

    def submit[T](self, make: Callable[[], Job[T]]) -> Future[T]:
        """From any thread. A job that has not begun is dropped if its future is cancelled."""
        future: Future[T] = Future()
        self._submitted.append(_fulfil(future, make))
        self.wake()
        return future

    def wake(self) -> None:
        with suppress(OSError):
            self.wake_writer.send(b"\0")

    def clear_wakes(self) -> None:
        with suppress(BlockingIOError):
            self.wake_reader.recv(4096)

    def run(self, seconds: float) -> None:
        """The queues take turns, and so do the jobs in each. At least one gets a slice."""
        end = time.monotonic() + seconds
        while self.has_work:
            self._queues.rotate()
            if jobs := self._queues[0]:
                job = jobs.popleft()
                with suppress(StopIteration):
                    next(job)
                    jobs.append(job)
                if time.monotonic() >= end:
                    return

    def close(self) -> None:
        self.wake_reader.close()
        self.wake_writer.close()

    def _guarded(self, name: str, make: Callable[[], Job[None]]) -> Job[None]:
        try:
            yield from make()
        except Exception:  # one job's failure must not stop ingest
            log.exception("%s failed", name)
        finally:
            del self._running[name]


def _fulfil[T](future: Future[T], make: Callable[[], Job[T]]) -> Job[None]:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result((yield from make()))
        except Exception as error:
            future.set_exception(error)
