"""The slow path of a monitor: what changed, which records, and whether it hurts the model."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import InputError, SettingsError, StreamdriftError
from streamdrift.core.packing import pack
from streamdrift.core.ports import Batch, State
from streamdrift.core.results import Event, Incident, Signal, opaque_id, read_signal
from streamdrift.core.spans import DAY, Span, to_micros
from streamdrift.diagnosis.domain_classifier import Scored, score_out_of_fold
from streamdrift.diagnosis.harm.assessor import Assessor, Study
from streamdrift.diagnosis.harm.baseline import Baseline
from streamdrift.diagnosis.harm.confidence import WIDTH
from streamdrift.diagnosis.harm.findings import HARMFUL, LIKELY_BENIGN, UNKNOWN, Finding, decide
from streamdrift.diagnosis.looks import Look
from streamdrift.diagnosis.ranking import FEWEST_ROWS, MOST_ROWS, rank_records
from streamdrift.diagnosis.season import Season
from streamdrift.encoders import Encoder
from streamdrift.schema import Frame, Schema
from streamdrift.settings.values import FitSettings

logger = logging.getLogger(__name__)

TOP_RECORDS = 50
_PERIODIC_RECORDS = 20
# An incident is explained when it opens, often from few records, and again as they grow, until it has this many.
_AMPLE_ROWS = 1000
# Inline, such repeats hold the stream up, so a log with many incidents gets only so many.
_FREE_REPEATS, _ROWS_PER_REPEAT = 6, 100_000
_LEAST_ROWS = 60
_LATEST_ROWS = 2000
_SEVERITY = (LIKELY_BENIGN, UNKNOWN, HARMFUL)
_NO_OUTPUTS = "The model's outputs are not known. Name them with --probabilities or --prediction when fitting."


def fit_analysis(schema: Schema, sample: Frame, settings: FitSettings) -> State:
    """What an `Analyst` needs to know of the reference, besides its sample."""
    baseline = Baseline.fit(schema.fields, sample, settings.threshold)
    return {"seed": settings.seed, "label": settings.label, "baseline": baseline and baseline.state()}


def load_baseline(schema: Schema, fitted: State) -> Baseline | None:
    return Baseline.from_state(fitted["baseline"], schema.fields) if fitted["baseline"] else None


@dataclass
class _Case:
    """An incident as the analyst knows it. `explained` is how many records it had when it was last explained."""

    id: str
    since_row: int
    faults: int
    signals: tuple[Signal, ...] = ()
    explained: int = 0
    sums: NDArray[np.float64] | None = None
    latest_sums: NDArray[np.float64] | None = None
    study: Study | None = None
    verdict: str = UNKNOWN
    # The sources of evidence in the last harm event, and its row.
    told: tuple[str, ...] | None = None
    told_row: int = 0
    events: int = 0

    def state(self) -> State:
        return {
            "id": self.id,
            "since_row": self.since_row,
            "faults": self.faults,
            "signals": [signal.to_dict() for signal in self.signals],
            "explained": self.explained,
            "sums": self.sums,
            "latest_sums": self.latest_sums,
            "study": self.study and self.study.state(),
            "verdict": self.verdict,
            "told": self.told,
            "told_row": self.told_row,
            "events": self.events,
        }

    @classmethod
    def from_state(cls, state: State) -> "_Case":
        incident = state["id"], state["since_row"], state["faults"], tuple(map(read_signal, state["signals"]))
        evidence = state["sums"], state["latest_sums"], state["study"] and Study.from_state(state["study"])
        told = state["verdict"], state["told"], state["told_row"], state["events"]
        return cls(*incident, state["explained"], *evidence, *told)


_Explained = tuple[dict[str, Any], Study | None] | None


@dataclass(frozen=True)
class _Job:
    event: Event
    case: _Case | None
    faults: int
    result: Future[_Explained]


class Deferred(dict[str, Any]):
    """Empty details, which stand in for those of an explanation that another thread is working out."""

    def __init__(self, explained: Future[_Explained]) -> None:
        self._explained, self.done = explained, explained.done

    def result(self) -> dict[str, Any] | None:
        """Blocks. None if there turned out to be no explanation, and so no event."""
        return explained[0] if (explained := self._explained.result()) else None


class NoExplanations(Executor):
    """The executor of a monitor that has nowhere to show an explanation, and so computes none."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.cancel()
        return future


