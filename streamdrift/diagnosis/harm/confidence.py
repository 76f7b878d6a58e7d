"""The model's quality without labels, from its confidence once that is calibrated on the reference.

This holds while P(label | inputs) stays as it was. The domain classifier's density ratios then correct the
calibration for the part of the input space that the window has moved to.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.harm.metrics import Floats, Level

# The columns of a tally, each a sum over records: they count, are right, are of the rare class, are called so, or both.
RECORDS, RIGHT, RARE, CALLED, FOUND = range(5)
WIDTH = 5
_PARTS = {"accuracy": (RIGHT, RECORDS), "precision": (FOUND, CALLED), "recall": (FOUND, RARE)}
_MOST_ODDS = 30.0


@dataclass(frozen=True)
class Curve:
    """An isotonic map from what a model says to how often it is so."""

    said: Floats
    so: Floats

    @classmethod
    def fit(cls, said: Floats, happened: NDArray[np.bool_]) -> "Curve":
        from scipy.optimize import isotonic_regression

        points, inverse, counts = np.unique(said, return_inverse=True, return_counts=True)
        fit = isotonic_regression(np.bincount(inverse, happened) / counts, weights=counts)
        ends = np.unique(np.concatenate([fit.blocks[:-1], fit.blocks[1:] - 1]))
        return cls(points[ends], fit.x[ends])

    def __call__(self, said: Floats) -> Floats:
        return np.asarray(np.interp(said, self.said, self.so))


def tally(predicted: Floats, right: Floats, rare: int | None) -> Floats:
    """One row for each record, from the chance, or the fact, that it is `right`. Zero where either is NaN."""
    rows = np.zeros((len(predicted), WIDTH))
    rows[:, RECORDS], rows[:, RIGHT] = 1, right
    if rare is not None:
        called = predicted == rare
        rows[:, RARE], rows[:, CALLED], rows[:, FOUND] = np.where(called, right, 1 - right), called, called * right
    rows[np.isnan(predicted + right)] = 0
    return rows


def level(metric: str, sums: Floats) -> Level | None:
    """The loss that summed tallies give."""
    good, count = sums[list(_PARTS[metric])]
    if count < 1:
        return None
    loss = float(np.clip(1 - good / count, 0, 1))
    return Level(loss, float(count), loss * (1 - loss))


def correction(expected: Floats, actual: Floats, weights: Floats, scores: Floats) -> tuple[Floats, float]:
    """The calibration's error on reference records that resemble the window, and the effective share of them that do.

    `scores` are the domain classifier's, whose odds are the density ratio. The mean error is shrunk by its own noise,
    so it vanishes where the plain calibration is as good.
    """
    ratios = weights * np.minimum(scores / np.maximum(1 - scores, 1e-9), _MOST_ODDS) * actual[:, RECORDS]
    if not ratios.any():
        return np.zeros(WIDTH), 1.0
    errors = (actual - expected) * expected[:, [RECORDS]]
    ratios = ratios / ratios.sum()
    mean = ratios @ errors
    noise = ratios**2 @ (errors - mean) ** 2
    alike = 1 / (ratios @ ratios) / np.count_nonzero(ratios)
    return mean * mean**2 / np.maximum(mean**2 + noise, 1e-300), float(alike)
