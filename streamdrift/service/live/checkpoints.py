"""The order in which a monitor's work becomes durable, in `watch` and on Spark, and how often.

1. Events and dead letters are flushed.
2. The engine's state, the sources' positions and the events are saved, in one transaction.
3. The positions are committed to the sources' servers.

A crash after 1 repeats events, under the same ids. A crash after 2 leaves a stale commit, which nothing reads back.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from streamdrift.core.errors import InputError, StreamdriftError
from streamdrift.core.ports import DeadLetters, Position, Sink, State
from streamdrift.core.results import Event
from streamdrift.service.live.engine import Engine
from streamdrift.service.store.database import Store
from streamdrift.service.store.journal import STANDING, Journal, PassingJournal, standing_blob

logger = logging.getLogger(__name__)

_SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 30.0
# Checkpoints take at most a twentieth of the time, and spare the disk.
_TIME_SHARE = 1 / 20
_BYTES_PER_SECOND = 2**20


class Cursor(Protocol):
    """The part of a `Source` that a checkpoint needs."""

    def position(self) -> Position: ...

    def commit(self, position: Position) -> None: ...


class Checkpoints:
    """Without a store, only steps 1 and 3 are left.

    A failure of one of `remote` outputs only puts the checkpoint off, since alerts matter more than the event log.
    Any other failure is raised.

    Answers come on other threads. So whoever changes the engine and notes its events does both within one `turn`.
    """

    def __init__(self, name: str, store: Store | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._name = name
        self._store = store
        self._clock = clock
        self.saved: State = (store and store.load()) or {}
        self.replica: str = self.saved.get("replica") or uuid.uuid4().hex[:12]
        self.gaps: int = self.saved.get("gaps", 0)
        self.local: list[Sink | DeadLetters] = []
        self.remote: list[Sink | DeadLetters] = []
        self._events: list[Event] = []
        self._positions: Mapping[str, Position] | None = None
        self._reference = self.saved.get("reference")
        self._changed = True
        self._put_off = False
        self._due = clock()
        self.lock = threading.RLock()
        self._saving = threading.Condition(self.lock)
        self._answers_noted = self._answers_saved = 0
        self._failure: Exception | None = None

    @property
    def begun(self) -> bool:
        """Whether a restart would find a monitor with a reference, if it finds anything."""
        return self._store is None or self._reference is not None

    @property
    def unsaved(self) -> Sequence[Event]:
        return self._events

    @property
    def answers_wait(self) -> bool:
        return self._answers_saved < self._answers_noted

    @property
    def failed(self) -> bool:
        return self._failure is not None

    def journal(self) -> Journal:
        """A new one, which the caller closes."""
        return Journal(str(self._store.path.parent), self._name) if self._store else PassingJournal()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self.lock:
            if self._failure:
                raise self._failure
            yield

    def fail(self, error: Exception) -> None:
        """Every later turn raises this, so the monitor stops at its last checkpoint."""
        self._failure = self._failure or error

    def restore(self, engine: Engine) -> list[Event]:
        state, chunks = self._read_engine(), self._store.chunks() if self._store else ()
        try:
            return engine.start(state, chunks)
        except (KeyError, IndexError, TypeError) as error:
            if self._store is None or state is None:
                raise
            raise self._store.damaged(f"its checkpoint is not as expected ({error!r})") from error

    def note(self, events: Sequence[Event]) -> None:
        """These were written to the sink. One about an incident, a break or an answer is not kept waiting."""
        self._events += [event for event in events if event.event != "summary"]
        self.gaps += sum(event.event == "notice" and event.details.get("kind") == "gap" for event in events)
        self._changed |= bool(events)
        if not self._put_off and any(map(is_urgent, events)):
            self._due = self._clock()

    def note_answer(self) -> None:
        """The monitor has taken one, with or without events."""
        self._answers_noted += 1
        self._changed = True
        if not self._put_off:
            self._due = self._clock()

    def await_answers(self, timeout_seconds: float) -> None:
        """Wait for a checkpoint that has all answers so far, unless it has been put off."""
        if self.lock.acquire(timeout=timeout_seconds):
            try:
                noted = self._answers_noted
                self._saving.wait_for(lambda: self._answers_saved >= noted or self._put_off, timeout_seconds)
            finally:
                self.lock.release()

    def save_if_due(self, engine: Engine, sources: Mapping[str, Cursor]) -> None:
        if self._clock() >= self._due and (self._changed or self._positions != _positions(sources)):
            self.save(engine, sources)

    def save(self, engine: Engine, sources: Mapping[str, Cursor]) -> bool:
        """Whether it was done, rather than put off."""
        while True:
            # A broker may take seconds, during which answers are taken. Their events then need a flush too.
            flushed = self._answers_noted
            for output in self.local:
                output.flush()
            if not self._flush_remote():
                self._due = self._clock() + _LONGEST_SECONDS / 2
                return False
            with self.turn():
                if flushed == self._answers_noted:
                    self._save(engine, sources)
                    self._answers_saved = flushed
                    self._saving.notify_all()
                    return True

    def _save(self, engine: Engine, sources: Mapping[str, Cursor]) -> None:
        started, positions = self._clock(), _positions(sources)
        size = self._write(self._store, engine, positions) if self._store else 0
        for name, source in sources.items():
            source.commit(positions[name])
        self._events, self._positions, self._changed = [], positions, False
        pause = max((self._clock() - started) / _TIME_SHARE, size / _BYTES_PER_SECOND)
        self._due = self._clock() + min(max(pause, _SHORTEST_SECONDS), _LONGEST_SECONDS)

    def _flush_remote(self) -> bool:
        try:
            for output in self.remote:
                output.flush()
        except StreamdriftError as error:
            if not self._put_off:
                logger.warning(f"{self._name}: {error} Monitoring goes on, and the checkpoint waits.")
            self._put_off = True
        else:
            self._put_off = False
        return not self._put_off

    def _read_engine(self) -> State | None:
        if self._store and "spark" in self.saved:
            raise InputError(
                f"The state in {self._store.path.parent} belongs to Spark. Give watch a folder of its own."
            )
        state: State | None = self.saved.pop("engine", None)
        return state

    def _state(self, engine: State, reference: str | None, positions: Mapping[str, Position]) -> State:
        return {
            "replica": self.replica,
            "gaps": self.gaps,
            "positions": positions,
            "reference": reference,
            "engine": engine,
        }

    def _write(self, store: Store, engine: Engine, positions: Mapping[str, Position]) -> int:
        reference = engine.plan.reference
        state = self._state(engine.state(), reference.id if reference else None, positions)
        # `explain` reads labels by the reference and --harm, and has only the state folder to find them in.
        blobs = {"reference": reference.to_bytes()} if reference and reference.id != self._reference else {}
        blobs["harm"] = ",".join(map(str, engine.plan.decision.harm or ())).encode()
        blobs[STANDING] = standing_blob(engine.snapshot().answers)
        kept, chunks = engine.learner.unsaved() if engine.learner else (0, [])
        size = store.save(state, self._events, blobs=blobs, chunks_kept=kept, chunks=chunks)
        self._reference = state["reference"]
        return size


def is_urgent(event: Event) -> bool:
    return bool(event.incident) or "break" in event.details or event.event == "answer"


def _positions(sources: Mapping[str, Cursor]) -> dict[str, Position]:
    return {name: source.position() for name, source in sources.items()}
