"""The permutation test of two means, by a saddlepoint in place of simulation."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, ndtr

from streamdrift.twosample.evidence import Evidence, check_sizes


def mean_test(first: ArrayLike, second: ArrayLike) -> Evidence:
    """Whether the means differ, in either direction, by more than in random splits of the pooled values.

    Skovgaard's double saddlepoint (1987) keeps a small relative error far into the tail, also for skewed values, where
    the normal law does not. Assumes independent, finite values. The statistic is the second mean less the first.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> mean_test(rng.exponential(1, 500), rng.exponential(2, 100)).pvalue < 1e-3
    True
    """
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    n, m = check_sizes(len(a), len(b))
    difference = float(b.mean() - a.mean())
    values = np.concatenate([a, b])
    if values.min() == values.max():
        return Evidence(0.0, 1.0, (n, m))
    values = math.copysign(1, difference) * (values - values.mean()) / values.std()
    # A continuity correction of half the largest step, since a few large values make the sum move in jumps.
    total = float(values[n:].sum() - np.ptp(values) / 2)
    if total < 0.1 * math.sqrt(n * m / (n + m)):
        return Evidence(difference, 1.0, (n, m))
    return Evidence(difference, 2 * _upper_tail(values, m, total), (n, m))


def _upper_tail(values: NDArray[np.float64], m: int, total: float) -> float:
    design, goal = np.stack([np.ones_like(values), values]), np.array([m, total])

    def objective(tilt: NDArray[np.float64]) -> float:
        return float(np.logaddexp(0, tilt @ design).sum() - tilt @ goal)

    share = m / len(values)
    tilt = np.array([math.log(share / (1 - share)), 0.0])
    start = current = objective(tilt)
    for _ in range(100):
        chances = expit(tilt @ design)
        curvature = (design * (chances * (1 - chances))) @ design.T
        slope = design @ chances - goal
        step = np.linalg.lstsq(curvature, slope)[0]
        if step @ slope < 1e-8:
            break
        while (lowered := objective(tilt - step)) > current:
            step /= 2
        tilt, current = tilt - step, lowered
    root = math.sqrt(2 * (start - current))
    score = tilt[1] * math.sqrt(max(np.linalg.det(curvature), 1e-300) / (m * (1 - share)))
    return float(ndtr(-(root + math.log(score / root) / root)))
