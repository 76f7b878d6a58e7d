"""The tallies of every segment in the latest panes, in bounded memory."""

from bisect import bisect_left, insort
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdrift.core.ports import State
from streamdrift.panes.cells import Cells

# For each column: 5 MB, which holds the default 256 panes of 256 segments. More segments reach less far back.
_MOST_CELLS = 65_536


class SegmentBook:
    """Every pane from `first` on is whole. `edits` rises whenever what it holds changes."""

    def __init__(self, columns: int, width: int) -> None:
        none = np.zeros(0, np.int64)
        self._most, self._none = columns * _MOST_CELLS, Cells(none, none, np.zeros((0, width)))
        # The panes that have cells, in order, and the number of those cells.
        self._panes: dict[int, Cells] = {}
        self._order: list[int] = []
        self._held, self.first, self.edits = 0, -(2**62), 0

    def add(self, cells: Cells) -> None:
        for pane, own in cells.split(self.first)[1].by_pane().items():
            if (earlier := self._panes.get(pane)) is None:
                insort(self._order, pane)
            self._panes[pane] = own if earlier is None else Cells.merge([earlier, own])
            self._held += len(self._panes[pane]) - len(earlier or ())
        self.edits += 1

    def forget(self, first: int, last: int) -> None:
        """Keep as many of the panes from `first` to `last` as there is room for, and all later ones."""
        self.first, room = max(self.first, first), self._most
        for pane in reversed(self._among(-(2**63), last + 1)) if self._held > room else ():
            if (room := room - len(self._panes[pane].keys)) < 0:
                self.first = max(self.first, pane + 1)
                break
        self._drop(slice(bisect_left(self._order, self.first)))

    def _among(self, first: int, end: int) -> list[int]:
        return self._order[bisect_left(self._order, first) : bisect_left(self._order, end)]

    def _drop(self, places: slice) -> None:
        self._held -= sum(len(self._panes.pop(pane)) for pane in self._order[places])
        del self._order[places]

    def between(self, first: int, end: int) -> Cells:
        return Cells.joined([self._none, *(self._panes[pane] for pane in self._among(first, end))])

    def of(self, key: int, first: int, end: int = 2**62) -> Cells:
        """Those of one segment."""
        found = []
        for pane in self._among(first, end):
            own = self._panes[pane]
            if (place := own.keys.searchsorted(key)) < len(own) and own.keys[place] == key:
                found.append((pane, own.tallies[place]))
        index = np.array([pane for pane, _ in found], np.int64)
        return Cells(index, np.full(len(index), key), np.array([own for _, own in found])) if found else self._none

    def rewind(self, pane: int) -> None:
        self._drop(slice(bisect_left(self._order, pane), None))
        self.first, self.edits = self.first if self._panes else -(2**62), self.edits + 1

    def state(self) -> State:
        return {"cells": self.between(self.first, 2**63).state(), "first": self.first}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._drop(slice(None))
        self.first = state["first"]
        self.add(Cells.from_state(state["cells"]))
