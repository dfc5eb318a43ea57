"""How many bytes to take in one round.

Each key of a round has a cost, so large rounds are cheaper. But nothing else is answered during one, and the work for a
byte differs tenfold between kinds of stream. So the size follows the time that the last full round took.
"""

import time

ROUND_S = 0.045
FEWEST_BYTES = 2**20
MOST_BYTES = 2**23
MOST_GROWTH = 2


class Pace:
    """`round_bytes` is the size for the next round."""

    def __init__(self) -> None:
        self.round_bytes = 2 * FEWEST_BYTES
        self._began: float | None = None

    def begin_full_round(self) -> None:
        self._began = time.thread_time()

    def end_round(self) -> None:
        if self._began is not None:
            spent_s = max(time.thread_time() - self._began, ROUND_S / MOST_GROWTH)
            self.round_bytes = min(max(int(self.round_bytes * ROUND_S / spent_s), FEWEST_BYTES), MOST_BYTES)
            self._began = None
