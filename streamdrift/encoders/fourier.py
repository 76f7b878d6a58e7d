"""Random Fourier features (Rahimi and Recht, 2007), which let MMD be kept as a sum."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.encoders.stages import Array, Stage, some_rows, squared_norms

_FREQUENCIES = 32


@dataclass(eq=False)
class Fourier(Stage):
    """The inner product of two rows of features approximates exp(-distance² / median distance²)."""

    frequencies: Array

    @classmethod
    def fit(cls, vectors: Array, rng: np.random.Generator) -> "Fourier":
        some = vectors[some_rows(len(vectors), 2000, rng)].astype(np.float64)
        squares = squared_norms(some - some[rng.permutation(len(some))])
        median = np.median(squares[squares > 0]) if squares.any() else 1.0
        return cls(rng.normal(0, np.sqrt(2 / median), (vectors.shape[1], _FREQUENCIES)))

    def __call__(self, vectors: Array) -> NDArray[np.float32]:
        angles = (vectors @ self.frequencies).clip(-1e6, 1e6).astype(np.float32)
        features: NDArray[np.float32] = np.hstack([np.cos(angles), np.sin(angles)])
        features *= np.float32(self.frequencies.shape[1] ** -0.5)
        return features

    def state(self) -> State:
        return {"stage": "fourier", "frequencies": self.frequencies}
