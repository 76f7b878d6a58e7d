"""Fitting the tails of each probe to the reference's own scores and peaks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.tails import Tails

# Peaks are the highest tenth of the maxima of blocks, as in DuMouchel's (1983) rule, and 3 to 12 of them. A block is at
# least half a window, so peaks with two blocks between them share no pane.
_BLOCKS, _BLOCKS_PER_PEAK, _FEWEST_PEAKS, _MOST_PEAKS = 128, 10, 3, 12
# The fewest with which Student's law has a variance.
_FEWEST_FREEDOM = 3.0
# The mean excess of z² over a high level, for a normal score: 1.75 over z = 2, and 1.85 over z = 3.
_NORMAL_EXCESS = 1.8


class Peaks(NamedTuple):
    """Each probe's two highest scores downward and then upward, as (4, probes), and their surprisal if left out."""

    place: NDArray[np.intp]
    surprise: NDArray[np.float64]


def fit_tails(
    plain: NDArray[np.floating],
    adjusted: NDArray[np.float32],
    window: int,
    stride: int,
    prior: tuple[NDArray[np.float64], NDArray[np.floating]],
    skew: NDArray[np.float64],
) -> tuple[Tails, Peaks]:
    """From the reference's scores (windows, probes), taken every `stride` looks in windows of `window` panes.

    Student's law is a moderated t (Smyth 2004), whose `prior` is a variance and its degrees of freedom.
    """
    count, width = adjusted.shape
    # Each look beyond a threshold counts as a crossing. That is cautious, and the family's tail gives some of it back.
    columns, cluster_size = np.arange(width), np.ones(width)
    squares = np.zeros((count + 1, width))
    np.cumsum(adjusted**2, axis=0, out=squares[1:])
    # A mean square has as many degrees of freedom as values, over the sum of their squared autocorrelations (Bayley and
    # Hammersley 1946). Those of a moving sum form a triangle, whose squares add up to two thirds of its length.
    freedom = count / max(2 / 3 * window / stride, 1) - 1
    block = max(-(-window // (2 * stride)), -(-count // _BLOCKS))
    used = min(_MOST_PEAKS, count // block // _BLOCKS_PER_PEAK)
    used, reach = used if used >= _FEWEST_PEAKS else 0, max(window // stride, block)

    def student(variance: NDArray[np.float64], own_freedom: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        total = np.maximum(own_freedom, 1) + prior[1]
        return np.sqrt(variance + (prior[0] - variance) * prior[1] / total), np.maximum(total, _FEWEST_FREEDOM)

    sides, places, surprises, variance = [], [], [], squares[-1] / count
    for sign in (-1, 1):
        height, place = _declustered(sign * adjusted, block, used + 2)
        sides.append(_lomax(height[: used + 1] ** 2, variance, count * stride))
        for rank in range(2):
            # A peak is left out together with the windows that overlap it.
            start, end = np.maximum(place[rank] - reach, 0), np.minimum(place[rank] + reach + 1, count)
            rest = np.maximum(count - (end - start), 1)
            others = (squares[-1] - squares[end, columns] + squares[start, columns]).clip(0) / rest
            lomax = _lomax(np.delete(height, rank, axis=0) ** 2, others, count * stride)
            without = Tails(cluster_size, *student(others, freedom * rest / count), skew, *lomax)
            surprise = without.surprisal(sign * plain[place[rank], columns], height[rank])
            surprises.append(np.where((height[rank] > 0) & (2 * rest > count), surprise, -np.inf))
            places.append(place[rank])
    tails = Tails(cluster_size, *student(variance, freedom), skew, *map(np.stack, zip(*sides, strict=True)))
    return tails, Peaks(np.stack(places), np.stack(surprises))


def _declustered(scores: NDArray[np.float32], block: int, count: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The heights, from 0, and places of each column's `count` highest peaks, with two blocks between any two."""
    rows, width = scores.shape
    blocks = np.pad(scores, ((0, -rows % block), (0, 0))).reshape(-1, block, width)
    highest = blocks.max(axis=1).clip(0)
    heights, places, columns = np.zeros((count, width)), np.zeros((count, width), np.intp), np.arange(width)
    for rank in range(count):
        best = highest.argmax(axis=0)
        heights[rank] = highest[best, columns]
        places[rank] = np.minimum(best * block + blocks[best, :, columns].argmax(axis=1), rows - 1)
        highest[np.clip(best + np.arange(-2, 3)[:, None], 0, len(highest) - 1), columns] = 0
    return heights, places


def _lomax(squares: NDArray[np.float64], variance: NDArray[np.float64], looks: int) -> tuple[NDArray[Any], ...]:
    """The rate, threshold, shape and spread for squared peaks in falling order. With only one, the rate is zero.

    Lomax's is the law of the next excess, if excesses are exponential and their rate has a gamma prior. The prior is
    that of a normal score. It is worth a full set of peaks, and fades to none as the mean excess doubles.
    """
    count, ones = len(squares) - 1, np.ones(len(variance))
    if not count:
        return 0 * ones, 0 * ones, ones, ones
    mean, normal = (squares[:-1] - squares[-1]).mean(axis=0) + 1e-9, _NORMAL_EXCESS * variance + 1e-9
    prior = _MOST_PEAKS * np.clip(2 - mean / normal, 0, 1)
    return count / looks * ones, squares[-1], count + prior, count * mean + prior * normal
