"""Why an alert is or is not firing, and every kind of alert in a real daemon."""

import json
import pickle

import numpy as np
import pytest
from scipy import stats

from tests.monitors.alerts.world import START, World, config
from tests.support import wait_for
from tests.web.calls import MARKUP, call, get
from updater.config import ConfigError
from updater_client.errors import RequestError

SHARES = 'family = "bernoulli"; labels = ["host"]'
RATES = 'family = "poisson"; per = "1s"; labels = ["host"]'
HIGH = 'above = 0.05; window = "5m"'


def states(world, **arguments):
    return [(group["labels"]["host"], group["state"]) for group in world.engine.explain("a", **arguments)["groups"]]


def test_each_reason_for_a_threshold_with_the_nearest_to_firing_first():
    world = World(SHARES, f'{HIGH}; for = "1m"')
    world.run([90] * 8, trials=100, host="broken")
    world.step([0, 4, 1, 50], trials=[100, 100, 10, 100], host=["well", "near", "thin", "breaking"])
    found = world.engine.explain("a")
    assert (
        found["rule"] == "It fires when s is above 5% over the last 5m, with a probability of 99%, and has been for 1m."
    )
    assert (found["kind"], found["matched"], found["firing"]) == ("threshold", 5, 1)
    assert states(world) == [
        ("broken", "firing"),
        ("breaking", "pending"),
        ("thin", "unsure"),
        ("near", "ok"),
        ("well", "ok"),
    ]
    _, breaking, thin, near, _ = found["groups"]
    assert breaking["reason"].endswith("it fires if it stays so for another 55s.")
    assert thin["probability"] == pytest.approx(stats.beta(2, 10).sf(0.05))
    assert thin["reason"].endswith("the probability is 89.8%, and must be 99%.")
    assert near["reason"] == "It is not above 5%, at about 4%."


@pytest.mark.parametrize(
    ("stream", "alert", "bad"),
    [
        (SHARES, HIGH, 6000),
        (SHARES, "objective = 0.999", 600),
        (SHARES, 'change = "up"', 600),
        (SHARES, "spike = true", 600),
        (SHARES, 'absent = "1m"', None),
        (RATES, 'below = 0.5; half_life = "1m"', None),
        (RATES, "change = true", 600),
        (RATES, "spike = true", 600),
        ('family = "histogram"; labels = ["host"]', 'quantile = 0.9; above = 100; window = "1m"', 600),
        ('family = "categorical"; categories = ["10", "600"]; labels = ["host"]', "change = true", 600),
    ],
)
def test_every_kind_agrees_with_its_notices_and_changes_nothing(stream, alert, bad):
    world = World(stream, alert)
    fields = {"trials": 10_000} if stream == SHARES else {"count": 50} if "categ" in stream else {}
    assert world.engine.explain("a")["groups"] == []
    seen = []
    for value in [10] * 35 + [bad] * 12:
        world.step(value, host="a", **fields)
        found = world.engine.explain("a")
        json.dumps(found, allow_nan=False)
        (group,) = found["groups"]
        assert (group["state"] == "firing") == bool(world.engine.alerts()) == bool(found["firing"])
        seen.append(group["state"])
    assert (seen[34], seen[-1]) == ("ok", "firing")
    before = pickle.dumps(world.alert.save())
    list(world.alert.explain(world.now + 3600, {}, 10))
    assert pickle.dumps(world.alert.save()) == before


@pytest.mark.parametrize(
    "alert", ['above = 0.05; half_life = "10m"', "objective = 0.999", "change = true", 'absent = "1m"']
)
def test_history_is_named_as_the_reason(alert):
    world = World(SHARES, alert)
    world.step([10] * 40 + [900] * 20, trials=1000, host="a", time=START - 7200 + 10 * np.arange(60))
    world.wait(1)
    assert states(world) == [("a", "history")]


def test_the_level_that_is_said_to_be_a_spike_is_the_least_that_fires():
    fired = []
    for short_by in (0, 1):
        world = World('family = "poisson"', "spike = true")
        world.run([1, 2, 0, 1] * 10)
        world.wait(1)
        (group,) = world.engine.explain("a")["groups"]
        world.run([group["limit"] - short_by, 1])
        fired.append(world.states)
    assert fired == [["firing"], []]


