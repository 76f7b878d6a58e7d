"""The open incident and its events. A monitor has one at a time, which signals join and leave."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from streamdrift.core.ports import State
from streamdrift.core.results import Event, Incident, Signal, SignalName, opaque_id, read_signal
from streamdrift.core.spans import iso


class Place(NamedTuple):
    """A point of the stream: a pane, and the row and time at its start or at its end."""

    pane: int
    row: int
    time: datetime | None


def write_place(place: Place) -> list[Any]:
    return [place.pane, place.row, place.time and iso(place.time)]


def read_place(saved: Sequence[Any]) -> Place:
    pane, row, time = saved
    return Place(pane, row, time and datetime.fromisoformat(time))


def read_opening(saved: Mapping[str, Any]) -> tuple[str, int, datetime | None, int, datetime | None]:
    """The id of an incident or a break, and the row and time at which it opened and began, from its `to_dict`."""
    time, since_time = (saved[key] and datetime.fromisoformat(saved[key]) for key in ("time", "since_time"))
    return saved["id"], saved["row"], time, saved["since_row"], since_time


class Ledger:
    def __init__(self, monitor: str) -> None:
        self._monitor = monitor
        self.incident: Incident | None = None
        self.count = 0
        # Every signal that has been in the open incident, and the pane at which its newest fault was reported.
        self._seen: list[SignalName] = []
        self._newest_fault = 0

    def record(
        self, now: Place, signals: Sequence[Signal], onsets: Mapping[SignalName, Place], reason: str = "recovered"
    ) -> list[Event]:
        """`signals` are now the active ones, and `onsets` tell where each of those that have just joined began."""
        incident, active = self.incident, tuple(signals)
        if not active:
            self.incident = None
            return [self._event("incident_closed", incident, now, (), reason=reason)] if incident else []
        first = min(onsets.values(), key=lambda onset: onset.row, default=now)
        if incident is None:
            self.count += 1
            key = opaque_id(self._monitor, now.row, now.time and iso(now.time), self.count)
            self.incident = Incident(key, now.row, now.time, first.row, first.time, first.pane, active)
            self._seen, self._newest_fault = list(onsets), now.pane
            return [self._event("incident_opened", self.incident, now, active)]
        # One fault reaches its columns at different speeds. A second one begins after the first was already reported.
        columns = {name.column for name in self._seen}
        fresh = [onset for name, onset in onsets.items() if name.column not in {*columns, None}]
        faults = incident.faults
        if fresh and min(onset.pane for onset in fresh) > self._newest_fault + 1:
            faults, self._newest_fault = faults + 1, now.pane
        self._seen = list(dict.fromkeys([*self._seen, *onsets]))
        self.incident = replace(incident, signals=active, faults=faults)
        return [self._event("incident_updated", self.incident, now, active)] if onsets else []

    def rewind(self, start: Place) -> None:
        """Nothing that is remembered lies after the start of this pane any more."""
        self._newest_fault = min(self._newest_fault, start.pane)
        if incident := self.incident:
            time, since = (
                each and start.time and min(each, start.time) for each in (incident.time, incident.since_time)
            )
            self.incident = replace(
                incident, time=time, since_time=since, since_pane=min(incident.since_pane, start.pane)
            )

    def _event(self, kind: str, incident: Incident, now: Place, signals: tuple[Signal, ...], **more: str) -> Event:
        key = opaque_id(incident.id, kind, now.row, sorted(str(signal.name) for signal in signals))
        since = {"since_row": incident.since_row, "since_time": incident.since_time and iso(incident.since_time)}
        details = {**since, "faults": incident.faults, **more}
        return Event(kind, key, self._monitor, incident.id, now.row, now.time, signals, details)

    def state(self) -> State:
        incident, seen = self.incident and self.incident.to_dict(), [name.state() for name in self._seen]
        return {"incident": incident, "count": self.count, "seen": seen, "newest_fault": self._newest_fault}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.count, self._newest_fault, self.incident = state["count"], state["newest_fault"], None
        self._seen = [SignalName(column, kind, encoder) for column, kind, encoder in state["seen"]]
        if saved := state["incident"]:
            signals = tuple(map(read_signal, saved["signals"]))
            self.incident = Incident(*read_opening(saved), saved["since_pane"], signals, saved["faults"])
