"""Vectors tested as they are."""

from dataclasses import dataclass

import numpy as np

from streamdrift.core.ports import State
from streamdrift.encoders.fourier import Fourier
from streamdrift.encoders.stages import Array, Encoded, Head


@dataclass(eq=False)
class Plain(Head):
    fourier: Fourier | None = None

    def __call__(self, vectors: Array) -> Encoded:
        values = vectors.clip(-1e38, 1e38).astype(np.float32, copy=False)
        return Encoded(values, features=None if self.fourier is None else self.fourier(values))

    def describe(self) -> str:
        return "every dimension" + (", random kernel features" if self.fourier else "")

    def state(self) -> State:
        return {"stage": "plain", "fourier": self.fourier and self.fourier.state()}
