"""What the budget lets in, with a share so small that a few keys fill it."""

import time

import numpy as np
import pytest
from pytest import approx

from tests.support import engine
from updater.ingest.columns import Columns
from updater.ingest.pipeline import Pipeline
from updater.jobs import finish
from updater.memory import Allowance
from updater.state import thrift
from updater.state.budget import Budget


def budgeted(config, share):
    own = engine(config)
    allowance = Allowance(10**12)
    allowance.state = share
    state = own.dispatcher.node.state
    state.budget = Budget(state, allowance)
    return own, state.budget


def rejected(own, budget, *values, **columns):
    """How many of these events are."""
    before = own.status()["streams"]["s"]["rejected"].get("max_memory", 0)
    own.observe_many("s", *values, **columns)
    after = own.status()["streams"]["s"]["rejected"].get("max_memory", 0)
    finish(budget.weigh())
    return after - before


def test_expired_keys_give_their_room_back():
    own, budget = budgeted('[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\nexpire = "1h"\nhistory = false', 10**6)
    assert 0 < rejected(own, budget, True, k=np.arange(20_000)) < 20_000
    assert rejected(own, budget, True, k=[0, "new", 1]) == 1
    own.clock.now += 7200
    finish(own.dispatcher.node.maintain(own.clock.now))
    finish(budget.weigh())
    assert rejected(own, budget, True, k=np.arange(50_000, 53_000)) == 0


def notes(own):
    return own.status()["streams"]["s"]["notes"]


def test_histograms_that_outgrow_the_share_go_on_counting_and_take_no_bins_until_their_window_has_passed():
    own, budget = budgeted('[streams.s]\nfamily = "histogram"\nlabels = ["k"]\nwindow = "1h"\nhistory = false', 10**6)
    values = np.geomspace(1e-3, 1e6, 10_000)
    for _ in range(55):
        own.clock.now += 60
        assert rejected(own, budget, values, k=np.arange(len(values)) % 10) == 0
    [whole] = own.summary("s", [])
    assert (whole["n"], whole["total"]) == (550_000, approx(55 * values.sum()))
    assert whole["quantiles"]["0.5"]["median"] == approx(np.median(values), rel=0.03)
    assert budget.allowance.needed < 1.5 * 10**6
    left_out = notes(own)[thrift.UNBINNED]
    own.clock.now += 7200
    for _ in range(2):
        rejected(own, budget, [5.0], k=[1])
    assert notes(own)[thrift.UNBINNED] <= left_out + 1
    assert own.summary("s", [])[0]["quantiles"]["0.5"]["median"] == approx(5, rel=0.02)


def test_a_known_histogram_counts_even_if_it_has_no_bins_at_all():
    own, budget = budgeted('[streams.s]\nfamily = "histogram"\nlabels = ["k"]\nhalf_life = "1m"', 10**6)
    rejected(own, budget, [5.0], k=["a"])
    budget.allowance.state = 10
    own.clock.now += 86_400
    assert rejected(own, budget, [7.0, 8.0], k=["a", "new"]) == 1
    [row] = own.summary("s")
    assert (row["n"], row["total"], row["quantiles"]["0.5"]["median"]) == (approx(1), approx(7), None)
    assert own.summary("s", since="1h")[0]["n"] == 1


def test_known_users_convert_when_the_share_is_overdrawn_and_enter_no_further_test():
    stream = '[streams.s]\nfamily = "bernoulli"\nlabels = ["test", "arm"]\nunit = "user"\n'
    own, budget = budgeted(
        stream + '[experiments.e]\nstream = "s"\narm = "arm"\neach = ["test"]\ngoal = "higher"', 10**7
    )
    users = np.arange(1000)
    rejected(own, budget, False, user=users, test="first", arm="A")
    rejected(own, budget, False, user=[0], test="second", arm="A")
    budget.allowance.state = 1000
    needed = budget.allowance.needed
    assert rejected(own, budget, False, user=users, test="first", arm="A") == 0
    assert rejected(own, budget, True, user=users[:300]) == 0
    assert rejected(own, budget, False, user=users, test="second", arm="A") == 999
    assert [(it["arms"]["A"]["total"], it["arms"]["A"]["n"]) for it in own.experiment("e")] == [(300, 1000), (1, 1)]
    assert own.dispatcher.node.state.streams["s"].increments.users._waiting.save()["cells"]["index"]["hashes"].size == 0
    assert budget.allowance.needed < needed + 20_000


