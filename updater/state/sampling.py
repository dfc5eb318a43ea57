"""Events of which the source sent only a share, their sample rate.

Each stands for 1 / rate events, which gives the right estimate, but they are no more evidence for that. So the stream
counts as if all its events had been sampled at the lowest rate. That rate is shared by all keys, so that they can be
pooled, and errors that are all sent can be set against successes of which one in ten is.
"""

import math
from dataclasses import replace

import numpy as np

from updater.arrays.saving import Saved
from updater.config import StreamConfig
from updater.ingest.batch import Batch

HALF_LIVES = 4  # after which little is left of the events that had a rate


class Sampling(Saved):
    """`rate` is the lowest among the events that the stream remembers."""

    saves = ("rate", "_seen")

    def __init__(self) -> None:
        self.rate = 1.0
        self._seen = 0.0

    def note(self, rate: float, now: float, config: StreamConfig) -> None:
        """The lowest rate of a batch, as it is admitted or read back from the log."""
        memory_s = config.window or HALF_LIVES * (config.half_life or math.inf)
        if rate <= self.rate or now - self._seen > memory_s:
            self.rate = rate
            self._seen = now

    def thinned(self, batch: Batch, config: StreamConfig) -> Batch:
        """With `per`, the events stay at full scale and are thinned as they are read, along with the elapsed time."""
        if self.rate == 1 or config.per or not config.is_stateless:
            return batch
        return replace(batch, weight=np.full(len(batch), self.rate) * (1 if batch.weight is None else batch.weight))
