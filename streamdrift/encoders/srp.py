"""Sparse random projection (Li, Hastie and Church, 2006)."""

import warnings
from dataclasses import dataclass

import numpy as np

from streamdrift.core.ports import State
from streamdrift.encoders.stages import DIMENSIONS, Array, Step, quantise


@dataclass(eq=False)
class SparseProjection(Step):
    """Of D inputs, each output adds or subtracts about sqrt(D). `signs` holds -1, 0 and 1."""

    signs: Array
    size: float
    scale: float

    def __post_init__(self) -> None:
        self._matrix = self.signs.T * self.size

    @classmethod
    def fit(cls, vectors: Array, rng: np.random.Generator) -> "SparseProjection":
        from sklearn.exceptions import DataDimensionalityWarning
        from sklearn.random_projection import SparseRandomProjection

        # A narrow table gets as many outputs too: each is then a mix of columns that no single column shows.
        projection = SparseRandomProjection(DIMENSIONS, random_state=rng.integers(2**31))
        with warnings.catch_warnings(action="ignore", category=DataDimensionalityWarning):
            matrix = projection.fit(vectors[:1]).components_.toarray()
        return cls(np.sign(matrix).astype(np.int8), float(np.abs(matrix).max()), float(vectors[:1000].std()) or 1.0)

    def __call__(self, rows: Array) -> Array:
        return quantise(rows @ self._matrix, self.scale)

    def describe(self) -> str:
        return f"a sparse random projection to {len(self.signs)} dimensions"

    def state(self) -> State:
        return {"stage": "srp", "signs": self.signs, "size": self.size, "scale": self.scale}
