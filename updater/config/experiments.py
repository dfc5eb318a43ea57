"""The settings of experiments and metrics: which make no sense together, and the defaults that depend on others."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from updater import limits
from updater.config.settings import NEGLIGIBLE, Config, ExperimentConfig, MetricConfig, StreamConfig
from updater.inference.families import Family
from updater_client.errors import unknown

GOAL_MISSING = 'goal is missing: say whether "higher" or "lower" is better'


def with_defaults(config: Config) -> Config:
    """For a config without faults."""
    tests = dict(config.experiments)
    for name, test in tests.items():
        if primary := _primary(test):
            metrics = {
                own: replace(metric, measure=_measure(metric, config.streams[metric.stream]))
                for own, metric in test.metrics.items()
            }
            tests[name] = replace(test, metrics=metrics, primary=primary, goal=metrics[primary].goal)
    return replace(config, experiments=tests)


def joined_fields(config: Config, stream: str) -> list[str]:
    """The fields of this stream's events that experiments read."""
    tests = [test for test in config.experiments.values() if stream in test.streams]
    covariates = [name for test in tests if test.stream == stream for name in test.covariates]
    return [*(test.unit for test in tests if test.unit), *covariates]


def picks(stream: StreamConfig, labels: Iterable[str], category: str | None, needed: bool) -> Iterator[str]:
    yield from (unknown("label", label, stream.labels) for label in labels if label not in stream.labels)
    if category is not None and category not in stream.categories:
        yield unknown("category", category, stream.categories)
    if category is None and stream.categories and needed:
        yield "category is missing: name the one whose share is meant"


def faults(test: ExperimentConfig, family: Family, config: Config, stream_names: list[str]) -> Iterator[str]:
    stream = config.streams[test.stream]
    labels = [test.arm, *test.each, *test.where, *test.segments]
    yield from picks(stream, labels, test.category, needed=not test.metrics)
    if test.arm in test.each:
        yield f"{test.arm!r} cannot be both arm and in each"
    for label in {test.arm, *test.each}.intersection(test.segments):
        yield f"{label!r} cannot be in segments, as it is the arm or in each; take it out"
    if isinstance(test.split, dict) and test.control is not None and test.control not in test.split:
        yield f"split has no share for the control, {test.control!r}"
    if isinstance(test.split, dict) and len(test.split) > limits.ARMS:
        yield f"at most {limits.ARMS} arms are allowed"
    if test.end is not None and stream.cumulative == "latest":
        yield 'with cumulative = "latest" later totals replace those at the end; remove end, and use `updater stop`'
    if test.above is not None and test.metrics:
        yield "with metrics, above belongs to one of them; move it there"
    else:
        yield from _above(test.above, stream)
    yield from _life(test)
    if not test.metrics:
        yield from _without_metrics(test, family)
        return
    yield from _with_metrics(test, stream)
    for name, metric in test.metrics.items():
        if metric.stream not in stream_names:
            yield f"metrics.{name}: {unknown('stream', metric.stream, stream_names)}"
        elif source := config.streams.get(metric.stream):
            yield from (f"metrics.{name}: {fault}" for fault in _metric(metric, source, stream))


def _primary(test: ExperimentConfig) -> str | None:
    return test.primary or (next(iter(test.metrics)) if len(test.metrics) == 1 else None)


def _measure(metric: MetricConfig, stream: StreamConfig) -> str:
    if metric.above is not None:
        return metric.measure or "mean"
    return metric.measure or ("any" if stream.family == "bernoulli" else "sum")


def _above(above: float | None, stream: StreamConfig) -> Iterator[str]:
    if above is not None and stream.family != "histogram":
        yield f"above needs a histogram stream, and {stream.name!r} is {stream.family}"
    elif above is not None and above < 0:
        yield "every value is over a negative number; raise above"


def _life(test: ExperimentConfig) -> Iterator[str]:
    if test.start is not None and test.end is not None and test.end <= test.start:
        yield "end is not after start, so no event could count; move one of them"
    elif test.start is not None and test.end is not None and test.end - test.start < (test.min_runtime or 0):
        yield "end comes before min_runtime is over, so no variant could win; move end, or shorten min_runtime"
    if test.power and not test.effect:
        yield "power needs effect, the smallest relative lift worth finding, such as effect = 0.05"
    if test.control is None and (test.effect or test.min_runtime or test.look == "once"):
        yield "effect, min_runtime and look are about the verdict, which needs a control; name that arm with control"


def _without_metrics(test: ExperimentConfig, family: Family) -> Iterator[str]:
    if test.unit or test.primary:
        yield f"unit and primary need a metric; add a table such as [experiments.{test.name}.metrics.revenue]"
    elif test.goal is None:
        yield GOAL_MISSING
    elif not family.counts_events and family.name not in ("normal", "histogram"):
        yield "an experiment needs a bernoulli, poisson, categorical, normal or histogram stream"


def _with_metrics(test: ExperimentConfig, stream: StreamConfig) -> Iterator[str]:
    if not test.unit:
        yield 'unit is missing: name the field that has the user in the events of all its streams, as unit = "user"'
    elif test.unit in ("value", "time", test.arm, *test.covariates):
        yield f"unit cannot be {test.unit!r}, as that field has another meaning; name the field that has the user"
    if stream.cumulative:
        yield f"{stream.name!r} is cumulative, and running totals name no user; use a stream of single exposures"
    if test.goal:
        yield "with metrics, each has a goal of its own; remove this one"
    if test.each:
        yield "each cannot be combined with metrics; use segments, or declare an experiment for each value with where"
    if test.category is not None or test.independent:
        yield "category and independent have no meaning with metrics; remove them"
    primary = _primary(test)
    if primary is None:
        yield f"primary is missing: name the metric that decides, one of {', '.join(test.metrics)}"
    elif primary not in test.metrics:
        yield f"primary: {unknown('metric', primary, test.metrics)}"
    elif test.metrics[primary].guardrail:
        yield f"a guardrail needs another metric as primary; add one, or remove guardrail from {primary!r}"
    if test.control is None and any(metric.guardrail for metric in test.metrics.values()):
        yield "a guardrail needs a control to compare with; name that arm with control"


def _metric(metric: MetricConfig, stream: StreamConfig, exposures: StreamConfig) -> Iterator[str]:
    measure = _measure(metric, stream)
    yield from picks(stream, metric.where, None, needed=False)
    yield from _above(metric.above, stream)
    if stream.cumulative:
        yield f"{stream.name!r} is cumulative, and running totals name no user; use a stream of single events"
    if stream.categories and measure != "count":
        yield 'categories cannot be added up; set measure = "count", or use a bernoulli stream with success'
    if metric.negligible != NEGLIGIBLE and not metric.guardrail:
        yield "negligible only says when a guardrail passes; add guardrail, or remove it"
    if metric.before and metric.covariate:
        yield "choose before or covariate, not both"
    if measure == "mean" and (metric.before or metric.covariate):
        yield 'before and covariate do not work with measure = "mean"; remove them, or use "sum"'
    if measure == "any" and metric.cap:
        yield 'with measure = "any" a user counts as at most 1; remove cap, or use "sum"'
    if metric.covariate in ("time", exposures.unit or "time", *exposures.labels):
        yield f"covariate cannot be {metric.covariate!r}; name a numeric field of the exposure that is not a label"
