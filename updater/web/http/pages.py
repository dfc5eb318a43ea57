"""The dashboard's files, and the data that its pages ask for once a second."""

import mimetypes

import msgspec
from aiohttp import web

from updater.jobs import Job
from updater.web.assets import STATIC, plotly_script
from updater.web.http.bridge import Bridge
from updater.web.http.query import read_query
from updater.web.memo import GREATER_SHARE
from updater.web.recorder import Recorder
from updater.web.views import Choice, experiment_view, overview, stream_view

VIEWS = {"streams": stream_view, "experiments": experiment_view}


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
        asked = request.match_info.get("kind"), request.match_info.get("name", ""), read_query(request, Choice)
        memo = self._recorder.reader.memo
        made, body = await self._bridge.read(
            lambda: memo.get(asked, lambda: self._encoded(*asked), share=GREATER_SHARE)
        )
        age_s = max(0, int(self._bridge.daemon.clock() - made))
        return web.Response(body=body, content_type="application/json", headers={"Age": str(age_s)})

    def _encoded(self, kind: str | None, name: str, choice: Choice) -> Job[tuple[float, bytes]]:
        recorder = self._recorder
        daemon = self._bridge.daemon
        view = yield from (VIEWS[kind](recorder, name, choice) if kind else overview(recorder, choice))
        now = daemon.clock()
        return now, msgspec.json.encode(view | {"time": now, "write_error": daemon.node.failure})
