"""Services that have no incident for four weeks, and what the change detector makes of them.

Days swing 4 to 1, weekends are at 60%, every step is noisy, and half of the services wander.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from updater.inference.detection import changes, incidents

MONDAY, HOUR, DAY, WEEK = 1_793_577_600, 3600, 86_400, 7 * 86_400
PATIENCE = 30  # steps that an incident is given to be found
STREAMS = """
[streams.errors]
family = "bernoulli"
labels = ["service"]
fields = { value = "errors", trials = "requests" }
half_life = "5m"

[streams.traffic]
family = "poisson"
labels = ["service"]
fields = { value = "requests" }
per = "1s"
half_life = "1m"
"""


class Step(NamedTuple):
    """Each service's counts, and what they would have been in an incident."""

    time: int
    requests: np.ndarray
    errors: np.ndarray
    quartered_requests: np.ndarray
    tenfold_errors: np.ndarray


def steps(services, days=28, step_s=60, traffic=1, seed=1):
    rng, other = np.random.default_rng(seed), np.random.default_rng(seed + 1000)
    size = (120 + rng.lognormal(np.log(120), 1.2, services)) * traffic * step_s / 60
    chance = rng.lognormal(np.log(0.002), 0.5, services)
    wanders, keep, drift = np.arange(services) % 2, np.exp(-step_s / 1800), np.zeros(services)
    for time in range(0, int(days * DAY), step_s):
        drift = keep * drift + np.sqrt(1 - keep**2) * rng.normal(size=services) * wanders
        weekend = np.interp(time % WEEK / HOUR, [0, 118.5, 121.5, 165, 168], [1, 1, 0.6, 0.6, 1])
        cycle = (1 + 0.6 * np.sin(2 * np.pi * (time / DAY - 0.33))) * weekend
        requests = rng.poisson(size * cycle * np.exp(0.1 * drift) * rng.gamma(25, 1 / 25, services))
        share = chance * np.exp(0.2 * drift) * rng.gamma(2, 0.5, services)
        errors = rng.binomial(requests, np.minimum(1, share))
        yield Step(
            time, requests, errors, other.binomial(requests, 0.25), other.binomial(requests, np.minimum(1, 10 * share))
        )


class Watch:
    """The detector of one alert, on traffic or on errors."""

    def __init__(self, series, own_incidents, on_errors, step_s):
        self.series, self.incidents, self.on_errors, self.step_s = series, own_incidents, on_errors, step_s

    def copy(self):
        return Watch(self.series.copy(), self.incidents.copy(), self.on_errors, self.step_s)

    def follow(self, step, is_broken=False):
        ended = np.full(len(step.requests), MONDAY + step.time + 10.0)
        if self.on_errors:
            y, t = step.tenfold_errors if is_broken else step.errors, np.maximum(step.requests, 1)
        else:
            y, t = step.quartered_requests if is_broken else step.requests, np.full(len(ended), self.step_s)
        closed = changes.Steps(y.astype(float), t.astype(float), ended - self.step_s, ended)
        return incidents.follow(self.series, self.incidents, closed, self.on_errors)


def measure(on_errors, break_hours, services, step_s=60, **month):
    """The notices of each week, and the median steps in which an incident that began at each hour would be found."""
    watch = Watch(np.zeros(services, changes.SERIES), np.zeros(services, incidents.INCIDENT), on_errors, step_s)
    notices, broken, delays = Counter(), {}, {}
    for step in steps(services, step_s=step_s, **month):
        if (hour := step.time / HOUR) in break_hours:
            broken[hour] = watch.copy()
            delays[hour] = np.full(services, np.inf)
        for hour, copy in broken.items():
            taken = (step.time - hour * HOUR) // step_s + 1
            if taken <= PATIENCE:
                found = np.isin(copy.follow(step, is_broken=True), (incidents.Turn.OPENED, incidents.Turn.WORSENED))
                delays[hour][found] = np.minimum(delays[hour][found], taken)
        notices[step.time // WEEK] += np.count_nonzero(watch.follow(step))
    return np.array(list(notices.values())), {hour: float(np.median(own)) for hour, own in delays.items()}
