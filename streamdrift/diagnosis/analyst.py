"""The slow path of a monitor: what changed, which records, and whether it hurts the model."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import InputError, SettingsError, StreamdriftError
from streamdrift.core.ports import Batch, State
from streamdrift.core.results import PERFORMANCE, Event, Incident, Signal, opaque_id, read_signal
from streamdrift.core.spans import DAY, Span, to_micros
from streamdrift.diagnosis.clusters.inquiry import clusters_in, searched
from streamdrift.diagnosis.clusters.question import Question, in_reference
from streamdrift.diagnosis.harm.court import Court, harm_details
from streamdrift.diagnosis.harm.findings import LIKELY_BENIGN, UNKNOWN
from streamdrift.diagnosis.harm.study import Study
from streamdrift.diagnosis.harm.trial import Trial
from streamdrift.diagnosis.looks import Look
from streamdrift.diagnosis.quality.scoring import NO_OUTPUTS
from streamdrift.diagnosis.ranking import FEWEST_ROWS, MOST_ROWS, rank_records
from streamdrift.diagnosis.season import Season
from streamdrift.diagnosis.sentences import Period
from streamdrift.encoders import Encoder
from streamdrift.incidents.ledger import Place
from streamdrift.schema import Frame, Schema

logger = logging.getLogger(__name__)

TOP_RECORDS = 50
_PERIODIC_RECORDS = 20
# An incident is explained when it opens, often from few records, and again as they grow, until it has this many.
_AMPLE_ROWS = 1000
# Inline, such repeats hold the stream up, so a log with many incidents gets only so many.
_FREE_REPEATS, _ROWS_PER_REPEAT = 6, 100_000
_LEAST_ROWS = 60
# Each search that waits for the executor holds some thousands of records, so only the latest breaks keep theirs.
_MOST_WAITING = 8


@dataclass
class _Case:
    """An incident as the analyst knows it.

    `explained` is how many records its period had when it was last explained, and `study` is of that period.
    """

    id: str
    faults: int
    trial: Trial
    signals: tuple[Signal, ...] = ()
    explained: int = 0
    study: Study | None = None

    def forget(self) -> None:
        """Something has changed since it was explained."""
        self.study, self.explained = None, min(self.explained, 1)

    def state(self) -> State:
        incident = {"id": self.id, "faults": self.faults, "signals": [signal.to_dict() for signal in self.signals]}
        return incident | {"explained": self.explained, "study": self.study and self.study.state()} | self.trial.state()

    @classmethod
    def from_state(cls, state: State) -> "_Case":
        signals, study = tuple(map(read_signal, state["signals"])), state["study"] and Study.from_state(state["study"])
        return cls(state["id"], state["faults"], Trial.from_state(state), signals, state["explained"], study)


_Explained = tuple[dict[str, Any], Study | None] | None


@dataclass(frozen=True)
class _Job:
    event: Event
    case: _Case | None
    since: Place | None
    result: Future[_Explained]


class Deferred(dict[str, Any]):
    """Empty details, which stand in for those of an explanation that another thread is working out."""

    def __init__(self, explained: Future[_Explained]) -> None:
        self._explained, self.done = explained, explained.done

    def result(self) -> dict[str, Any] | None:
        """Blocks. None if there turned out to be no explanation, and so no event."""
        return explained[0] if (explained := self._explained.result()) else None


class Unanswered(dict[str, Any]):
    """The details of a break's event that only the slow path can complete. `work` gives the rest, or none."""

    def __init__(self, details: Mapping[str, Any], work: Callable[[], dict[str, Any]]) -> None:
        super().__init__(details)
        self._work = work

    def answered(self) -> _Explained:
        return ({**self, **found}, None) if (found := self._work()) else None


