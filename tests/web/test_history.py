import time

import numpy as np
import pytest

from tests.support import engine, wait_for
from tests.web.calls import get, post
from updater import limits
from updater.config import parse_config
from updater.jobs import finish
from updater.web.history import History, Track
from updater.web.memo import COSTLY_S
from updater.web.reader import Reader
from updater.web.recorder import Recorder
from updater.web.views import Choice, experiment_view, overview, stream_view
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
    recorder = Recorder(Reader(made.dispatcher, made.clock, lambda make: finish(make())), History())
    made.node.listeners.append(recorder.hear)
    return made, recorder


def take_points(made, recorder):
    made.flush()
    finish(recorder.take_points())
    made.clock.now += 1


def test_a_track_keeps_its_start_its_latest_points_and_every_age_between():
    track = Track(("a",), 1)
    times = 1.8e9 + 10 * np.arange(60_000)
    for moment in times.tolist():
        track.add(moment, [moment])
    kept, figures = track.rows().T
    assert len(kept) <= limits.HISTORY_POINTS and (kept == figures).all()
    assert kept[0] == times[0] and (kept[-8:] == times[-8:]).all()
    assert (np.diff(kept) <= 10 + (times[-1] - kept[:-1]) / 3).all()


def test_a_still_track_does_not_grow_and_time_never_runs_backwards():
    track = Track(("a",), 1)
    for moment, figure in [(1, 5), (2, 5), (3, 5), (9, 5), (10, 6), (11, 7), (10.5, 8)]:
        track.add(moment, [figure])
    assert track.rows().tolist() == [[1, 5], [9, 5], [10, 6], [10.5, 8]]


def test_the_busiest_and_the_viewed_keys_are_followed():
    made, recorder = recording(CONFIG)
    made.observe_many("shop", 0, trials=np.arange(1, 3001), page=np.arange(1, 3001), variant="A")
    made.flush()
    finish(stream_view(recorder, "shop", Choice(key=("7", "A"))))
    take_points(made, recorder)
    assert {int(name[3]) for name in recorder.history.tracks if name[0] == "key"} == {7, *range(2001, 3001)}
    made.observe("shop", True, page=7, variant="A")
    take_points(made, recorder)
    (line,) = finish(stream_view(recorder, "shop", Choice(key=("7", "A"))))["subject"]["lines"]
    assert line["history"]["mean"] == pytest.approx([1 / 9, 2 / 10, 2 / 10])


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
    assert finish(stream_view(recorder, "shop", Choice()))["subject"]["lines"][0]["history"]["mean"] == [0.5]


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
    recorder.reader.memo._entries.clear()
    take_points(made, recorder)
    view = finish(stream_view(recorder, "s", Choice(key=("a",), sort="-total")))
    assert {row["key"] for row in view["table"]["rows"]} == {("a",), ("b",)}
    assert len(view["subject"]["lines"][0]["history"]["time"]) == 2
    assert finish(overview(recorder, Choice()))["streams"][0]["lines"]
    for key in [("c",), ("a", "b"), ("a\0",), ()]:
        assert finish(stream_view(recorder, "s", Choice(key=key)))["subject"] is None


def test_history_outlives_a_stop_and_a_kill(start):
    daemon = start(CONFIG, http=True)

    def past(path, **query):
        view = get(daemon, f"/api/views/{path}", **query)
        return (view["result"]["arms"][1] if "result" in view else view["subject"]["lines"][0])["history"]["mean"]

    post(daemon, "shop", [{"page": "p", "variant": it, "value": 2, "trials": 10} for it in "AB"])
    wait_for(lambda: len(past("experiments/button")) > 2)  # the second point is of a round begun after the post
    post(daemon, "shop", {"page": "p", "variant": "B", "value": 8, "trials": 10})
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
