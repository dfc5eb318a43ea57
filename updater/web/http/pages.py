"""The dashboard's files, and the data that its pages ask for once a second."""

import mimetypes

import msgspec
from aiohttp import web

from updater.jobs import Job
from updater.web.assets import STATIC, plotly_script
from updater.web.http.bridge import Bridge
from updater.web.http.query import read_query
from updater.web.http.tables import FORMATS, listed_csv
from updater.web.memo import GREATER_SHARE
from updater.web.recorder import Recorder
from updater.web.views import Choice, alert_view, alerts_view, experiment_view, overview, stream_view
from updater.web.views.figures import Plain
from updater_client.errors import RequestError

OF_ONE = {"streams": stream_view, "experiments": experiment_view, "alerts": alert_view}
OF_ALL = {"overview": overview, "alerts": alerts_view}


class Pages:
    """The handlers of the dashboard's routes."""

    def __init__(self, bridge: Bridge, recorder: Recorder) -> None:
        self._bridge = bridge
        self._recorder = recorder
        self._files = {path.name: path for path in (*STATIC.iterdir(), plotly_script())}

    async def file(self, request: web.Request) -> web.StreamResponse:
        path = self._files.get(request.match_info.get("name", "index.html"))
        if path is None:
            raise web.HTTPNotFound
        media = f"{mimetypes.types_map[path.suffix]}; charset=utf-8"
        return web.FileResponse(path, headers={"Cache-Control": "no-cache", "Content-Type": media})

    async def view(self, request: web.Request) -> web.Response:
        """Pages with the same address share one answer."""
        choice = read_query(request, Choice)
        asked = request.match_info["kind"], request.match_info.get("name"), choice
        if choice.format == "csv":
            body = await self._bridge.read(lambda: self._csv(*asked))
            return web.Response(body=body, headers={"Content-Type": FORMATS["csv"].media})
        memo = self._recorder.reader.memo
        made, body = await self._bridge.read(
            lambda: memo.get(asked, lambda: self._encoded(*asked), share=GREATER_SHARE)
        )
        age_s = max(0, int(self._bridge.daemon.clock() - made))
        return web.Response(body=body, content_type="application/json", headers={"Age": str(age_s)})

    def _view(self, kind: str, name: str | None, choice: Choice) -> Job[Plain]:
        return OF_ALL[kind](self._recorder, choice) if name is None else OF_ONE[kind](self._recorder, name, choice)

    def _encoded(self, kind: str, name: str | None, choice: Choice) -> Job[tuple[float, bytes]]:
        daemon = self._bridge.daemon
        view = yield from self._view(kind, name, choice)
        now = daemon.clock()
        common = {"time": now, "span": choice.period.ends(now), "write_error": daemon.node.failure}
        return now, msgspec.json.encode(common | view)

    def _csv(self, kind: str, name: str | None, choice: Choice) -> Job[bytes]:
        table = (yield from self._view(kind, name, choice)).get("table") or {}
        if "fields" not in table:
            raise RequestError("bad_request", "this view has no CSV; a stream's is at /api/streams/NAME?format=csv")
        return (yield from listed_csv(table))
