"""What a live stream is fed to: a learner until there is a reference, and a monitor from then on."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Batch, Health, Notice, Rejection, Source, State
from streamdrift.core.results import Event, Snapshot, opaque_id
from streamdrift.core.spans import Span
from streamdrift.exporter import Pace, Status
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.report import History, render_monitor
from streamdrift.report.sketch import Sketch
from streamdrift.service.live.learning import Lesson
from streamdrift.service.live.silence import Silence
from streamdrift.service.reading.pacing import Idleness, keep_abreast
from streamdrift.settings.values import Decision

logger = logging.getLogger(__name__)

# With no backlog left, a partition is waited for so long before that is called blindness. It is idle sooner by default.
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Plan:
    """All that a reload can change. `reference` is None while there is one to learn."""

    reference: Reference | None
    decision: Decision = Decision()  # noqa: RUF009 (a Decision is frozen)
    explain_every: Span | None = None
    show_records: bool = False


class Engine:
    """One thread at a time drives it. Any other may call `page`. It has a `learner` while it has no `monitor`."""

    def __init__(
        self,
        name: str,
        plan: Plan,
        idleness: Idleness,
        lesson: Lesson | None = None,
        executor: Executor | None = None,
        on_rejected: Callable[[Rejection], None] = lambda rejection: None,
    ) -> None:
        self.name = name
        self.plan = plan
        self.pace = Pace()
        self._idleness = idleness
        self._silence = Silence(idleness.after_seconds)
        self._usable: Counter[int] = Counter()
        # The number of tests, and since when there has been neither a further one nor a backlog.
        self._waiting: tuple[int, float] | None = None
        # The number of records, and since when it has been that.
        self._heard = 0, time.monotonic()
        self.learner = lesson
        self._executor = executor
        self._on_rejected = on_rejected
        self.monitor: Monitor | None = None
        self._history: History | None = None
        self._lock = threading.Lock()

    def start(self, state: State | None, chunks: Sequence[bytes] = ()) -> list[Event]:
        """Begin afresh, or from what `state` once gave and the chunks stored with it."""
        state = state or {}
        if "silence" in state:
            self._silence.restore(state["silence"])
        if self.learner and state.get("learner"):
            self.learner.restore(state["learner"], chunks)
        if self.plan.reference is None:
            if state.get("monitor"):
                raise InputError(
                    f'Monitor "{self.name}" has already run with a reference, which is now missing. '
                    "Put it back, or use another --state to learn anew."
                )
            return []
        return self._adopt(self.plan, self.plan.reference, state.get("monitor"), state.get("history"))

    def reload(self, plan: Plan) -> list[Event]:
        """Change nothing if the plan cannot be followed."""
        reference = plan.reference or self.plan.reference
        if reference is None:
            self.plan = plan
            return []
        state = self.state()
        return self._adopt(plan, reference, state.get("monitor"), state.get("history"))

    def update(self, source: Source, batch: Batch, health: Health, now: float) -> list[Event]:
        """`now` is in seconds, on a clock that never goes back."""
        partitions, counts = np.unique(batch.partitions, return_counts=True)
        # The monitor reports the source's rejections along with its own.
        self._usable = Counter(dict(zip(partitions.tolist(), counts.tolist(), strict=True)))
        self._usable.update(rejection.partition for rejection in batch.rejected)
        if self.monitor:
            with self._lock:
                self.monitor.attend(health.lag, patient=self._patient(self.monitor, health, now))
                heard = bool(self._usable or batch.notices)
                events = self.monitor.update(batch) if heard else []
                idle = self._idleness.idle(+self._usable, health, now)
                events += keep_abreast(self.monitor, source, health, idle)
                events += self._silence.check(self.monitor, health, idle, heard, time.time_ns() // 1000)
                return self._noted([*events, *self.monitor.poll()])
        assert self.learner is not None, "there is neither a reference nor a way to learn one"
        for rejection in batch.rejected:
            self._rejected(rejection)
        self.learner.add(batch, set(health.lag) - self._idleness.idle(+self._usable, health, now))
        return self.tell(batch.notices)

    def tell(self, notices: Iterable[Notice]) -> list[Event]:
        """The events of notices that do not pass through the monitor."""
        events = [
            Event("notice", opaque_id(self.name, each.kind, each.message), self.name, details=each.to_dict())
            for each in notices
        ]
        with self._lock:
            return self._noted(events)

    def _patient(self, monitor: Monitor, health: Health, now: float) -> bool:
        if self._waiting is None or self._waiting[0] != monitor.looks or any(lag != 0 for lag in health.lag.values()):
            self._waiting = monitor.looks, now
        return now - self._waiting[1] < _PATIENCE_SECONDS

    def source_down(self) -> None:
        """The source cannot be opened."""
        if self.monitor:
            self._silence.source_down(self.monitor, time.time_ns() // 1000)

    def drive(self, step: Callable[[Monitor], Sequence[Event]]) -> list[Event]:
        """Run any other step of the monitor, once there is one."""
        with self._lock:
            return self._noted(list(step(self.monitor)) if self.monitor else [])

    def graduate(self) -> list[Event]:
        """Fit what the learner has collected, and start to monitor. If it cannot be fitted, learning goes on."""
        reference = self.learner.fit() if self.learner else None
        return self._adopt(self.plan, reference, None, None) if reference else []

    def finish(self, *, ended: bool) -> list[Event]:
        """The last events, up to the summary. Only the end of the input closes the last pane."""
        if self.learner:
            return [self.learner.summary(self.name)]
        return self.drive(lambda monitor: monitor.finish() if ended else [*monitor.poll(), monitor.summary()])

    def snapshot(self) -> Snapshot:
        if self.monitor:
            return self.monitor.snapshot()
        return self.learner.snapshot(self.name) if self.learner else Snapshot(self.name)

    def status(self, health: Health, gaps: int) -> Status:
        """The time since the last record is only as exact as this is called often."""
        snapshot, now = self.snapshot(), time.monotonic()
        if (records := snapshot.rows + sum(snapshot.rejected.values())) != self._heard[0]:
            self._heard = records, now
        quiet, learning = now - self._heard[1], self.learner is not None
        return Status(snapshot, health, learning, gaps=gaps, pace=self.pace, sketch=self.sketch, quiet_seconds=quiet)

    def state(self) -> State:
        if self.monitor and self._history:
            return {
                "monitor": self.monitor.state(),
                "history": self._history.state(),
                "silence": self._silence.state(),
            }
        return {"learner": self.learner and self.learner.state()}

    @property
    def sketch(self) -> Sketch:
        return self._history.sketch if self._history else Sketch()

    def page(self, troubles: tuple[str, ...] = (), *, buttons: bool = False) -> str | None:
        with self._lock:
            if self.monitor is None or self._history is None:
                return None
            parts = self.monitor.reference, self.monitor.snapshot(), self._history.frozen()
        return render_monitor(*parts, self.plan.show_records, troubles=troubles, buttons=buttons)

    def _adopt(self, plan: Plan, reference: Reference, state: State | None, past: State | None) -> list[Event]:
        history = History(reference)
        monitor = Monitor(
            reference,
            name=self.name,
            **vars(plan.decision),
            explain_every=plan.explain_every,
            executor=self._executor,
            on_look=history.look,
            on_rejected=self._rejected,
        )
        if past:
            history.restore(past)
        events = monitor.restore(state) if state else []
        if said := reference.schema.omissions():
            logger.info(f"{self.name}: {said}")
        learner = self.learner
        with self._lock:
            self.monitor, self._history, self.learner = monitor, history, None
            self.plan = replace(plan, reference=reference)
            self.pace = Pace.of(reference)
            if learner and learner.rest:
                monitor.attend(learner.partitions)
                events += monitor.update(learner.rest)
            return self._noted(events)

    def _rejected(self, rejection: Rejection) -> None:
        self._usable[rejection.partition] -= 1
        self._on_rejected(rejection)

    def _noted(self, events: list[Event]) -> list[Event]:
        if self._history:
            for event in events:
                self._history.event(event)
        return events
