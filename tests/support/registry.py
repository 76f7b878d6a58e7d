"""A stand-in for a schema registry on loopback, with the calls of Confluent's REST API that readers use."""

import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.background import InBackground


class FakeRegistry(InBackground, ThreadingHTTPServer):
    def __init__(self, login=None):
        self.entries = {}
        self.requests = []
        self.down = False
        registry, expected = self, login and "Basic " + base64.b64encode(login.encode()).decode()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.requests.append(self.path)
                status, body = 200, registry.entries.get(self.path)
                if registry.down:
                    status, body = 503, {}
                elif self.headers.get("Authorization") != expected:
                    status, body = 401, {"error_code": 401}
                elif body is None:
                    status, body = 404, {"error_code": 40403} if self.path.startswith("/s") else {}
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    def register(self, number, schema, subject=None, version=1, **fields):
        """Returns the five bytes that start a message written with this schema."""
        entry = self.entries[f"/schemas/ids/{number}"] = {"schema": json.dumps(schema), **fields}
        if subject:
            self.entries[f"/schemas/ids/{number}/versions"] = [{"subject": subject, "version": version}]
            for name in (version, "latest"):
                self.entries[f"/subjects/{subject}/versions/{name}"] = {"id": number, "version": version, **entry}
        return b"\0" + number.to_bytes(4)
