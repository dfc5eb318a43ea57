"""Summaries, results and alerts as tables in the terminal. Labels stay text: never markup or control codes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from updater.clock import moment_text
from updater_client.errors import printable
from updater_client.protocol import ACTIONS, percentile_name

Row = Mapping[str, Any]
FIGURES = ("n", "total", "mean", "lower", "upper")
SHOWN_CATEGORIES = 20
SHOWN_SEGMENTS = 20
ADJUSTED = "means and chances compare the arms within periods, and allow for overdispersion or a covariate"
COLOURS = {"ship": "green", "stop": "blue", "check": "yellow", "fix": "red", "firing": "red"}


def safe(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def figure(value: Any) -> str:
    if value is None:
        return "-"
    if value == round(value) and abs(value) < 1e15:
        return f"{int(value):,}"
    return f"{value:,.{max(1, 8 - len(str(int(abs(value)))))}f}" if 1000 <= abs(value) < 1e15 else f"{value:.5g}"


def table(names: Sequence[str], numbers: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    """Columns of text, then columns of figures."""
    made = Table(box=None, header_style="bold", pad_edge=False)
    for name in names:
        made.add_column(safe(name), overflow="fold")
    for name in numbers:
        made.add_column(safe(name), justify="right", no_wrap=True)
    for row in rows:
        made.add_row(*map(safe, row))
    return made


def stream_view(name: str, rows: Sequence[Row], matched: int | None = None) -> RenderableType:
    heading = safe(name, "bold cyan")
    if not rows:
        return heading.append(": no data yet", "not bold default")
    if "since" in rows[0]:
        heading.append(
            f" from {moment_text(rows[0]['since'])} until {moment_text(rows[0]['until'])}", "not bold default"
        )
    labels = list(rows[0]["labels"])
    if isinstance(rows[0]["total"], dict):
        labels.append("category")
    notes = [
        safe(f"{' '.join(row['labels'].values()) or name}: {row['problem']}", "red")
        for row in rows
        if row.get("problem")
    ]
    if matched and matched > len(rows):
        notes.append(Text(f"and {matched - len(rows):,} more keys; see --sort, --where and --limit, or --json", "dim"))
    if "quantiles" in rows[0]:
        return Group(heading, _quantiles_view(labels, rows), *notes)
    return Group(heading, table(labels, FIGURES, [line for row in rows for line in _lines(row)]), *notes)


def series_view(name: str, rows: Sequence[Row]) -> RenderableType:
    """The time is shown as a first label."""
    dated = [{**row, "labels": {"time ": moment_text(row["time"]), **row["labels"]}} for row in rows]
    return stream_view(name, dated)


def _quantiles_view(labels: Sequence[str], rows: Sequence[Row]) -> Table:
    names = [percentile_name(float(quantile)) for quantile in rows[0]["quantiles"]]
    lines = [
        [*row["labels"].values(), figure(row["n"]), figure(row["mle"]), *map(_quantile, row["quantiles"].values())]
        for row in rows
    ]
    return table(labels, ["n", "mean", *names], lines)


def _quantile(figures: Row) -> str:
    """Three digits are all that a bin can tell.

    >>> _quantile({"median": 1234.5, "lower": 987.6, "upper": None})
    '1,230 (988 or more)'
    """
    if figures["median"] is None:
        return figure(None)
    texts = {name: figure(value and float(f"{value:.3g}")) for name, value in figures.items()}
    reach = "or more" if figures["upper"] is None else f"to {texts['upper']}"
    return f"{texts['median']} ({texts['lower']} {reach})"


def _lines(row: Row) -> Iterator[list[str]]:
    key, totals = list(row["labels"].values()), row["total"]
    if not isinstance(totals, dict):
        yield [*key, *(figure(row[name]) for name in FIGURES)]
        return
    common = set(sorted(totals, key=lambda category: -totals[category])[:SHOWN_CATEGORIES])
    for category in (category for category in totals if category in common):
        yield [*key, category, figure(row["n"]), *(figure(row[name][category]) for name in FIGURES[1:])]
    if len(totals) > len(common):
        yield [*key, f"and {len(totals) - len(common):,} rarer", *[""] * len(FIGURES)]


def _span(interval: Row | None) -> str:
    if not interval or interval["lower"] is None:
        return ""
    return " to ".join("any" if interval[end] is None else f"{interval[end]:+.1%}" for end in ("lower", "upper"))


def _chance(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def result_view(result: Row) -> RenderableType:
    labels = "".join(f" {label}={value}" for label, value in result["labels"].items())
    heading = safe(result["experiment"] + labels, "bold cyan") + Text(": ")
    colour = COLOURS.get(result["action"], "")
    heading += safe(result["verdict"], colour)
    if (decided := result.get("decided")) and decided.get("time") is not None:
        heading += Text(f", decided at {moment_text(decided['time'])}")
    if result["ended"] is not None:
        heading += Text(f", ended at {moment_text(result['ended'])}")
    elif "progress" in result:
        heading += Text(f", {result['progress']:.0%} of its planned size")
        if round(result["days_left"] or 0, 1):
            heading += Text(f", about {result['days_left']:,.1f} days left")
    lines = [
        [
            name,
            "" if result["verdict"] == "invalid" else arm.get("status", ""),
            *(figure(arm.get(field)) for field in ("n", "total", "mean")),
            _chance(arm.get("p_best")),
            _span(arm.get("safe_lift")),
        ]
        for name, arm in result["arms"].items()
    ]
    arms: list[RenderableType] = []
    if lines:
        arms.append(table(["arm", "status"], ["n", "total", "mean", "chance best", "safe lift"], lines))
    if lines and "metrics" in result:
        arms += [Text(), _metrics_view(result["metrics"])]
    if any(result.get("segments", {}).values()):
        arms += [Text(), _segments_view(result["segments"])]
    notes = [Text(ADJUSTED, "dim")] if result["adjusted"] else []
    for old in result["withdrawn"]:
        claim = "equivalent" if old["winner"] is None else f"{old['winner']} wins"
        notes.append(safe(f"withdrawn at {moment_text(old['withdrawn_at'])}: {claim}. {old['reason']}", "dim"))
    return Group(heading, safe(result["advice"], f"bold {colour}"), safe(result["reason"]), *arms, *notes)


def _metrics_view(metrics: Mapping[str, Row]) -> Table:
    lines = [
        [
            metric,
            name,
            arm.get("status", ""),
            arm.get("guardrail", ""),
            figure(arm["mean"]),
            _span(arm.get("safe_lift")),
        ]
        for metric, own in metrics.items()
        for name, arm in own["arms"].items()
    ]
    return table(["metric", "arm", "status", "guardrail"], ["mean", "safe lift"], lines)


def _segments_view(segments: Mapping[str, Mapping[str, Row]]) -> RenderableType:
    """The largest segments, and any whose split is broken."""
    named = {f"{label}={value}": own for label, values in segments.items() for value, own in values.items()}
    sizes = {segment: sum(arm["n"] for arm in own["arms"].values()) for segment, own in named.items()}
    largest = sorted(sizes, key=lambda segment: -sizes[segment])[:SHOWN_SEGMENTS]
    shown = {segment: own for segment, own in named.items() if segment in largest or own["split"]["mismatch"]}
    lines = [
        [segment, own["split"]["status"], name, figure(arm["n"]), figure(arm["mean"]), _span(arm.get("safe_lift"))]
        for segment, own in shown.items()
        for name, arm in own["arms"].items()
    ]
    more = len(named) - len(shown)
    notes = [Text(f"and {more:,} smaller segments; see --json", "dim")] if more else []
    return Group(table(["segment", "split", "arm"], ["n", "mean", "safe lift"], lines), *notes)


def alerts_view(alerts: Sequence[Row]) -> RenderableType:
    lines = (
        Text(f"{moment_text(alert['time'])} ")
        + safe(alert["state"], COLOURS.get(alert["state"], ""))
        + safe(f" {alert['text']}")
        for alert in alerts
    )
    return Group(Text("alerts", "bold cyan"), *lines)


def overview(
    found: Mapping[str, Any], most: int | None = None, matched: Mapping[str, int] | None = None
) -> RenderableType:
    """A view of {"streams": {name: rows}, "experiments": {name: results}, "alerts": [...]}, `most` rows of each."""
    views = [
        stream_view(name, rows[:most], (matched or {}).get(name, len(rows))) for name, rows in found["streams"].items()
    ]
    for name, results in found["experiments"].items():
        results = sorted(results, key=lambda result: ACTIONS.index(result["action"]))
        if len(results) > 1:
            tally = Counter(result["action"] for result in results)
            views.append(safe(f"{name}: " + ", ".join(f"{it} {count:,}" for it, count in tally.items()), "bold"))
        views += map(result_view, results[:most])
        if more := len(results[most:]) if most else 0:
            views.append(safe(f"and {more:,} more results of {name}; see --limit or --json", "dim"))
        if not results:
            views.append(safe(f"{name}: no data yet"))
    views += [alerts_view(found["alerts"])] if found["alerts"] else []
    return Group(*[part for view in views for part in (Text(), view)][1:])


def console() -> Console:
    made = Console(highlight=False)
    if not made.is_terminal:
        made.width = 10_000  # a pipe gets whole lines
    return made
