"""Memory, limits, restarts and failures."""

import signal

import numpy as np
import pytest
from pytest import approx

from tests.monitors.experiments.support import HOUR, NOW, WIN, config, monitor, result, send, trial
from updater import limits
from updater.inference.experiments.evidence import Evidence, Pairs
from updater.jobs import finish
from updater.state import codec

EACH = 'each = ["test"]'


def bandit(hours, seed=3):
    """Shares and base rate that wander together, which adding periods up would take for a lift: (hours, 2) of each."""
    rng, swing = np.random.default_rng(seed), np.sin(np.arange(hours))[:, None]
    trials = rng.poisson(5000 * (1 + 0.8 * swing * [1, -1]))
    return rng.binomial(trials, 0.1 + 0.02 * swing), trials


def send_hours(engine, successes, trials, order):
    for hours in order:
        times = NOW + (hours.repeat(2) - len(trials)) * HOUR
        columns = {"trials": trials[hours].ravel(), "arm": ["A", "B"] * len(hours), "time": times}
        engine.observe_many("s", successes[hours].ravel(), test="t", **columns)


def unmerged(successes, trials):
    return Evidence(
        Pairs(*(column[None].astype(float) for arm in (0, 1) for column in (successes[:, arm], trials[:, arm])))
    )


@pytest.mark.parametrize("batches", [1, 7, 300])
def test_memory_is_bounded_and_the_evidence_is_that_of_every_period(batches):
    engine, (successes, trials) = trial('split = "any"\nstratum = "1h"'), bandit(2000)
    send_hours(engine, successes, trials, np.array_split(np.arange(2000), batches))
    variant, exact = result(engine)["arms"]["B"], unmerged(successes, trials)
    assert (variant["n"], variant["total"]) == (trials[:, 1].sum(), successes[:, 1].sum())
    assert variant["log_e"] == approx(exact.log_e[0], abs=0.01)
    assert list(variant["safe_lift"].values()) == approx(exact.safe_lifts(np.log(20))[0], rel=0.01)
    assert len(codec.encode(monitor(engine).save())) < 20_000


def test_order_does_not_matter():
    engine, (successes, trials) = trial('split = "any"\nstratum = "1h"'), bandit(100)
    more_successes, more_trials = bandit(100, seed=4)
    for hours in np.array_split(np.random.default_rng(0).permutation(200), 20):
        send_hours(engine, successes, trials, [hours[hours < 100]])
        send_hours(engine, more_successes, more_trials, [hours[hours >= 100] - 100])
    in_order = unmerged(successes + more_successes, trials + more_trials)
    assert result(engine)["arms"]["B"]["log_e"] == approx(in_order.log_e[0])


def test_with_per_an_arm_that_is_loaded_second_is_exposed_in_its_silent_periods_too():
    engine, hours = trial(stream='family = "poisson"\nper = "1h"'), np.arange(100)
    engine.observe_many("s", [10] * 100, test="t", arm="A", time=NOW - hours * HOUR)
    engine.observe_many("s", [30] * 34, test="t", arm="B", time=NOW - hours[::3] * HOUR)
    found = result(engine)
    assert (
        found["arms"]["B"]["log_e"] < 0
        and found["arms"]["B"]["n"] == found["arms"]["A"]["n"] == engine.summary("s")[0]["n"]
    )