def test_many_groups_are_gone_through_in_slices_and_few_are_returned():
    world = World(SHARES, HIGH)
    failures = np.zeros(20_000)
    failures[[7, 19_000]] = 4, 90
    world.step(failures, trials=100, host=np.arange(20_000))
    found = world.engine.explain("a")
    assert (found["matched"], len(found["groups"])) == (20_000, 100)
    assert states(world, limit=2) == [("19000", "firing"), ("7", "ok")]
    assert states(world, where={"host": [7, "nobody"]}) == [("7", "ok")]
    assert len(list(world.alert.explain(world.now, {}, 1))) >= 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "b"}, "unknown alert 'b'"),
        ({"name": "a", "where": {"hots": "a"}}, "did you mean 'host'"),
        ({"name": "a", "where": {"host": "a"}}, "the labels in `by`"),
        ({"name": "a", "limit": 1001}, "<= 1000"),
    ],
)
def test_a_wrong_request_is_refused_in_words(arguments, message):
    with pytest.raises(RequestError, match=message):
        World(SHARES, f"{HIGH}; by = []").engine.explain(**arguments)


@pytest.mark.parametrize(
    ("stream", "alert", "message"),
    [
        (SHARES, 'spike = true; absent = "1m"', "just one thing"),
        (SHARES, 'change = "sideways"', "unknown choice 'sideways'"),
        (SHARES, "objective = 99.9", "write 99.9% as 0.999"),
        (SHARES, "objective = 0.001", "should succeed"),
        (SHARES, 'objective = 0.99; window = "1h"', "has its own"),
        (SHARES, f'{HIGH}; period = "7d"', "needs objective"),
        (SHARES, 'spike = true; for = "1m"', "a single step"),
        (RATES, "objective = 0.99", "counts failures"),
        (f'{SHARES}; expire = "1m"', 'absent = "2m"', "longer than absent"),
        ('family = "categorical"; categories = ["a", "b"]', 'change = "up"', "category is missing"),
    ],
)
def test_a_mistake_in_the_settings_is_named(stream, alert, message):
    with pytest.raises(ConfigError, match=message):
        config(stream, alert)


KINDS = {"quiet": 'absent = "1s"', "budget": "objective = 0.999", "spiked": "spike = true", "rose": 'change = "up"'}
DAEMON = '[streams.errors]\nfamily = "bernoulli"\nlabels = ["host"]\n' + "".join(
    f'[alerts.{name}]\nstream = "errors"\nstep = "1s"\n{setting}\n' for name, setting in KINDS.items()
)


def test_every_kind_fires_in_a_daemon_outlives_a_kill_and_is_shown_everywhere(start):
    daemon = start(DAEMON, http=True)
    with daemon.client() as client:
        times = client.status()["time"] - 60 + np.arange(60)
        client.observe_many("errors", [1] * 50 + [500] * 10, trials=1000, host=MARKUP, time=times)
        wait_for(lambda: len(client.alerts()) == len(KINDS))
        firing = client.alerts()
    daemon.kill()
    daemon.start()
    daemon.reload(DAEMON)
    assert daemon.ask("alerts") == firing == get(daemon, "/api/alerts")

    metrics = call(daemon, "/metrics").body.decode()
    shown = daemon.command("show").stdout
    assert get(daemon, "/api/views/overview")["firing_count"] == len(KINDS)
    for name in KINDS:
        assert f'updater_alerts_firing{{alert="{name}"}} 1' in metrics
        assert f"{name} is firing" in shown
        (group,) = get(daemon, f"/api/alerts/{name}/explain", where=f"host={MARKUP}", limit=1)["groups"]
        assert group["state"] == "firing"
    assert call(daemon, "/api/alerts/nothing/explain").status == 404
    explained = daemon.command("explain", "budget").stdout
    assert "Its burn rate is 84.2 over 5m" in explained
    assert MARKUP in explained
    assert daemon.command("explain", "nothing").returncode == 2
