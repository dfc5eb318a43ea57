"""The copies that a checkpoint is written from are made ahead, and must follow every later change to the state."""

import numpy as np

from tests.store.everything import CONFIG, START, feed
from tests.support import engine
from updater.arrays import column
from updater.state import codec

MORE = """
[streams.times]
family = "histogram"
labels = ["arm"]
half_life = "1m"
expire = "1m"
[experiments.joined]
stream = "fading"
unit = "user"
arm = "arm"
metrics.time = { stream = "times", measure = "mean", goal = "lower" }
"""


def test_a_state_that_changes_while_room_is_made_is_saved_as_it_is_in_the_end(monkeypatch):
    monkeypatch.setattr(column, "WORTH_ROOM_BYTES", 1)
    own = engine(CONFIG + MORE, START)
    random = np.random.default_rng(0)

    def change(step):
        feed(own, [step])
        own.observe_many("fading", 1.0, user=random.integers(500, size=20), arm=["A", "B"] * 10)
        own.observe_many("times", random.lognormal(0, 2, 20), user=random.integers(500, size=20), arm=f"{step // 3}")
        own.flush()

    for step in range(1, 8):
        change(step)
    state = own.node.state
    for number, _ in enumerate(state.make_room()):
        if number % 10 == 0:
            change(step := step + 1)
    change(step + 1)
    assert step > 15
    assert codec.encode(state.save()) == codec.encode(state.save())  # The second has no room, and copies all at once.
