"""The two requests that need the token: an answer, and a browser's signing in."""

import secrets
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, TypeAlias
from urllib.parse import parse_qs
from wsgiref.types import WSGIEnvironment

import msgspec

from streamdrift.core.display import listed
from streamdrift.core.errors import ServiceError, SettingsError, StreamdriftError
from streamdrift.core.results import Event
from streamdrift.core.spans import iso
from streamdrift.exporter.access import Access
from streamdrift.exporter.replies import Reply, as_json, refusal

Answerer: TypeAlias = Callable[[str, dict[str, Any]], Sequence[Event]]

# Each answer holds a thread while it waits for its monitor. The server has this many more for them.
WAITING = 4
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="streamdrift"'}


class Answering:
    """`answer` is called on the request's thread, with a monitor's name and the fields of the answer."""

    def __init__(self, answer: Answerer, token: str, monitors: Callable[[], list[str]]) -> None:
        self._answer = answer
        self._access = Access(token)
        self._monitors = monitors
        self._places = threading.Semaphore(WAITING)

    def sign_in(self, request: WSGIEnvironment) -> Reply:
        """The token comes in the body, since a proxy in front may need `Authorization` for its own password."""
        if not self._access.is_token(request["wsgi.input"].read()):
            return refusal(HTTPStatus.UNAUTHORIZED, "That is not this server's token.", _CHALLENGE)
        return as_json({"pass": self._access.new_pass()})

    def take(self, request: WSGIEnvironment) -> Reply:
        if not self._admitted(request):
            message = "The token is missing or wrong. Send it in the header Authorization: Bearer TOKEN."
            return refusal(HTTPStatus.UNAUTHORIZED, message, _CHALLENGE)
        monitors = self._monitors()
        names = parse_qs(request["QUERY_STRING"]).get("monitor", monitors)
        if len(names) != 1:
            return refusal(HTTPStatus.BAD_REQUEST, f"Name one monitor with ?monitor=NAME: {listed(monitors)}.")
        if names[0] not in monitors:
            return refusal(HTTPStatus.NOT_FOUND, f"There is no such monitor. There are: {listed(monitors)}.")
        if not self._places.acquire(blocking=False):
            return _unavailable("Too many answers are waiting for their monitors. Try again in a moment.")
        try:
            events = self._answer(names[0], self._fields(request["wsgi.input"].read()))
        except ServiceError as error:
            return _unavailable(str(error))
        except StreamdriftError as error:
            return refusal(HTTPStatus.BAD_REQUEST, str(error))
        finally:
            self._places.release()
        return as_json({"events": [event.to_dict() for event in events]})

    def _admitted(self, request: WSGIEnvironment) -> bool:
        scheme, _, given = request.get("HTTP_AUTHORIZATION", "").partition(" ")
        # WSGI hands a header's bytes over as Latin-1.
        if scheme.lower() == "bearer" and self._access.is_token(given.strip(" ").encode("latin-1")):
            return True
        return self._access.is_pass(request.get("HTTP_STREAMDRIFT_PASS", ""))

    def _fields(self, body: bytes) -> dict[str, Any]:
        try:
            fields = msgspec.json.decode(body, type=dict[str, Any])
            leaks = self._access.found_in(fields)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise SettingsError('The body must be one JSON object in UTF-8, such as {"action": "accept"}.') from None
        if leaks:
            raise SettingsError("This answer holds the token, which would end up in events and on the page.")
        if fields.keys() & {"time", "row"} and fields.get("event") != "answer":
            raise SettingsError('An answer is taken at once, with no "time" or "row". To begin later, give "since".')
        return {"id": secrets.token_hex(8), "given": iso(datetime.now(UTC).replace(microsecond=0))} | fields


def _unavailable(message: str) -> Reply:
    return refusal(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "5"})
