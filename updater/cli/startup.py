"""Ways to a quicker start. They change the whole process, so they are for commands only."""

import gc
import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

UNUSED = ("f2py", "testing")  # SciPy looks at every part of numpy, and importing these two doubles its time
TURN_S = 0.0001


@contextmanager
def uncollected() -> Iterator[None]:
    """What is made meanwhile is there to stay, so the collector need not look at it, then or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def importing_scipy() -> Iterator[None]:
    """On a second thread, since only summaries need it. Read the config first: a prior may import SciPy too."""
    for name in UNUSED:
        _defer_part_of_numpy(name)
    usual = sys.getswitchinterval()

    def run() -> None:
        try:
            importlib.import_module("scipy.special")
        finally:
            sys.setswitchinterval(usual)

    sys.setswitchinterval(TURN_S)  # or other work would wait 5 ms for the interpreter after each call into a library
    (thread := threading.Thread(target=run, name="import")).start()
    try:
        yield
    finally:
        thread.join()  # after an error too: an import fails aloud once the interpreter is shutting down


def _defer_part_of_numpy(name: str) -> None:
    spec = importlib.util.find_spec(f"numpy.{name}")
    if spec and spec.loader and spec.name not in sys.modules:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(sys.modules["numpy"], name, module)
