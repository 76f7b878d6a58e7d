"""What a monitor has seen and said, kept in bounded memory for its report."""

import copy
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streamdrift.core.answers import Answer
from streamdrift.core.display import shorten
from streamdrift.core.ports import State
from streamdrift.core.results import Event, Signal, SignalName, read_signal
from streamdrift.core.spans import iso, to_micros
from streamdrift.diagnosis.looks import Look
from streamdrift.diagnosis.season import Season
from streamdrift.incidents.marks import mark_before
from streamdrift.report import track
from streamdrift.report.answers import AnswerLog
from streamdrift.report.breaks import BreakLog
from streamdrift.report.excerpts import cited, ending, trimmed, verdicts, without_private
from streamdrift.report.overlays import Overlay, overlays
from streamdrift.report.quality import QualityLog
from streamdrift.report.sketch import Peak, Sketch
from streamdrift.report.track import Step
from streamdrift.schema import Frame

if TYPE_CHECKING:
    from streamdrift.reference.reference import Reference

OVERLAYS = 100
_INCIDENTS = 100
_DETAILED = 16
_OLDER_OVERLAYS = 6
_SIGNALS = 30
_LATEST_LOOKS = 96
_SAMPLE_ROWS = 2000
_NOTICES = 10


@dataclass(frozen=True)
class Window:
    """A draw of current records, with the signals that were active then."""

    frame: Frame
    signals: tuple[Signal, ...] = ()


