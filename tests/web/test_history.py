import time

import numpy as np
import pytest

from tests.support import engine, wait_for
from tests.web.calls import get, post
from updater.config import parse_config
from updater.jobs import finish
from updater.web.memo import COSTLY_S
from updater.web.reader import Reader
from updater.web.recorder import Recorder
from updater.web.views import Choice, alert_view, alerts_view, experiment_view, overview, stream_view
from updater_client.errors import RequestError

CONFIG = """
[streams.shop]
family = "bernoulli"
labels = ["page", "variant"]
[experiments.button]
stream = "shop"
arm = "variant"
control = "A"
goal = "higher"
"""


def recording(config):
    made = engine(config)
    recorder = Recorder(Reader(made.dispatcher, made.clock, lambda make: finish(make())))
    made.node.listeners.append(recorder.hear)
    return made, recorder


def take_points(made, recorder):
    made.flush()
    finish(recorder.note_lifts())
    made.clock.now += 5
    recorder.reader.memo._entries.clear()


def chart(recorder, **choice):
    (line,) = finish(stream_view(recorder, "shop", Choice(**choice)))["subject"]["lines"]
    return line["history"]


def test_every_key_has_a_chart_whose_points_are_each_of_their_own_step():
    made, recorder = recording(CONFIG)
    made.observe_many("shop", 0, trials=np.arange(1, 3001), page=np.arange(1, 3001), variant="A")
    take_points(made, recorder)
    made.observe("shop", True, page=7, variant="A")
    take_points(made, recorder)
    assert chart(recorder, key=("7", "A"))["mean"] == pytest.approx([1 / 9, 2 / 3])


