"""Real web servers that report to a daemon which is stopped, killed and started under them."""

import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection

from tests.clients.hosts import CONFIG, FOREVER_S, counts, reported
from tests.support import PATIENCE_S, free_port, wait_for

WSGI = """
from updater_client import Client

client = Client({serve!r}, max_buffer=20, timeout={timeout})

def app(environ, respond):
    if name := environ["QUERY_STRING"]:
        client.observe("s", True, k=name)
    respond("200 OK", [])
    return [b"ok"]
"""
ASYNCIO = """
import sys
from aiohttp import web
from updater_client import AsyncClient

client = AsyncClient({serve!r}, max_buffer=20, timeout={timeout})

async def answer(request):
    if request.query_string:
        client.observe("s", True, k=request.query_string)
    return web.Response(text="ok")

app = web.Application()
app.router.add_get("/", answer)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
"""
GUNICORN = ["-m", "gunicorn", "wsgi:app", "--no-control-socket", "--workers=2", "--bind=127.0.0.1:{port}"]
SERVERS = {
    "sync": GUNICORN,
    "threads": [*GUNICORN, "--threads=4", "--preload"],
    "gevent": [*GUNICORN, "--worker-class=gevent"],
    "gevent-preloaded": [*GUNICORN, "--worker-class=gevent", "--preload"],  # the client is older than the patching
    "asyncio": ["server.py", "{port}"],
}
ROUND = 80  # requests, which is twice what the workers' buffers hold


class Server:
    def __init__(self, folder, name):
        self.name, self.port, self.log = name, free_port(), folder / f"{name}.log"
        self.numbers = itertools.count()
        command = [sys.executable, *(part.format(port=self.port) for part in SERVERS[name])]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def get(self, query=""):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)) as connection:
            connection.request("GET", f"/?{query}")
            return connection.getresponse().read()

    def is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.get()
        except OSError:
            return False

    def serve(self, requests, phase):
        """Each request is an event with a key of its own."""
        names = [f"{self.name}/{phase}/{next(self.numbers)}" for _ in range(requests)]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(self.get, names)) == [b"ok"] * requests

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(PATIENCE_S)


def test_servers_keep_answering_and_each_event_is_counted_once_or_reported(start, tmp_path):
    daemon = start(CONFIG)
    for name, text in (("wsgi.py", WSGI), ("server.py", ASYNCIO)):
        (tmp_path / name).write_text(text.format(serve=daemon.serve, timeout=FOREVER_S))

    def counted(server, phase=""):
        return [n for key, n in counts(daemon).items() if key.startswith(f"{server.name}/{phase}")]

    def is_heard_from(server, phase):
        server.serve(1, phase)
        return counted(server, phase)

    with ExitStack() as stack:
        servers = []
        for name in SERVERS:
            servers.append(Server(tmp_path, name))
            stack.callback(servers[-1].stop)
        for server in servers:
            wait_for(server.is_up)
            server.serve(ROUND, "up")
            wait_for(lambda server=server: len(counted(server)) == ROUND)
        for phase, end in (("stopped", daemon.stop), ("killed", daemon.kill)):
            end()
            for server in servers:
                server.serve(ROUND, phase)
            daemon.start()
            for server in servers:
                wait_for(partial(is_heard_from, server, f"after-{phase}"))
                server.serve(ROUND, "back")
    for server in servers:
        log = server.log.read_text()
        assert "Traceback" not in log and "WORKER TIMEOUT" not in log, log
        assert set(counted(server)) == {1}
        assert reported(log) >= ROUND
        assert len(counted(server)) + reported(log) == next(server.numbers), log
