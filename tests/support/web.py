"""One request to a server on loopback."""

import json
from http.client import HTTPConnection
from typing import NamedTuple


class Got(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.text, parse_constant=refuse)


def ask(server, path, body=None, headers=None, method=None):
    """A POST if there is a `body`. A dict is sent as JSON."""
    connection = HTTPConnection("127.0.0.1", server.port, timeout=60)
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
    with connection.getresponse() as response:
        return Got(response.status, dict(response.headers), response.read().decode())
