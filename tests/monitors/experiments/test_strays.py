"""Arms that come from a misspelt label."""

import pytest
from pytest import approx

from tests.monitors.experiments.support import WIN, config, result, send, trial
from updater.config import parse_config

SPLITS = pytest.mark.parametrize("split", ["", "split = { A = 1, B = 1 }"])


@SPLITS
@pytest.mark.parametrize("trials", [20, 100, 10_000])
def test_one_stray_event_spoils_nothing(split, trials):
    engine, clean = trial(split), trial(split)
    send(engine, b=(1, 1))
    for each in engine, clean:
        send(each, A=(trials // 10, trials), B=(trials // 10 + 1, trials))
        each.flush()
        each.clock.now += 600
    found = result(engine)
    assert (found["verdict"], found["split"]["mismatch"], found["arms"]["b"]["p_best"]) == ("collecting", False, None)
    assert found["reason"].endswith("; b is left out as a stray arm.")
    for arm, figures in result(clean)["arms"].items():
        for name in "p_best", "expected_loss":
            assert found["arms"][arm][name] == approx(figures[name], abs=1e-7)


@SPLITS
@pytest.mark.parametrize(
    ("arms", "verdict", "winner"),
    [
        (WIN, "winner", "B"),
        ({"A": WIN["B"], "B": WIN["A"]}, "winner", "A"),
        ({"A": (1000, 10_000), "B": (1000, 10_000)}, "equivalent", None),
    ],
)
def test_a_stray_holds_up_no_verdict(split, arms, verdict, winner):
    engine = trial(f"{split}\nmargin = 0.2")
    send(engine, **arms, b=(0, 1))
    assert (result(engine)["verdict"], result(engine)["winner"]) == (verdict, winner)


@SPLITS
def test_a_label_that_is_misspelt_only_in_conversions_does_not_win(split):
    engine = trial(split)
    send(engine, A=(1000, 10_000), B=(1000, 10_000), b=(15, 15))
    assert (result(engine)["verdict"], result(engine)["arms"]["b"]["status"]) == ("collecting", "better")


@pytest.mark.parametrize(
    "trials", [{"A": 10_000, "B": 1}, {"A": 1, "B": 10_000, "C": 10_000}, {"A": 10_000, "B": 10_000, "C": 30}]
)
def test_the_only_variant_the_control_and_an_arm_with_real_traffic_are_no_strays(trials):
    engine = trial()
    send(engine, **{arm: (0, count) for arm, count in trials.items()})
    engine.flush()
    engine.clock.now += 300
    assert result(engine)["verdict"] == "invalid"


def test_a_winner_that_a_new_split_leaves_out_is_kept():
    engine = trial()
    send(engine, **WIN)
    engine.flush()
    engine.reload(parse_config(config("split = { A = 1, C = 1 }")))
    assert (result(engine)["winner"], "B is left out" in result(engine)["reason"]) == ("B", True)