def test_the_events_of_joined_users_count_when_the_share_is_overdrawn_and_take_no_memory():
    streams = '[streams.seen]\nfamily = "poisson"\nlabels = ["arm"]\n[streams.s]\nfamily = "normal"\nhistory = false\n'
    test = '[experiments.e]\nstream = "seen"\nunit = "user"\narm = "arm"\n'
    own, budget = budgeted(streams + test + 'metrics.m = { stream = "s", within = "1d", goal = "higher" }', 10**7)
    users = np.arange(1000)
    own.observe_many("seen", 1, user=users, arm="A")
    rejected(own, budget, 1.0, user=users)
    budget.allowance.state = 1000
    needed = budget.allowance.needed
    assert rejected(own, budget, 2.0, user=users.repeat(50)) == 0
    assert own.experiment("e")[0]["arms"]["A"]["total"] == 101_000
    assert budget.allowance.needed < needed + 20_000
    assert notes(own) == {thrift.UNKEPT: 50_000}


@pytest.mark.parametrize("memory", ["", 'window = "1h"', 'half_life = "1h"'])
def test_a_batch_of_too_many_keys_and_times_gives_the_same_figures(monkeypatch, memory):
    config = f'[streams.s]\nfamily = "categorical"\nlabels = ["k"]\ncategories = {list(range(100))}\n{memory}'
    (own, budget), plain = budgeted(config, 10**9), engine(config)
    monkeypatch.setattr(Allowance, "free", 0)
    budget.allowance.work = 10**7
    number = np.arange(20_000)
    events = {"k": number % 7, "time": own.clock.now - number}
    assert rejected(own, budget, number % 100, **events) == 0
    plain.observe_many("s", number % 100, **events)
    assert notes(own) == {thrift.REDATED: 20_000}
    assert [row["total"] for row in own.summary("s")] == [approx(row["total"]) for row in plain.summary("s")]
    assert own.summary("s", [], since="1d")[0]["n"] == 20_000
    assert own.dispatcher.node.archive.past.status("s")["since"] > own.clock.now - 20_000


def test_weighing_many_changed_streams_keeps_to_its_time_and_reaches_them_all(monkeypatch):
    own, budget = budgeted("".join(f'[streams.s{it}]\nfamily = "bernoulli"\n' for it in range(100)), 10**9)
    weighed, weigh = [], budget._weigh
    monkeypatch.setattr(budget, "_weigh", lambda name: weighed.append(name) or weigh(name))
    monkeypatch.setattr(time, "thread_time", lambda: 0.002 * len(weighed))
    for number in range(100):
        own.observe_many(f"s{number}", np.zeros(10_000 if number == 42 else 1, bool))
    own.flush()
    finish(budget.weigh())
    assert weighed[0] == "s42"
    assert len(weighed) < 15
    for _ in range(10):
        finish(budget.weigh())
    assert len(weighed) == len(set(weighed)) == 100


def test_users_that_were_folded_elsewhere_need_room_too():
    config = """
    streams.s = { family = "bernoulli", labels = ["arm"], history = false }
    experiments.e = { stream = "s", arm = "arm", unit = "user", metrics.m = { stream = "s", goal = "higher" } }
    """
    own, budget = budgeted(config, 10**6)
    assert not rejected(own, budget, [1], arm="A", user="first")
    state = own.node.state

    def is_reserved(users):
        columns = Columns(users, {"value": np.ones(users), "arm": ["A"] * users, "user": np.arange(users)}, 0.0)
        delta, _ = Pipeline(state.plans).digest(state.plans["s"], columns, own.clock())
        return budget.reserve([(state.streams["s"], delta)])

    assert not is_reserved(50_000)
    assert is_reserved(50)
