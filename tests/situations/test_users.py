"""Verdicts when users come back, bought before, share tests, or are logged more than once."""

import numpy as np
import pytest

from tests.support import engine, wait_for
from updater.config import parse_config
from updater.replay import Replay

DAY = 86_400
TEST = '[experiments.x]\nstream = "s"\narm = "variant"\ncontrol = "A"\ngoal = "higher"\n'
STREAM = '[streams.s]\nfamily = "bernoulli"\nlabels = ["variant"]\n'
USERS = STREAM + 'unit = "user"\n'


@pytest.fixture
def replayed(tmp_path):
    def result(config, text):
        (tmp_path / "events.csv").write_text(text)
        return Replay(parse_config(config), [tmp_path / "events.csv"]).engine.experiment("x")[0]

    return result


def counts(result):
    return {name: (arm["total"], arm["n"]) for name, arm in result["arms"].items() if arm["n"]}


def test_a_returning_user_is_enrolled_once_whatever_convert_within_is(replayed):
    rows = "".join(f"2026-01-0{day},u1,{arm},0\n" for day, arm in zip((1, 3, 5, 7), "AABA", strict=True))
    result = replayed(USERS + 'convert_within = "1d"\n' + TEST, "time,user,variant,value\n" + rows)
    assert (counts(result), result["users_in_two_arms"]) == ({"A": (0, 1)}, 1)


def test_a_purchase_before_the_exposure_is_no_conversion(replayed):
    result = replayed(USERS + TEST, "time,user,variant,value\n2026-01-01,u1,,1\n2026-01-25,u1,B,0\n2026-01-25,u2,A,0\n")
    assert (counts(result), result["early_conversions"]) == ({"A": (0, 1), "B": (0, 1)}, 1)
    assert "before the exposure" in result["reason"]


def test_a_purchase_that_names_no_test_counts_in_the_one_that_lists_the_empty_text(replayed):
    config = USERS + 'fields = { value = "event" }\nsuccess = ["purchase"]\nwhere = { test = ["price", ""] }\n'
    rows = ["seen,u1,banner,B", "seen,u1,price,A", "seen,u2,banner,A", "seen,u2,price,B", "purchase,u2,,"]
    text = "time,event,user,test,variant\n" + "".join(f"178000000{second},{row}\n" for second, row in enumerate(rows))
    assert counts(replayed(config + TEST, text)) == {"A": (0, 1), "B": (1, 1)}


@pytest.mark.parametrize("seed", range(6))
def test_any_order_and_batching_of_shared_users_gives_the_plain_join(seed):
    """Each user keeps to one arm in each of three tests, comes back, and buys at any time."""
    rng = np.random.default_rng(seed)
    own = engine(
        USERS.replace('["variant"]', '["test", "variant"]') + 'convert_within = "2d"\n' + TEST + 'each = ["test"]'
    )
    began = own.clock.now - 20 * DAY
    arm_of = rng.integers(2, size=(50, 3))
    seen = [(began + rng.uniform(0, 19 * DAY), rng.integers(50), rng.integers(3)) for _ in range(300)]
    bought = [(began + rng.uniform(0, 19 * DAY), rng.integers(50)) for _ in range(200)]
    events = [(False, time, user, f"t{test}", "AB"[arm_of[user, test]]) for time, user, test in sorted(seen)]
    for time, user in bought:  # Purchases arrive at any point, before or after the exposures that they belong to.
        events.insert(rng.integers(len(events)), (True, time, user, None, None))
    for batch in np.array_split(np.array(events, object), [1, 7, 100][seed % 3]):
        value, time, user, test, variant = batch.T.tolist()
        own.observe_many("s", value, time=time, user=user, test=test, variant=variant)

    first = {(user, test): time for time, user, test in sorted(seen, reverse=True)}
    for test, result in enumerate(own.experiment("x")):
        expected = {"A": [0, 0], "B": [0, 0]}
        early = 0
        for user, time in [(user, time) for (user, its), time in first.items() if its == test]:
            delays = [at - time for at, who in bought if who == user]
            expected["AB"[arm_of[user, test]]][0] += any(-60 <= delay <= 2 * DAY for delay in delays)
            expected["AB"[arm_of[user, test]]][1] += 1
            early += any(delay < -60 for delay in delays)
        assert counts(result) == {arm: tuple(pair) for arm, pair in expected.items()}
        assert result["early_conversions"] == early


def test_an_earlier_exposure_that_arrives_late_still_admits_the_conversion_after_it():
    own = engine(USERS + TEST)
    for value, variant, days_ago in (False, "A", 1), (True, None, 4), (False, "A", 5):
        own.observe("s", value, user="u", variant=variant, time=own.clock.now - days_ago * DAY)
        own.flush()
    [result] = own.experiment("x")
    assert (counts(result), result["early_conversions"]) == ({"A": (1, 1)}, 0)


def test_users_of_a_test_that_has_gone_are_freed_and_the_others_stay_enrolled():
    own = engine(USERS.replace('["variant"]', '["test", "variant"]') + TEST + 'each = ["test"]')
    for test in "abc":
        own.observe_many("s", False, user=range(20), test=test, variant="A")
    own.reset("s", where={"test": "a"})
    own.clock.now += 20 * DAY
    for test in "abc":
        own.observe_many("s", False, user=range(20), test=test, variant="A")
    own.observe("s", True, user=0)
    assert [counts(result) for result in own.experiment("x")] == [{"A": (1, 20)}] * 3


