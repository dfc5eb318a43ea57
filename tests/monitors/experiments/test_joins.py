"""Experiments that join exposures with other streams by user."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import stats

from tests.support import Daemon, engine
from updater.cluster.folding import merged
from updater.config import ConfigError, parse_config
from updater.ingest.columns import Columns
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Pipeline
from updater.inputs.files.source import FileError
from updater.replay import Replay

HOUR, DAY = 3600.0, 86_400.0
NOW = 1_700_000_000.0
STREAMS = """
[streams.seen]
family = "poisson"
per = "1m"
labels = ["variant", "country"]
[streams.orders]
family = "normal"
[streams.errors]
family = "bernoulli"
"""
TEST = """
[experiments.price]
stream = "seen"
unit = "user"
arm = "variant"
control = "A"
"""
REVENUE = '[experiments.price.metrics.revenue]\nstream = "orders"\ngoal = "higher"\n'
ERRORS = '[experiments.price.metrics.errors]\nstream = "errors"\ngoal = "lower"\nmeasure = "mean"\nguardrail = 0.1\n'
GUARDED = STREAMS + TEST + 'primary = "revenue"\n' + REVENUE + ERRORS
MANY = (
    STREAMS
    + TEST
    + """primary = "revenue"
segments = ["country"]
[experiments.price.metrics]
revenue = { stream = "orders", goal = "higher", cap = 60, before = "2d" }
bought = { stream = "orders", goal = "higher", measure = "any", within = "1d" }
orders = { stream = "orders", goal = "higher", measure = "count" }
basket = { stream = "orders", goal = "higher", measure = "mean" }
"""
)


def shop(seed=0, users=600):
    """Exposures and orders over ten days. Users return, and a few of them to the other arm."""
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=2 * users)
    arm = (user + (rng.random(len(user)) < 0.03)) % 2
    seen = {
        "user": user,
        "variant": np.array(["A", "B"])[arm],
        "country": np.array(["DE", "FR", "US"])[user % 3],
        "time": NOW - rng.uniform(0, 10 * DAY, len(user)),
    }
    size = 3 * users
    orders = {
        "user": rng.integers(users + 50, size=size),
        "value": rng.lognormal(3, 1, size).round(2),
        "time": NOW - rng.uniform(0, 10 * DAY, size),
    }
    return seen, orders


def by_hand(seen, orders, country=None):
    """For each arm, a row for each user: capped revenue, whether they bought within a day, orders and revenue."""
    arms = {"A": [], "B": []}
    for user in set(seen["user"]):
        first = min(np.flatnonzero(seen["user"] == user), key=seen["time"].__getitem__)
        delay = orders["time"] - seen["time"][first]
        own = (orders["user"] == user) & (delay >= -60)
        total = orders["value"][own].sum()
        if country in (None, seen["country"][first]):
            arms[seen["variant"][first]].append([min(total, 60), (own & (delay <= DAY)).any(), own.sum(), total])
    return {arm: np.array(rows) for arm, rows in arms.items()}


def pieces(seen, orders, seed):
    rng = np.random.default_rng(seed)
    found = [
        (stream, {name: column[rows] for name, column in columns.items()})
        for stream, columns in (("seen", seen), ("orders", orders))
        for rows in np.array_split(rng.permutation(len(columns["user"])), 8)
    ]
    return [found[place] for place in rng.permutation(len(found))]


def assert_right(result, seen, orders):
    for arm, rows in by_hand(seen, orders).items():
        found = {name: metric["arms"][arm] for name, metric in result["metrics"].items()}
        assert {figures["n"] for figures in found.values()} == {len(rows)}
        totals = [found[name]["total"] for name in ("revenue", "bought", "orders", "basket")]
        assert totals == pytest.approx(rows.sum(axis=0))
        assert found["basket"]["mean"] == pytest.approx(rows[:, 3].sum() / rows[:, 2].sum())
    assert result["arms"] == result["metrics"]["revenue"]["arms"]


def send(to, users=4000, lift=0.0, error_rates=(0.2, 0.2), seed=0):
    rng = np.random.default_rng(seed)
    user = seed * 10**6 + np.arange(users)
    to.observe_many("seen", user=user, variant=np.array(["A", "B"])[user % 2], country="DE")
    to.observe_many("orders", rng.gamma(4, 5, users) * (1 + lift * (user % 2)), user=user)
    user = user.repeat(10)
    to.observe_many("errors", rng.random(len(user)) < np.array(error_rates)[user % 2], user=user)
    to.flush()


def result_of(source, name="price"):
    (result,) = source.experiment(name)
    return result


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_arrival_changes_no_total(seed):
    seen, orders = shop()
    live = engine(MANY)
    for stream, columns in pieces(seen, orders, seed):
        live.observe_many(stream, **columns)
        live.clock.now += 9 * HOUR
    result = result_of(live)
    assert_right(result, seen, orders)
    in_both = set(seen["user"][seen["variant"] == "A"]) & set(seen["user"][seen["variant"] == "B"])
    assert result["users_in_two_arms"] == len(in_both)
    for arm, rows in by_hand(seen, orders, "FR").items():
        figures = result["segments"]["country"]["FR"]["arms"][arm]
        assert (figures["n"], figures["total"]) == pytest.approx((len(rows), rows[:, 0].sum()))


def test_each_event_counts_once_across_kills_and_reloads(tmp_path):
    seen, orders = shop()
    with Daemon(tmp_path, MANY) as daemon:
        for step, (stream, columns) in enumerate(pieces(seen, orders, 0)):
            with daemon.client() as client:
                client.observe_many(stream, **columns)
                client.flush()
            if step in (4, 8):
                daemon.kill() if step == 8 else daemon.stop()
                daemon.start()
            if step == 6:
                assert daemon.reload(MANY.replace("segments", "alpha = 0.01\nsegments")) is None
        (result,) = daemon.ask("experiment", "price")
        assert_right(result, seen, orders)
        (final,) = daemon.ask("request", {"op": "stop", "name": "price"})
        daemon.kill()
        assert daemon.start().ask("experiment", "price") == [final]


def files_of(folder, **tables):
    for name, columns in tables.items():
        rows = [columns, *zip(*columns.values(), strict=True)]
        (folder / f"{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return [folder / f"{name}.csv" for name in tables]


def test_a_replay_takes_exposures_and_orders_together(tmp_path):
    seen, orders = shop()
    paths = files_of(tmp_path, orders=orders, seen=seen)
    assert_right(result_of(Replay(parse_config(MANY), paths, ["seen", "orders"]).engine), seen, orders)


def test_one_row_for_each_user_looked_at_once_agrees_with_a_t_test(tmp_path):
    rng = np.random.default_rng(1)
    user = np.arange(6000)
    spent = rng.gamma(4, 5, len(user)) * (1 + 0.04 * (user % 2))
    table = {"id": user, "variant": np.array(["A", "B"])[user % 2], "country": ["DE"] * len(user), "spent": spent}
    streams = STREAMS.replace('"normal"', '"normal"\nfields = { value = "spent" }')
    config = parse_config(streams + TEST.replace('"user"', '"id"') + 'look = "once"\n' + REVENUE)
    result = result_of(Replay(config, files_of(tmp_path, users=table), ["seen", "orders"]).engine)
    reference = stats.ttest_ind(spent[1::2], spent[::2], equal_var=False)
    assert (result["winner"], result["ended"] is None) == ("B", False)
    variant = result["arms"]["B"]
    assert stats.norm.ppf(variant["p_beats_control"]) == pytest.approx(reference.statistic, rel=0.01)
    assert variant["p_best"] == pytest.approx(variant["p_beats_control"], abs=1e-4)
    ends = np.array(reference.confidence_interval()) / spent[::2].mean()
    assert list(variant["safe_lift"].values()) == pytest.approx(ends, abs=0.002)


def test_a_winner_waits_for_a_week_and_for_its_guardrail():
    live = engine(GUARDED)
    send(live, users=400, lift=0.5)
    assert "has not passed the guardrail on errors" in result_of(live)["reason"]
    send(live, lift=0.5, seed=1)
    result = result_of(live)
    assert (result["verdict"], result["metrics"]["errors"]["arms"]["B"]["guardrail"]) == ("collecting", "passed")
    assert "`min_runtime` of 7d" in result["reason"]
    live.clock.now += 7 * DAY - 60
    assert result_of(live)["winner"] is None
    live.clock.now += 60
    assert result_of(live)["winner"] == "B"


def test_a_breach_overrules_a_gain_at_once():
    live = engine(GUARDED)
    send(live, lift=0.5, error_rates=(0.2, 0.3))
    result = result_of(live)
    assert (result["winner"], result["arms"]["B"]["status"]) == ("A", "worse")
    assert result["reason"] == "A wins, since B breaches the guardrail on errors."
    assert result["arms"]["B"]["lift"]["lower"] > 0.4


@pytest.mark.parametrize("setting", ['before = "14d"', 'covariate = "usual"'])
def test_a_covariate_narrows_the_interval_by_its_correlation(setting):
    rng = np.random.default_rng(0)
    user = np.arange(4000)
    usual = rng.normal(100, 8, len(user))
    live = engine(STREAMS + TEST + REVENUE + setting + (TEST + REVENUE).replace("price", "plain"))
    live.observe_many("orders", usual, user=user, time=NOW - DAY)
    live.observe_many("seen", user=user, variant=np.array(["A", "B"])[user % 2], country="DE", usual=usual)
    live.observe_many("orders", usual + rng.normal(0, 6, len(user)), user=user)
    adjusted, plain = (result_of(live, name)["arms"]["B"]["lift"] for name in ("price", "plain"))
    assert (adjusted["upper"] - adjusted["lower"]) / (plain["upper"] - plain["lower"]) == pytest.approx(0.6, abs=0.03)


def test_an_event_without_a_user_counts_in_its_stream_and_is_reported():
    live = engine(STREAMS + TEST + REVENUE)
    assert "no events yet" in result_of(live)["reason"]
    live.observe("seen", user=17, variant="A", country="DE")
    live.observe("orders", 5, user="17")
    live.observe("orders", 7)
    result = result_of(live)
    assert (result["arms"]["A"]["total"], result["events_without_unit"]) == (5, 1)
    assert live.summary("orders")[0]["n"] == 2


def test_a_ramp_with_a_moving_base_fakes_no_lift():
    rng = np.random.default_rng(0)
    live = engine(STREAMS + TEST + 'split = "any"\nmin_runtime = "0s"\n' + REVENUE)
    for step in range(300):
        share, base = (0.1, 10) if step < 150 else (0.5, 20)
        user = step * 100 + np.arange(100)
        live.observe_many("seen", user=user, variant=np.where(rng.random(100) < share, "B", "A"), country="DE")
        live.observe_many("orders", rng.normal(base, 3, 100), user=user)
        live.clock.now += 600
    result = result_of(live)
    assert (result["verdict"], result["adjusted"], result["withdrawn"]) == ("collecting", True, [])
    assert abs(result["arms"]["B"]["lift"]["median"]) < 0.01


def test_metrics_cannot_change_under_their_data_but_a_guardrail_can():
    live = engine(GUARDED)
    send(live, error_rates=(0.2, 0.3))
    with pytest.raises(ConfigError, match="another set of metrics"):
        live.reload(parse_config(GUARDED + 'within = "1d"'))
    live.reload(parse_config(GUARDED.replace("0.1", "0.9")))
    assert result_of(live)["metrics"]["errors"]["arms"]["B"]["guardrail"] == "passed"
    assert result_of(live)["winner"] is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (TEST + REVENUE.replace('"orders"', '"order"'), "metrics.revenue: .*'orders'"),
        (TEST + ERRORS, "a guardrail needs another metric as primary"),
        (TEST + REVENUE + ERRORS, "primary is missing: .* revenue, errors"),
        (TEST.replace('unit = "user"', "") + REVENUE, "unit is missing"),
        (TEST, "need a metric"),
        (TEST + REVENUE + "caps = 5", "metrics.revenue: .*'cap'"),
        (TEST + REVENUE + 'where = { shop = "x" }', "metrics.revenue: .*shop"),
        (TEST + "start = 2024-02-01\nend = 2024-01-01\n" + REVENUE, "end is not after start"),
        (TEST + "power = 0.9\n" + REVENUE, "power needs effect"),
    ],
)
def test_a_wrong_config_says_what_to_do(config, message):
    with pytest.raises(ConfigError, match=message):
        parse_config(STREAMS + config)


@pytest.mark.parametrize("undated", ["seen", "orders"])
def test_every_order_counts_if_either_file_has_no_times(tmp_path, undated):
    tables = dict(zip(("seen", "orders"), shop(), strict=True))
    del tables[undated]["time"]
    replay = Replay(parse_config(STREAMS + TEST + REVENUE), files_of(tmp_path, **tables), ["seen", "orders"])
    expected = tables["orders"]["value"][np.isin(tables["orders"]["user"], tables["seen"]["user"])].sum()
    assert sum(arm["total"] for arm in result_of(replay.engine)["arms"].values()) == pytest.approx(expected)


def test_files_are_loaded_into_a_daemon_in_any_order(tmp_path):
    seen, orders = shop()
    with Daemon(tmp_path, MANY) as daemon:
        for path in files_of(tmp_path, orders=orders, seen=seen):
            assert daemon.command("load", path, "--stream", path.stem).returncode == 0
        assert_right(*daemon.ask("experiment", "price"), seen, orders)


def test_the_parts_that_a_worker_merges_keep_their_users():
    seen, orders = shop()
    live = engine(MANY)
    state = live.node.state
    pipeline = Pipeline(state.plans)
    parts = [
        pipeline.digest(state.plans[stream], Columns(len(columns["user"]), columns, NOW), NOW)[0]
        for stream, columns in pieces(seen, orders, 0)
    ]
    delta = Delta(time=NOW, streams=merged(state.plans, parts))
    state.replay(delta)
    assert len(delta.streams) == 2
    assert_right(result_of(live), seen, orders)


def test_an_order_waits_for_a_week_and_no_longer():
    live = engine(STREAMS + TEST + REVENUE)
    live.observe_many("orders", [5, 7], user=["soon", "late"])
    for user in ("soon", "late"):
        live.flush()
        live.clock.now += 6.9 * DAY
        live.observe("orders", 1, user="other")
        live.flush()
        live.observe("seen", user=user, variant="A", country="DE", time=NOW)
    assert result_of(live)["arms"]["A"]["total"] == 5


@pytest.mark.parametrize("name", ["{}", "user-{:031}", "é{}", "{:0100}", " {}"])
def test_an_id_is_the_same_user_in_a_csv_in_parquet_and_from_a_client(tmp_path, name):
    user = np.arange(3000)
    names = [name.format(number) for number in user.tolist()]
    seen = {"user": [*names[:-1], ""], "variant": np.array(["A", "B"])[user % 2], "country": ["DE"] * len(user)}
    names = [name.strip() for name in names]
    orders = pa.table({"user": user if name == "{}" else names, "value": user % 2 + 1.0})
    parquet.write_table(orders, tmp_path / "orders.parquet")
    paths = [*files_of(tmp_path, seen=seen), tmp_path / "orders.parquet"]
    replay = Replay(parse_config(STREAMS + TEST + REVENUE), paths, ["seen", "orders"])
    replay.engine.observe_many("orders", np.full(len(user), 10.0), user=names)
    result = result_of(replay.engine)
    assert [arm["total"] for arm in result["arms"].values()] == [1500 * 11, 1499 * 12]
    assert result["events_without_unit"] == 1


def test_plain_ids_are_loaded_and_replayed_beside_others(tmp_path):
    def exposures(first, name):
        users = [name.format(number) for number in range(first, first + 2000)]
        return {"user": users, "variant": ["A", "B"] * 1000, "country": ["DE"] * 2000, "time": [NOW] * 2000}

    paths = files_of(tmp_path, one=exposures(0, "{}"), two=exposures(1000, "{}"), three=exposures(0, "é{}"))
    config = STREAMS + TEST + REVENUE
    assert result_of(Replay(parse_config(config), paths, ["seen"]).engine)["arms"]["A"]["n"] == 2500
    with Daemon(tmp_path, config) as daemon:
        assert daemon.command("load", *paths, "--stream", "seen").returncode == 0
        assert daemon.ask("experiment", "price")[0]["arms"]["A"]["n"] == 2500


def test_files_with_the_same_columns_feed_the_streams_that_they_are_named_after(tmp_path):
    seen, orders = shop()
    errors = orders | {"value": np.ones(len(orders["user"]), int)}
    paths = files_of(tmp_path, exposures=seen, orders_2026=orders, errors=errors)
    replay = Replay(parse_config(MANY + ERRORS), paths)
    assert_right(result_of(replay.engine), seen, orders)
    assert (replay.outcome.rejected, replay.outcome.notes()) == (0, [])
    config = parse_config(GUARDED)
    assert Replay(config, paths).outcome.streams["errors"].accepted == len(errors["user"])
    with pytest.raises(FileError, match="could be that of stream 'errors' or 'orders'; put the stream's name"):
        Replay(config, files_of(tmp_path, seen=seen, sales=orders))
    with pytest.raises(FileError, match=r"stream 'errors' .* add --stream orders --stream seen"):
        Replay(config, paths[:2])


def test_a_file_that_names_no_user_is_pointed_out(tmp_path):
    seen, orders = shop()
    orders["user_id"] = orders.pop("user")
    replay = Replay(parse_config(MANY), files_of(tmp_path, seen=seen, orders=orders), ["seen", "orders"])
    assert 'set fields = { user = "NAME" }' in replay.outcome.notes()[0]


def test_the_send_command_takes_an_exposure_without_a_value_and_keeps_an_id_as_text(tmp_path):
    with Daemon(tmp_path, STREAMS + TEST + REVENUE) as daemon:
        assert daemon.command("send", "seen", "user=007", "variant=A", "country=DE").returncode == 0
        with daemon.client() as client:
            client.observe_many("orders", [5, 100], user=["007", "7"])
        assert daemon.ask("experiment", "price")[0]["arms"]["A"]["total"] == 5
