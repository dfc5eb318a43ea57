"""Change alerts that watch one way only."""

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World

COUNTS = 'family = "poisson"'


def levels(*means):
    return np.random.default_rng(1).poisson(np.repeat([100, 100, *means], 30))


def told(change, *means):
    values = levels(*means)
    notices = World(COUNTS, f"change = {change}").replay(values, START + 10 * np.arange(len(values)))
    return [it.get("cause") or ("rose" if it["after"] > it["before"] else "fell") for it in notices]


@pytest.mark.parametrize(
    ("change", "means", "expected"),
    [
        ('"up"', (400, 100), ["rose", "recovered"]),
        ('"down"', (25, 100), ["fell", "recovered"]),
        ('"up"', (25, 100), []),
        ('"down"', (400, 100), []),
        ('"down"', (400, 0), ["fell"]),
        ('"up"', (0, 1000), ["rose"]),
        ('"up"', (400, 10), ["rose", "recovered"]),
        ("true", (400, 0), ["rose", "recovered", "fell"]),
    ],
)
def test_a_change_is_judged_against_the_baseline(change, means, expected):
    assert told(change, *means) == expected


def test_a_new_direction_keeps_what_was_learned_and_takes_back_what_it_leaves_out():
    world = World(COUNTS, "change = true")
    world.run(levels(400))
    world.reload(COUNTS, 'change = "up"')
    world.run([400] * 3)
    assert world.states == ["firing"]
    world.reload(COUNTS, 'change = "down"')
    world.run([400] * 3)
    assert [notice.get("cause") for notice in world.notices] == [None, "removed"]