class NoExplanations(Executor):
    """The executor of a monitor that has nowhere to show an explanation, and so computes none."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.cancel()
        return future


class Analyst:
    """Explains a monitor's incidents and has their harm judged. One thread calls it.

    There is a `court` if the model's outputs are known.

    The domain classifier runs on `executor`, or inline without one. It also runs every `explain_every`: by default once
    a day or every 100,000 records on an executor, and every 5,000,000 records inline, where it holds the stream up.

    With `defer_to`, the events are those of running inline, but an explanation that no verdict waits for runs there
    and has `Deferred` details.
    """

    def __init__(
        self,
        schema: Schema,
        sample: Frame,
        encoders: Sequence[Encoder],
        court: Court | None,
        *,
        monitor: str,
        seed: int,
        season: Season,
        explain_every: Span | None,
        executor: Executor | None,
        segments: Sequence[str] = (),
    ) -> None:
        self._schema, self._sample, self._encoders = schema, sample, encoders
        self._monitor, self._executor, self._seed = monitor, executor, seed
        self.defer_to: Executor | None = None
        self._season, self._segments = season, segments
        timed = sample.times is not None
        if explain_every is not None and explain_every.timed and not timed:
            raise SettingsError(f"--explain-every is {explain_every}, but the reference has no time. Give it in rows.")
        live = Span(DAY, True) if timed else Span(100_000, False)
        self._every = explain_every or (live if executor else Span(5_000_000, False))
        self.court, self._scoring = court, court.gauge.scoring if court else None
        self._case: _Case | None = None
        self._jobs: list[_Job] = []
        self._waiting: dict[str, tuple[Event, Unanswered]] = {}
        self._events: list[Event] = []
        self._row = self._repeats = 0
        self._time: datetime | None = None
        self._due: int | None = None

    @property
    def verdict(self) -> str | None:
        return self._case.trial.verdict if self._case else None

    def add_labels(self, batch: Batch) -> None:
        """Raises InputError if they cannot be joined. Any events that follow come from `poll`."""
        if self.court is None:
            raise InputError(f"Labels cannot be used. {NO_OUTPUTS}")
        if len(batch):
            self.court.add_labels(batch.table, self._case.study if self._case else None)
            self.judge()

    def flush_labels(self) -> None:
        """Measure the labels that were still maturing, because no more will come."""
        if self.court and self.court.score(final=True):
            self.judge()

    def heed(self, event: Event, since: Place) -> None:
        """Take an event of a break, whose fault began or ended at `since`. Its verdicts wait for `judge`."""
        if self.court is not None:
            self._row, self._time = max(self._row, event.row), event.time
            case, before = self._case, self._case and self._case.trial.since
            self.court.heed(event, since, case.trial if case else None)
            if case and case.trial.since != before:
                case.forget()

    def take_up(self, events: Sequence[Event]) -> list[Event]:
        """The events that are complete. The `Unanswered` ones come from `poll`, if they turn out to have news.

        They wait until the executor is idle, and a break's later one takes the place of its earlier one.
        """
        for event in events:
            if not isinstance(event.details, Unanswered):
                continue
            if self._executor is None:
                result: Future[_Explained] = Future()
                result.set_result(event.details.answered())
                self._jobs.append(_Job(event, None, None, result))
            else:
                self._waiting[event.details["break"]] = event, event.details
        self._waiting = dict(list(self._waiting.items())[-_MOST_WAITING:])
        return [event for event in events if not isinstance(event.details, Unanswered)]

    def judge(self, *, incident: bool = True) -> None:
        """Weigh the evidence on all that is open. Any events that follow come from `poll`."""
        case = self._case
        if incident:
            self._judge(case)
        studied = (case.signals, case.study, case.trial.since.pane) if case else ((), None, 0)
        for number, signals, details in self.court.judge_breaks(self._row, *studied) if self.court else ():
            event = self._event("harm", None, details["break"], number)
            self._events.append(replace(event, signals=signals, details=details))

    def is_due(self, panes: NDArray[np.int64], rows: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether `review` would have work at the looks at these next panes, which end at these rows and microseconds.

        Until the first that has, it need not be called, provided that the incident stays as it is.
        """
        case = self._case
        if self._jobs or self._waiting or self._due is None or (case and (self.court or not case.explained)):
            return np.ones(len(rows), np.bool_)
        due = (times if self._every.timed else rows) >= self._due
        if self.court:
            return due | self.court.is_due(panes)
        return due | self._has_grown(case, rows) if case else due

    def _has_grown(self, case: _Case, row: int | NDArray[np.int64]) -> np.bool_ | NDArray[np.bool_]:
        """Whether by this row the incident has so many more records that it is explained again."""
        enough = max(4 * _LEAST_ROWS, 2 * case.explained, min(4 * case.explained, _AMPLE_ROWS))
        allowed = (self._executor is not None) | (self._repeats < _FREE_REPEATS + row // _ROWS_PER_REPEAT)
        return np.logical_and(0 < case.explained < _AMPLE_ROWS, (row - case.trial.since.row >= enough) & allowed)

    def review(self, look: Look) -> list[Event]:
        """Start what is due after this look, and return the events that are ready."""
        if look.rows or look.row > self._row:
            self._row, self._time = look.row, look.time
        clock = to_micros(look.time) if self._every.timed and look.time else look.row
        if self._due is None:
            self._due = clock + self._every.size if self._every.timed else clock - look.rows + self._every.size
        periodic = clock >= self._due and not self._jobs
        if periodic:
            self._due = clock + self._every.size
        if look.incident is None:
            if self.court and self._case:
                self.court.note_recovery(None)
            self._case = None
            if periodic:
                self._start(look, look.recent.pane_for(MOST_ROWS), None)
        else:
            self._follow(look, look.incident, periodic)
        return self.poll()

    def rewind(self, start: Place) -> None:
        """Turn event time back to this pane. An explanation under way keeps the time at which it was started."""
        if self.court:
            self.court.rewind(start)
        if self._case:
            self._case.trial.rewind(start)
        if start.time is not None:
            self._time = self._time and min(self._time, start.time)
            if self._every.timed and self._due is not None:
                self._due = min(self._due, to_micros(start.time) + self._every.size)

    def _follow(self, look: Look, incident: Incident, periodic: bool) -> None:
        if self._case is None or self._case.id != incident.id:
            since = Place(incident.since_pane, incident.since_row, incident.since_time)
            self._case = _Case(incident.id, incident.faults, Trial.of(since, look.pane))
            if self.court:
                self.court.admit(self._case.trial)
        case, trial = self._case, self._case.trial
        fell = [PERFORMANCE in {each.name for each in own} for own in (case.signals, incident.signals)]
        case.signals = incident.signals
        # One fault reaches its signals at different speeds. A further one begins after the last was reported.
        onset, further = look.onset, incident.faults > case.faults
        if self.court and onset and (further or onset.pane > trial.begun + 1) and onset.pane > trial.since.pane:
            trial.begin_again(onset, look.pane)
            case.forget()
        elif further:
            case.forget()
        trial.fell |= fell == [False, True]
        if self.court and fell == [True, False]:
            self.court.note_recovery(trial)
            case.forget()
        case.faults, rows = incident.faults, max(1, look.row - trial.since.row)
        # A benign verdict silences the page, so it must not outlive the ranking that it rests on.
        stale = trial.verdict == LIKELY_BENIGN and (bool(look.events) or rows >= 2 * case.explained)
        stale = stale and not (self.court and self.court.has_labels(trial))
        grown = bool(self._has_grown(case, look.row))
        if (not case.explained or stale or grown or periodic) and not any(job.case is case for job in self._jobs):
            first = min(trial.since.pane, look.recent.pane_for(_LEAST_ROWS))
            self._repeats += grown
            case.explained = rows if self._start(look, max(first, look.recent.pane_for(MOST_ROWS)), case) else 0
        self._collect(wait=False)
        self._judge(case)

    def _start(self, look: Look, since_pane: int, case: _Case | None) -> bool:
        current = look.recent.sample(since_pane, MOST_ROWS)
        if len(current) < FEWEST_ROWS:
            return False
        signals = case.signals if case else ()
        now = look.period(since_pane) if searched(self._schema, self._encoders, signals) else None
        event = self._event("explanation", case, case.faults if case else 0)
        result: Future[_Explained] = Future()
        if self._executor is not None:
            result = self._executor.submit(self._explain, current, signals, now)
        elif self.defer_to is not None and (self._scoring is None or not signals):
            result.set_result((Deferred(self.defer_to.submit(self._explain, current, signals, now)), None))
        else:
            result.set_result(self._explain(current, signals, now))
        # A short period is made up with earlier records, which say nothing of its harm.
        since = case.trial.since if case and since_pane >= case.trial.since.pane else None
        self._jobs.append(_Job(event, case, since, result))
        return True

    def _explain(self, current: Frame, signals: tuple[Signal, ...], now: Period | None) -> _Explained:
        """Runs on the executor, so it reads only what never changes. Clusters are sought if there is a `now`."""
        try:
            suspects = {signal.column for signal in signals}
            ranking = rank_records(
                self._schema,
                self._sample,
                current,
                self._encoders,
                self._seed,
                season=self._season,
                suspects=suspects,
                segments=self._segments,
            )
            if ranking is None:
                return None
            if now is not None:
                encoders = searched(self._schema, self._encoders, signals)
                question = Question(in_reference(self._sample, None, now.sample, self._season), now, self._season)
                ranking = replace(ranking, clusters=tuple(clusters_in(self._schema, encoders, question, self._seed)))
            details = ranking.to_dict(TOP_RECORDS if signals else _PERIODIC_RECORDS)
            if self._scoring is None or not signals:
                return details, None
            study = Study.of(self._scoring, self._sample, ranking, TOP_RECORDS)
            for record, predicted in zip(details["records"], study.predicted, strict=True):
                record["predicted"] = self._scoring.baseline.task.spell(predicted)
            return details, study
        except Exception as error:
            logger.warning("No explanation: %s", error, exc_info=not isinstance(error, StreamdriftError))
            return None

    def poll(self) -> list[Event]:
        """The events that have become ready. Does not block."""
        self._collect(wait=False)
        for notice in self.court.take_notices() if self.court else ():
            self._events.append(replace(self._event("notice", None, notice.kind), details=notice.to_dict()))
        events, self._events = self._events, []
        return events

    def finish(self) -> list[Event]:
        """Wait for the explanations under way."""
        self._collect(wait=True)
        return self.poll()

    def _collect(self, *, wait: bool) -> None:
        while self._under_way() and (wait or self._jobs[0].result.done()):
            job = self._jobs.pop(0)
            result = None if job.result.cancelled() else job.result.result()
            if result is not None:
                self._events.append(replace(job.event, details=result[0]))
                if job.case and self.court and result[1] and job.since == job.case.trial.since:
                    job.case.study = result[1].adopt(self.court.gauge.measurer.join, job.case.study, self._row)
            self._judge(job.case, explained=True)

    def _under_way(self) -> bool:
        """Whether there is a job, once an idle executor has been given the search that has waited longest."""
        if self._executor is not None and self._waiting and not self._jobs:
            event, details = self._waiting.pop(next(iter(self._waiting)))
            self._jobs.append(_Job(event, None, None, self._executor.submit(details.answered)))
        return bool(self._jobs)

    def _judge(self, case: _Case | None, *, explained: bool = False) -> None:
        if case is None:
            return
        details = None
        if self.court is not None:
            details = self.court.judge_incident(case.trial, case.signals, case.study, self._row, news=explained)
        elif explained:
            case.trial.tell(UNKNOWN, (), self._row)
            details = harm_details(case.trial, NO_OUTPUTS) | {"class_shares": []}
        if details:
            event = self._event("harm", case, case.trial.verdict, case.trial.events)
            self._events.append(replace(event, details=details))

    def _event(self, kind: str, case: _Case | None, *identity: object) -> Event:
        incident = case.id if case else None
        key = opaque_id(self._monitor, kind, incident, self._row, *identity)
        return Event(kind, key, self._monitor, incident, self._row, self._time, case.signals if case else ())

    def state(self) -> State:
        """An explanation under way is not kept: it is started again after `restore`."""
        case = self._case
        if case and any(job.case is case for job in self._jobs):
            case = replace(case, explained=0)
        return {
            "row": self._row,
            "repeats": self._repeats,
            "time": self._time and self._time.isoformat(),
            "due": [str(self._every), self._due],
            "case": case and case.state(),
            "labels": self.court and self.court.state(),
            "events": [event.to_dict() for event in self._events],
        }

    def restore(self, state: State, rows: int, *, same_reference: bool) -> None:
        """`rows` records have been accepted. From a state made with another reference, no evidence carries over."""
        self._row, self._time = state["row"], state["time"] and datetime.fromisoformat(state["time"])
        self._repeats = state["repeats"]
        self._due = state["due"][1] if state["due"][0] == str(self._every) else None
        self._events, self._jobs, self._case = [Event.from_dict(event) for event in state["events"]], [], None
        self._waiting = {}
        if not same_reference:
            if self.court:
                self.court.gauge.measurer.join.start_at(rows)
            return
        if self.court:
            self.court.restore(state["labels"])
        self._case = state["case"] and _Case.from_state(state["case"])
