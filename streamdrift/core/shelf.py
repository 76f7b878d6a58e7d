"""Values that are put away in a temporary file, so that they take no memory until they are wanted."""

import contextlib
import io
import pickle
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

Key = TypeVar("Key")
Value = TypeVar("Value")

# So much stays in memory, and a small job needs no file.
HELD_BYTES = 4 * 2**20


class _Place(NamedTuple):
    file: Any
    start: int
    sizes: list[int]


class Shelf(MutableMapping[Key, Value]):
    """A mapping that keeps a copy of each value, and gives out a new copy each time. It is for one thread.

    The file has no name, and goes with the shelf. Only what this process has put there is ever unpickled. Where no
    file can be written, as on a full or read-only disk, the values stay in memory.
    """

    def __init__(self) -> None:
        self._places: dict[Key, _Place] = {}
        self._file: io.FileIO | None = None
        self._held = self._end = 0
        # The starts of unused room in the file. Room comes in powers of two, so that one value's fits another.
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __getitem__(self, key: Key) -> Value:
        file, start, sizes = self._places[key]
        file.seek(start)
        head, *buffers = pieces = [np.empty(size, np.uint8).data for size in sizes]
        for rest in pieces:
            while len(rest) and (done := file.readinto(rest)):
                rest = rest[done:]
        value: Value = pickle.loads(head, buffers=buffers)
        return value

    def __setitem__(self, key: Key, value: Value) -> None:
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        pieces = [memoryview(head), *(buffer.raw() for buffer in buffers)]
        sizes = [len(piece) for piece in pieces]
        if key in self._places:
            del self[key]
        if self._held + sum(sizes) > HELD_BYTES:
            with contextlib.suppress(OSError):
                self._places[key] = self._write(pieces, sizes)
                return
        self._places[key] = _Place(io.BytesIO(b"".join(pieces)), 0, sizes)
        self._held += sum(sizes)

    def __delitem__(self, key: Key) -> None:
        file, start, sizes = self._places.pop(key)
        if file is self._file:
            self._free[_room(sizes)].append(start)
        else:
            self._held -= sum(sizes)

    def _write(self, pieces: list[memoryview], sizes: list[int]) -> _Place:
        if self._file is None:
            # A buffer would report a full disk only later, when the value is gone.
            self._file = tempfile.TemporaryFile(prefix="streamdrift-", buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        if not (free := self._free[_room(sizes)]):
            free.append(self._end)
            self._end += _room(sizes)
        self._file.seek(free[-1])
        for rest in pieces:
            while len(rest):
                rest = rest[self._file.write(rest) :]
        return _Place(self._file, free.pop(), sizes)


def _room(sizes: list[int]) -> int:
    return 1 << sum(sizes).bit_length()
