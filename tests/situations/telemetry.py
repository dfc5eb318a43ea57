"""Seeded requests and errors of web services, in good times and in bad, with the rule that watches each.

These situations are the judge of any method for alerts. They are what an engineer on call meets, and were not chosen
to suit a model. Add to them, and change none to make a method pass.
"""

from dataclasses import dataclass

import numpy as np

MONDAY = 1_793_577_600
MINUTE = 60
HOUR = 3600
DAY = 86_400


@dataclass(frozen=True)
class Rule:
    """An error share `above` or a request rate `below` a threshold, over a window, held for some seconds."""

    name: str
    window_s: int
    hold_s: int
    above: float | None = None
    below: float | None = None


@dataclass(frozen=True)
class Written:
    """Any other rule: an alert's settings, and the expression that an engineer would write for Prometheus."""

    stream: str
    settings: str
    expression: str
    hold_s: int = 0


ERRORS = Rule("errors", 5 * MINUTE, MINUTE, above=0.02)
HOURLY_ERRORS = Rule("hourly errors", HOUR, 2 * MINUTE, above=0.02)
STOPPED = Rule("stopped", MINUTE, MINUTE, below=0.1)
LOW = Rule("low", 5 * MINUTE, 2 * MINUTE, below=70)
TRICKLE = Rule("trickle", 5 * MINUTE, MINUTE, below=0.1)


@dataclass(frozen=True)
class Situation:
    """Counts with a row for each interval and a column for each service. Without `outages`, every page is needless."""

    title: str
    rule: Rule | Written
    requests: np.ndarray
    errors: np.ndarray
    outages: tuple[int, ...] = ()  # when each began, in seconds from the start
    interval_s: int = 10

    def csv(self):
        """As a log has it: a row at the end of each interval, and none for a service that had no requests."""
        rows = ["time,service,requests,errors"]
        for step, service in zip(*np.nonzero(self.requests), strict=True):
            time = MONDAY + (step + 1) * self.interval_s
            rows.append(f"{time},s{service},{self.requests[step, service]},{self.errors[step, service]}")
        return "\n".join(rows) + "\n"


def _seconds(length_s, interval_s=10):
    return np.arange(0, length_s, interval_s)[:, None]


def drawn(title, rule, rate, chance, outages=(), services=1, noise=0.0, seed=1):
    """Poisson requests at a rate a second, scattered further by `noise`, of which each fails with a chance."""
    rng = np.random.default_rng(seed)
    shape = np.broadcast_shapes(np.shape(rate), np.shape(chance), (1, services))
    luck = rng.gamma(noise**-2, noise**2, shape) if noise else np.ones(shape)
    requests = rng.poisson(10 * rate * luck)
    return Situation(title, rule, requests, rng.binomial(requests, chance), outages)


def dead_service(rate=100, noise=0.09, seed=1):
    """No requests after the first hour. A second service goes on, so that a replay's clock does."""
    time = _seconds(HOUR + 20 * MINUTE)
    rates = np.where(time < HOUR, rate, [0, 10])
    return drawn("A dead service", STOPPED, rates, 0, (HOUR,), noise=noise, seed=seed)


