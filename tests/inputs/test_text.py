import numpy as np

from updater.inputs.text import Text


def test_a_character_is_found_however_far_it_is():
    lines = [b"x" * before + mark + b"y" * (before % 7) for before in range(1, 600) for mark in (b"", b"?")]
    for ordered in (lines, lines[::-1], lines[:3]):
        text = Text(b"\n".join(ordered) + b"\n")
        places = text.find("?", text.starts, text.ends) - text.starts
        assert np.array_equal(places, [len(line.partition(b"?")[0]) for line in ordered])