class History:
    """Give it every look and every event of one monitor. One thread calls it.

    `steps` cover the whole stream and `latest` the last looks one by one, for each of `columns`. `incidents` are plain
    JSON by id, oldest first. `window` is of the newest incident while `window_incident` names it, and else of recent
    records. `warming_up` is the last notice of why breaks are not ready.
    """

    def __init__(self, reference: "Reference") -> None:
        self._reference = reference
        self._names: tuple[SignalName, ...] = ()
        self.columns: list[str] = []
        self._order = self._starts = np.empty(0, np.intp)
        self.steps: list[Step] = []
        self.latest: deque[Step] = deque(maxlen=_LATEST_LOOKS)
        self._peaks: tuple[Peak, ...] = ()
        # Entries are replaced, never changed, so that `frozen` need not copy them.
        self.incidents: dict[str, Mapping[str, Any]] = {}
        self.explanation: Mapping[str, Any] | None = None
        self.notices: deque[str] = deque(maxlen=_NOTICES)
        self.breaks = BreakLog()
        self.answers = AnswerLog()
        self.quality = QualityLog()
        self.warming_up: str | None = None
        self.window: Window | None = None
        self.window_incident: str | None = None
        self._window_row = 0
        self._looks_since_window = 0

    def look(self, look: Look) -> None:
        if look.names is not self._names:
            self._arrange(look.names)
        # At the precision of the saved state, so that a restart draws the same page.
        strength = look.strength[self._order].clip(0, 1000).astype(np.float16).astype(np.float32)
        strength = np.fmax.reduceat(strength, self._starts) if len(strength) else strength
        time = to_micros(look.time) if look.time else None
        step = Step(look.row, time, look.rows, 1, look.incident is not None, strength)
        track.extend(self.steps, step)
        self.latest.append(step)
        self._peaks = (*self._peaks[1 - _LATEST_LOOKS :], _peak(step))
        self.quality.look(look, self.steps)
        self.answers.look(look)

        incident = look.incident
        changed = (incident and incident.id) != self.window_incident
        if changed and self.window is not None and self.window_incident is not None:
            self._change(self.window_incident, overlays=overlays_of(self._reference, self.window))
        if incident is not None:
            since = incident.since_time and iso(incident.since_time)
            if changed or look.events:
                mark = mark_before(self.answers.marks(), incident, self._reference.hop)
                followed = {"mark": cited(mark.to_dict())} if mark else {}
                self._change(incident.id, since_row=incident.since_row, since_time=since, **followed)
            # Ever more rarely, and never once it has begun to recover, which would blur what it was.
            grown = look.row - incident.since_row >= 2 * (self._window_row - incident.since_row)
            if changed or look.events or (grown and np.any(strength >= 1)):
                self._draw(look, incident.since_pane, incident.id, incident.signals)
        else:
            self._looks_since_window += 1
            if changed or self.window is None or self._looks_since_window >= 2 * min(self.steps[0].looks, 24):
                self._draw(look, look.recent.pane_for(_SAMPLE_ROWS), None, ())

    def _draw(self, look: Look, since_pane: int, incident: str | None, signals: tuple[Signal, ...]) -> None:
        self.window = Window(look.recent.sample(since_pane, _SAMPLE_ROWS), signals)
        self.window_incident, self._window_row, self._looks_since_window = incident, look.row, 0

    def _arrange(self, names: tuple[SignalName, ...]) -> None:
        if names != self._names:
            labels = [_label(name) for name in names]
            columns = list(dict.fromkeys(labels))
            self.steps = track.from_state(track.to_state(self.steps), self.columns, columns)
            latest = track.from_state(track.to_state(list(self.latest)), self.columns, columns)
            self.latest, self.columns = deque(latest, _LATEST_LOOKS), columns
            places = {label: place for place, label in enumerate(columns)}
            groups = np.array([places[label] for label in labels], np.intp)
            self._order = np.argsort(groups, kind="stable")
            self._starts = np.searchsorted(groups[self._order], np.arange(len(columns)))
        self._names = names

    def event(self, event: Event) -> None:
        place = {"row": event.row, "time": event.time and iso(event.time)}
        if event.event == "notice":
            message = shorten(str(event.details.get("message", "")), 400)
            # Unlike the others, these two stop being true. The snapshot says whether the monitor is still blind.
            if event.details.get("kind") == "warming_up":
                self.warming_up = message
            elif event.details.get("kind") != "blind":
                self.notices.append(message)
        elif event.event == "answer":
            self.answers.add(Answer.from_dict(event.to_dict()))
        elif event.incident is None and event.details.get("break"):
            self.breaks.event(event, self.answers.behind(event))
        elif event.incident is None:
            if event.event == "explanation":
                self.explanation = trimmed(event.details) | place
        elif event.event in ("incident_opened", "incident_updated"):
            told = self.incidents.get(event.incident, {}).get("signals", ())
            active = {signal.name for signal in event.signals}
            signals = [
                *(each.to_dict() for each in event.signals),
                *(s for s in told if read_signal(s).name not in active),
            ]
            opened = {"opened": place} if event.event == "incident_opened" else {}
            self._change(event.incident, signals=signals[:_SIGNALS], signal_count=len(signals), **opened)
        elif event.event == "incident_closed":
            self._change(event.incident, closed=ending(event, self.answers.behind(event)))
        elif event.event == "explanation":
            self._change(event.incident, explanation=trimmed(event.details) | place)
        elif event.event == "harm":
            self._change(event.incident, **verdicts(event, with_evidence=True))

    def _change(self, incident: str, **parts: Any) -> None:
        self.incidents[incident] = {"id": incident, **self.incidents.get(incident, {}), **parts}
        for age, key in enumerate(reversed(list(self.incidents))):
            entry = self.incidents[key]
            if age >= _INCIDENTS:
                del self.incidents[key]
            elif age >= _DETAILED and ("overlays" in entry or "explanation" in entry):
                kept = {name: part for name, part in entry.items() if name not in ("overlays", "explanation")}
                self.incidents[key] = kept | {"signals": entry.get("signals", [])[:3]}
            elif age and len(entry.get("overlays", ())) > _OLDER_OVERLAYS:
                self.incidents[key] = {**entry, "overlays": entry["overlays"][:_OLDER_OVERLAYS]}

    @property
    def sketch(self) -> Sketch:
        """Any thread may ask, and none waits."""
        return Sketch(self._peaks, tuple(self.breaks.stretches), self._reference.settings.timezone)

    def frozen(self) -> "History":
        """A copy of this moment, safe to hand to another thread."""
        frozen = copy.copy(self)
        frozen.steps, frozen.latest, frozen.notices = self.steps.copy(), self.latest.copy(), self.notices.copy()
        frozen.incidents, frozen.breaks = self.incidents.copy(), copy.copy(self.breaks)
        frozen.breaks.entries, frozen.quality = self.breaks.entries.copy(), copy.copy(self.quality)
        frozen.breaks.segments, frozen.answers = copy.copy(self.breaks.segments), copy.copy(self.answers)
        return frozen

    def state(self) -> State:
        """The draw of current records is not kept: the next look makes another."""
        return {
            "columns": self.columns,
            "steps": track.to_state(self.steps),
            "latest": track.to_state(list(self.latest)),
            "incidents": list(self.incidents.values()),
            "explanation": self.explanation,
            "notices": list(self.notices),
            "breaks": self.breaks.state(),
            "answers": self.answers.state(),
            "warming_up": self.warming_up,
            "quality": self.quality.state(),
        }

    def restore(self, state: State) -> None:
        """The state may have been made with another reference."""
        self._names, self.columns, self.window, self.window_incident = (), list(state["columns"]), None, None
        self.steps = track.from_state(state["steps"], self.columns, self.columns)
        self.latest = deque(track.from_state(state["latest"], self.columns, self.columns), _LATEST_LOOKS)
        self._peaks = tuple(map(_peak, self.latest))
        self.notices = deque(state["notices"], _NOTICES)
        private = {field.name for field in self._reference.schema.fields if field.private}
        self.incidents = {each["id"]: _without(private, each) for each in state["incidents"]}
        self.explanation = state["explanation"] and trimmed(state["explanation"], private)
        self.breaks.restore(state["breaks"], private)
        self.answers.restore(state["answers"], private)
        self.warming_up = state["warming_up"]
        self.quality.restore(state["quality"])


def _peak(step: Step) -> Peak:
    return Peak(step.row, step.time, step.rows, float(np.fmax.reduce(step.strength, initial=0)), step.drift)


def _label(name: SignalName) -> str:
    return name.column or ("(model outputs)" if name.kind == "model" else "(columns together)")


def overlays_of(reference: "Reference", window: Window) -> list[Overlay]:
    season = Season(reference.season, reference.settings.timezone)
    match = season.match(reference.sample, window.frame, 2 * _SAMPLE_ROWS, np.random.default_rng(0))
    matched = reference.sample.take(match.rows)
    return overlays(reference.schema.fields, matched, match.weights, window.frame, window.signals, OVERLAYS)


def _without(private: set[str], incident: Mapping[str, Any]) -> Mapping[str, Any]:
    """A column may have become private since the incident."""
    if not private:
        return incident
    parts = {
        "signals": without_private(incident.get("signals", ()), private),
        "overlays": [each for each in incident.get("overlays", ()) if each["column"] not in private],
        "explanation": incident.get("explanation") and trimmed(incident["explanation"], private),
    }
    return {**incident, **{name: part for name, part in parts.items() if name in incident}}
