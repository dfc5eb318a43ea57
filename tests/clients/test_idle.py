"""A client that is left alone costs its host nothing."""

import socket
import socketserver
import threading

import zmq

from tests.support import free_port, wait_for
from updater_client.link import Link


def test_an_idle_link_stops_dialling_a_proxy_that_hangs_up_and_dials_again_when_it_is_used():
    calls = []

    class HangingUp(socketserver.BaseRequestHandler):
        def handle(self):
            calls.append(self.server)
            self.request.shutdown(socket.SHUT_RDWR)

    servers = [socketserver.TCPServer(("127.0.0.1", free_port()), HangingUp) for _ in range(2)]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    idle_address, plain_address = (f"tcp://127.0.0.1:{server.server_address[1]}" for server in servers)
    link = Link(idle_address, None)
    try:
        wait_for(lambda: calls)
        with zmq.Context.instance().socket(zmq.DEALER) as plain:  # Its tries measure the time.
            plain.reconnect_ivl = 50
            plain.connect(plain_address)
            wait_for(lambda: calls.count(servers[1]) >= 8)
        assert calls.count(servers[0]) == 1
        wait_for(lambda: link.poll(0.01) or calls.count(servers[0]) >= 3)
    finally:
        link.close()
        for server in servers:
            server.shutdown()
            server.server_close()
