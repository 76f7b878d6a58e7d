"""The distance to the nearest training record, which sees a small new cluster that moves no marginal."""

from dataclasses import dataclass

import numpy as np

from streamdrift.core.ports import State
from streamdrift.encoders.stages import Array, Stage, some_rows, squared_norms

_ANCHORS = 4096
_ROWS_AT_ONCE = 256


@dataclass(eq=False)
class Neighbours(Stage):
    """A training record is its own neighbour, so these distances must be calibrated on other records."""

    anchors: Array

    def __post_init__(self) -> None:
        self._half_norms = squared_norms(self.anchors) / 2

    @classmethod
    def fit(cls, vectors: Array, rng: np.random.Generator) -> "Neighbours":
        return cls(np.ascontiguousarray(vectors[some_rows(len(vectors), _ANCHORS, rng)], np.float32))

    def squared_distances(self, vectors: Array) -> Array:
        nearest = np.empty(len(vectors), np.intp)
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            closeness = vectors[rows].clip(-1e15, 1e15).astype(np.float32) @ self.anchors.T
            closeness -= self._half_norms
            nearest[rows] = closeness.argmax(axis=1)
        # Single precision finds the neighbour, but would make noise of a distance near zero.
        return squared_norms(vectors - self.anchors[nearest])

    def state(self) -> State:
        return {"stage": "neighbours", "anchors": self.anchors}
