"""HTTP as any client would speak it."""

import http.client
import json
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlencode

MARKUP = '<img src=x onerror="window.ran=1"></script><b>&amp;'


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def connect(daemon):
    return http.client.HTTPConnection(daemon.http, timeout=30)


def call(daemon, path, body=None, headers=None, method=None, **query):
    with closing(connect(daemon)) as connection:
        path += f"?{urlencode(query, doseq=True)}" if query else ""
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def get(daemon, path, **query):
    reply = call(daemon, path, **query)
    assert reply.status == 200, reply.body
    return reply.json


def post(daemon, stream, events, headers=None):
    return call(daemon, f"/api/streams/{stream}/events", json.dumps(events).encode(), headers)


def token_file(folder, role):
    """The token, and the line of [access.tokens] that lists it."""
    path = folder / f"{role}.token"
    path.write_text(token := f"{role}-0123456789abcdef")
    path.chmod(0o600)
    return token, f'{role} = ["{path}"]\n'


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
