"""The two-sided Kolmogorov-Smirnov test, on each dimension."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import kolmogorov

from streamdrift.twosample.counting import log_choose
from streamdrift.twosample.evidence import Evidence, check_sizes
from streamdrift.twosample.method import Method

_BLOCK_VALUES = 2**20
_EXACT_ROWS = 1000
_EXACT_CELLS = 5_000_000


def ks_test(first: ArrayLike, second: ArrayLike) -> Evidence:
    """Whether two samples, (rows,) or (rows, dimensions), differ in any dimension.

    The statistic is the largest KS distance, and its p-value is multiplied by the number of dimensions that are not
    constant. Assumes independent rows without NaN. Ties make the p-value larger than it need be, never smaller.

    Examples
    --------
    >>> evidence = ks_test([1, 2, 3, 4, 5], [6, 7, 8, 9])
    >>> evidence.statistic, round(evidence.pvalue, 4)
    (1.0, 0.0159)
    """
    a, b = _matrices(first, second)
    distance = float(ks_distances(a, b).max())
    varying = int((np.minimum(a.min(axis=0), b.min(axis=0)) < np.maximum(a.max(axis=0), b.max(axis=0))).sum())
    return Evidence(distance, max(varying, 1) * ks_pvalue(distance, len(a), len(b)), (len(a), len(b)))


def ks_distances(first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """The largest gap between the two distribution functions, for each dimension."""
    a, b = _matrices(first, second)
    n, m = len(a), len(b)
    width = max(1, _BLOCK_VALUES // (n + m))
    gaps = []
    for start in range(0, a.shape[1], width):
        pooled = np.empty((min(width, a.shape[1] - start), n + m), np.result_type(a, b))
        pooled[:, :n], pooled[:, n:] = a[:, start : start + width].T, b[:, start : start + width].T
        # Plain sorts are vectorised, and leave the stable one only two runs to merge.
        pooled[:, :n].sort()
        pooled[:, n:].sort()
        order = pooled.argsort(kind="stable")
        pooled = np.take_along_axis(pooled, order, axis=1)
        if (pooled[:, -1] != pooled[:, -1]).any():
            raise ValueError("The KS test cannot order NaN. Leave those rows out.")
        walk = np.abs(np.where(order[:, :-1] < n, m, -n).cumsum(axis=1))
        gaps.append((walk * (pooled[:, 1:] != pooled[:, :-1])).max(axis=1))
    distances: NDArray[np.float64] = np.concatenate(gaps) / (n * m)
    return distances


@lru_cache(maxsize=4096)
def ks_pvalue(distance: float, n: int, m: int) -> float:
    """The chance of a KS distance this large between samples of `n` and `m` from one continuous distribution.

    Exact for equal sizes, and when the smaller sample has at most 1,000 rows unless the larger is vast. Otherwise it is
    Kolmogorov's limit, which is a little too large.
    """
    n, m = max(n, m), min(n, m)
    gap = round(distance * n * m)
    if gap <= 0:
        return 1.0
    if n == m:
        steps = -(-gap // n)
        reflections = np.arange(1, min(n // steps, 10_000) + 1)
        terms = np.exp(log_choose(2 * n, n - reflections * steps) - log_choose(2 * n, n))
        return min(1.0, 2 * float(terms[::2].sum() - terms[1::2].sum()))
    if m <= _EXACT_ROWS and 2 * gap <= _EXACT_CELLS:
        return _chance_of_leaving(gap, n, m)
    return float(kolmogorov(distance * math.sqrt(n * m / (n + m))))


def _chance_of_leaving(gap: int, n: int, m: int) -> float:
    """The share of lattice paths from (0, 0) to (n, m) that reach a point (i, j) with |i m - j n| >= gap.

    Paths are counted where they first leave that band, so a tiny result is not lost in a difference from 1.
    """
    rows = np.arange(m + 1)
    lows = np.maximum(0, (rows * n - gap) // m + 1).tolist()
    highs = np.minimum(n, (rows * n + gap - 1) // m).tolist()
    exits: list[tuple[NDArray[np.float64], int, int]] = []
    log_paths = np.zeros(highs[0] + 1)
    for j in range(m + 1):
        if highs[j] < n:
            exits.append((log_paths[-1:].copy(), highs[j] + 1, j))
        if j == m:
            break
        if lows[j + 1] > highs[j]:
            return 1.0
        dropped = lows[j + 1] - lows[j]
        exits.append((log_paths[:dropped].copy(), lows[j], j + 1))
        kept = np.logaddexp.accumulate(log_paths[dropped:])
        log_paths = np.concatenate([kept, np.full(highs[j + 1] - highs[j], kept[-1])])
    lengths = [len(paths) for paths, _, _ in exits]
    left_i = n - np.concatenate([np.arange(i, i + len(paths)) for paths, i, _ in exits])
    left_j = m - np.repeat([j for _, _, j in exits], lengths)
    logs = np.concatenate([paths for paths, _, _ in exits]) + log_choose(left_i + left_j, left_j)
    return min(1.0, float(np.exp(logs - log_choose(n + m, m)).sum()))


def _matrices(first: ArrayLike, second: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    a, b = np.asarray(first), np.asarray(second)
    check_sizes(len(a), len(b))
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(f"The rows of the samples have the shapes {a.shape[1:]} and {b.shape[1:]}, which must agree.")
    return a.reshape(len(a), -1), b.reshape(len(b), -1)


METHOD = Method("KS", ks_test, ("numbers", "vectors"), on_streams=True)
