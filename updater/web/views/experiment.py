"""An experiment's page: one test in full and, with `each`, a page of all the tests."""

from collections import Counter

import numpy as np

from updater.config import MetricConfig
from updater.jobs import Job, slices
from updater.monitors.experiments import Experiment
from updater.query.summary import plain
from updater.state.history.past import LIFT
from updater.web.reader import Result, key_of, total_n
from updater.web.recorder import Recorder, lifts
from updater.web.views.choice import PAGE_ROWS, Choice
from updater.web.views.figures import Plain, about, curve, of_family
from updater.web.views.past import SPARK_POINTS, lift_track

SETTINGS = ("name", "arm", "control", "goal", "each", "category", "split", "alpha", "margin", "primary", "effect")


def experiment_card(
    recorder: Recorder, name: str, results: list[Result], result: Result | None, seconds: float
) -> Job[Plain]:
    """The settings, the verdicts of all the tests, and one test's result with its arms and lifts."""
    monitor = _monitor(recorder, name)
    now = recorder.reader.clock()
    metrics = {name: _about_metric(recorder, metric) for name, metric in monitor.config.metrics.items()}
    card = {setting: getattr(monitor.config, setting) for setting in SETTINGS} | {
        "stream": about(monitor.stream) | of_family(monitor.family) | metrics.get(monitor.config.primary or "", {}),
        "metrics": metrics,
        "verdicts": Counter(result["verdict"] for result in results),
        "result": None,
    }
    if result is None:
        return card
    posteriors = monitor.posteriors(key_of(result), now) if result["arms"] else {}
    present = lifts(result)
    arms = []
    for arm, figures in result["arms"].items():
        arms.append({"name": arm, **figures, "lower": None, "upper": None})
        if arm in posteriors:
            bounds = posteriors[arm].figures(["lower", "upper"], monitor.stream.config.level)
            arms[-1] |= {end: plain(bound)[0] for end, bound in bounds.items()}
        if arm in present:
            track = yield from lift_track(recorder.reader, name, key_of(result), arm, seconds, 2 * SPARK_POINTS)
            past = np.vstack([np.column_stack(track), [now, *present[arm]]])
            arms[-1]["history"] = dict(zip(("time", *LIFT), map(plain, past.T), strict=True))
    return card | {"result": result | {"arms": arms}}


def experiment_view(recorder: Recorder, name: str, choice: Choice) -> Job[Plain]:
    results = yield from recorder.reader.results(name)
    monitor = _monitor(recorder, name)
    search = choice.search.casefold()
    chosen = results[:1] if choice.key is None else []
    matching: list[Result] = []
    for part in slices(len(results), 4096):
        chosen += [result for result in results[part] if key_of(result) == choice.key]
        matching += [result for result in results[part] if search in "\0".join(key_of(result)).casefold()]
        yield
    result = chosen[0] if chosen else None
    view = yield from experiment_card(recorder, name, results, result, choice.seconds)
    if result and result["arms"]:
        now = recorder.reader.clock()
        posteriors = monitor.posteriors(key_of(result), now)
        for figures in view["result"]["arms"]:
            figures["curve"] = curve(posteriors[figures["name"]]) if figures["name"] in posteriors else {}
            yield
    rows = [_row(result) for result in matching[choice.offset : choice.offset + PAGE_ROWS]]
    table = {"rows": rows, "matched": len(matching), "page": choice.page, "page_rows": PAGE_ROWS}
    return view | {"table": table if monitor.config.each else None}


def _about_metric(recorder: Recorder, metric: MetricConfig) -> Plain:
    """The primary metric's facts also take the place of the stream's, since the arms' figures are of that metric."""
    is_bounded = recorder.reader.state.streams[metric.stream].family.bounded or metric.above is not None
    is_share = metric.measure == "any" or (metric.measure == "mean" and is_bounded)
    return {"is_share": is_share, "counts_users": True, "guardrail": metric.guardrail}


def _monitor(recorder: Recorder, name: str) -> Experiment:
    monitor = recorder.reader.state.monitors["experiment", name]
    assert isinstance(monitor, Experiment)
    return monitor


def _row(result: Result) -> Plain:
    return {
        "key": key_of(result),
        "n": total_n(result),
        "arms": len(result["arms"]),
        "verdict": result["verdict"],
        "winner": result["winner"],
    }
