"""Where the records of a CSV file end, and what their cells are, when quotes may be broken."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from streamdrift_connectors.files.text import line_end

# A quote that stays open for this many lines was never meant to hold them.
_MAX_QUOTED_LINES = 10_000
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)?")
_QUOTED = rb'"(?:[^"]++|"")*+"'


def regular_end(data: bytes, delimiter: bytes) -> int | None:
    """The end of the last whole record, if every quote before it stands where RFC 4180 allows one."""
    if b'"' not in data:
        return line_end(data)
    text = np.frombuffer(data, np.uint8)[: line_end(data)]
    quotes = np.flatnonzero(text == ord('"'))
    edge = np.zeros(256, bool)
    edge[list(b'\r\n"' + delimiter)] = True
    if not (edge[text[quotes[::2] - 1]].all() and edge[text[quotes[1::2] + 1]].all()):
        return None
    if len(quotes) % 2 == 0:
        return len(text)
    breaks = np.flatnonzero((text == ord("\n")) | (text == ord("\r")))
    outside = breaks[np.searchsorted(quotes, breaks) % 2 == 0]
    return int(outside[-1]) + 1 if len(outside) else None


@lru_cache(maxsize=16)
def _patterns(delimiter: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes], re.Pattern[bytes]]:
    mark, pad = re.escape(delimiter), b"" if delimiter == b" " else b" *+"
    bare = rb"[^\r\n" + mark + rb"]*+"
    # A quote inside a cell, as in 5" disk, is text. So is a quoted word at its start, as in "Big" Joe.
    cell = rb"(?>" + pad + _QUOTED + pad + rb"(?=" + mark + rb"|[\r\n]|\Z)|(?!" + pad + rb'")' + bare
    cell += rb"|" + pad + rb'"[^"\r\n' + mark + rb']*+"' + bare + rb")"
    return (
        re.compile(cell + rb"(?:" + mark + cell + rb")*+(?:\r\n?|\n|\Z)"),
        re.compile(rb"(?:" + cell + mark + rb")*+" + pad + rb'"(?:[^"]++|"")*+\Z'),
        re.compile(mark + rb"(" + cell + rb")"),
    )


def records(data: bytes, delimiter: bytes, last: bool) -> Iterator[tuple[bytes, bool]]:
    """Each whole record with its line break, and whether it is sound. A line with a broken quote is a record alone."""
    whole, unfinished, _ = _patterns(delimiter)
    start, end = 0, len(data) if last else line_end(data)
    while start < end:
        line = _LINE.match(data, start, end)
        if line and b'"' not in line[0]:
            found, sound = line[0], True
        elif record := whole.match(data, start, end):
            found, sound = record[0], True
        elif not last and unfinished.match(data, start, end) and data.count(b"\n", start) < _MAX_QUOTED_LINES:
            return
        else:
            found, sound = line[0] if line else data[start:end], False
        yield found, sound
        start += len(found)


def cells(record: bytes, delimiter: bytes) -> list[bytes]:
    """The cells of a sound record, without their quotes."""
    record = record.rstrip(b"\r\n")
    if b'"' not in record:
        return record.split(delimiter)
    return [_unquoted(cell) for cell in _patterns(delimiter)[2].findall(delimiter + record)]


def _unquoted(cell: bytes) -> bytes:
    bare = cell.strip(b" ")
    return bare[1:-1].replace(b'""', b'"') if len(bare) > 1 and bare[0] == bare[-1] == ord('"') else cell


def quoted(row: list[bytes], delimiter: bytes) -> bytes:
    return delimiter.join(b'"' + cell.replace(b'"', b'""') + b'"' for cell in row)
