"""What the engine reports: signals, events and snapshots. All are frozen and convert to strict JSON."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from streamdrift.core.answers import Answer
from streamdrift.core.display import Shown
from streamdrift.core.spans import iso

BLIND_REASONS = ("frozen", "late", "future", "waiting", "slow", "rejected")


class SignalName(NamedTuple):
    """One question about one column or encoder."""

    column: str | None
    kind: str
    encoder: str | None = None

    def __str__(self) -> str:
        return " ".join(part for part in (self.column, self.kind, self.encoder and f"({self.encoder})") if part)

    def state(self) -> list[str | None]:
        return [self.column, self.kind, self.encoder]

    def to_dict(self) -> dict[str, Any]:
        return {"column": self.column, "kind": self.kind, "encoder": self.encoder}


PERFORMANCE = SignalName(None, "performance")


@dataclass(frozen=True, repr=False)
class Signal(Shown):
    """The evidence on one question.

    `pvalue` is adjusted for multiplicity and `effect` runs from 0 to 1. An untested signal has neither, and a `reason`.
    `window` is the length that gave the evidence, and `description` says what changed in a sentence.

    One signal of a fault may have its `slice`: the `levels` by column, their shares of the `affected` records and of
    the `traffic`, and the `description` that ends the signal's own. If it has a `segment`, both shares are of that
    one's records. A signal `follows` a segment column if only that column's mix has moved it.

    `figures` are the parts of the description, worded without any level or text of a record, as alerts need them.
    """

    column: str | None
    kind: str
    encoder: str | None = None
    pvalue: float | None = None
    effect: float | None = None
    reason: str | None = None
    window: str | None = None
    description: str | None = None
    slice: Mapping[str, Any] | None = field(default=None, hash=False)
    follows: str | None = None
    figures: Mapping[str, str] | None = field(default=None, hash=False)

    @property
    def name(self) -> SignalName:
        return SignalName(self.column, self.kind, self.encoder)

    def to_dict(self) -> dict[str, Any]:
        words = {"reason": self.reason, "window": self.window, "description": self.description}
        parts = {"slice": self.slice, "follows": self.follows, "figures": self.figures}
        given = {key: text for key, text in (words | parts).items() if text is not None}
        return self.name.to_dict() | {"pvalue": self.pvalue, "effect": self.effect} | given


def read_signal(saved: Mapping[str, Any]) -> Signal:
    """From what `Signal.to_dict` gave."""
    words = map(saved.get, ("reason", "window", "description", "slice", "follows", "figures"))
    return Signal(saved["column"], saved["kind"], saved["encoder"], saved["pvalue"], saved["effect"], *words)


@dataclass(frozen=True, repr=False)
class Event(Shown):
    """One line of the event log. `details` holds the fields that only some kinds of event have, as plain JSON."""

    event: str
    id: str
    monitor: str
    incident: str | None = None
    row: int = 0
    time: datetime | None = None
    signals: tuple[Signal, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return {
            "event": self.event,
            "id": self.id,
            "monitor": self.monitor,
            "incident": self.incident,
            "row": self.row,
            "time": self.time and iso(self.time),
            "signals": [signal.to_dict() for signal in self.signals],
            **self.details,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Event":
        details = dict(fields)
        event, key, monitor, incident, row = map(details.pop, ("event", "id", "monitor", "incident", "row"))
        time, signals = details.pop("time"), tuple(map(read_signal, details.pop("signals")))
        return cls(event, key, monitor, incident, row, time and datetime.fromisoformat(time), signals, details)


@dataclass(frozen=True, repr=False)
class _Opened(Shown):
    id: str
    row: int
    time: datetime | None
    since_row: int
    since_time: datetime | None

    def _opening(self) -> dict[str, Any]:
        time, since_time = self.time and iso(self.time), self.since_time and iso(self.since_time)
        return {"id": self.id, "row": self.row, "time": time, "since_row": self.since_row, "since_time": since_time}


@dataclass(frozen=True, repr=False)
class Incident(_Opened):
    """An open incident. `since_row`, `since_time` and `since_pane` estimate where the change began.

    `faults` counts the separate changes in it: it rises when a further column changes later than those before it.
    `mark` is the deploy that it follows, if there is one.
    """

    since_pane: int
    signals: tuple[Signal, ...]
    faults: int = 1
    mark: Answer | None = None

    def to_dict(self) -> dict[str, Any]:
        signals = [signal.to_dict() for signal in self.signals]
        mark = {"mark": self.mark.to_dict()} if self.mark else {}
        return self._opening() | {"since_pane": self.since_pane, "signals": signals, "faults": self.faults} | mark


@dataclass(frozen=True, repr=False)
class Break(_Opened):
    """An open break. `since_row` and `since_time` estimate where its fault began.

    `column` and `kind` name it for as long as it is open: they are those of the strongest signal that it opened
    with, among those with a column if there are any. `segment` is None for the whole stream. `verdict` says whether it
    harms the model. `mark` is the deploy that it follows, if there is one.
    """

    column: str | None
    kind: str
    signals: tuple[Signal, ...]
    segment: Mapping[str, str] | None = None
    verdict: str = "unknown"
    mark: Answer | None = None

    def to_dict(self) -> dict[str, Any]:
        signals = [signal.to_dict() for signal in self.signals]
        named = {"column": self.column, "kind": self.kind, "signals": signals}
        mark = {"mark": self.mark.to_dict()} if self.mark else {}
        return self._opening() | named | {"segment": self.segment, "verdict": self.verdict} | mark


@dataclass(frozen=True, repr=False)
class Figure(Shown):
    """A metric's value over one period, with a 95% interval from `low` to `high`.

    `records` counts the labels behind a measured value, and the records behind an estimate.
    """

    value: float
    low: float
    high: float
    records: int
    since_row: int
    since_time: datetime | None
    row: int
    time: datetime | None

    def to_dict(self) -> dict[str, Any]:
        since = {"since_row": self.since_row, "since_time": self.since_time and iso(self.since_time)}
        until = {"row": self.row, "time": self.time and iso(self.time)}
        return {"value": self.value, "low": self.low, "high": self.high, "records": self.records} | since | until


@dataclass(frozen=True, repr=False)
class Quality(Shown):
    """One metric of the model: `measured` on the latest records whose labels have come, and an `estimate` for the
    latest of all.

    `reference` is its usual value. `limit` is the value from which the model is harmed, if harm is judged by it.
    Whatever is not known is None.
    """

    metric: str
    reference: float | None = None
    limit: float | None = None
    measured: Figure | None = None
    estimate: Figure | None = None

    def to_dict(self) -> dict[str, Any]:
        figures = {"measured": self.measured, "estimate": self.estimate}
        usual = {"metric": self.metric, "reference": self.reference, "limit": self.limit}
        return usual | {name: figure and figure.to_dict() for name, figure in figures.items()}


@dataclass(frozen=True, repr=False)
class Segment(Shown):
    """One `value` of a `column` that `--segment` names. None stands for the records with no value or a pooled one.

    `share` is its usual part of the traffic, and `records` counts those of the last 24 ticks. `status` is "broken"
    while a break is open in it, "new" while it is judged by its peers alone, and otherwise "sound". `strength` is how
    near it is to a break, which opens at 1, and `signal` names the question on which it is nearest. `breaks` are the
    ids of its open ones. `quality` is the model's on its records, as far as that is known. It is `harmed` if
    the latest figure is beyond its limit, by more than chance would give among so many segments.
    """

    column: str
    value: str | None
    share: float
    records: int
    status: str
    strength: float = 0.0
    signal: Signal | None = None
    breaks: tuple[str, ...] = ()
    quality: tuple[Quality, ...] = ()
    harmed: bool = False

    def to_dict(self) -> dict[str, Any]:
        traffic = {"column": self.column, "value": self.value, "share": self.share, "records": self.records}
        health = {"status": self.status, "strength": self.strength, "signal": self.signal and self.signal.to_dict()}
        model = {"quality": [each.to_dict() for each in self.quality], "harmed": self.harmed}
        return traffic | health | {"breaks": list(self.breaks)} | model


@dataclass(frozen=True, repr=False)
class Blindness(Shown):
    """Why no window is being tested, though far more records have arrived than a hop holds.

    `reason` is one of `BLIND_REASONS`, and `message` says it in words.
    """

    reason: str
    message: str

    def to_dict(self) -> dict[str, Any]:
        return {"reason": self.reason, "message": self.message}


@dataclass(frozen=True, repr=False)
class Snapshot(Shown):
    """A monitor at one moment, safe to hand to another thread. `signals` lists every signal, tested or not.

    `breaks` are the open ones, oldest first, and `breaks_total` counts all that have opened. `breaks_ready` says
    whether there is enough recent past to judge by. `blind` is None unless records arrive and are not tested.
    `verdict` is the open incident's, and `quality` has each metric that the model's outputs allow. `segments` are
    those that `--segment` makes, worst first. `answers` are those that stand and can be undone: mutes and expected
    periods that have not ended, and the latest marks. `expected` says that the stream is in an expected period now.
    """

    monitor: str
    rows: int = 0
    rejected: Mapping[str, int] = field(default_factory=dict)
    incidents: int = 0
    windows: int = 0
    last_window_time: datetime | None = None
    signals: tuple[Signal, ...] = ()
    incident: Incident | None = None
    verdict: str | None = None
    breaks: tuple[Break, ...] = ()
    breaks_total: int = 0
    breaks_ready: bool = False
    blind: Blindness | None = None
    quality: tuple[Quality, ...] = ()
    segments: tuple[Segment, ...] = ()
    answers: tuple[Answer, ...] = ()
    expected: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {
            "monitor": self.monitor,
            "rows": self.rows,
            "rejected": dict(self.rejected),
            "incidents": self.incidents,
            "windows": self.windows,
            "last_window_time": self.last_window_time and iso(self.last_window_time),
            "signals": [signal.to_dict() for signal in self.signals],
            "incident": self.incident and self.incident.to_dict(),
            "verdict": self.verdict,
            "breaks": [each.to_dict() for each in self.breaks],
            "breaks_total": self.breaks_total,
            "breaks_ready": self.breaks_ready,
            "blind": self.blind and self.blind.to_dict(),
            "quality": [each.to_dict() for each in self.quality],
            "segments": [each.to_dict() for each in self.segments],
            "answers": [each.to_dict() for each in self.answers],
            "expected": self.expected,
        }


def opaque_id(*parts: object) -> str:
    """An id that depends on nothing but `parts`, and so is the same on a rerun."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
