"""What on-call tells a monitor: that a change is the new normal, that it is expected, or that there was a deploy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from streamdrift.core.display import Shown, segment_name
from streamdrift.core.spans import iso

ACTIONS = ("accept", "mute", "expect", "mark", "undo")

# A time, or on a stream that has none the number of records before that point.
Point = datetime | int


@dataclass(frozen=True, repr=False)
class Answer(Shown):
    """An answer as a monitor has taken it. `row` and `time` are the point of the stream at which it took effect.

    `given` is when it was given, by the clock of whoever gave it. `target` is the id of the break or incident that is
    accepted, or of the answer that is undone. A mute has a `column`, or the `kind` of signals that have none, or a
    `segment`. What is accepted is named in the same way, for replicas that know it by another id: an incident has the
    kind "drift". A mute or an expected period
    lasts from `since` to before `until`, unless it is the `holidays` of a country. A mark lies at `since`.
    """

    id: str
    action: str
    row: int = 0
    time: datetime | None = None
    given: datetime | None = None
    note: str = ""
    target: str | None = None
    column: str | None = None
    kind: str | None = None
    segment: Mapping[str, str] | None = field(default=None, hash=False)
    since: Point | None = None
    until: Point | None = None
    holidays: str | None = None

    @property
    def subject(self) -> str:
        """What it is about, such as "amount in country=FR". Empty for the whole stream."""
        return " in ".join(filter(None, (self.column or self.kind, segment_name(self.segment))))

    def to_dict(self) -> dict[str, Any]:
        place = {"id": self.id, "action": self.action, "row": self.row, "time": self.time and iso(self.time)}
        said = {"given": self.given and iso(self.given), "note": self.note, "target": self.target}
        named = {"column": self.column, "kind": self.kind, "segment": self.segment and dict(self.segment)}
        period = {"since": _written(self.since), "until": _written(self.until), "holidays": self.holidays}
        return place | said | named | period

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Answer":
        """From what `to_dict` gave, or from the `to_dict` of its event."""
        time, given = (saved[key] and datetime.fromisoformat(saved[key]) for key in ("time", "given"))
        named = (saved[key] for key in ("note", "target", "column", "kind", "segment"))
        note, target, column, kind, segment = named
        period = _read(saved["since"]), _read(saved["until"]), saved["holidays"]
        return cls(
            saved["id"], saved["action"], saved["row"], time, given, note, target, column, kind, segment, *period
        )


def _written(point: Point | None) -> str | int | None:
    return iso(point) if isinstance(point, datetime) else point


def _read(point: str | int | None) -> Point | None:
    return datetime.fromisoformat(point) if isinstance(point, str) else point