def test_daily_visitors_make_few_false_winners():
    rng, runs, users = np.random.default_rng(1), 60, 200
    config = USERS.replace('["variant"]', '["run", "variant"]') + 'convert_within = "1d"\n' + TEST + 'each = ["run"]'
    own = engine(config)
    run = np.arange(runs).repeat(users)
    variant = np.array(["A", "B"])[rng.integers(2, size=len(run))]
    keenness = rng.beta(0.3, 0.7, len(run))
    for _ in range(15):
        own.observe_many("s", rng.random(len(run)) < keenness, user=np.arange(len(run)), run=run, variant=variant)
        own.clock.now += 1.01 * DAY
    assert sum(result["verdict"] == "winner" for result in own.experiment("x")) <= 0.05 * runs


def test_nothing_is_decided_in_the_middle_of_a_load(start, tmp_path):
    daemon = start(USERS + TEST, 'publish_every = "1ms"')
    files = {"seen": "".join(f"{user},{'AB'[user % 2]},0\n" for user in range(2000))}
    files |= {arm: "".join(f"{user},,1\n" for user in range(first, 200, 2)) for first, arm in enumerate("AB")}
    for name, rows in files.items():
        (tmp_path / name).write_text("user,variant,value\n" + rows)
    assert daemon.command("load", *(tmp_path / name for name in files)).returncode == 0
    [result] = daemon.ask("experiment", "x")
    assert counts(result) == {"A": (100, 1000), "B": (100, 1000)}
    assert (result["verdict"], result["withdrawn"]) == ("collecting", [])
    (tmp_path / "more").write_text("user,variant,value\n" + "".join(f"{user},,1\n" for user in range(201, 600, 2)))
    daemon.command("load", tmp_path / "more")
    wait_for(lambda: daemon.ask("experiment", "x")[0]["winner"] == "B", seconds=30)


def visits(rng, kind):
    """Users, their arms and their values, in an A/A test."""
    user = {
        "once": np.arange(4000),
        "a few twice": np.append(np.arange(4000), np.arange(40)),
        "twice": np.arange(2000).repeat(2),
        "sessions": rng.integers(1000, size=4000),
        "bot": rng.permutation(np.append(np.arange(1, 3800), [0] * 200)),
    }[kind]
    return user, np.array(["A", "B"])[rng.integers(2, size=4000)[user]], rng.random(4000)[user] < 0.1


@pytest.mark.parametrize("name", ["user", "user_id", "anonymousId"])
@pytest.mark.parametrize("kind", ["twice", "sessions", "bot"])
def test_ids_that_repeat_and_keep_to_one_arm_make_a_test_invalid(kind, name, replayed):
    user, variant, value = visits(np.random.default_rng(3), kind)
    own = engine(STREAM + TEST + 'split = "any"')
    for rows in np.array_split(np.arange(len(user)), 20):
        own.observe_many("s", value[rows], variant=variant[rows], **{name: user[rows]})
    text = f"{name},variant,value\n" + "".join(map("u{},{},{:d}\n".format, user, variant, value, strict=True))
    for result in own.experiment("x")[0], replayed(STREAM + TEST, text):
        assert result["verdict"] == "invalid"
        assert "`unit`" in result["reason"]
        assert "`independent = true`" in result["reason"]
    own.reload(parse_config(STREAM + TEST + 'split = "any"\nindependent = true'))
    assert own.experiment("x")[0]["verdict"] != "invalid"


@pytest.mark.parametrize("kind", ["once", "a few twice", "dealt anew", "dealt 99 to 1", "anonymous"])
def test_ids_that_do_no_harm_leave_a_test_alone(kind):
    rng = np.random.default_rng(4)
    user, variant, value = visits(rng, kind if kind in ("once", "a few twice") else "sessions")
    if kind != "a few twice":
        variant = np.where(rng.random(len(user)) < (0.99 if "99" in kind else 0.5), "A", "B")
    user = ["anonymous"] * len(user) if kind == "anonymous" else user.tolist()
    own = engine(STREAM + TEST + 'split = "any"')
    for row in range(len(user)):
        own.observe("s", value[row], variant=variant[row], user=user[row])
        if row % 100 == 0:
            assert own.experiment("x")[0]["verdict"] != "invalid"


def test_users_who_return_only_after_many_others_are_found_in_bounded_memory():
    own, user = engine(STREAM + TEST), np.arange(400_000)
    for part in [*np.array_split(user, 8)] * 2:
        own.observe_many("s", False, user=part, variant=np.array(["A", "B"])[part % 2])
    assert own.experiment("x")[0]["verdict"] == "invalid"
    ids = own.node.state.monitors["experiment", "x"].save()["feed"]["repeats"]["ids"]
    assert len(ids["columns"]["arm"]) <= 2**17


EXPORTS = "time,variant,trials,value\n" + "".join(
    f"2026-01-0{day},A,{trials},{a}\n2026-01-0{day},B,{trials},{b}\n"
    for day, trials, a, b in [(1, 0, 0, 0), (2, 1000, 100, 100), (3, 1000, 200, 400)]
)


def test_no_verdict_rests_on_successes_that_wait_for_their_trials(replayed):
    result = replayed(STREAM + "cumulative = true\n" + TEST + "margin = 0.9", EXPORTS)
    assert (result["verdict"], result["waiting_successes"]) == ("invalid", 400)
    assert 'cumulative = "latest"' in result["reason"]


def test_whole_totals_are_compared_only_when_every_arm_has_the_same_times(replayed):
    config = STREAM + 'cumulative = "latest"\n' + TEST
    result = replayed(config, EXPORTS)
    assert (counts(result), result["winner"]) == ({"A": (200, 1000), "B": (400, 1000)}, "B")
    result = replayed(config, EXPORTS.replace("2026-01-03,A,1000,200\n", ""))
    assert (counts(result), result["verdict"]) == ({"A": (100, 1000), "B": (100, 1000)}, "collecting")
    assert "different times" in result["reason"]
