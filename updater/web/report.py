"""A replay as one HTML file: the dashboard's own code and views, with all that they need inside it."""

import base64
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from updater import limits
from updater.jobs import finish
from updater.replay import Replay
from updater.web.assets import STATIC, allowance, plotly_script, plotly_styles
from updater.web.reader import Reader
from updater.web.recorder import Recorder
from updater.web.views import Choice, experiment_view, stream_view
from updater.web.views.experiment import in_full, in_order
from updater.web.views.notices import all_notices
from updater.web.views.stream import keys_table
from updater_client.errors import UpdaterError

KEYS = 1000  # of each stream
TESTS_IN_FULL = 30  # of each experiment. Every test has its row.
PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="$policy">
<title>Replay · updater</title>
<style>$styles</style>
<main></main>
<noscript>This report needs JavaScript. It uses no network.</noscript>
<script type="application/json" id="report">$report</script>
<script type="importmap">$modules</script>
<script>$plotly</script>
<script type="module">$start</script>
</html>
""")


class Report:
    def __init__(self, path: Path) -> None:
        if path.is_file() and path.suffix.lower() not in (".html", ".htm"):  # as when the name after --html is left out
            raise UpdaterError(f"{path} exists, and is left as it is; give the report a name that ends in .html")
        self._path = path

    def watch(self, replay: Replay) -> None:
        finish(self._recorder(replay).note_lifts())

    def write(self, replay: Replay, files: Sequence[str]) -> None:
        page = _page(_content(replay, self._recorder(replay), files))
        try:
            self._path.write_text(page, "utf-8")
        except OSError as error:
            raise UpdaterError(f"cannot write {self._path}: {error.strerror}") from None

    def _recorder(self, replay: Replay) -> Recorder:
        """A new one each time, since a reader holds on to answers for a while by the wall clock."""
        reader = Reader(replay.engine.dispatcher, lambda: replay.now, lambda make: finish(make()))
        return Recorder(reader)


def _page(content: dict[str, Any]) -> str:
    # A module in a data: address has no folder, so the modules find each other by name in an import map.
    sources = {file.name: file.read_text("utf-8").replace('from "./', 'from "') for file in STATIC.glob("*.js")}
    imports = {
        name: f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(it.encode()).decode()}"
        for name, it in sources.items()
    }
    scripts = {
        "modules": _json({"imports": imports}),
        "plotly": plotly_script().read_text("utf-8"),
        "start": 'import "report.js";',
    }
    styles = "".join(file.read_text("utf-8") for file in sorted(STATIC.glob("*.css")))
    allowed = " ".join(map(allowance, scripts.values()))
    policy = f"default-src 'none'; script-src data: {allowed}; style-src {allowance(styles)} {plotly_styles()}"
    return PAGE.substitute(scripts, policy=policy, styles=styles, report=_json(content))


def _content(replay: Replay, recorder: Recorder, files: Sequence[str]) -> dict[str, Any]:
    notices = replay.alerts()
    return {
        "files": [Path(file).name.encode(errors="replace").decode() for file in files],
        "start": replay.start,
        "time": replay.now,
        "accepted": sum(counts.accepted for counts in replay.outcome.streams.values()),
        "rejected": replay.outcome.rejected,
        "rejections": list(replay.outcome.rejections()),
        "notices": finish(all_notices(notices[-limits.PAST_NOTICES :], [])),
        "notice_count": len(notices),
        "experiments": [_experiment(recorder, name) for name in replay.experiments()],
        "streams": [_stream(recorder, name) for name in replay.outcome.streams],
    }


def _experiment(recorder: Recorder, name: str) -> dict[str, Any]:
    whole = Choice(format="csv")
    first = finish(in_order(recorder, name))[:TESTS_IN_FULL]
    results = [finish(in_full(recorder, result, whole.period)) for result in first]
    return finish(experiment_view(recorder, name, whole)) | {"results": results}


def _stream(recorder: Recorder, name: str) -> dict[str, Any]:
    view = finish(stream_view(recorder, name, Choice()))
    if view["table"]:
        view["table"] = finish(keys_table(recorder, recorder.reader.state.streams[name], Choice(), KEYS))
    return view


def _json(value: Any) -> str:
    """No label can end the script element that holds it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
