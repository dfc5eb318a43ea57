"""The page of all alerts with their notices, and the page of one alert with its groups."""

from collections import Counter

from updater.jobs import Job
from updater.monitors.alerts import Alert
from updater.web.reader import key_of
from updater.web.recorder import Recorder
from updater.web.views.choice import Choice
from updater.web.views.figures import Plain, about
from updater.web.views.group import budgets, group_view
from updater.web.views.listing import listing
from updater.web.views.notices import FIELDS, alerts_of, all_notices, with_present
from updater_client.errors import named

GROUPS = 200  # that are explained. Any other is found by a search.


def alerts_view(recorder: Recorder, choice: Choice) -> Job[Plain]:
    reader = recorder.reader
    firing = yield from reader.ask("alerts")
    counts = Counter(notice["alert"] for notice in firing)
    rules = [_rule(alert) | {"firing": counts[name]} for name, alert in alerts_of(reader).items()]
    rows = yield from all_notices(list(reader.state.past.notices), firing)
    table = yield from listing(rows, (), FIELDS, choice, lambda row: (row["text"], row["severity"] or "", *row["key"]))
    if choice.format != "csv":
        table["rows"] = yield from with_present(reader, table["rows"])
    return {"name": "Alerts", "rules": sorted(rules, key=lambda rule: not rule["firing"]), "table": table}


def alert_view(recorder: Recorder, name: str, choice: Choice) -> Job[Plain]:
    """An alert that pools all its keys has one group, which is shown at once."""
    alert = named("alert", name, alerts_of(recorder.reader))
    view = _rule(alert) | {"stream": about(recorder.reader.state, alert.stream), "by": alert.groups.by}
    if alert.failure:
        return view
    if choice.key is None and alert.groups.by:
        return view | (yield from _groups(recorder, alert, choice))
    key = choice.key_of(alert.groups.by) if alert.groups.by else ()
    return view if key is None else view | (yield from group_view(recorder.reader, alert, key, choice))


def _rule(alert: Alert) -> Plain:
    config = alert.config
    settings = {name: getattr(config, name) for name in ("name", "stream", "severity", "annotations")}
    return settings | {"kind": config.kinds[0], "rule": alert.rule(), "failure": alert.failure}


def _groups(recorder: Recorder, alert: Alert, choice: Choice) -> Job[Plain]:
    reader = recorder.reader
    explained = yield from alert.explain(reader.clock(), {}, GROUPS, choice.search)
    rows = [{"key": key_of(it), "status": it["state"], "reason": it["reason"]} for it in explained["groups"]]
    fields = ["status", "reason"]
    if alert.config.objective:
        left = yield from budgets(reader, alert, [row["key"] for row in rows])
        rows = [row | {"budget_left": left.get(row["key"], {}).get("left")} for row in rows]
        fields.append("budget_left")
    table = yield from listing(rows, alert.groups.by, fields, choice)
    return {"table": table, "groups": explained["matched"], "explained": len(rows), "firing": explained["firing"]}
