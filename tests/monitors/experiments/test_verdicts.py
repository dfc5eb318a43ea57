import csv
import json

import numpy as np
import pytest
from pytest import approx

from tests.monitors.experiments.support import HOUR, NOW, WIN, config, monitor, result, send, trial
from updater.config import ConfigError, parse_config
from updater.jobs import finish

EACH = 'each = ["test"]'
POISSON = 'family = "poisson"'


def test_a_result():
    engine = trial()
    send(engine, **WIN)
    found = result(engine)
    assert (found["experiment"], found["labels"], found["verdict"], found["winner"]) == ("e", {}, "winner", "B")
    assert found["reason"] == "B beats A: the lift of B is between +5.1% and +37%."
    assert found["arms"]["A"].keys() == {"n", "total", "mean", "p_best", "expected_loss"}
    variant = found["arms"]["B"]
    assert (variant["n"], variant["total"], variant["mean"]) == (10_000, 1200, approx(1201 / 10_002))
    assert (variant["status"], variant["log_e"]) == ("better", approx(7.429078))
    assert variant["safe_lift"] == approx({"lower": 0.051032, "upper": 0.370232}, abs=1e-6)
    assert found["decided"] == {"time": NOW, "verdict": "winner", "winner": "B", "arms": found["arms"]}
    assert engine.notices == [found | {"time": NOW}]


@pytest.mark.parametrize(
    ("control", "goal", "winner", "status"),
    [
        ("A", "higher", "B", "better"),
        ("A", "lower", "A", "worse"),
        ("B", "higher", "B", "worse"),
        ("B", "lower", "A", "better"),
    ],
)
def test_swapping_the_control_or_the_goal_mirrors_the_verdict(control, goal, winner, status):
    engine = trial(control=control, goal=goal)
    send(engine, **WIN)
    found = result(engine)
    variant = found["arms"]["B" if control == "A" else "A"]
    assert (found["winner"], variant["status"], variant["log_e"]) == (winner, status, approx(7.429078))
    assert found["arms"][winner]["p_best"] > 0.9999


def test_cookie_cats(data):
    with (data / "cookie_cats.csv").open() as file:
        players = list(csv.DictReader(file))
    for day, chance in ("retention_1", 0.9627939748), ("retention_7", 0.9992226613):
        engine = trial(control="gate_30")
        engine.observe_many("s", [it[day] == "TRUE" for it in players], arm=[it["version"] for it in players], test="t")
        found = result(engine)
        assert (found["verdict"], found["arms"]["gate_30"]["p_best"]) == ("collecting", approx(chance, abs=1e-9))
    assert found["arms"]["gate_40"]["log_e"] == approx(2.672990)
    assert found["arms"]["gate_40"]["safe_lift"] == approx({"lower": -0.085756, "upper": 0.001504}, abs=1e-6)


def test_a_ramp_fools_neither_the_verdict_nor_the_bandit():
    engine = trial('split = "any"')
    send(engine, hours=-2, A=(9000, 90_000), B=(1000, 10_000))
    send(engine, hours=-1, A=(10_000, 50_000), B=(10_000, 50_000))
    found = result(engine)
    assert (found["verdict"], found["arms"]["B"]["log_e"]) == ("collecting", approx(-2.110846))
    assert [arm["weight"] for arm in found["arms"].values()] == approx([0.5, 0.5], abs=0.001)


def test_the_verdict_comes_exactly_when_safe_lift_leaves_out_zero():
    engine = trial(EACH)
    for successes in range(1100, 1180):
        send(engine, test=successes, A=(1000, 10_000), B=(successes, 10_000))
    found = engine.experiment("e")
    assert {it["verdict"] for it in found} == {"collecting", "winner"}
    for it in found:
        assert (
            (it["verdict"] == "winner")
            == (it["arms"]["B"]["safe_lift"]["lower"] > 0)
            == (it["arms"]["B"]["log_e"] >= np.log(20))
        )


@pytest.mark.parametrize(("more", "verdict"), [("", "winner"), ("alpha = 0.01", "collecting"), ("many", "collecting")])
def test_more_variants_or_a_smaller_alpha_need_more_evidence(more, verdict):
    engine = trial(more.replace("many", ""))
    send(engine, A=(1000, 10_000), B=(1155, 10_000), **dict.fromkeys("CDE" if more == "many" else "", (1000, 10_000)))
    assert result(engine)["verdict"] == verdict


