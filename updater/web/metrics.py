"""What Prometheus is told. A figure that does not exist has no series.

Keys, tests and firing alerts can be any number, so each stream, experiment and alert gets a fair share of a fixed
number of series. It spends that on its busiest, and says how many it left out. A key's totals come on top.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from updater import limits
from updater.arrays.types import Floats
from updater.daemon.label_names import label_names
from updater.inference.sketch import FIGURES
from updater.ingest.plan import Plan
from updater.ingest.reasons import WITHOUT_A_STREAM, possible_reasons
from updater.jobs import Job, slices
from updater.query.selection import slice_keys
from updater.query.summary import plain
from updater.state.labels import as_key_list, as_tuples
from updater.state.stream import Stream
from updater.web.reader import ESTIMATES, Key, Reader, Result, cohorts_of, estimates, fair_shares, parted
from updater_client.protocol import percentile_name

Labels = dict[str, str]
METRICS = {
    "ready": "1 while the daemon can write its state.",
    "start_time_seconds": "When the daemon started, in Unix time.",
    "config_reload_success": "0 if the last reload was refused.",
    "connections": "Open ZeroMQ connections.",
    "connections_refused_total": "ZeroMQ handshakes that were refused.",
    "producers": "Acknowledged senders that are remembered.",
    "connections_hung_up_total": "Connections that were ended for want of memory.",
    "memory_limit_bytes": "The setting max_memory.",
    "memory_resident_bytes": "The size of the process.",
    "memory_room_bytes": "What is left for new keys and users.",
    "memory_unread_bytes": "Replies and snapshots that have yet to leave the process.",
    "memory_held_bytes": "What a part of the state holds.",
    "webhooks_waiting": "Notices that have not been delivered yet.",
    "webhooks_dropped_total": "Notices that were given up.",
    "alertmanager_up": "1 if the last call to this Alertmanager succeeded.",
    "input_up": "0 while the input is failing.",
    "published_messages_missed_total": "Messages of numbering publishers that never came.",
    "keys": "Keys in the stream.",
    "events_accepted_total": "Events that were counted.",
    "events_ignored_total": "Events that the stream's where left out.",
    "events_rejected_total": "Events that were rejected, by reason.",
    "posterior_mean": "The posterior mean of a key.",
    "posterior_lower": "The lower end of a key's credible interval.",
    "posterior_upper": "The upper end of a key's credible interval.",
    "quantile_median": "The estimate of a quantile of a key's values.",
    "quantile_lower": "The lower end of a quantile's credible interval.",
    "quantile_upper": "The upper end of a quantile's credible interval, once there are enough values.",
    "posterior_n": "The trials, exposure or values behind a key's posterior.",
    "key_n_total": "All the trials, exposure or values that a key has had, with nothing forgotten.",
    "key_value_total": "All the successes or events that a key has had, or the sum of its values.",
    "key_signed_value": "The sum of all a key's values, where they may be negative.",
    "experiment_tests": "How many of the experiment's tests have this verdict.",
    "experiment_verdict": "1 for the verdict that a test has, and 0 for the others.",
    "experiment_split_mismatch": "1 if the traffic is not split as intended.",
    "experiment_winner": "1 for the arm that has won.",
    "experiment_n": "An arm's trials or exposure.",
    "experiment_mean": "An arm's posterior mean.",
    "experiment_p_best": "The probability that an arm is the best.",
    "experiment_lift": "The posterior median of variant / control - 1.",
    "experiment_safe_lift_lower": "The lower end of the lift's interval that holds at every look.",
    "experiment_safe_lift_upper": "The upper end of the lift's interval that holds at every look.",
    "experiment_ended": "1 once a test has ended.",
    "experiment_progress": "A test's share of its planned size.",
    "experiment_remaining_seconds": "The time that a test needs to reach its planned size, at the pace so far.",
    "experiment_metric_mean": "An arm's mean of a metric.",
    "experiment_metric_safe_lift_lower": "The lower end of a metric's lift, which holds at every look.",
    "experiment_metric_safe_lift_upper": "The upper end of a metric's lift, which holds at every look.",
    "experiment_guardrail": "1 for the state that an arm has on a guardrail, and 0 for the others.",
    "alerts_firing": "How many groups of the alert are firing.",
    "alert_firing": "1 for each group that is firing.",
    "series_omitted": "Series left out to stay under the limit.",
}
NEVER_NEGATIVE = ("exponential", "histogram")  # families of measurements
VERDICTS = ("collecting", "winner", "equivalent", "inconclusive", "invalid")
GUARDRAIL_STATES = ("passed", "breached", "undecided")
# The most series that a test has, that each of its arms has, and that each arm has for a metric.
TEST_SERIES = len(VERDICTS) + 4
ARM_SERIES = 7
METRIC_SERIES = len(GUARDRAIL_STATES) + 3
TAKEN = {"stream", "category", "experiment", "arm", "verdict", "alert", "job", "instance", "le", "quantile"}


class Series(defaultdict[str, list[tuple[Labels, float]]]):
    def add(self, labels: Labels, **values: float | None) -> None:
        for name, value in values.items():
            if value is not None:
                self[name].append((labels, value))


def gather(reader: Reader) -> Job[Series]:
    series, streams, results = Series(list), dict(reader.state.streams), {}
    status = yield from reader.ask("status")
    _add_health(series, status)
    yield from _add_rejections(series, status, reader.state.plans)
    for name in reader.state.of_kind("experiment"):
        results[name] = yield from reader.results(name)
    firing: dict[str, list[Any]] = {name: [] for name in reader.state.of_kind("alert")}
    for notice in (yield from reader.ask("alerts")):
        firing[notice["alert"]].append(notice)
    wants = {("stream", name): stream.size * _key_series(stream) for name, stream in streams.items()}
    wants |= {("experiment", name): sum(map(_test_series, own)) for name, own in results.items()}
    wants |= {("alert", name): len(notices) for name, notices in firing.items()}
    for (kind, name), room in fair_shares(wants, limits.METRIC_SERIES).items():
        if kind == "stream":
            used = yield from _add_keys(series, reader, streams[name], room)
        elif kind == "experiment":
            used = _add_tests(series, name, results[name], room)
        else:
            used = _add_firing(series, name, firing[name], room)
        series.add({kind: name}, series_omitted=max(0, wants[kind, name] - used))
        yield
    return series


def _add_health(series: Series, status: dict[str, Any]) -> None:
    series.add(
        {},
        ready=status["ready"],
        start_time_seconds=status["started"],
        config_reload_success=not status["reload"]["error"],
        connections=status["connections"],
        connections_refused_total=status["refused_connections"],
        producers=status["producers"],
        webhooks_waiting=status["webhooks"]["waiting"],
        webhooks_dropped_total=status["webhooks"]["dropped"],
        published_messages_missed_total=sum(publisher["missed"] for publisher in status["publishers"].values()),
    )
    memory = status["memory"]
    series.add({}, **{f"memory_{name}_bytes": memory[name] for name in ("limit", "resident", "room", "unread")})
    series.add({}, connections_hung_up_total=memory["hung_up"])
    for part in memory["parts"]:
        series.add({"kind": part["kind"], "part": part["name"]}, memory_held_bytes=part["bytes"])
    for own in status["alertmanagers"]:
        series.add({"address": own["address"]}, alertmanager_up=bool(own["reached"]) and not own["error"])
    for name, own in status["inputs"].items():
        series.add({"input": name}, input_up=not own["error"])
    for name, own in status["streams"].items():
        series.add({"stream": name}, keys=own["keys"], events_accepted_total=own["accepted"])
        series.add({"stream": name}, events_ignored_total=own["ignored"])


def _add_rejections(series: Series, status: dict[str, Any], plans: Mapping[str, Plan]) -> Job[None]:
    """Each starts at 0, or Prometheus's `increase()` would miss all that came before the series' first scrape."""
    for name, own in [("", status), *status["streams"].items()]:
        reasons = possible_reasons(plans[name]) if name in plans else WITHOUT_A_STREAM
        for reason, count in (dict.fromkeys(sorted(reasons), 0) | own["rejected"]).items():
            series.add({"stream": name, "reason": reason}, events_rejected_total=count)
        yield


def _key_series(stream: Stream) -> int:
    return (
        1 + len(ESTIMATES) * max(1, len(stream.config.categories)) + len(FIGURES) * len(stream.config.shown_quantiles)
    )


def _add_keys(series: Series, reader: Reader, stream: Stream, room: int) -> Job[int]:
    config, most = stream.config, min(stream.size, room // _key_series(stream))
    if most == stream.size:
        keys = as_tuples(stream.table.keys().take(stream.table["alive"].nonzero()[0]))
    else:
        keys = (yield from reader.order(stream, limit=most)).keys if most else []
    for part in slices(len(keys), max(1, slice_keys(stream) // 4)):
        present, rows = reader.statistics(stream, keys[part])
        stats, quantiles = parted(stream, rows)
        names = _label_names(config.labels)
        if stream.sketches:  # Prometheus keeps the label `quantile` for its summaries, so ours is `percentile`.
            names = _label_names(("percentile", *config.labels))[1:]
        labelled = [{"stream": config.name, **dict(zip(names, key, strict=True))} for key in present]
        series["posterior_n"] += zip(labelled, stream.family.counts(stats)[0].tolist(), strict=True)
        _add_quantiles(series, stream, labelled, quantiles)
        totals = _totals(stream, present)
        series["key_n_total"] += zip(labelled, totals.pop("key_n_total", ()), strict=False)
        if config.categories:
            labelled = [labels | {"category": category} for labels in labelled for category in config.categories]
        for name, values in totals.items():
            series[name] += zip(labelled, values, strict=True)
        for name, column in estimates(stream, stream.prior_of(cohorts_of(stream, present)).posterior(stats)).items():
            pairs = zip(labelled, plain(column.ravel()), strict=True)
            series[f"posterior_{name}"] += [pair for pair in pairs if pair[1] is not None]
        yield
    return len(keys) * _key_series(stream)


def _add_quantiles(series: Series, stream: Stream, labelled: list[Labels], quantiles: Floats) -> None:
    for labels, own in zip(labelled, plain(quantiles), strict=True):
        for quantile, (median, lower, upper) in zip(stream.config.shown_quantiles, own, strict=True):
            named = labels | {"percentile": percentile_name(quantile).removeprefix("p")}
            series.add(named, quantile_median=median, quantile_lower=lower, quantile_upper=upper)


def _totals(stream: Stream, keys: list[Key]) -> dict[str, list[float]]:
    """Only what cannot fall is a counter. With `per`, n is the time, which Prometheus has itself."""
    config = stream.config
    if not keys or config.cumulative == "latest":
        return {}
    n, total = stream.totals.read(stream.rows_of(as_key_list(keys)))
    only_rises = stream.family.counts_events or config.family in NEVER_NEGATIVE
    totals = {"key_value_total" if only_rises else "key_signed_value": total.ravel().tolist()}
    return totals if config.per else totals | {"key_n_total": n.tolist()}


def _test_series(result: Result) -> int:
    return TEST_SERIES + (ARM_SERIES + METRIC_SERIES * len(result.get("metrics", ()))) * len(result["arms"])


def _add_tests(series: Series, name: str, results: list[Result], room: int) -> int:
    verdicts, used = Counter(result["verdict"] for result in results), 0
    for verdict in VERDICTS:
        series.add({"experiment": name, "verdict": verdict}, experiment_tests=verdicts[verdict])
    for result in results:
        if used + _test_series(result) > room:
            break
        used, test = used + _test_series(result), {"experiment": name, **_labels(result["labels"])}
        series.add(
            test, experiment_split_mismatch=result["split"]["mismatch"], experiment_ended=result["ended"] is not None
        )
        series.add(test, experiment_progress=result.get("progress"))
        if result.get("days_left") is not None:
            series.add(test, experiment_remaining_seconds=86_400 * result["days_left"])
        for verdict in VERDICTS:
            series.add(test | {"verdict": verdict}, experiment_verdict=result["verdict"] == verdict)
        for arm, figures in result["arms"].items():
            series.add(
                test | {"arm": arm},
                experiment_winner=result["winner"] == arm,
                experiment_n=figures["n"],
                experiment_mean=figures["mean"],
                experiment_p_best=figures["p_best"],
                experiment_lift=figures.get("lift", {}).get("median"),
                **{f"experiment_safe_lift_{end}": value for end, value in figures.get("safe_lift", {}).items()},
            )
        for metric, own in result.get("metrics", {}).items():
            for arm, figures in own["arms"].items():
                _add_metric(series, test | {"metric": metric, "arm": arm}, figures)
    return used


def _add_metric(series: Series, labels: Labels, figures: dict[str, Any]) -> None:
    series.add(labels, experiment_metric_mean=figures["mean"])
    for end, value in figures.get("safe_lift", {}).items():
        series.add(labels, **{f"experiment_metric_safe_lift_{end}": value})
    for state in GUARDRAIL_STATES if "guardrail" in figures else ():
        series.add(labels | {"state": state}, experiment_guardrail=figures["guardrail"] == state)


def _add_firing(series: Series, name: str, notices: list[dict[str, Any]], room: int) -> int:
    series.add({"alert": name}, alerts_firing=len(notices))
    for notice in notices[:room]:
        series.add({"alert": name, "stream": notice["stream"], **_labels(notice["labels"])}, alert_firing=1)
    return room


def _labels(labels: Mapping[str, str]) -> Labels:
    return dict(zip(_label_names(tuple(labels)), labels.values(), strict=True))


@lru_cache(1024)
def _label_names(labels: tuple[str, ...]) -> list[str]:
    """Distinct names that Prometheus takes, and that it and we do not use ourselves.

    >>> _label_names(("country", "userAgent", "user-agent", "job", "2xx"))
    ['country', 'user_agent', 'label_user_agent', 'label_job', 'label_2xx']
    """
    return label_names((re.sub(r"(?<=[a-z])(?=[A-Z])|[^\0-\x7f]", "_", label).lower() for label in labels), TAKEN)
