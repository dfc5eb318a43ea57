"""A steady counter stays steady across a crash, however long the daemon is away and whenever a reading waits for it."""

from contextlib import closing

import pytest

from tests.store.everything import stored_engine

CONFIG = """
[streams.s]
family = "poisson"
per = "1s"
cumulative = true
{memory}
[alerts.low]
stream = "s"
below = 50
half_life = "1m"
[alerts.high]
stream = "s"
above = 200
window = "1m"
[alerts.changed]
stream = "s"
change = true
"""
START = 1_700_000_000.0


def run(own, begin, end, every):
    """A reading every so often, and a look every ten seconds."""
    for second in range(begin, end, 10):
        own.clock.now = START + second
        if second % every == 0:
            own.observe("s", 100 * second)
        own.flush()


@pytest.mark.parametrize(
    ("every", "memory", "down_s", "waiting"),
    [
        (10, 'half_life = "1m"', 600, "oldest"),
        (10, 'half_life = "1m"', 86_400, "newest"),
        (10, "", 86_400, "oldest"),
        (60, 'window = "30m"', 60, "none"),
        (60, 'half_life = "10m"', 86_400, "newest"),
        (60, "", 600, "oldest"),
        (20, 'window = "10m"', 86_400, "none"),
    ],
)
def test_a_crash_raises_no_notice_and_leaves_the_rate_right(tmp_path, every, memory, down_s, waiting):
    config = CONFIG.format(memory=memory)
    own, store = stored_engine(tmp_path, START, config)
    with closing(store):
        run(own, 0, 900, every)
    back = 900 + down_s
    own, store = stored_engine(tmp_path, START + back, config)
    with closing(store):
        if waiting != "none":
            second = 900 if waiting == "oldest" else back - every
            own.observe("s", 100 * second, time=START + second)
            own.flush()
        run(own, back, back + 1, every)
        assert own.summary("s")[0]["mle"] == pytest.approx(100, rel=0.1)
        run(own, back + 10, back + 601, every)
        assert own.summary("s")[0]["mle"] == pytest.approx(100, rel=0.1)
        assert own.node.state.outbox.serial == 0
