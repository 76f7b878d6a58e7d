"""Records after the schema has given them meaning."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Category codes below zero. Known levels count from 0.
UNSEEN = -1
ABSENT = -2


@dataclass(frozen=True)
class Column:
    """One field's values for the rows of a frame. They may be read-only views of the batch.

    `values` by type: a number is float32 or float64, with NaN where missing or invalid, and may be infinite; a category
    or boolean is int32 codes, UNSEEN for a new level and ABSENT where missing or invalid; a vector is float32 (rows,
    length); an image is (rows, height, width, channels), uint8 or float32 on the scale it came in; both are zero where
    missing or invalid. Text has its length in characters as float32, NaN where missing.

    `text` is set for text, and for a category or number that has unseen or invalid values, whose spelling it keeps.
    `void` marks the records whose list has no element to draw. They have no value, and are neither missing nor invalid.
    A mask that would be all false is None.
    """

    values: NDArray[Any]
    missing: NDArray[np.bool_] | None = None
    invalid: NDArray[np.bool_] | None = None
    text: pa.Array | None = None
    void: NDArray[np.bool_] | None = None

    @property
    def absent(self) -> NDArray[np.bool_] | None:
        return _either(_either(self.missing, self.invalid), self.void)

    def take(self, rows: NDArray[np.intp] | slice) -> "Column":
        values = self.values[rows]
        missing, invalid = _mask(self.missing, rows), _mask(self.invalid, rows)
        return Column(values, missing, invalid, _take(self.text, rows), _mask(self.void, rows))


@dataclass(frozen=True)
class Frame:
    """Accepted records, with a column for every field of the schema. `times` are microseconds since the epoch."""

    columns: Mapping[str, Column]
    partitions: NDArray[np.int32]
    offsets: NDArray[np.int64]
    times: NDArray[np.int64] | None = None
    ids: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.offsets)

    def take(self, rows: NDArray[np.intp] | slice) -> "Frame":
        """The rows at these indices. A slice copies nothing."""
        return Frame(
            {name: column.take(rows) for name, column in self.columns.items()},
            self.partitions[rows],
            self.offsets[rows],
            None if self.times is None else self.times[rows],
            _take(self.ids, rows),
        )


def _either(one: NDArray[np.bool_] | None, other: NDArray[np.bool_] | None) -> NDArray[np.bool_] | None:
    return other if one is None else one if other is None else one | other


def _mask(flags: NDArray[np.bool_] | None, rows: NDArray[np.intp] | slice) -> NDArray[np.bool_] | None:
    return None if flags is None else if_any(flags[rows])


def _take(array: pa.Array | None, rows: NDArray[np.intp] | slice) -> pa.Array | None:
    if array is None:
        return None
    return array[rows] if isinstance(rows, slice) else array.take(rows)


def concat(frames: Iterable[Frame]) -> Frame:
    """Frames of one schema, end to end. There must be at least one."""
    given = list(frames)
    parts = [frame for frame in given if len(frame)] or given[:1]
    if len(parts) == 1:
        return parts[0]
    lengths = [len(frame) for frame in parts]

    def masks(found: list[NDArray[np.bool_] | None]) -> NDArray[np.bool_] | None:
        if all(mask is None for mask in found):
            return None
        return np.concatenate([np.zeros(n, bool) if m is None else m for m, n in zip(found, lengths, strict=True)])

    def texts(found: list[pa.Array | None]) -> pa.Array | None:
        if all(text is None for text in found):
            return None
        filled = [pa.nulls(n, pa.string()) if t is None else t for t, n in zip(found, lengths, strict=True)]
        return pa.concat_arrays(filled)

    def column(name: str) -> Column:
        found = [frame.columns[name] for frame in parts]
        return Column(
            np.concatenate([part.values for part in found]),
            masks([part.missing for part in found]),
            masks([part.invalid for part in found]),
            texts([part.text for part in found]),
            masks([part.void for part in found]),
        )

    times = [frame.times for frame in parts if frame.times is not None]
    return Frame(
        {name: column(name) for name in parts[0].columns},
        np.concatenate([frame.partitions for frame in parts]),
        np.concatenate([frame.offsets for frame in parts]),
        np.concatenate(times) if len(times) == len(parts) else None,
        texts([frame.ids for frame in parts]),
    )


def if_any(mask: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
    return mask if np.count_nonzero(mask) else None
