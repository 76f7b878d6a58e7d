"""Fitting the tails of each probe to the reference's own scores and peaks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.tails import Tails

_PEAKS = 12
_STRETCHES = 128
_FEWEST_FREEDOM = 3.0
# The mean excess of z² over a high level, for a normal score.
_NORMAL_EXCESS = 1.8
_NORMAL_PEAKS = 12.0
# With this skew, Bernstein's bound follows the tail of a squared normal variable.
_SQUARE_SKEW = 2.0


class Peaks(NamedTuple):
    """Each probe's highest scores, as (peaks, probes): where they were, and how surprising if left out."""

    place: NDArray[np.intp]
    surprise: NDArray[np.float64]


def fit_tails(
    plain: NDArray[np.floating],
    damped: NDArray[np.float32],
    window: int,
    stride: int,
    lent_variance: NDArray[np.float64],
    lent_freedom: NDArray[np.float64],
    skew: NDArray[np.float64],
) -> tuple[Tails, Peaks]:
    """From the reference's scores (windows, probes), taken every `stride` looks in windows of `window` panes."""

    def student(own: NDArray[np.float64], worth: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        total = np.maximum(worth, 1) + lent_freedom
        return np.sqrt(own + (lent_variance - own) * lent_freedom / total), np.maximum(total, _FEWEST_FREEDOM)

    count, width = damped.shape
    squares = np.zeros((count + 1, width))
    np.cumsum(damped**2, axis=0, out=squares[1:])
    variance = squares[-1] / count
    freedom = _independent_windows(damped, window / stride) - 1
    length = max(-(-window // (2 * stride)), -(-count // _STRETCHES))
    used = min(_PEAKS, count // length // 10)
    used = used if used >= 3 else 0
    # Overlapping windows cross together, for up to a window's length. Less than that is allowed for, so that a score
    # with a long memory gets less of the budget: its false incidents last longer, and the reference knows it less well.
    memory = np.maximum(window / (count * stride + window), 1 / (freedom + 1))
    looks = window**0.75 / np.clip(48 * memory, 1, 8)
    # A peak is left out together with all that is correlated with it.
    reach = np.maximum(np.minimum(count / (freedom + 1), count / 8), max(window // stride, length)).astype(np.intp)
    sides, places, surprises = [], [], []
    for sign in (-1, 1):
        height, place = _peaks(sign * damped, length, max(used + 2, 2))
        sides.append(_lomax(height[: used + 1] ** 2, variance, count * stride))
        for rank in range(2):
            start, end = np.maximum(place[rank] - reach, 0), np.minimum(place[rank] + reach + 1, count)
            rest = np.maximum(count - (end - start), 1)
            columns = np.arange(width)
            others = (squares[-1] - squares[end, columns] + squares[start, columns]).clip(0) / rest
            lomax = _lomax(np.delete(height, rank, axis=0)[: used + 1] ** 2, others, count * stride)
            without = Tails(looks, *student(others, freedom * rest / count), skew, *lomax)
            surprise = without.surprisal(sign * plain[place[rank], columns], height[rank])
            surprises.append(np.where((height[rank] > 0) & (2 * rest > count), surprise, -np.inf))
            places.append(place[rank])
    tails = Tails(looks, *student(variance, freedom), skew, *map(np.stack, zip(*sides, strict=True)))
    return tails, Peaks(np.stack(places), np.stack(surprises))


def squares_skew(effects: NDArray[np.float64], persistence: NDArray[np.float64]) -> NDArray[np.float64]:
    """The skew of a probe that adds up squares or products, from its design effect in a window.

    When a column's level wanders, such a probe wanders as its square does, with a long tail that few references show.
    `persistence` is the part of the wander's variance that the window has not averaged away.
    """
    skew: NDArray[np.float64] = _SQUARE_SKEW * np.sqrt(np.clip(1 - 1 / (effects + 1e-9), 0, 1) * persistence)
    return skew


def _independent_windows(scores: NDArray[np.float32], overlap: float) -> NDArray[np.float64]:
    """Satterthwaite's degrees of freedom for a mean square: the count over the sum of squared autocorrelations."""
    count = len(scores)
    total = np.einsum("ij,ij->j", scores, scores) + 1e-30
    lags = np.unique(np.geomspace(1, max(count // 4, 1), 20).astype(int))
    squared, going, previous, last = np.zeros(scores.shape[1]), np.ones(scores.shape[1], np.bool_), 0, np.ones(1)
    for lag in lags[lags < count].tolist():
        correlation = np.einsum("ij,ij->j", scores[lag:], scores[:-lag]) / total * count / (count - lag)
        going &= correlation > 0
        now = np.where(going, correlation**2, 0)
        squared += now + (lag - previous - 1) * (now + last) / 2
        previous, last = lag, now
    freedom: NDArray[np.float64] = count / np.maximum(1 + 2 * squared, 2 * overlap / 3)
    return freedom


def _peaks(scores: NDArray[np.float32], length: int, count: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The `count` highest separate peaks of each column, highest first: their heights, from 0, and their places."""
    rows, width = scores.shape
    padded = np.zeros((-(-rows // length) * length, width), np.float32)
    padded[:rows] = scores
    stretches = padded.reshape(-1, length, width)
    within = stretches.argmax(axis=1)
    highest = np.take_along_axis(stretches, within[:, None], axis=1)[:, 0].clip(0)
    heights, places, columns = np.zeros((count, width)), np.zeros((count, width), np.intp), np.arange(width)
    for rank in range(count):
        best = highest.argmax(axis=0)
        heights[rank] = highest[best, columns]
        places[rank] = np.minimum(best * length + within[best, columns], rows - 1)
        for step in range(-2, 3):
            highest[np.clip(best + step, 0, len(highest) - 1), columns] = 0
    return heights, places


def _lomax(
    squares: NDArray[np.float64], variance: NDArray[np.float64], looks: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The rate, level, shape and reach for squared peaks in falling order. With fewer than two, the rate is zero."""
    count, ones = len(squares) - 1, np.ones(len(variance))
    if not count:
        return 0 * ones, 0 * ones, ones, ones
    excess = squares[:-1] - squares[-1]
    mean, normal = excess.mean(axis=0) + 1e-9, _NORMAL_EXCESS * variance + 1e-9
    # Excesses that are more uneven than an exponential's are worth fewer, which makes the tail heavier.
    even = count / np.maximum(excess.var(axis=0) / mean**2, 1)
    # A long window has few peaks, but averaging has thinned its tail, and Student's law already doubts its scale.
    worth = np.maximum(even, 3 + (_PEAKS - count) / 2)
    # Peaks that look like a normal score's borrow from its law, so that their own noise costs little power.
    borrowed = _NORMAL_PEAKS * np.clip(2 - mean / normal, 0, 1) * (np.maximum(even, 3) / count) ** 2
    return count / looks * ones, squares[-1], worth + borrowed, worth * mean + borrowed * normal
