"""JSON objects as records."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamdrift.core.errors import LimitError
from streamdrift.core.ports import Notice
from streamdrift.kernels import Library, compiled
from streamdrift.kernels.objects import Tree
from streamdrift.settings.values import Limits
from streamdrift.tables import rows_to_table
from streamdrift_connectors.codecs.base import Decoded, Failure, TooManyCells, too_large
from streamdrift_connectors.codecs.json_layout import LayoutReader
from streamdrift_connectors.codecs.json_tree import table_of
from streamdrift_connectors.codecs.text import as_text

_DECODE = msgspec.json.Decoder().decode
# Checks that a message is an object in strict JSON, and builds none of its values.
_SKIM = msgspec.json.Decoder(msgspec.defstruct("Skimmed", [])).decode
_SAMPLE = 256
# In Python a record costs the room of so many cells, even with one key or as a rejection.
_CELLS_A_RECORD = 100
# This many messages are decoded one by one before the kernel or Arrow's reader would have made up for starting.
_FEW = 16
# What the kernel may hold beyond a slot for each byte, which only records with few of many keys need: about 150 MB.
_SPARE_SLOTS = 2**24
# One match passes over any number of blank lines and comments. A comma may be left over from the record before.
RECORD_LINE = re.compile(rb"(?:[ \t\r\n,\x1a]++|\xef\xbb\xbf|(?://|```)[^\r\n]*+)*+([^\r\n]*+)")

# The bytes of a record, and its object or else why it has none. A failure has yet to be given its place.
_Outcome = tuple[bytes, dict[str, Any] | Failure]
# The outcomes of some bytes. It adds to a list what the user has to be told of their encoding.
_Reader = Callable[[bytes, list[str]], Iterable[_Outcome]]


class JsonDecoder:
    """Decodes messages that hold one JSON object each.

    Decoding them one by one in Python defines the result. The kernel gives the same, and leaves to Python only the
    messages that it declines. Without it, batches whose layout is known are read at once, if need be without their
    malformed messages. With `max_cells`, several records whose keys would make a larger table than that raise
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
        self._library, self._known = compiled(), LayoutReader(limits, max_cells)
        self._expect_failures = False

    def decode(self, payloads: Sequence[bytes]) -> Decoded:
        if len(payloads) <= _FEW:
            decoded = None
        elif self._library:
            size = sum(map(len, payloads))
            decoded = self._by_kernel(self._library, size, lambda tree: tree.add_messages(payloads), self._message)
        else:
            decoded = self._by_layout(payloads)
        return decoded or self._one_by_one(payloads, self._message)

    def decode_lines(self, block: bytes, parted: Callable[[bytes], list[bytes]] = lambda line: [line]) -> Decoded:
        """One record for each line that is neither blank nor a // comment. A line that is none may be `parted`."""

        def read(line: bytes, doubts: list[str]) -> list[_Outcome]:
            outcome = self._object(line, doubts)
            if isinstance(outcome, Failure) and (parts := parted(line)) != [line]:
                return [(part, self._object(part, doubts)) for part in parts]
            return [(line, outcome)]

        if not (block := block.lstrip()):
            return Decoded.nothing()
        if self._library:
            decoded = self._by_kernel(self._library, len(block), lambda tree: tree.add_lines(block, RECORD_LINE), read)
            return decoded or self._one_by_one(record_lines(block), read)
        if self._known.layout is None:
            self._one_by_one(record_lines(block[: 2**18])[:_SAMPLE], self._message)
        if (table := self._known.read_lines(block)) is None:
            return self._one_by_one(record_lines(block), read)
        return Decoded.of(_without_empty_columns(table))

    def _by_kernel(
        self, library: Library, size: int, add: Callable[[Tree], Iterator[bytes]], read: _Reader
    ) -> Decoded | None:
        """None if the records pass a limit together, or so many are declined that the kernel would save nothing."""
        limits, failures, doubts = self._limits, list[Failure](), list[str]()
        with Tree(library, limits.record_bytes, limits.nesting, limits.columns, size + _SPARE_SLOTS) as tree:
            for count, declined in enumerate(add(tree)):
                if count > _SAMPLE and 2 * count > len(tree) + len(failures):
                    return None
                self._check_cells(len(failures), _CELLS_A_RECORD)
                for _, outcome in read(declined, doubts):
                    if isinstance(outcome, Failure):
                        failures.append(outcome._replace(place=len(tree) + len(failures)))
                    elif not _add_rewritten(tree, outcome):
                        return None
            root, *_ = nodes = tree.nodes()
            # A key inside a list has a cell for each of the list's items.
            cells = sum(node.slots * len(node.members) for node in nodes)
            self._check_cells(root.slots, cells // max(root.slots, 1))
            table = table_of(tree, root, limits, loads)
        return Decoded(_without_empty_columns(table), failures, self._notices(doubts))

    def _by_layout(self, payloads: Sequence[bytes]) -> Decoded | None:
        if self._known.layout is None:
            self._one_by_one(payloads[:_SAMPLE], self._message)
        self._check_cells(len(payloads), self._known.keys)
        tried = not self._expect_failures
        if tried and (table := self._known.read(payloads)) is not None:
            return Decoded.of(_without_empty_columns(table))
        failures = self._malformed(payloads)
        self._expect_failures = bool(failures)
        if tried and not failures:
            return None
        kept = np.delete(np.arange(len(payloads)), [failure.place for failure in failures])
        table = self._known.read(list(map(payloads.__getitem__, kept.tolist())))
        return None if table is None else Decoded(_without_empty_columns(table), failures)

    def _check_cells(self, records: int, keys: int) -> None:
        if self._max_cells is not None and records > _SAMPLE and records * keys > self._max_cells:
            raise TooManyCells

    def _malformed(self, payloads: Sequence[bytes]) -> list[Failure]:
        """The failures that a quick look finds, unless so many messages are suspect that it would save nothing."""
        suspects = [place for place, payload in enumerate(payloads) if not _is_strict_object(payload)]
        if 4 * len(suspects) > len(payloads):
            return []
        outcomes = ((place, self._object(payloads[place], [])) for place in suspects)
        return [outcome._replace(place=place) for place, outcome in outcomes if isinstance(outcome, Failure)]

    def _one_by_one(self, texts: Sequence[bytes], read: _Reader) -> Decoded:
        self._check_cells(len(texts), _CELLS_A_RECORD)
        limits, doubts = self._limits, list[str]()
        records = [record for text in texts for record in read(text, doubts)]
        if self._max_cells is not None and len(records) > _SAMPLE:
            room = self._max_cells // len(records)
            limits = dataclasses.replace(limits, columns=min(room, limits.columns or room))
        outcomes = list(enumerate(outcome for _, outcome in records))
        failures = [outcome._replace(place=place) for place, outcome in outcomes if isinstance(outcome, Failure)]
        rows = {place: outcome for place, outcome in outcomes if not isinstance(outcome, Failure)}
        try:
            table = rows_to_table(list(rows.values()), limits)
        except LimitError:
            if limits != self._limits:
                raise TooManyCells from None
            detail = f"its keys make more than {limits.columns:,} columns; see --limit columns"
            for place in _past_column_limit(rows, limits.columns or 0):
                failures.append(Failure(place, "too_large", detail, records[place][0]))
                del rows[place]
            return Decoded(rows_to_table(list(rows.values()), limits), sorted(failures), self._notices(doubts))
        if not self._library:
            self._known.learn(list(rows.values()))
        return Decoded(_without_empty_columns(table), failures, self._notices(doubts))

    def _notices(self, doubts: list[str]) -> list[Notice]:
        return [Notice("encoding", f"{self._name}: {doubt}.") for doubt in dict.fromkeys(doubts)]

    def _message(self, payload: bytes, doubts: list[str]) -> list[_Outcome]:
        return [(payload, self._object(payload, doubts))]

    def _object(self, payload: bytes, doubts: list[str]) -> dict[str, Any] | Failure:
        limits = self._limits
        if limits.record_bytes is not None and len(payload) > limits.record_bytes:
            return too_large(0, limits.record_bytes, payload)
        try:
            value, doubt = _parsed(payload, self._encoding)
            deep = limits.nesting is not None and payload.count(b"{") + payload.count(b"[") > limits.nesting
            if deep and _depth(value) > (limits.nesting or 0):
                raise RecursionError
        except RecursionError:
            return Failure(0, "too_large", "the record is nested too deeply; see --limit nesting", payload)
        except ValueError as error:
            cause = f": {error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else ""
            # Read as Windows-1252, a letter of Shift-JIS can end in a backslash.
            hint = "; it is not UTF-8 either, see --encoding" if as_text(payload, self._encoding)[1] else ""
            return Failure(0, "malformed", f"the record is not valid JSON{cause}{hint}", payload)
        if not isinstance(value, dict):
            return Failure(0, "malformed", "the record is JSON but not an object", payload)
        if doubt is not None:
            doubts.append(doubt)
        return value


def _add_rewritten(tree: Tree, record: dict[str, Any]) -> bool:
    """As Python writes it, a record is ASCII and has no key twice."""
    try:
        return tree.add_line(json.dumps(record).encode())
    except RecursionError:
        return False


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
    return list(filter(None, RECORD_LINE.findall(block)))


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


def _paths(row: dict[str, Any], prefix: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    nested = (_paths(value, (*prefix, key)) for key, value in row.items() if isinstance(value, dict))
    return {(*prefix, key) for key in row}.union(*nested)
