"""Requests to servers on loopback, and small servers to stand in front of them or beside them."""

import contextlib
import json
import ssl
import subprocess
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.needs import program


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


@contextlib.contextmanager
def site(reply, tls=None):
    """Gives the port of a server. `reply` makes a `Got` of a request's method, path, body and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            got = reply(self.command, self.path, body, dict(self.headers))
            self.send_response_only(got.status)
            for name, value in got.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(got.text.encode())

        do_POST = do_OPTIONS = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def self_signed(folder):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
    openssl = program("openssl", remedy="OpenSSL (apt-get install openssl)")
    subprocess.run([openssl, *request.split()], cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    return tls
