"""Where a live monitor takes its answers: over HTTP, from commands through the state file, and from other replicas.

They are taken on other threads than the monitor's own, which may wait many seconds for a broker that is down.

1. The monitor takes the answer, which fixes its point in the stream.
2. The answer is written to the journal, with that point.
3. Its events are passed on, and it is posted to the other replicas.
4. A checkpoint holds it.

A crash after 1 leaves no trace, and a command's answer is taken anew. After 2 or 3, the journal gives it to the
restored monitor, where it waits until the records that are read again have reached its point.

A crash can also come between an event and its checkpoint. New answers then wait until the monitor is back where it was,
since they speak of what on-call has been told, and must not change it.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamdrift.core.errors import ServiceError, SettingsError, StreamdriftError
from streamdrift.core.ports import Notice
from streamdrift.core.results import Event
from streamdrift.service.answers.asking import CHECKPOINT_SECONDS, still_learning
from streamdrift.service.answers.exchange import Exchange
from streamdrift.service.answers.lines import answer_of, is_for
from streamdrift.service.live.checkpoints import Checkpoints, is_urgent
from streamdrift.service.live.engine import Engine
from streamdrift.service.live.floor import spaced

logger = logging.getLogger(__name__)

# Each poll costs a quarter of a millisecond, and a process may have hundreds of monitors.
_POLL_SECONDS = 0.25
_BUSY_SECONDS = 20.0
_CATCH_UP_SECONDS = 4.0
# The source may be down, or have lost the records.
_REREAD_SECONDS = 15.0
_OUTDATED = "Answer {} was given earlier, and cannot be followed now."


class Desk:
    """The monitor's own thread calls `open` and `close`, and changes the engine only within a `Checkpoints.turn`.

    `pass_on` writes events out and notes them for the checkpoint. `on_answer` follows it, still within the turn.
    """

    def __init__(
        self,
        engine: Engine,
        checkpoints: Checkpoints,
        pass_on: Callable[[Sequence[Event]], None],
        on_answer: Callable[[], None],
        exchange: Exchange | None = None,
    ) -> None:
        self._engine, self._checkpoints, self._journal = engine, checkpoints, checkpoints.journal()
        self._pass_on, self._on_answer, self._exchange = pass_on, on_answer, exchange
        self._heard = 0
        self._open, self._closed = False, threading.Event()
        self._told_rows, self._reread_by, self._back = 0, 0.0, threading.Event()

    def open(self) -> None:
        """Take what has come while the monitor was down, and go on taking answers.

        It does nothing before there is a monitor with a checkpoint, nor a second time.
        """
        if self._open or self._engine.monitor is None or not self._checkpoints.begun:
            return
        if self._exchange:
            self._exchange.catch_up(_CATCH_UP_SECONDS)
        with self._checkpoints.turn():
            # A checkpoint counts them all as saved, so none may come between two of them.
            if taken := self._journal.at("taken"):
                self._announce([event for entry in taken for event in self._retake(entry.fields)])
            self._take_shared()
            if self._exchange:
                for entry in self._journal.unshared():
                    self._exchange.post(entry.fields)
            self._told_rows, self._reread_by = self._journal.told().rows, time.monotonic() + _REREAD_SECONDS
            self._take_asked()
            self._open = True
        threading.Thread(target=self._poll, name=f"desk-{self._engine.name}", daemon=True).start()

    def before_telling(self, events: Sequence[Event]) -> None:
        """Call it within the turn that gave these events."""
        if self._open and any(map(is_urgent, events)):
            self._journal.tell(self._engine.snapshot())

    def answer(self, given: Mapping[str, Any]) -> list[Event]:
        """Any thread may call it. It blocks until the answer is in effect and durable.

        Raises SettingsError for an answer that is wrong, and ServiceError if none can be taken now.
        """
        name = self._engine.name
        if (fields := answer_of(given)) is None:
            raise SettingsError("This is an event of another kind, and not an answer.")
        if not is_for(name, fields):
            raise SettingsError(f'This answer names another monitor than "{name}".')
        if self._engine.learner:
            raise still_learning(name)
        if self._open:
            self._back.wait(_REREAD_SECONDS)
        if not self._checkpoints.lock.acquire(timeout=_BUSY_SECONDS):
            raise ServiceError(f'Monitor "{name}" is too busy, and has not taken the answer. Give it again.')
        try:
            if not self._open or self._closed.is_set() or self._checkpoints.failed:
                raise not_running(name)
            known = self._journal.entry(_key(fields))
            events = [] if known and known.stage in ("taken", "saved") else self._take(fields, own=True)
        finally:
            self._checkpoints.lock.release()
        self._checkpoints.await_answers(CHECKPOINT_SECONDS)
        return events

    def close(self) -> None:
        with self._checkpoints.lock:
            self._closed.set()
            self._journal.close()

    def _poll(self) -> None:
        try:
            while not self._closed.wait(spaced(_POLL_SECONDS)):
                with self._checkpoints.turn():
                    if not self._closed.is_set():
                        self._take_shared()
                        self._take_asked()
        except Exception as error:
            self._checkpoints.fail(error)

    def _take_shared(self) -> None:
        while self._exchange and self._heard < len(self._exchange.answers):
            place, fields = self._exchange.answers[self._heard]
            self._heard += 1
            if not is_for(self._engine.name, fields):
                continue
            if self._journal.entry(_key(fields)):
                self._journal.shared(_key(fields))
            else:
                self._attempt(fields, f"The answer at {place} is skipped.", own=False)

    def _take_asked(self) -> None:
        if not self._back.is_set():
            if self._engine.snapshot().rows < self._told_rows and time.monotonic() < self._reread_by:
                return
            self._back.set()
        for entry in self._journal.at("asked"):
            # A command that has left the events it expects has returned, and no longer hears of a refusal.
            self._attempt(entry.fields, _OUTDATED.format(entry.id) if entry.events else None, own=True)

    def _attempt(self, fields: Mapping[str, Any], notice: str | None, *, own: bool) -> None:
        """`notice` begins the event that tells of a refusal. That comes first, so a crash only repeats it."""
        try:
            self._take(fields, own=own)
        except SettingsError as error:
            if notice:
                self._announce(self._notice(f"{notice} {error}"))
            self._journal.refuse(_key(fields), str(error))

    def _take(self, fields: Mapping[str, Any], *, own: bool) -> list[Event]:
        """An answer that is this replica's `own` is posted to the others."""
        events = self._apply(fields)
        # One that names a later point gives no event yet, and is placed already.
        told = (each.to_dict() for each in events if each.event == "answer" and each.id == fields["id"])
        placed = next(told, {**fields, "id": _key(fields), "monitor": self._engine.name})
        try:
            snapshot, earlier = self._engine.snapshot(), self._checkpoints.unsaved
            self._journal.take(placed, events, snapshot, earlier=earlier, unshared=own and bool(self._exchange))
            if own and self._exchange:
                self._exchange.post(placed)
            self._announce(events)
        except Exception as error:
            # The monitor is now ahead of its outputs, so it must save nothing more.
            self._checkpoints.fail(error)
            raise
        return events

    def _retake(self, fields: Mapping[str, Any]) -> list[Event]:
        try:
            return self._apply(fields)
        except SettingsError as error:
            return self._notice(f"{_OUTDATED.format(fields['id'])} {error}")

    def _apply(self, fields: Mapping[str, Any]) -> list[Event]:
        try:
            return self._engine.drive(lambda monitor: monitor.answer(fields))
        except StreamdriftError:
            raise
        except Exception as error:
            # Were the monitor to stop for it, the same answer would stop it again at every start.
            logger.exception(f"{self._engine.name}: an answer failed.")
            raise SettingsError("The monitor could not follow this answer. Its log gives the cause.") from error

    def _announce(self, events: Sequence[Event]) -> None:
        self._pass_on(events)
        self._checkpoints.note_answer()
        self._on_answer()

    def _notice(self, message: str) -> list[Event]:
        return self._engine.tell([Notice("answer", message)])


def not_running(name: str) -> ServiceError:
    return ServiceError(f'Monitor "{name}" is starting or has stopped, so it has not taken the answer. Give it again.')


def _key(fields: Mapping[str, Any]) -> str:
    """The monitor refuses an id that is not plain text, but only after it has been looked up."""
    return str(fields["id"]).encode(errors="replace").decode()
