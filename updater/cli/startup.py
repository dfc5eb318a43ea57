"""Ways to a quicker start. They change the whole process, so they are for commands only."""

import gc
import importlib.util
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

UNUSED = ("f2py", "testing")  # SciPy looks at every part of numpy, and importing these two doubles its time
QUIET_S, QUIET_SHARE = 1.0, 0.1  # of a core
TURN_S = 0.00002


@contextmanager
def uncollected() -> Iterator[None]:
    """What is made meanwhile is there to stay, so the collector need not look at it, then or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def defer_unused_numpy() -> None:
    """Call before anything imports SciPy."""
    import numpy

    for name in UNUSED:
        spec = importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader and spec.name not in sys.modules:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)


@contextmanager
def importing(*modules: str) -> Iterator[None]:
    """On a second thread. Import nothing meanwhile: two threads that enter one package can find it half made."""
    (thread := threading.Thread(target=_import, args=modules, name="import")).start()
    try:
        yield
    finally:
        thread.join()  # after an error too: an import fails aloud once the interpreter is shutting down


class LateSciPy:
    """A service that imports SciPy on a second thread, after the daemon's first quiet second.

    Ingest and most summaries do without it. The import holds up a busy loop, so there it waits until it is needed.
    """

    def start(self, daemon: object) -> None:
        self._stopped, self._thread = threading.Event(), threading.Thread(target=self._await_quiet, name="import")
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _await_quiet(self) -> None:
        used = time.process_time()
        while not self._stopped.wait(QUIET_S):
            before, used = used, time.process_time()
            if used - before < QUIET_SHARE * QUIET_S:
                _import("scipy.special")
                return


def _import(*modules: str) -> None:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(TURN_S)  # or other work would wait 5 ms for the interpreter after each call into a library
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        sys.setswitchinterval(usual)
