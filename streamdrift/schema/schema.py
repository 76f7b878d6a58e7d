"""The fitted meaning of every column."""

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.display import with_reasons
from streamdrift.core.ports import Batch, Notice, Rejection, State
from streamdrift.schema import changes, tables
from streamdrift.schema.categories import Levels, digests, read_boolean, read_text
from streamdrift.schema.dates import NO_TIME
from streamdrift.schema.fields import EMPTY, EVENT_TIME, IDENTITY, Field
from streamdrift.schema.frame import Column, Frame
from streamdrift.schema.images import read_image
from streamdrift.schema.lists import Opening, marked, read_length
from streamdrift.schema.nests import GAP
from streamdrift.schema.numbers import read_number
from streamdrift.schema.paths import Opened, Paths, steps
from streamdrift.schema.spelling import canonical, without_missing_words
from streamdrift.schema.times import Clock
from streamdrift.schema.vectors import read_vector
from streamdrift.settings.values import Limits
from streamdrift.tables.arrays import spell, to_text

_READERS = {"number": read_number, "boolean": read_boolean, "text": read_text, "vector": read_vector}


class Applied(NamedTuple):
    """`rejected` and `notices` are the schema's own, and do not repeat those of the batch."""

    frame: Frame
    rejected: list[Rejection]
    notices: list[Notice]


