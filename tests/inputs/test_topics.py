import msgpack
import pytest

from updater.config import StreamConfig
from updater.inputs.topics import Sorted, Topics

EVENT, JSON = msgpack.packb({"value": 1}), b'{"value": 1}'
MANY = msgpack.packb([{"value": 1}] * 20)


def sort(wanted, *messages):
    """Each stream's bodies, and the number of messages that none took."""
    topics = Topics(StreamConfig(name=str(number), family="poisson", topic=it) for number, it in enumerate(wanted))
    found, bodies = Sorted(), {}
    topics.sort(messages, found, count_strays=True)
    for streams, own in found.bodies.items():
        for stream in streams:
            bodies.setdefault(stream, []).extend(own)
    return bodies, found.strays


@pytest.mark.parametrize("body", [EVENT, MANY, JSON])
@pytest.mark.parametrize(
    ("topic", "sent"), [("k1", "k1"), ("ü", "ü"), ("", ""), ("m.*", "m.cpu"), ("m*", "m.größe"), ("*", "x")]
)
def test_two_frames_or_one_numbered_or_not(topic, sent, body):
    sent = sent.encode()
    messages = [[sent, body], [sent + body], [sent + b" " + body], [sent, body, b"#p:1"], [sent + body, b"#p:2"]]
    assert sort([topic], *messages) == ({"0": [body] * 5}, 0)
    assert sort([topic], [sent, body], [sent, body]) == ({"0": [body] * 2}, 0)


def test_topics_match_exactly_and_may_be_shared():
    messages = [[b"k10", EVENT], [b"k10" + EVENT], [b"k1", EVENT]]
    assert sort(["k1", "k1", "k*"], *messages) == ({"0": [EVENT], "1": [EVENT], "2": [EVENT] * 3}, 0)
    assert sort(["k1"], *messages) == ({"0": [EVENT]}, 2)
    assert sort(["k1", "k10"], messages[0], messages[2]) == ({"0": [EVENT], "1": [EVENT]}, 0)


def test_a_topic_in_its_own_frame_may_hold_anything():
    assert sort(["log.*"], [b"log.sshd[12]", JSON], [b"log./users/{id}", JSON]) == ({"0": [JSON] * 2}, 0)


def test_a_message_without_a_body_or_with_garbage_does_not_swallow_the_next():
    assert sort(["k"], [b"k"], [b"k" + EVENT]) == ({"0": [b"", EVENT]}, 0)
    assert sort(["k"], [b"k"], [b"k", EVENT], [b"k", b"junk"], [b"k", EVENT]) == (
        {"0": [b"", EVENT, b"junk", EVENT]},
        0,
    )
    assert sort(["k"], [b"stray"], [b"k" + EVENT], [EVENT], [b"k", EVENT]) == ({"0": [EVENT] * 2}, 2)
    assert sort([""], [b"junk"], [JSON], [b"typo", JSON]) == ({"0": [b"junk", JSON]}, 1)


def test_plain_text_after_a_wanted_topic_is_its_body_and_not_another_topic():
    assert sort(["temp"], [b"temp 20.5"], [b"temperature 3"], [b"temp hall " + JSON]) == ({"0": [b" 20.5"]}, 2)
