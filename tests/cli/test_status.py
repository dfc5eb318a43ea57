"""`updater status` says why nothing is coming."""

import threading

import msgpack
import zmq

from tests.support import free_port, updater, wait_for
from updater import VERSION

STREAMS = """
[streams.forgot_format]
family = "bernoulli"
topic = "orders"
[streams.cut_topic]
family = "bernoulli"
topic = "http"
"""


def test_a_publisher_that_is_away_a_topic_that_is_cut_and_a_missing_format_each_show(start):
    address = f"tcp://127.0.0.1:{free_port()}"
    daemon = start(STREAMS, f'subscribe = ["{address}"]')
    assert f"the publisher at {address} cannot be reached" in daemon.command("status").stdout

    publisher = daemon.socket(zmq.XPUB)
    publisher.bind(address)
    assert {publisher.recv(), publisher.recv()} == {b"\1orders", b"\1http"}
    publisher.send(b'http.done {"value": 1}')
    publisher.send(b'orders {"value": 1}')
    wait_for(lambda: daemon.ask("status")["streams"]["forgot_format"]["rejected"])
    status = daemon.ask("status")
    assert status["subscriptions"] == [{"address": address, "connected": True, "unused_topic": "http.done"}]
    assert 'format = "json"' in status["streams"]["forgot_format"]["examples"]["malformed"]
    shown = daemon.command("status").stdout
    assert "http.done" in shown and "cannot be reached" not in shown
    assert status["version"] == VERSION


def test_a_daemon_of_the_first_version_is_named_as_such():
    def answer(socket):
        for _ in range(2):
            peer, request = socket.recv_multipart()
            reply = {"op": "reply", "id": msgpack.unpackb(request)["id"], "result": {"streams": {}}}
            socket.send_multipart([peer, msgpack.packb(reply)])

    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.rcvtimeo = 60_000
        socket.bind(address := f"tcp://127.0.0.1:{free_port()}")
        (thread := threading.Thread(target=answer, args=[socket])).start()
        ran = updater("status", "--connect", address)
        thread.join()
    assert ran.returncode == 1
    assert ran.stderr.startswith(f"error: the daemon runs version 0.1.0 and this command is {VERSION}")
