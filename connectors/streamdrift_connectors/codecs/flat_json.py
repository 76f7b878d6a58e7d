"""The quickest way to decode messages that are flat objects of a known layout."""

import contextlib
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, starmap
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import astuple

from streamdrift.kernels import ObjectScanner, compiled

_TYPES: dict[pa.DataType, Any] = {
    pa.float64(): float | None,
    pa.int64(): int | None,
    pa.string(): str | None,
    pa.bool_(): bool | None,
    pa.null(): None,
}
# Few enough to stay in the processor's cache, and to let other threads have the interpreter in between.
_CHUNK = 256

Row = tuple[Any, ...]


class FlatReader:
    """Gives the table that Arrow's reader gives for the same layout, through the kernel or else through msgspec."""

    def __init__(self, layout: pa.Schema) -> None:
        self.layout = layout
        self._decode = _row_decoder(layout)
        library = compiled()
        self._scanner = ObjectScanner(library, layout) if library and ObjectScanner.serves(layout) else None

    def read_lines(self, block: bytes, lines: int, most_bytes: int | None = None) -> pa.Table | None:
        """None unless the kernel can read them. Cutting them apart for msgspec would cost what it saves."""
        if self._scanner is None:
            return None
        return self._scanner.read([memoryview(block)[: len(block) - block.endswith(b"\n")]], lines, most_bytes)

    def read(self, payloads: Sequence[bytes], most_bytes: int | None = None) -> pa.Table | None:
        """None if any message has another key or type, is longer than `most_bytes` or is not strict JSON."""
        if self._scanner and (table := self._scanner.read(payloads, len(payloads), most_bytes)):
            return table
        if self._decode is None:
            return None
        columns = _Columns(self.layout.types, len(payloads))
        try:
            for start in range(0, len(payloads), _CHUNK):
                chunk = payloads[start : start + _CHUNK]
                if most_bytes is not None and sum(map(len, chunk)) > most_bytes and max(map(len, chunk)) > most_bytes:
                    return None
                if not columns.stream(self._decode(chunk)):
                    columns.add(list(self._decode(chunk)))
            return pa.table(columns.arrays(), schema=self.layout)
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError):
            return None


def _row_decoder(layout: pa.Schema) -> Callable[[Iterable[bytes]], Iterator[Row]] | None:
    if not len(layout) or not all(kind in _TYPES for kind in layout.types):
        return None
    # Keys can be any text, so the attributes are numbered.
    keys = {f"key{place}": name for place, name in enumerate(layout.names)}
    kinds = zip(keys, layout.types, strict=True)
    fields = [(key, _TYPES[kind], math.nan if kind == pa.float64() else None) for key, kind in kinds]
    try:
        record = msgspec.defstruct("Record", fields, rename=keys, forbid_unknown_fields=True, gc=False)
    except ValueError:
        # msgspec does not take a key that has to be escaped.
        return None
    decode = msgspec.json.Decoder(record).decode
    return lambda payloads: map(astuple, map(decode, payloads))


class _Columns:
    """Rows as columns. `struct` unboxes a row's numbers in one call, several times faster than NumPy or Arrow do."""

    def __init__(self, kinds: Sequence[pa.DataType], rows: int) -> None:
        self._kinds = kinds
        codes = [{pa.float64(): "d", pa.int64(): "q"}.get(kind, "?7x") for kind in kinds]
        # Every value gets eight bytes. "?" takes any object, and so holds the place of one that is not a number.
        self._pack = struct.Struct("".join(codes)).pack
        self._floats = [place for place, code in enumerate(codes) if code == "d"]
        self._integers = [place for place, code in enumerate(codes) if code == "q"]
        self._others: dict[int, list[Any]] = {place: [] for place, code in enumerate(codes) if code == "?7x"}
        self._cells = np.empty((len(kinds), rows), np.int64)
        self._null_integers = np.zeros((len(self._integers), rows), bool)
        self._filled = 0
        self._streaming = not self._others

    def stream(self, rows: Iterator[Row]) -> bool:
        """Add rows of nothing but numbers without holding them, which is quicker. If False, none was added."""
        self._streaming = self._streaming and self._add_packed(rows)
        return self._streaming

    def add(self, rows: list[Row]) -> None:
        for place, column in self._others.items():
            column += map(itemgetter(place), rows)
        if self._add_packed(rows):
            return
        values = np.fromiter(chain.from_iterable(rows), object, len(rows) * len(self._kinds)).reshape(len(rows), -1).T
        span = slice(self._filled, self._filled + len(rows))
        self._cells.view(np.float64)[self._floats, span] = values[self._floats].astype(np.float64)
        self._null_integers[:, span] = nulls = values[self._integers] == None  # noqa: E711 (compares each value)
        self._cells[self._integers, span] = np.where(nulls, 0, values[self._integers]).astype(np.int64)
        self._filled += len(rows)

    def arrays(self) -> list[pa.Array]:
        found = {place: pa.array(column, self._kinds[place]) for place, column in self._others.items()}
        for place, nulls in zip(self._integers, self._null_integers, strict=True):
            found[place] = pa.array(self._cells[place], mask=nulls if nulls.any() else None)
        for place in self._floats:
            # Strict JSON has no NaN, so each one here stands for a null or an absent key.
            column = self._cells[place].view(np.float64)
            nulls = np.isnan(column)
            found[place] = pa.array(column, mask=nulls if nulls.any() else None)
        return [found[place] for place in range(len(self._kinds))]

    def _add_packed(self, rows: Iterable[Row]) -> bool:
        """False if a number is null or too large."""
        with contextlib.suppress(struct.error):
            cells = np.frombuffer(b"".join(starmap(self._pack, rows)), np.int64).reshape(-1, len(self._kinds))
            self._cells[:, self._filled : self._filled + len(cells)] = cells.T
            self._filled += len(cells)
            return True
        return False
