"""Sums that follow the correlation of each pair of numeric columns."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Columns are paired within blocks of neighbours, so that the cost grows in step with their number.
BLOCK = 32
_WINSORISED = 0.025
_PRODUCTS_UP_TO = 2000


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
            if len(finite := column[np.isfinite(column)]) >= 30:
                limits[:, dimension] = np.quantile(finite.astype(np.float64), [_WINSORISED, 1 - _WINSORISED])
        with np.errstate(over="ignore"):
            reach = limits[1] - limits[0]
        dimensions = np.flatnonzero((reach > 1e-30) & np.isfinite(reach))
        low, high = limits[:, dimensions, None]
        clipped = np.clip(values[dimensions], low, high).astype(np.float64)
        mean, deviation = np.nanmean(clipped, axis=1, keepdims=True), np.nanstd(clipped, axis=1, keepdims=True)
        scores = ((clipped - mean) / deviation).astype(np.float32)
        correlation, variance = [], []
        for first, second in zip(*_indices(len(dimensions)), strict=True):
            both, squares = scores[first] * scores[second], (scores[first] ** 2 + scores[second] ** 2) / 2
            if not (present := ~np.isnan(both)).all():
                both, squares = both[present], squares[present]
            correlation.append(both.sum() / max(squares.sum(), 1e-9))
            variance.append(np.var(both - correlation[-1] * squares) if len(both) >= 30 else 1.0)
        mean, scale = mean.astype(np.float32), (1 / deviation).astype(np.float32)
        # Two copies of one column leave only rounding, which must not count as a change.
        return cls(dimensions, low, high, mean, scale, np.array(correlation, float), np.maximum(variance, 1e-4))

    @cached_property
    def indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The two places in `dimensions` of every pair."""
        return _indices(len(self.dimensions))

    def __len__(self) -> int:
        return len(self.correlation)

    def count(self, values: NDArray[np.float32], bounds: NDArray[np.intp]) -> NDArray[np.float64]:
        """For each stretch between two `bounds`, every pair's sum and then its number of complete rows."""
        sums = np.zeros((len(bounds) - 1, 2, len(self)))
        done = 0
        for start in range(0, len(self.dimensions) - 1, BLOCK):
            block = slice(start, start + BLOCK)
            scores = values[self.dimensions[block]]
            np.minimum(np.maximum(scores, self.low[block], out=scores), self.high[block], out=scores)
            scores -= self.mean[block]
            scores *= self.scale[block]
            first, second = np.triu_indices(len(scores), 1)
            pairs = slice(done, done := done + len(first))
            by_row = len(first) * scores.shape[1] <= _PRODUCTS_UP_TO * len(sums)
            add = _add_by_row if by_row else _add_by_matrix
            add(scores, first, second, self.correlation[pairs] / 2, bounds, sums[:, :, pairs])
        return sums.reshape(len(sums), -1)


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
    bounds: NDArray[np.intp],
    sums: NDArray[np.float64],
) -> None:
    for stretch, (start, end) in enumerate(pairwise(bounds.tolist())):
        block = scores[:, start:end]
        products = block @ block.T
        squares = products.diagonal()
        if np.isnan(squares).any():
            present = (~np.isnan(block)).astype(np.float32)
            block = np.nan_to_num(block)
            products, shared = block @ block.T, (block * block) @ present.T
            both = shared[first, second] + shared[second, first]
            sums[stretch, 1] = (present @ present.T)[first, second]
        else:
            both = squares[first] + squares[second]
            sums[stretch, 1] = end - start
        sums[stretch, 0] = products[first, second] - half * both
