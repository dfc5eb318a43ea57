"""An experiment's page: one test in full and, with `each`, a page of all the tests."""

from collections import Counter

import numpy as np

from updater.config import MetricConfig
from updater.jobs import Job, slices
from updater.monitors.experiments import Experiment
from updater.query.summary import plain
from updater.query.units import Units
from updater.state.history.past import LIFT
from updater.web.reader import Result, key_of, total_n
from updater.web.recorder import Recorder, lifts
from updater.web.views.choice import Choice, Period
from updater.web.views.figures import Plain, about, curve, of_family
from updater.web.views.listing import SLICE_ROWS, in_slices, listing
from updater.web.views.past import SPARK_POINTS, lift_track
from updater_client.protocol import ACTIONS

SETTINGS = ("name", "arm", "control", "goal", "each", "category", "above", "alpha", "margin", "primary", "effect")
FIELDS = ("status", "verdict", "winner", "n", "variant", "lift", "safe_lower", "safe_upper", "advice", "reason")
LEADING = 5  # tests on an experiment's card


def experiment_card(recorder: Recorder, name: str, period: Period) -> Job[Plain]:
    """Its one test or, with `each`, a tally and the first few."""
    results = yield from in_order(recorder, name)
    card = _about(recorder, name, results)
    if card["each"]:
        return card | {"tests": [_row(result, card["goal"]) for result in results[:LEADING]]}
    return card | {"result": (yield from _with_arms(recorder, results[0], period)) if results else None}


def experiment_view(recorder: Recorder, name: str, choice: Choice) -> Job[Plain]:
    results = yield from in_order(recorder, name)
    view = _about(recorder, name, results)
    chosen = results[:1] if choice.key is None else []
    for part in slices(len(results), SLICE_ROWS):
        chosen += [result for result in results[part] if key_of(result) == choice.key]
        yield
    view["result"] = (yield from in_full(recorder, chosen[0], choice.period)) if chosen else None
    if not view["each"]:
        return view | {"table": None}
    rows = yield from in_slices(lambda result: _row(result, view["goal"]), results)
    return view | {"table": (yield from listing(rows, view["each"], FIELDS, choice))}


def in_order(recorder: Recorder, name: str) -> Job[list[Result]]:
    """Decided tests first, and then by label, so that a row moves only when its verdict does."""
    results = yield from recorder.reader.results(name)
    yield
    return sorted(results, key=lambda result: (ACTIONS.index(result["action"]), key_of(result)))


def in_full(recorder: Recorder, result: Result, period: Period) -> Job[Plain]:
    """With each arm's density too."""
    full = yield from _with_arms(recorder, result, period)
    monitor = _monitor(recorder, result["experiment"])
    posteriors = monitor.posteriors(key_of(result), recorder.reader.clock()) if result["arms"] else {}
    for arm in full["arms"]:
        arm["curve"] = curve(posteriors[arm["name"]]) if arm["name"] in posteriors else {}
        yield
    return full


def _about(recorder: Recorder, name: str, results: list[Result]) -> Plain:
    monitor = _monitor(recorder, name)
    metrics = {name: _about_metric(recorder, metric) for name, metric in monitor.config.metrics.items()}
    return {setting: getattr(monitor.config, setting) for setting in SETTINGS} | {
        "stream": about(recorder.reader.state, monitor.stream)
        | of_family(monitor.family)
        | metrics.get(monitor.config.primary or "", {}),
        "metrics": metrics,
        "tally": Counter(result["action"] for result in results),
    }


def _with_arms(recorder: Recorder, result: Result, period: Period) -> Job[Plain]:
    """The result, whose arms are a list, each with its credible interval and its lift over time."""
    name = result["experiment"]
    monitor = _monitor(recorder, name)
    now = recorder.reader.clock()
    posteriors = monitor.posteriors(key_of(result), now) if result["arms"] else {}
    present = lifts(result)
    arms = []
    for arm, figures in result["arms"].items():
        arms.append({"name": arm, **figures, "lower": None, "upper": None})
        if arm in posteriors:
            bounds = posteriors[arm].figures(["lower", "upper"], monitor.stream.config.level)
            arms[-1] |= {end: plain(bound)[0] for end, bound in bounds.items()}
        if arm in present:
            track = yield from lift_track(recorder.reader, name, key_of(result), arm, period, 2 * SPARK_POINTS)
            past = np.column_stack(track)
            if period.ends(now)[1] == now:
                past = np.vstack([past, [now, *present[arm]]])
            arms[-1]["history"] = dict(zip(("time", *LIFT), map(plain, past.T), strict=True))
    return result | {"arms": arms}


def _about_metric(recorder: Recorder, metric: MetricConfig) -> Plain:
    """The primary metric's facts also take the place of the stream's, since the arms' figures are of that metric."""
    is_bounded = recorder.reader.state.streams[metric.stream].family.bounded or metric.above is not None
    is_share = metric.measure == "any" or (metric.measure == "mean" and is_bounded)
    per = {"any": "of users", "mean": "" if is_share else "per event"}.get(metric.measure or "", "per user")
    units = Units("users", "sum", per)._asdict()
    return {"is_share": is_share, "counts_users": True, "guardrail": metric.guardrail, "units": units, "per": None}


def _monitor(recorder: Recorder, name: str) -> Experiment:
    monitor = recorder.reader.state.monitors["experiment", name]
    assert isinstance(monitor, Experiment)
    return monitor


def _row(result: Result, goal: str) -> Plain:
    """The lift is that of the variant that won, or else of the one that does best."""
    medians = {
        name: median
        for name, arm in result["arms"].items()
        if (median := arm.get("lift", {}).get("median")) is not None
    }
    best = (min if goal == "lower" else max)(medians, key=medians.__getitem__, default=None)
    variant = result["winner"] if result["winner"] in medians else best
    safe = result["arms"][variant]["safe_lift"] if variant is not None else {}
    return {name: result[name] for name in ("verdict", "winner", "advice", "reason")} | {
        "key": key_of(result),
        "status": result["action"],
        "n": total_n(result),
        "variant": variant,
        "lift": medians.get(variant),
        "safe_lower": safe.get("lower"),
        "safe_upper": safe.get("upper"),
    }
