"""A test's plan and its end, its segments, and tests of measurements."""

import numpy as np
import pytest
from scipy import stats

from tests.support import engine
from updater.config import parse_config
from updater_client.errors import RequestError

DAY = 86_400.0
NOW = 1_700_000_000.0
CONFIG = """
[streams.s]
family = "bernoulli"
labels = ["arm", "site"]
[experiments.e]
stream = "s"
arm = "arm"
control = "A"
goal = "higher"
"""


def send(to, a, b, trials=10_000, site="x", **fields):
    to.observe("s", a, trials=trials, arm="A", site=site, **fields)
    to.observe("s", b, trials=trials, arm="B", site=site, **fields)
    return to.experiment("e")[0]


def stop(live, **where):
    return live.request({"op": "stop", "name": "e", "where": where})


def test_a_plan_counts_down_and_ends_inconclusive_at_its_size():
    live = engine(CONFIG + "effect = 0.05")
    size = 3749 * 2 * 0.9 / 0.1  # trials an arm, from the information of this design
    for day in range(1, 7):
        send(live, 1000, 1000)
        live.clock.now += DAY
        (result,) = live.experiment("e")
        assert result["progress"] == pytest.approx(day * 10_000 / size, rel=1e-3)
        assert result["days_left"] == pytest.approx(size / 10_000 - day, abs=0.01)
        assert (result["verdict"], result["ended"]) == ("collecting", None)
    final = send(live, 1000, 1000)
    assert (final["verdict"], final["ended"], final["progress"]) == ("inconclusive", live.clock.now, 1)
    assert final["arms"]["B"]["safe_lift"] == pytest.approx({"lower": -0.036, "upper": 0.037}, abs=0.001)
    assert "between -3.59% and +3.73%" in final["reason"]
    assert send(live, 0, 9000) == final


def test_a_plan_decides_where_an_open_ended_test_cannot():
    planned, open_ended = (send(engine(CONFIG + plan), 6000, 6300, 60_000) for plan in ("effect = 0.05", ""))
    assert (planned["winner"], planned["ended"], open_ended["winner"]) == ("B", NOW, None)
    assert planned["arms"]["B"]["safe_lift"]["lower"] > 0


@pytest.mark.parametrize(("b", "early"), [(2000, None), (300, "A")])
def test_only_harm_is_reported_before_the_least_runtime(b, early):
    live = engine(CONFIG + 'effect = 0.05\nmin_runtime = "10m"')
    result = send(live, 1000, b)
    assert (result["winner"], result["ended"]) == (early, None)
    live.clock.now += 600
    (result,) = live.experiment("e")
    assert (result["winner"], result["ended"]) == (early or "B", NOW + 600)


def test_a_stopped_test_is_frozen_and_the_others_go_on():
    live = engine(CONFIG + 'each = ["site"]')
    send(live, 1000, 1010, site="x")
    send(live, 1000, 1010, site="y")
    (final,) = stop(live, site="x")
    assert (final["verdict"], final["ended"]) == ("inconclusive", NOW)
    send(live, 1000, 3000, site="x")
    send(live, 1000, 3000, site="y")
    assert live.experiment("e")[1]["winner"] == "B"
    live.reload(parse_config(CONFIG.replace("higher", "lower") + 'each = ["site"]'))
    assert live.experiment("e")[0] == final
    for where in ({"site": "z"}, {"arm": "A"}):
        with pytest.raises(RequestError):
            stop(live, **where)


def test_the_end_leaves_out_the_roll_out():
    live = engine(CONFIG + f"end = {NOW + DAY}")
    send(live, 1000, 1500)
    live.clock.now += 2 * DAY
    live.observe("s", 5000, trials=90_000, arm="B", site="x")
    (final,) = live.experiment("e")
    assert (final["winner"], final["ended"], final["arms"]["B"]["n"]) == ("B", NOW + DAY, 10_000)
    assert send(live, 1000, 0, time=NOW) == final


def test_history_that_comes_after_its_end_all_counts():
    live = engine(CONFIG + f"end = {NOW - DAY}")
    assert live.experiment("e")[0]["ended"] is None
    assert send(live, 1000, 1000, time=NOW - 3 * DAY)["verdict"] == "inconclusive"
    final = send(live, 1000, 1500, time=NOW - 2 * DAY)
    assert (final["winner"], final["ended"], final["arms"]["B"]["n"]) == ("B", NOW - DAY, 20_000)


@pytest.mark.parametrize("b", [1083, 1086, 3000])
def test_one_look_is_a_chi_squared_test_at_the_end(b):
    live = engine(CONFIG + 'look = "once"')
    assert send(live, 1000, b)["verdict"] == "collecting"
    p_value = stats.chi2_contingency([[1000, 9000], [b, 10_000 - b]], correction=False).pvalue
    assert stop(live)[0]["verdict"] == ("winner" if p_value < 0.05 else "inconclusive")


def test_segments_have_their_own_lifts_and_split_and_decide_nothing():
    live = engine(CONFIG + 'segments = ["site"]')
    send(live, 1000, 1400, site="x")
    send(live, 1400, 1000, site="y")
    live.observe("s", 0, trials=100, arm="A", site="z")
    result = send(live, 1, 1, trials=10, site="z")
    sites = result["segments"]["site"]
    assert [site["arms"]["B"]["status"] for site in sites.values()] == ["better", "worse", "undecided"]
    assert [site["split"]["status"] for site in sites.values()] == ["ok", "ok", "mismatch"]
    assert result["verdict"] == "collecting"
    alone = send(engine(CONFIG + f"alpha = {0.05 / 3}"), 1000, 1400)
    assert sites["x"]["arms"]["B"]["safe_lift"] == pytest.approx(alone["arms"]["B"]["safe_lift"])


def test_measurements_are_compared_by_their_means():
    rng = np.random.default_rng(0)
    live = engine(CONFIG.replace("bernoulli", "normal").replace("higher", "lower"))
    values = {"A": rng.normal(200, 30, 2000), "B": rng.normal(190, 30, 2000), "C": rng.normal(200, 30, 2000)}
    for arm, own in values.items():
        live.observe_many("s", own, arm=arm, site="x")
    (result,) = live.experiment("e")
    assert result["winner"] == "B"
    assert [arm["mean"] for arm in result["arms"].values()] == pytest.approx([own.mean() for own in values.values()])
    p_value = stats.ttest_ind(values["C"], values["A"], alternative="greater").pvalue
    assert result["arms"]["C"]["p_beats_control"] == pytest.approx(p_value, abs=0.002)
    assert result["arms"]["A"]["expected_loss"] == pytest.approx(values["A"].mean() - values["B"].mean(), rel=1e-3)


@pytest.mark.parametrize(("shift", "winners"), [(0, 0), (20, 40)])
def test_measurements_that_come_in_bursts_name_only_real_winners(shift, winners):
    rng = np.random.default_rng(0)
    live = engine(CONFIG.replace("bernoulli", "normal") + 'each = ["site"]')
    site, hour, arm = np.indices((40, 48, 2)).reshape(3, -1).repeat(50, axis=1)
    level = rng.normal(200, 10, (40, 48, 2))  # Each arm's machines have good and bad hours.
    values = rng.normal(level[site, hour, arm] + shift * arm, 20)
    live.observe_many("s", values, arm=np.array(["A", "B"])[arm], site=site, time=NOW - 3600 * hour)
    assert sum(result["verdict"] == "winner" for result in live.experiment("e")) == winners
