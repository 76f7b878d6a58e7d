"""The HTTP side of `watch`: /metrics, /healthz, /readyz and the status page. Nothing here can change a monitor."""

import contextlib
import errno
import gzip
import logging
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlencode

from streamdrift.core.errors import ServiceError, SettingsError
from streamdrift.core.results import Snapshot
from streamdrift.exporter.metrics import Collector
from streamdrift.exporter.status import Status

logger = logging.getLogger(__name__)

_TEXT = "text/plain; charset=utf-8"
_HTML = "text/html; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_LISTEN = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s\[\]]*)):(?P<port>\d{1,5})")
_REFRESH_SECONDS = 60
_CLIENT_TIMEOUT_SECONDS = 30


def parse_listen(listen: str) -> tuple[str, int]:
    """Host and port. `:9464` means every interface, as it does to Prometheus.

    Examples
    --------
    >>> parse_listen("[::1]:9464")
    ('::1', 9464)
    """
    match = _LISTEN.fullmatch(listen.strip())
    if not match or int(match["port"]) > 65535:
        raise SettingsError(f'"{listen}" is not valid for --listen. Write HOST:PORT, such as 127.0.0.1:9464.')
    return match["v6"] or match["host"] or "0.0.0.0", int(match["port"])


class _Reply(NamedTuple):
    status: HTTPStatus
    body: str | bytes
    content_type: str = _TEXT


class Server:
    """Serves from threads of its own, which call `statuses` and `page`.

    `page` gives the report of the monitor with that name, or None if it has none yet. With several monitors, `/` lists
    them and `/?monitor=NAME` shows one.
    """

    def __init__(
        self, listen: str, statuses: Callable[[], Iterable[Status]], page: Callable[[str], str | None]
    ) -> None:
        self._listen = listen
        self._address = parse_listen(listen)
        self._statuses = statuses
        self._page = page
        self._collector = Collector(statuses)
        # Pages are drawn one at a time, so that a crowd of readers cannot starve the monitors.
        self._drawing = threading.Lock()
        self._listener: _Listener | None = None

    @property
    def port(self) -> int:
        """The port that was bound, which matters when 0 asked for any free one."""
        return int(self._listener.socket.getsockname()[1]) if self._listener else self._address[1]

    def start(self) -> None:
        """Raises ServiceError if the address cannot be bound."""
        try:
            self._listener = _Listener(self._address, self._answer)
        except OSError as error:
            cause = "another process uses that port" if error.errno == errno.EADDRINUSE else error.strerror
            raise ServiceError(
                f"Cannot listen on {self._listen}: {cause}. Choose another address with --listen HOST:PORT."
            ) from error
        threading.Thread(target=self._listener.serve_forever, args=(0.1,), name="http", daemon=True).start()

    def close(self) -> None:
        if self._listener:
            self._listener.shutdown()
            self._listener.server_close()
            self._listener = None

    def _answer(self, target: str) -> _Reply:
        path, _, query = target.partition("?")
        if path == "/metrics":
            return _Reply(HTTPStatus.OK, self._collector.exposition(), _METRICS)
        statuses = list(self._statuses())
        working = [status for status in statuses if not status.failed]
        if path == "/healthz":
            return _probe(bool(working) or not statuses, "every monitor has failed")
        if path == "/readyz":
            return _probe(bool(working) and all(status.ready for status in working), "not ready")
        if path == "/":
            return self._status_page(statuses, parse_qs(query).get("monitor"))
        return _Reply(HTTPStatus.NOT_FOUND, "Not found. Try /, /metrics, /healthz or /readyz.\n")

    def _status_page(self, statuses: list[Status], names: list[str] | None) -> _Reply:
        chosen = [status for status in statuses if names is None or status.snapshot.monitor == names[0]]
        if names and not chosen:
            return _Reply(HTTPStatus.NOT_FOUND, _index(statuses), _HTML)
        with self._drawing:
            page = self._page(chosen[0].snapshot.monitor) if len(chosen) == 1 else None
        return _Reply(HTTPStatus.OK, page or _index(chosen), _HTML)


def _probe(passed: bool, otherwise: str) -> _Reply:
    return _Reply(HTTPStatus.OK, "ok\n") if passed else _Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{otherwise}\n")


def _verdict(snapshot: Snapshot) -> str:
    drift = "Drift." if snapshot.incident else "No drift." if snapshot.windows else "Not tested yet."
    if not snapshot.breaks:
        return drift
    names = ", ".join(each.column or each.kind for each in snapshot.breaks)
    return f"{'Breaks' if snapshot.breaks[1:] else 'Break'}: {names}.{' Drift.' if snapshot.incident else ''}"


def _on_breaks(snapshot: Snapshot) -> Iterator[str]:
    if closed := snapshot.breaks_total - len(snapshot.breaks):
        yield f"{closed:,} past break{'s' * (closed != 1)}."
    if snapshot.windows and not snapshot.breaks_ready:
        yield "There is too little recent past to find breaks yet."


def _index(statuses: Sequence[Status]) -> str:
    def entry(status: Status) -> str:
        snapshot = status.snapshot
        link = f'<a href="?{escape(urlencode({"monitor": snapshot.monitor}))}">{escape(snapshot.monitor)}</a>'
        remarks = escape(" ".join([*_on_breaks(snapshot), *status.troubles]))
        return f"<li>{link}: <b>{escape(_verdict(snapshot))}</b> {snapshot.rows:,} records. {remarks}</li>"

    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>streamdrift</title>'
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">'
        "<style>:root{color-scheme:light dark;font:16px/1.8 system-ui,sans-serif}"
        "body{max-width:45rem;margin:2rem auto;padding:0 1rem;overflow-wrap:anywhere}</style>"
        f"<h1>streamdrift</h1><ul>{''.join(map(entry, statuses))}</ul><p><a href=metrics>Metrics</a></p></html>"
    )


class _Listener(socketserver.ThreadingTCPServer):
    # http.server's own class looks its name up in DNS when it binds, which can stall start-up.
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], answer: Callable[[str], _Reply]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.answer = answer
        super().__init__(address, _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    timeout = _CLIENT_TIMEOUT_SECONDS

    def version_string(self) -> str:
        return "streamdrift"

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.wfile.write(self._send_head())

    def do_HEAD(self) -> None:
        self._send_head()

    def _send_head(self) -> bytes:
        try:
            reply = self.server.answer(self.path)
        except Exception:
            logger.exception("Could not answer a request for %r.", self.path)
            reply = _Reply(HTTPStatus.INTERNAL_SERVER_ERROR, "This page failed. The process's log gives the cause.\n")
        body = reply.body.encode(errors="replace") if isinstance(reply.body, str) else reply.body
        headers = {"Content-Type": reply.content_type, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        if reply.content_type == _HTML:
            headers |= {"Content-Security-Policy": _POLICY, "Refresh": str(_REFRESH_SECONDS)}
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        self.send_response(reply.status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug("%r", format % args)
