"""How many bytes to take in one round.

Each key of a round has a cost, so large rounds are cheaper. But nothing else is answered during one, and the work for a
byte differs tenfold between kinds of stream. So the size follows the time that the last full round took.
"""

import time

ROUND_S = 0.045
MOST_GROWTH = 2
LEAST_SHARE, MOST_SHARE = 0.25, 8  # of the first size
LULL_S = 1.0  # After so long with no full round, the next may be of any kind.


class Pace:
    """`round_bytes` is the size for the next round. `first_bytes` of the dearest kind of events fit in one."""

    def __init__(self, first_bytes: int = 2**20) -> None:
        self.round_bytes = self._first_bytes = first_bytes
        self._began: float | None = None
        self._lull_at = 0.0

    def begin_full_round(self) -> None:
        self._began = time.thread_time()

    def end_round(self) -> None:
        if self._began is not None:
            spent_s = max(time.thread_time() - self._began, ROUND_S / MOST_GROWTH)
            share = self.round_bytes / self._first_bytes * ROUND_S / spent_s
            self.round_bytes = int(self._first_bytes * min(max(share, LEAST_SHARE), MOST_SHARE))
            self._began = None
            self._lull_at = time.monotonic() + LULL_S
        elif time.monotonic() > self._lull_at:
            self.round_bytes = min(self.round_bytes, self._first_bytes)
