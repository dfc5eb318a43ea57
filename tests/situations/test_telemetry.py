"""Alerts are judged by situations, against the rules that an engineer would otherwise write for Prometheus."""

import json
import time
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.situations import telemetry
from tests.situations.pages import config, delays, notices, our_pages, prometheus_pages
from tests.situations.telemetry import HOUR, MINUTE, MONDAY
from tests.support import updater, wait_for
from tests.web.browser import program

HALF_LIFE = 'half_life = "5m"'


def name(make):
    return make.__name__


@cache
def pages(make):
    return our_pages(make())


@pytest.mark.parametrize("make", telemetry.OUTAGES, ids=name)
def test_every_outage_pages_and_nothing_before_it(make):
    situation = make()
    assert min(pages(make)) > situation.outages[0]
    assert max(delays(situation, pages(make))) < HOUR


@pytest.mark.parametrize("make", telemetry.OUTAGES, ids=name)
def test_an_outage_pages_within_a_minute_of_prometheus_and_no_more_often(make):
    situation = make()
    theirs = prometheus_pages(situation, program("promtool"))
    for our_delay, their_delay in zip(delays(situation, pages(make)), delays(situation, theirs), strict=True):
        assert our_delay <= their_delay + MINUTE < HOUR
    assert len(pages(make)) <= len(theirs)


@pytest.mark.parametrize("make", [make for make in telemetry.QUIET if make is not telemetry.quiet_days], ids=name)
def test_thin_traffic_pages_at_most_a_tenth_as_often_as_prometheus(make):
    theirs = prometheus_pages(make(), program("promtool"))
    assert 10 * len(pages(make)) < len(theirs)


def test_quiet_days_page_nobody():
    assert our_pages(telemetry.quiet_days(days=2), HALF_LIFE) == []


def test_a_quiet_month_does_not_page_for_its_worst_service():
    """That service fails 1% of its requests, and now and then over 2% for some minutes."""
    month = telemetry.quiet_days(days=28)
    worst = np.argmax(month.errors.sum(axis=0) / month.requests.sum(axis=0))
    last_days = np.s_[23 * 24 * 60 :, [worst]]
    assert (
        our_pages(replace(month, requests=month.requests[last_days], errors=month.errors[last_days]), HALF_LIFE) == []
    )


@pytest.mark.parametrize("rate", [10, 10_000])
def test_earlier_outages_leave_no_deafness(rate):
    situation = telemetry.earlier_outages(rate)
    assert max(delays(situation, our_pages(situation, HALF_LIFE))) <= 5 * MINUTE


@pytest.mark.parametrize("rate", [10, 100, 10_000])
def test_a_crash_loop_pages_once(rate):
    (notice,) = notices(telemetry.crash_loop(rate), HALF_LIFE)
    assert HOUR < notice["time"] - MONDAY <= HOUR + 4 * MINUTE


@pytest.mark.parametrize(
    ("make", "memory", "within_s"),
    [(telemetry.dead_service, 'half_life = "1m"', 3 * MINUTE), (telemetry.crash_loop, HALF_LIFE, 4 * MINUTE)],
    ids=["dead_service", "crash_loop"],
)
def test_the_replay_command_lists_the_outage(make, memory, within_s, tmp_path):
    situation = make()
    (tmp_path / "alerts.toml").write_text(config(situation.rule, memory))
    (tmp_path / "events.csv").write_text(situation.csv())
    replayed = updater("replay", tmp_path / "alerts.toml", tmp_path / "events.csv", "--json")
    (notice,) = json.loads(replayed.stdout)["alerts"]
    assert (notice["state"], notice["labels"]) == ("firing", {"service": "s0"})
    assert HOUR < notice["time"] - MONDAY <= HOUR + within_s


def test_a_daemon_pages_for_a_service_that_dies_and_not_for_loaded_history(start, tmp_path):
    rule = telemetry.Rule("stopped", window_s=1, hold_s=1, below=5)
    daemon = start(config(rule))
    (tmp_path / "old.csv").write_text("time,service,requests\n1600000000,old,100\n1600000001,old,100\n")
    assert daemon.command("load", tmp_path / "old.csv").returncode == 0
    with daemon.client() as client:

        def serve():
            client.observe("traffic", 100, service="shop")
            client.flush()
            return client.alerts()

        for _ in range(40):
            serve()
            time.sleep(0.1)
        (notice,) = wait_for(client.alerts)
        assert (notice["labels"], notice["total"] < 100) == ({"service": "shop"}, True)
        wait_for(lambda: not serve())
