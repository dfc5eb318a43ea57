"""The web server's place in the daemon. The port is bound at once; aiohttp is imported when the first caller comes."""

import selectors
import socket
import threading
from collections.abc import Callable

from updater.daemon import Daemon, Service
from updater.jobs import Job
from updater.sockets.gate import BindError
from updater.web.reader import Reader
from updater.web.recorder import Recorder

STOPPING_S = 5.0


class Web(Service):
    """Runs the web server on its own thread, and records the lifts."""

    def start(self, daemon: Daemon) -> None:
        self._listener, daemon.addresses["http"] = _listen(daemon.config.daemon.http)
        recorder = Recorder(Reader(daemon.dispatcher, daemon.clock, daemon.scheduler.submit))
        daemon.node.listeners.append(recorder.hear)
        self._recorder = recorder
        self._stop_reader, self._stop_writer = socket.socketpair()  # the thread ends when the second is closed
        self._thread = threading.Thread(target=self._serve, args=(daemon, recorder), name="web", daemon=True)
        self._thread.start()

    def jobs(self) -> dict[str, Callable[[float], Job[None]]]:
        return {"lifts": self._recorder.attend}

    def stop(self) -> None:
        self._stop_writer.close()
        self._thread.join(STOPPING_S)

    def _serve(self, daemon: Daemon, recorder: Recorder) -> None:
        with self._listener, self._stop_reader:
            with selectors.DefaultSelector() as selector:
                for watched in (self._listener, self._stop_reader):
                    selector.register(watched, selectors.EVENT_READ)
                if any(key.fileobj is self._stop_reader for key, _ in selector.select()):
                    return
            from updater.web.http.server import serve

            serve(daemon, recorder, self._listener, self._stop_reader)


def _listen(address: str) -> tuple[socket.socket, str]:
    """The socket, and an address at which a browser on this machine finds it."""
    host, _, port = address.rpartition(":")
    host = {"localhost": "127.0.0.1", "lo": "127.0.0.1", "*": "0.0.0.0"}.get(host, host)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family, backlog=1024)
    except OSError as error:
        raise BindError("http", address, error) from None
    return listener, f"http://{host}:{listener.getsockname()[1]}"
