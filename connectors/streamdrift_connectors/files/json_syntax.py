"""JSON in files: one object a line, or objects in an array or end to end however they are indented, or a document."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import InputError, LimitError
from streamdrift_connectors.codecs.base import Decoded
from streamdrift_connectors.codecs.json import JsonDecoder, loads
from streamdrift_connectors.codecs.text import as_text
from streamdrift_connectors.files import columnar
from streamdrift_connectors.files.interface import Reading
from streamdrift_connectors.files.text import line_end, mark_length

# Records that each have a few of many keys are far larger as a table than as text.
MAX_CELLS = 8_000_000

_BETWEEN = b" \t\r\n,\x1a"
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


class JsonLines:
    def __init__(self, reading: Reading) -> None:
        self._decoder = JsonDecoder(reading.settings.limits, MAX_CELLS, reading.encoding, reading.name)

    def begin(self, data: bytes, last: bool) -> int | None:
        return mark_length(data) if len(data) >= 3 or last else None

    def cut(self, data: bytes, last: bool) -> int:
        end = line_end(data)
        # An object that closes is whole, even if its writer puts the line break before the next one.
        return len(data) if last or (data.endswith(b"}") and is_object(data[end:])) else end

    def parse(self, block: bytes, last: bool) -> Decoded:
        return self._decoder.decode_lines(block)

    def state(self) -> dict[str, Any]:
        return {}


def is_object(data: bytes) -> bool:
    try:
        return isinstance(loads(data), dict)
    except (ValueError, RecursionError):
        return False


class JsonValues(JsonLines):
    """The elements of an array, or objects that follow each other. The file is never held whole."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._limit = reading.settings.limits.record_bytes

    def begin(self, data: bytes, last: bool) -> int | None:
        rest = data[mark_length(data) :].lstrip()
        return len(data) - len(rest) + rest.startswith(b"[") if rest or last else None

    def cut(self, data: bytes, last: bool) -> int:
        ends = _value_ends(data)
        if not len(ends) and self._limit is not None and len(data) > self._limit:
            # Without lines, nothing shows where the next record starts.
            raise LimitError(
                f"one of its records is broken or larger than {self._limit:,} bytes. "
                "Repair it, or raise the limit with --limit record_bytes=SIZE"
            )
        return len(data) if last else int(ends[-1]) if len(ends) else 0

    def parse(self, block: bytes, last: bool) -> Decoded:
        ends, flat = [*_value_ends(block).tolist(), len(block)], block.translate(_ONE_LINE)
        pieces = (flat[start:end].strip(_BETWEEN) for start, end in zip([0, *ends], ends, strict=False))
        values = (piece[:-1].rstrip() if _closes(piece) else piece for piece in pieces)
        return self._decoder.decode([value for value in values if value])


def _closes(piece: bytes) -> bool:
    """Whether the piece ends with the bracket of the surrounding array."""
    return piece.endswith(b"]") and not piece.startswith((b"[", b"{"))


def _value_ends(block: bytes) -> NDArray[np.int64]:
    """The places just after each comma or bracket that ends a value of the outermost level."""
    # With escapes out of the way, every quote opens or closes a string.
    data = np.frombuffer(block.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    folded = data | 0x20
    places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (data == ord(",")) | (data == ord('"')))
    marks = data[places]
    outside = ~np.logical_xor.accumulate(marks == ord('"')) & (marks != ord('"'))
    places, marks = places[outside], marks[outside] | 0x20
    depth = np.cumsum((marks == ord("{")).astype(np.int32) - (marks == ord("}")))
    ends: NDArray[np.int64] = places[(depth <= 0) & (marks != ord("{"))] + 1
    return ends


def document(file: IO[bytes], skip: int, reading: Reading) -> Iterator[Decoded]:
    limits = reading.settings.limits
    # Python's objects take about ten times the room of their JSON.
    columnar.check_loaded(10 * os.fstat(file.fileno()).st_size, "one JSON document of this size", limits)
    text, doubt = as_text(file.read(), reading.encoding)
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
