"""Records after the schema has given them meaning."""

from collections.abc import Mapping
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
    A mask that would be all false is None.
    """

    values: NDArray[Any]
    missing: NDArray[np.bool_] | None = None
    invalid: NDArray[np.bool_] | None = None
    text: pa.Array | None = None

    @property
    def absent(self) -> NDArray[np.bool_] | None:
        if self.missing is None or self.invalid is None:
            return self.invalid if self.missing is None else self.missing
        return self.missing | self.invalid

    def take(self, rows: NDArray[np.intp] | slice) -> "Column":
        def mask(flags: NDArray[np.bool_] | None) -> NDArray[np.bool_] | None:
            return None if flags is None or not (taken := flags[rows]).any() else taken

        return Column(self.values[rows], mask(self.missing), mask(self.invalid), _take(self.text, rows))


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


def _take(array: pa.Array | None, rows: NDArray[np.intp] | slice) -> pa.Array | None:
    if array is None:
        return None
    return array[rows] if isinstance(rows, slice) else array.take(rows)
