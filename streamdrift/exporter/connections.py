"""waitress, run so that stuck clients take neither the monitors' file descriptors nor the turn of a scrape."""

import logging
import os
import socket
import sys
import threading
import time
from http import HTTPStatus
from wsgiref.types import WSGIApplication

from waitress import create_server, wasyncore
from waitress.channel import HTTPChannel
from waitress.task import Task, WSGITask

from streamdrift.exporter.replies import refusal

# It warns whenever a request has to wait for a thread.
logging.getLogger("waitress.queue").setLevel(logging.ERROR)

_IDLE_SECONDS = 30
_MOST_CONNECTIONS = 100
_SHARE_OF_OPEN_FILES = 1 / 8
# However many wait behind it, a client has this long to send its request.
_GRACE_SECONDS = 0.02
_POLL_SECONDS = 0.1
_MOST_BODY_BYTES = 2**16


class _LastTask(WSGITask):  # type: ignore[misc]
    """One answer to a connection. A client that asked again and again and never read would hold a thread for good."""

    def start(self) -> None:
        self.request.headers["CONNECTION"] = "close"
        super().start()


class _RefusingTask(Task):  # type: ignore[misc]
    """For a request that cannot be read. waitress would quote the faulty header, which may hold the token."""

    complete = True

    def execute(self) -> None:
        status = HTTPStatus(self.request.error.code)
        too_large = status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        reply = refusal(status, f"The body must be under {_MOST_BODY_BYTES:,} bytes." if too_large else status.phrase)
        self.status, self.content_length = f"{status.value} {status.phrase}", len(reply.content)
        self.response_headers.append(("Content-Type", reply.content_type))
        self.set_close_on_finish()
        self.write(reply.content)


class _Channel(HTTPChannel):  # type: ignore[misc]
    task_class = _LastTask
    error_task_class = _RefusingTask


class Connections:
    """When all places are taken, the oldest client that is not waiting for its answer gives up its own."""

    def __init__(self, application: WSGIApplication, listener: socket.socket, threads: int) -> None:
        self._most = max(threads, min(_MOST_CONNECTIONS, int(os.sysconf("SC_OPEN_MAX") * _SHARE_OF_OPEN_FILES)))
        self._sockets: dict[int, socket.socket] = {}
        self._server = create_server(
            application,
            self._sockets,
            sockets=[listener],
            ident="streamdrift",
            threads=threads,
            # At its own limit, waitress keeps the stuck clients and lets the new ones wait.
            connection_limit=sys.maxsize,
            channel_timeout=_IDLE_SECONDS,
            cleanup_interval=1,
            max_request_body_size=_MOST_BODY_BYTES,
            # A large page stays in memory, since the disk may be read-only.
            outbuf_overflow=sys.maxsize,
        )
        self._server.channel_class = _Channel

    def serve(self, closing: threading.Event) -> None:
        """Blocks until `closing` is set. waitress's own `run` cannot be stopped from another thread."""
        while not closing.is_set():
            self._server.accepting = room = self._make_room()
            wasyncore.loop(timeout=_POLL_SECONDS if room else _GRACE_SECONDS, use_poll=True, map=self._sockets, count=1)
        self._server.task_dispatcher.shutdown()
        wasyncore.close_all(self._sockets)

    def _make_room(self) -> bool:
        """Whether there is a place for one more client, which is as many as a turn of the loop accepts."""
        clients = self._server.active_channels
        if len(clients) >= self._most:
            # They are in the order of their arrival.
            oldest = next((client for client in list(clients.values()) if not client.requests), None)
            if oldest is not None and abs(time.time() - oldest.creation_time) >= _GRACE_SECONDS:
                oldest.handle_close()
        return len(clients) < self._most
