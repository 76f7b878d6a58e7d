"""What happens when panes close: the tests, the incident, and the analyst's look at it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Event, Incident, Signal, SignalName
from streamdrift.core.spans import iso, to_datetime
from streamdrift.detection.drift.judge import Judge
from streamdrift.diagnosis.analyst import Analyst
from streamdrift.diagnosis.looks import Look
from streamdrift.incidents.ledger import Ledger, Place
from streamdrift.monitor.describer import Describer
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed, RecentPanes
from streamdrift.reference.reference import Reference
from streamdrift.settings.values import Decision

PERFORMANCE = SignalName(None, "performance")
_DESCRIBED_ROWS = 2000
LAST_TIME = 253_402_300_799_000_000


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
        self._describer = Describer(reference)
        self.ledger = Ledger(name)
        self.looks = 0
        # The end of the newest tested window.
        self.now = Place(0, 0, None)
        self._signals: tuple[int, tuple[Signal, ...]] | None = None

    def close(self, panes: Panes) -> list[tuple[Place, list[Event]]]:
        """Look at each of these panes in turn, and give the end of each with its events."""
        looks: list[tuple[Place, list[Event]]] = []
        for verdict in self._judge.judge(panes, self.now.row):
            pane, rows = int(self._closed.panes.index[verdict.place]), int(self._closed.panes.rows[verdict.place])
            self.now, self.looks = Place(pane, self.now.row + rows, self._time(pane + 1)), self.looks + 1
            recent = RecentPanes(self._closed, verdict.place)
            onsets = {self._reference.names[signal]: self._start(place) for signal, place in verdict.joined.items()}
            caused = self._record(onsets, recent) if onsets or verdict.left or self._performance_moved() else []
            look = self._look(rows, verdict.strength, caused, recent)
            if self._on_look:
                self._on_look(look)
            looks.append((self.now, [*caused, *self._analyst.review(look)]))
        return looks

    def heed_labels(self) -> list[Event]:
        """Labels can open or close an incident while no pane closes."""
        if not len(self._closed.panes) or not self._performance_moved():
            return []
        recent = RecentPanes(self._closed, len(self._closed.panes) - 1)
        caused = self._record({}, recent)
        untested = np.full(len(self._reference.names), np.nan)
        return [*caused, *self._analyst.review(self._look(0, untested, [], recent))]

    def rewind(self, pane: int) -> None:
        """Turn event time back, so that the next pane to close may be this one. An open incident stays open."""
        start = self.pane_start(pane)
        self._closed.rewind(pane)
        self._judge.rewind(pane)
        self.ledger.rewind(start)
        if start.time is not None:
            self._analyst.rewind(start.time)
        self._signals = None
        if self.now.pane >= pane:
            self.now = Place(pane - 1, self.now.row, start.time)

    def _look(self, rows: int, strength: NDArray[np.floating], caused: list[Event], recent: RecentPanes) -> Look:
        (pane, row, time), names = self.now, self._reference.names
        return Look(pane, row, rows, time, names, strength, self.ledger.incident, tuple(caused), recent)

    def _performance_moved(self) -> bool:
        signals = self.ledger.incident.signals if self.ledger.incident else ()
        return (self._analyst.performance() is not None) != (PERFORMANCE.kind in [signal.kind for signal in signals])

    def _sentences(self) -> dict[SignalName, str | None]:
        incident = self.ledger.incident
        return {signal.name: signal.description for signal in incident.signals} if incident else {}

    def _record(self, onsets: dict[SignalName, Place], recent: RecentPanes) -> list[Event]:
        signals = self._judge.signals(list(self._judge.alarms)) if self._judge.alarms else []
        sentences = self._sentences() | self._describer.describe(signals, onsets, recent, self.now)
        signals = [replace(signal, description=sentences.get(signal.name)) for signal in signals]
        if (performance := self._analyst.performance()) is not None:
            signals = _strongest_first([*signals, performance])
            if PERFORMANCE not in sentences:
                onsets[PERFORMANCE] = self._start(recent.since(recent.pane_for(_DESCRIBED_ROWS)).start)
        return self.ledger.record(self.now, signals, onsets)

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
                tested = self._judge.signals(list(range(len(reference.names))))
            else:
                tested = [Signal(*name, reason="no window has been tested yet") for name in reference.names]
            untested = [Signal(*name, reason=reason) for name, reason in reference.calibration.untested.items()]
            self._signals = self.looks, (*tested, *untested)
        if not self._analyst.watches_labels:
            return self._signals[1]
        return *self._signals[1], self._analyst.performance() or Signal(*PERFORMANCE, reason="no loss has been seen")

    def incident(self) -> Incident | None:
        """The open incident, with the figures of the last look."""
        if self.ledger.incident is None:
            return None
        sentences = self._sentences()
        signals = [signal for signal in self.signals() if signal.name in sentences]
        described = [replace(signal, description=signal.description or sentences[signal.name]) for signal in signals]
        return replace(self.ledger.incident, signals=tuple(_strongest_first(described)))

    def state(self) -> State:
        return {
            "closed": self._closed.state(self._reference.schema),
            "judge": self._judge.state(),
            "ledger": self.ledger.state(),
            "looks": self.looks,
            "now": [self.now.pane, self.now.row, self.now.time and iso(self.now.time)],
        }

    def restore(self, state: Mapping[str, Any], rows: int, *, same_reference: bool) -> list[Event]:
        """`rows` counts every record accepted so far, in open panes too."""
        pane, row, time = state["now"]
        self.now = Place(pane, row if same_reference else rows, time and datetime.fromisoformat(time))
        self.looks, self._signals = state["looks"], None
        self.ledger.restore(state["ledger"])
        if not same_reference:
            return self.ledger.record(self.now, (), {}, "reference_changed")
        self._closed.restore(state["closed"], self._reference.schema)
        self._judge.restore(state["judge"])
        if self.ledger.incident is None:
            return []
        alarmed = {PERFORMANCE, *(self._reference.names[signal] for signal in self._judge.alarms)}
        signals = [signal for signal in self.ledger.incident.signals if signal.name in alarmed]
        return self.ledger.record(self.now, signals, {}, "muted")


def _strongest_first(signals: list[Signal]) -> list[Signal]:
    return sorted(signals, key=lambda signal: 2 if signal.pvalue is None else signal.pvalue)
