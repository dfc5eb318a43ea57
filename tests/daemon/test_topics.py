import msgpack
import pytest

from updater.config import StreamConfig
from updater.daemon.topics import Sorted, Topics

EVENT, JSON = msgpack.packb({"value": 1}), b'{"value": 1}'
MANY = msgpack.packb([{"value": 1}] * 20)


def sort(wanted, *messages):
    """Plain topics must give the same from a flat list of frames as from whole messages."""
    topics = Topics(StreamConfig(name=str(number), family="poisson", topic=it) for number, it in enumerate(wanted))
    whole, flat = Sorted(), Sorted()
    topics.sort(messages, whole, count_strays=True)
    if topics.are_plain:
        topics.sort_flat([frame for frames in messages for frame in frames], flat, count_strays=True)
        assert flat == whole
    return dict(whole.bodies), whole.strays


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