def test_the_likeliest_of_the_better_variants_wins_and_the_control_only_over_all():
    engine = trial(EACH)
    send(engine, test=1, **WIN, C=(1300, 10_000))
    send(engine, test=2, A=(1000, 10_000), B=(700, 10_000), C=(990, 10_000))
    send(engine, test=3, A=(1000, 10_000), B=(700, 10_000), C=(750, 10_000))
    found = engine.experiment("e")
    assert [it["winner"] for it in found] == ["C", None, "A"]
    assert "the lift of C is" in found[1]["reason"] and found[2]["reason"].startswith("A beats every variant")


def test_equivalence():
    engine = trial("margin = 0.05")
    send(engine, A=(1000, 10_000), B=(1000, 10_000), C=(500, 10_000))
    assert result(engine)["verdict"] == "collecting"
    send(engine, A=(20_000, 200_000), B=(20_000, 200_000), C=(10_000, 200_000))
    found = result(engine)
    assert (found["verdict"], found["winner"]) == ("equivalent", None)
    assert max(map(abs, found["arms"]["B"]["safe_lift"].values())) < 0.05
    assert found["reason"].startswith("No variant beats A by as much as 5%: the lift of B is between -")
    send(engine, A=(20_000, 200_000), B=(24_000, 200_000), C=(10_000, 200_000))
    assert (result(engine)["winner"], result(engine)["withdrawn"][0]["verdict"]) == ("B", "equivalent")


@pytest.mark.parametrize(
    ("options", "periods", "sentence"),
    [
        ({}, [], "There is too little data: no events yet."),
        ({"control": None}, [], "There is too little data: no events yet."),
        (
            {"control": None},
            [WIN],
            "No `control` is set, so the figures describe the arms and there will be no verdict.",
        ),
        ({"control": "a"}, [WIN], "There is no control yet: a has had no events, only A and B."),
        ({}, [{"A": (3, 9)}], "There is too little data: only the control, A, has had events."),
        (
            {"experiment": 'split = "any"'},
            [{"A": (0, 1000), "B": (0, 10)}],
            "There is too little data to compare B with A; the split is unchecked.",
        ),
        ({}, [{"A": (10, 1000)}, {"B": (900, 1000)}], "A and B never overlap in time, so they cannot be compared."),
        ({}, [{"A": (0, 14)}, {"B": (14, 14)}], "A and B never overlap in time, so they cannot be compared."),
        (
            {},
            [{"A": (100, 1000), "B": (125, 1000)}],
            "Still collecting: the lift of B is between -17.9% and +90.5%, "
            "and the present lift of +25% would take about 5,300 more trials to confirm.",
        ),
        (
            {},
            [{"A": (100, 1000), "B": (100, 1000)}],
            "Still collecting: the lift of B is between -36% and +56.3%, "
            "and the present lift of 0% is too small to show.",
        ),
    ],
)
def test_sentences(options, periods, sentence):
    engine = trial(**options)
    for hour, arms in enumerate(periods):
        send(engine, hours=hour - 5, **arms)
    found = result(engine)
    assert (found["verdict"], found["reason"]) == ("collecting", sentence)
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_a_broken_split_withholds_the_verdict_and_after_five_minutes_is_invalid():
    engine = trial()
    send(engine, A=(5100, 51_000), B=(9800, 49_000))
    found = result(engine)
    assert found["verdict"] == "collecting"
    shares = {"A": {"seen": 0.51, "intended": 0.5}, "B": {"seen": 0.49, "intended": 0.5}}
    assert found["split"] == {"status": "mismatch", "log_e": approx(16.37503), "mismatch": True, "shares": shares}
    engine.clock.now += 299
    assert result(engine)["verdict"] == "collecting"
    engine.clock.now += 1
    found = result(engine)
    assert (found["verdict"], found["decided"]) == ("invalid", None)
    assert found["reason"].endswith("A has 51% (50% intended) and B has 49% (50% intended).")
    send(engine, B=(400, 2000))
    assert result(engine)["winner"] == "B"


