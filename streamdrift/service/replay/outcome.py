"""What a replay from Python gives."""

import os
from collections.abc import Sequence
from functools import cached_property
from html import escape
from typing import Any

import pyarrow as pa

from streamdrift.core.answers import Answer
from streamdrift.core.display import counted, segment_name
from streamdrift.core.results import Event, Snapshot
from streamdrift.reference.reference import Reference
from streamdrift.report import History, render_monitor
from streamdrift.service.answers.wording import with_note
from streamdrift.service.files import write_whole

_COLUMNS = (
    *("event", "time", "row", "description", "column", "kind", "segment", "effect", "pvalue"),
    *("reason", "verdict", "break", "incident", "id"),
)
_TYPES = {"time": pa.timestamp("us", "UTC"), "row": pa.int64(), "effect": pa.float64(), "pvalue": pa.float64()}
_SCHEMA = pa.schema({name: _TYPES.get(name, pa.string()) for name in _COLUMNS})
# The report has no script, and so the frame allows nothing.
_FRAME = '<iframe sandbox title="{}" srcdoc="{}" style="width:100%;height:48rem;border:0;resize:vertical"></iframe>'
# Without it, a link to a part of the report would load the notebook's own address into the frame.
_HEAD = '<head><base href="about:srcdoc">'


class Replay:
    """All `events` of a log, the last `snapshot`, and the report, which a notebook shows in place of this object."""

    def __init__(self, events: Sequence[Event], snapshot: Snapshot, reference: Reference, history: History) -> None:
        self.events, self.snapshot = tuple(events), snapshot
        self._reference, self._history = reference, history

    @cached_property
    def table(self) -> pa.Table:
        """An Arrow table with a row for each event. Of several signals, the row has the strongest."""
        return pa.Table.from_pylist(list(map(_row, self.events)), _SCHEMA)

    def to_pandas(self) -> Any:
        """`table` as a DataFrame. Only this needs pandas."""
        return self.table.to_pandas()

    @cached_property
    def report(self) -> str:
        """One HTML page, as `--report` writes it."""
        return render_monitor(self._reference, self.snapshot, self._history)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        write_whole(os.fspath(path), self.report)

    def __repr__(self) -> str:
        return f"Replay of {_counts(self.snapshot.rows, self.snapshot.incidents, self.snapshot.breaks_total)}"

    def _repr_html_(self) -> str:
        return _FRAME.format(escape(repr(self)), escape(self.report.replace("<head>", _HEAD, 1)))


def _counts(rows: int, incidents: int, breaks: int) -> str:
    return f"{counted(rows, 'record')}, {counted(incidents, 'incident')}, {counted(breaks, 'break')}"


def _row(event: Event) -> dict[str, Any]:
    details = event.details
    row = {"event": event.event, "time": event.time, "row": event.row, "incident": event.incident, "id": event.id}
    row |= {key: details.get(key) for key in ("break", "column", "kind", "verdict")}
    row["segment"] = segment_name(details.get("segment")) or None
    if event.signals:
        row |= {key: getattr(event.signals[0], key) for key in ("column", "kind", "effect", "pvalue", "description")}
    if event.event.endswith("_closed"):
        row["reason"] = details["reason"]
    elif event.event == "answer":
        row |= {"kind": details["action"], "description": with_note(Answer.from_dict(event.to_dict()))}
    elif event.event == "summary":
        row["description"] = _counts(details["rows"], details["incidents"], details["breaks"])
    elif words := details.get("message") or details.get("reason") or details.get("note"):
        row["description"] = words
    return row
