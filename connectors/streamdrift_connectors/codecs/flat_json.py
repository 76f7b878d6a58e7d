"""The quickest way to decode messages that are flat objects of a known layout."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import astuple

from streamdrift.kernels import compiled
from streamdrift.kernels.objects import ObjectScanner

_TYPES: dict[pa.DataType, Any] = {
    pa.float64(): float | None,
    pa.int64(): int | None,
    pa.string(): str | None,
    pa.bool_(): bool | None,
    pa.null(): None,
}
# Few enough to stay in the processor's cache, and to let other threads have the interpreter in between.
_CHUNK = 1024


class FlatReader:
    """Gives the table that Arrow's reader gives for the same layout, through the kernel or else through msgspec."""

    def __init__(self, layout: pa.Schema) -> None:
        self.layout = layout
        self._decode = _record_decoder(layout)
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
        if self._decode is None or not payloads or (most_bytes is not None and max(map(len, payloads)) > most_bytes):
            return None
        try:
            chunks = (payloads[start : start + _CHUNK] for start in range(0, len(payloads), _CHUNK))
            rows = [pa.array(list(map(astuple, map(self._decode, chunk))), pa.struct(self.layout)) for chunk in chunks]
            return pa.Table.from_struct_array(pa.concat_arrays(rows))
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError):
            return None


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
