"""The sums of a pane: its counts on the grid and in cells, and its pairs."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.columns import Columns
from streamdrift.kernels.library import Library, packed

# As grid.c and pairs.c have them.
_CUTS, _BLOCK = 63, 32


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


def count_cells(
    library: Library,
    codes: NDArray[np.integer],
    cells: NDArray[np.int64],
    first: int,
    bounds: NDArray[np.intp],
    into: NDArray[np.float64],
) -> None:
    """`panes.grid.count_cells`."""
    stretches, size = len(bounds) - 1, into.shape[1] - 1
    unknown = len(codes) and (codes.min() < first or codes.max() >= first + len(cells))
    if unknown or cells.min() < 0 or cells.max() > size:
        raise ValueError(f"A kernel was given a code that has none of the {size} cells.")
    library.call(
        "count_cells",
        packed(codes, np.int32, len(codes)),
        packed(cells, np.int64, len(cells)),
        first,
        size,
        _within(bounds, len(codes)),
        stretches,
        into,
        _row_step(into, stretches, size + 1),
    )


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
