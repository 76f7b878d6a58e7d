"""The verdicts of one monitor: on its incident, and on each of its breaks."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.ports import Notice, State
from streamdrift.core.results import PERFORMANCE, Break, Event, Signal
from streamdrift.core.spans import iso
from streamdrift.diagnosis.harm.assessor import Assessor
from streamdrift.diagnosis.harm.findings import HARMFUL, UNKNOWN, Finding, decide, weigh
from streamdrift.diagnosis.harm.segment_assessor import SegmentAssessor
from streamdrift.diagnosis.harm.study import Study
from streamdrift.diagnosis.harm.trial import Trial
from streamdrift.diagnosis.quality.gauge import Gauge
from streamdrift.diagnosis.quality.labels import Labels, read_labels
from streamdrift.diagnosis.quality.metrics import METRICS
from streamdrift.diagnosis.quality.segment_board import Name, SegmentBoard
from streamdrift.incidents.ledger import Place, read_place, write_place
from streamdrift.schema import Schema

logger = logging.getLogger(__name__)

_WITHHELD_NOTICE = 1000
_WITHHELD = (
    "Labels so far cover some predictions far more than others, so they would misjudge the model. They are held back "
    "until the rest arrive."
)


@dataclass
class _Open:
    """`segment` is None for the whole stream. `origin` is the segment that it opened in, and may have spread from."""

    trial: Trial
    signals: tuple[Signal, ...]
    segment: tuple[str, str] | None = None
    origin: tuple[str, str] | None = None


class Court:
    """Holds the trials of the breaks. That of the incident is the analyst's, who also has its study.

    The schema's id joins labels to records. Without one, only labels inside the records count. There is a `board`
    if the monitor has segments.
    """

    def __init__(
        self, gauge: Gauge, schema: Schema, label_column: str | None, timezone: str, board: SegmentBoard | None = None
    ) -> None:
        self.gauge, self._measurer, self._schema, self._label = gauge, gauge.measurer, schema, label_column
        private = {field.name for field in schema.fields if field.private}
        self._of_incident, self._of_breaks = (
            Assessor(gauge, timezone, private, incident=each) for each in (True, False)
        )
        self.board, self._timezone, self._private = board, timezone, private
        # Whether labels can reach it, inside the records or joined by id.
        self.hears_labels = schema.id is not None or gauge.scoring.baseline.task.label is not None
        self._breaks: dict[str, _Open] = {}
        # Where the newest fault began, or the newest recovery was seen.
        self._change: Place | None = None
        self._notices: dict[str, Notice | None] = {}

    def read_labels(self, table: pa.Table) -> Labels:
        """It changes nothing. Raises InputError if they cannot be joined."""
        return read_labels(table, self._schema, self._label, self.gauge.scoring.baseline.task)

    def note(self, notice: Notice) -> None:
        self._notices.setdefault(notice.kind, notice)

    def add_labels(self, table: pa.Table, study: Study | None) -> None:
        """Raises InputError if they cannot be joined."""
        labels = self.read_labels(table)
        if labels.notice:
            self.note(labels.notice)
        self._measurer.join.add_labels(labels.keys, labels.truth)
        if study is not None:
            study.add_labels(labels, self.gauge.now.row)
        self.score()

    def take(self, panes: NDArray[np.int64], rows: NDArray[np.int64]) -> None:
        """The panes of the next looks, and the records up to the end of each. The first and the last get a `look`."""
        self._measurer.take(panes, rows)

    def look(self, now: Place, *, final: bool = False) -> bool:
        """Measure what has matured up to the end of the newest tested pane, and say whether there was any."""
        self.gauge.now, scored = now, self._measurer.score(now.pane, final=final)
        withheld = self._measurer.withheld_from(1 if final else _WITHHELD_NOTICE)
        if withheld is not None and withheld <= now.pane:
            self.note(Notice("labels_withheld", _WITHHELD))
        return scored

    def is_due(self, panes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether the look at each of these next panes may have consequences, if there is no incident."""
        if self._breaks:
            return np.ones(len(panes), np.bool_)
        due = self._measurer.due
        if "labels_withheld" not in self._notices:
            withheld = self._measurer.withheld_from(_WITHHELD_NOTICE)
            due += [] if withheld is None else [withheld]
        return panes >= min(due, default=2**62)

    def score(self, *, final: bool = False) -> bool:
        """The last look again, with the labels that have come since."""
        self._measurer.take([self.gauge.now.pane], [self.gauge.now.row])
        return self.look(self.gauge.now, final=final)

    def take_notices(self) -> list[Notice]:
        """Each kind of notice once."""
        fresh = [notice for notice in self._notices.values() if notice is not None]
        self._notices = dict.fromkeys(self._notices)
        return fresh

    def fall(self) -> Place | None:
        """Where the losses rose, for as long as they stay high."""
        if (onset := self._measurer.fall) is None:
            return None
        stretch = self.gauge.measured(onset)
        return stretch.start if stretch else self.gauge.now

    def performance(self) -> Signal:
        """The evidence at the newest labelled pane, and during a fall its sentence."""
        if (watch := self._measurer.watch) is None:
            return Signal(*PERFORMANCE, reason="the usual loss is not known yet")
        if (signal := watch.signal()) is None:
            return Signal(*PERFORMANCE, reason="no loss has been seen")
        worst = next(iter(self._of_incident.fall() or self._of_incident.latest()), None)
        if worst is None or signal.pvalue is None:
            return signal
        metric = METRICS[worst.metric]
        rise = max(metric.shown(worst.value) - metric.shown(worst.reference), 0.0)
        sentence = None if self._measurer.fall is None else f"model: {worst.clause}"
        return replace(signal, effect=rise if metric.share or not rise else rise / worst.value, description=sentence)

    def heed(self, event: Event, since: Place, incident: Trial | None) -> None:
        """Take an event of a break, whose fault began or ended at `since`."""
        key, now, segment = event.details["break"], self.gauge.now, _named(event.details.get("segment"))
        if event.event == "break_opened":
            self._breaks[key] = _Open(Trial.of(since, now.pane), event.signals, segment, segment)
            self._note_change(since, segment, incident, recovery=False)
        elif event.event == "break_updated" and (own := self._breaks.get(key)):
            own.signals = event.signals
            if segment != own.segment:
                # What was said of one segment is not said of the records that it has spread to.
                own.segment, own.trial.told = segment, None
                self._note_change(own.trial.since, segment, incident, recovery=False)
        elif event.event == "break_closed":
            self._breaks.pop(key, None)
            if event.details["reason"] == "recovered":
                self._note_change(since, segment, incident, recovery=True)

    def _note_change(self, change: Place, segment: Name | None, incident: Trial | None, *, recovery: bool) -> None:
        """Nothing from before it speaks of the time after, as far as its `segment` bears on what is judged."""
        if self._bears_on(segment, None):
            self._change = max(change, self._change or change, key=lambda each: each.pane)
        for trial, judged in ((incident, None), *((each.trial, each.segment) for each in self._breaks.values())):
            # Two signals of one fault may place its onset a pane apart.
            if trial is None or change.pane <= trial.since.pane + 1 or not self._bears_on(segment, judged):
                continue
            # A further fault in a part of the records undoes no harm that they have shown.
            if recovery or segment in (None, judged) or trial.verdict != HARMFUL:
                trial.begin_again(change, self.gauge.now.pane, recovery=recovery)

    def _bears_on(self, changed: Name | None, judged: Name | None) -> bool:
        """None is the whole stream."""
        return changed is None or self.board is None or self.board.bears_on(changed, judged)

    def note_recovery(self, incident: Trial | None) -> None:
        """The `incident`'s fall in performance has ended, or the incident itself. Open breaks have not."""
        now = self.gauge.now._replace(pane=self.gauge.now.pane + 1)
        if incident is None:
            self._change = now
        else:
            incident.begin_again(now, now.pane, recovery=True)

    def has_labels(self, trial: Trial) -> bool:
        """Whether those of its period are coming in."""
        stretch = self.gauge.measured(trial.since.pane)
        return stretch is not None and not self.gauge.is_stale(stretch)

    def _has_evidence(self, trial: Trial) -> bool:
        return bool(self.gauge.scoring.expected_width) or self.has_labels(trial)

    def admit(self, trial: Trial) -> None:
        """A new incident's period begins no earlier than the newest change."""
        if self._change is not None and self._change.pane > trial.since.pane + 1:
            trial.since = self._change

    def verdict(self, key: str) -> str:
        return self._breaks[key].trial.verdict if key in self._breaks else UNKNOWN

    def judge_incident(
        self, trial: Trial, signals: Collection[Signal], study: Study | None, row: int, *, news: bool
    ) -> dict[str, Any] | None:
        """The details of a harm event, if one is due."""
        details = self._judge(_Open(trial, ()), self._of_incident, signals, study, row, news=news)
        return details and details | {"class_shares": study.class_shares if study else []}

    def judge_breaks(
        self, row: int, signals: Collection[Signal], study: Study | None, studied_from: int
    ) -> Iterable[tuple[int, tuple[Signal, ...], dict[str, Any]]]:
        """For each harm event that is due: its number in its break, and its signals and details.

        `signals` and `study` are the incident's, whose period begins at the pane `studied_from`.
        """
        for key, each in self._breaks.items():
            own = study if studied_from >= each.trial.since.pane - 1 else None
            # Its reason is kept current, since no explanation renews it.
            news = not each.trial.events or (each.trial.has_doubled(row) and self._has_evidence(each.trial))
            if details := self._judge(each, self._of_breaks, signals, own, row, news=news):
                yield each.trial.events, each.signals, {"break": key} | details | {"class_shares": []}

    def _judge(
        self,
        case: _Open,
        of_all: Assessor,
        signals: Collection[Signal],
        study: Study | None,
        row: int,
        *,
        news: bool,
    ) -> dict[str, Any] | None:
        """The details of a harm event, if one is due. Only then is all of the evidence gathered and put into words."""
        trial = case.trial
        try:
            _, findings, verdict = self._weigh(case, of_all, signals, study, brief=True)
            if not self._is_told(case, verdict, findings, row, news=news):
                return None
            assessor, findings, _ = self._weigh(case, of_all, signals, study, brief=False)
            reason = assessor.reason(findings, *decide(findings, assessor.limits))
        except Exception as error:
            logger.warning("No verdict: %s", error, exc_info=True)
            verdict, reason, findings = UNKNOWN, "The evidence could not be weighed.", []
            if not self._is_told(case, verdict, findings, row, news=news):
                return None
        trial.tell(verdict, findings, row)
        return harm_details(trial, reason, findings)

    def _weigh(
        self, case: _Open, of_all: Assessor, signals: Collection[Signal], study: Study | None, *, brief: bool
    ) -> tuple[Assessor, list[Finding], str]:
        """A break that has spread is judged on all records, unless it harms the segment where it began."""
        for segment in dict.fromkeys((case.segment or case.origin, case.segment)):
            assessor = of_all
            if segment and self.board:
                assessor = SegmentAssessor(self.board, *segment, self._timezone, self._private)
            heard = (each.signals for each in self._breaks.values() if self._bears_on(each.segment, segment))
            findings = assessor.findings(case.trial, [*signals, *chain(*heard)], study, brief=brief)
            if (verdict := weigh(findings, assessor.limits)[0]) == HARMFUL:
                break
        return assessor, findings, verdict

    def _is_told(self, case: _Open, verdict: str, findings: Sequence[Finding], row: int, *, news: bool) -> bool:
        trial = case.trial
        # A verdict whose evidence has been overtaken does not wait.
        lapsed = verdict != trial.verdict and verdict == UNKNOWN and any(each.doubt for each in findings)
        # The stream's evidence may hold none of a segment, and that is said once in a period.
        news = news and bool(findings or not case.segment or trial.told is None)
        return news or lapsed or trial.is_due(verdict, findings, row, self.gauge.window_rows)

    def rewind(self, start: Place) -> None:
        self._measurer.rewind(start.pane)
        self._change = self._change if self._change and self._change.pane < start.pane else None
        for each in self._breaks.values():
            each.trial.rewind(start)

    def state(self) -> State:
        change = self._change and write_place(self._change)
        trials = [[key, each.trial.state()] for key, each in self._breaks.items()]
        origins = [[key, *each.origin] for key, each in self._breaks.items() if each.origin]
        held = {"notices": list(self._notices), "trials": trials, "change": change, "origins": origins}
        return self._measurer.state() | held

    def restore(self, state: Mapping[str, Any]) -> None:
        self._measurer.restore(state)
        self._notices, self._change = dict.fromkeys(state["notices"]), state["change"] and read_place(state["change"])
        self._breaks = {key: _Open(Trial.from_state(trial), ()) for key, trial in state["trials"]}
        for key, column, value in state["origins"]:
            self._breaks[key].origin = column, value

    def resume(self, now: Place | None, breaks: Iterable[Break], start_of: Callable[[Break], Place]) -> None:
        """After a restart, with the `breaks` that are still open."""
        self.gauge.now, held, self._breaks = now or self.gauge.now, self._breaks, {}
        for each in breaks:
            own = held.get(each.id) or _Open(Trial.of(start_of(each), self.gauge.now.pane), ())
            self._breaks[each.id] = replace(own, signals=each.signals, segment=_named(each.segment))


def _named(segment: Mapping[str, str] | None) -> tuple[str, str] | None:
    return next(iter(segment.items())) if segment else None


def harm_details(trial: Trial, reason: str, findings: Collection[Finding] = ()) -> dict[str, Any]:
    since = {"since_row": trial.since.row, "since_time": trial.since.time and iso(trial.since.time)}
    return {"verdict": trial.verdict, "reason": reason, "evidence": [each.to_dict() for each in findings]} | since
