"""Fixed outputs for the records that repeat, such as a blank image or the message "yes".

A network rounds differently on each device, precision and batch size. That is harmless for a smooth distribution, but
a record that makes up a tenth of the traffic would move a tenth of it across a grid point, which reads as drift.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamdrift.core.ports import State
from streamdrift.encoders.inputs import hashes as input_hashes
from streamdrift.encoders.stages import Array, ModelStep, Rows
from streamdrift.schema import fingerprints
from streamdrift.settings.values import Runtime

_MOST = 512
_LEAST_SHARE = 0.0005


@dataclass(eq=False)
class Repeats(ModelStep):
    """`step`, except for inputs whose hash is among the sorted `keys`: those get the `outputs` they got when fitted."""

    step: ModelStep
    keys: Array
    outputs: Array

    def __post_init__(self) -> None:
        self.scores = self.step.scores

    @classmethod
    def fit(cls, step: ModelStep, rows: Rows) -> ModelStep:
        """The step itself if nothing repeats."""
        keys, first, counts = np.unique(_hashes(rows), return_index=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST]
        common = np.sort(common[counts[common] >= max(2, _LEAST_SHARE * len(rows))])
        return cls(step, keys[common], step(_take(rows, first[common]))) if len(common) else step

    def bind(self, runtime: Runtime, *, private: bool = False) -> Self:
        self.step.bind(runtime, private=private)
        return self

    def prepare(self) -> None:
        self.step.prepare()

    @property
    def torch_gpu(self) -> Any:
        return self.step.torch_gpu

    @property
    def on_gpu(self) -> bool:
        return self.step.on_gpu

    @property
    def calls_function(self) -> bool:
        return self.step.calls_function

    def __call__(self, rows: Rows) -> Array:
        hashes = _hashes(rows)
        places = self.keys.searchsorted(hashes).clip(max=len(self.keys) - 1)
        others = np.flatnonzero(self.keys[places] != hashes)
        if len(others) == len(rows):
            return self.step(rows)
        outputs: Array = self.outputs[places]
        if len(others):
            outputs[others] = self.step(_take(rows, others))
        return outputs

    def describe(self) -> str:
        return self.step.describe()

    def state(self) -> State:
        return {"stage": "repeats", "step": self.step.state(), "keys": self.keys, "outputs": self.outputs}


def _take(rows: Rows, chosen: Array) -> Rows:
    return rows.take(chosen) if isinstance(rows, pa.Array) else rows[chosen]


def _hashes(rows: Rows) -> Array:
    if isinstance(rows, pa.Array):
        digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in rows.to_pylist())
        return np.frombuffer(b"".join(digests), "<u8")
    if rows.dtype.names:
        return input_hashes(rows)
    flat = rows.reshape(len(rows), -1)
    with np.errstate(over="ignore"):
        return fingerprints.of_arrays(flat, _weights(flat.shape[1]))


@lru_cache(maxsize=8)
def _weights(width: int) -> Array:
    weights: Array = np.frombuffer(hashlib.shake_128(b"repeats").digest(8 * width), "<u8") | np.uint64(1)
    return weights
