"""Short forms of `python -m benchmarks.simulate_experiments` and `benchmarks.simulate_users`."""

import numpy as np
import pytest

from benchmarks.simulate_experiments import SETTINGS, simulate
from benchmarks.simulate_users import SHOPS, false_winners, traffic

QUICK = [
    "A/A at 10.0%",
    "A/A at 99.9%, split 99/1",
    "A/A, ramp",
    "A/A, four variants",
    "A/A, Thompson",
    "A/A, five users an hour",
    "A/A, repeated and late-converting users, ramp",
    "A/A counts, variance 5×, many",
    "A/A counts, variance 10×, one",
    "A/A counts, variance 1,000×, one record a period, split",
    "A/A counts with `per`",
]


def setting(name):
    return next(it for it in SETTINGS if it.name.startswith(name))


@pytest.mark.parametrize("name", QUICK)
def test_false_winners_are_rare(name):
    outcome = simulate(setting(name), runs=100 if "users," in name else 200, looks=140)
    assert outcome.wrong <= 0.05 and outcome.invalid <= 0.01


def test_a_true_lift_stays_inside_safe_lift_and_is_found_in_time():
    canary = setting("99% base")
    outcome = simulate(canary, runs=300, looks=250)
    assert outcome.wrong <= 0.05 and outcome.trials <= canary.most_trials


@pytest.mark.parametrize("shop", SHOPS, ids=lambda shop: shop.name)
def test_equal_arms_with_metrics_name_no_winner(shop):
    """Too few runs to measure a rate, but a bias from a ramp, a delay or the tails would show in most of them."""
    assert false_winners(shop, planned=True, runs=3) == false_winners(shop, planned=False, runs=3) == 0


def test_a_planned_test_needs_little_traffic_and_names_few_false_winners():
    users, named = traffic(0.05, "effect = 0.05", runs=500, looks=140)
    assert users.mean() <= 50_000
    assert np.quantile(users, 0.8) <= 66_000
    assert named.mean() == pytest.approx(0.8, abs=0.04)
    assert traffic(0, "effect = 0.05", runs=500, looks=140)[1].mean() <= 0.05
