"""The law of the counts when a pooled sample is split at random, exactly and by simulation."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln

# Simulation cannot resolve p-values below this, so there a bound takes over.
_FAR = 1e-4
_ROUNDS = (200, 1800, 8000)
_ENOUGH_HITS = 40


def log_choose(n: ArrayLike, k: ArrayLike) -> NDArray[np.float64]:
    n, k = np.asarray(n, np.float64), np.asarray(k, np.float64)
    logs: NDArray[np.float64] = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return logs


def hypergeometric(marked: int, n: int, m: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """How many of `marked` rows can fall among the last `m` of `n + m`, and the probability of each count."""
    # By Hoeffding's inequality, counts further from the mean than this have probabilities that underflow.
    mean, reach = marked * m / (n + m), 20 * math.sqrt(min(marked, n, m)) + 1
    counts = np.arange(max(0, marked - n, int(mean - reach)), min(marked, m, int(mean + reach)) + 1)
    return counts, np.exp(log_choose(m, counts) + log_choose(n, marked - counts) - log_choose(n + m, marked))


def monte_carlo_pvalue(
    statistic: Callable[[NDArray[np.int64]], NDArray[np.float64]],
    totals: NDArray[np.int64],
    second: NDArray[np.int64],
    bound: float,
    seed: int,
) -> float:
    """The chance that a random split of `totals` gives a `statistic` as large as the counts in `second` do.

    `bound` is another valid p-value, which answers where it is tiny. The simulated one pays for that second chance
    with `_FAR` of the level. Simulation stops at a fixed number of hits (Besag and Clifford, 1991).
    """
    if bound <= _FAR:
        return bound
    rng = np.random.default_rng(seed)
    observed = statistic(second[None])[0] * (1 - 1e-9)
    hits = np.zeros(0, np.bool_)
    for draws in _ROUNDS:
        splits = rng.multivariate_hypergeometric(totals, int(second.sum()), draws)
        hits = np.concatenate([hits, statistic(splits) >= observed])
        if hits.sum() >= _ENOUGH_HITS:
            return _ENOUGH_HITS / (int(np.flatnonzero(hits)[_ENOUGH_HITS - 1]) + 1) + _FAR
    return (int(hits.sum()) + 1) / (len(hits) + 1) + _FAR
