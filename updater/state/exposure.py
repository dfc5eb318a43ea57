"""What a stream's events are counted against: trials or exposure that they bring themselves, or time that elapses."""

import numpy as np

from updater.arrays.saving import Saved, SavedAsOne
from updater.arrays.types import Flags, Floats
from updater.config import StreamConfig
from updater.inference.priors import Prior
from updater.inference.priors.summed import KEYS, Summed
from updater.ingest.delta import StreamDelta
from updater.state.retention import Retention
from updater.state.sampling import Sampling
from updater.state.uptime import Uptime


class Exposure(Saved):
    """Given by the events, and so part of each key's statistics."""

    uptime: Uptime | None = None

    def __init__(self, config: StreamConfig, retention: Retention) -> None:
        self.config = config
        self.retention = retention

    def make_prior(self) -> Prior:
        return self.config.make_prior()

    def add(self, delta: StreamDelta) -> None:
        pass

    def of_keys(self, stats: Floats) -> Floats:
        """Single keys' statistics, ready to be pooled."""
        return stats

    def completed(self, stats: Floats, now: float) -> Floats:
        """The statistics of keys, pooled or not, ready for the prior."""
        return stats

    def during(self, stats: Floats, spans: Floats) -> Floats:
        """The same for rows that each hold the events from one time until another, unweighted."""
        return stats

    def is_forgotten(self, stats: Floats) -> Flags:
        """Which rows remember less than one trial or value, so that their estimate would be little but the prior."""
        return (self.retention.family.observations(stats) < 1) & self.retention.forgets


class Elapsed(Exposure, SavedAsOne):
    """With `per`: the time that has been watched and not forgotten. All keys share it."""

    uptime: Uptime
    saves = ("uptime",)

    def __init__(self, config: StreamConfig, retention: Retention, per_s: float, sampling: Sampling) -> None:
        super().__init__(config, retention)
        self.uptime = Uptime(of_counters=bool(config.cumulative))
        self._per_s = per_s
        self._sampling = sampling

    def make_prior(self) -> Prior:
        return Summed(super().make_prior())

    def add(self, delta: StreamDelta) -> None:
        if delta.times is not None and delta.events_at is not None:
            self.uptime.cover(delta.times, delta.events_at)

    def of_keys(self, stats: Floats) -> Floats:
        stats[:, KEYS] = 1
        return stats

    def completed(self, stats: Floats, now: float) -> Floats:
        seconds = self.uptime.exposure(self.retention.start(now), now, self.retention.half_life_s)
        return self._exposed(stats, float(seconds))

    def during(self, stats: Floats, spans: Floats) -> Floats:
        return self._exposed(stats, self.uptime.exposure(*spans.T))

    def _exposed(self, stats: Floats, seconds: Floats | float) -> Floats:
        completed = self.retention.family.with_exposure(stats, seconds / self._per_s) * self._sampling.rate
        completed[:, KEYS] = stats[:, KEYS]
        return completed

    def is_forgotten(self, stats: Floats) -> Flags:
        """A silence is data."""
        return np.zeros(len(stats), bool)


def make_exposure(config: StreamConfig, retention: Retention, sampling: Sampling) -> Exposure:
    return Elapsed(config, retention, config.per, sampling) if config.per else Exposure(config, retention)
