"""JSON in files: one object a line, or objects in an array or end to end however they are indented, or a document."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from streamdrift.core.errors import InputError, LimitError
from streamdrift_connectors.codecs.base import Decoded
from streamdrift_connectors.codecs.json import JsonDecoder, loads, record_lines
from streamdrift_connectors.codecs.messages import VALUE
from streamdrift_connectors.codecs.text import as_text
from streamdrift_connectors.files import columnar
from streamdrift_connectors.files.interface import Reading
from streamdrift_connectors.files.json_values import leading_objects, whole_values
from streamdrift_connectors.files.text import line_end, mark_length

# Records that each have a few of many keys are far larger as a table than as text.
MAX_CELLS = 8_000_000


class JsonLines:
    """A whole object is a record even if no line break follows it, since a writer may put that before the next one."""

    def __init__(self, reading: Reading) -> None:
        self._decoder = JsonDecoder(reading.settings.limits, MAX_CELLS, reading.encoding, reading.name)
        self._reading = reading

    def begin(self, data: bytes, last: bool) -> int | None:
        return mark_length(data) if len(data) >= 3 or last else None

    def cut(self, data: bytes, last: bool) -> int:
        end = line_end(data)
        return len(data) if last else end + leading_objects(data[end:])[1]

    def parse(self, block: bytes, last: bool) -> Decoded:
        if self._reading.settings.messages:
            return _message_lines(block, self._reading)
        return self._decoder.decode_lines(block, parted_line)

    def state(self) -> dict[str, Any]:
        return {}


def _messages(values: list[bytes] | pa.Array, reading: Reading) -> Decoded:
    """Undecoded, for an envelope, but in UTF-8."""
    column, doubts = pa.array(values, pa.large_binary()), list[str | None]()
    try:
        column.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        texts, doubts = map(list, zip(*(as_text(value, reading.encoding) for value in column.to_pylist()), strict=True))
        column = pa.array([text.encode() for text in texts], pa.large_binary())
    return Decoded.of(pa.table({VALUE: column}), reading.notices("encoding", doubts))


def _message_lines(block: bytes, reading: Reading) -> Decoded:
    # The block is not copied, which would cost as much as cutting it.
    ends = pa.array([0, len(block) - block.endswith(b"\n") - block.endswith(b"\r\n")], pa.int64()).buffers()[1]
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(block)])
    lines = pc.split_pattern(text, "\r\n" if b"\r" in block else "\n").values
    whole = pc.all(pc.starts_with(lines, "{")).as_py() and (b"\r" not in block or len(lines) == len(block.splitlines()))
    return _messages(lines if whole else record_lines(block), reading)


def parted_line(line: bytes) -> list[bytes]:
    """The records that the line would have given, had it been written a little at a time."""
    objects, end = leading_objects(line)
    return objects + record_lines(line[end:])


class JsonValues(JsonLines):
    """The elements of an array, or objects that follow each other. The file is never held whole."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._limit = reading.settings.limits.record_bytes
        self._values: list[bytes] = []

    def begin(self, data: bytes, last: bool) -> int | None:
        rest = data[mark_length(data) :].lstrip()
        return len(data) - len(rest) + rest.startswith(b"[") if rest or last else None

    def cut(self, data: bytes, last: bool) -> int:
        self._values, end = whole_values(data, last)
        if not end and self._limit is not None and len(data) > self._limit:
            # Without lines, nothing shows where the next record starts.
            raise LimitError(
                f"one of its records is broken or larger than {self._limit:,} bytes. "
                "Repair it, or raise the limit with --limit record_bytes=SIZE"
            )
        return end

    def parse(self, block: bytes, last: bool) -> Decoded:
        if self._reading.settings.messages:
            return _messages(self._values, self._reading)
        return self._decoder.decode(self._values)


def document(file: IO[bytes], skip: int, reading: Reading) -> Iterator[Decoded]:
    limits = reading.settings.limits
    # Python's objects take about ten times the room of their JSON.
    columnar.check_loaded(10 * os.fstat(file.fileno()).st_size, "one JSON document of this size", limits)
    text, doubt = as_text(file.read(), reading.encoding)
    if reading.settings.messages:
        yield from [_messages([text.lstrip("\ufeff").encode()], reading)][skip:]
        return
    try:
        rows, decoder = _document_rows(loads(text.encode())), JsonDecoder(limits)
    except RecursionError:
        raise InputError("it is nested too deeply to hold records") from None
    for start in range(skip, len(rows), columnar.BATCH_ROWS):
        decoded = decoder.decode([json.dumps(row).encode() for row in rows[start : start + columnar.BATCH_ROWS]])
        yield dataclasses.replace(decoded, notices=reading.notices("encoding", [doubt]))


def _document_rows(document: dict[str, Any]) -> list[Any]:
    """The records of one JSON object: a list under a key, pandas's layouts, columns, or else the object itself."""
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = list(map(str, document["columns"]))
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in document["data"]]
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if len(lists) > 1:
        raise InputError("it holds several lists of objects. Save the list of records alone")
    if values and all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if len(values) > len(values[0]) and not all(key.isdigit() for key in values[0]):
            return values
        return [{name: column[key] for name, column in document.items()} for key in values[0]]
    return [document]
