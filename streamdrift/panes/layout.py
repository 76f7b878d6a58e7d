"""What a pane counts, and where each count stands in its vector of sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.encoders import Encoded
from streamdrift.encoders.stages import squared_norms
from streamdrift.panes.conditions import CONDITIONS
from streamdrift.panes.grid import CUTS, count_below, count_cells, count_marked
from streamdrift.panes.pairs import Pairs
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import ABSENT, Frame


class Dimension(NamedTuple):
    """A numeric column, or column `place` of the values or scores of encoder number `encoder`."""

    signal: SignalName
    part: Literal["column", "values", "scores"]
    encoder: int = -1
    place: int = 0


class Cells(NamedTuple):
    """The cell of each level of a column, or of each class of an encoder. Unseen levels have the last of `size`."""

    signal: SignalName
    of_level: NDArray[np.int64]
    size: int
    encoder: int = -1


class Features(NamedTuple):
    """An encoder's kernel features or directions. `freedom` is the number of independent ones that they amount to.

    Directions have a `unit`, their mean squared length. Their total is then no count, but the sum of their squared
    lengths in that unit.
    """

    signal: SignalName
    encoder: int
    variance: NDArray[np.float64]
    freedom: float
    unit: float | None = None


class Unions(NamedTuple):
    """The cells of an encoder, which overlap. `members` (cells, classes) marks the classes of each.

    The cells of its words are made of no classes.
    """

    signal: SignalName
    encoder: int
    members: NDArray[np.bool_]
    outer: NDArray[np.bool_]

    @property
    def of_words(self) -> bool:
        return not self.members.shape[1]


@dataclass
class Layout:
    """The vector holds, in order: the grid of each dimension, each set of cells, the records that meet each of the
    `conditions`, the records that have an element for each `drawn` column, each set of `unions`, each set of features,
    and the pairs. A grid and each set end with their total.

    Column dimensions come before those of encoders. `centres` are taken off a column before it is narrowed to float32.
    """

    conditions: tuple[SignalName, ...]
    dimensions: tuple[Dimension, ...]
    centres: NDArray[np.float64]
    cuts: NDArray[np.float32]
    cells: tuple[Cells, ...]
    features: tuple[Features, ...]
    pairs: Pairs
    drawn: tuple[str, ...] = ()
    unions: tuple[Unions, ...] = ()

    def __post_init__(self) -> None:
        self.columns = tuple(dict.fromkeys(str(name.column) for name in self.conditions))
        self.own_dimensions = sum(dimension.part == "column" for dimension in self.dimensions)
        sizes = [len(self.dimensions) * (CUTS + 1), *(cells.size + 1 for cells in self.cells)]
        sizes += [len(self.conditions) + len(self.drawn), *(len(unions.members) + 1 for unions in self.unions)]
        sizes += [*(len(features.variance) + 1 for features in self.features), 2 * len(self.pairs)]
        starts: list[int] = np.cumsum(sizes).tolist()
        self.cells_at = starts[: len(self.cells)]
        self.gaps_at = starts[len(self.cells)]
        # Where the shares of a drawn column find their total. Those of any other column are of all the records.
        self.totals_at = {name: at for at, name in enumerate(self.drawn, self.gaps_at + len(self.conditions))}
        self.unions_at = starts[len(self.cells) + 1 :][: len(self.unions)]
        self.features_at = starts[len(self.cells) + 1 + len(self.unions) : -2]
        self.pairs_at, self.width = starts[-2:]
        # From ABSENT on, which counts in no cell. The next code is UNSEEN in a column, and no class from an encoder.
        self._of_codes = [np.r_[each.size, each.size - (each.encoder < 0), each.of_level] for each in self.cells]
        self._counter = kernels.CellCounter(self._of_codes, [each.size for each in self.cells], self.cells_at, ABSENT)

    def count(
        self, frame: Frame, encoded: Sequence[Encoded], bounds: NDArray[np.intp]
    ) -> tuple[NDArray[np.float64], NDArray[np.float32], NDArray[np.float32]]:
        """For each stretch of rows between two `bounds`: its sums, and the extremes of each numeric column."""
        stretches, starts = len(bounds) - 1, bounds[:-1]
        sums = np.zeros((stretches, self.width))
        low, high = self._count_numbers(frame, encoded, bounds, sums)
        self._count_cells(frame, encoded, bounds, sums)
        stretch = np.repeat(np.arange(stretches), np.diff(bounds)) if self.unions else starts
        for at, name in enumerate(self.conditions, self.gaps_at):
            if (marks := CONDITIONS[name.kind].holds(frame.columns[str(name.column)])) is not None:
                sums[:, at] = count_marked(marks, bounds)
        for column, at in self.totals_at.items():
            void = frame.columns[column].void
            sums[:, at] = np.diff(bounds) if void is None else np.add.reduceat(~void, starts, dtype=np.int64)
        for unions, at in zip(self.unions, self.unions_at, strict=True):
            view, (size, count) = encoded[unions.encoder], unions.members.shape
            assert view.classes is not None
            sums[:, at + size] = np.add.reduceat(view.classes >= 0, starts, dtype=np.int64)
            if unions.of_words:
                assert view.words is not None
                row, cell = np.divmod(np.flatnonzero(view.words), size)
                sums[:, at : at + size] = np.bincount(stretch[row] * size + cell, None, stretches * size).reshape(
                    -1, size
                )
            else:
                counts = np.bincount(stretch * (count + 1) + view.classes + 1, None, stretches * (count + 1))
                sums[:, at : at + size] = counts.reshape(stretches, -1)[:, 1:] @ unions.members.T.astype(np.float64)
        for features, at in zip(self.features, self.features_at, strict=True):
            view = encoded[features.encoder]
            rows = view.features if features.unit is None else view.directions
            assert rows is not None
            present, end = ~np.isnan(rows[:, 0]), at + len(features.variance)
            rows = rows if present.all() else np.nan_to_num(rows)
            sums[:, at:end] = np.add.reduceat(rows, starts, dtype=np.float64)
            each = present if features.unit is None else squared_norms(rows) / features.unit
            sums[:, end] = np.add.reduceat(each, starts, dtype=np.float64)
        return sums, low[:, : self.own_dimensions], high[:, : self.own_dimensions]

    def _count_cells(
        self, frame: Frame, encoded: Sequence[Encoded], bounds: NDArray[np.intp], sums: NDArray[np.float64]
    ) -> None:
        codes: list[Any] = [
            frame.columns[str(each.signal.column)].values if each.encoder < 0 else encoded[each.encoder].classes
            for each in self.cells
        ]
        if codes and (library := kernels.compiled()):
            self._counter(library, codes, bounds, sums)
            return
        for own, cells, of_code, at in zip(codes, self.cells, self._of_codes, self.cells_at, strict=True):
            sums[:, at : at + cells.size + 1] = count_cells(of_code.take(own - ABSENT), cells.size, bounds)

    def _count_numbers(
        self, frame: Frame, encoded: Sequence[Encoded], bounds: NDArray[np.intp], sums: NDArray[np.float64]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Fill in the grids and the pairs, and return the extremes of every dimension."""
        grids, pairs = sums[:, : len(self.dimensions) * (CUTS + 1)], sums[:, self.pairs_at :]
        if library := kernels.compiled():
            arrays = _arrays(self.dimensions, frame, encoded)
            centres = self.centres.tolist()[: self.own_dimensions] + [0.0] * (len(arrays) - self.own_dimensions)
            columns, of = kernels.Columns(arrays, centres, len(frame), in_double=True), self.pairs
            kernels.add_pairs(library, columns, of.dimensions, of.limits, of.correlation, bounds, pairs)
            return kernels.count_grid(library, columns, self.cuts, bounds, grids)
        values = matrix(self.dimensions, self.centres, frame, encoded)
        pairs[:] = self.pairs.count(values, bounds)
        counts, low, high = count_below(values, self.cuts, bounds)
        grids[:] = counts.reshape(len(sums), -1)
        return low, high

    def grids(self, sums: NDArray[Any]) -> NDArray[Any]:
        """The part of `sums` (..., width) that holds the grids, as (..., dimensions, CUTS + 1)."""
        return sums[..., : len(self.dimensions) * (CUTS + 1)].reshape(*sums.shape[:-1], len(self.dimensions), CUTS + 1)

    def state(self) -> State:
        pairs = self.pairs
        return {
            "columns": self.columns,
            "dimensions": [[each.signal.state(), each.part, each.encoder, each.place] for each in self.dimensions],
            "centres": self.centres,
            "cuts": self.cuts,
            "cells": [[each.signal.state(), each.of_level, each.size, each.encoder] for each in self.cells],
            "features": [[each.signal.state(), each.encoder, each.variance, each.freedom] for each in self.features],
            "pairs": {
                "dimensions": pairs.dimensions,
                "low": pairs.low,
                "high": pairs.high,
                "mean": pairs.mean,
                "scale": pairs.scale,
                "correlation": pairs.correlation,
                "variance": pairs.variance,
            },
            "unions": [[each.signal.state(), each.encoder, each.members, each.outer] for each in self.unions],
            "units": [each.unit for each in self.features],
        }

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], signals: Sequence[SignalName], fields: Sequence[Field] = ()
    ) -> "Layout":
        """The reference's `signals` say which conditions it counts, and its `fields` which are drawn."""
        pairs = (
            state["pairs"][key] for key in ("dimensions", "low", "high", "mean", "scale", "correlation", "variance")
        )
        return cls(
            tuple(name for name in signals if name.kind in CONDITIONS),
            tuple(Dimension(SignalName(*signal), *rest) for signal, *rest in state["dimensions"]),
            state["centres"],
            state["cuts"],
            tuple(Cells(SignalName(*signal), *rest) for signal, *rest in state["cells"]),
            tuple(
                Features(SignalName(*signal), encoder, variance, freedom, unit)
                for (signal, encoder, variance, freedom), unit in zip(state["features"], state["units"], strict=True)
            ),
            Pairs(*pairs),
            drawn_of(fields),
            tuple(Unions(SignalName(*signal), *rest) for signal, *rest in state["unions"]),
        )


def drawn_of(fields: Sequence[Field]) -> tuple[str, ...]:
    return tuple(field.name for field in fields if field.drawn)


def matrix(
    dimensions: Sequence[Dimension], centres: NDArray[np.float64], frame: Frame, encoded: Sequence[Encoded]
) -> NDArray[np.float32]:
    """A new array (dimensions, rows)."""
    values = np.empty((len(dimensions), len(frame)), np.float32)
    with np.errstate(over="ignore"):
        for row, array in enumerate(_arrays(dimensions, frame, encoded)):
            values[row] = array - centres[row] if dimensions[row].part == "column" and centres[row] else array
    return values


def _arrays(dimensions: Sequence[Dimension], frame: Frame, encoded: Sequence[Encoded]) -> list[NDArray[Any]]:
    return [
        frame.columns[str(each.signal.column)].values
        if each.part == "column"
        else getattr(encoded[each.encoder], each.part)[:, each.place]
        for each in dimensions
    ]
