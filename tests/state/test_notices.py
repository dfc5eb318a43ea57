import random
from collections import Counter

from updater.state.notices import Backlog, Notice


def told(notices):
    """How many notices of each name these stand for."""
    counts = Counter()
    for notice in notices:
        counts[notice.name] += sum(notice.body.get("counts", {"itself": 1}).values())
    return counts


def test_every_notice_is_delivered_waits_or_is_in_a_summary():
    chance, backlog, sent, delivered = random.Random(0), Backlog(50), Counter(), []
    for serial in range(5000):
        name = chance.choices(["storm", "gale", "rare"], [100, 30, 1])[0]
        kind, body = ("experiment", {"verdict": "winner"}) if name == "gale" else ("alert", {"state": "firing"})
        sent[name] += 1
        backlog.add(Notice(serial, kind, name, body | {"time": serial}))
        assert len(backlog) <= 50
        if serial % 700 == 0:
            delivered += list(backlog)[:30]
            backlog.remove(notice.serial for notice in delivered)
    assert told([*delivered, *backlog]) == sent
    assert not any("counts" in notice.body for notice in [*delivered, *backlog] if notice.name == "rare")
    assert [notice.serial for notice in backlog] == sorted(notice.serial for notice in backlog)


def test_with_one_notice_each_the_oldest_goes():
    backlog = Backlog(2)
    assert [backlog.add(Notice(serial, "alert", name, {})) for serial, name in enumerate("abc")] == [0, 0, 1]
    assert [notice.name for notice in backlog] == ["b", "c"]
