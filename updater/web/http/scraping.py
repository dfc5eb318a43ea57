"""/metrics, in the text format of Prometheus."""

import asyncio
from collections.abc import Iterable

from aiohttp import web
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.samples import Sample

from updater.web.http.bridge import Bridge
from updater.web.metrics import METRICS, gather
from updater.web.reader import Reader

MEDIA = "text/plain; version=0.0.4; charset=utf-8"


class Single(Metric):
    """A metric that is its own collector, so that each is written by itself."""

    def collect(self) -> Iterable[Metric]:
        return [self]


class Scraping:
    """The handler of /metrics."""

    def __init__(self, bridge: Bridge, reader: Reader) -> None:
        self._bridge = bridge
        self._reader = reader
        self._process = ProcessCollector(registry=None)

    async def scrape(self, request: web.Request) -> web.Response:
        parts = [generate_latest(self._process)]
        for name, series in (await self._bridge.read(lambda: gather(self._reader))).items():
            kind = "counter" if name.endswith("_total") else "gauge"
            metric = Single(f"updater_{name.removesuffix('_total')}", METRICS[name], kind)
            metric.samples = [Sample(f"updater_{name}", labels, value) for labels, value in series]
            parts.append(generate_latest(metric))
            await asyncio.sleep(0)
        return web.Response(body=b"".join(parts), headers={"Content-Type": MEDIA})
