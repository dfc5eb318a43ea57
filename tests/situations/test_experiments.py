"""What happens to real experiments, and what a team must be told. Any method of reaching verdicts has to pass these."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.simulate_experiments import SITUATIONS, simulate
from updater.config import parse_config
from updater.replay import Replay

DAY = 86_400
START = 1_767_225_600
ANY = 'split = "any"'


@pytest.fixture
def replay(tmp_path):
    def replay(periods, settings="", goal="higher", every_s=DAY):
        """Each period gives some arms' (successes, trials)."""
        config = f"""
            streams.s = {{ family = "bernoulli", labels = ["variant"] }}
            [experiments.x]
            stream = "s"
            arm = "variant"
            control = "A"
            goal = "{goal}"
            {settings}
        """
        rows = [
            f"{START + place * every_s},{arm},{successes},{trials}\n"
            for place, arms in enumerate(periods)
            for arm, (successes, trials) in arms.items()
        ]
        path = tmp_path / "rows.csv"
        path.write_text("time,variant,value,trials\n" + "".join(rows))
        return Replay(parse_config(config), [path]).result()["experiments"]["x"][0]

    return replay


@pytest.mark.parametrize("situation", SITUATIONS, ids=lambda situation: situation.name)
def test_few_false_winners_are_left_standing(situation):
    outcome = simulate(situation, runs=200)
    assert outcome.standing <= 0.05 and outcome.invalid <= 0.01
    if situation.right:
        assert outcome.found >= situation.least_found


@pytest.mark.parametrize(("days", "trials"), [(1, 500_000), (6, 30_000), (30, 10_000)])
def test_a_winner_that_turns_worse_loses(replay, days, trials):
    later = {"A": (trials // 10, trials), "B": (trials * 9 // 100, trials)}
    found = replay([{"A": (1000, 10_000), "B": (1200, 10_000)}, *[later] * days])
    assert (found["verdict"], found["winner"], found["decided"]["winner"]) == ("winner", "A", "A")
    assert [old["winner"] for old in found["withdrawn"]] == ["B"]


@pytest.mark.parametrize("good_minutes", [1, 60, 300])
def test_a_canary_that_breaks_late_is_rolled_back_at_once(replay, good_minutes):
    good, broken = ({"A": (9500, 950_000), "B": (errors, 50_000)} for errors in (500, 5000))
    found = replay([*[good] * good_minutes, broken], f"{ANY}\nalpha = 0.01\nmargin = 0.25", "lower", every_s=60)
    assert (found["winner"], [old["verdict"] for old in found["withdrawn"]]) == ("A", ["equivalent"])


def test_a_canary_that_stays_broken_stays_rolled_back(replay):
    rng = np.random.default_rng(0)
    rates = [*[0.01] * 60, *rng.uniform(0.03, 0.3, 60)]
    minutes = [{"A": (rng.binomial(95_000, 0.01), 95_000), "B": (rng.binomial(5000, it), 5000)} for it in rates]
    found = replay(minutes, f"{ANY}\nalpha = 0.01\nmargin = 0.25", "lower", every_s=60)
    assert found["winner"] == "A" and found["decided"]["time"] <= START + 65 * 60


@pytest.mark.parametrize(("late_total", "winner"), [(2300, "B"), (2500, "B"), (2900, "C")])
def test_a_late_arm_is_compared_with_the_others_in_the_period_that_they_share(replay, late_total, winner):
    early = {"A": (5000, 50_000), "B": (5100, 50_000)}
    found = replay([early, {"A": (2000, 10_000), "B": (2600, 10_000), "C": (late_total, 10_000)}], ANY)
    arms = found["arms"]
    assert (found["winner"], arms["B"]["status"], arms["C"]["status"]) == (winner, "better", "better")
    assert arms[winner]["p_best"] > 0.9 and min(arms, key=lambda arm: arms[arm]["mean"]) == "A"
    assert arms["C"]["lift"]["median"] == approx(late_total / 2000 - 1, abs=0.001)


def test_no_figure_contradicts_the_verdict_after_a_ramp(replay):
    found = replay([{"A": (9500, 95_000), "B": (450, 5000)}, {"A": (10_000, 50_000), "B": (9000, 50_000)}], ANY)
    control, variant = found["arms"].values()
    assert (found["winner"], variant["status"]) == ("A", "worse")
    assert (variant["p_best"], variant["p_beats_control"], variant["weight"]) == approx((0, 0, 0.1), abs=1e-6)
    assert (variant["lift"]["median"], variant["mean"] / control["mean"]) == approx((-0.1, 0.9), abs=1e-3)
    assert control["expected_loss"] < 1e-6 < variant["expected_loss"]


def test_an_arm_whose_events_are_lost_for_a_while_breaks_a_split_that_is_checked(replay):
    both, one = {"A": (100, 1000), "B": (100, 1000)}, {"A": (100, 1000)}
    found = replay([*[both] * 10, one, one, *[both] * 10])
    assert (found["verdict"], found["split"]["status"]) == ("invalid", "mismatch")
