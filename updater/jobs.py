"""Long work is a generator that yields every few milliseconds, so that one thread can keep ingesting meanwhile."""

from collections.abc import Generator, Iterator

type Job[T] = Generator[None, None, T]

SLICE_KEYS = 16_384  # keys that cheap work handles between two yields


def finish[T](job: Job[T]) -> T:
    """Run a job to its end."""
    while True:
        try:
            next(job)
        except StopIteration as stop:
            return stop.value


def done[T](result: T) -> Job[T]:
    """A job with nothing left to do."""
    yield from ()
    return result


def slices(size: int, step: int = SLICE_KEYS) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))
