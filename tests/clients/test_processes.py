"""The client under multiprocessing and gevent."""

import pytest

from tests.clients.hosts import CONFIG, FOREVER_S, counts, reported, run
from tests.support import Daemon, free_port

WORKERS = """
import ctypes, multiprocessing, signal, sys, threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from updater_client import Client

client = Client(sys.argv[1])
context = multiprocessing.get_context(sys.argv[2])

def work(name, own=None):
    for _ in range(100):
        (own or client).observe("s", True, k=name)

def work_in_a_thread(name):
    with ThreadPoolExecutor() as pool:
        pool.submit(work, name).result()

def work_with_a_new_client(name):
    work(name, Client(sys.argv[1]))

def get_stuck_in_c(ready):
    work("stuck")
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.pthread_mutex_lock(mutex)
    threading.Timer(0.1, ready.set).start()
    libc.pthread_mutex_lock(mutex)

def handler_after_work(own):
    if own:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with Client(sys.argv[1]) as brief:
        work("handler", brief)
    return signal.getsignal(signal.SIGTERM).name

if __name__ == "__main__":
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), CONFIG) as daemon:
        yield daemon


@pytest.fixture
def daemon(shared):
    shared.ask("reset", "s")
    return shared


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_lose_nothing(daemon, tmp_path, method):
    main = """
    work("parent")
    for task in (work, work_in_a_thread, work_with_a_new_client):
        with context.Pool(2) as pool:
            pool.map(task, [task.__name__] * 20)
    with context.Pool(1, maxtasksperchild=1) as pool:
        pool.starmap(work, [("passed", client)] * 2, chunksize=1)
    with ProcessPoolExecutor(1, context) as pool:
        list(pool.map(work, ["executor"] * 20))
"""
    assert run(tmp_path, WORKERS + main, daemon.serve, method) == ("", "")
    many = dict.fromkeys(["work", "work_in_a_thread", "work_with_a_new_client", "executor"], 2000)
    assert counts(daemon) == many | {"parent": 100, "passed": 200}


def test_with_no_daemon_a_pool_ends_and_reports_every_event(tmp_path):
    main = """
    with context.Pool(2) as pool:
        pool.map(work, "abcde")
        workers = multiprocessing.active_children()
    print({worker.exitcode for worker in workers} <= {0, -signal.SIGTERM})
"""
    printed, log = run(tmp_path, WORKERS + main, f"tcp://127.0.0.1:{free_port()}", "fork")
    assert (printed, reported(log)) == ("True", 500)


def test_a_worker_that_is_stuck_in_c_can_still_be_terminated(daemon, tmp_path):
    main = """
    ready = context.Event()
    worker = context.Process(target=get_stuck_in_c, args=(ready,))
    worker.start()
    ready.wait()
    worker.terminate()
    worker.join()
"""
    run(tmp_path, WORKERS + main, daemon.serve, "fork")
    assert counts(daemon) == {"stuck": 100}


def test_sigterm_is_left_as_it_was_found(daemon, tmp_path):
    main = """
    work("parent")
    with ProcessPoolExecutor(1, context) as pool:
        print(signal.getsignal(signal.SIGTERM).name, *pool.map(handler_after_work, [False, True]))
"""
    assert run(tmp_path, WORKERS + main, daemon.serve, "fork")[0] == "SIG_DFL SIG_DFL SIG_IGN"


PATCH = "from gevent import monkey; monkey.patch_all()\n"
MAKE = f"""
import os, sys, gevent, updater_client
client = updater_client.Client(sys.argv[1], max_buffer=500, timeout={FOREVER_S})
"""


@pytest.mark.parametrize(
    "prelude",
    [PATCH + MAKE, MAKE + PATCH, MAKE + 'client.observe_many("s", True, k="early")\nclient.flush()\n' + PATCH],
    ids=["patched first", "made first", "used first"],
)
def test_greenlets_flood_ask_and_fork(daemon, tmp_path, prelude):
    main = """
def work(name):
    for _ in range(100):
        client.observe("s", True, k=name)
    client.flush()
    client.status()

gevent.joinall([gevent.spawn(work, "many") for _ in range(300)], raise_error=True)
client.observe("s", True, k="parent")
if not (child := os.fork()):
    work("child")
    sys.exit()
os.waitpid(child, 0)
"""
    run(tmp_path, prelude + main, daemon.serve)
    assert {"early": 1} | counts(daemon) == {"early": 1, "many": 30_000, "parent": 1, "child": 100}


def test_greenlets_that_wait_for_a_daemon_hold_up_no_other(tmp_path):
    main = """
client.observe("s", True)
tables = updater_client.watch(sys.argv[1], "s")
waiting = [gevent.spawn(call) for call in (client.flush, client.status, tables.__next__)]
for _ in range(500):  # were each turn to wait for a poll in C, these would outlast the test's patience
    gevent.sleep(0.001)
print([bool(greenlet) for greenlet in waiting])
gevent.killall(waiting)
client.timeout = 0
"""
    printed, log = run(tmp_path, PATCH + MAKE + main, f"tcp://127.0.0.1:{free_port()}")
    assert (printed, reported(log)) == ("[True, True, True]", 1)
