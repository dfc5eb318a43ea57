"""The workers as Ray actors. Ray places them, and starts them again when they or their machines die."""

import logging
import socket
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from updater.cluster.hub import Hub
from updater.cluster.runtime import LOOPBACK, Ray
from updater.cluster.wire import Launch
from updater.cluster.worker import Worker
from updater.config import AccessConfig, ConfigError
from updater.config.rules import is_loopback
from updater.daemon import Daemon, Service
from updater.jobs import Job, done
from updater.sockets.access import Access
from updater_client.errors import UpdaterError

log = logging.getLogger("updater")

PLACING_S = 60.0
AGAIN_S = 2.0
WILDCARDS = ("0.0.0.0", "[::]")


class Actor:
    """What Ray runs in each worker process."""

    def check(self, launch: Launch) -> None:
        Access(AccessConfig(key=launch.key))

    def run(self, launch: Launch) -> None:
        """Ray calls this again in the actor's next process, which may be on another machine."""
        import ray  # this process is Ray's own

        Worker(moved(launch, _reachable(ray))).run()


class Supervisor(Service):
    """Runs a worker for each member of the hub."""

    def __init__(self, ray: Ray, hub: Hub, first_port: int | None) -> None:
        self._ray = ray
        self._hub = hub
        self._first_port = first_port
        self._running: dict[Any, tuple[Any, Launch]] = {}  # by the reference to each call of `run`
        self._look_at = 0.0

    def start(self, daemon: Daemon) -> None:
        ray = self._ray
        kind = ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD")(Actor)
        serve = daemon.addresses["serve"]
        if is_loopback(_host(serve)) and len({node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}) > 1:
            raise ConfigError(f"workers on other machines cannot reach {serve}; give `serve` this machine's address")
        given = launches(self._hub, serve, daemon.config.access.key, self._first_port, _reachable(ray))
        actors = [(kind.remote(), launch) for launch in given]
        checks = [actor.check.remote(launch) for actor, launch in actors]
        placed, waiting = ray.wait(checks, num_returns=len(checks), timeout=PLACING_S)
        if waiting:
            advice = "each needs a free CPU, so add nodes or lower --workers"
            raise UpdaterError(f"Ray has placed only {len(placed)} of {len(checks)} workers; {advice}")
        for check in checks:
            if failure := self._failure(check):
                raise UpdaterError(f"a worker cannot start: {failure}")
        for actor, launch in actors:
            self._running[actor.run.remote(launch)] = (actor, launch)

    def jobs(self) -> dict[str, Callable[[float], Job[None]]]:
        return {"workers": self._watch}

    def stop(self) -> None:
        for actor, _ in self._running.values():
            self._ray.kill(actor)

    def _watch(self, now: float) -> Job[None]:
        """Ray sees to processes that die. A worker that merely ends, by an error, is for us to start again."""
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + AGAIN_S
            for ended in self._ray.wait(list(self._running), num_returns=len(self._running), timeout=0)[0]:
                actor, launch = self._running.pop(ended)
                log.error("%s has ended, and is started again: %s", launch.name, self._failure(ended) or "dismissed")
                self._running[actor.run.remote(launch)] = (actor, launch)
        return done(None)

    def _failure(self, call: Any) -> str | None:
        try:
            self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            return str(getattr(error, "cause", None) or error).strip().splitlines()[-1]
        return None


def launches(hub: Hub, serve: str, key: str | None, first_port: int | None, machine: str | None) -> list[Launch]:
    """For workers on the daemon's machine, whose address is `machine` if Ray knows one. They are as open as `serve`."""
    host = _host(serve)
    is_wild = host in WILDCARDS
    return [
        Launch(
            name=name,
            daemon=serve.replace(host, machine or LOOPBACK) if is_wild else serve,
            token=hub.token,
            bind=f"tcp://{host}:{first_port + number if first_port else 0}",
            host=socket.gethostname() if is_wild else None,
            key=key,
        )
        for number, name in enumerate(hub.members)
    ]


def moved(launch: Launch, machine: str | None) -> Launch:
    """For the machine that the worker finds itself on."""
    if not machine or is_loopback(_host(launch.bind)):
        return launch
    return replace(launch, bind=f"tcp://{machine}:{launch.bind.rpartition(':')[2]}", host=None)


def _host(address: str) -> str:
    return LOOPBACK if address.startswith("ipc://") else address.removeprefix("tcp://").rpartition(":")[0]


def _reachable(ray: Ray) -> str | None:
    """This machine's address in the cluster, unless Ray is on loopback."""
    address: str = ray.util.get_node_ip_address()
    if is_loopback(address):
        return None
    return f"[{address}]" if ":" in address else address