def earlier_outages(rate=100):
    """Total outages of a minute at 1, 2 and 3 hours, and 5% errors from 5 hours on."""
    time = _seconds(5 * HOUR + 30 * MINUTE)
    is_out = np.isin(time // HOUR, (1, 2, 3)) & (time % HOUR < MINUTE)
    chance = np.select([is_out, time >= 5 * HOUR], [1, 0.05], 0.001)
    return drawn("Three short outages, then 5% errors", ERRORS, rate, chance, (HOUR, 2 * HOUR, 3 * HOUR, 5 * HOUR))


def crash_loop(rate=100):
    """After the first hour every request fails for 10 seconds of each 2 minutes."""
    time = _seconds(3 * HOUR)
    chance = np.where((time >= HOUR) & (time % (2 * MINUTE) < 10), 1, 0.001)
    return drawn("A crash loop", ERRORS, rate, chance, (HOUR,))


def slow_leak(rate=100, hours=1, seed=1):
    """After half an hour, errors climb evenly from 0.1% to 10% in so many hours."""
    start = 30 * MINUTE
    chance = np.interp(_seconds(start + hours * HOUR // 2), [start, start + hours * HOUR], [0.001, 0.1])
    return drawn("A slow leak", ERRORS, rate, chance, (start,), noise=0.09, seed=seed)


def flapping_dependency():
    """For an hour, 15% of requests fail in spells of about a minute, with about three good minutes between them."""
    rng = np.random.default_rng(1)
    turns = HOUR + np.append(0, np.cumsum(rng.exponential([MINUTE, 3 * MINUTE] * 50)))
    time = _seconds(2 * HOUR + 30 * MINUTE)
    is_down = (np.searchsorted(turns, time, side="right") % 2 == 1) & (time < 2 * HOUR)
    return drawn("A flapping dependency", ERRORS, 100, np.where(is_down, 0.15, 0.001), (HOUR,), noise=0.09)


def halved_traffic():
    """A deploy after an hour loses half of 100 requests a second."""
    rate = np.where(_seconds(HOUR + 30 * MINUTE) < HOUR, 100, 50)
    return drawn("A deploy that halves traffic", LOW, rate, 0.001, (HOUR,), noise=0.09)


def long_window():
    """Errors go to 5% after two hours, under a rule that looks back an hour."""
    chance = np.where(_seconds(3 * HOUR) < 2 * HOUR, 0.001, 0.05)
    return drawn("5% errors, with a window of an hour", HOURLY_ERRORS, 100, chance, (2 * HOUR,), noise=0.09)


def thin_outage():
    """A service with a request every five seconds fails half of them after an hour."""
    chance = np.where(_seconds(HOUR + 30 * MINUTE) < HOUR, 0.001, 0.5)
    return drawn("Half of 12 requests a minute fail", ERRORS, 0.2, chance, (HOUR,))


def three_requests():
    """A night of eight hours with three requests, of which one fails."""
    requests = np.zeros((8 * HOUR // 10, 1), int)
    errors = np.zeros_like(requests)
    requests[[300, 1400, 2800]] = 1
    errors[1400] = 1
    return Situation("A night with three requests", ERRORS, requests, errors)


def holiday():
    """Ten services sink within an hour from two requests a second to 0.15, which is still above the threshold."""
    rate = np.interp(_seconds(6 * HOUR), [HOUR, 2 * HOUR], [2, 0.15])
    return drawn("A holiday: 10 services at 0.15 a second, 6 hours", TRICKLE, rate, 0.001, services=10)


def thin_traffic():
    """Ten services with six requests a minute, of which 0.5% fail."""
    rate = np.full((6 * HOUR // 10, 1), 0.1)
    return drawn("Thin traffic: 10 services, 0.5% of 6 a minute fail, 6 hours", ERRORS, rate, 0.005, services=10)


def near_the_threshold():
    """Ten services with five requests a second, of which 1.6% fail."""
    rate = np.full((6 * HOUR // 10, 1), 5)
    title = "Near the threshold: 10 services, 1.6% of 5 a second fail, 6 hours"
    return drawn(title, ERRORS, rate, 0.016, services=10, noise=0.09)


def quiet_days(days=1, seed=1):
    """No incident: days swing 4 to 1, weekends are at 60%, errors come in bursts, and half of the services wander."""
    rng = np.random.default_rng(seed)
    services = 200
    size = 120 + rng.lognormal(np.log(120), 1.2, services)
    chance = rng.lognormal(np.log(0.002), 0.5, services)
    wanders = np.arange(services) % 2
    kept = np.exp(-1 / 30)  # A drift lasts about half an hour.
    drift = np.zeros(services)
    requests = []
    errors = []
    for time in range(0, days * DAY, MINUTE):
        drift = kept * drift + np.sqrt(1 - kept**2) * rng.normal(size=services) * wanders
        weekend = np.interp(time % (7 * DAY) / HOUR, [0, 118.5, 121.5, 165, 168], [1, 1, 0.6, 0.6, 1])
        cycle = (1 + 0.6 * np.sin(2 * np.pi * (time / DAY - 0.33))) * weekend
        requests.append(rng.poisson(size * cycle * np.exp(0.1 * drift) * rng.gamma(25, 1 / 25, services)))
        failing = np.minimum(1, chance * np.exp(0.2 * drift) * rng.gamma(2, 0.5, services))
        errors.append(rng.binomial(requests[-1], failing))
    title = "A quiet day: 200 services, with errors in bursts"
    return Situation(title, ERRORS, np.array(requests), np.array(errors), interval_s=MINUTE)


OUTAGES = [
    dead_service,
    earlier_outages,
    crash_loop,
    slow_leak,
    flapping_dependency,
    halved_traffic,
    long_window,
    thin_outage,
]
QUIET = [three_requests, holiday, thin_traffic, near_the_threshold, quiet_days]
