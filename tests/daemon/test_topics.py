import msgpack
import pytest

from updater.config import StreamConfig
from updater.daemon.topics import Sorted, Topics

EVENT, JSON = msgpack.packb({"value": 1}), b'{"value": 1}'
MANY = msgpack.packb([{"value": 1}] * 20)


def sort(topics, *frames):
    into = Sorted()
    streams = [StreamConfig(name=str(number), family="poisson", topic=topic) for number, topic in enumerate(topics)]
    Topics(streams).sort(list(frames), into, count_strays=True)
    return dict(into.bodies), into.strays


@pytest.mark.parametrize("body", [EVENT, MANY, JSON])
@pytest.mark.parametrize(("topic", "sent"), [("k1", "k1"), ("", ""), ("m.*", "m.cpu"), ("m*", "m.größe"), ("*", "x")])
def test_two_frames_or_one(topic, sent, body):
    sent = sent.encode()
    frames = [sent, body, sent + body, *([sent + b" " + body] if sent else [body]), sent, body]
    assert sort([topic], *frames) == ({"0": [body] * 4}, 0)


def test_topics_match_exactly_and_may_be_shared():
    frames = [b"k10", EVENT, b"k10" + EVENT, b"k1", EVENT]
    assert sort(["k1", "k1", "k*"], *frames) == ({"0": [EVENT], "1": [EVENT], "2": [EVENT] * 3}, 0)
    assert sort(["k1"], *frames) == ({"0": [EVENT]}, 2)


def test_a_message_without_a_body_or_with_garbage_does_not_swallow_the_next():
    assert sort(["k"], b"k", b"k" + EVENT) == ({"0": [b"", EVENT]}, 0)
    assert sort(["k"], b"k", b"k", EVENT, b"k", b"junk", b"k", EVENT) == ({"0": [b"", EVENT, b"junk", EVENT]}, 0)
    assert sort(["k"], b"stray", b"k", EVENT, b"k", EVENT, b"extra", b"k", EVENT) == ({"0": [EVENT] * 3}, 2)
