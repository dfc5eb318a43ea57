"""Guardrails on events that almost no user has."""

import numpy as np
import pytest

from tests.monitors.experiments.test_joins import REVENUE, STREAMS, TEST, result_of
from tests.support import engine
from updater.config import ConfigError, parse_config
from updater.inference.experiments.rarity import log_e_rarer_than


def config(metric='measure = "mean"', goal="lower", experiment=""):
    errors = f'[experiments.price.metrics.errors]\nstream = "errors"\ngoal = "{goal}"\nguardrail = 0.1\n{metric}'
    return f'{STREAMS}{TEST}primary = "revenue"\nmin_runtime = "0s"\n{experiment}\n{REVENUE}{errors}'


def shop(config, users=10_000, errors=(0, 0), reports=True):
    """So many users an arm, of whom so many have an error. B raises revenue by a fifth."""
    live = engine(config)
    user = np.arange(2 * users)
    live.observe_many("seen", user=user, variant=np.array(["A", "B"])[user % 2], country="DE")
    live.observe_many("orders", np.random.default_rng(0).gamma(4, 5, len(user)) * (1 + user % 2 / 5), user=user)
    if reports:
        live.observe_many("errors", user // 2 < np.array(errors)[user % 2], user=user)
    return live


def guardrail_of(live):
    return result_of(live)["metrics"]["errors"]["arms"]["B"]["guardrail"]


@pytest.mark.parametrize("experiment", ["", "effect = 0.05", 'look = "once"'])
@pytest.mark.parametrize("measure", ["mean", "any", "sum"])
@pytest.mark.parametrize("errors", [(0, 0), (0, 1), (2, 2), (3, 0)])
def test_a_gain_wins_when_almost_nobody_has_an_error(experiment, measure, errors):
    live = shop(config(f'measure = "{measure}"', experiment=experiment), 12_000, errors)
    (result,) = live.stop("price")
    assert result["winner"] == "B"
    assert [arm["affected"] for arm in result["metrics"]["errors"]["arms"].values()] == list(errors)


def test_the_reason_says_how_it_passed():
    said = "B passes the guardrail on errors (1 of 10,000 users had any, against 0 of 10,000 in A), as too rare"
    assert said in result_of(shop(config(), errors=(0, 1)))["reason"]


@pytest.mark.parametrize(
    ("users", "errors", "state"),
    [
        (4600, (0, 0), "undecided"),  # At one in 1,000, none in 4,600 has a chance above 1%.
        (5500, (0, 0), "passed"),
        (10_000, (10, 10), "undecided"),
        (50_000, (0, 5), "undecided"),  # They are rare, but point beyond the margin.
        (50_000, (0, 25), "breached"),  # So few are under one in 1,000 too.
        (10_000, (0, 100), "breached"),
    ],
)
def test_it_takes_enough_users_and_no_sign_of_harm(users, errors, state):
    live = shop(config(), users, errors)
    assert guardrail_of(live) == state
    assert result_of(live)["winner"] == {"undecided": None, "passed": "B", "breached": "A"}[state]


def test_a_mean_with_no_events_at_all_does_not_pass():
    assert guardrail_of(shop(config(), reports=False)) == "undecided"
    assert guardrail_of(shop(config('measure = "count"'), reports=False)) == "passed"


def test_errors_that_name_no_user_may_all_be_the_variants():
    live = shop(config('measure = "count"'), reports=False)
    live.observe_many("errors", np.ones(50, bool))
    assert guardrail_of(live) == "undecided"


def test_where_more_is_better_the_control_must_have_almost_nothing_to_lose():
    assert guardrail_of(shop(config(goal="higher"))) == "passed"
    assert guardrail_of(shop(config(goal="higher"), errors=(100, 0))) == "breached"


def test_negligible_sets_the_share_and_may_change_on_reload():
    live = shop(config("negligible = 0"))
    assert guardrail_of(live) == "undecided"
    live.reload(parse_config(config("")))
    assert guardrail_of(live) == "passed"
    assert guardrail_of(shop(config("negligible = 0.01"), errors=(40, 40))) == "passed"
    with pytest.raises(ConfigError, match="add guardrail"):
        parse_config(STREAMS + TEST + REVENUE + "negligible = 0.01")


def test_a_share_at_the_limit_is_seldom_called_rarer_however_often_one_looks():
    affected = np.random.default_rng(0).binomial(200, 0.001, (4000, 300)).cumsum(axis=1)
    log_e = log_e_rarer_than(0.001, affected, 200.0 * np.arange(1, 301))
    assert 0.02 < np.mean(log_e.max(axis=1) >= np.log(20)) < 0.05


@pytest.mark.parametrize("errors_come", [True, False])
def test_a_planned_test_does_not_end_between_the_loads_of_its_files(errors_come):
    live = engine(config('measure = "count"', experiment="effect = 0.05"))
    user = np.arange(20_000)

    def load(stream, **columns):
        size = len(columns["user"])
        live.request({"op": "ingest", "stream": stream, "columns": columns, "size": size, "more": True})
        live.request({"op": "ingest", "stream": stream})

    load("seen", user=user, variant=["A", "B"] * 10_000, country="DE")
    load("orders", user=user, value=np.random.default_rng(0).gamma(4, 5, len(user)) * (1 + user % 2 / 5))
    live.clock.now += 3000
    assert result_of(live)["reason"].startswith("The verdict waits up to an hour for the files")
    if errors_come:
        load("errors", user=user[1:400:2], value=True)
    else:
        live.clock.now += 600
    result = result_of(live)
    assert (result["winner"], result["ended"]) == ("A" if errors_come else "B", live.clock.now)
