"""The error to expect of a regression model on each record, learnt from the reference: direct loss estimation.

The absolute error is a product of one table for each of a few columns, fitted by forward stagewise boosting on the
Poisson deviance (Bühlmann and Hothorn 2007). It assumes that the error, given the inputs, stays as it was.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.sheet import cap_of
from streamdrift.schema import ABSENT, Field, Frame

# Neighbours in time share their weather, so a table must predict whole stretches that were left out of it.
_FOLDS = 8
# Cuts between the deciles, and ever closer in the tails, where errors are largest.
_TAIL = np.array([0.002, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.4])
_CUTS = np.r_[_TAIL, 0.5, 1 - _TAIL]
# A cell is shrunk as by so many records without any effect, and each step takes this part of a table.
_PRIOR_RECORDS, _STEP = 20, 0.5
# Bounds on the work of fitting, and of every record.
_MOST_STEPS, _MOST_CANDIDATES, _MOST_TABLES = 40, 24, 8


class Table(NamedTuple):
    """A factor for each level of a column, or for each interval between its `edges`. Missing values have their own."""

    column: str
    edges: Floats | None
    factors: Floats


@dataclass(frozen=True)
class DirectLoss:
    """`shape` turns the second and fourth power of an expected error into the expected powers of the error."""

    mean: float
    tables: tuple[Table, ...]
    shape: tuple[float, float]

    @classmethod
    def fit(cls, fields: Sequence[Field], sample: Frame, errors: Floats) -> "DirectLoss":
        """`errors` are absolute, in stream order, and NaN where a record has no label."""
        rows = np.flatnonzero(~np.isnan(errors))
        sample, errors = sample.take(rows), errors[rows]
        if not errors.any():
            return cls(0.0, (), (1.0, 1.0))
        usable = [field for field in fields if field.role != "label" and not field.private and not field.shape]
        blank = [_blank(field, sample) for field in usable]
        tables = _boost(blank, [_cells(table, sample) for table in blank], np.minimum(errors, cap_of(errors)))
        relative = cls(1.0, tables, (1.0, 1.0))(sample)
        expected = relative * (mean := errors.mean() / relative.mean())
        square, fourth = (float((errors**power).sum() / (expected**power).sum()) for power in (2, 4))
        return cls(float(mean), tables, (square, fourth))

    def __call__(self, frame: Frame) -> Floats:
        expected = np.full(len(frame), self.mean)
        for table in self.tables:
            expected *= table.factors[_cells(table, frame)]
        return expected

    def state(self) -> State:
        tables = [{"column": each.column, "edges": each.edges, "factors": each.factors} for each in self.tables]
        return {"mean": self.mean, "tables": tables, "shape": self.shape}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "DirectLoss":
        tables = tuple(Table(each["column"], each["edges"], each["factors"]) for each in state["tables"])
        return cls(state["mean"], tables, tuple(state["shape"]))


def _blank(field: Field, sample: Frame) -> Table:
    if field.type in ("category", "boolean"):
        return Table(field.name, None, np.ones(len(field.levels) - ABSENT))
    values = sample.columns[field.name].values
    values = values[np.isfinite(values)].astype(np.float64)
    edges = np.unique(np.quantile(values, _CUTS, method="lower")) if len(values) else values
    # NaN sorts after infinity, and so has the last cell to itself.
    return Table(field.name, np.r_[edges, np.inf], np.ones(len(edges) + 2))


def _cells(table: Table, frame: Frame) -> NDArray[np.intp]:
    values = frame.columns[table.column].values
    return values.astype(np.intp) - ABSENT if table.edges is None else np.searchsorted(table.edges, values)


def _boost(tables: list[Table], cells: list[NDArray[np.intp]], errors: Floats) -> tuple[Table, ...]:
    """Each step goes to the column that lowers the cross-validated deviance most, until none does."""
    errors, fold = errors / errors.mean(), np.arange(len(errors)) * _FOLDS // len(errors)
    # A model for each fold that is left out, and a last one on all the records.
    trains = np.vstack([1 - np.eye(_FOLDS), np.ones(_FOLDS)])
    places = [fold * len(table.factors) + own for table, own in zip(tables, cells, strict=True)]

    def by_fold(at: int, values: Floats) -> Floats:
        return np.bincount(places[at], values, _FOLDS * len(tables[at].factors)).reshape(_FOLDS, -1).astype(np.float64)

    seen = [by_fold(at, errors) for at in range(len(tables))]
    expected = np.outer(trains @ np.bincount(fold, errors, _FOLDS) / (trains @ np.bincount(fold)), np.ones(len(errors)))
    candidates, chosen = list(range(len(tables))), set[int]()
    for _ in range(_MOST_STEPS if tables else 0):
        steps = {}
        for at in candidates:
            fitted = np.stack([by_fold(at, each) for each in expected])
            trained = np.einsum("mf,mfc->mc", trains, fitted)
            factors = ((trains @ seen[at] + _PRIOR_RECORDS) / (trained + _PRIOR_RECORDS)) ** _STEP
            left_out = fitted[np.arange(_FOLDS), np.arange(_FOLDS)]
            steps[at] = (seen[at] * np.log(factors[:-1]) - left_out * (factors[:-1] - 1)).sum(), factors
        candidates = sorted(steps, key=lambda at: -steps[at][0])[:_MOST_CANDIDATES]
        gain, factors = steps[best := candidates[0]]
        if gain <= 0:
            break
        expected *= factors[:, cells[best]]
        tables[best] = tables[best]._replace(factors=tables[best].factors * factors[-1])
        chosen.add(best)
        candidates = sorted(chosen) if len(chosen) == _MOST_TABLES else candidates
    return tuple(tables[at] for at in sorted(chosen))
