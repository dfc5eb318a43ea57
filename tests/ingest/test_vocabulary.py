"""A decoder that has learned a label's texts gives the events that were sent, whatever comes next."""

import json
import random

import msgpack
import pytest

from updater.config import parse_config
from updater.ingest import vocabulary
from updater.ingest.decode import Decoder
from updater.ingest.plan import Plan

CONFIG = '[streams.s]\nfamily = "poisson"\nlabels = ["route"]\n'
USUAL = ["/a", "", "Österreich", 'a "quoted"\nline', "1", "1.0", "name", "_missing_"]


class Source:
    def __init__(self, format):
        self.plan = Plan(parse_config(CONFIG).streams["s"], [], needs_time=False)
        self.decoder = Decoder([self.plan], True, format)
        self.encode = msgpack.packb if format == "msgpack" else lambda events: json.dumps(events).encode()
        self.random = random.Random(0)

    def usual(self, count):
        return [{"route": self.random.choice(USUAL), "value": self.random.randrange(900)} for _ in range(count)]

    def check(self, events):
        bodies = [self.encode(events[start : start + 500]) for start in range(0, len(events), 500)]
        columns = self.decoder.decode(bodies, 0.0)[0].renamed(self.plan.sources(True))
        found = [(columns.cell("route", row), columns.cell("value", row)) for row in range(columns.size)]
        assert found == [(event.get("route"), event["value"]) for event in events]
        assert sorted(map(repr, columns.fields["route"].values)) == sorted({repr(route) for route, _ in found})

    @property
    def has_learned(self):
        return self.decoder._typed.kinds.get(("route",), str) is not str


@pytest.fixture(params=["msgpack", "json"])
def source(request, monkeypatch):
    monkeypatch.setattr(vocabulary.Vocabulary, "_learned", set())
    source = Source(request.param)
    source.check(source.usual(2000))
    assert source.has_learned
    return source


def test_a_few_new_texts_are_numbered_beside_the_known_ones(source):
    for turn in range(5):
        source.check([*source.usual(600), {"route": f"/new/{turn % 3}", "value": 1}, *source.usual(3)])
    source.check(source.usual(1))
    assert source.has_learned


def test_a_flood_of_new_texts_ends_it_until_texts_repeat_again(source):
    source.check([{"route": f"/scan/{number}", "value": 1} for number in range(3000)])
    assert not source.has_learned
    for _ in range(3):
        source.check(source.usual(2000))
    assert source.has_learned


def test_a_trickle_of_new_texts_is_not_kept_for_ever(source, monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_TEXTS", 10)
    for turn in range(13):
        source.check([*source.usual(200), {"route": f"/new/{turn}", "value": 1}])
    assert not source.has_learned


@pytest.mark.parametrize(
    "odd", [{"route": 7}, {"route": None}, {"route": "x" * 5000}, {"value": 2.5}, {"value": 2**63}, {"value": "3"}]
)
def test_an_event_of_other_types_keeps_its_own_values_and_its_neighbours_theirs(source, odd):
    source.check([*source.usual(700), {"route": "/a", "value": 1} | odd, *source.usual(700)])
    source.check(source.usual(700))
