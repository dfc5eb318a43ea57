"""The last review of a replay's alerts, with a process for each.

An alert takes its steps one after the other, so a month of them is a long wait. But no alert depends on another.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

from updater.config import AlertConfig, StreamConfig
from updater.jobs import finish
from updater.monitors.alerts import Alert, make_alert
from updater.monitors.alerts.stepwise import StepwiseAlert
from updater.state import codec
from updater.state.stream import Stream

WORTH_A_PROCESS = 2000  # steps, which take about as long as its start


def conclude_side_by_side(alerts: Sequence[Alert], now: float, cores: int, progress: Callable[[float], None]) -> None:
    """Bring up to date the alerts that have far to go. Their notices stay pending, for their next review to give."""
    behind = [alert for alert in alerts if not alert.failure and alert.inbox.turns() >= WORTH_A_PROCESS]
    workers = min(cores, len(behind))
    if workers < 2:
        return
    behind.sort(key=_cost_of_a_step, reverse=True)  # so that no core is left alone with a slow one at the end
    # A worker may be killed, as for lack of memory, or the system may allow none. The next review does what is left.
    with suppress(BrokenProcessPool, OSError):
        _conclude_in_pool(behind, now, workers, progress)


def _conclude_in_pool(alerts: Sequence[Alert], now: float, workers: int, progress: Callable[[float], None]) -> None:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent)
    try:
        jobs = {}
        for alert in alerts:
            stream = alert.stream
            saved = codec.encode([stream.data_id, stream.born, stream.save(), alert.save()])
            jobs[pool.submit(_concluded, stream.config, alert.config, saved, now)] = alert
        for count, job in enumerate(as_completed(jobs), 1):
            jobs.pop(job).restore(codec.decode(job.result()))
            progress(count / len(alerts))
    finally:
        pool.terminate_workers()


def _cost_of_a_step(alert: Alert) -> int:
    return 2 * isinstance(alert, StepwiseAlert) + bool(alert.stream.config.per)


def _concluded(stream_config: StreamConfig, config: AlertConfig, saved: bytes, now: float) -> bytes:
    data_id, born, of_stream, of_alert = codec.decode(saved)
    stream = Stream(stream_config, data_id, born)
    stream.restore(of_stream)
    alert = make_alert(config, stream)
    alert.restore(of_alert)
    del of_alert  # or its steps would be held twice
    alert.retrospective = True
    finish(alert.conclude(now))
    return codec.encode(alert.save())


def _end_with_parent() -> None:
    """Without a traceback after Ctrl-C, and without being left behind after a kill."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
