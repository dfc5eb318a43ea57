"""Notices as rows: what was said at the time and, while a group is firing, where it stands now."""

import heapq
from collections.abc import Callable, Sequence
from operator import itemgetter

from updater.jobs import Job
from updater.monitors.alerts import Alert
from updater.monitors.alerts.standing import Standing
from updater.state.stream import Stream
from updater.web.reader import Key, Reader, key_of
from updater.web.views.figures import Plain
from updater.web.views.listing import in_slices

FIELDS = ("time", "status", "alert", "stream", "group", "severity", "text")
FIRING = 4  # groups that are spelled out on a page about something else


def alerts_of(reader: Reader) -> dict[str, Alert]:
    return {it.config.name: it for it in reader.state.monitors.values() if isinstance(it, Alert)}


def notice_row(notice: Plain, is_firing: bool) -> Plain:
    """A notice of firing has the status "fired" once that is over, and so has a summary."""
    return {name: notice.get(name) for name in ("time", "alert", "stream", "severity", "text", "cause")} | {
        "status": "firing" if is_firing else "resolved" if notice["state"] == "resolved" else "fired",
        "key": key_of(notice),
        "group": ", ".join(f"{label} = {value}" for label, value in notice["labels"].items()),
    }


def all_notices(past: Sequence[Plain], firing: list[Plain]) -> Job[list[Plain]]:
    """The newest first. One that is firing is listed even if the history no longer has it."""
    rows = yield from in_slices(lambda notice: notice_row(notice, True), firing)
    identity = itemgetter("alert", "key", "time")
    listed = set(map(identity, rows))
    earlier = yield from in_slices(lambda notice: notice_row(notice, False), past[::-1])
    rows += [row for row in earlier if row["status"] == "resolved" or identity(row) not in listed]
    return sorted(rows, key=itemgetter("time"), reverse=True)


def standing_of(alert: Alert, key: Key, now: float) -> Standing | None:
    if alert.failure or len(key) != len(alert.groups.by):
        return None
    rows = alert.groups.find_all([key])
    return alert.standings(rows, now)[0] if len(rows) else None


def with_present(reader: Reader, rows: list[Plain]) -> Job[list[Plain]]:
    alerts = alerts_of(reader)
    found = []
    for row in rows:
        alert = alerts.get(row["alert"])
        standing = alert and row["status"] == "firing" and standing_of(alert, row["key"], reader.clock())
        found.append(row | {"is_declared": alert is not None, "present": standing.reason if standing else None})
        yield
    return found


def latest_firing(reader: Reader, firing: list[Plain]) -> Job[Plain]:
    newest = heapq.nlargest(FIRING, reversed(firing), key=itemgetter("time"))
    rows = yield from with_present(reader, [notice_row(notice, True) for notice in newest])
    return {"firing": rows, "firing_count": len(firing)}


def firing_on(reader: Reader, stream: Stream) -> Callable[[Key], list[Plain]]:
    """For a key of the stream, the firing groups that it is part of."""
    alerts = [alert for alert in alerts_of(reader).values() if alert.stream is stream]

    def groups(key: Key) -> list[Plain]:
        labels = dict(zip(stream.config.labels, key, strict=True))
        found = []
        for alert in alerts:
            group = tuple(labels[label] for label in alert.groups.by)
            is_watched = all(labels[label] in wanted for label, wanted in alert.config.where.items())
            if is_watched and alert.groups["firing"][alert.groups.find_all([group])].any():
                found.append({"alert": alert.config.name, "key": group})
        return found

    return groups
