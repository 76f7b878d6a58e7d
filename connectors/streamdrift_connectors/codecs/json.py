"""JSON objects as records."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from streamdrift.core.errors import LimitError
from streamdrift.core.ports import Notice
from streamdrift.settings.values import Limits
from streamdrift.tables import flatten, rows_to_table
from streamdrift.tables.arrays import EXACT_FLOATS, is_list
from streamdrift_connectors.codecs.base import Decoded, Failure, TooManyCells, too_large
from streamdrift_connectors.codecs.flat_json import FlatReader
from streamdrift_connectors.codecs.text import as_text

_DECODE = msgspec.json.Decoder().decode
# Checks that a message is an object in strict JSON, and builds none of its values.
_SKIM = msgspec.json.Decoder(msgspec.defstruct("Skimmed", [])).decode
_SAMPLE = 256
_CELLS_A_RECORD = 100
# Arrow's reader costs more to start than decoding this many messages one by one.
_FEW = 16
# Where keys are data, such as user names, a schema that remembered them all would grow without end.
_MAX_REMEMBERED_KEYS = 2000
# One match passes over any number of blank lines and comments. A comma may be left over from the record before.
_RECORD_LINE = re.compile(rb"(?:[ \t\r\n,\x1a]++|\xef\xbb\xbf|(?://|```)[^\r\n]*+)*+([^\r\n]*+)")
_ARROW_BLOCK = 2**31 - 1


class JsonDecoder:
    """Decodes messages that hold one JSON object each.

    Messages are decoded one by one until their layout is known. Whole batches of that layout are then read at once,
    if need be without their malformed messages. Any batch that is still refused, or could have been read differently,
    is again decoded one by one. With `max_cells`, several records whose keys would make a larger table than that raise
    TooManyCells. `encoding` is that of records that are not UTF-8, and `name` says in a notice where they are.

    Examples
    --------
    >>> decoded = JsonDecoder().decode([b'{"a": 1}', b'{"a": ', b'{"a": NaN, "b": {"c": "x"}}'])
    >>> decoded.kept.tolist(), decoded.table.column_names, decoded.failures[0].reason
    ([0, 2], ['a', 'b.c'], 'malformed')
    """

    def __init__(
        self,
        limits: Limits = Limits(),
        max_cells: int | None = None,
        encoding: str | None = None,
        name: str = "messages",
    ) -> None:
        self._limits, self._max_cells, self._encoding, self._name = limits, max_cells, encoding, name
        self._keys = 0
        self._layout: pa.Schema | None = None
        self._flat = FlatReader(pa.schema([]))
        self._expect_failures = False

    def decode(self, payloads: Sequence[bytes]) -> Decoded:
        if len(payloads) > _FEW:
            if self._layout is None:
                self._one_by_one(payloads[:_SAMPLE])
            if self._max_cells is not None and len(payloads) > _SAMPLE and len(payloads) * self._keys > self._max_cells:
                raise TooManyCells
            if (decoded := self._in_bulk(payloads)) is not None:
                return decoded
        return self._one_by_one(payloads)

    def decode_lines(self, block: bytes) -> Decoded:
        """One record for each line that is neither blank nor a // comment."""
        if not (block := block.lstrip()):
            return Decoded.nothing()
        if self._layout is None:
            self._one_by_one(record_lines(block[: 2**18])[:_SAMPLE])
        table = self._as_flat_lines(block) or self._at_once(block)
        return self._one_by_one(record_lines(block)) if table is None else Decoded.of(table)

    def _in_bulk(self, payloads: Sequence[bytes]) -> Decoded | None:
        tried = not self._expect_failures
        if tried and (table := self._whole(payloads)) is not None:
            return Decoded.of(table)
        failures = self._malformed(payloads)
        self._expect_failures = bool(failures)
        if tried and not failures:
            return None
        kept = np.delete(np.arange(len(payloads)), [failure.place for failure in failures])
        table = self._whole(list(map(payloads.__getitem__, kept.tolist())))
        return None if table is None else Decoded(table, failures)

    def _whole(self, payloads: Sequence[bytes]) -> pa.Table | None:
        table = self._as_flat(payloads) or (self._at_once(b"\n".join(payloads)) if all(payloads) else None)
        return table if table is not None and table.num_rows == len(payloads) else None

    def _malformed(self, payloads: Sequence[bytes]) -> list[Failure]:
        """The failures that a quick look finds, unless so many messages are suspect that it would save nothing."""
        suspects = [place for place, payload in enumerate(payloads) if not _is_strict_object(payload)]
        if 4 * len(suspects) > len(payloads):
            return []
        outcomes = (self._object(place, payloads[place], []) for place in suspects)
        return [outcome for outcome in outcomes if isinstance(outcome, Failure)]

    def _as_flat(self, payloads: Sequence[bytes]) -> pa.Table | None:
        reader = self._flat_reader(len(payloads))
        table = reader.read(payloads, self._limits.record_bytes) if reader else None
        return None if table is None else self._checked(table, len(payloads))

    def _as_flat_lines(self, block: bytes) -> pa.Table | None:
        lines = int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))) + 1
        reader = self._flat_reader(lines)
        table = reader.read_lines(block, lines, self._limits.record_bytes) if reader else None
        return None if table is None else self._checked(table, lines)

    def _flat_reader(self, records: int) -> FlatReader | None:
        if self._layout is None or (self._max_cells is not None and records * self._keys > self._max_cells):
            return None
        if self._flat.layout != self._layout:
            self._flat = FlatReader(self._layout)
        return self._flat

    def _at_once(self, block: bytes) -> pa.Table | None:
        if self._layout is None or (lines := self._count_objects(block)) is None:
            return None
        if self._max_cells is not None and lines * self._keys > self._max_cells:
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(block) + 1, _ARROW_BLOCK)),
                pyarrow.json.ParseOptions(explicit_schema=self._layout, unexpected_field_behavior="error"),
            )
            # The reader does not check that strings are UTF-8.
            table.validate(full=True)
        except pa.ArrowException:
            return None
        return self._checked(table, lines)

    def _checked(self, table: pa.Table, lines: int) -> pa.Table | None:
        try:
            table = flatten(table, self._limits)
        except (pa.ArrowException, LimitError):
            return None
        if table.num_rows != lines or any(map(_may_have_rounded, table.columns)):
            return None
        # A key that these records lack is in the table only because earlier records had it.
        return _without_empty_columns(table)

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

    def _one_by_one(self, payloads: Sequence[bytes]) -> Decoded:
        limits = self._limits
        if self._max_cells is not None and len(payloads) > _SAMPLE:
            # A record costs some room even with one key, or as a rejection.
            if (room := self._max_cells // len(payloads)) < _CELLS_A_RECORD:
                raise TooManyCells
            limits = dataclasses.replace(limits, columns=min(room, limits.columns or room))
        doubts: list[str] = []
        outcomes = [self._object(place, payload, doubts) for place, payload in enumerate(payloads)]
        notices = [Notice("encoding", f"{self._name}: {doubt}.") for doubt in dict.fromkeys(doubts)]
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        rows = {place: outcome for place, outcome in enumerate(outcomes) if not isinstance(outcome, Failure)}
        try:
            table = rows_to_table(list(rows.values()), limits)
        except LimitError:
            if limits != self._limits:
                raise TooManyCells from None
            detail = f"its keys make more than {limits.columns:,} columns; see --limit columns"
            for place in _past_column_limit(rows, limits.columns or 0):
                failures.append(Failure(place, "too_large", detail, payloads[place]))
                del rows[place]
            return Decoded(rows_to_table(list(rows.values()), limits), sorted(failures), notices)
        self._learn(list(rows.values()))
        return Decoded(_without_empty_columns(table), failures, notices)

    def _object(self, place: int, payload: bytes, doubts: list[str]) -> dict[str, Any] | Failure:
        limits = self._limits
        if limits.record_bytes is not None and len(payload) > limits.record_bytes:
            return too_large(place, limits.record_bytes, payload)
        try:
            value, doubt = _parsed(payload, self._encoding)
            deep = limits.nesting is not None and payload.count(b"{") + payload.count(b"[") > limits.nesting
            if deep and _depth(value) > (limits.nesting or 0):
                raise RecursionError
        except RecursionError:
            return Failure(place, "too_large", "the record is nested too deeply; see --limit nesting", payload)
        except ValueError as error:
            cause = f": {error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else ""
            # Read as Windows-1252, a letter of Shift-JIS can end in a backslash.
            hint = "; it is not UTF-8 either, see --encoding" if as_text(payload, self._encoding)[1] else ""
            return Failure(place, "malformed", f"the record is not valid JSON{cause}{hint}", payload)
        if not isinstance(value, dict):
            return Failure(place, "malformed", "the record is JSON but not an object", payload)
        if doubt is not None:
            doubts.append(doubt)
        return value

    def _learn(self, rows: list[dict[str, Any]]) -> None:
        try:
            layout = pa.schema(pa.infer_type(rows)) if rows else None
        except (pa.ArrowException, OverflowError, UnicodeError):
            layout = None
        if layout is not None and self._layout is not None and self._keys < _MAX_REMEMBERED_KEYS:
            with contextlib.suppress(pa.ArrowException):
                layout = pa.unify_schemas([self._layout, layout], promote_options="permissive")
        self._layout = layout or self._layout
        self._keys = sum(_leaves(field.type) for field in self._layout or ())


def _without_empty_columns(table: pa.Table) -> pa.Table:
    return table.select([place for place, column in enumerate(table.columns) if column.null_count < len(table)])


def _past_column_limit(rows: dict[int, dict[str, Any]], limit: int) -> Iterator[int]:
    """The records with the fewest keys stay. These are the places of those that take the batch past the limit."""
    keys, seen = {place: _paths(row) for place, row in rows.items()}, set[tuple[str, ...]]()
    for place in sorted(keys, key=lambda place: len(keys[place])):
        if len(seen) + len(keys[place] - seen) <= limit:
            seen |= keys[place]
        else:
            yield place


def _is_strict_object(payload: bytes) -> bool:
    try:
        _SKIM(payload)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    return True


def _leaves(kind: pa.DataType) -> int:
    return sum(_leaves(field.type) for field in kind) if pa.types.is_struct(kind) else 1


def loads(payload: bytes) -> Any:
    """Also reads what Python's json writes and the standard forbids: NaN, Infinity and lone surrogates."""
    return _parsed(payload, None)[0]


def _parsed(payload: bytes, encoding: str | None) -> tuple[Any, str | None]:
    try:
        return _DECODE(payload), None
    except (msgspec.DecodeError, UnicodeDecodeError):
        text, doubt = as_text(payload, encoding)
        return json.loads(text.strip("\ufeff\x1e\x1a").rstrip().removesuffix(","), strict=False), doubt


def record_lines(block: bytes) -> list[bytes]:
    """The lines that are neither blank nor a comment, without their indentation."""
    return list(filter(None, _RECORD_LINE.findall(block)))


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


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


def _paths(row: dict[str, Any], prefix: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    nested = (_paths(value, (*prefix, key)) for key, value in row.items() if isinstance(value, dict))
    return {(*prefix, key) for key in row}.union(*nested)
