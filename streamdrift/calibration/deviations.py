"""How far a window lies from what was expected of it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.calibration.probes import Kind, Probes

# Counts are whole numbers, and without this a single record of a kind never seen would be overwhelming evidence.
_CONTINUITY = 0.4


class Deviations(NamedTuple):
    """`size` is the difference of log odds for a share, and of means in standard deviations otherwise. `z` is its
    normal score if records were independent, with the reference's own error. `rows` is the sum below the ratio, and
    `effect` is on the scale of a KS distance at the median.
    """

    size: NDArray[np.float64]
    z: NDArray[np.float64]
    rows: NDArray[np.float64]
    effect: NDArray[np.float64]


def running_sums(terms: NDArray[Any]) -> NDArray[np.float64]:
    """Sums of the first 0, 1, 2... panes, so that a window is the difference of two of them."""
    sums = np.zeros((len(terms) + 1, *terms.shape[1:]))
    np.cumsum(terms, axis=0, out=sums[1:])
    return sums


def deviations(probes: Probes, sums: NDArray[np.float64], *, own_error: bool = True) -> Deviations:
    """From the sums over windows (..., 3, probes): above the ratio, below it, and what was expected above."""
    above, below, expected = sums[..., 0, :], sums[..., 1, :], sums[..., 2, :]
    rows = np.maximum(below, 1e-9)
    information = rows / (1 + rows / probes.rows) if own_error else rows
    size = np.where(below > 0.5, above - expected, 0) / (rows * np.sqrt(probes.variance))
    # As in Bernstein's inequality: a few extreme records of a skewed score are less telling than their mean suggests.
    z = size * np.sqrt(information / (1 + probes.skew / 3 * np.abs(size)))
    effect = np.abs(size) * 0.4
    shares = probes.shares
    continuity = np.where(probes.kind[shares] <= Kind.GAP, _CONTINUITY, 0)
    n = rows[..., shares]
    least = n * probes.floor[shares]
    k, e = np.clip(above[..., shares], 0, n), np.clip(expected[..., shares], least, n - least)
    size[..., shares], deviance, effect[..., shares] = _shares(k, e, n, continuity)
    z[..., shares] = np.copysign(np.sqrt(deviance * information[..., shares] / n), size[..., shares])
    for pool in probes.pools.tolist():
        members, freedom = slice(pool - probes.members[pool], pool), probes.variance[pool]
        # Wilson and Hilferty's cube root makes a chi-squared statistic normal.
        ratio = (z[..., members] ** 2).mean(axis=-1)
        size[..., pool] = np.maximum(np.cbrt(ratio) - 1 + 2 / (9 * freedom), 0)
        z[..., pool] = size[..., pool] * np.sqrt(4.5 * freedom)
        effect[..., pool] = 0.4 * np.sqrt(np.maximum(ratio - 1, 0) * freedom / information[..., pool])
    return Deviations(size, z, below, effect)


def _shares(
    k: NDArray[np.float64], e: NDArray[np.float64], n: NDArray[np.float64], continuity: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """The log odds ratio, binomial deviance and effect of `k` in `n` where `e` were expected."""
    log_odds = np.log((k + 0.5) * (n - e + 0.5) / ((e + 0.5) * (n - k + 0.5)))
    gap = k - e
    # Cohen's h, near enough: it lets a rare share count for more than its difference alone would.
    effect = np.abs(gap) / np.sqrt((k + e) * (2 * n - k - e))
    gap -= np.clip(gap, -continuity, continuity)
    some, others = e + gap, n - e - gap
    deviance = some * np.log(some / e + 1e-300) + others * np.log(np.abs(others) / (n - e) + 1e-300)
    return log_odds, 2 * np.maximum(deviance, 0), effect


def damped(found: Deviations, wander: NDArray[np.float32], usual_rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """`z` once the probe's own wander, a variance on the scale of `size`, is added to the noise of sampling.

    The reference cannot tell wander in time, which more rows do not cure, from records that come in clusters, which
    fewer rows make worse. So the wander is kept as it is for a window with more rows than usual, and raised otherwise.
    """
    spread = wander * np.maximum(usual_rows / np.maximum(found.rows, 1), 1)
    z: NDArray[np.float64] = found.z / np.sqrt(1 + spread * found.z**2 / (found.size**2 + 1e-300))
    return z
