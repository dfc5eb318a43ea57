"""Clients, daemon and store in one process, on a fake clock, with everything going wrong. A seed replays a run.

Messages are dropped, repeated and reordered. Any transaction (of a commit, a checkpoint or a reload) may fail or crash
the daemon, either before it reaches the disk or after. Each batch has a key of its own, so the state shows exactly how
often it was counted.
"""

import logging
import random
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack

from updater.config import ConfigError, parse_config
from updater.jobs import finish
from updater.protocol.dispatch import Dispatcher
from updater.protocol.server import Server
from updater.state.log import WriteError
from updater.state.node import Node
from updater.store import Store
from updater_client import Rejected
from updater_client.encoding import column_bodies, event_bodies
from updater_client.losses import Losses
from updater_client.session import Session

STREAMS = {"plain": "", "recent": 'window = "30d"', "users": 'unit = "user"'}
BASE = "".join(
    f'[streams.{name}]\nfamily = "bernoulli"\nlabels = ["batch"]\n{more}\n' for name, more in STREAMS.items()
)
CONFIGS = [parse_config(BASE), parse_config(BASE + '[streams.more]\nfamily = "poisson"')]
STEPS = 120
MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # a real file, without waiting for a real disk


class Crash(BaseException):
    pass


class Simulation:
    configs = CONFIGS

    def __init__(self, seed, folder, server_kind=Server):
        self.chance, self.folder, self.server_kind = random.Random(seed), folder, server_kind
        self.trouble = self.chance.choice([0.02, 0.05, 0.15])
        self.now, self.server, self.store, self.checkpoint = 1.7e9, None, None, iter(())
        self.sessions = [Session(Losses()) for _ in range(3)]
        self.sent = [[] for _ in self.sessions]  # stream, key, good events and bad ones, for each batch
        self.inbound, self.outbound, self.crashes = [], [], 0

    def steps(self):
        talking = [self.send, self.send, self.deliver, self.deliver, self.settle, self.answer, self.answer]
        return [self.observe, *talking, self.keep_house]

    def last_steps(self):
        return [self.send, self.deliver, self.settle, self.answer]

    def is_done(self):
        return not any(session.batches for session in self.sessions)

    def run(self):
        for _ in range(STEPS):
            self.now += self.chance.expovariate(4)
            self.step(self.chance.choice(self.steps()))
        self.trouble = 0
        for _ in range(50):
            if self.server and not self.server.node.staged and self.is_done():
                break
            self.now += 1
            for step in self.last_steps():
                self.step(step)
        else:
            raise AssertionError("a client never finished")
        self.crash()
        self.start()
        self.check_totals()

    def step(self, step):
        try:
            step() if self.server else self.start()
        except Crash:
            self.crash()

    def happens(self):
        return self.chance.random() < self.trouble

    def start(self):
        self.store = Store(self.folder)
        node, transaction = Node(self.store.load(), self.store), self.store.database.transaction

        @contextmanager
        def unreliable(**options):
            self.maybe_fail()
            with transaction(**options):
                yield
            self.maybe_fail()

        self.store.database.transaction = unreliable
        node.new_token = lambda: f"{self.chance.getrandbits(64):x}"
        node.configure(self.chance.choice(self.configs), self.now)
        if node.failure:
            raise Crash
        self.server = self.server_kind(Dispatcher(node))
        self.check_acknowledged()

    def maybe_fail(self):
        if self.happens():
            raise self.chance.choice([Crash(), WriteError("simulated"), WriteError("simulated")])

    def crash(self):
        self.store.close()
        self.server, self.checkpoint, self.crashes = None, iter(()), self.crashes + 1
        for session in self.sessions:
            if self.chance.random() < 0.7:  # not every client notices
                session.interrupt()

    def observe(self):
        number, stream = self.chance.randrange(len(self.sessions)), self.chance.choice(list(STREAMS))
        key, good, bad = f"{number}.{len(self.sent[number])}", self.chance.randint(1, 4), self.chance.randrange(3)
        values, users = [1] * good + [-1] * bad, [f"{key}.{user}" for user in range(good + bad)]
        if self.chance.random() < 0.3:
            (body,) = column_bodies({"value": values, "batch": key, "user": users})
        else:
            (body,) = event_bodies([{"value": v, "batch": key, "user": u} for v, u in zip(values, users, strict=True)])
        self.sessions[number].add(stream, body, self.now)
        self.sent[number].append((stream, key, good, bad))

    def send(self):
        for number, session in enumerate(self.sessions):
            self.inbound += [(bytes([number]), frames) for frames in session.outgoing(self.now)]

    def through_network(self, queue):
        for _ in range(len(queue)):
            place = self.chance.randrange(len(queue)) if self.happens() else 0
            message = queue[place] if self.happens() else queue.pop(place)
            if not self.happens():
                yield message

    def deliver(self):
        for peer, frames in self.through_network(self.inbound):
            self.server.receive(peer, frames, self.now)

    def settle(self):
        try:
            self.server.settle(self.now)
        finally:  # what was said before a crash has left the daemon
            self.outbound += self.server.outbox
            self.server.outbox.clear()

    def answer(self):
        for peer, reply in self.through_network(self.outbound):
            self.sessions[peer[0]].receive(msgpack.unpackb(reply), self.now)

    def keep_house(self):
        node, choice = self.server.node, self.chance.random()
        self.server.stage(self.now)
        with suppress(WriteError, ConfigError):
            if choice < 0.2:
                node.configure(self.chance.choice(self.configs), self.now)
            elif choice < 0.5 and node.settle():
                self.checkpoint = self.store.checkpoint(node.state)
            for _ in range(self.chance.randrange(6)):
                next(self.checkpoint, None)

    def ask(self, **request):
        return finish(self.server.dispatcher.answer(request, self.now))

    def check_acknowledged(self):
        counted = {}
        for stream in STREAMS:
            page = self.ask(op="summary", stream=stream, fields=["n"])
            counted |= dict(zip(page["labels"]["batch"], page["columns"]["n"], strict=True))
        for session, batches in zip(self.sessions, self.sent, strict=True):
            for number, (_, key, good, _) in enumerate(batches):
                allowed = (good,) if number < session.settled else (0, good)
                assert counted.get(key, 0) in allowed, f"batch {key} of {good} events counts {counted.get(key, 0)}"

    def check_totals(self):
        for stream, status in self.ask(op="status")["streams"].items():
            own = [batch for batches in self.sent for batch in batches if batch[0] == stream]
            assert status["accepted"] == sum(batch[2] for batch in own), "sent is not accepted + rejected"
            assert sum(status["rejected"].values()) == sum(batch[3] for batch in own), "sent is not accepted + rejected"
        for session, batches in zip(self.sessions, self.sent, strict=True):
            told = {}
            try:
                session.losses.raise_once()
            except Rejected as error:
                told = error.reasons
            bad = sum(batch[3] for batch in batches)
            assert told == ({"negative": bad} if bad else {}), f"a client was told of {told}, not of {bad} rejections"


def simulate(seed, server_kind=Server, kind=Simulation):
    """Returns the simulation, once all its checks have held."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
        simulation = kind(seed, folder, server_kind)
        try:
            simulation.run()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        finally:
            logging.disable(logging.NOTSET)
            if simulation.server:
                simulation.store.close()
    return simulation