def test_a_two_minute_spike_is_on_the_chart_eight_hours_later():
    made, recorder = recording(CONFIG)
    minutes = np.arange(600)
    times = made.clock.now // 60 * 60 - 60 * minutes
    made.observe_many("shop", np.where(minutes // 2 == 240, 400, 10), trials=1000, page="p", variant="A", time=times)
    take_points(made, recorder)
    assert max(chart(recorder, seconds=86_400)["mean"]) == pytest.approx(401 / 1002)


def test_thin_traffic_gets_long_steps_so_that_the_prior_does_not_pass_for_data():
    made, recorder = recording(CONFIG)
    seconds = np.arange(3600)
    made.observe_many("shop", seconds % 100 == 0, page="p", variant="A", time=made.clock.now - seconds)
    take_points(made, recorder)
    assert np.median(chart(recorder)["mean"]) < 0.015


def test_a_source_that_reports_now_and_then_is_not_drawn_as_a_comb():
    made, recorder = recording('[streams.shop]\nfamily = "poisson"\nper = "1s"')
    for _ in range(60):
        made.observe("shop", 300)
        made.flush()
        made.clock.now += 30
    assert set(np.round(chart(recorder)["mean"][1:-1], 1)) == {10}


def test_the_rates_are_those_of_the_last_seconds():
    made, recorder = recording(CONFIG)
    for _ in range(4):
        made.observe_many("shop", True, page=np.arange(100), variant="A")
        take_points(made, recorder)
    view = finish(overview(recorder, Choice()))
    assert (view["rate"], view["streams"][0]["rate"], view["rates"]["mean"]) == (20, 20, [20] * 4)


def test_a_reset_starts_the_history_afresh():
    made, recorder = recording(CONFIG)
    for _ in range(3):
        made.observe_many("shop", [10, 20], trials=100, page="p", variant=["A", "B"])
        take_points(made, recorder)
    made.reset("button")
    made.observe_many("shop", [1, 2], trials=7, page="p", variant=["A", "B"])
    take_points(made, recorder)
    assert finish(experiment_view(recorder, "button", Choice()))["result"]["arms"][1]["history"]["n"] == [7, 7]
    made.reset("shop")
    assert finish(stream_view(recorder, "shop", Choice()))["subject"] is None
    made.observe("shop", True, page="p", variant="A")
    take_points(made, recorder)
    assert chart(recorder)["mean"] == pytest.approx([2 / 3])


@pytest.mark.parametrize(
    "settings, value",
    [
        ('family = "poisson"\nper = "1s"\nwindow = "1m"', 3),
        ('family = "normal"\nhalf_life = "1m"', -2.5),
        ('family = "exponential"\nprior = { distribution = "lognorm", s = 0.5 }', 2),
        ('family = "bernoulli"\nprior = { points = [{ name = "never", weight = 1, value = 0 }] }', True),
        (f'family = "categorical"\ncategories = {[str(number) for number in range(3000)]}', "2999"),
    ],
    ids=["window", "normal", "grid", "impossible", "wide"],
)
def test_every_kind_of_stream_has_views_with_and_without_data(settings, value):
    made, recorder = recording(f'[streams.s]\nlabels = ["k"]\n{settings}')
    assert finish(stream_view(recorder, "s", Choice()))["table"]["rows"] == []
    made.observe_many("s", [value] * 3, k=["a", "a", "b"])
    made.flush()
    take_points(made, recorder)
    view = finish(stream_view(recorder, "s", Choice(key=("a",), sort="-total")))
    assert {row["key"] for row in view["table"]["rows"]} == {("a",), ("b",)}
    assert len(view["subject"]["lines"][0]["history"]["time"]) == 1
    assert finish(overview(recorder, Choice()))["streams"][0]["lines"]
    for key in [("c",), ("a", "b"), ("a\0",), ()]:
        assert finish(stream_view(recorder, "s", Choice(key=key)))["subject"] is None


@pytest.mark.parametrize(
    "stream, alert, usual, then, marks",
    [
        ('family = "poisson", per = "1s"', 'change = "down"', 1000, 10, ["Before"]),
        ('family = "poisson", per = "1s"', "spike = true", 1000, 90_000, ["A spike"]),
        ('family = "poisson", per = "1s"', 'below = 150, window = "1m"', 1000, None, ["Fires below 150 per 1s"]),
        ('family = "categorical", categories = ["x", "y"]', "change = true", "x", "y", ["Before"]),
        ('family = "normal"', 'above = 3, window = "1m"', 1, 50, ["Fires above 3"]),
    ],
)
def test_every_kind_of_alert_names_the_key_that_moved(stream, alert, usual, then, marks):
    made, recorder = recording(
        f'streams.s = {{ labels = ["k"], {stream} }}\nalerts.a = {{ stream = "s", by = [], {alert} }}'
    )
    copies = 100 if isinstance(usual, str) or "normal" in stream else 1
    for step in range(400):
        for key, value in [("well", usual), ("ill", usual if step < 300 else then)]:
            if value is not None:
                made.observe_many("s", [value] * copies, k=key)
        made.flush()
        made.clock.now += 10
        if made.alerts():
            break
    group = finish(alert_view(recorder, "a", Choice()))["group"]
    assert (step >= 300, group["status"], group["moved"]["rows"][0]["key"]) == (True, "firing", ("ill",))
    assert [mark["name"][: len(start)] for mark, start in zip(group["marks"], marks, strict=True)] == marks
    assert len(group["history"]["time"]) > 20


def test_an_absent_group_has_a_page_without_any_history():
    made, recorder = recording(
        'streams.s = { family = "normal", history = false }\nalerts.a = { stream = "s", absent = "1m" }'
    )
    made.observe("s", 1)
    made.flush()
    made.clock.now += 300
    assert made.alerts()
    assert "no events for 5m" in finish(alert_view(recorder, "a", Choice()))["group"]["reason"]
    assert "no events for 5m" in finish(alerts_view(recorder, Choice()))["table"]["rows"][0]["present"]


def test_history_outlives_a_stop_and_a_kill(start):
    daemon = start(CONFIG, http=True)

    def past(path, **query):
        view = get(daemon, f"/api/views/{path}", **query)
        return (view["result"]["arms"][1] if "result" in view else view["subject"]["lines"][0])["history"]["mean"]

    post(daemon, "shop", [{"page": "p", "variant": it, "value": 2, "trials": 10} for it in "AB"])
    wait_for(lambda: len(past("experiments/button")) > 1)
    time.sleep(5 - time.time() % 5)  # until the next step of the history
    post(daemon, "shop", {"page": "p", "variant": "B", "value": 8, "trials": 10})
    time.sleep(7.6 - time.time() % 5)  # and until that step is far enough along to be a point of its own
    for end in (daemon.stop, daemon.kill):
        end()
        daemon.start()
        assert past("streams/shop")[0] == pytest.approx(5 / 22)
        assert past("streams/shop", key='["p", "B"]')[0] == pytest.approx(3 / 12)
        assert past("experiments/button")[0] == pytest.approx(0, abs=1e-6)


def test_a_dear_answer_is_shared_and_a_reload_ends_it():
    made, recorder = recording(CONFIG)
    memo, runs = recorder.reader.memo, []

    def dear():
        runs.append(end := time.thread_time() + 4 * COSTLY_S)
        yield
        while time.thread_time() < end:
            pass
        return len(runs)

    first, second = memo.get("dear", dear), memo.get("dear", dear)
    next(first), next(second)
    assert [finish(first), finish(second), finish(memo.get("dear", dear))] == [1, 1, 1]
    assert finish(memo.get("dear", dear, version=1, share=1e9)) == 2
    assert finish(memo.get("dear", dear, version=1, share=1e9)) == 2
    next(broken := memo.get("other", dear))
    made.reload(parse_config(CONFIG))
    with pytest.raises(RequestError, match="reload"):
        finish(broken)
    assert finish(memo.get("dear", dear, version=1)) == 4
