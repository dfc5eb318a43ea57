"""Waiting for sockets in a way that gevent can switch out of, and that an asyncio task can cancel."""

import selectors
import threading
from contextvars import ContextVar

import zmq

cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class Cancelled(BaseException):
    """Ends a call in a worker thread once nobody awaits it."""


def check_cancelled() -> None:
    if (event := cancellation.get()) and event.is_set():
        raise Cancelled


def wait(poller: zmq.Poller, timeout_s: float) -> None:
    """Until something may be readable.

    ZeroMQ's own poll waits in C, which would stop every greenlet; gevent replaces `selectors` with one that yields.
    A ZeroMQ socket's descriptor signals only what came after the last look, so that look has to be first.
    """
    check_cancelled()
    if timeout_s <= 0 or poller.poll(0):
        return
    with selectors.DefaultSelector() as selector:
        for socket, _ in poller.sockets:
            selector.register(socket, selectors.EVENT_READ)
        selector.select(timeout_s)
