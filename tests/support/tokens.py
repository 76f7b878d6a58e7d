"""An OAuth token endpoint on loopback, for the client credentials grant. The test broker takes its unsigned tokens."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from tests.support.background import InBackground


def token(user, scope, seconds=3600):
    claims = {"sub": user, "scope": scope, "iat": int(time.time()) - 1, "exp": int(time.time()) + seconds}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims))
    return b".".join(parts).decode() + "."


class TokenEndpoint(InBackground, ThreadingHTTPServer):
    """Gives `user` a token with the scope that it asks for. `issued` holds them all."""

    def __init__(self, user, secret, seconds=3600):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.user, self.secret, self.seconds, self.issued = user, secret, seconds, []
        self.url = f"http://127.0.0.1:{self.server_port}/token"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint, form = self.server, parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64encode(f"{endpoint.user}:{endpoint.secret}".encode()).decode()
        status, answer = 401, {"error": "invalid_client"}
        if self.headers["Authorization"] == f"Basic {login}" and form["grant_type"] == ["client_credentials"]:
            endpoint.issued.append(token(endpoint.user, form.get("scope", ["none"])[0], endpoint.seconds))
            status, answer = 200, {"access_token": endpoint.issued[-1], "token_type": "Bearer"}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
