"""Sums that follow the correlation of each pair of numeric columns."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Columns are paired within blocks of neighbours, so that the cost grows in step with their number.
BLOCK = 32
_WINSORISED = 0.025
_PRODUCTS_UP_TO = 4000
_CACHED_ROWS = 8192


@dataclass(frozen=True)
class Pairs:
    """For standard scores a and b with correlation r in the reference, each row adds ab - r (a² + b²) / 2.

    That is the influence function of the correlation: its mean is zero while r holds, even if both columns swell
    together, and its variance is small when r is near 1. Values are clipped to `low` and `high` first.
    """

    dimensions: NDArray[np.int64]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    mean: NDArray[np.float32]
    scale: NDArray[np.float32]
    correlation: NDArray[np.float64]
    variance: NDArray[np.float64]

    @classmethod
    def fit(cls, values: NDArray[np.float32]) -> "Pairs":
        """From a sample (dimensions, rows). A column that is nearly always one value or missing is left out."""
        limits = np.zeros((2, len(values)), np.float32)
        for dimension, column in enumerate(values):
            if len(finite := np.sort(column[np.isfinite(column)])) >= 30:
                limits[:, dimension] = np.quantile(finite.astype(np.float64), [_WINSORISED, 1 - _WINSORISED])
        with np.errstate(over="ignore"):
            reach = limits[1] - limits[0]
        dimensions = np.flatnonzero((reach > 1e-30) & np.isfinite(reach))
        low, high = limits[:, dimensions, None]
        mean, scale = np.empty((2, len(dimensions), 1), np.float32)
        correlation, variance = [], []
        for start in range(0, len(dimensions), BLOCK):
            block = slice(start, start + BLOCK)
            clipped = np.clip(values[dimensions[block]], low[block], high[block]).astype(np.float64)
            centre, deviation = np.nanmean(clipped, axis=1, keepdims=True), np.nanstd(clipped, axis=1, keepdims=True)
            scores = ((clipped - centre) / deviation).astype(np.float32)
            mean[block], scale[block], squared = centre, 1 / deviation, scores**2
            for first, second in zip(*_triangle(len(scores)), strict=True):
                both, squares = scores[first] * scores[second], (squared[first] + squared[second]) / 2
                if not (present := ~np.isnan(both)).all():
                    both, squares = both[present], squares[present]
                correlation.append(both.sum() / max(squares.sum(), 1e-9))
                variance.append(np.var(both - correlation[-1] * squares) if len(both) >= 30 else 1.0)
        # Two copies of one column leave only rounding, which must not count as a change.
        return cls(dimensions, low, high, mean, scale, np.array(correlation, float), np.maximum(variance, 1e-4))

    @cached_property
    def indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The two places in `dimensions` of every pair."""
        return _indices(len(self.dimensions))

    @cached_property
    def limits(self) -> NDArray[np.float32]:
        """The low, high, mean and scale of each column."""
        return np.hstack([self.low, self.high, self.mean, self.scale])

    def __len__(self) -> int:
        return len(self.correlation)

    def count(self, values: NDArray[np.float32], bounds: NDArray[np.intp]) -> NDArray[np.float64]:
        """For each stretch between two `bounds`, every pair's sum and then its number of complete rows."""
        sums = np.zeros((len(bounds) - 1, 2, len(self)))
        done = 0
        for start in range(0, len(self.dimensions) - 1, BLOCK):
            block = slice(start, start + BLOCK)
            first, second = _triangle(len(self.dimensions[block]))
            pairs = slice(done, done := done + len(first))
            half = self.correlation[pairs] / 2
            if len(first) * values.shape[1] <= _PRODUCTS_UP_TO * len(sums):
                _add_by_row(self._scores(values, block), first, second, half, bounds, sums[:, :, pairs])
                continue
            for stretch, (begin, end) in enumerate(pairwise(bounds.tolist())):
                for piece in range(begin, end, _CACHED_ROWS):
                    scores = self._scores(values[:, piece : min(piece + _CACHED_ROWS, end)], block)
                    _add_by_matrix(scores, first, second, half, sums[stretch, :, pairs])
        return sums.reshape(len(sums), -1)

    def _scores(self, values: NDArray[np.float32], block: slice) -> NDArray[np.float32]:
        chosen = self.dimensions[block]
        unbroken = chosen[-1] - chosen[0] == len(chosen) - 1
        scores = np.maximum(values[slice(chosen[0], chosen[-1] + 1) if unbroken else chosen], self.low[block])
        np.minimum(scores, self.high[block], out=scores)
        scores -= self.mean[block]
        scores *= self.scale[block]
        return scores


@cache
def _triangle(columns: int) -> tuple[NDArray[np.intp], ...]:
    return np.triu_indices(columns, 1)


def _indices(columns: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    blocks = [np.add(np.triu_indices(min(BLOCK, columns - start), 1), start) for start in range(0, columns, BLOCK)]
    first, second = np.concatenate([np.zeros((2, 0), np.intp), *blocks], axis=1)
    return first, second


def _add_by_row(
    scores: NDArray[np.float32],
    first: NDArray[np.intp],
    second: NDArray[np.intp],
    half: NDArray[np.float64],
    bounds: NDArray[np.intp],
    sums: NDArray[np.float64],
) -> None:
    for pair, (a, b) in enumerate(zip(first, second, strict=True)):
        terms = scores[a] * scores[b] - half[pair] * (scores[a] ** 2 + scores[b] ** 2)
        present = ~np.isnan(terms)
        sums[:, 0, pair] = np.add.reduceat(np.where(present, terms, 0), bounds[:-1])
        sums[:, 1, pair] = np.add.reduceat(present, bounds[:-1], dtype=np.int64)


def _add_by_matrix(
    scores: NDArray[np.float32],
    first: NDArray[np.intp],
    second: NDArray[np.intp],
    half: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None:
    products = scores @ scores.T
    squares = products.diagonal()
    if np.isnan(squares).any():
        present = (~np.isnan(scores)).astype(np.float32)
        scores = np.where(present, scores, np.float32(0))
        products, shared = scores @ scores.T, (scores * scores) @ present.T
        both = shared[first, second] + shared[second, first]
        sums[1] += (present @ present.T)[first, second]
    else:
        both = squares[first] + squares[second]
        sums[1] += scores.shape[1]
    sums[0] += products[first, second] - half * both
