"""The sums of a pane: its counts on the grid and in cells, and its pairs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.columns import Columns
from streamdrift.kernels.library import Library, address, packed

# As grid.c and pairs.c have them.
_CUTS, _BLOCK = 63, 32
_CODED = np.dtype(
    [("codes", np.uintp), ("cells", np.uintp), *((name, np.int64) for name in ("levels", "size", "at"))], align=True
)


def count_grid(
    library: Library, columns: Columns, cuts: NDArray[np.float32], bounds: NDArray[np.intp], into: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`panes.grid.count_below`, with the counts written `into` (stretches, dimensions times CUTS + 1)."""
    dimensions, stretches = len(columns), len(bounds) - 1
    low, high = np.empty((2, stretches, dimensions), np.float32)
    library.call(
        "count_grid",
        columns.table,
        dimensions,
        packed(cuts, np.float32, dimensions, _CUTS),
        _within(bounds, columns.rows),
        stretches,
        into,
        _row_step(into, stretches, dimensions * (_CUTS + 1)),
        low,
        high,
    )
    return low, high


class CellCounter:
    """`panes.grid.count_cells` for several columns of codes, whose counts go to the places `at` of a pane's sums."""

    def __init__(self, cells: Sequence[NDArray[np.int64]], sizes: Sequence[int], at: Sequence[int], first: int) -> None:
        self._cells, self._first = [packed(each, np.int64, len(each)) for each in cells], first
        self._columns = list(zip(map(len, self._cells), sizes, at, strict=True))
        self._width = max((place + size + 1 for _, size, place in self._columns), default=0)
        if any(((each < 0) | (each > size)).any() for each, size in zip(self._cells, sizes, strict=True)):
            raise ValueError("A kernel was given a cell that its column does not have.")

    def __call__(
        self,
        library: Library,
        codes: Sequence[NDArray[np.integer]],
        bounds: NDArray[np.intp],
        sums: NDArray[np.float64],
    ) -> None:
        rows, stretches = len(codes[0]), len(bounds) - 1
        held = [packed(each, np.int32, rows) for each in codes]
        entries = zip(held, self._cells, self._columns, strict=True)
        table = np.array([(address(each), address(cells), *rest) for each, cells, rest in entries], _CODED)
        step = _row_step(sums[:, : self._width], stretches, self._width)
        library.call("count_cells", table, len(table), self._first, _within(bounds, rows), stretches, sums, step)


def add_pairs(
    library: Library,
    columns: Columns,
    chosen: NDArray[np.int64],
    limits: NDArray[np.float32],
    correlation: NDArray[np.float64],
    bounds: NDArray[np.intp],
    into: NDArray[np.float64],
) -> None:
    """Add `panes.pairs.Pairs.count` of the `chosen` columns. `limits` has the low, high, mean and scale of each."""
    blocks, rest = divmod(len(chosen), _BLOCK)
    pairs, stretches = (blocks * _BLOCK * (_BLOCK - 1) + rest * (rest - 1)) // 2, len(bounds) - 1
    library.call(
        "add_pairs",
        columns.table[chosen],
        len(chosen),
        packed(limits, np.float32, len(chosen), 4),
        packed(correlation, np.float64, pairs),
        pairs,
        _within(bounds, columns.rows),
        stretches,
        into,
        _row_step(into, stretches, 2 * pairs),
    )


def _within(bounds: NDArray[np.intp], rows: int) -> NDArray[np.int64]:
    if bounds.min() < 0 or bounds.max() > rows:
        raise ValueError(f"A kernel was asked for rows outside the {rows} that it was given.")
    return packed(bounds, np.int64, len(bounds))


def _row_step(sums: NDArray[np.float64], rows: int, width: int) -> int:
    """How many numbers apart the rows are. They may be part of wider ones."""
    unbroken = sums.size <= rows or sums.strides[1] == 8
    if sums.shape != (rows, width) or sums.dtype != np.float64 or not (unbroken and sums.flags.behaved):
        raise ValueError(f"A kernel cannot write {rows} rows of {width} doubles to an array of shape {sums.shape}.")
    return sums.strides[0] // 8
