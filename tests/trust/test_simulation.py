import pytest

from tests.trust.simulation import simulate
from tests.trust.whole import Whole
from updater.protocol.server import Server
from updater.state.history.history import History


def test_acknowledged_events_count_exactly_once():
    assert sum(simulate(seed).crashes for seed in range(60)) > 120


def test_inputs_joins_history_priors_and_migration_come_through_the_same_trouble():
    broken = set().union(*(simulate(seed, kind=Whole).broken_jobs for seed in range(4)))
    assert {"the writing of history", "the tidying of history", "learning the prior of logged"} <= broken


def test_a_seed_replays():
    first, second = simulate(7), simulate(7)
    assert (first.sent, first.crashes, first.now) == (second.sent, second.crashes, second.now)


class Hasty(Server):
    """Acknowledges before the commit."""

    def settle(self, now):
        self.stage(now)
        for peer, name, op, _ in self._pending:
            if op == "ack" and name in self._staged:
                self._send(peer, {"op": "ack", "producer": name, "sequence": self._staged[name], "rejected": {}})
        super().settle(now)


def test_it_catches_an_acknowledgement_before_the_commit():
    with pytest.raises(AssertionError, match="events counts 0"):
        for seed in range(60):
            simulate(seed, Hasty)


def test_it_catches_a_merge_that_keeps_what_it_merged(monkeypatch):
    shelve = History.shelve
    monkeypatch.setattr(History, "shelve", lambda it, added, dropped, *rest: shelve(it, added, (), *rest))
    with pytest.raises(AssertionError, match="does not add up"):
        for seed in range(20):  # Not every run has a merge.
            simulate(seed, kind=Whole)
