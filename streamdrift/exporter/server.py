"""The HTTP side of `watch`: metrics, probes, the status pages and answers."""

import errno
import gzip
import logging
import socket
import threading
from collections.abc import Callable, Iterable
from http import HTTPStatus
from urllib.parse import parse_qs, quote, unquote, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

from streamdrift.core.errors import ServiceError
from streamdrift.exporter import fleet, runbook
from streamdrift.exporter.answering import WAITING, Answerer, Answering
from streamdrift.exporter.metrics import Collector
from streamdrift.exporter.replies import HTML, Reply, as_json, refusal
from streamdrift.exporter.status import Status
from streamdrift.report import live, render_fleet
from streamdrift.settings.parsers import address, web_address

logger = logging.getLogger(__name__)

_METRICS = "text/plain; version=0.0.4; charset=utf-8"
# Inside another site's frame, a reader could be tricked into pressing a button.
_PAGE_HEADERS = {"Content-Security-Policy": f"{live.LIVE_POLICY}; frame-ancestors 'none'", "X-Frame-Options": "DENY"}
_RELOAD = {"Refresh": str(live.RELOAD_SECONDS)}
# Readers of pages may hold all threads but two, which stay free for scrapes and probes.
_THREADS, _READERS = 8, 6


class Server:
    """Serves from threads of its own, which call `statuses` and `page`.

    `page` gives the report of the monitor with that name, or None if it has none yet. With several monitors, `/` lists
    them and `/?monitor=NAME` shows one.

    Answers are taken once there is a `token`. `answer` gets a monitor's name and the fields of one. It blocks until
    that is durable and in effect, and raises SettingsError if it is wrong, or ServiceError if it may work later.

    Alerts link to `external_url`. A proxy in front may take the path of that address off a request, or leave it on.

    Making one starts it, or raises ServiceError if it cannot listen. `port` matters when 0 asked for any free one.
    """

    def __init__(
        self,
        listen: str,
        statuses: Callable[[], Iterable[Status]],
        page: Callable[[str], str | None],
        *,
        answer: Answerer | None = None,
        token: str | None = None,
        external_url: str | None = None,
    ) -> None:
        from streamdrift.exporter.connections import Connections

        self._statuses = statuses
        self._page = page
        self._answering = Answering(answer, token, self._names) if answer and token else None
        # A monitor's page is drawn for one reader at a time, so that a crowd cannot starve it. Each has its own lock,
        # since a page waits for its monitor, and one that is busy must not hide the others.
        self._drawing: dict[str, threading.Lock] = {}
        self._readers = threading.Semaphore(_READERS)
        self._closing = threading.Event()
        listener = _bind(listen)
        self.port = listener.getsockname()[1]
        url = web_address(external_url, "--external-url") if external_url else _own_url(listener)
        self._collector, self._prefix = Collector(statuses, url=url), unquote(urlsplit(url).path, "latin-1")
        connections = Connections(self._application, listener, _THREADS + (WAITING if self._answering else 0))
        self._thread = threading.Thread(target=connections.serve, args=(self._closing,), name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _application(self, request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
        try:
            reply = self._route(request)
        except Exception:
            logger.exception("Could not answer a request for %r.", request["PATH_INFO"])
            reply = refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "This request failed. The process's log gives the cause.")
        body = reply.content
        headers = {"Content-Type": reply.content_type, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        headers |= reply.headers
        if reply.content_type == HTML:
            headers |= _PAGE_HEADERS
        if "gzip" in request.get("HTTP_ACCEPT_ENCODING", ""):
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        respond(f"{reply.status.value} {reply.status.phrase}", [*headers.items(), ("Content-Length", str(len(body)))])
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _names(self) -> list[str]:
        return [status.snapshot.monitor for status in self._statuses()]

    def _route(self, request: WSGIEnvironment) -> Reply:
        method, path, query = request["REQUEST_METHOD"], request["PATH_INFO"], request["QUERY_STRING"]
        if self._prefix and path.startswith(f"{self._prefix}/"):
            path = path.removeprefix(self._prefix)
        if path in ("/answers", "/sign-in"):
            if method != "POST":
                return refusal(HTTPStatus.METHOD_NOT_ALLOWED, "Use POST.", {"Allow": "POST"})
            if self._answering is None:
                return refusal(HTTPStatus.FORBIDDEN, live.OFF)
            return self._answering.take(request) if path == "/answers" else self._answering.sign_in(request)
        if method not in ("GET", "HEAD"):
            return Reply(HTTPStatus.NOT_IMPLEMENTED, "Use GET, or POST to /answers.\n")
        if path == "/metrics":
            return Reply(HTTPStatus.OK, self._collector.exposition(), _METRICS)
        if path == "/runbook":
            return Reply(HTTPStatus.OK, runbook.page(), HTML)
        statuses = list(self._statuses())
        working = [status for status in statuses if not status.failed]
        if path == "/healthz":
            return _probe(bool(working) or not statuses, "every monitor has failed")
        if path == "/readyz":
            return _probe(bool(working) and all(status.ready for status in working), "not ready")
        if path == "/status.json":
            return as_json({"monitors": list(map(fleet.described, fleet.worst_first(statuses)))})
        if path == "/":
            return self._status_page(statuses, parse_qs(query).get("monitor"))
        if path == self._prefix:
            # The pages' relative links need the slash.
            return Reply(
                HTTPStatus.FOUND,
                "",
                headers={"Location": quote(f"{path}/", encoding="latin-1") + f"?{query}" * bool(query)},
            )
        return Reply(HTTPStatus.NOT_FOUND, "Not found. Try /, /status.json, /metrics, /healthz or /readyz.\n")

    def _status_page(self, statuses: list[Status], names: list[str] | None) -> Reply:
        chosen = [status for status in statuses if names is None or status.snapshot.monitor == names[0]]
        if not self._readers.acquire(blocking=False):
            busy = "Too many readers at once. This page reloads itself."
            return Reply(HTTPStatus.SERVICE_UNAVAILABLE, busy, HTML, _RELOAD)
        try:
            if names and not chosen:
                return Reply(HTTPStatus.NOT_FOUND, render_fleet(fleet.worst_first(statuses), missing=True), HTML)
            page = self._report(chosen[0].snapshot.monitor) if len(chosen) == 1 else None
            reply = Reply(HTTPStatus.OK, page or render_fleet(fleet.worst_first(chosen)), HTML)
        finally:
            self._readers.release()
        # A page with the script reloads in place, and so keeps what is being typed.
        return reply if b"<script>" in reply.content else reply._replace(headers=_RELOAD)

    def _report(self, name: str) -> str | None:
        with self._drawing.setdefault(name, threading.Lock()):
            return self._page(name)


def _bind(listen: str) -> socket.socket:
    """`:9464` means every interface, as it does to Prometheus."""
    host, _, port = address(listen, "--listen").rpartition(":")
    host = host.strip("[]") or "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    try:
        return socket.create_server((host, int(port)), family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = "another process uses that port" if error.errno == errno.EADDRINUSE else error.strerror
        raise ServiceError(
            f"Cannot listen on {listen}: {cause}. Choose another address with --listen HOST:PORT."
        ) from error


def _own_url(listener: socket.socket) -> str:
    """On every interface, it goes by the machine's name, as Prometheus does."""
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


def _probe(passed: bool, otherwise: str) -> Reply:
    return Reply(HTTPStatus.OK, "ok\n") if passed else Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{otherwise}\n")
