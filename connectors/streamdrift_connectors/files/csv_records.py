"""Where the records of a CSV file end, and what their cells are, when quotes may be broken."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from streamdrift_connectors.files.csv_open_quotes import ALIKE_LINES, MOST_LINES, QuotedLines
from streamdrift_connectors.files.text import line_end

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)?")
_QUOTED = rb'"(?:[^"]++|"")*+"'


def regular_end(data: bytes, delimiter: bytes, width: int) -> int | None:
    """The end of the last whole record, if every quote before it stands where RFC 4180 allows one and holds no rows."""
    if b'"' not in data:
        return line_end(data)
    text = np.frombuffer(data, np.uint8)[: line_end(data)]
    quotes = np.flatnonzero(text == ord('"'))
    edge = np.zeros(256, bool)
    edge[list(b'\r\n"' + delimiter)] = True
    if not (edge[text[quotes[::2] - 1]].all() and edge[text[quotes[1::2] + 1]].all()):
        return None
    breaks = np.flatnonzero((text == ord("\n")) | (text == ord("\r")))
    inside = np.searchsorted(quotes, breaks) % 2 == 1
    if not inside.any():
        return len(text)
    if inside.all():
        return None
    ends, owners = np.append(0, breaks[~inside] + 1), np.cumsum(~inside)[inside]
    edges = np.append(breaks, len(text))
    widths = np.diff(np.searchsorted(np.flatnonzero(text == ord(delimiter)), edges))[inside] + 1
    filled = np.diff(edges)[inside] > 1
    lines, wide = (np.bincount(owners[each], minlength=len(ends)) for each in (filled, filled & (widths == width)))
    # Only records whose later lines are as wide as the header, or very many, need a closer look.
    suspects = (wide >= ALIKE_LINES) | ((wide == lines) & (wide > 0)) | (lines >= MOST_LINES)
    for record in np.flatnonzero(suspects[:-1]):
        found = data[ends[record] : ends[record + 1]]
        if _swallows_rows(found, delimiter, width) or may_hold_rows(found, delimiter, width):
            return None
    return int(ends[-1])


def _swallows_rows(record: bytes, delimiter: bytes, width: int) -> bool:
    """Whether a second stray quote has closed the first."""
    if not _spans_lines(record):
        return False
    lines = QuotedLines(record, delimiter, width)
    if lines.are_rows():
        return True
    if not lines.could_all_be_rows():
        return False
    row = cells(record, delimiter)
    return len(row) < width or any(cell.strip() for cell in row[width:])


def may_hold_rows(record: bytes, delimiter: bytes, width: int) -> bool:
    """Whether a sound record could as well be a few rows between two stray quotes."""
    return _spans_lines(record) and QuotedLines(record, delimiter, width).are_all_alike()


def _spans_lines(record: bytes) -> bool:
    return line_end(record.rstrip(b"\r\n")) > 0


@lru_cache(maxsize=16)
def _patterns(delimiter: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes], re.Pattern[bytes]]:
    mark, pad = re.escape(delimiter), b"" if delimiter == b" " else b" *+"
    bare = rb"[^\r\n" + mark + rb"]*+"
    # A quote inside a cell, as in 5" disk, is text. So is a quoted word at its start, as in "Big" Joe.
    cell = rb"(?>" + pad + _QUOTED + pad + rb"(?=" + mark + rb"|[\r\n]|\Z)|(?!" + pad + rb'")' + bare
    cell += rb"|" + pad + rb'"[^"\r\n' + mark + rb']*+"(?!")' + bare + rb")"
    return (
        re.compile(cell + rb"(?:" + mark + cell + rb")*+(?:\r\n?|\n|\Z)"),
        re.compile(rb"(?:" + cell + mark + rb")*+" + pad + rb'"(?:[^"]++|"")*+\Z'),
        re.compile(mark + rb"(" + cell + rb")"),
    )


def _blank_lines(delimiter: bytes, width: int) -> re.Pattern[bytes]:
    """In a table of two columns a lone delimiter is a record, and in a table of one so is a space."""
    filler = b" \t" + delimiter if width > 2 else b" \t".replace(delimiter, b"") if width == 2 else b""
    return re.compile(rb"[\r\n" + re.escape(filler) + rb"]*[\r\n]")


def records(data: bytes, delimiter: bytes, last: bool, width: int | None = None) -> Iterator[tuple[bytes, bool]]:
    """Each whole record with its line break, and whether it is sound. A line with a broken quote is a record alone.

    Until the header's `width` is known, that of the record before stands in for it. Once it is, blank lines that
    follow each other come as one record.
    """
    whole, unfinished, _ = _patterns(delimiter)
    blank = _blank_lines(delimiter, width) if width else None
    start, end, before = 0, len(data) if last else line_end(data), 0
    while start < end:
        line = _LINE.match(data, start, end)
        assert line is not None, "a line may be empty"
        found, sound = line[0], True
        if blank and (run := blank.match(data, start, end)):
            found = run[0]
        elif b'"' in found:
            wide = width or before or found.count(delimiter) + 1
            if record := whole.match(data, start, end):
                sound = record.end() == line.end() or not _swallows_rows(record[0], delimiter, wide)
                found = record[0] if sound else found
            elif last or not unfinished.match(data, start, end):
                sound = False
            elif sound := not QuotedLines(data[start:end], delimiter, wide).are_rows():
                return
        yield found, sound
        start += len(found)
        if width is None and sound and found.strip():
            before = len(cells(found, delimiter))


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
