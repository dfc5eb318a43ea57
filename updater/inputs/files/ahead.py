"""Works on the next blocks of a file while the caller deals with this one. Arrow lets the threads run side by side."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from updater.inputs.files.source import Block

THREADS = min(os.cpu_count() or 1, 4)


def worked_ahead[Result](work: Callable[[Block], Result], blocks: Iterator[Block]) -> Iterator[tuple[Block, Result]]:
    """Each block in order, with what `work` made of it."""
    ahead: deque[tuple[Block, Future[Result]]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for block in blocks:
            ahead.append((block, pool.submit(work, block)))
            while ahead and (block.last or len(ahead) > THREADS):
                oldest, future = ahead.popleft()
                yield oldest, future.result()
