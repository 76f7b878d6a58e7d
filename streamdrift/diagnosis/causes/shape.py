"""The smooth law of some sizes."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# A shape is tabulated at so many deviations from its centre.
KNOTS = np.sinh(np.linspace(-14, 14, 561))
# The part of a smooth law that is a Cauchy tail.
_WILD = 0.02
_TAIL = _WILD * (0.5 + np.arctan(KNOTS) / np.pi)
# Bounds the work.
_KERNELS = 64
_PLACES, _SHARE = (np.arange(_KERNELS) + 0.5) / _KERNELS, np.full(_KERNELS, (1 - _WILD) / _KERNELS)
# So many scales from its centre, a logistic distribution function is 0 or 1 but for rounding.
_SATURATED = 60


def median(ascending: Floats) -> float:
    """As NumPy's, which takes twenty times as long to get there."""
    return float(ascending[(len(ascending) - 1) // 2] + ascending[len(ascending) // 2]) / 2


def quantiles(ascending: Floats, shares: ArrayLike) -> Floats:
    """As NumPy's, to the last bit, for the same reason."""
    places = np.multiply(shares, len(ascending) - 1)
    below = places.astype(np.intp)
    low, high, part = ascending[below], ascending[np.minimum(below + 1, len(ascending) - 1)], places - below
    return np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))


class Shape:
    """A kernel estimate with Silverman's (1986) bandwidth, as a distribution function around its median.

    The `sizes` ascend, and their scale is taken to be no less than `least`.
    """

    def __init__(self, sizes: Floats, least: float) -> None:
        deviations = sizes - sizes.sum() / len(sizes)
        self.centre, self.scale = median(sizes), max(math.sqrt(deviations.dot(deviations) / len(sizes)), least)
        # A logistic law of scale s has a deviation of 1.81 s.
        width = 1.06 * min(len(sizes), 4 * _KERNELS) ** -0.2 / 1.81
        points, knots = (quantiles(sizes, _PLACES) - self.centre) / self.scale / width, KNOTS / width
        first, end = knots.searchsorted([points[0] - _SATURATED, points[-1] + _SATURATED]).tolist()
        self.table = _TAIL.copy()
        # The logistic function of a difference needs only the exponential of each term.
        near = np.exp(knots[first:end])
        self.table[first:end] += near * _SHARE.dot(1 / (np.exp(points)[:, None] + near))
        self.table[end:] += 1 - _WILD

    @property
    def flat(self) -> Floats:
        return np.concatenate([[self.centre, self.scale], self.table])

    def mass(self, low: Floats, high: Floats, table: Floats | None = None) -> Floats:
        """Between sizes that are measured from the centre. A narrow cell gets the density around it."""
        table = self.table if table is None else table
        middle, half = (low + high) / 2 / self.scale, (high - low) / 2 / self.scale
        reach = np.maximum(half, 0.02 * (1 + np.abs(middle)))
        mass: Floats = np.interp(middle + reach, KNOTS, table) - np.interp(middle - reach, KNOTS, table)
        return np.asarray(mass * half / reach)
