"""A replay's alerts say the same whether they are worked out in this process or in others."""

import multiprocessing
from unittest.mock import Mock

import numpy as np
import pytest

from tests.situations import quiet_month
from updater.config import parse_config
from updater.monitors.alerts import parallel
from updater.replay import Replay

T0 = 1_700_000_000
MORE = """
[streams.latency]
family = "histogram"
labels = ["service"]
fields = { value = "ms" }

[alerts]
high = { stream = "errors", above = 0.02, for = "1m" }
changed = { stream = "errors", change = true }
spiked = { stream = "errors", spike = true }
budget = { stream = "errors", objective = 0.999 }
gone = { stream = "errors", absent = "5m" }
stopped = { stream = "traffic", below = 0.1, for = "1m" }
fell = { stream = "traffic", change = true, by = [] }
slow = { stream = "latency", quantile = 0.5, above = 500, window = "10m" }
"""
CONFIG = quiet_month.STREAMS + MORE


def test_every_kind_of_alert_gives_the_same_notices(tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    lines = ["time,service,requests,errors,ms"]
    for minute in range(240):
        is_broken = 120 <= minute < 150
        errors = 300 if is_broken or minute == 90 else rng.poisson(0.3)
        lines.append(f"{T0 + 60 * minute},breaks,1000,{errors},{900 if is_broken else 40}")
        if not 180 <= minute < 210:
            lines.append(f"{T0 + 60 * minute},dies,{rng.poisson(20_000)},0,40")
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    monkeypatch.setattr(parallel, "WORTH_A_PROCESS", 100)
    config = parse_config(CONFIG)
    workers = set()

    def progress(work, share):
        workers.update(multiprocessing.active_children())

    here = Replay(config, [tmp_path / "rows.csv"], progress=progress)
    assert not workers
    elsewhere = Replay(config, [tmp_path / "rows.csv"], progress=progress, cores=2)
    assert len(workers) == 2
    assert {notice["alert"] for notice in here.alerts()} == set(config.alerts)
    assert elsewhere.result() == here.result()
    assert elsewhere.engine.alerts() == here.engine.alerts()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("multiprocessing.context.SpawnContext.Lock", OSError(38, "a system with no /dev/shm")),
        ("multiprocessing.context.SpawnProcess._Popen", BrokenPipeError(32, "a worker is killed as it starts")),
    ],
)
def test_a_replay_goes_on_alone_if_no_worker_can_start(tmp_path, monkeypatch, call, error):
    lines = [f"{T0 + 60 * minute},a,1000,{300 * (minute > 20)},40" for minute in range(30)]
    (tmp_path / "rows.csv").write_text("\n".join(["time,service,requests,errors,ms", *lines]))
    monkeypatch.setattr(parallel, "WORTH_A_PROCESS", 10)
    monkeypatch.setattr(call, failing := Mock(side_effect=error))
    here, elsewhere = (Replay(parse_config(CONFIG), [tmp_path / "rows.csv"], cores=cores) for cores in (1, 2))
    assert failing.called
    assert here.alerts() and elsewhere.alerts() == here.alerts()
