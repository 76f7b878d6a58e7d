"""The answers that replicas share through a file or a topic."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from streamdrift.core.errors import SettingsError, StreamdriftError
from streamdrift.core.ports import Board
from streamdrift.service.answers.lines import answer_in

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 2.0
# A write that is refused can block for long, and reading must go on between two tries.
_REWRITE_SECONDS = 15.0
_CLOSE_SECONDS = 1.0


class Exchange:
    """A thread follows the board from its start, and appends what is posted. One serves all monitors of a process.

    `answers` only ever grows. It has each answer once, with the place where it was found, posted ones included.
    """

    def __init__(self, board: Board) -> None:
        self.answers: list[tuple[str, dict[str, Any]]] = []
        self._board = board
        self._seen: set[object] = set()
        self._outbox: deque[Mapping[str, Any]] = deque()
        self._failure: Exception | None = None
        self._write_failed_at: float | None = None
        self._tried, self._wake, self._closing = threading.Event(), threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="answers", daemon=True)
        self._thread.start()

    def post(self, fields: Mapping[str, Any]) -> None:
        """Does not block. It is tried until it works."""
        self._outbox.append(fields)
        self._wake.set()

    def catch_up(self, timeout_seconds: float | None = None) -> Exception | None:
        """Wait for the first reading. Returns why the board cannot be read, if that is so."""
        self._tried.wait(timeout_seconds)
        return self._failure

    def close(self) -> None:
        """Waits briefly for what was posted last."""
        self._closing = True
        self._wake.set()
        self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        while not self._closing:
            self._wake.clear()
            self._read()
            self._tried.set()
            self._write()
            self._wake.wait(_RETRY_SECONDS if self._failure else _POLL_SECONDS)
        self._write()
        self._board.close()

    def _read(self) -> None:
        try:
            for place, line in self._board.read():
                self._add(place, line)
        except Exception as error:
            if self._failure is None:
                _warn(error, "Until that is mended, no answers pass between this replica and the others.")
            self._failure = error
            return
        if self._failure:
            logger.info(f"The answers in {self._board} can be read again.")
        self._failure = None

    def _add(self, place: str, line: bytes) -> None:
        try:
            fields = answer_in(line)
        except SettingsError as error:
            if self._is_new(line):
                logger.warning(f"{place} is skipped. {error}")
            return
        if fields and self._is_new(repr((fields.get("monitor"), fields["id"]))):
            self.answers.append((place, fields))

    def _is_new(self, key: object) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def _write(self) -> None:
        failed_at = self._write_failed_at
        if self._failure or (failed_at is not None and time.monotonic() < failed_at + _REWRITE_SECONDS):
            return
        try:
            while self._outbox:
                self._board.append(self._outbox[0]["monitor"], json.dumps(self._outbox[0]).encode())
                self._outbox.popleft()
        except Exception as error:
            if failed_at is None:
                _warn(error, "The answer is in effect here, and reaches the other replicas once that is mended.")
            self._write_failed_at = time.monotonic()
        else:
            self._write_failed_at = None


def _warn(error: Exception, outcome: str) -> None:
    logger.warning(f"{error} {outcome}", exc_info=None if isinstance(error, StreamdriftError) else error)
