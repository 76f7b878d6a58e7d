"""The measured tallies of the latest panes that have labels, however late those came."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.sheet import RECORDS


@dataclass(frozen=True)
class Scorebook:
    """One row of each array a pane, in order of `index`. `rows` (panes, 2) count the records before its two ends."""

    index: NDArray[np.int64]
    rows: NDArray[np.int64]
    tallies: Floats

    @classmethod
    def empty(cls, width: int) -> "Scorebook":
        return cls(np.zeros(0, np.int64), np.zeros((0, 2), np.int64), np.zeros((0, width)))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, part: slice | NDArray[np.bool_]) -> "Scorebook":
        return Scorebook(self.index[part], self.rows[part], self.tallies[part])

    def since(self, pane: int) -> "Scorebook":
        return self[int(self.index.searchsorted(pane)) :]

    def before(self, pane: int) -> "Scorebook":
        return self[: int(self.index.searchsorted(pane))]

    @property
    def total(self) -> Floats:
        return np.asarray(self.tallies.sum(axis=0))

    @cached_property
    def labelled_share(self) -> float:
        """Of the records in these panes."""
        return float(self.tallies[:, RECORDS].sum()) / max(int((self.rows[:, 1] - self.rows[:, 0]).sum()), 1) or 1.0

    @cached_property
    def gaps(self) -> NDArray[np.int64]:
        """The records that lie between each pane and the next."""
        return self.rows[1:, 0] - self.rows[:-1, 1]

    def plus(self, other: "Scorebook") -> "Scorebook":
        """More labels for the same panes, or for others."""
        index, rows = np.concatenate([self.index, other.index]), np.concatenate([self.rows, other.rows])
        tallies = np.concatenate([self.tallies, other.tallies])
        if (index[1:] > index[:-1]).all():
            return Scorebook(index, rows, tallies)
        order = np.argsort(index, kind="stable")
        index, starts = np.unique(index[order], return_index=True)
        ends = np.minimum.reduceat(rows[order, 0], starts), np.maximum.reduceat(rows[order, 1], starts)
        return Scorebook(index, np.column_stack(ends), np.add.reduceat(tallies[order], starts))

    def state(self) -> State:
        return {"index": self.index, "rows": self.rows, "tallies": self.tallies}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Scorebook":
        return cls(state["index"], state["rows"], state["tallies"])
