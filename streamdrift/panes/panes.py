"""Panes: what is kept of each hop of the stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
        joined = cls(**{name: np.concatenate([vars(part)[name] for part in filled]) for name in vars(filled[0])})
        steps = np.diff(joined.index)
        if (steps > 0).all():
            return joined
        if (steps < 0).any():
            joined = joined[np.argsort(joined.index, kind="stable")]
        first = np.r_[True, np.diff(joined.index) > 0]
        merged, into = joined[first], np.cumsum(first) - 1
        for row in np.flatnonzero(~first).tolist():
            place = slice(into[row], into[row] + 1)
            for name, combine in _MERGED_BY.items():
                combine(vars(merged)[name][place], vars(joined)[name][row], out=vars(merged)[name][place])
        return merged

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
