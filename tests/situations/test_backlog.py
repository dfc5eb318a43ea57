"""One monitor's backlog holds up no other."""

from contextlib import closing

import numpy as np

from tests.support import engine
from updater.daemon.scheduler import Scheduler

CONFIG = """
[streams.history]
family = "bernoulli"
[streams.live]
family = "bernoulli"
[alerts.busy]
stream = "history"
change = true
[alerts.outage]
stream = "live"
above = 0.1
half_life = "1m"
"""


def test_an_outage_fires_while_another_alert_works_through_a_day_of_history():
    own = engine(CONFIG)
    node, now = own.node, own.clock.now
    scheduler = Scheduler()

    def ingest(stream, size, **columns):
        own.request({"op": "ingest", "stream": stream, "columns": columns, "size": size})

    def interval():
        """As the daemon's loop, but counting slices of work and not seconds."""
        for name, job in node.upkeep(now):
            scheduler.start(name, job)
        for _ in range(20):
            scheduler.run(0)

    with closing(scheduler):
        ingest("history", 8640, value=1, trials=100, time=now - 10.0 * np.arange(8640))
        interval()
        ingest("live", 1, value=500, trials=1000)
        interval()
        assert node.state.outbox.serial == 1
        assert scheduler.has_work