def test_one_trial_a_period_wastes_little():
    engine, hours = trial(), np.arange(2000)
    engine.observe_many("s", hours // 2 % 40 < 4 + hours % 2, arm=["A", "B"] * 1000, test="t", time=NOW - hours * HOUR)
    assert result(engine)["arms"]["B"]["safe_lift"] == approx({"lower": -0.178625, "upper": 0.904810}, rel=0.2)


def test_a_late_event_finds_its_own_side_of_a_ramp_among_merged_periods():
    engine = trial('split = "any"\nstratum = "1h"')
    trials = np.where(np.arange(1000)[:, None] < 333, [900, 100], [500, 500])
    send_hours(engine, 0 * trials, trials, [np.arange(1000)])
    send_hours(engine, np.where(np.arange(1000)[:, None] < 333, trials, 0), trials, [np.arange(1000)])
    assert result(engine)["arms"]["B"]["log_e"] < 0


def test_each_value_is_a_test_of_its_own_and_only_changed_ones_are_news():
    engine, alone = trial(EACH), trial()
    assert engine.experiment("e") == []
    send(engine, "x", A=(5, 50), C=(6, 50), D=(7, 50))
    for one in engine, alone:
        send(one, "y", **WIN)
    x, y = engine.experiment("e")
    assert (x["labels"], list(x["arms"]), y) == (
        {"test": "x"},
        ["A", "C", "D"],
        result(alone) | {"labels": {"test": "y"}},
    )
    assert len(finish(monitor(engine).news(NOW))) == 2 and finish(monitor(engine).news(NOW)) == []
    send(engine, "x", A=(1, 1))
    engine.flush()
    assert [it["arms"]["A"]["n"] for it in finish(monitor(engine).news(NOW))] == [51]


def test_the_posteriors_of_one_test():
    engine = trial(EACH)
    send(engine, "x", A=(1, 2), B=(1, 1), C=(0, 0))
    engine.flush()
    below_half = {name: it.cdf(0.5)[0] for name, it in monitor(engine).posteriors(["x"], NOW).items()}
    assert below_half == approx({"A": 0.5, "B": 0.25}) and monitor(engine).posteriors(["y"], NOW) == {}


def test_thousands_of_tests_are_worked_in_slices_while_events_arrive():
    engine = trial(EACH + '\nsplit = "any"')
    engine.observe_many(
        "s", [1000, 1000, 1000, 1200] * 1000, trials=10_000, test=np.arange(2000).repeat(2), arm=["A", "B"] * 2000
    )
    engine.flush()
    for turn, _ in enumerate(monitor(engine).results(NOW)):
        engine.observe_many("s", [0, 0], test=[2 * turn, 1998], arm="C")
    found = {int(it["labels"]["test"]): it for it in engine.experiment("e")}
    assert turn > 10 and [found[test]["winner"] for test in range(2000)] == [None, "B"] * 1000
    assert found[1998]["arms"]["C"]["n"] == turn + 1


def test_what_a_reader_does_to_a_result_changes_nothing():
    engine = trial()
    send(engine, **WIN)
    result(engine)["decided"]["arms"].clear()
    assert list(result(engine)["decided"]["arms"]) == ["A", "B"]


def test_a_test_expires_with_the_last_of_its_keys():
    engine = trial(EACH, 'family = "bernoulli"\nexpire = "1d"')
    for test in "xy":
        send(engine, test, **WIN)
    engine.flush()
    engine.clock.now += 20 * HOUR
    send(engine, "y", A=(0, 1))
    engine.clock.now += 20 * HOUR
    assert (result(engine)["labels"], result(engine)["arms"]["B"]["n"], result(engine)["winner"]) == (
        {"test": "y"},
        10_000,
        "B",
    )
    send(engine, "x", A=(0, 1))
    assert engine.experiment("e")[0]["decided"] is None


def test_too_many_arms_spoil_only_their_own_test():
    engine = trial(EACH)
    for test, arms in ("x", limits.ARMS), ("y", limits.ARMS + 1):
        send(engine, test, A=(10, 100), **{f"v{arm}": (10, 100) for arm in range(1, arms)})
    full, overfull = engine.experiment("e")
    assert (full["verdict"], full["arms"]["v7"]["p_best"]) == ("collecting", approx(1 / limits.ARMS))
    assert (overfull["verdict"], len(overfull["arms"])) == ("invalid", limits.ARMS) and "limit of 50" in overfull[
        "reason"
    ]


def test_tests_past_the_limit_are_left_out_and_that_is_said(monkeypatch):
    monkeypatch.setattr(limits, "EXPERIMENT_ARMS", 6)
    engine = trial(EACH)
    for test in "vwxyz":
        send(engine, test, **WIN)
    *kept, last = engine.experiment("e")
    assert [it["winner"] for it in kept] == ["B"] * 3
    assert (last["labels"], last["verdict"]) == ({}, "invalid") and "left out" in last["reason"]


def test_a_test_whose_figures_fail_holds_up_no_other(monkeypatch, caplog):
    engine = trial(EACH)
    prior = engine.node.state.streams["s"].prior
    update = prior.update

    def fragile(stats):
        if (stats == 1313).any():
            raise ArithmeticError("unlucky")
        return update(stats)

    monkeypatch.setattr(prior, "update", fragile)
    for test in range(9):
        send(engine, test, A=(1000, 10_000), B=(1310 + test, 10_000))
    found = engine.experiment("e")
    assert [it["winner"] for it in found] == ["B"] * 3 + [None] + ["B"] * 5
    assert found[3]["reason"] == "The figures could not be worked out (ArithmeticError: unlucky)."
    assert len(caplog.records) == 1
    send(engine, 3, B=(1, 1))
    assert engine.experiment("e")[3]["winner"] == "B"


def test_data_that_the_prior_rules_out_still_gets_a_verdict():
    points = '{ points = [{ name = "never", weight = 1, value = 0 }, { name = "always", weight = 1, value = 1 }] }'
    engine = trial(stream=f'family = "bernoulli"\nprior = {points}')
    send(engine, **WIN)
    assert (result(engine)["winner"], result(engine)["arms"]["B"]["p_best"]) == ("B", None)


@pytest.mark.parametrize("experiment", ["", EACH])
def test_saved_state_goes_on_as_the_original_does(experiment):
    engines, (successes, trials) = [trial(experiment + '\nsplit = "any"') for _ in range(2)], bandit(400)
    send(engines[0], hours=-500, **WIN)
    assert result(engines[0])["winner"] == "B"
    send_hours(engines[0], successes, trials, [np.arange(200)])
    saved = monitor(engines[0]).save()
    send_hours(engines[0], successes, trials, [np.arange(200, 400)])
    monitor(engines[1]).restore(codec.decode(codec.encode(saved)))
    send_hours(engines[1], successes, trials, [np.arange(200, 400)])
    assert result(engines[1]) == result(engines[0])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_verdict_survives_a_restart_and_is_still_judged(start, how):
    daemon = start(config())
    with daemon.client() as client:
        send(client, **WIN)
        client.flush()
        decided = result(client)["decided"]
        send(client, A=(1025, 10_000), B=(1000, 10_000))
    daemon.stop(how)
    (found,) = daemon.start().ask("experiment", "e")
    assert (found["winner"], found["decided"], found["arms"]["B"]["n"]) == ("B", decided, 20_000)
    with daemon.client() as client:
        send(client, A=(1175, 10_000), B=(1000, 10_000))
        client.flush()
        withdrawn = result(client)["withdrawn"]
    daemon.stop(how)
    (found,) = daemon.start().ask("experiment", "e")
    assert (found["verdict"], found["withdrawn"], withdrawn[0]["time"]) == ("collecting", withdrawn, decided["time"])
