"""SIGKILL a real daemon again and again while several clients load it."""

import random
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np

from tests.support import Daemon, free_port, wait_for
from tests.trust.shop import Shop
from tests.web.calls import call
from updater_client import Rejected

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["client", "k"]\n'
CLIENTS = 4
# So that a kill is likely to come while history is written or merged, or a checkpoint is.
RESTLESS = """
from updater import cli
from updater.state.history import archive
from updater.store import store
archive.WRITE_EVERY_S = archive.TIDY_EVERY_S = 0.05
archive.MERGED_AT_ONCE = 2
store.LONGEST_LOG_COMMITS = 30
cli.main()
"""


def kill_under_load(daemon, kills, seed=0):
    """Returns the events sent, having checked that each client's totals and rejections are exact."""
    stop, sent, chance = threading.Event(), {}, random.Random(seed)

    def load(name):
        rounds, told = 0, 0
        client = daemon.client(timeout=120, max_buffer=200_000, when_full="wait")
        while not stop.wait(0.004):
            rounds += 1
            client.observe_many("s", np.arange(1000) % 2, client=name, k=np.arange(1000) + rounds % 5 * 1000)
            for value in (True, False, -1):
                client.observe("s", value, client=name, k="single")
        try:
            client.close()
        except Rejected as error:
            told = error.reasons
        sent[name] = (501 * rounds, 1002 * rounds, {"negative": rounds}, told)

    threads = [threading.Thread(target=load, args=(str(number),)) for number in range(CLIENTS)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(kills):
            time.sleep(chance.uniform(0.05, 0.4))
            daemon.kill()
            daemon.start()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    counted = {row["labels"]["client"]: (row["total"], row["n"]) for row in daemon.ask("summary", "s", by=["client"])}
    assert len(sent) == CLIENTS
    assert counted == {name: totals[:2] for name, totals in sent.items()}
    assert all(expected == told for _, _, expected, told in sent.values())
    return sum(totals[1] for totals in sent.values())


def kill_while_trading(folder, kills, seed=0):
    """The same under a log that rotates, posts on topics, a scraped counter and statsd. Returns the shop."""

    class Target(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + shop.exposition())

    def is_taken(topic, body, key):
        with suppress(OSError, HTTPException):
            return call(daemon, f"/api/topics/{topic}", body, {"Idempotency-Key": key}).status == 200

    def trade():
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            while not stop.wait(0.01):
                shop.write_log(time.time())
                shop.sold += 3
                udp.sendto(shop.ping(), ("127.0.0.1", udp_port))
                if shop.pings % 25 == 0:
                    shop.log.rename(f"{shop.log}.{shop.pings}")

    def visit():
        while not stop.is_set():
            for topic, body in shop.visit(time.time()):
                wait_for(partial(is_taken, topic, body, f"{shop.users.total()}-{topic}"))

    def has_caught_up():
        return daemon.accepted("logged") >= shop.lines.total() and daemon.accepted("scraped") >= shop.sold

    stop, udp_port, chance = threading.Event(), free_port(), random.Random(seed)
    with HTTPServer(("127.0.0.1", 0), Target) as target, ThreadPoolExecutor() as pool:
        shop = Shop(folder, random.Random(seed), f"127.0.0.1:{target.server_port}", f"127.0.0.1:{udp_port}")
        daemon = Daemon(folder, shop.config.replace('/metrics"', '/metrics"\nevery = "1s"'), http=True)
        daemon.arguments = [sys.executable, "-c", RESTLESS, "run", daemon.path]
        pool.submit(target.serve_forever, 0.01)
        try:
            daemon.start()
            wait_for(lambda: daemon.ask("status")["inputs"]["api"]["reached"])
            daemon.ask("reset", "pinged")  # a commit, which the first scrape is then surely part of or before
            work = [pool.submit(trade), pool.submit(visit)]
            for _ in range(kills):
                wait_for(partial(lambda before: shop.users.total() > before + 2, shop.users.total()))
                time.sleep(chance.uniform(0.05, 0.4))
                daemon.kill()
                daemon.start()
            stop.set()
            for done in work:
                done.result()
            wait_for(has_caught_up, pause=0.1)
            with daemon.client() as client:
                shop.check(client)
            assert "Traceback" not in daemon.log, daemon.log
        finally:
            stop.set()
            target.shutdown()
            daemon.close()
    return shop
