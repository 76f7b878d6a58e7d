"""Gradient boosting (Friedman 2001) of oblivious trees, on values that are already in bins.

An oblivious tree asks every record the same questions (Prokhorenkova et al. 2018). So it is three small arrays, which a
file holds without pickle, and a prediction is a few comparisons of whole columns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.quality.metrics import Floats

BINS = 64
# With these, estimates on real logs are as good as those of a hundred ordinary trees of 31 leaves.
_TREES, _DEPTH, _RATE = 50, 6, 0.2
# A leaf is shrunk as by so many records without any residual.
_PRIOR_RECORDS = 10

Bins = NDArray[np.uint8]


class Trees(NamedTuple):
    """Question d of tree t is whether feature `features[t, d]` is above `cuts[t, d]`. `leaves` add up."""

    features: NDArray[np.int64]
    cuts: Bins
    leaves: Floats

    @classmethod
    def fit(cls, bins: Bins, target: Floats) -> "Trees":
        """By least squares, from `bins` (features, records) below `BINS`."""
        features, cuts = np.zeros((_TREES, _DEPTH), np.int64), np.zeros((_TREES, _DEPTH), np.uint8)
        leaves, residuals = np.zeros((_TREES, 2**_DEPTH)), target - target.mean()
        for tree in range(_TREES):
            leaf = np.zeros(len(target), np.intp)
            for depth in range(_DEPTH):
                gains = np.array([gains_of(leaf * BINS + each, residuals, 2**depth) for each in bins])
                features[tree, depth], cuts[tree, depth] = np.unravel_index(gains.argmax(), gains.shape)
                leaf = 2 * leaf + (bins[features[tree, depth]] > cuts[tree, depth])
            sums, counts = (np.bincount(leaf, each, 2**_DEPTH) for each in (residuals, None))
            leaves[tree] = _RATE * sums / (counts + _PRIOR_RECORDS)
            residuals -= leaves[tree, leaf]
        leaves[0] += target.mean()
        return cls(features, cuts, leaves)

    def predict(self, bins: Bins) -> Floats:
        leaf = np.zeros((len(self.leaves), bins.shape[1]), np.uint8)
        for features, cuts in zip(self.features.T, self.cuts.T, strict=True):
            leaf += leaf + (bins[features] > cuts[:, None])
        total = np.zeros(bins.shape[1])
        for values, own in zip(self.leaves, leaf, strict=True):
            total += values.take(own)
        return total


def gains_of(cells: NDArray[np.integer], residuals: Floats, leaves: int = 1) -> Floats:
    """For each cut, the sum of squares that is explained once every leaf is split there."""
    sums, counts = (
        np.bincount(cells, each, leaves * BINS).reshape(leaves, BINS).cumsum(axis=1) for each in (residuals, None)
    )
    sides = (sums, counts), (sums[:, -1:] - sums, counts[:, -1:] - counts)
    return np.asarray(np.sum([total**2 / (count + _PRIOR_RECORDS) for total, count in sides], axis=(0, 1)))
