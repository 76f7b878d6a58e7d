"""Lines of flat JSON objects as an Arrow table, with no Python object made for a value."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamdrift.kernels.library import Library

# As objects.c numbers them.
_KINDS = {pa.float64(): 0, pa.int64(): 1, pa.string(): 2, pa.bool_(): 3, pa.null(): 4}
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_MOST_BYTES = 2**31 - 1
_MOST_BYTES_A_KEY = 128
_OVERREAD = bytes(7)


class ObjectScanner:
    """Reads the plainest JSON only: what it accepts, any parser reads alike, and the rest is left to one of them."""

    @staticmethod
    def serves(layout: pa.Schema) -> bool:
        plain = all(field.type in _KINDS and not _NEEDS_ESCAPE.search(field.name) for field in layout)
        return plain and 0 < len(layout) == len(set(layout.names))

    def __init__(self, library: Library, layout: pa.Schema) -> None:
        if not self.serves(layout):
            raise ValueError("A kernel cannot read objects of this layout.")
        self._library, self._layout = library, layout
        names = [f'{name}"'.encode() for name in layout.names]
        order = sorted(range(len(names)), key=names.__getitem__)
        self._keys = np.argsort(order).tolist()
        self._names = np.frombuffer(b"".join(names[place] for place in order) + _OVERREAD, np.uint8)
        self._name_bounds = np.cumsum([0, *(len(names[place]) for place in order)], dtype=np.int64)
        self._kinds = np.array([_KINDS[kind] for kind in layout.types], np.int64)[order]
        self._numeric = self._kinds <= _KINDS[pa.int64()]
        self._string_columns = layout.types.count(pa.string())

    def read(self, pieces: Sequence[bytes | memoryview], rows: int, most_bytes: int | None = None) -> pa.Table | None:
        """None unless the pieces, with a line break after each, make `rows` lines of one object each.

        Also None for a line longer than `most_bytes`, and for a key that is new, repeated, escaped or of another type.
        Long strings, and many numbers of unusual length or size, are left to the parsers that read them faster.
        """
        if self._string_columns and sum(map(len, pieces)) > _MOST_BYTES_A_KEY * rows * len(self._keys):
            return None
        text = b"\n".join([*pieces, _OVERREAD])
        size = len(text) - len(_OVERREAD)
        if not 0 < rows <= size <= _MOST_BYTES:
            return None
        # Columns that are a power of two apart would push each other out of the processor's cache.
        step = (rows + 127) // 128 * 128 + 72
        cells, present = np.zeros((len(self._keys), step), np.int64), np.zeros((len(self._keys), step), np.bool_)
        string_bytes = np.empty(size if self._string_columns else 0, np.uint8)
        string_bounds, found = np.zeros(rows * self._string_columns + 1, np.int32), np.zeros(1, np.int64)
        longest = size if most_bytes is None else min(size, most_bytes)
        self._library.call(
            "read_objects",
            *(np.frombuffer(text, np.uint8), size, rows, longest),
            *(self._names, self._name_bounds, self._kinds, len(self._keys)),
            *(step, cells, present, string_bytes, string_bounds, found),
        )
        if found[0] < 0:
            return None
        strings = pa.StringArray.from_buffers(found[0], pa.py_buffer(string_bounds), pa.py_buffer(string_bytes))
        try:
            strings.validate(full=True)
        except pa.ArrowInvalid:
            return None
        # A view keeps the cells of all keys alive, which no limit on a table's bytes would see.
        in_use = np.count_nonzero(self._numeric & present.any(axis=1)) * rows
        copy, columns = in_use < 0.8 * cells.size, []
        for key, kind in zip(self._keys, self._layout.types, strict=True):
            valid = None if present[key, :rows].all() else pa.py_buffer(np.packbits(present[key], bitorder="little"))
            values = cells[key, :rows].copy() if copy else cells[key, :rows]
            columns.append(_column(kind, rows, [valid, pa.py_buffer(values)], strings))
        return pa.Table.from_arrays(columns, schema=self._layout)


def _column(kind: pa.DataType, rows: int, buffers: list[pa.Buffer | None], strings: pa.Array) -> pa.Array:
    if kind == pa.null():
        return pa.nulls(rows)
    if kind == pa.float64():
        return pa.Array.from_buffers(kind, rows, buffers)
    integers = pa.Array.from_buffers(pa.int64(), rows, buffers)
    return strings.take(integers) if kind == pa.string() else integers.cast(kind)
