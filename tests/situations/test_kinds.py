"""Error budgets, absence, directions and spikes, beside the rules that an engineer would write for Prometheus."""

from dataclasses import replace

import numpy as np
import pytest

from tests.situations import kinds, numenta
from tests.situations.pages import delays, our_pages, prometheus_pages
from tests.situations.telemetry import MINUTE
from tests.web.browser import program

SOONEST = [make for make in kinds.OUTAGES if make is not kinds.two_bots]  # That one is days long.


def name(make):
    return make.__name__


@pytest.mark.parametrize("make", SOONEST, ids=name)
def test_an_outage_pages_once_and_soon_after_prometheus(make):
    situation = make()
    (ours,) = our_pages(situation)
    (theirs,) = delays(situation, prometheus_pages(situation, program("promtool")))
    slack_s = 5 * MINUTE if situation.rule is kinds.FALL else 2 * MINUTE  # A change takes five steps.
    assert 0 < ours - situation.outages[0] <= theirs + slack_s < np.inf


@pytest.mark.parametrize("make", [kinds.thin_and_well, kinds.campaign, kinds.ordinary_days], ids=name)
def test_nobody_is_paged_where_prometheus_pages_for_nothing(make):
    situation = make()
    hours = np.s_[: 12 * 60, :20]
    situation = replace(situation, requests=situation.requests[hours], errors=situation.errors[hours])
    assert our_pages(situation) == []
    assert prometheus_pages(situation, program("promtool"))


def test_one_skipped_run_is_no_absence():
    assert our_pages(kinds.skipping_job()) == []


def test_no_real_burn_on_thin_traffic_is_missed():
    for (per_minute, _), spent in kinds.budgets_spent().items():
        assert np.isfinite(spent).all()
        assert np.median(spent) < 0.5
        assert per_minute < 1 or spent.max() < 1  # Below that, the month's whole budget is under ten failures.


def test_numentas_scoring():
    """The weights are those that the benchmark's source gives as examples: 0.98661 at the start, 0.84828 half way."""
    series = numenta.Series("", np.arange(2000), np.zeros(2000), [(1000, 1099)])

    def score(*alarms):
        return numenta.score([(series, alarms)]).score

    assert (score(), score(10), score(1000), score(1000, 1050)) == (0, 0, 100, 100)
    assert score(1050) == pytest.approx(50 + 50 * 0.84828 / 0.98661, abs=1e-3)
    assert score(1000, 500) == pytest.approx(100 - 50 * 0.11)
    assert score(1000, 1198) == pytest.approx(100 - 50 * 0.11 * 0.98661, abs=1e-3)


def test_a_spike_alert_finds_a_labelled_burst_in_a_load_balancers_requests(data):
    """Only a guard against going deaf or noisy. `python -m benchmarks numenta` gives the whole score."""
    series = next(own for own in numenta.read(data) if "elb" in own.name)
    total = numenta.score([(series, numenta.our_alarms(series, data, "spike = true"))])
    assert total.found >= 1
    assert total.false_alarms <= 1
