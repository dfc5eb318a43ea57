"""A verdict says what holds now."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from tests.monitors.experiments.support import HOUR, NOW, WIN, config, result, send, trial
from tests.support import wait_for
from updater import limits
from updater.config import parse_config
from updater.monitors.experiments import report

LOSS = {"A": WIN["B"], "B": WIN["A"]}
TIE = {"A": (20_000, 200_000), "B": (20_000, 200_000)}


def verdicts_after(engine, *periods):
    """The winner, or else the verdict, after each of these hours."""
    verdicts = []
    for arms in periods:
        send(engine, **arms)
        verdicts.append(result(engine)["winner"] or result(engine)["verdict"])
        engine.clock.now += HOUR
    return verdicts


@pytest.mark.parametrize(("goal", "winner"), [("higher", "B"), ("lower", "A")])
def test_a_decision_stands_while_its_evidence_weakens_and_goes_when_that_is_below_one(goal, winner):
    engine = trial(goal=goal)
    assert verdicts_after(engine, WIN, {"A": (1025, 10_000), "B": (1000, 10_000)}) == [winner, winner]
    weakened = result(engine)
    assert 0 < weakened["arms"]["B"]["log_e"] < np.log(20) and "has weakened" in weakened["reason"]
    assert (weakened["decided"]["time"], len(engine.notices)) == (NOW, 1)

    assert verdicts_after(engine, {"A": (1120, 10_000), "B": (1000, 10_000)}) == ["collecting"]
    found = result(engine)
    why = f"With later data, too little evidence was left that {winner} wins."
    assert found["arms"]["B"]["log_e"] < 0 and found["decided"] is None
    assert found["withdrawn"] == [weakened["decided"] | {"withdrawn_at": NOW + 2 * HOUR, "reason": why}]
    assert engine.notices[-1] == found | {"time": NOW + 2 * HOUR}
    assert found["reason"].endswith(f"an earlier verdict that {winner} wins was withdrawn.")


def test_conversions_that_arrive_one_arm_after_the_other_leave_no_winner():
    engine, users = trial(stream='family = "bernoulli"\nunit = "user"'), np.arange(2000)
    engine.observe_many("s", np.zeros(2000, bool), user=users, test="t", arm=["A", "B"] * 1000)
    engine.observe_many("s", np.ones(100, bool), user=users[:200:2])
    assert result(engine)["winner"] == "A"
    engine.observe_many("s", np.ones(100, bool), user=users[1:200:2])
    found = result(engine)
    assert (found["verdict"], found["decided"], found["withdrawn"][0]["winner"]) == ("collecting", None, "A")


def test_equivalence_goes_when_the_estimate_leaves_the_margin():
    engine = trial("margin = 0.05")
    assert verdicts_after(engine, TIE) == ["equivalent"]
    send(engine, A=(20_000, 200_000), B=(20_100, 200_000))
    engine.reload(parse_config(config("margin = 0.003")))
    assert result(engine)["verdict"] == "equivalent" and "has weakened" in result(engine)["reason"]
    send(engine, A=(100, 1000), B=(130, 1000))
    assert (result(engine)["verdict"], result(engine)["withdrawn"][0]["verdict"]) == ("collecting", "equivalent")


def test_a_small_win_within_the_margin_does_not_come_and_go():
    ahead, behind = ({"A": (100_000, 1_000_000), "B": (100_000 + more, 1_000_000)} for more in (1700, -200))
    engine = trial("margin = 0.1")
    assert verdicts_after(engine, ahead, {"A": (1200, 10_000), "B": (1000, 10_000)}) == ["B", "B"]
    assert result(engine)["arms"]["B"]["status"] == "undecided"
    assert verdicts_after(engine, behind) == ["equivalent"]


@pytest.mark.parametrize(("first", "verdict"), [(LOSS, "A"), (TIE, "equivalent")])
def test_a_verdict_about_every_variant_does_not_cover_a_new_one(first, verdict):
    engine = trial('split = "any"\nmargin = 0.05')
    assert verdicts_after(engine, first, {"A": (100, 1000), "C": (100, 1000)}) == [verdict, "collecting"]


def test_a_winner_gives_way_to_another_variant_on_evidence_and_not_on_noise():
    engine = trial()
    periods = [{"A": (1000, 10_000), "B": (1300, 10_000), "C": (total, 10_000)} for total in (1290, 1330, 1500)]
    assert verdicts_after(engine, *periods[:2]) == ["B", "B"]
    assert "C also beats A" in result(engine)["reason"]
    assert verdicts_after(engine, periods[2]) == ["C"]


def test_a_late_arm_does_not_win_while_an_undecided_one_is_ahead_of_it():
    engine = trial('split = "any"')
    late = {"A": (1000, 10_000), "B": (1400, 10_000), "C": (1200, 10_000)}
    long_tie = {"A": (200_000, 2_000_000), "B": (200_000, 2_000_000)}
    assert verdicts_after(engine, long_tie, late) == ["collecting", "collecting"]
    assert "C beats A, but is behind B" in result(engine)["reason"]
    assert verdicts_after(engine, *[late] * 6)[-1] == "B"


@pytest.mark.parametrize("order", ["BC", "CB"])
def test_an_exact_tie_does_not_depend_on_the_order_of_arrival(order):
    engine = trial()
    for arm in order:
        engine.request({"op": "ingest", "stream": "s", "json": b'{"value": 0, "test": "t", "arm": "%c"}' % ord(arm)})
    assert verdicts_after(engine, WIN | {"C": WIN["B"]}) == ["C"]


def test_only_the_latest_withdrawals_are_kept():
    engine = trial()
    for turn in range(30):
        engine.clock.now += 1
        lead = 4000 if turn else 2000
        send(engine, A=(1000 + lead * (turn % 2), 10_000), B=(1000 + lead * (1 - turn % 2), 10_000))
        assert result(engine)["winner"] == "BA"[turn % 2]
    times = [old["time"] - NOW for old in result(engine)["withdrawn"]]
    assert times == list(range(30 - limits.WITHDRAWN, 30))


def test_decisions_that_stand_need_no_figures(monkeypatch):
    engine, tests = trial('each = ["test"]'), np.arange(300).repeat(2)
    engine.observe_many("s", [1000, 1200] * 300, trials=10_000, test=tests, arm=["A", "B"] * 300)
    engine.flush()
    described, figures = [], report.Figures
    monkeypatch.setattr(report, "Figures", lambda *args: described.extend(args[1].tests) or figures(*args))
    engine.observe_many("s", [1200, 1000] + [1000, 1200] * 299, trials=10_000, test=tests, arm=["A", "B"] * 300)
    engine.flush()
    assert len(described) == 1


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_webhook_hears_that_a_promoted_canary_has_broken(start, receiver):
    webhook = f'webhook = "http://127.0.0.1:{receiver.server_port}/"'
    daemon = start(config(f'split = "any"\nalpha = 0.01\nmargin = 0.25\n{webhook}', goal="lower"))
    with daemon.client() as client:
        for posts, errors in enumerate([505, 5000], 1):
            client.observe_many("s", [9500, errors], trials=[950_000, 50_000], test="t", arm=["A", "B"])
            client.flush()
            wait_for(lambda posts=posts: len(receiver.posts) == posts)
    promoted, broken = receiver.posts
    assert (promoted["verdict"], broken["verdict"], broken["winner"]) == ("equivalent", "winner", "A")
    assert broken["withdrawn"][0]["time"] == promoted["decided"]["time"]
    assert "the arms are equivalent was withdrawn" in broken["text"]
