"""What the budget lets in, with a share so small that a few keys fill it."""

import numpy as np

from tests.support import engine
from updater.ingest.columns import Columns
from updater.ingest.pipeline import Pipeline
from updater.jobs import finish
from updater.memory import Allowance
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


def test_a_stream_that_outgrows_the_share_on_known_keys_stops_until_its_window_has_passed():
    own, budget = budgeted('[streams.s]\nfamily = "histogram"\nlabels = ["k"]\nwindow = "1h"\nhistory = false', 10**6)
    values = np.geomspace(1e-3, 1e6, 10_000)
    refusals = []
    for _ in range(55):
        own.clock.now += 60
        refusals.append(rejected(own, budget, values, k=np.arange(len(values)) % 10))
    assert (refusals[0], refusals[-1]) == (0, len(values))
    assert budget.allowance.needed < 1.5 * 10**6
    own.clock.now += 7200
    assert [rejected(own, budget, values[:10], k=np.arange(10)) for _ in range(2)][-1] == 0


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
