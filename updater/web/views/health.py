"""What is wrong with the daemon itself: rejected events, failing inputs, and receivers that cannot be reached."""

from updater.query.health import input_figures, troubles
from updater.web.recorder import Recorder
from updater.web.views.figures import Plain

RECENT_S = 300.0


def rejections(recorder: Recorder) -> list[Plain]:
    """The latest first. One from before the daemon started has no `time`."""
    state = recorder.reader.state
    places = [(None, state.rejected), *((name, stream.rejected) for name, stream in state.streams.items())]
    found = [
        {"stream": name, "reason": reason, "count": it.count, "example": it.example}
        | {"time": recorder.rejected_at.get((name, reason))}
        for name, rejected in places
        for reason, it in rejected.items()
    ]
    return sorted(found, key=lambda rejection: -(rejection["time"] or 0))


def health(recorder: Recorder, status: Plain) -> Plain:
    """`troubles` are sentences about what is wrong now. Only a daemon's status has inputs and receivers."""
    rejected = rejections(recorder)
    said = []
    if "inputs" in status:
        reload = {"error": status["reload"]["error"] and "see the daemon's log"}  # It may quote the config.
        present: Plain = status | {"reload": reload, "write_error": None, "retired": [], "refused_connections": 0}
        said = [f"{it[0].upper()}{it[1:]}." for it in troubles(present)]
    recent = [it for it in rejected if it["time"] and recorder.reader.clock() - it["time"] < RECENT_S]
    for it in recent[:2]:
        said.append(f"Events{f' of {it["stream"]}' if it['stream'] else ''} are being rejected: {it['example']}")
    return {
        "troubles": said,
        "rejections": rejected,
        "rejected": sum(it["count"] for it in rejected),
        "inputs": [
            {"name": name, "kind": it["kind"], "error": it["error"], "figures": input_figures(it)}
            for name, it in status.get("inputs", {}).items()
        ],
    }
