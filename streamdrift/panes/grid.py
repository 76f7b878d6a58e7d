"""Cut points for a numeric dimension, and counting on them and in cells."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Closer together in the tails, where a rare value that triples matters.
_LOWER = np.r_[0.0003, 0.001, 0.003, 0.006, 0.01, np.linspace(0.02, 0.5, 25)]
QUANTILES = np.r_[_LOWER, 1 - _LOWER[-2::-1]]
# Each side also has a cut at the edge of the reference, and one far beyond it.
CUTS = len(QUANTILES) + 4
FAR_BELOW, FAR_ABOVE = 0, CUTS - 1

_LARGEST = float(np.finfo(np.float32).max)
# From this many rows on, sorting a pane and finding the cuts in it beats finding each value among the cuts.
_SORT_FROM = 96


def fit_cuts(
    values: NDArray[np.float32], low: float = np.inf, high: float = -np.inf, noise: float = 0.0
) -> NDArray[np.float32]:
    """`CUTS` ascending cuts for a sample of a dimension whose finite values reach at least from `low` to `high`.

    A cut lies midway between two distinct values, so a frequent value has a cell of its own and stays in it when it
    comes back with other rounding. Cuts repeat where there are too few distinct values.

    `noise` is how far another machine's rounding may move a value. No cut goes through a cluster that narrow.
    """
    finite = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if not len(finite):
        return np.array([-_LARGEST, *[0.0] * (CUTS - 2), _LARGEST], np.float32)
    low, high = min(low, finite[0]), max(high, finite[-1])
    rounding = max(1e-5 * max(abs(low), abs(high), 1e-30), noise)
    steps = np.flatnonzero(np.diff(finite)) + 1
    if noise:
        steps = steps[~_in_cluster(finite, (finite[steps - 1] + finite[steps]) / 2, noise)]
    places = np.r_[0, steps, len(finite)]
    candidates = np.r_[low - rounding, (finite[steps - 1] + finite[steps]) / 2, high + rounding]
    wanted = QUANTILES * len(finite)
    above = np.searchsorted(places, wanted)
    nearest = np.where(places[above] - wanted <= wanted - places[above - 1], above, above - 1)
    # A long tail is expected to set new records, so "far" lies further out on its side.
    first, last = np.quantile(finite, [0.01, 0.99])
    far_below = low - max((high - low) / 2, 2 * (first - low), 2 * rounding)
    far_above = high + max((high - low) / 2, 2 * (high - last), 2 * rounding)
    cuts = np.r_[far_below, candidates[0], candidates[nearest], candidates[-1], far_above]
    clipped: NDArray[np.float32] = np.clip(cuts, -_LARGEST, _LARGEST).astype(np.float32)
    return clipped


def _in_cluster(ordered: NDArray[np.float64], points: NDArray[np.float64], width: float) -> NDArray[np.bool_]:
    """Whether several values lie within `width` of each point, and far more densely than they do around it."""
    near, around = (
        np.searchsorted(ordered, points + reach, "right") - np.searchsorted(ordered, points - reach)
        for reach in (width, 30 * width)
    )
    clustered: NDArray[np.bool_] = (near >= 4) & (near >= 0.3 * around)
    return clustered


def count_below(
    values: NDArray[np.float32], cuts: NDArray[np.float32], bounds: NDArray[np.intp]
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
    """Count `values` (dimensions, rows) in each stretch of rows between two `bounds`, and leave them in any order.

    Returns the counts at or below each cut followed by the count of all but NaN, as (stretches, dimensions, CUTS + 1),
    and the smallest and largest values, as (stretches, dimensions).
    """
    stretches, dimensions = len(bounds) - 1, len(values)
    counts = np.empty((stretches, dimensions, CUTS + 1), np.int64)
    edges = np.concatenate([cuts, np.full((dimensions, 1), np.inf, np.float32)], axis=1)
    if values.shape[1] >= _SORT_FROM * stretches:
        for stretch, (start, end) in enumerate(pairwise(bounds.tolist())):
            block = values[:, start:end]
            block.sort(axis=1)
            into = counts[stretch]
            for dimension in range(dimensions):
                into[dimension] = block[dimension].searchsorted(edges[dimension], "right")
        rows, firsts = np.arange(dimensions), bounds[:-1, None]
        return counts, values[rows, firsts], values[rows, firsts + np.maximum(counts[:, :, -1] - 1, 0)]
    first_cell = np.repeat(np.arange(stretches) * (CUTS + 2), np.diff(bounds))
    for dimension in range(dimensions):
        cells = np.bincount(first_cell + edges[dimension].searchsorted(values[dimension]), None, stretches * (CUTS + 2))
        counts[:, dimension] = cells.reshape(stretches, CUTS + 2)[:, :-1].cumsum(axis=1)
    return counts, np.fmin.reduceat(values, bounds[:-1], axis=1).T, np.fmax.reduceat(values, bounds[:-1], axis=1).T


def count_cells(cells: NDArray[np.int64], size: int, bounds: NDArray[np.intp]) -> NDArray[np.intp]:
    """The records of each stretch in each of `size` cells, and then in all of them. The cell `size` is none."""
    rows = np.diff(bounds)
    places = np.repeat(np.arange(len(rows)) * (size + 1), rows) + cells
    counts = np.bincount(places, None, len(rows) * (size + 1)).reshape(len(rows), size + 1)
    counts[:, -1] = rows - counts[:, -1]
    return counts


def count_marked(marks: NDArray[np.bool_], bounds: NDArray[np.intp]) -> NDArray[np.intp]:
    """In each stretch."""
    before = np.flatnonzero(marks).searchsorted(bounds)
    return before[1:] - before[:-1]
