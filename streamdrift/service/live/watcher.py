"""One monitor following one live source."""

import contextlib
import dataclasses
import gc
import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from streamdrift.core.errors import InputError, ServiceError, StreamdriftError
from streamdrift.core.ports import Health, Notice, Position, Source
from streamdrift.core.results import Event
from streamdrift.exporter import Status
from streamdrift.reference.reference import Reference
from streamdrift.service.answers.exchange import Exchange
from streamdrift.service.live.checkpoints import Checkpoints
from streamdrift.service.live.desk import Desk
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.live.floor import TESTING, queued, spaced
from streamdrift.service.live.labeller import Labeller

logger = logging.getLogger(__name__)

_READ_SECONDS = 0.5
_STATUS_SECONDS = 0.2
_LONGEST_BACKOFF_SECONDS = 15


@dataclasses.dataclass(frozen=True)
class _Unread:
    """Stands in for a source that has not been read since its position was saved."""

    saved: Position

    def position(self) -> Position:
        return self.saved

    def commit(self, position: Position) -> None:
        pass


class Watcher:
    """`run` blocks its thread. Any other may read `status`, call `reload` and bring answers to the `desk`.

    `sources` go by the names under which their positions are saved: the records first, then any labels. With `patient`,
    a source that cannot be reached at the start is waited for, as it is when there is a position to go on from.
    `other_sources` gives new ones if a reloaded reference reads the log in another way than the one before it.
    """

    def __init__(
        self,
        engine: Engine,
        sources: Mapping[str, Source],
        checkpoints: Checkpoints,
        emit: Callable[[Event], None],
        *,
        patient: bool = False,
        exchange: Exchange | None = None,
        other_sources: Callable[[Reference | None, Reference], Mapping[str, Source] | None] = lambda *_: None,
    ) -> None:
        self.engine = engine
        self.status = Status(engine.snapshot(), Health(False, {}), ready=False)
        self._sources = sources
        self._records, *self._labels = sources.values()
        self._other_sources = other_sources
        self._checkpoints = checkpoints
        self._emit = emit
        self._patient = patient
        self._plans: queue.SimpleQueue[Plan] = queue.SimpleQueue()
        self._status_due = 0.0
        self._labeller = Labeller(engine)
        self._turn = checkpoints.turn
        self.desk = Desk(engine, checkpoints, self._pass_on, self._show_answer, exchange)

    def reload(self, plan: Plan) -> None:
        self._plans.put(plan)

    def run(self, stop: threading.Event) -> None:
        """Until the input ends or `stop` is set. After a failure nothing is saved, so the last checkpoint stands."""
        with contextlib.closing(self.desk):
            with queued(TESTING):
                self._pass_on(self._checkpoints.restore(self.engine))
            self.desk.open()
            # Whoever waits for a first run to be ready may count on it to see the next record.
            self._publish(Health(False, {}), ready=bool(self._checkpoints.saved))
            if opened := self._open(stop):
                # A monitor that starts at the latest record must not start there again after a crash.
                self._save()
                self._publish(self._records.health())
            ended = False
            while opened and not ended and not stop.is_set():
                ended = not self._step()
        if not opened:
            self._pass_on(self.engine.finish(ended=False))
            return
        learner = self.engine.learner
        self._pass_on(self.engine.finish(ended=ended))
        if not self._checkpoints.save(self.engine, self._sources):
            raise ServiceError("The last events could not be delivered. With --state, the next start sends them again.")
        if ended and learner:
            raise InputError(
                f"The input ended after {learner.rows:,} records, before --learn {learner.length} was reached. "
                "Learn less, or use streamdrift fit."
            )

    def _open(self, stop: threading.Event) -> bool:
        positions = self._checkpoints.saved.get("positions", {})
        for name, source in self._sources.items():
            position = self._position(name, positions)
            pause = 1.0
            while True:
                try:
                    source.open(position)
                    break
                except ServiceError as error:
                    if not self._patient and not positions:
                        raise
                    with self._turn():
                        self.engine.source_down()
                    if pause == 1:
                        logger.warning(f"{self.engine.name}: {error} Trying again until it works.")
                        self._publish(Health(False, {}))
                if self._pause(pause, stop, positions):
                    return False
                pause = min(pause * 2, _LONGEST_BACKOFF_SECONDS)
        return True

    def _pause(self, seconds: float, stop: threading.Event, positions: Mapping[str, Position]) -> bool:
        """Whether it is to stop. Answers that come meanwhile get their checkpoint."""
        deadline = time.monotonic() + seconds
        while not stop.wait(min(_STATUS_SECONDS, seconds)):
            if self._checkpoints.answers_wait:
                self._checkpoints.save_if_due(self.engine, {name: _Unread(at) for name, at in positions.items()})
            if time.monotonic() >= deadline:
                return False
        return True

    def _position(self, name: str, saved: Mapping[str, Position]) -> Position | None:
        """A topic is also given the position of one that it replaces, and says so itself."""
        kind = name.partition('"')[0]
        if (known := next((each for each in saved if each.partition('"')[0] == kind), None)) is not None:
            return saved[known]
        said = f"The state has no position in {name}, so reading starts afresh."
        if saved and name == next(iter(self._sources)):
            with self._turn():
                self._pass_on(self.engine.tell([Notice("gap", said)]))
        elif saved:
            logger.warning(f"{self.engine.name}: {said}")
        return None

    def _step(self) -> bool:
        """Whether there may be more input."""
        while not self._plans.empty():
            self._follow(self._plans.get())
        if self.engine.learner and self.engine.learner.complete:
            # Fitting is slow, and a stop does not wait for it.
            self._save()
            self._pass_on(self.engine.graduate())
            self._save()
        batch = self._records.read(spaced(_READ_SECONDS))
        if batch is None:
            return False
        health, now = self._records.health(), time.monotonic()
        labels = [each for source in self._labels if (each := source.read(0)) is not None]
        # Without records there is little to do, and a quiet monitor need not queue for that.
        with queued(TESTING) if len(batch) else contextlib.nullcontext(), self._turn():
            events = self.engine.update(self._records, batch, health, now)
            events += [event for each in labels for event in self._labeller.add(each)]
            self.desk.before_telling(events)
            self._pass_on(events)
            if events or now >= self._status_due:
                self._publish(health)
        self._checkpoints.save_if_due(self.engine, self._sources)
        # The first checkpoint may have been put off until now.
        self.desk.open()
        return True

    def _save(self) -> None:
        self._checkpoints.save(self.engine, self._sources)
        self.desk.open()

    def _follow(self, plan: Plan) -> None:
        with contextlib.ExitStack() as unused:
            try:
                others = plan.reference and self._other_sources(self.engine.plan.reference, plan.reference)
                for name, source in (others or {}).items():
                    unused.callback(source.close)
                    source.open(self._sources[name].position())
                with self._turn():
                    self._pass_on(self.engine.reload(plan))
            except StreamdriftError as error:
                logger.error(f"{self.engine.name}: not reloaded, and running as before. {error}")
                return
            unused.pop_all()
        if others:
            for source in self._sources.values():
                source.close()
            self._sources = others
            self._records, *self._labels = others.values()
        self._save()
        self._publish(self._records.health())
        # The collector seldom runs by itself, and the monitor that was replaced may hold a large model.
        gc.collect()
        reference = self.engine.plan.reference
        logger.info(f"{self.engine.name}: reloaded" + (f", with reference {reference.id}." if reference else "."))

    def _pass_on(self, events: Sequence[Event]) -> None:
        for event in events:
            self._emit(event)
        self._checkpoints.note(events)

    def _publish(self, health: Health, *, ready: bool = True) -> None:
        if health.up and not all(source.health().up for source in self._labels):
            health = dataclasses.replace(health, up=False)
        with self._turn():
            self.status = dataclasses.replace(self.engine.status(health, self._checkpoints.gaps), ready=ready)
        self._status_due = time.monotonic() + _STATUS_SECONDS

    def _show_answer(self) -> None:
        self.status = dataclasses.replace(self.status, snapshot=self.engine.snapshot(), sketch=self.engine.sketch)
