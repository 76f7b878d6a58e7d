"""What happens when panes close: the tests, the incident, and the analyst's look at it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.answers import Answer
from streamdrift.core.ports import State
from streamdrift.core.results import PERFORMANCE, Event, Incident, Signal, SignalName
from streamdrift.core.spans import to_datetime, to_micros
from streamdrift.detection.drift.alarms import Verdict
from streamdrift.detection.drift.judge import Judge
from streamdrift.diagnosis.analyst import Analyst
from streamdrift.diagnosis.looks import Look
from streamdrift.diagnosis.sentences import Period
from streamdrift.incidents.ledger import Ledger, Place, read_place, write_place
from streamdrift.monitor.describer import Describer
from streamdrift.monitor.hearing import Hearing
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed, RecentPanes
from streamdrift.reference.reference import Reference
from streamdrift.settings.values import Decision

LAST_TIME = 253_402_300_799_000_000
# Bounds the work: what follows from the mix is checked once in so many looks, on their panes.
_MIX_LOOKS = 8


class Decider:
    def __init__(
        self,
        reference: Reference,
        name: str,
        decision: Decision,
        analyst: Analyst,
        closed: Closed,
        on_look: Callable[[Look], None] | None,
    ) -> None:
        self._reference, self._analyst, self._closed, self._on_look = reference, analyst, closed, on_look
        self._judge = Judge(
            reference.calibration, reference.rule(decision), reference.hop, reference.heard(decision), closed
        )
        self._court, self._verdicts = analyst.court, iter(list[Verdict]())
        # The places among the closed panes that wait for their look, and the verdict on the next of them.
        self._waiting, self._verdict = range(0), Verdict(range(0), np.zeros((0, 0)))
        self._describer = Describer(reference, reference.muted(decision)[0])
        self.ledger = Ledger(name)
        self.looks, self._hears_performance = 0, True
        # The end of the newest tested window.
        self.now = Place(0, 0, None)
        self._signals: tuple[int, tuple[Signal, ...]] | None = None

    def take(self, panes: Panes) -> dict[int, int]:
        """Take panes that have closed, for a `look` at each. Gives the number of records at the end of each."""
        self._verdicts = self._judge.judge(panes, self.now.row)
        self._waiting = range(len(self._closed.panes) - len(panes), len(self._closed.panes))
        self._verdict = replace(self._verdict, places=range(0))
        ends = self._closed.ends[self._waiting.start :]
        if self._court:
            self._court.take(panes.index, ends)
        return dict(zip(panes.index.tolist(), ends.tolist(), strict=True))

    def look(self, below: int | None = None, breaks: Sequence[Event] = ()) -> list[Event]:
        """At those of them that lie below this pane. `breaks` are the events of the last one's last tick.

        All are tested. A look is made known only if it may have consequences, as the first and the last may.
        """
        waiting, events = self._waiting, list[Event]()
        if below is not None and waiting:
            waiting = range(waiting.start, int(np.searchsorted(self._closed.panes.index, below)))
        due = waiting.start
        while waiting:
            verdict = self._verdict
            while verdict.places.stop <= due and not (verdict.places.stop > waiting.start and verdict.changes):
                verdict = self._verdict = next(self._verdicts)
            place = min(due, verdict.places[-1])
            self.looks += place + 1 - waiting.start
            waiting, self._waiting = range(place + 1, waiting.stop), range(place + 1, self._waiting.stop)
            events += self._announce(verdict, place, () if waiting else breaks)
            due = self._first_due(waiting)
        return events

    def _first_due(self, places: range) -> int:
        """The first of these looks that something waits for, though no signal joins or leaves; or else the last."""
        if len(places) <= 1 or self._on_look or (self._court and self.ledger.incident):
            return places.start
        at, hop, incident = slice(places.start, places.stop), self._reference.hop, self.ledger.incident
        panes = self._closed.panes.index[at]
        times = (panes + 1) * hop.size if hop.timed else self._closed.panes.latest[at]
        due = self._analyst.is_due(panes, self._closed.ends[at], times)
        if incident:
            due |= self._describer.is_reviewed(incident, panes)
            if any(each.follows for each in incident.signals):
                due[-(self.looks + 1) % _MIX_LOOKS :: _MIX_LOOKS] = True
        due[-1] = True
        return places[int(due.argmax())]

    def _announce(self, verdict: Verdict, place: int, breaks: Sequence[Event]) -> list[Event]:
        """Tell the ledger, the analyst and the court of the look at this place. Its own events precede the `breaks`."""
        pane, rows = int(self._closed.panes.index[place]), int(self._closed.panes.rows[place])
        self.now = Place(pane, int(self._closed.ends[place]), self._time(pane + 1))
        if self._court:
            self._court.look(self.now)
        recent = RecentPanes(self._closed, place)
        onsets = {self._reference.names[signal]: self._start(onset) for signal, onset in verdict.joined.items()}
        onsets = self._no_longer_following(recent) | onsets
        if incident := self.ledger.incident:
            self.ledger.incident = replace(incident, signals=self._describer.review(incident, recent, self.now))
        caused = self._record(onsets, recent) if onsets or verdict.left or self._performance_moved() else []
        look = self._look(rows, verdict.strength[place - verdict.places.start], caused, recent, onsets)
        if self._on_look:
            self._on_look(look)
        self._heed(breaks)
        events = [*caused, *self._analyst.review(look), *self._analyst.take_up(breaks)]
        self._analyst.judge(incident=False)
        return events + self._analyst.poll()

    def heed_breaks(self, breaks: Sequence[Event]) -> list[Event]:
        """The events of a tick that ends no pane, and the verdicts that follow from them."""
        if not breaks:
            return []
        if self._court:
            self._heed(breaks)
            self._analyst.judge()
        return [*self._analyst.take_up(breaks), *self._analyst.poll()]

    def _heed(self, breaks: Sequence[Event]) -> None:
        for event in breaks if self._court else ():
            if event.event == "break_opened":
                time = event.details["since_time"] and datetime.fromisoformat(event.details["since_time"])
                self._analyst.heed(event, self.first_pane_from(event.details["since_row"], time))
            elif event.event != "clusters":
                self._analyst.heed(event, self.first_pane_from(event.row, event.time))

    def first_pane_from(self, row: int, time: datetime | None) -> Place:
        """The first pane that holds nothing from before this point of the stream."""
        hop, ends = self._reference.hop, self._closed.ends
        if hop.timed and time is not None:
            return Place(-(-to_micros(time) // hop.size), row, time)
        later = self._closed.panes.index[np.searchsorted(ends, row, "right") :]
        return Place(int(later[0]) if len(later) else self.now.pane + 1, row, time)

    def heed_labels(self) -> list[Event]:
        """Labels can open or close an incident while no pane closes."""
        return self._reconsider() if self._performance_moved() else []

    def _reconsider(self, reason: str = "recovered", answer: Answer | None = None) -> list[Event]:
        """The alarms have changed between two looks."""
        if not len(self._closed.panes):
            return []
        recent, onsets = RecentPanes(self._closed, len(self._closed.panes) - 1), dict[SignalName, Place]()
        caused = self._record(onsets, recent, reason)
        if answer:
            caused = [replace(each, details={**each.details, "answer": answer.id}) for each in caused]
        untested = np.full(len(self._reference.names), np.nan)
        return [*caused, *self._analyst.review(self._look(0, untested, [], recent, onsets))]

    def hear(self, hearing: Hearing, expected: bool, pane: int, answer: Answer | None) -> list[Event]:
        """What is heard from this pane on, and whether the panes are expected."""
        judge, alarms, self._signals = self._judge, len(self._judge.alarms), None
        if judge.expected and not expected:
            judge.clear(pane)
        judge.expected = expected
        judge.hear(hearing.probes(), pane)
        fallen, self._hears_performance = self._fallen, hearing.performance
        return self._reconsider("muted", answer) if len(judge.alarms) < alarms or fallen > self._fallen else []

    def accept(self, answer: Answer) -> list[Event]:
        """The open incident is the new normal."""
        self._judge.accept()
        if self._court and self._fallen and (watch := self._court.gauge.measurer.watch):
            watch.accept()
        self._signals = None
        return self._reconsider("accepted", answer)

    def excuse(self, first: int, end: int) -> None:
        """These panes are expected, and their labels may come at any time."""
        if self._court:
            self._court.gauge.measurer.excuse(first, end)

    def unlearn(self, first: int, end: int, answer: Answer) -> list[Event]:
        """These past panes were expected."""
        if not len(self._closed.panes):
            return []
        alarms, self._signals = len(self._judge.alarms), None
        self.excuse(first, end)
        self._judge.unlearn(first, end)
        if self._court and (watch := self._court.gauge.measurer.watch):
            watch.unlearn(first, end)
        return (
            self._reconsider("muted", answer) if len(self._judge.alarms) < alarms or self._performance_moved() else []
        )

    def rewind(self, pane: int) -> None:
        """Turn event time back, so that the next pane to close may be this one. An open incident stays open."""
        start = self.pane_start(pane)
        self._closed.rewind(pane)
        self._judge.rewind(pane)
        self.ledger.rewind(start)
        self._analyst.rewind(start)
        self._signals = None
        if self.now.pane >= pane:
            self.now = Place(pane - 1, self.now.row, start.time)
            if self._court:
                self._court.gauge.now = self.now

    def _look(
        self,
        rows: int,
        strength: NDArray[np.floating],
        caused: list[Event],
        recent: RecentPanes,
        onsets: Mapping[SignalName, Place],
    ) -> Look:
        (pane, row, time), names, incident = self.now, self._reference.names, self.ledger.incident
        quality = self._court.gauge.quality if self._court else tuple
        # A signal of all the columns together is often a late echo of an old fault.
        own = (place for name, place in onsets.items() if name.column or name.kind != "joint")
        onset = max(own, key=lambda each: each.pane, default=None)
        events, expected = tuple(caused), self._judge.expected

        def period(since: int) -> Period:
            return self._describer.period(self._start(recent.since(since).start), recent, self.now)

        return Look(pane, row, rows, time, names, strength, incident, events, recent, period, quality, onset, expected)

    @property
    def _fallen(self) -> bool:
        return self._hears_performance and self._court is not None and self._court.gauge.measurer.fall is not None

    def _performance_moved(self) -> bool:
        signals = self.ledger.incident.signals if self.ledger.incident else ()
        return self._fallen != (PERFORMANCE.kind in [signal.kind for signal in signals])

    def _told(self) -> dict[SignalName, Signal]:
        return {signal.name: signal for signal in self.ledger.incident.signals} if self.ledger.incident else {}

    def _no_longer_following(self, recent: RecentPanes) -> dict[SignalName, Place]:
        """A signal that followed from the mix joins again, in its own right, once it changes within the segments."""
        incident = self.ledger.incident
        if self.looks % _MIX_LOOKS or incident is None or self._judge.expected:
            return {}
        if not any(each.follows for each in incident.signals):
            return {}
        start = self._start(max(recent.place + 1 - _MIX_LOOKS, recent.since(incident.since_pane).start))
        alarmed = {self._reference.names[signal] for signal in self._judge.alarms}
        return {name: start for name in self._describer.changed_within(incident, recent, start.pane) if name in alarmed}

    def _record(self, onsets: dict[SignalName, Place], recent: RecentPanes, reason: str = "recovered") -> list[Event]:
        """The onset of a new fall in performance is added to `onsets`."""
        signals = self._judge.signals(list(self._judge.alarms), recent.place) if self._judge.alarms else []
        told = self._told()
        signals = [_as_told(signal, told.get(signal.name, signal)) for signal in signals]
        signals = self._describer.describe(signals, onsets, recent, self.now)
        if self._court and self._fallen and (fall := self._court.fall()):
            signals = self._describer.ordered(_strongest_first([*signals, self._court.performance()]))
            if PERFORMANCE not in told:
                onsets[PERFORMANCE] = fall
        return self.ledger.record(self.now, signals, onsets, reason)

    def _start(self, place: int) -> Place:
        pane = int(self._closed.panes.index[place])
        return Place(pane, int(self._closed.ends[place] - self._closed.panes.rows[place]), self._time(pane))

    def pane_start(self, pane: int) -> Place:
        """Without its row."""
        return Place(pane, 0, self._time(pane))

    def _time(self, pane: int) -> datetime | None:
        """When a pane begins. With windows by count, it is the newest event time in the pane before, if known."""
        hop = self._reference.hop
        if hop.timed:
            return to_datetime(min(pane * hop.size, LAST_TIME))
        if self._reference.extent is None:
            return None
        place = max(int(np.searchsorted(self._closed.panes.index, pane)) - 1, 0)
        return to_datetime(min(int(self._closed.panes.latest[place]), LAST_TIME))

    def signals(self) -> tuple[Signal, ...]:
        """Every signal as of the last look."""
        reference = self._reference
        if self._signals is None or self._signals[0] != self.looks:
            if len(self._closed.panes):
                place = len(self._closed.panes) - len(self._waiting) - 1
                tested = self._judge.signals(list(range(len(reference.names))), place)
            else:
                tested = [Signal(*name, reason="no window has been tested yet") for name in reference.names]
            untested = [Signal(*name, reason=reason) for name, reason in reference.calibration.untested.items()]
            self._signals = self.looks, (*tested, *untested)
        if not (self._court and self._court.hears_labels):
            return self._signals[1]
        return *self._signals[1], self._court.performance()

    def incident(self) -> Incident | None:
        """The open incident, with the figures of the last look."""
        if self.ledger.incident is None:
            return None
        told = self._told()
        signals = [signal for signal in self.signals() if signal.name in told]
        described = [signal if signal.description else _as_told(signal, told[signal.name]) for signal in signals]
        return replace(self.ledger.incident, signals=tuple(self._describer.ordered(_strongest_first(described))))

    def state(self) -> State:
        return {
            "closed": self._closed.state(self._reference.schema),
            "judge": self._judge.state(),
            "ledger": self.ledger.state(),
            "looks": self.looks,
            "now": write_place(self.now),
        }

    def restore(self, state: Mapping[str, Any], rows: int, *, same_reference: bool) -> list[Event]:
        """`rows` counts every record accepted so far, in open panes too."""
        now = read_place(state["now"])
        self.now = now if same_reference else now._replace(row=rows)
        self.looks, self._signals = state["looks"], None
        self.ledger.restore(state["ledger"])
        if not same_reference:
            return self.ledger.record(self.now, (), {}, "reference_changed")
        self._closed.restore(state["closed"], self._reference.schema)
        self._judge.restore(state["judge"])
        if self.ledger.incident is None:
            return []
        alarmed = {self._reference.names[signal] for signal in self._judge.alarms}
        alarmed |= {PERFORMANCE} if self._fallen else set()
        signals = [signal for signal in self.ledger.incident.signals if signal.name in alarmed]
        return self.ledger.record(self.now, signals, {}, "muted")


def _as_told(signal: Signal, told: Signal) -> Signal:
    return replace(signal, description=told.description, slice=told.slice, follows=told.follows, figures=told.figures)


def _strongest_first(signals: list[Signal]) -> list[Signal]:
    return sorted(signals, key=lambda signal: 2 if signal.pvalue is None else signal.pvalue)
