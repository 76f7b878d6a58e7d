"""The error to expect of a regression model on each record: direct loss estimation.

A second model learns the absolute error on the reference, from the inputs and the prediction. That holds while the
error, given those, stays as it was. It is fitted twice, on alternate stretches of the reference, so that each record of
the reference has an estimate that never saw it: cross-fitting (Chernozhukov et al. 2018). A stream gets their mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.sheet import cap_of
from streamdrift.diagnosis.quality.trees import BINS, Bins, Trees, gains_of
from streamdrift.schema import ABSENT, Field, Frame

# Neighbours in time share their weather, so the halves are dealt in so many stretches and not by record.
_STRETCHES = 15
# Cuts lie evenly in log odds, and so are closest in the tails, where errors are largest.
_CUTS = 1 / (1 + np.exp(np.linspace(6.5, -6.5, BINS - 2)))
# A level's mean error is shrunk as by so many records of the overall mean.
_PRIOR_RECORDS = 20
# A bound on the work of fitting, and of every record.
_MOST_FEATURES = 16


class Feature(NamedTuple):
    """A column in bins between `edges`. A category is first replaced by its level's `means` of the error."""

    column: str
    means: Floats | None
    edges: Floats

    @classmethod
    def fit(cls, field: Field, sample: Frame, errors: Floats) -> "Feature":
        values, means = sample.columns[field.name].values, None
        if field.type in ("category", "boolean"):
            sums, counts = (np.bincount(values - ABSENT, each, len(field.levels) - ABSENT) for each in (errors, None))
            means = (sums + _PRIOR_RECORDS * errors.mean()) / (counts + _PRIOR_RECORDS)
            values = means[values - ABSENT]
        values = values[np.isfinite(values)].astype(np.float64)
        edges = np.unique(np.quantile(values, _CUTS, method="lower")) if len(values) else values
        # NaN sorts after infinity, and so has the last bin to itself.
        return cls(field.name, means, np.r_[edges, np.inf])

    def bins(self, frame: Frame) -> Bins:
        values = frame.columns[self.column].values
        if self.means is None:
            return np.searchsorted(self.edges, values).astype(np.uint8)
        return np.asarray(np.searchsorted(self.edges, self.means).astype(np.uint8)[values - ABSENT])


class _Half(NamedTuple):
    features: tuple[Feature, ...]
    trees: Trees

    @classmethod
    def fit(cls, fields: Sequence[Field], sample: Frame, errors: Floats) -> "_Half":
        features = [Feature.fit(field, sample, errors) for field in fields]
        features.sort(key=lambda each: -gains_of(each.bins(sample), errors - errors.mean()).max())
        kept = tuple(features[:_MOST_FEATURES])
        return cls(kept, Trees.fit(np.array([each.bins(sample) for each in kept]), errors))

    def predict(self, frame: Frame) -> Floats:
        return self.trees.predict(np.array([each.bins(frame) for each in self.features]))


@dataclass(frozen=True)
class DirectLoss:
    """The `halves` were fitted on the even and the odd stretches of `run` offsets.

    Errors are learnt capped, and `scale` gives back what that cut off. `shape` turns the second and fourth power of an
    expected error into the expected powers of the error.
    """

    halves: tuple[_Half, ...]
    run: int
    scale: float = 1.0
    shape: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def fit(cls, fields: Sequence[Field], sample: Frame, errors: Floats) -> "DirectLoss":
        """`errors` are absolute, and NaN where a record has no label. The prediction is one of the `fields`."""
        rows = np.flatnonzero(~np.isnan(errors))
        sample, errors = sample.take(rows), errors[rows]
        usable = [field for field in fields if field.role != "label" and not field.private and not field.shape]
        run, capped = int(np.ptp(sample.offsets)) // _STRETCHES + 1, np.minimum(errors, cap_of(errors))
        sides = (np.flatnonzero(sample.offsets // run % 2 == side) for side in (0, 1))
        sides = (own if len(own) else np.arange(len(sample)) for own in sides)
        fitted = cls(tuple(_Half.fit(usable, sample.take(own), capped[own]) for own in sides), run)
        if not (expected := fitted(sample, held_out=True)).any():
            return fitted
        expected *= (scale := float(errors.mean() / expected.mean()))
        square, fourth = (float((errors**power).sum() / (expected**power).sum()) for power in (2, 4))
        return replace(fitted, scale=scale, shape=(square, fourth))

    def __call__(self, frame: Frame, *, held_out: bool = False) -> Floats:
        """`held_out` is for the records of the reference."""
        even, odd = (half.predict(frame) for half in self.halves)
        expected = np.where(frame.offsets // self.run % 2, even, odd) if held_out else (even + odd) / 2
        return self.scale * np.maximum(expected, 0)

    def state(self) -> State:
        def spelled(half: _Half) -> State:
            features = [{"column": each.column, "means": each.means, "edges": each.edges} for each in half.features]
            return {
                "features": features,
                "asks": half.trees.features,
                "cuts": half.trees.cuts,
                "leaves": half.trees.leaves,
            }

        return {"halves": list(map(spelled, self.halves)), "run": self.run, "scale": self.scale, "shape": self.shape}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "DirectLoss":
        def read(half: Mapping[str, Any]) -> _Half:
            features = tuple(Feature(each["column"], each["means"], each["edges"]) for each in half["features"])
            return _Half(features, Trees(half["asks"], half["cuts"], half["leaves"]))

        return cls(tuple(map(read, state["halves"])), state["run"], state["scale"], tuple(state["shape"]))