def test_invalid_outranks_a_kept_verdict_and_needs_no_wait_at_the_end_of_the_data():
    engine = trial()
    send(engine, **WIN)
    engine.flush()
    send(engine, A=(500, 5000))
    assert result(engine)["verdict"] == "winner"
    finish(engine.node.review(monitor(engine), NOW, last=True))
    found = result(engine)
    assert (found["verdict"], found["winner"], found["decided"]["winner"]) == ("invalid", None, "B")


@pytest.mark.parametrize(
    ("split", "trials", "status", "ending"),
    [
        ('"equal"', 50_100, "ok", "too small to show."),
        ('"equal"', 50_650, "doubtful", "doubtful: A has 50.65% (50% intended) and B has 49.35% (50% intended)."),
        ('"any"', 50_650, "unchecked", "; the split is unchecked."),
    ],
)
def test_the_result_says_how_far_the_split_can_be_trusted(split, trials, status, ending):
    engine = trial(f"split = {split}")
    send(engine, A=(trials // 10, trials), B=(10_000 - trials // 10, 100_000 - trials))
    found = result(engine)
    assert (found["split"]["status"], found["split"]["mismatch"]) == (status, False)
    assert found["reason"].endswith(ending)


def test_producers_that_flush_in_turn_are_not_a_broken_split():
    engine = trial()
    for arm in "ABBAABBAABBA":
        send(engine, **{arm: (1000, 10_000)})
        engine.clock.now += 200
        assert result(engine)["verdict"] == "collecting"


@pytest.mark.parametrize(
    ("split", "arms", "mismatch"),
    [
        ("{ A = 9, B = 1 }", {"A": 9000, "B": 1000}, False),
        ("{ A = 1, B = 1, C = 1 }", {"A": 1000, "B": 1000}, True),
        ("{ A = 1, B = 1 }", {"A": 10_000, "B": 10_000, "b": 2}, False),
        ("{ A = 1, B = 1 }", {"A": 10_000, "B": 10_000, "C": 500}, True),
        ('"any"', {"A": 9000, "B": 1000}, False),
    ],
)
def test_written_splits(split, arms, mismatch):
    engine = trial(f"split = {split}")
    send(engine, **{arm: (0, trials) for arm, trials in arms.items()})
    assert result(engine)["split"]["mismatch"] == mismatch


@pytest.mark.parametrize(("split", "mismatch"), [("", False), ('split = "equal"', True)])
def test_records_of_counts_are_checked_only_against_a_written_split(split, mismatch):
    engine = trial(split, POISSON)
    engine.observe_many("s", [1] * 1000, test="t", arm=["A"] * 900 + ["B"] * 100)
    assert result(engine)["split"]["mismatch"] == mismatch


def test_a_new_split_starts_a_new_count_and_keeps_the_data():
    engine = trial("split = { A = 9, B = 1 }")
    send(engine, A=(900, 9000), B=(100, 1000))
    engine.reload(parse_config(config("split = { A = 1, B = 1 }")))
    engine.clock.now += HOUR
    send(engine, A=(100, 1000), B=(100, 1000))
    assert (result(engine)["split"]["mismatch"], result(engine)["arms"]["A"]["n"]) == (False, 10_000)


def test_mending_the_control_or_the_goal_loses_nothing_but_the_verdict():
    engine = trial(control="control")
    send(engine, **WIN)
    engine.reload(parse_config(config()))
    assert (list(result(engine)["arms"]), result(engine)["winner"]) == (["A", "B"], "B")
    engine.reload(parse_config(config(control="B", goal="lower")))
    assert (list(result(engine)["arms"]), result(engine)["winner"]) == (["B", "A"], "A")
    with pytest.raises(ConfigError, match="gathered under another each"):
        engine.reload(parse_config(config(EACH)))


def test_counts():
    engine = trial(stream=POISSON)
    send(engine, size="exposure", A=(100, 1), B=(120, 1))
    assert "too few records" in result(engine)["reason"] and result(engine)["arms"]["B"]["log_e"] == 0
    engine.observe_many("s", [10] * 90 + [12] * 90, exposure=0.1, test="t", arm=["A"] * 90 + ["B"] * 90)
    found = result(engine)
    assert (found["winner"], found["arms"]["B"]["log_e"]) == ("B", approx(6.364995))
    assert found["arms"]["B"]["mean"] == approx(120.05)


def test_the_same_counts_in_bursts_decide_nothing():
    engine = trial(stream=POISSON)
    engine.observe_many("s", [100] * 10 + [0] * 90 + [100] * 12 + [0] * 88, test="t", arm=["A"] * 100 + ["B"] * 100)
    assert result(engine)["verdict"] == "collecting" and result(engine)["arms"]["B"]["log_e"] < 0


@pytest.mark.parametrize(("errors", "winner"), [(10, None), (30, "A"), (0, "B")])
def test_with_per_exposure_is_time_shared_as_the_split_says(errors, winner):
    engine = trial("split = { A = 9, B = 1 }", POISSON + '\nper = "1h"', goal="lower")
    engine.observe("s", 0, test="t", arm="B")
    for _ in range(40):
        engine.observe_many("s", test="t", arm=["A"] * 90 + ["B"] * errors)
        engine.clock.now += HOUR
    found = result(engine)
    assert found["winner"] == winner
    assert [(arm["n"], arm["total"]) for arm in found["arms"].values()] == [
        (approx(36), 3600),
        (approx(4), 40 * errors),
    ]


def test_a_category_s_share_survives_new_categories():
    stream = 'family = "categorical"\ncategories = ["ok", "slow", "error"]'
    engine = trial('category = "error"', stream, goal="lower")
    for arm, errors in ("A", 1000), ("B", 1200):
        engine.observe_many("s", ["ok", "slow", "error"], count=[9500 - errors, 500, errors], test="t", arm=arm)
    found = result(engine)
    assert (found["winner"], found["arms"]["B"]["log_e"]) == ("A", approx(7.429078))
    assert found["arms"]["B"]["mean"] == approx(1201 / 10_003)
    engine.reload(parse_config(config('category = "error"', stream.replace('["ok"', '["new", "ok"'), goal="lower")))
    assert result(engine)["arms"]["B"]["mean"] == approx(1201 / 10_004)


def test_the_verdict_ignores_the_prior_and_forgetting():
    engine = trial(stream='family = "bernoulli"\nhalf_life = "1m"\nprior = { density = [[0, 1], [0.1, 9], [1, 0]] }')
    send(engine, hours=-10, **WIN)
    variant = result(engine)["arms"]["B"]
    assert (variant["n"], variant["log_e"], variant["p_best"]) == (10_000, approx(7.429078), approx(1, abs=1e-4))


def test_where_and_start_pick_the_events_and_other_labels_are_summed():
    engine = trial(f'where = {{ test = ["x", "y"] }}\nstart = {NOW - HOUR}')
    for test, hours in ("x", 0), ("y", -1), ("z", 0):
        send(engine, test, hours, A=(1, 10), B=(2, 10))
    send(engine, "x", -2, A=(1, 10), C=(2, 10))
    assert {name: arm["total"] for name, arm in result(engine)["arms"].items()} == {"A": 2, "B": 4}


def test_a_user_is_one_trial_credited_where_first_seen():
    engine = trial('split = "any"', 'family = "bernoulli"\nunit = "user"')
    users = np.arange(20_000)
    early = users < 10_000
    arms = np.where(users % 10 < np.where(early, 1, 5), "B", "A")
    buyers = users[users // 10 % 10 < np.where(early, 3, 1)]
    for cohort in early, early, ~early:
        engine.observe_many("s", np.zeros(10_000, bool), user=users[cohort], test="t", arm=arms[cohort])
        engine.clock.now += 24 * HOUR
    engine.observe_many("s", np.ones(2 * len(buyers), bool), user=buyers.repeat(2))
    engine.observe("s", False, user=0, test="t", arm="A")
    found = result(engine)
    assert [(arm["n"], arm["total"]) for arm in found["arms"].values()] == [(14_000, 3200), (6000, 800)]
    assert (found["verdict"], found["users_in_two_arms"]) == ("collecting", 1)
    assert found["arms"]["B"]["log_e"] < 0 and "1 user was seen in two arms" in found["reason"]


def test_reset_starts_afresh_and_leaves_the_stream():
    engine = trial()
    send(engine, **WIN)
    assert result(engine)["winner"] == "B"
    engine.reset("e")
    assert (result(engine)["verdict"], result(engine)["arms"]["A"]["n"]) == ("collecting", 0)
    assert engine.summary("s")[0]["n"] == 10_000
