"""Columns of numbers, as the kernels read them without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import address, packed

# As column.h declares them.
_COLUMN = np.dtype([("values", np.uintp), ("kind", np.int64), ("centre", np.float64)], align=True)
_SINGLE, _SINGLE_AS_DOUBLE, _DOUBLE = range(3)


class Columns:
    """Each of `arrays` less its centre, in single precision. `table` is valid for as long as this object lives.

    A centre is taken off in the column's own precision, or with `in_double` always in double precision.
    """

    def __init__(
        self, arrays: Sequence[NDArray[Any]], centres: Sequence[float], rows: int, *, in_double: bool = False
    ) -> None:
        self.rows = rows
        self._arrays = [
            packed(array, np.float32 if array.dtype == np.float32 else np.float64, rows) for array in arrays
        ]
        single = _SINGLE_AS_DOUBLE if in_double else _SINGLE
        entries = [
            (address(array), _DOUBLE if array.itemsize == 8 else single if centre else _SINGLE, centre)
            for array, centre in zip(self._arrays, centres, strict=True)
        ]
        self.table = np.array(entries, _COLUMN)

    def __len__(self) -> int:
        return len(self._arrays)
