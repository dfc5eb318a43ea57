"""Situations for error budgets, absence, changes in one direction and spikes, each with Prometheus's usual rule.

As in telemetry.py: add to them, and change none to make a method pass.
"""

from dataclasses import replace

import numpy as np

from tests.situations import telemetry
from tests.situations.pages import notices
from tests.situations.telemetry import DAY, HOUR, MINUTE, MONDAY, Situation, Written


def _over(window, share):
    return f"rate(errors_total[{window}]) / rate(requests_total[{window}]) > {share}"


# The multiwindow, multi-burn-rate rule of The Site Reliability Workbook, chapter 5, for 99.9% over 30 days.
BUDGET = Written(
    "errors",
    "objective = 0.999",
    f"({_over('1h', 0.0144)} and {_over('5m', 0.0144)}) or ({_over('6h', 0.006)} and {_over('30m', 0.006)})",
)
ABSENT = Written("traffic", 'absent = "12m"', "increase(requests_total[12m]) == 0")
FALL = Written("traffic", 'change = "down"', "rate(requests_total[5m]) < 0.5 * rate(requests_total[5m] offset 1h)")
_LAST_HOURS = "(irate(requests_total[2m])[3h:1m] offset 1m)"
SPIKE = Written(
    "traffic",
    "spike = true",
    f"irate(requests_total[2m]) > avg_over_time{_LAST_HOURS} + 4 * stddev_over_time{_LAST_HOURS}",
)
BROKEN = 6 * HOUR  # when an outage begins: every window is full by then
HEALTHY = 0.0003
BURNS = [(6, 0.008), (6, 0.02), (1, 0.008), (1, 0.02), (1, 0.2), (0.2, 0.02), (0.2, 1)]  # requests a minute; failing


def _minutes(length_s):
    return np.arange(0, length_s, MINUTE)[:, None]


def _drawn(title, rule, per_minute, chance, outages=(), services=1, noise=0.0):
    """As telemetry's, with a row for each minute."""
    situation = telemetry.drawn(title, rule, np.asarray(per_minute) / 10, chance, outages, services, noise)
    return replace(situation, interval_s=MINUTE)


def _failing(title, per_minute, chance, broken_s, length_s, services=1):
    time = _minutes(BROKEN + length_s)
    chance = np.where((time >= BROKEN) & (time < BROKEN + broken_s), chance, HEALTHY)
    return _drawn(title, BUDGET, per_minute, chance, (BROKEN,), services)


def total_outage():
    return _failing("Every request fails for 10 minutes", 6000, 1, 10 * MINUTE, HOUR)


def fast_burn():
    return _failing("5% fail", 6000, 0.05, HOUR, HOUR)


def slow_burn():
    return _failing("0.8% fail", 6000, 0.008, 6 * HOUR, 6 * HOUR)


def thin_total_outage():
    return _failing("Every request fails for an hour, of 1 a minute", 1, 1, HOUR, 3 * HOUR)


def thin_burn():
    return _failing("5% of 6 requests a minute fail", 6, 0.05, 6 * HOUR, 6 * HOUR)


def budgets_spent(days=4):
    """For each of `BURNS`, the share of the month's budget that each of 20 services had lost when it was first paged.

    It is by the true burn rate, and infinite for a service that was not paged within so many days.
    """
    per_minute, chance = np.repeat(BURNS, 20, axis=0).T
    situation = _failing("", per_minute, chance, days * DAY, days * DAY)
    delay_s = np.full(len(chance), np.inf)
    for notice in reversed(notices(situation)):
        if notice["state"] == "firing" and notice["time"] > MONDAY + BROKEN:
            delay_s[int(notice["labels"]["service"][1:])] = notice["time"] - MONDAY - BROKEN
    return dict(zip(BURNS, (chance / 0.001 * delay_s / (30 * DAY)).reshape(-1, 20), strict=True))


def _within_budget(per_minute, chance, title):
    return _drawn(title, BUDGET, np.full((2 * DAY // MINUTE, 1), per_minute), chance, services=50)


def thin_and_well():
    return _within_budget(1, 0.0005, "50 services, 0.05% of 1 request a minute fail, 2 days")


def thin_at_the_objective():
    return _within_budget(3, 0.001, "50 services, 0.1% of 3 requests a minute fail, 2 days")


def _job(title, misses, outages=()):
    """A job runs every five minutes. A second service goes on, so that a replay's clock does."""
    time = _minutes(BROKEN + HOUR)
    requests = np.hstack([(time % (5 * MINUTE) == 0) & ~misses(time), np.ones_like(time)])
    return Situation(title, ABSENT, requests, np.zeros_like(requests), outages, MINUTE)


def stopped_job():
    return _job("A job that runs every 5 minutes stops", lambda time: time > BROKEN, (BROKEN,))


def skipping_job():
    return _job("That job skips one run in each hour", lambda time: time % HOUR == 30 * MINUTE)


def _traffic(title, rule, factor, outages=(), services=1, length_s=10 * HOUR):
    """100 requests a second, in a day that swings 4 to 1."""
    time = _minutes(length_s)
    rate = 6000 * (1 + 0.6 * np.sin(2 * np.pi * (time / DAY - 0.33))) * factor(time)
    return _drawn(title, rule, rate, 0, outages, services, noise=0.09)


def quartered_traffic():
    return _traffic("Traffic falls to a quarter", FALL, lambda time: np.where(time < BROKEN, 1, 0.25), (BROKEN,))


def _campaign(time, after):
    return np.select([time < BROKEN - HOUR, time < BROKEN], [1, 4], after)


def campaign():
    return _traffic("A campaign brings four times the traffic for an hour", FALL, lambda time: _campaign(time, 1))


def campaign_and_collapse():
    return _traffic("A campaign ends in an outage", FALL, lambda time: _campaign(time, 0.05), (BROKEN,))


def one_bad_minute():
    return _traffic(
        "A bot brings 3 times the traffic for a minute", SPIKE, lambda time: 1 + 2 * (time == BROKEN), (BROKEN,)
    )


def two_bots():
    later = BROKEN + 5 * DAY

    def factor(time):
        return np.select([time == BROKEN, time == later], [30, 10], 1)

    return _traffic(
        "30 times the traffic, and 10 times five days later", SPIKE, factor, (BROKEN, later), 1, later + HOUR
    )


def ordinary_days():
    return _traffic("20 services, 2 days that swing 4 to 1", SPIKE, np.ones_like, services=20, length_s=2 * DAY)


OUTAGES = [
    total_outage,
    fast_burn,
    slow_burn,
    thin_total_outage,
    thin_burn,
    stopped_job,
    quartered_traffic,
    campaign_and_collapse,
    one_bad_minute,
    two_bots,
]
QUIET = [thin_and_well, thin_at_the_objective, skipping_job, campaign, ordinary_days]
