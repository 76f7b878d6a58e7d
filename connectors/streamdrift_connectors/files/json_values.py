"""Where the objects of a JSON file end, when brackets and quotes may be broken.

What is found for some bytes holds for every longer run of them, so it does not depend on how the file grew.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from streamdrift_connectors.codecs.json import loads

_BETWEEN = b" \t\r\n,\x1a"
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_HEAD = re.compile(rb'(\s*+)(\{\s*+)?("(?:[^"\\\r\n]|\\.)*+"(?=\s*:))?')
_DECODER = json.JSONDecoder()
# A record that is cut short inside a list is sound JSON with the next ones as its items, until there are this many.
_MOST_HELD_RECORDS = 100
# After a broken record the bytes are searched in growing steps, or many such records would take quadratic time.
_FIRST_STEP_BYTES = 2**12
_MOST_INDENT = 256


def is_object(data: bytes) -> bool:
    try:
        return isinstance(loads(data), dict)
    except (ValueError, RecursionError):
        return False


def leading_objects(line: bytes) -> tuple[list[bytes], int]:
    """The whole objects that a line starts with, and where the last of them ends.

    Examples
    --------
    >>> leading_objects(b'{"a": 1}, {"a": 2}{"a"')
    ([b'{"a": 1}', b'{"a": 2}'], 18)
    """
    found, start = [], 0
    for end in _value_ends(line).tolist() if b"}" in line else ():
        if piece := line[start:end].strip(_BETWEEN):
            if not (piece.endswith(b"}") and is_object(piece)):
                break
            found.append(piece)
        start = end
    return found, start


def whole_values(data: bytes, last: bool) -> tuple[list[bytes], int]:
    """The whole values at the outermost level, each on one line, and where they end. A broken one ends at the next.

    Examples
    --------
    >>> whole_values(b'{"a": "x}, {"a": 2}, {"a"', False)
    ([b'{"a": "x}', b'{"a": 2}'], 20)
    """
    flat, found = data.translate(_ONE_LINE), []
    start, step = 0, len(data)
    while True:
        stop, resumed = min(len(data), start + step), None
        for end in (_value_ends(data[start:stop]) + start).tolist():
            piece = flat[start:end].strip(_BETWEEN)
            suspect = piece.find(b"{", 1) > 0 and not is_object(piece)
            if suspect and (resumed := next(_later_records(data, start, end), (None,))[0]):
                break
            found.append(piece)
            start = end
        if resumed := resumed or _given_up_at(data, start, stop, last and stop == len(data)):
            found.append(flat[start:resumed].strip(_BETWEEN))
            start, step = resumed, _FIRST_STEP_BYTES
        elif stop < len(data):
            step *= 2
        else:
            break
    if last:
        found.append(flat[start:].strip(_BETWEEN))
        start = len(data)
    elif data[start:].isspace():
        # The last line's indentation belongs to the next record.
        start = max(start, data.rfind(b"\n"))
    pieces = (piece[:-1].rstrip() if _closes(piece) else piece for piece in found if piece)
    return [piece for piece in pieces if piece.strip(b"[], \t")], start


def _closes(piece: bytes) -> bool:
    """Whether the piece ends with the bracket of the surrounding array."""
    return piece.endswith(b"]") and not piece.startswith((b"[", b"{"))


def _given_up_at(data: bytes, start: int, stop: int, last: bool) -> int | None:
    """Where the record after an unclosed one begins, unless more bytes could still close that one."""
    later = list(islice(_later_records(data, start, stop), _MOST_HELD_RECORDS))
    if not later:
        return None
    # Where members start their lines with no indentation, the objects of a sound list look just like records.
    space, opening, _ = _head(data, start, stop)
    flush = _indent(opening) == (_indent(space) or 0)
    if last or (len(later) == _MOST_HELD_RECORDS and not flush):
        return later[0][0]
    text = data[start : later[-1][1] + 1].lstrip().decode("latin-1")
    try:
        _DECODER.raw_decode(text)
    except (ValueError, RecursionError) as error:
        if text.startswith("{") and getattr(error, "pos", None) == len(text):
            return None
    return later[0][0]


def _later_records(data: bytes, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """For each object in a broken value that looks like a record, where the space before it starts, and its brace.

    Such an object starts a line that is indented no more than the value, or has the value's first key. Inside a list
    it takes both, unless the value indents its members. After something that is no object, any will do that starts
    a line or an element.
    """
    space, opening, key = _head(data, start, stop)
    indent, lists, seen = _indent(space) or 0, 0, start + len(space)
    indented = (_indent(opening) or 0) > indent
    while (brace := data.find(b"{", seen + 1, stop)) > 0:
        lists += data.count(b"[", seen, brace) - data.count(b"]", seen, brace)
        before = data[max(seen, brace - _MOST_INDENT) : brace]
        mark, seen = before.rstrip()[-1:], brace
        gap = before[len(before.rstrip()) :]
        if (own_key := _head(data, brace, stop)[2]) is None:
            continue
        own_indent, same = _indent(gap), own_key == key
        if not opening:
            likely = own_indent is not None or mark in b"[,"
        elif own_indent is not None and own_indent <= indent:
            likely = same or key is None or lists <= 0 or indented
        else:
            likely = (same or key is None) and lists <= 0 and mark != b":"
        if likely:
            yield brace - len(gap), brace


def _head(data: bytes, start: int, stop: int) -> tuple[bytes, bytes, bytes | None]:
    """The space before a value, its brace and the space after that if it is an object, and its first key."""
    found = _HEAD.match(data, start, stop)
    assert found is not None, "every part may be empty"
    return found[1], found[2] or b"", found[3]


def _indent(space: bytes) -> int | None:
    """None if what follows the space does not start a line."""
    _, line_break, rest = space.replace(b"\r", b"\n").rpartition(b"\n")
    return len(rest) if line_break else None


def _value_ends(block: bytes) -> NDArray[np.int64]:
    """The places just after each comma or bracket that ends a value of the outermost level."""
    # With escapes out of the way, every quote opens or closes a string.
    data = np.frombuffer(block.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    # This makes braces of square brackets.
    folded = data | 0x20
    places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (data == ord(",")) | (data == ord('"')))
    marks = data[places]
    outside = ~np.logical_xor.accumulate(marks == ord('"')) & (marks != ord('"'))
    places, marks = places[outside], marks[outside] | 0x20
    depth = np.cumsum((marks == ord("{")).astype(np.int32) - (marks == ord("}")))
    # A brace too many closes nothing.
    outermost = depth <= np.minimum.accumulate(np.minimum(depth, 0))
    ends: NDArray[np.int64] = places[outermost & (marks != ord("{"))] + 1
    return ends
