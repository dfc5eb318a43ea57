"""Counts stay whole through backfills, wrong dates, pooling and exports."""

import numpy as np
import pytest
from scipy import stats

from tests.support import engine, wait_for
from updater.config import parse_config
from updater.replay import Replay

DAY = 86_400
EXPIRING = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\nexpire = "7d"'
BUSY = '\n[alerts.busy]\nstream = "s"\nby = []\nabove = 60\nhalf_life = "5m"'
RATE = '[streams.s]\nfamily = "poisson"\nlabels = ["k"]\nper = "1s"\n'


def test_a_load_of_history_keeps_every_row_of_keys_that_are_still_active(start, tmp_path):
    daemon, rows = start(EXPIRING), 300_000
    now = daemon.ask("status")["time"]
    lines = (f"{time:.0f},k{row % 100},1\n" for row, time in enumerate(np.linspace(now - 30 * DAY, now, rows)))
    (tmp_path / "events.csv").write_text(f"time,k,value\n{now - 31 * DAY:.0f},gone,1\n" + "".join(lines))
    assert daemon.command("load", tmp_path / "events.csv").returncode == 0
    assert {row["n"] for row in daemon.ask("summary", "s") if row["labels"]["k"] != "gone"} == {rows / 100}
    wait_for(lambda: not daemon.ask("summary", "s", where={"k": "gone"}))


def test_a_clients_backfill_keeps_its_keys_and_those_that_stay_idle_expire_later():
    own = engine(EXPIRING)
    own.observe("s", True, k="gone", time=own.clock.now - 30 * DAY)
    for day in range(30, -1, -1):
        own.observe("s", True, k="active", time=own.clock.now - day * DAY)
        own.flush()
        own.clock.now += 30
    own.clock.now += 3600
    assert {row["labels"]["k"]: row["n"] for row in own.summary("s")} == {"active": 31}


@pytest.mark.parametrize("wrong", [[0], [0, 1_700_000.0, 946_684_800], [1_700_000_000 - 2 * DAY], [0] * 40])
@pytest.mark.parametrize("comes_first", [True, False])
def test_events_with_wrong_dates_do_not_lower_the_rate_of_other_keys(wrong, comes_first):
    own = engine(RATE)
    if comes_first:
        own.observe_many("s", 1, k="bad", time=wrong)
    for _ in range(100):
        own.observe("s", 98, k="good", time=own.clock.now - 0.5)  # so the first is from just before the start
        own.clock.now += 1
        own.flush()
    if not comes_first:
        own.observe_many("s", 1, k="bad", time=wrong)
    assert own.summary("s", where={"k": "good"})[0]["mle"] == pytest.approx(98, rel=0.02)


def test_a_row_with_a_wrong_date_does_not_lower_the_rates_of_a_replay(tmp_path):
    rows = "".join(f"{1_700_000_000 + second},good,98\n" for second in range(200))
    (tmp_path / "events.csv").write_text(f"time,k,value\n{rows}0,bad,1\n")
    bad, good = Replay(parse_config(RATE), [tmp_path / "events.csv"]).engine.summary("s")
    assert (bad["total"], good["mle"]) == (1, pytest.approx(98, rel=0.01))


def test_a_counter_with_a_wrong_first_date_does_not_lower_the_rate_of_other_keys():
    own = engine(RATE + "cumulative = true")
    own.observe("s", 0, k="bad", time=0)
    for second in range(101):
        own.observe_many("s", [98 * second, second], k=["good", "bad"])
        own.clock.now += second < 100
    assert own.summary("s", where={"k": "good"})[0]["mle"] == pytest.approx(98, rel=0.02)


@pytest.mark.parametrize("days", [3, 30])
def test_sparse_history_counts_its_silences_beside_busy_live_traffic(days):
    own = engine(RATE)
    own.observe_many("s", 10 * DAY, k="a", time=own.clock.now - DAY * np.arange(1, days + 1))
    own.observe("s", 0, k="a", time=own.clock.now - 1)
    for _ in range(100):
        own.observe("s", 10, k="a")
        own.clock.now += 1
    assert own.summary("s")[0]["mle"] == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize(
    "prior", ["{ mean = 6, strength = 5 }", "{ points = [{ value = 4, weight = 1 }, { value = 8, weight = 1 }] }"]
)
@pytest.mark.parametrize("memory", ["", 'half_life = "5m"', 'window = "5m"'])
def test_a_pooled_rate_is_the_sum_of_its_keys_rates(prior, memory):
    own = engine(f'[streams.s]\nfamily = "poisson"\nlabels = ["k"]\nper = "1m"\nprior = {prior}\n{memory}{BUSY}')
    for _ in range(9):
        own.clock.now += 10
        own.observe_many("s", 1, k=range(20))
        own.flush()
    [pooled] = own.summary("s", by=[])
    assert pooled["mean"] == pytest.approx(120, rel=0.02)
    assert [notice["alert"] for notice in own.alerts()] == ["busy"]
    assert own.probability("s", above=60) > 0.999
    if "mean" in prior:
        keys = [row["posterior"] for row in own.summary("s")]
        total = stats.gamma(sum(key["shape"] for key in keys), scale=1 / keys[0]["rate"])
        assert (pooled["lower"], pooled["upper"]) == pytest.approx(total.interval(0.95))


def snapshots(cumulative, rows):
    own = engine(f'[streams.s]\nfamily = "bernoulli"\nlabels = ["variant"]\ncumulative = {cumulative}')
    for day, variant, trials, value in rows:
        own.observe("s", value, trials=trials, variant=variant, time=own.clock.now + (day - 9) * DAY)
    return own


EXPORTS = [(1, "A", 0, 0), (1, "B", 0, 0), (2, "A", 1000, 100), (2, "B", 1000, 100)]
EXPORTS += [(3, "A", 1000, 200), (3, "B", 1000, 400)]


def test_successes_that_wait_for_their_trials_are_reported():
    notes = snapshots("true", EXPORTS).status()["streams"]["s"]["notes"]
    assert [count for note, count in notes.items() if 'cumulative = "latest"' in note] == [400]


@pytest.mark.parametrize("seed", range(3))
def test_the_latest_total_replaces_the_earlier_ones_in_any_order(seed):
    rows = [*EXPORTS, (4, "A", 990, 150)]  # a correction downwards
    own = snapshots('"latest"', [rows[place] for place in np.random.default_rng(seed).permutation(len(rows))])
    assert [(row["total"], row["n"]) for row in own.summary("s")] == [(150, 990), (400, 1000)]
    own.reset("s", where={"variant": "A"})
    own.observe("s", 5, trials=50, variant="A")
    assert [(row["total"], row["n"]) for row in own.summary("s")] == [(5, 50), (400, 1000)]


@pytest.mark.parametrize(
    ("family", "events", "expected"),
    [
        ('"poisson"', [(7, {"exposure": 2}), (5, {"exposure": 4})], (5, 4)),
        (
            '"categorical"\ncategories = ["a", "b"]',
            [("a", {"count": 7}), ("b", {"count": 2}), ("a", {"count": 5})],
            None,
        ),
    ],
)
def test_latest_totals_of_other_families(family, events, expected):
    own = engine(f'[streams.s]\ncumulative = "latest"\nfamily = {family}')
    for value, fields in events:
        own.observe("s", value, **fields)
        own.flush()
    [row] = own.summary("s")
    assert (row["total"], row["n"]) == (expected or ({"a": 5, "b": 2}, 7))
