"""Running totals over the last ticks, with a row for each seat of a roster."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamdrift.core.ports import State


def seated(array: NDArray[Any], seats: int, axis: int = 0, fill: float = 0) -> NDArray[Any]:
    """With so many seats along this axis."""
    widths = [(0, (seats - size) * (at == axis % array.ndim)) for at, size in enumerate(array.shape)]
    return np.pad(array, widths, constant_values=fill)


class Totals:
    """`ring` is (depth + 1, *shape, seats, ...): the totals up to each of the last ticks, whose `end` is the next.

    A window's sum is one subtraction, however long it is.
    """

    def __init__(self, depth: int, shape: tuple[int, ...], dtype: DTypeLike, end: int) -> None:
        self.depth, self.end = depth, end
        self.ring: NDArray[Any] = np.zeros((depth + 1, *shape), dtype)

    def place(self, ticks: Any) -> Any:
        """Where the totals before these ticks stand. Ticks that are no longer held count as empty."""
        return np.maximum(ticks, self.end - self.depth) % (self.depth + 1)

    def before(self, tick: int) -> NDArray[Any]:
        row: NDArray[Any] = self.ring[max(tick, self.end - self.depth) % (self.depth + 1)]
        return row

    def over(self, first: Any, end: Any, *where: Any) -> NDArray[Any]:
        """The sums from each `first` tick to below its `end`, at these indices."""
        sums: NDArray[Any] = self.ring[self.place(end), *where] - self.ring[self.place(first), *where]
        return sums

    def each(self, *where: Any) -> NDArray[Any]:
        """The ticks that are held, one by one."""
        held = self.ring[:, *where][self.place(np.arange(self.end - self.depth, self.end + 1))]
        return np.asarray(np.diff(held, axis=0))

    def open(self) -> NDArray[Any]:
        """The totals that are to take the next tick."""
        last, self.end = self.ring[self.end % len(self.ring)], self.end + 1
        row: NDArray[Any] = self.ring[self.end % len(self.ring)]
        row[...] = last
        return row

    def rebase(self) -> None:
        """Keep the totals small, and so precise."""
        self.ring -= self.before(self.end - self.depth).copy()

    def restart(self, end: int) -> None:
        self.ring[...], self.end = 0, end

    def state(self) -> State:
        """Only the rows that a tick has changed. The seats are the second axis of a tick."""
        held = self.ring[self.place(np.arange(self.end - self.depth, self.end + 1))].swapaxes(1, 2)
        changed = np.ones(held.shape[:2], np.bool_)
        changed[1:] = (held[1:] != held[:-1]).any(axis=tuple(range(2, held.ndim)))
        return {"end": self.end, "changed": changed, "rows": held[changed]}

    def restore(self, state: Mapping[str, Any]) -> None:
        changed, self.end = state["changed"], state["end"]
        latest = np.maximum.accumulate((np.cumsum(changed) - 1).reshape(changed.shape) * changed, axis=0)
        order = np.argsort(self.place(np.arange(self.end - self.depth, self.end + 1)))
        rows = state["rows"]
        self.ring = np.empty((len(order), rows.shape[1], changed.shape[1], *rows.shape[2:]), rows.dtype)
        for place, tick in enumerate(order.tolist()):
            self.ring[place] = rows[latest[tick]].swapaxes(0, 1)
