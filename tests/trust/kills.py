"""SIGKILL a real daemon again and again while several clients load it."""

import random
import threading
import time

import numpy as np

from updater_client import Rejected

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["client", "k"]\n'
CLIENTS = 4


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
