"""Panes: what is kept of each hop of the stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State

_MERGED_BY = {"rows": np.add, "sums": np.add, "tallies": np.add, "low": np.fmin, "high": np.fmax, "latest": np.maximum}


@dataclass(frozen=True)
class Panes:
    """Summaries of some panes, one row of each array a pane. None of them is empty.

    `index` ascends: pane i covers the times, or the record numbers, from i hops to below i + 1. `sums` follow a
    `Layout`, `tallies` are the model's, `low` and `high` are the extremes of each numeric column, and `latest` is the
    newest event time, or 0 without one.
    """

    index: NDArray[np.int64]
    rows: NDArray[np.int64]
    sums: NDArray[np.floating]
    tallies: NDArray[np.float64]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    latest: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Panes":
        return Panes(**{name: part[chosen] for name, part in vars(self).items()})

    @classmethod
    def merge(cls, parts: Sequence["Panes"]) -> "Panes":
        """Add up the summaries of the same pane. The order of `parts` changes nothing but rounding."""
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        index = np.concatenate([part.index for part in filled])
        if (index[1:] > index[:-1]).all():
            return cls(**{name: np.concatenate([vars(part)[name] for part in filled]) for name in vars(filled[0])})
        index, arrays = np.unique(index), [vars(part) for part in filled]
        merged = {
            name: np.empty((len(index), *arrays[0][name].shape[1:]), np.result_type(*(each[name] for each in arrays)))
            for name in _MERGED_BY
        }
        held = np.zeros(len(index), np.bool_)
        for part in arrays:
            places = index.searchsorted(part["index"])
            # Sums are wide, so each stretch of neighbours is copied or added once, and in place.
            cuts = np.flatnonzero((places[1:] != places[:-1] + 1) | (held[places[1:]] != held[places[:-1]])) + 1
            for start, end in pairwise([0, *cuts.tolist(), len(places)]):
                first = int(places[start])
                for name, combine in _MERGED_BY.items():
                    into = merged[name][first : first + end - start]
                    if held[first]:
                        combine(into, part[name][start:end], out=into)
                    else:
                        into[:] = part[name][start:end]
            held[places] = True
        return cls(index, **merged)

    def split(self, pane: int) -> tuple["Panes", "Panes"]:
        """The panes below this one, and a copy of the others."""
        cut = int(np.searchsorted(self.index, pane))
        return self[:cut], self[np.arange(cut, len(self))]

    def widened(self, width: int) -> "Panes":
        """With tallies of this width. Those that an earlier release did not count are 0."""
        return replace(self, tallies=np.pad(self.tallies, ((0, 0), (0, width - self.tallies.shape[1]))))

    def state(self) -> State:
        sums = {"index": self.index, "rows": self.rows, "sums": self.sums, "tallies": self.tallies}
        return sums | {"low": self.low, "high": self.high, "latest": self.latest}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Panes":
        return cls(*(state[key] for key in ("index", "rows", "sums", "tallies", "low", "high", "latest")))


def bounds_of(index: NDArray[np.integer]) -> NDArray[np.intp]:
    """Where each run of equal pane numbers begins, and where the last one ends."""
    return np.concatenate([[0], np.flatnonzero(index[1:] != index[:-1]) + 1, [len(index)]])


def ranks_of(index: NDArray[np.int64]) -> NDArray[np.intp]:
    """The place of each number among the distinct ones. They come in runs, and only the first of each is sorted."""
    if not len(index):
        return np.zeros(0, np.intp)
    bounds = bounds_of(index)
    firsts = index[bounds[:-1]]
    return np.repeat(np.unique(firsts).searchsorted(firsts), bounds[1:] - bounds[:-1])


def places_in_runs(index: NDArray[np.integer]) -> NDArray[np.intp]:
    """How many equal numbers stand just before each."""
    bounds = bounds_of(index)
    return np.arange(len(index)) - np.repeat(bounds[:-1], bounds[1:] - bounds[:-1])
