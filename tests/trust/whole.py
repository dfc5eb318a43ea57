"""The simulation with the rest of the daemon: inputs, posts on topics, joins by user, history and learned priors.

The jobs of upkeep advance a few slices at a time, so a failed write or a crash may come in the middle of any. The clock
leaps by hours, so history is merged and coarsened. One seed in four begins with a state of the released format.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from tests.store.test_migration import CONFIG as RELEASED_CONFIG
from tests.store.test_migration import END, EXPECTED, RELEASED
from tests.support import engine
from tests.trust.shop import WITH_HISTORY, Shop
from tests.trust.simulation import BASE, Simulation
from tests.trust.sources import Sources
from updater.config import parse_config
from updater.jobs import finish
from updater.protocol.writes import ingest_on_topic
from updater.query.requests import Once
from updater.state.history import archive, blocks
from updater_client.errors import RequestError


class Whole(Simulation):
    def __init__(self, seed, folder, server_kind):
        super().__init__(seed, Path(folder, "state"), server_kind)
        self.shop, self.sources, self.jobs, self.posts = Shop(Path(folder), self.chance), None, {}, {}
        self.now, self.is_migrated, self.broken_jobs = END + 10, seed % 4 == 3, set()
        self.configs = [parse_config((RELEASED_CONFIG if self.is_migrated else BASE) + self.shop.config)]
        if self.is_migrated:
            self.folder.mkdir()
            shutil.copy(RELEASED / "state.db", self.folder)

    def run(self):
        # so that a segment takes several transactions, and a short run has merges
        with patch.multiple(blocks, BLOCK=64, THIN_BLOCKS=1), patch.object(archive, "MERGED_AT_ONCE", 8):
            try:
                super().run()
            finally:
                self.close_inputs()

    def steps(self):
        return [self.trade, self.trade, self.take, self.post, self.settle, self.leap, self.keep_house, *[self.work] * 4]

    def last_steps(self):
        return [self.settle, self.take, self.post, self.end_jobs, self.settle]

    def is_done(self):
        if self.posts:
            return False
        for step in self.last_steps() * 2:
            step()
        self.before = self.shown()
        return True

    def start(self):
        super().start()
        self.sources = Sources(self.server.node, self.configs[0])

    def close_inputs(self):
        if self.sources:
            self.sources.inputs.close()
        self.sources = None

    def crash(self):
        self.close_inputs()
        self.broken_jobs.update(self.jobs)
        self.jobs = {}
        super().crash()

    def trade(self):
        self.shop.write_log(self.now)
        if self.server.node.state.senders.positions.get("api"):  # What was sold before the first scrape is not known.
            self.shop.sold += self.chance.randrange(20)
        for post in self.shop.visit(self.now):
            self.posts[f"{self.shop.users.total()} {post[0]}"] = post

    def take(self):
        self.sources.take(self.now, self.shop.exposition(), self.shop.ping())

    def post(self):
        for key, (topic, body) in list(self.posts.items()):
            self.jobs.setdefault(key, self.posting(key, topic, body))

    def posting(self, key, topic, body):
        with suppress(RequestError):
            yield from ingest_on_topic(self.server.node, topic, [topic], body, Once(key), self.now)
            if not self.happens():  # or the answer is lost
                del self.posts[key]

    def leap(self):
        self.now += self.chance.choice([20, 700, 4000, 4000, 30_000])

    def work(self):
        node = self.server.node
        if not node.failure:
            for name, job in list(node.upkeep(self.now)):
                self.jobs.setdefault(name, job())
        for _ in range(self.chance.randint(1, 8)):
            self.advance_jobs()

    def advance_jobs(self):
        for name, job in list(self.jobs.items()):
            try:
                next(job)
            except StopIteration:
                del self.jobs[name]

    def end_jobs(self):
        while self.jobs:
            self.advance_jobs()

    def verbs(self):
        own = engine(BASE, self.now)
        own.node, own.dispatcher = self.server.node, self.server.dispatcher
        return own

    def shown(self):
        """The summaries rest on the learned prior."""
        finish(self.server.node.maintain(self.now))
        verbs = self.verbs()
        return [verbs.summary(stream) for stream in WITH_HISTORY], verbs.status()["streams"]["logged"]["prior"]

    def check_acknowledged(self):
        if self.is_migrated:
            streams = self.ask(op="status")["streams"]
            for name, expected in EXPECTED["status"]["streams"].items():
                assert streams[name]["accepted"] == expected["accepted"], "the migration lost events"

    def check_totals(self):
        assert self.shown() == self.before, "a restart changed what is shown"
        self.shop.check(self.verbs())
        self.leap()
        finish(self.server.node.maintain(self.now))
        histories = self.server.node.state.past.histories.values()
        needed = {block for history in histories for segment in history.segments for block in segment.block_ids()}
        assert set(self.store.block_ids()) == needed, "blocks were left behind"
