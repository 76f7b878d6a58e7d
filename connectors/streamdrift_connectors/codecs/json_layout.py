"""Many JSON objects at once where there is no kernel, through msgspec or Arrow, which have to be told the layout."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from msgspec.structs import astuple

from streamdrift.core.errors import LimitError
from streamdrift.settings.values import Limits
from streamdrift.tables import flatten
from streamdrift.tables.arrays import EXACT_FLOATS, is_list

_TYPES: dict[pa.DataType, Any] = {
    pa.float64(): float | None,
    pa.int64(): int | None,
    pa.string(): str | None,
    pa.bool_(): bool | None,
    pa.null(): None,
}
# Few enough to stay in the processor's cache, and to let other threads have the interpreter in between.
_CHUNK = 1024
# Where keys are data, such as user names, a schema that remembered them all would grow without end.
_MAX_REMEMBERED_KEYS = 2000
_ARROW_BLOCK = 2**31 - 1


class LayoutReader:
    """Reads records with the keys and types of those that it has learnt from, and gives None for any other batch.

    A key that the records lack is an empty column. No table has more than `max_cells`.
    """

    def __init__(self, limits: Limits, max_cells: int | None = None) -> None:
        self._limits, self._max_cells = limits, max_cells
        self.layout: pa.Schema | None = None
        self.keys = 0
        self._decode: Callable[[bytes], Any] | None = None

    def learn(self, rows: list[dict[str, Any]]) -> None:
        try:
            layout = pa.schema(pa.infer_type(rows)) if rows else None
        except (pa.ArrowException, OverflowError, UnicodeError):
            layout = None
        if layout is not None and self.layout is not None and self.keys < _MAX_REMEMBERED_KEYS:
            with contextlib.suppress(pa.ArrowException):
                layout = pa.unify_schemas([self.layout, layout], promote_options="permissive")
        if layout and layout != self.layout:
            self.layout, self._decode = layout, _record_decoder(layout)
            self.keys = sum(_leaves(kind) for kind in layout.types)

    def read(self, payloads: Sequence[bytes]) -> pa.Table | None:
        table = self._as_flat(payloads) or (self.read_lines(b"\n".join(payloads)) if all(payloads) else None)
        return table if table is not None and table.num_rows == len(payloads) else None

    def read_lines(self, block: bytes) -> pa.Table | None:
        if self.layout is None or not block or (lines := self._count_objects(block)) is None or not self._fits(lines):
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(block) + 1, _ARROW_BLOCK)),
                pyarrow.json.ParseOptions(explicit_schema=self.layout, unexpected_field_behavior="error"),
            )
            # The reader does not check that strings are UTF-8.
            table.validate(full=True)
        except pa.ArrowException:
            return None
        return self._checked(table, lines)

    def _fits(self, records: int) -> bool:
        return self._max_cells is None or records * self.keys <= self._max_cells

    def _as_flat(self, payloads: Sequence[bytes]) -> pa.Table | None:
        if self._decode is None or not payloads or not self._fits(len(payloads)):
            return None
        if (limit := self._limits.record_bytes) is not None and max(map(len, payloads)) > limit:
            return None
        try:
            chunks = (payloads[start : start + _CHUNK] for start in range(0, len(payloads), _CHUNK))
            rows = [pa.array(list(map(astuple, map(self._decode, chunk))), pa.struct(self.layout)) for chunk in chunks]
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError):
            return None
        return self._checked(pa.Table.from_struct_array(pa.concat_arrays(rows)), len(payloads))

    def _checked(self, table: pa.Table, lines: int) -> pa.Table | None:
        try:
            table = flatten(table, self._limits)
        except (pa.ArrowException, LimitError):
            return None
        return None if table.num_rows != lines or any(map(_may_have_rounded, table.columns)) else table

    def _count_objects(self, block: bytes) -> int | None:
        """The number of lines, if each starts with { and ends with }.

        No JSON value has "}" and "{" side by side, so no object then spans two lines. As many rows as lines therefore
        means one row for each.
        """
        data = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(data == ord("\n"))
        ends = ends if block.endswith(b"\n") else np.append(ends, len(data))
        starts = np.append(0, ends[:-1] + 1)
        sizes, limit = ends - starts, self._limits.record_bytes
        if sizes.min() < 2 or (limit is not None and sizes.max() > limit):
            return None
        last = ends - 1 - (data[ends - 1] == ord("\r"))
        return len(ends) if (data[starts] == ord("{")).all() and (data[last] == ord("}")).all() else None


def _record_decoder(layout: pa.Schema) -> Callable[[bytes], Any] | None:
    if not len(layout) or not all(kind in _TYPES for kind in layout.types):
        return None
    # Keys can be any text, so the attributes are numbered.
    keys = {f"key{place}": name for place, name in enumerate(layout.names)}
    fields = [(key, _TYPES[kind], None) for key, kind in zip(keys, layout.types, strict=True)]
    try:
        record = msgspec.defstruct("Record", fields, rename=keys, forbid_unknown_fields=True, gc=False)
    except ValueError:
        # msgspec does not take a key that has to be escaped.
        return None
    return msgspec.json.Decoder(record).decode


def _leaves(kind: pa.DataType) -> int:
    return sum(_leaves(field.type) for field in kind) if pa.types.is_struct(kind) else 1


def _may_have_rounded(column: pa.ChunkedArray) -> bool:
    while is_list(column.type):
        column = pc.list_flatten(column)
    if not pa.types.is_floating(column.type):
        return False
    values = column.to_numpy()
    if values.min(initial=0) > -EXACT_FLOATS and values.max(initial=0) < EXACT_FLOATS:
        return False
    size = np.abs(values)
    return bool(((size >= EXACT_FLOATS) & (size < np.inf)).any())