@dataclass(frozen=True)
class Schema:
    """The fields that are monitored, the columns that are not and why, and where time and identity come from.

    A schema never changes, so any thread may use it, and what it makes of a record does not depend on the batch.
    Without an `opening`, as in references before format 7, it looks inside no column.
    """

    fields: tuple[Field, ...]
    clock: Clock | None = None
    id: str | None = None
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    private_id: bool = False
    limits: Limits = dataclasses.field(default=Limits(), compare=False)
    opening: Opening | None = None

    @property
    def time(self) -> str | None:
        """The time column, or the columns that make up the time between commas."""
        return ",".join(self.clock.columns) if self.clock else None

    @property
    def columns(self) -> list[str]:
        """Every column that the reference had."""
        return list(self._known)

    @property
    def unread(self) -> list[str]:
        """The columns whose values go only into dead letters. One that was empty is watched for values."""
        ignored = (name for name, reason in self.left_out.items() if reason not in (EMPTY, EVENT_TIME, IDENTITY))
        used = {*self._paths.steps, *(self.clock.columns if self.clock else ()), self.id}
        used |= {field.name for field in self.fields}
        return [name for name in ignored if name not in used]

    @property
    def time_is_spare(self) -> bool:
        """Whether the time is one column, which is neither a field nor the id."""
        return self.left_out.get(self.time or "") == EVENT_TIME and self.time not in self._paths.steps

    def omissions(self) -> str | None:
        """A sentence that names the columns of which nothing is used, if there are any."""
        unused = {name: reason for name, reason in self.left_out.items() if reason not in (EVENT_TIME, IDENTITY)}
        return f"Left out: {with_reasons(unused)}." if unused else None

    def field(self, name: str) -> Field:
        return next(field for field in self.fields if field.name == name)

    def heard(self, muted: Collection[str]) -> "Schema":
        """Without the muted inputs, which must not come back through a joint signal."""
        kept = (field for field in self.fields if field.name not in muted or field.role != "input")
        return dataclasses.replace(self, fields=tuple(kept))

    def apply(self, batch: Batch) -> Applied:
        """Give a batch its meaning. Only a record without a readable time is rejected."""
        frame, _, notices = self._read(batch)
        if frame.times is None or not (untimed := frame.times == NO_TIME).any():
            return Applied(frame, [], notices)
        detail = f'"{self.time}" is missing or is not a time that the reference can read'
        return Applied(frame.take(np.flatnonzero(~untimed)), reject(batch, untimed, "time", detail), notices)

    def inner(self, batch: Batch, names: Collection[str]) -> dict[str, pa.Array]:
        """Those of these columns that lie inside others in this batch, as they are written there."""
        found = self._read(batch)[1] if any(any(steps(name)) for name in names) else None
        return {name: found.get(name, len(batch)) for name in names if found and found.is_inner(name)}

    def _read(self, batch: Batch) -> tuple[Frame, Opened, list[Notice]]:
        rows = len(batch)
        found, columns, of_values = Opened(batch.table, self._paths, self.limits), dict[str, Column](), list[Notice]()

        def fill(*, drawn: bool) -> None:
            for field, read in zip(self.fields, self._readers, strict=True):
                if field.drawn == drawn:
                    columns[field.name], notices = self._column(field, read, found, rows)
                    of_values.extend(notices)

        fill(drawn=False)
        times = self.clock.read([found.get(name, rows) for name in self.clock.columns]) if self.clock else None
        ids = self.read_ids(found.get(self.id, rows)) if self.id else None
        frame = Frame(columns, batch.partitions, batch.offsets, times, ids)
        if self.opening and len(columns) < len(self.fields):
            found.draw(self.opening.hashes(frame, {field.name: field for field in self.fields}))
            fill(drawn=True)
            frame = dataclasses.replace(frame, columns={field.name: columns[field.name] for field in self.fields})
        return frame, found, changes.of_columns(self.fields, self.clock, self.left_out, found, rows) + of_values

    def _column(
        self, field: Field, read: Callable[[pa.Array], Column], found: Opened, rows: int
    ) -> tuple[Column, list[Notice]]:
        if field.length:
            forms = found.forms(field.name)
            array = found.get(field.name, rows) if (forms < GAP).any() else pa.nulls(rows)
            column = read_length(field, forms, array, self.fields)
        else:
            array = found.get(field.name, rows)
            column = read(array) if array.null_count < rows else tables.gaps(field, rows)
        notices = changes.of_values(field, array, column)
        if column.missing is None:
            return column, notices
        return marked(field, column, found.void(field.name) if field.drawn else None, found.spoilt(field.name)), notices

    def flat(self) -> "Schema":
        """The schema that reads what `to_table` gives, where a list is already its length and an element."""
        fields = tuple(dataclasses.replace(field, length=False, drawn=False) for field in self.fields)
        return dataclasses.replace(self, fields=fields, opening=None)

    def read_ids(self, array: pa.Array) -> pa.Array:
        """Ids as text, the same in every format. Those of a private column are digests, which still join."""
        ids = without_missing_words(canonical(array))
        return digests(ids) if self.private_id else ids

    def empty(self) -> Frame:
        return self.apply(Batch.of(pa.table({}))).frame

    def redact(self, frame: Frame) -> Frame:
        """The frame with every private column missing."""
        hidden = {field.name: tables.gaps(field, len(frame)) for field in self.fields if field.private}
        return dataclasses.replace(frame, columns={**frame.columns, **hidden}) if hidden else frame

    def to_table(self, frame: Frame) -> pa.Table:
        """A column for each field, and others whose names start with @ for all that `from_table` needs besides."""
        return tables.to_table(self.fields, frame)

    def from_table(self, table: pa.Table) -> Frame:
        return tables.from_table(self.fields, table)

    def records(self, frame: Frame) -> list[dict[str, Any]]:
        """Each row's values as strict JSON, for people to read. Private fields are left out."""
        return tables.records(self.fields, frame)

    def state(self) -> State:
        return {
            "fields": [field.state() for field in self.fields],
            "clock": self.clock and _clock_state(self.clock),
            "id": self.id,
            "left_out": dict(self.left_out),
            "notes": list(self.notes),
            "private_id": self.private_id,
            "opening": self.opening and self.opening.state(),
        }

    @classmethod
    def from_state(cls, state: State, limits: Limits = Limits()) -> "Schema":
        fields, clock = tuple(map(Field.from_state, state["fields"])), state["clock"] and _read_clock(state["clock"])
        notes, opening = tuple(state["notes"]), state["opening"] and Opening.from_state(state["opening"])
        return cls(fields, clock, state["id"], state["left_out"], notes, state["private_id"], limits, opening)

    @cached_property
    def _known(self) -> dict[str, None]:
        special = (*(self.clock.columns if self.clock else ()), *filter(None, [self.id]))
        return dict.fromkeys([*self.left_out, *special, *(field.name for field in self.fields)])

    @cached_property
    def _paths(self) -> Paths:
        if self.opening is None:
            return Paths((), self._known)
        unused = {name for name, reason in self.left_out.items() if reason not in (EVENT_TIME, IDENTITY)}
        return Paths((name for name in self._known if name not in unused), self._known, self.opening.opened)

    @cached_property
    def _readers(self) -> list[Callable[[pa.Array], Column]]:
        def reader(field: Field) -> Callable[[pa.Array], Column]:
            if field.type == "image":
                return partial(read_image, field, limits=self.limits)
            return Levels(field) if field.type == "category" else partial(_READERS[field.type], field)

        return [reader(field) for field in self.fields]


def _clock_state(clock: Clock) -> State:
    given = {"columns": clock.columns, "format": clock.format, "timezone": clock.timezone}
    return given | {"order": clock.order, "compact": clock.compact, "digits": clock.digits}


def _read_clock(state: State) -> Clock:
    settled = state["order"], state["compact"], state["digits"]
    return Clock(tuple(state["columns"]), state["format"], state["timezone"], *settled)


def reject(batch: Batch, where: NDArray[np.bool_], reason: str, detail: str) -> list[Rejection]:
    """Set these records aside, each with its values as JSON for the dead-letter sink."""
    rows = np.flatnonzero(where)
    columns: dict[str, Sequence[Any]] = {}
    for name, column in zip(batch.table.column_names, batch.table.take(rows).columns, strict=True):
        columns[name] = (to_text(column) if pa.types.is_temporal(column.type) else column).to_pylist()
    return [
        Rejection(
            reason,
            int(batch.partitions[row]),
            int(batch.offsets[row]),
            detail,
            json.dumps({name: values[place] for name, values in columns.items()}, default=spell).encode(),
        )
        for place, row in enumerate(rows)
    ]
