"""What a fork, an exit and `multiprocessing` mean for the clients of a process."""

import atexit
import os
import signal
import socket
import sys
import threading
import time
import weakref
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from updater_client.asking import Asker
    from updater_client.buffer import Buffer

HANDLER_S = 1.0  # a main thread that has not begun to handle a signal by then is in a long call to C

buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
askers: weakref.WeakSet[Asker] = weakref.WeakSet()
_inherited: list[object] = []
_terminating: list[bool] = []


def _after_fork() -> None:
    """The parent sends what was buffered. Its sockets are kept from being closed here, which would disturb it."""
    _inherited.extend([buffer.after_fork() for buffer in list(buffers)])
    _inherited.extend([asker.after_fork() for asker in list(askers)])
    _terminating.clear()
    if _watchdog.cache_info().currsize:
        _watchdog().disown()
        _watchdog.cache_clear()
        _restore_default()


def _at_exit(is_urgent: bool = False) -> None:
    since = time.monotonic()
    for buffer in list(buffers):
        buffer.close_quietly(since, is_urgent)


def protect_worker() -> None:
    """In a child of `multiprocessing`, see that events are sent before it ends. Elsewhere, do nothing.

    Leaving `with Pool()` sends SIGTERM to the workers, mostly within a millisecond of their last events.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    # Unlike `parent_process()`, the name is already set while a spawned child imports the main module.
    if not multiprocessing or multiprocessing.current_process().name == "MainProcess":
        return
    _finalize(os.getpid())
    try:
        _handle_termination()
    except ValueError:  # only the main thread may set a handler
        import ctypes

        ctypes.pythonapi.Py_AddPendingCall(_as_pending_call(), None)


def release_worker() -> None:
    """Give SIGTERM back once no client needs it."""
    if not _terminating and not any(buffer.is_sending for buffer in list(buffers)):
        _restore_default()


@cache
def _finalize(pid: int) -> None:
    """A forked child forgets what was registered with `atexit`."""
    from multiprocessing.util import Finalize

    Finalize(None, _at_exit, exitpriority=0)


def _handle_termination(_: object = None) -> int:
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # a program with its own handler decides for itself
        signal.signal(signal.SIGTERM, _terminate)
        _watchdog()
    return 0


@cache
def _as_pending_call() -> Any:
    import ctypes

    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_handle_termination)


def _restore_default() -> None:
    if signal.getsignal(signal.SIGTERM) is _terminate:
        with suppress(ValueError):  # off the main thread; the handler then stays, with nothing to send
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _terminate(*_: object) -> None:
    """Send what can be sent, report the rest, and die of the signal as if it had not been handled."""
    _terminating.append(True)
    try:
        _at_exit(is_urgent=True)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


class Watchdog:
    """Python handles signals only between bytecodes. This ends a worker that SIGTERM finds in a long call to C."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._signals, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._take_wakeup(self._writer.fileno(), only_from=-1)
        threading.Thread(target=self._run, name="updater-client-watchdog", daemon=True).start()

    def disown(self) -> None:
        """In a forked child, whose signals must not reach the parent's watchdog."""
        self._take_wakeup(-1, only_from=self._writer.fileno())

    @staticmethod
    def _take_wakeup(descriptor: int, only_from: int) -> None:
        if (previous := signal.set_wakeup_fd(descriptor)) != only_from:
            signal.set_wakeup_fd(previous)  # an event loop has it

    def _run(self) -> None:
        while numbers := self._signals.recv(64):
            if signal.SIGTERM in numbers and signal.getsignal(signal.SIGTERM) is _terminate:
                time.sleep(HANDLER_S)
                if not _terminating and os.getpid() == self._pid:
                    try:
                        _at_exit(is_urgent=True)
                    finally:
                        os._exit(128 + signal.SIGTERM)


_watchdog = cache(Watchdog)

if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
