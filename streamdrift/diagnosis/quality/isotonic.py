"""Calibration of a model's confidence by isotonic regression (Zadrozny and Elkan 2002)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.quality.metrics import Floats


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
