"""Alerts under a learned prior: fewer false pages among many small keys, and an outage pages no later."""

import numpy as np
import pandas as pd
import pytest

from tests.monitors.alerts.world import START, World, config
from updater.replay import Replay

ROUTES = [f"r{number}" for number in range(300)]
HIGH = 'above = 0.05; window = "1m"'
ERRORS = 'family = "bernoulli"; labels = ["service", "route"]; prior = {}'
BY_SERVICE = '{ learned_by = ["service"] }'


def pages(prior, alert, usual, outage, trials):
    """When each group first fires, after an hour at the `usual` rates and a minute of those of the `outage`."""
    world, rng = World(ERRORS.format(prior), alert), np.random.default_rng(0)
    keys = {"service": "api", "route": ROUTES}
    world.step(rng.binomial(360 * trials, usual, 300), trials=360 * trials, **keys)
    world.wait(1, seconds=3600)
    for rates in [usual] * 6 + [outage] * 5:
        world.step(rng.binomial(trials, rates, 300), trials=trials, **keys)
    firing = [notice for notice in world.notices if notice["state"] == "firing"]
    return {notice["labels"].get("route"): notice["time"] for notice in reversed(firing)}


@pytest.mark.parametrize(
    ("alert", "broken"), [(HIGH, 1), (HIGH, 300), (f"{HIGH}; by = []", 30), ("objective = 0.999", 1)]
)
def test_an_outage_pages_as_soon(alert, broken):
    outage = np.where(np.arange(300) < broken, 1, 0.0005)
    learned = pages('"learned"', alert, 0.0005, outage, 5)
    assert learned and learned == pages('"uniform"', alert, 0.0005, outage, 5)


@pytest.mark.parametrize(
    ("prior", "groups"),
    [('"learned"', ""), (BY_SERVICE, ""), (BY_SERVICE, '; by = ["route"]; where = { service = "api" }')],
)
def test_unlucky_healthy_keys_page_far_less(prior, groups):
    alert = f'above = 0.01; window = "1m"{groups}'
    assert 4 * len(pages(prior, alert, 0.008, 0.008, 2)) < len(pages('"uniform"', alert, 0.008, 0.008, 2))


@pytest.mark.parametrize(("alert", "level"), [("above = 100", 40), ("below = 20", 0)])
def test_a_rate_that_leaps_or_stops_pages_as_soon_also_after_a_crash(alert, level):
    def notices(prior):
        stream = f'family = "poisson"; per = "1m"; labels = ["route"]; prior = "{prior}"'
        world, rng = World(stream, f'{alert}; window = "1m"'), np.random.default_rng(1)
        for step in range(16):
            if step == 6:
                world.crash()
            counts = rng.poisson(10, 40)
            counts[0] = level if step > 7 else counts[0]
            world.step(counts, route=ROUTES[:40])
        return [(notice["labels"]["route"], notice["time"]) for notice in world.notices]

    (firing,) = notices("learned")
    assert [firing] == notices("jeffreys") and firing[0] == "r0"


def test_a_replay_judges_by_the_prior_of_the_time(tmp_path):
    """A prior from the whole file would hold that keys fail often, and the early unlucky ones would page."""
    rng = np.random.default_rng(2)
    step = np.repeat(np.arange(60), 300)
    values = rng.binomial(2, np.where(step < 40, 0.008, 0.5))
    rows = {"time": START + 10 * step, "service": "api", "route": ROUTES * 60, "value": values, "trials": 2}
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)

    def fired(prior):
        replay = Replay(config(ERRORS.format(prior), 'above = 0.01; window = "1m"'), [tmp_path / "rows.csv"])
        times = np.array([notice["time"] - START for notice in replay.alerts() if notice["state"] == "firing"])
        return np.count_nonzero((times > 140) & (times < 400)), len(replay.engine.alerts())

    (false, firing), (false_by_default, _) = fired('"learned"'), fired('"uniform"')
    assert 2 * false < false_by_default and firing == 300
