"""What an experiment with metrics holds is bounded, and nothing goes without a word."""

import numpy as np

from tests.monitors.experiments.test_joins import DAY, GUARDED, REVENUE, STREAMS, TEST, result_of
from tests.support import Daemon, engine
from updater import limits
from updater.monitors.experiments import waiting
from updater.monitors.experiments.waiting import Waiting


def expose(live, users):
    live.observe_many("seen", user=users, variant=np.array(["A", "B"])[users % 2], country="DE")


def totals(result, field="total"):
    return [arm[field] for arm in result["arms"].values()]


def test_a_full_test_goes_on_with_the_users_that_it_has(monkeypatch):
    monkeypatch.setattr(limits, "JOINED_USERS", 100)
    live = engine(STREAMS + TEST + REVENUE)
    expose(live, np.arange(60))
    expose(live, np.arange(50, 130).repeat(2))
    expose(live, np.arange(90, 110))
    live.observe_many("orders", np.arange(130), user=np.arange(130))
    result = result_of(live)
    assert totals(result, "n") == [50, 50]
    assert totals(result) == [sum(range(0, 100, 2)), sum(range(1, 100, 2))]
    assert result["exposures_left_out"] == 2 * 30 + 10
    assert "70 exposures are left out" in result["reason"]


def test_the_oldest_waiting_events_make_room_and_are_counted(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_EVENTS", 1000)
    monkeypatch.setattr(waiting, "LONGEST_RUN", 200)
    live = engine(STREAMS + TEST + REVENUE)
    for users in np.arange(3000).reshape(-1, 50):
        live.observe_many("orders", np.ones(50), user=users)
    expose(live, np.arange(2200, 3000))
    assert totals(result_of(live)) == [400, 400]
    expose(live, np.arange(2200))
    result = result_of(live)
    assert 2000 <= result["events_dropped"] == 3000 - sum(totals(result))
    assert "send exposures first" in result["reason"]


def test_waiting_events_are_found_until_their_time_and_freed_within_a_day_of_it(monkeypatch):
    monkeypatch.setattr(waiting, "LONGEST_RUN", 64)
    events = Waiting()
    for step in range(100):
        now = step * DAY / 4
        events.add({"user": np.arange(10, dtype=np.uint64), "step": np.full(10, step)}, now)
        events.expire(now - 7 * DAY)
        steps = sorted(np.concatenate([part["step"] for _, part in events.of(np.array([3, 77], np.uint64))]))
        assert steps == list(range(steps[0], step + 1))
        assert step - 32 <= steps[0] <= max(0, step - 28)
    assert events.dropped == 0


def test_resetting_a_metrics_stream_names_the_experiment_and_asks(tmp_path):
    with Daemon(tmp_path, GUARDED) as daemon:
        with daemon.client() as client:
            expose(client, np.arange(10))
            client.flush()
        refused = daemon.command("reset", "orders", input="n\n")
        assert "of orders, and the experiment price?" in refused.stderr
        assert totals(*daemon.ask("experiment", "price"), "n") == [5, 5]
        assert "and the experiment price" in daemon.command("reset", "errors", "--yes").stdout
        assert totals(*daemon.ask("experiment", "price"), "n") == [0]
