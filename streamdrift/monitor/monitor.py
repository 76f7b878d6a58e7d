"""The monitor that `watch`, `replay`, the Python API and Spark all drive."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.answers import Answer
from streamdrift.core.errors import SettingsError
from streamdrift.core.migrations import STATE_VERSION, migrated_monitor
from streamdrift.core.ports import Batch, Notice, Rejection, State
from streamdrift.core.results import Event, Snapshot, opaque_id
from streamdrift.core.spans import Span, to_micros
from streamdrift.diagnosis.analyst import Analyst
from streamdrift.diagnosis.looks import Look
from streamdrift.diagnosis.season import Season
from streamdrift.encoders.placing import placed
from streamdrift.incidents.ledger import Place
from streamdrift.incidents.marks import mark_before
from streamdrift.monitor.answers.clerk import Clerk
from streamdrift.monitor.answers.rulers import ByCount, ByTime, Ruler
from streamdrift.monitor.breaker import Breaker
from streamdrift.monitor.closer import Closer
from streamdrift.monitor.courts import court_for
from streamdrift.monitor.decider import Decider
from streamdrift.monitor.guard import Guard, most_tied
from streamdrift.monitor.intake import Intake, Mark
from streamdrift.monitor.workers import Prepared, Workers
from streamdrift.panes.clocks import UNKNOWN
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.panes.sampling import frame_bytes
from streamdrift.panes.summariser import Summariser, Summary
from streamdrift.panes.timeline import Timeline, partitions_in
from streamdrift.reference.reference import Reference
from streamdrift.schema import Frame
from streamdrift.schema.records import table_for
from streamdrift.settings.options import to_settings
from streamdrift.tables import to_table

_PANE_SAMPLE_ROWS, _PANE_SAMPLE_BYTES = 500, 2**20
_MOST_NOTICES = 1000
_GAPS = ("gap", "truncated")

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _exclusive(
    method: Callable[Concatenate["Monitor", _Arguments], _Result],
) -> Callable[Concatenate["Monitor", _Arguments], _Result]:
    """One thread at a time. A scrape that found the monitor busy gets a fresh snapshot the next time."""

    @wraps(method)
    def locked(self: "Monitor", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with self._lock:
            result = method(self, *args, **kwargs)
            if self._snapshot_wanted:
                self.snapshot()
            return result

    return locked


class Monitor:
    """Tests a stream against a reference for drift, and against its own recent past for breaks.

    Parameters
    ----------
    name
        Names the monitor in events and metrics.
    false_alarm_every, alpha, mute, min_effect, harm, holidays
        Replace what the reference was fitted with.
    explain_every
        How often to rank anomalous records when there is no incident.
    executor
        Where the domain classifier runs. Without one it runs inside `update`.
    threads
        How many threads encode and count a large batch. It changes the figures in events only by rounding. A model on a
        GPU gets at least three.
    on_rejected
        Called with each record that is set aside.

    Examples
    --------
    >>> import numpy as np, streamdrift
    >>> rng = np.random.default_rng(0)
    >>> monitor = streamdrift.Monitor(streamdrift.fit({"x": rng.normal(size=5000)}))
    >>> monitor.update({"x": rng.normal(size=1000)})
    []
    >>> event = monitor.update({"x": rng.normal(2, size=1000)})[0]
    >>> event.event, event.signals[0].column
    ('incident_opened', 'x')
    """

    def __init__(
        self,
        reference: Reference,
        *,
        name: str = "default",
        false_alarm_every: str | Span | timedelta | None = None,
        alpha: float | None = None,
        mute: str | Sequence[str] | None = None,
        min_effect: float | None = None,
        harm: str | Sequence[str] | Mapping[str, float | str | None] | None = None,
        holidays: str | None = None,
        explain_every: str | Span | timedelta | None = None,
        executor: Executor | None = None,
        threads: int = 1,
        on_look: Callable[[Look], None] | None = None,
        on_rejected: Callable[[Rejection], None] | None = None,
    ) -> None:
        if not isinstance(reference, Reference):
            raise SettingsError("A Monitor takes a reference, from streamdrift.fit(data) or streamdrift.load(path).")
        rule = {"false_alarm_every": false_alarm_every, "alpha": alpha, "mute": mute, "min_effect": min_effect}
        chosen = to_settings({"name": name, "explain_every": explain_every, "harm": harm, "holidays": holidays, **rule})
        self.reference, self.name, self.on_rejected = reference, name, on_rejected
        for encoder in reference.encoders:
            encoder.prepare()
        row_bytes = frame_bytes(reference.sample) / len(reference.sample)
        per_pane = int(np.clip(_PANE_SAMPLE_BYTES / max(row_bytes, 1), 16, _PANE_SAMPLE_ROWS))
        self.summariser = Summariser(
            reference.schema,
            placed(reference.encoders),
            reference.layout,
            per_pane,
            reference.scoring.expected if reference.scoring else None,
            reference.scoring.expected_width if reference.scoring else 0,
            reference.breaks.design.ticker,
            tally_segments=reference.by_segment.expected if reference.by_segment else None,
        )
        self._closed = Closed(self.summariser.nothing(), reference.calibration.windows[-1], per_pane)
        decision = chosen.decision.over(reference.decision)
        self._court = court_for(reference, decision, self._closed, lambda pane: self._decider.pane_start(pane).time)
        self.analyst = Analyst(
            reference.schema,
            reference.sample,
            reference.encoders,
            self._court,
            monitor=name,
            seed=reference.analysis["seed"],
            season=Season(reference.season, reference.settings.timezone),
            explain_every=chosen.run.explain_every,
            executor=executor,
            segments=reference.settings.segment,
        )
        self._decider = Decider(reference, name, decision, self.analyst, self._closed, on_look)
        agree = int(np.clip(reference.calibration.rows_per_look / 4, 4, 200))
        self.breaker = Breaker(reference, name, decision, self._decider.pane_start, agree, self._closed)
        self._timeline = Timeline(
            reference.hop.size,
            reference.lateness,
            agree,
            self.breaker.tick.size,
            worth=reference.calibration.rows_per_look,
            tied=most_tied(reference),
            anchor=reference.extent and reference.extent[1],
        )
        self._guard = Guard(self._timeline)
        self._closer = Closer(self.summariser.nothing().panes, self.breaker, self._decider)
        ruler: Ruler = (
            ByTime(reference, self._timeline, self.breaker, self._decider)
            if reference.hop.timed
            else ByCount(reference, self._closed, self._decider, self._closer.merged)
        )
        self._clerk = Clerk(reference, name, decision, ruler, self.breaker, self._decider)
        self._intake = Intake(reference, self._timeline, on_rejected)
        # The earliest event time among the records that the last `update` accepted.
        self.earliest: int | None = None
        self._rows = 0
        # With windows by count: the places left empty in panes that `finish` closed early.
        self._skipped = 0
        self._noticed: dict[str, None] = {}
        self.workers = Workers(self.summariser, reference.hop, threads)
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._snapshot_wanted = False

    @_exclusive
    def update(self, records: Any) -> list[Event]:
        """Take the next records, as pandas, Polars, Arrow, NumPy, torch or dicts, and return the events they cause."""
        if not isinstance(prepared := records, Prepared):
            prepared = self.workers.prepare(self._batch(records))
        whole, rejected, notices = prepared.applied
        self._intake.reject([*prepared.batch.rejected, *rejected])
        events = self._notice([*prepared.batch.notices, *notices])
        if self.reference.hop.timed and len(present := partitions_in(whole.partitions)) > 1:
            self._timeline.expect(present)
        first_row, earliest = self._rows + self._skipped, []
        for frame, summary, rejected, mark in self.workers.summarise(prepared, self._intake.admit, first_row):
            self._intake.reject(rejected)
            self._observe(frame)
            self._keep(summary)
            events += self._close(mark) + self._turn(mark)
            earliest += [int(frame.times.min())] if frame.times is not None and len(frame) else []
        self.earliest = min(earliest, default=None)
        return events + self._keep_watch() + self.poll()

    @_exclusive
    def absorb(
        self,
        summary: Summary | None = None,
        rejected: Mapping[str, int] | None = None,
        notices: Iterable[Notice] = (),
        tails: Mapping[int, NDArray[np.int64]] | None = None,
    ) -> list[Event]:
        """Take records that `summariser` has summarised elsewhere. Their panes close at `advance` or `finish`.

        `tails` are the last event times read from each partition, which move its watermark.
        """
        self._intake.rejected += Counter(rejected)
        events = self._notice(notices)
        if summary is not None:
            late, timely = summary.split(self._timeline.complete_below)
            self._intake.rejected += Counter(late=int(late.panes.rows.sum()))
            self._keep(timely)
        for partition, times in (tails or {}).items():
            self._timeline.follow(partition, times)
        events += [event for mark in self._intake.turns() for event in self._turn(mark)]
        return events + self._close()

    @_exclusive
    def add_labels(self, labels: Any) -> list[Event]:
        """Take true labels, in a table with the reference's id and label columns, before or after their records."""
        limits = self.reference.schema.limits
        self.analyst.add_labels(labels if isinstance(labels, Batch) else Batch.of(to_table(labels, limits)))
        return self._decider.heed_labels() + self.poll()

    @_exclusive
    def answer(self, answer: Mapping[str, Any] | Answer | Event) -> list[Event]:
        """Accept a change, mute a column or a segment, declare an expected period, mark a deploy, or undo one of those.

        It returns the `answer` event and what follows from it. An answer that has a `time` or a `row`, as that event
        does, waits for that point of the stream, and one whose `id` was given before is ignored. Raises SettingsError
        for one that is wrong, and then changes nothing.

        Examples
        --------
        >>> import numpy as np, streamdrift
        >>> monitor = Monitor(streamdrift.fit({"x": np.random.default_rng(0).normal(size=5000)}))
        >>> [event] = monitor.answer({"action": "mute", "column": "x", "for": "500rows", "note": "being fixed"})
        >>> event.event, event.details["until"]
        ('answer', 500)
        """
        return self._clerk.take(answer)

    @property
    def waiting_answers(self) -> tuple[str, ...]:
        """The ids of those whose point of the stream has not come."""
        return tuple(each.answer.id for each in self._clerk.book.waiting)

    def expect(self, partitions: Iterable[int]) -> None:
        """Keep panes open until these partitions have passed them too, or until `advance`."""
        self._timeline.expect(partitions)

    def attend(self, partitions: Iterable[int], *, patient: bool = True) -> None:
        """`expect`, for a loop that calls `keep_pace`. While `patient`, waiting for a partition is no blindness."""
        self._timeline.attended, self._guard.patient = True, patient
        self.expect(partitions)

    @_exclusive
    def keep_pace(
        self, lag: Mapping[int, int | None], idle: Collection[int], ignored: Collection[int] = ()
    ) -> list[Event]:
        """Take what a source knows, after each `update`: the unread records of every partition that it has.

        Windows go on without the `idle` partitions, the times of the `ignored` ones, and those that `lag` no longer
        lists.
        """
        if not self.reference.hop.timed:
            return []
        self._timeline.keep_pace(lag, idle, ignored)
        notices = self._guard.compare_clocks(caught_up=all(behind == 0 for behind in lag.values()))
        return self._close() + self._notice(notices) + self._keep_watch()

    @_exclusive
    def advance(self, time: datetime, *, panes: bool = True) -> list[Event]:
        """Close the panes that end at or before `time`. A later record for one of them is counted as late.

        For breaks, a stretch before `time` that has no records is a loss of volume. Without `panes` that is all it
        says, and later records still count for drift.
        """
        if not isinstance(time, datetime):
            raise SettingsError(f"advance takes a datetime, not {type(time).__name__}.")
        self._timeline.advance(to_micros(time), panes=panes)
        return self._close()

    @property
    def left_out(self) -> Mapping[str, str]:
        """The columns that are not monitored, each with the reason."""
        return self.reference.left_out

    @property
    def looks(self) -> int:
        """How often the windows have been tested."""
        return self._decider.looks

    @property
    def late_before(self) -> int | None:
        """The microseconds since the epoch before which `absorb` counts records as late, once a pane has closed."""
        closed = self._timeline.complete_below
        return closed * self.reference.hop.size if closed > UNKNOWN else None

    def watermarks(self) -> dict[int, int | None]:
        """For each partition, the microseconds since the epoch before which no more records are expected."""
        return self._timeline.watermarks()

    @_exclusive
    def poll(self) -> list[Event]:
        """The explanations and verdicts that the executor has finished. Does not block."""
        notices, self.breaker.notices = self.breaker.notices, []
        return self.analyst.poll() + [event for notice, place in notices for event in self._notice([notice], place)]

    @_exclusive
    def finish(self) -> list[Event]:
        """Test the panes that are still open, wait for explanations, and end with a summary."""
        hop = self.reference.hop
        if hop.timed and (filled := [part.index[-1] for part in self._closer.parts if len(part)]):
            self._timeline.advance((int(max(filled)) + 1) * hop.size)
        elif not hop.timed:
            self._skipped += -(self._rows + self._skipped) % hop.size
        self.breaker.finish()
        events = self._close()
        self.analyst.flush_labels()
        return [*events, *self._decider.heed_labels(), *self.analyst.finish(), *self.poll(), self.summary()]

    def summary(self) -> Event:
        """The counts so far."""
        ledger, rejected = self._decider.ledger, self._intake.rejected.total()
        details = {
            "rows": self._rows,
            "rejected": rejected,
            "incidents": ledger.count,
            "breaks": self.breaker.ledger.count,
            "windows": self._decider.looks,
            "rejected_by_reason": dict(sorted(self._intake.rejected.items())),
            "left_out": dict(self.left_out),
        }
        key, incident = opaque_id(self.name, "summary", self._rows, rejected), ledger.incident
        return Event(
            "summary",
            key,
            self.name,
            incident.id if incident else None,
            self._rows,
            self._decider.now.time,
            (),
            details,
        )

    def snapshot(self) -> Snapshot:
        """The monitor as it is now. Any thread may ask: while a call is under way, the last one stands in."""
        if not self._lock.acquire(blocking=self._snapshot is None):
            assert self._snapshot is not None
            self._snapshot_wanted = True
            return self._snapshot
        try:
            self._snapshot, self._snapshot_wanted = self._describe(), False
            return self._snapshot
        finally:
            self._lock.release()

    def _describe(self) -> Snapshot:
        decider, court, breaks = self._decider, self._court, tuple(self.breaker.ledger.open.values())
        incident, segments = decider.incident(), self.breaker.segments()
        incident = incident and replace(
            incident, mark=mark_before(self._clerk.book.marks, incident, self.reference.hop)
        )
        return Snapshot(
            self.name,
            self._rows,
            dict(self._intake.rejected),
            decider.ledger.count,
            decider.looks,
            decider.now.time,
            decider.signals(),
            incident,
            (self.analyst.verdict or "unknown") if incident else None,
            tuple(replace(each, verdict=court.verdict(each.id)) for each in breaks) if court else breaks,
            self.breaker.ledger.count,
            self.breaker.ready,
            self._guard.blindness(decider.looks),
            court.gauge.quality() if court else (),
            court.board.rated(segments) if court and court.board and segments else segments,
            self._clerk.standing(),
            self._clerk.hush.expected is not None,
        )

    def _batch(self, records: Any) -> Batch:
        if isinstance(records, Batch):
            return records
        return Batch.of(table_for(self.reference.schema, records), self._rows + self._intake.rejected.total())

    def _notice(self, notices: Iterable[Notice], place: Place | None = None) -> list[Event]:
        """Each notice is told once, for as long as it is remembered."""
        events, now = [], place or self._decider.now
        for notice in notices:
            if notice.kind in _GAPS:
                self.breaker.note_gap(self._timeline.ticks_complete_below)
            # Blindness is news again after every test.
            spell = [self._decider.looks] if notice.kind == "blind" else []
            if (key := opaque_id(self.name, notice.kind, notice.message, *spell)) not in self._noticed:
                self._noticed[key] = None
                events.append(Event("notice", key, self.name, None, now.row, now.time, (), notice.to_dict()))
            if len(self._noticed) > _MOST_NOTICES:
                del self._noticed[next(iter(self._noticed))]
        return events

    def _observe(self, frame: Frame) -> None:
        """Keep the predictions of accepted records for their labels."""
        if self._court and self._court.hears_labels:
            hop, places = self.reference.hop, self._rows + self._skipped + np.arange(len(frame))
            places = frame.times if hop.timed and frame.times is not None else places
            measurer = self._court.gauge.measurer
            measurer.observe(measurer.read(frame), places // hop.size)

    def _keep(self, summary: Summary) -> None:
        self._closer.parts.append(summary.panes)
        self._closed.add_sample(summary.sample)
        if summary.ticks is not None:
            self.breaker.keep(summary.ticks)
        if summary.cells and self._court:
            self._court.gauge.measurer.expected_cells.add(summary.cells)
        self._rows += int(summary.panes.rows.sum())

    def _turn(self, mark: Mark) -> list[Event]:
        """Tell what was found out about the clocks, and turn time back if it was wrong."""
        if (turn := mark.turn) is None:
            return []
        events = []
        if turn.back_to is not None:
            # Records under the wrong dates are tested too, before those dates are forgotten.
            events = self._closer.close_panes()
            self._decider.rewind(turn.back_to)
            closed = self.breaker.rewind(turn.back_to * self.breaker.per_pane, self._decider.now.row)
            events += self._decider.heed_breaks(closed) + self._clerk.move_to(turn.back_to * self.breaker.per_pane)
        return events + self._notice(map(self._guard.notice, turn.findings))

    def _keep_watch(self) -> list[Event]:
        return self._notice(self._guard.check(self._decider.looks, self._rows, self._intake.rejected))

    def _close(self, mark: Mark | None = None) -> list[Event]:
        if not self.reference.hop.timed:
            complete = (self._rows + self._skipped) // self.reference.hop.size
            mark = Mark(complete, complete)
        elif mark is None:
            mark = self._intake.mark()
        return self._clerk.close(mark.ticks, partial(self._closer.close, mark.panes))

    @_exclusive
    def state(self) -> State:
        """All that `restore` needs to go on exactly from here, as values that `streamdrift.packing` can keep."""
        return {
            "version": STATE_VERSION,
            "reference": self.reference.id,
            "hop": self.reference.hop.size if self.reference.hop.timed else None,
            "rows": self._rows,
            "skipped": self._skipped,
            "rejected": dict(self._intake.rejected),
            "noticed": list(self._noticed),
            "timeline": self._timeline.state(),
            "open": self._closer.merged().state(),
            "decider": self._decider.state(),
            "breaks": self.breaker.state(),
            "analyst": self.analyst.state(),
            "guard": self._guard.state(),
            "answers": self._clerk.book.state(),
        }

    @_exclusive
    def restore(self, state: State) -> list[Event]:
        """Go on from the state of a monitor, in one that has had no records yet.

        With another reference the counts carry over, the windows start empty, and an open incident or break closes. It
        also closes if all its signals are now muted. Those events are returned. Answers carry over, but what was
        accepted does not: the new reference is the normal.
        """
        state = migrated_monitor(state)
        same = state["reference"] == self.reference.id
        self._rows, self._skipped = state["rows"], state["skipped"]
        self._intake.rejected = Counter(state["rejected"])
        self.analyst.restore(state["analyst"], self._rows, same_reference=same)
        if state["hop"]:
            self._timeline.restore(state["timeline"], state["hop"])
        if same:
            self._noticed = dict.fromkeys(state["noticed"])
            self._closer.parts = [Panes.from_state(state["open"]).widened(self.summariser.tally_width)]
        events = self._decider.restore(state["decider"], self._rows, same_reference=same)
        self._guard.begin(self._decider.looks, self._rows, self._intake.rejected)
        if same and state["guard"]:
            self._guard.restore(state["guard"])
        if state["breaks"]:
            events += self.breaker.restore(state["breaks"], self._decider.now, same_reference=same)
        if self._court:
            breaks, first_pane = self.breaker.ledger.open.values(), self._decider.first_pane_from
            now = self._decider.now if same and self._decider.looks else None
            self._court.resume(now, breaks, lambda each: first_pane(each.since_row, each.since_time))
        hop = self.reference.hop
        tick = self._timeline.ticks_complete_below if hop.timed else (self._rows + self._skipped) // hop.size
        return events + self._clerk.restore(state["answers"], tick)
