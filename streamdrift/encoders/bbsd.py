"""Black-box shift detection (Lipton, Wang and Smola, 2018): a classifier's outputs as the representation."""

from dataclasses import dataclass

import numpy as np

from streamdrift.core.ports import State
from streamdrift.encoders.fourier import Fourier
from streamdrift.encoders.stages import Array, Encoded, Head


def are_logits(outputs: Array, *, declared: bool) -> bool:
    """Whether outputs are other than probabilities. A few broken records do not change the answer.

    Those `declared` to be probabilities need not add up to 1: they may be rounded, or cover only some classes.
    """
    unlike = ((outputs < -1e-3) | (outputs > 1 + 1e-3)).any(axis=1)
    if not declared and outputs.shape[1] > 1:
        unlike |= np.abs(outputs.sum(axis=1) - 1) > 0.01
    return bool(unlike.mean() > 0.05)


@dataclass(eq=False)
class Soft(Head):
    """The probability of each class. With several, the scores are how low the top output and its lead are."""

    logits: bool
    fourier: Fourier | None = None

    def values(self, vectors: Array) -> Array:
        outputs = vectors.astype(np.float64).clip(-1e37, 1e37)
        # A lone logit stays as it is: its order is that of its probability, and it may be a regression's output.
        if self.logits and outputs.shape[1] > 1:
            outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            outputs /= outputs.sum(axis=1, keepdims=True)
        return outputs.astype(np.float32)

    def __call__(self, vectors: Array) -> Encoded:
        values, scores = self.values(vectors), None
        if values.shape[1] > 1:
            second, first = np.partition(vectors, -2, axis=1)[:, -2:].clip(-1e37, 1e37).T
            scores = np.column_stack([-first, second - first]).astype(np.float32)
        return Encoded(values, scores, features=None if self.fourier is None else self.fourier(values))

    def describe(self) -> str:
        return "the probability of each class" + (", random kernel features" if self.fourier else "")

    def state(self) -> State:
        return {"stage": "bbsds", "logits": self.logits, "fourier": self.fourier and self.fourier.state()}


@dataclass(eq=False)
class Hard(Head):
    """The predicted class."""

    def __call__(self, vectors: Array) -> Encoded:
        return Encoded(classes=vectors.argmax(axis=1).astype(np.int32), class_count=vectors.shape[1])

    def describe(self) -> str:
        return "the predicted class"

    def state(self) -> State:
        return {"stage": "bbsdh"}


@dataclass(eq=False)
class Rate(Head):
    """Whether the last output reaches a threshold."""

    threshold: float

    def __call__(self, vectors: Array) -> Encoded:
        # In single precision, or a logged 0.7 could fall below a threshold of 0.7.
        positive = vectors[:, -1].clip(-1e38, 1e38).astype(np.float32) >= np.float32(self.threshold)
        return Encoded(classes=positive.astype(np.int32), class_count=2)

    def describe(self) -> str:
        return f"the rate of outputs from {self.threshold:g} up"

    def state(self) -> State:
        return {"stage": "rate", "threshold": self.threshold}
