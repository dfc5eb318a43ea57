"""Most of a command's start is imports. What is done here to shorten them affects the whole process."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

# SciPy touches every part of numpy. These two it never uses, and they double the time of its import.
UNUSED = ("numpy.f2py", "numpy.testing")


class Deferrer:
    """An import hook, by which a module in UNUSED runs only if something in it is asked for."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in UNUSED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


@contextmanager
def quick_imports() -> Iterator[None]:
    """What is made in the block is there to stay, so the collector need not look at it, then or later."""
    deferrer = Deferrer()
    sys.meta_path.insert(0, deferrer)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        sys.meta_path.remove(deferrer)