class Analyst:
    """Explains a monitor's incidents and judges their harm. One thread calls it.

    The domain classifier runs on `executor`, or inline without one. It also runs every `explain_every`: by default once
    a day or every 100,000 records on an executor, and every 5,000,000 records inline, where it holds the stream up.

    With `defer_to`, the events are those of running inline, but an explanation that no verdict waits for runs there
    and has `Deferred` details. `score` may be replaced by anything that gives the same result.
    """

    def __init__(
        self,
        schema: Schema,
        sample: Frame,
        encoders: Sequence[Encoder],
        fitted: State,
        *,
        monitor: str,
        season: Season,
        explain_every: Span | None,
        executor: Executor | None,
    ) -> None:
        self._schema, self._sample, self._encoders = schema, sample, encoders
        self._monitor, self._executor, self._seed = monitor, executor, fitted["seed"]
        self.defer_to: Executor | None = None
        self.score: Callable[..., Scored] = score_out_of_fold
        self._season = season
        timed = sample.times is not None
        if explain_every is not None and explain_every.timed and not timed:
            raise SettingsError(f"--explain-every is {explain_every}, but the reference has no time. Give it in rows.")
        live = Span(DAY, True) if timed else Span(100_000, False)
        self._every = explain_every or (live if executor else Span(5_000_000, False))
        self._baseline = load_baseline(schema, fitted)
        self._assessor = Assessor(self._baseline, schema, fitted["label"]) if self._baseline else None
        self.tally_width = WIDTH if self._baseline and self._baseline.task.scores else 0
        # Whether labels can reach it, inside the records or joined by id.
        self.watches_labels = bool(self._baseline and (schema.id is not None or self._baseline.task.label))
        self._private = {field.name for field in schema.fields if field.private}
        self._fingerprint = opaque_id(self._baseline and pack(self._baseline.state()), schema.id)
        self._case: _Case | None = None
        self._jobs: list[_Job] = []
        self._events: list[Event] = []
        self._row = self._repeats = 0
        self._time: datetime | None = None
        self._due: int | None = None

    @property
    def verdict(self) -> str | None:
        return self._case.verdict if self._case else None

    def tally(self, frame: Frame) -> NDArray[np.float64] | None:
        return self._baseline.tally(frame) if self._baseline and self.tally_width else None

    def observe(self, frame: Frame) -> None:
        """Take note of accepted records, in the order in which `row` counts them."""
        if self._assessor and self.watches_labels:
            self._assessor.observe(frame)

    def add_labels(self, batch: Batch) -> None:
        """Raises InputError if they cannot be joined. Any events that follow come from `poll`."""
        if self._assessor is None:
            raise InputError(f"Labels cannot be used. {_NO_OUTPUTS}")
        if len(batch):
            self._assessor.add_labels(batch.table, self._case.study if self._case else None)
            self._assessor.score(self._row)
            self._judge(self._case)

    def flush_labels(self) -> None:
        """Measure the labels that were still maturing, because no more will come."""
        if self._assessor and self._assessor.score(2**62, final=True):
            self._judge(self._case)

    def performance(self) -> Signal | None:
        return self._assessor.watch.signal() if self._assessor else None

    def review(self, look: Look) -> list[Event]:
        """Start what is due after this look, and return the events that are ready."""
        self._row, self._time = look.row, look.time
        if self._assessor:
            self._assessor.score(look.row)
        clock = to_micros(look.time) if self._every.timed and look.time else look.row
        if self._due is None:
            self._due = clock + self._every.size if self._every.timed else clock - look.rows + self._every.size
        periodic = clock >= self._due and not self._jobs
        if periodic:
            self._due = clock + self._every.size
        if look.incident is None:
            self._case = None
            if periodic:
                self._start(look, look.recent.pane_for(MOST_ROWS), None)
        else:
            self._follow(look, look.incident, periodic)
        return self.poll()

    def rewind(self, time: datetime) -> None:
        """Turn event time back. An explanation under way keeps the time at which it was started."""
        self._time = self._time and min(self._time, time)
        if self._every.timed and self._due is not None:
            self._due = min(self._due, to_micros(time) + self._every.size)

    def _follow(self, look: Look, incident: Incident, periodic: bool) -> None:
        if self._case is None or self._case.id != incident.id:
            self._case = _Case(incident.id, incident.since_row, incident.faults)
        case, rows = self._case, max(1, look.row - incident.since_row)
        case.signals = incident.signals
        if self.tally_width:
            case.sums = look.recent.tallies(incident.since_pane)
            case.latest_sums = look.recent.tallies(max(incident.since_pane, look.recent.pane_for(_LATEST_ROWS)))
        if incident.faults > case.faults:
            case.faults, case.study, case.explained = incident.faults, None, min(case.explained, 1)
        # A benign verdict silences the page, so it must not outlive the ranking that it rests on.
        stale = case.verdict == LIKELY_BENIGN and (bool(look.events) or rows >= 2 * case.explained)
        enough = max(4 * _LEAST_ROWS, 2 * case.explained, min(4 * case.explained, _AMPLE_ROWS))
        grown = 0 < case.explained < _AMPLE_ROWS and rows >= enough
        grown &= self._executor is not None or self._repeats < _FREE_REPEATS + look.row // _ROWS_PER_REPEAT
        if (not case.explained or stale or grown or periodic) and not any(job.case is case for job in self._jobs):
            since = min(incident.since_pane, look.recent.pane_for(_LEAST_ROWS))
            self._repeats += grown
            case.explained = rows if self._start(look, max(since, look.recent.pane_for(MOST_ROWS)), case) else 0
        self._collect(wait=False)
        self._judge(case)

    def _start(self, look: Look, since_pane: int, case: _Case | None) -> bool:
        current = look.recent.sample(since_pane, MOST_ROWS)
        if len(current) < FEWEST_ROWS:
            return False
        signals = case.signals if case else ()
        event = self._event("explanation", case, case.faults if case else 0)
        result: Future[_Explained] = Future()
        if self._executor is not None:
            result = self._executor.submit(self._explain, current, signals)
        elif self.defer_to is not None and (self._baseline is None or not signals):
            result.set_result((Deferred(self.defer_to.submit(self._explain, current, signals)), None))
        else:
            result.set_result(self._explain(current, signals))
        self._jobs.append(_Job(event, case, case.faults if case else 0, result))
        return True

    def _explain(self, current: Frame, signals: tuple[Signal, ...]) -> _Explained:
        """Runs on the executor, so it reads only what never changes."""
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
                score=self.score,
            )
            if ranking is None:
                return None
            details = ranking.to_dict(TOP_RECORDS if signals else _PERIODIC_RECORDS)
            if self._baseline is None or not signals:
                return details, None
            study = Study.of(self._baseline, self._sample, ranking, TOP_RECORDS)
            for record, predicted in zip(details["records"], study.predicted, strict=True):
                record["predicted"] = self._baseline.task.spell(predicted)
            return details, study
        except Exception as error:
            logger.warning("No explanation: %s", error, exc_info=not isinstance(error, StreamdriftError))
            return None

    def poll(self) -> list[Event]:
        """The events that have become ready. Does not block."""
        self._collect(wait=False)
        for notice in self._assessor.take_notices() if self._assessor else ():
            self._events.append(replace(self._event("notice", None, notice.kind), details=notice.to_dict()))
        events, self._events = self._events, []
        return events

    def finish(self) -> list[Event]:
        """Wait for the explanations under way."""
        self._collect(wait=True)
        return self.poll()

    def _collect(self, *, wait: bool) -> None:
        while self._jobs and (wait or self._jobs[0].result.done()):
            job = self._jobs.pop(0)
            result = None if job.result.cancelled() else job.result.result()
            if result is not None:
                self._events.append(replace(job.event, details=result[0]))
                if job.case and self._assessor and result[1] and job.faults == job.case.faults:
                    job.case.study = self._assessor.adopt(result[1], job.case.study)
            self._judge(job.case, explained=True)

    def _judge(self, case: _Case | None, *, explained: bool = False) -> None:
        """Report a worse verdict or a new kind of evidence at once, and a milder verdict only now and then."""
        if case is None or (self._assessor is None and not explained):
            return
        findings: list[Finding] = []
        verdict, reason = UNKNOWN, _NO_OUTPUTS
        if self._assessor is not None:
            baseline = self._assessor.baseline
            hidden = any(signal.column in self._private for signal in case.signals)
            # A long mild stretch must not dilute a harmful turn at its end.
            latest = [] if case.latest_sums is None else baseline.estimate(case.latest_sums)
            sums = case.latest_sums if any(each.verdict == HARMFUL for each in latest) else case.sums
            findings = self._assessor.findings(case.since_row, sums, case.study, case.signals, hidden)
            verdict, reason = decide(findings, baseline.metrics)
        sources = tuple(sorted({each.source for each in findings if each.verdict != UNKNOWN}))
        worse = _SEVERITY.index(verdict) > _SEVERITY.index(case.verdict)
        settled = self._row - case.since_row >= 1.25 * (case.told_row - case.since_row)
        measured = case.told is not None and not set(sources) <= {*case.told, "estimate"}
        if not (explained or worse or measured or (settled and verdict != case.verdict)):
            return
        case.verdict, case.told, case.told_row, case.events = verdict, sources, self._row, case.events + 1
        details = {
            "verdict": verdict,
            "reason": reason,
            "evidence": [finding.to_dict() for finding in findings],
            "class_shares": case.study.class_shares if case.study else [],
        }
        self._events.append(replace(self._event("harm", case, verdict, case.events), details=details))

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
            "fingerprint": self._fingerprint,
            "row": self._row,
            "repeats": self._repeats,
            "time": self._time and self._time.isoformat(),
            "due": [str(self._every), self._due],
            "case": case and case.state(),
            "labels": self._assessor and self._assessor.state(),
            "events": [event.to_dict() for event in self._events],
        }

    def restore(self, state: State) -> None:
        """From a state made with another reference, only the count of records carries over."""
        self._row, self._time = state["row"], state["time"] and datetime.fromisoformat(state["time"])
        self._repeats = state["repeats"]
        self._due = state["due"][1] if state["due"][0] == str(self._every) else None
        self._events, self._jobs, self._case = [Event.from_dict(event) for event in state["events"]], [], None
        if state["fingerprint"] != self._fingerprint:
            if self._assessor:
                self._assessor.join.start_at(self._row)
            return
        if self._assessor:
            self._assessor.restore(state["labels"])
        self._case = state["case"] and _Case.from_state(state["case"])
