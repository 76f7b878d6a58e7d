"""How the fields of a frame become an encoder's input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.encoders.stages import Array, View
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Frame

CLIP = 8.0
_LEVELS = 12
_INDICATORS = 512
_RAREST_LEVEL = 0.01


@dataclass(eq=False)
class Scalars(View):
    """Numbers, categories and booleans as one vector, in which every column has about unit variance.

    A missing number stands at its column's centre and a wild one at eight deviations. A category has one indicator for
    each of its common `levels`, so a rare, new or missing level has none.
    """

    numbers: Sequence[str]
    centres: Array
    factors: Array
    categories: Sequence[str]
    levels: Sequence[Array]
    weights: Array

    def __post_init__(self) -> None:
        self.columns = (*self.numbers, *self.categories)
        self.width = len(self.numbers) + sum(map(len, self.levels))
        self._centres, self._factors = self.centres.tolist(), self.factors.astype(np.float32)[:, None]

    @classmethod
    def fit(cls, fields: Sequence[Field], train: Frame) -> "Scalars":
        """Constant columns are left out: they have no scale, and their own signals cover them."""
        spreads = {f.name: _winsorised_moments(train.columns[f.name].values) for f in fields if f.type == "number"}
        spreads = {name: spread for name, spread in spreads.items() if 1e-30 < spread[1] < 1e30}
        discrete = [field for field in fields if field.type != "number"]
        most = min(_LEVELS, max(2, _INDICATORS // max(1, len(discrete))))
        categories, levels, weights = [], [], []
        for field in discrete:
            codes = train.columns[field.name].values
            shares = np.bincount(codes[codes >= 0], minlength=1) / max(1, len(codes))
            common = np.argsort(-shares, kind="stable")[: 1 if field.type == "boolean" else most]
            common = common[(shares[common] >= _RAREST_LEVEL) & (shares[common] < 1)]
            if len(common):
                categories.append(field.name)
                levels.append(common.astype(np.int32))
                weights.append(min(CLIP, float(shares[common] @ (1 - shares[common])) ** -0.5))
        centres, deviations = np.array(list(spreads.values())).reshape(-1, 2).T
        return cls(list(spreads), centres, 1 / deviations, categories, levels, np.array(weights))

    def absent(self, frame: Frame) -> None:
        return None

    def read(self, frame: Frame) -> Array:
        block = np.empty((self.width, len(frame)), np.float32)
        top = len(self.numbers)
        numbers = block[:top]
        with np.errstate(over="ignore"):
            for row, name, centre in zip(numbers, self.numbers, self._centres, strict=True):
                # In the column's own precision, since it may be far from zero.
                np.subtract(frame.columns[name].values, centre, out=row)
            numbers *= self._factors
        np.clip(numbers, -CLIP, CLIP, out=numbers)
        if (gaps := np.isnan(numbers)).any():
            np.putmask(numbers, gaps, 0)
        for name, levels, weight in zip(self.categories, self.levels, self.weights.astype(np.float32), strict=True):
            np.multiply(frame.columns[name].values == levels[:, None], weight, out=block[top : top + len(levels)])
            top += len(levels)
        return block.T

    def describe(self) -> str:
        return f"{len(self.columns)} standardised columns"

    def state(self) -> State:
        return {
            "stage": "scalars",
            "numbers": self.numbers,
            "centres": self.centres,
            "factors": self.factors,
            "categories": self.categories,
            "levels": self.levels,
            "weights": self.weights,
        }


def _winsorised_moments(values: Array) -> tuple[float, float]:
    """The mean and deviation, with the outer half percents pulled in unless they hold all the variation."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not len(finite) or finite.min() == finite.max():
        return 0.0, 0.0
    low, high = np.quantile(finite, [0.005, 0.995], method="nearest")
    if low < high:
        finite = finite.clip(low, high)
    with np.errstate(over="ignore", invalid="ignore"):
        return float(finite.mean()), float(finite.std())


@dataclass(eq=False)
class Numbers(View):
    """Number and vector fields side by side, as they came. A record needs all of them."""

    columns: tuple[str, ...]
    width: int

    @classmethod
    def of(cls, fields: Sequence[Field]) -> "Numbers":
        return cls(tuple(field.name for field in fields), sum(math.prod(field.shape) for field in fields))

    def absent(self, frame: Frame) -> NDArray[np.bool_] | None:
        unusable: Array = np.logical_not(np.isfinite(self.read(frame)).all(axis=1))
        marked = super().absent(frame)
        return unusable if marked is None else unusable | marked

    def read(self, frame: Frame) -> Array:
        parts = [frame.columns[name].values for name in self.columns]
        return parts[0] if len(parts) == 1 and parts[0].ndim == 2 else np.column_stack(parts)

    def state(self) -> State:
        return {"stage": "numbers", "columns": self.columns, "length": self.width}


@dataclass(eq=False)
class Images(View):
    """One image field, as (rows, height, width, channels) in the type it came in."""

    columns: tuple[str, ...]
    shape: Sequence[int]

    def __post_init__(self) -> None:
        self.width = math.prod(self.shape)

    def read(self, frame: Frame) -> Array:
        return frame.columns[self.columns[0]].values

    def state(self) -> State:
        return {"stage": "images", "columns": self.columns, "shape": self.shape}


@dataclass(eq=False)
class Texts(View):
    """One text field, as an Arrow array."""

    columns: tuple[str, ...]
    width = 1024

    def read(self, frame: Frame) -> pa.Array:
        return frame.columns[self.columns[0]].text

    def state(self) -> State:
        return {"stage": "texts", "columns": self.columns}


def view_of(field: Field) -> View:
    """The view of a vector, image or text field."""
    if field.type == "image":
        return Images((field.name,), field.shape)
    return Texts((field.name,)) if field.type == "text" else Numbers.of([field])
