"""Comparing arms, beside bayesian-testing; and 5,000 experiments in one stream."""

import gc
import time
from collections.abc import Iterator

import numpy as np
from bayesian_testing.experiments import BinaryDataTest

from benchmarks.harness import Row, median, seconds, side_by_side
from updater import Engine
from updater.inference.experiments.comparison import Comparison
from updater.inference.families import make_family
from updater.inference.priors import parse_prior

PEER = "bayesian-testing"
CALLS = 20
TESTS = 5000
CONFIG = """
streams.s = { family = "bernoulli", labels = ["test", "arm"] }
experiments.e = { stream = "s", arm = "arm", control = "0", goal = "higher", each = ["test"] }
"""


def milliseconds(work) -> float:
    return 1000 * seconds(lambda: [work() for _ in range(CALLS)]) / CALLS


def one_experiment(arms: int, trials: int) -> Iterator[Row]:
    successes = np.random.default_rng(arms).binomial(trials, 0.1, arms)
    peer = BinaryDataTest()
    for arm, total in enumerate(successes.tolist()):
        peer.add_variant_data_agg(str(arm), trials, total, a_prior=1, b_prior=1)
    prior, stats = parse_prior(make_family("bernoulli"), None), np.column_stack([successes, np.full(arms, trials)])
    engine = Engine.from_toml(CONFIG)
    engine.observe_many("s", successes, trials=trials, test="t", arm=np.arange(arms))

    def figures():
        comparison = Comparison(prior.posterior(stats), arms)
        return comparison.standing(higher_is_better=True), comparison.lifts(0.95)

    def whole_result() -> float:
        """Each result follows an event, which is not timed, so that nothing is remembered from the one before."""
        total = 0.0
        for _ in range(CALLS):
            engine.request(
                {"op": "ingest", "stream": "s", "json": b'{"value": 0, "trials": 0, "test": "t", "arm": "0"}'}
            )
            total += seconds(lambda: engine.experiment("e"))
        return 1000 * total / CALLS

    (result,) = engine.experiment("e")
    for row, p_best in zip(peer.evaluate(seed=1), figures()[0].p_best[0], strict=True):
        assert (
            abs(row["prob_being_best"] - p_best) < 0.02
            and abs(result["arms"][row["variant"]]["p_best"] - p_best) < 1e-9
        )
    theirs, ours, whole = side_by_side(lambda: milliseconds(peer.evaluate), lambda: milliseconds(figures), whole_result)
    size = f"{arms} arms of {trials:,} trials"
    yield Row(f"`p_best`, loss and lift intervals, {size}", ours, "ms", PEER, theirs)
    yield Row(f"The whole result with its verdict, {size}", whole, "ms", PEER, theirs, 2)


def many_experiments() -> Iterator[Row]:
    """Two arms each, a week of hourly periods old."""
    rng, now = np.random.default_rng(0), 1.8e9
    engine = Engine.from_toml(CONFIG, lambda: now)
    monitor = engine.node.state.monitors["experiment", "e"]

    def send(tests: int) -> None:
        values = rng.binomial(100, 0.1, 2 * tests)
        engine.observe_many("s", values, trials=100, test=np.arange(tests).repeat(2), arm=np.tile([0, 1], tests))

    def after_events(tests: int, work) -> float:
        send(tests)
        return 1000 * seconds(work)

    def longest_slice() -> float:
        send(TESTS)
        marks = [time.perf_counter()]
        for job in engine.node.review(monitor, now), monitor.results(now):
            marks += [time.perf_counter() for _ in job]
        return 1000 * np.diff([*marks, time.perf_counter()]).max()

    gc.freeze()  # as the daemon does once its modules are loaded
    for _ in range(168):
        now += 3600
        send(TESTS)
    results = engine.experiment("e")
    assert len(results) == TESTS and all(arm["n"] == 16_800 for it in results for arm in it["arms"].values())
    name = f"{TESTS:,} experiments in one stream"
    yield Row(f"{name}: an event for every arm", median(lambda: 1000 * seconds(lambda: send(TESTS))), "ms")
    yield Row(f"{name}: verdicts, all changed", median(lambda: after_events(TESTS, engine.flush)), "ms")
    yield Row(f"{name}: verdicts, 50 changed", median(lambda: after_events(50, engine.flush)), "ms")
    for changed, tests in ("all", TESTS), ("50", 50):
        took = median(lambda tests=tests: after_events(tests, lambda: engine.experiment("e")))
        yield Row(f"{name}: every whole result, {changed} changed", took, "ms")
    yield Row(f"{name}: longest pause for verdicts and results", median(longest_slice), "ms", target=50)


def run() -> Iterator[Row]:
    for arms in (2, 5, 20):
        yield from one_experiment(arms, 10_000)
    yield from one_experiment(2, 100)
    yield from many_experiments()
