import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from updater.cli.plan import command


def plan(*arguments):
    ran = CliRunner().invoke(command, [*map(str, arguments), "--json"])
    assert ran.exit_code == 0, ran.output
    return json.loads(ran.output)


def test_the_planned_size_has_the_power_and_the_average_of_a_random_walk():
    planned = plan("--mean", 10, "--sd", 30, "--effect", 0.05, "--per-day", 10_000)
    users, steps = planned["planned"]["each_arm"], 100
    z_at_the_end = np.log(1.05) / np.sqrt(2 * 9 / users)
    walks = np.random.default_rng(1).normal(z_at_the_end / steps, steps**-0.5, (40_000, steps)).cumsum(axis=1)
    crossed = np.maximum.accumulate(walks, axis=1) >= stats.norm.isf(0.045 / 4)
    assert crossed[:, -1].mean() == pytest.approx(0.8, abs=0.006)
    assert planned["average"]["each_arm"] == pytest.approx(users * (1 - crossed.mean()), rel=0.02)
    assert planned["planned"]["days"] == 2 * users / 10_000


def test_more_arms_need_more_users_in_each():
    two, five = (plan("--rate", 0.1, "--effect", 0.05, "--arms", arms)["planned"] for arms in (2, 5))
    assert five["total"] == 5 * five["each_arm"] > 5 * two["each_arm"]


@pytest.mark.parametrize(
    "arguments", ["", "--mean 3", "--rate 0.1 --sd 1", "s --rate 0.1", "--rate 10", "--mean 0 --sd 1", "--rate nan"]
)
def test_a_wrong_call_is_explained(arguments):
    assert CliRunner().invoke(command, [*arguments.split(), "--effect", "0.05"]).exit_code == 2


def test_a_live_stream_gives_its_own_figures(start):
    daemon = start('[streams.bought]\nfamily = "bernoulli"\n[streams.paid]\nfamily = "normal"')
    daemon.ask("observe", "bought", 100, trials=1000)
    daemon.ask("observe_many", "paid", [7, 10, 13])
    for stream, figures in {"bought": ["--rate", 0.1], "paid": ["--mean", 10, "--sd", 3]}.items():
        live = plan(stream, "--effect", 0.05, "--connect", daemon.serve)
        assert live["planned"] == plan(*figures, "--effect", 0.05)["planned"]
