"""What is remembered of the values that came before."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.core.ports import State
from streamdrift.detection.breaks.probes import JEFFREYS, Design
from streamdrift.kernels.past import count_values

# Values are counted in this many cells, by their hash. A new value in a column of 200 is mistaken once in twenty.
_CELLS = 4096
# Counts halve in two weeks, and a value is new again twelve weeks after its only visit.
_HALF_LIFE_DAYS, _FORGOTTEN = 14, 2.0**-6
# As far back as the band looks. References hold a row for each day.
_RANGE_DAYS = 28
# A value is outside if it passes the recent range by that range again, or where that is nearer by a factor of two.
_MOST_MARGIN = float(np.log(2))


class Known:
    """How often each column has lately held each value, and its extremes on each of the last days."""

    def __init__(self, design: Design) -> None:
        self._counts = np.zeros((len(design.valued), _CELLS), np.float32)
        self._extremes = np.full((_RANGE_DAYS, 2, len(design.numbers.columns)), -np.inf, np.float32)
        self._day = 0
        self._totals, self._ranges = self._summary()

    def add(self, sized: NDArray[np.float64], hashes: NDArray[np.uint32], kept: NDArray[np.bool_], day: int) -> None:
        """The values that are `kept`, as (columns, records)."""
        passed, self._day = max(day - self._day, 0), day
        for each in range(day, day - min(passed, _RANGE_DAYS), -1):
            self._extremes[each % _RANGE_DAYS] = -np.inf
        self._totals, self._ranges = self._count(sized, hashes, kept, 0.5 ** (passed / _HALF_LIFE_DAYS))

    def _count(
        self, sized: NDArray[np.float64], hashes: NDArray[np.uint32], kept: NDArray[np.bool_], fading: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Gives the new `_summary`."""
        if library := kernels.compiled():
            return count_values(library, sized, hashes, kept, fading, self._day, self._counts, self._extremes)
        self._counts *= np.float32(fading)
        np.add.at(self._counts.reshape(-1), self._cells(hashes)[kept & (hashes > 0)], np.float32(1))
        sized, today = np.where(kept[: len(sized)], sized, np.nan), self._extremes[self._day % _RANGE_DAYS]
        for side, sign in enumerate((-1, 1)):
            today[side] = np.fmax(today[side], np.fmax.reduce(sign * sized, axis=1, initial=-np.inf))
        return self._summary()

    def forget(self, first: int, last: int) -> None:
        """The extremes that were added from one day to another."""
        days = np.arange(max(first, self._day + 1 - _RANGE_DAYS), min(last, self._day) + 1)
        self._extremes[days % _RANGE_DAYS] = -np.inf
        self._totals, self._ranges = self._summary()

    def _summary(self) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """The total of each column's counts (columns, 1), and the range of sizes that are inside (2, numbers, 1)."""
        # The second most extreme day counts, so that one wild value does not widen the range for weeks.
        second, first = np.sort(self._extremes, axis=0)[-2:].astype(np.float64)
        edges = np.where(np.isfinite(second), second, np.where(np.isfinite(first), first, np.inf))
        # The last term is what storing the extremes in single precision may have taken off them.
        low, high = edges + np.minimum(edges.sum(axis=0), _MOST_MARGIN) + 1e-6 * np.abs(edges)
        return self._counts.sum(axis=1, keepdims=True), np.stack([-low, high])[:, :, None]

    @property
    def tables(self) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float64]]:
        """What a kernel needs for `outside` and `familiarity`."""
        return self._counts, self._totals, self._ranges

    @staticmethod
    def _cells(hashes: NDArray[np.uint32]) -> NDArray[np.intp]:
        return (hashes & np.uint32(_CELLS - 1)) + _CELLS * np.arange(len(hashes))[:, None]

    def outside(self, sized: NDArray[np.float64]) -> NDArray[np.bool_]:
        outside: NDArray[np.bool_] = (sized < self._ranges[0]) | (sized > self._ranges[1])
        return outside

    def familiarity(self, hashes: NDArray[np.uint32]) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        """Whether each value is new, and its usual share."""
        counts = self._counts.reshape(-1).take(self._cells(hashes))
        return (counts < _FORGOTTEN) & (hashes > 0), (counts + JEFFREYS) / (self._totals + 2 * JEFFREYS)

    @property
    def uninformed(self) -> list[int]:
        """The columns of which no value is known."""
        return [column for column, (total,) in enumerate(self._totals.tolist()) if not total]

    def state(self) -> State:
        return {"counts": self._counts.copy(), "extremes": self._extremes.copy(), "day": self._day}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._counts, self._extremes, self._day = state["counts"].copy(), state["extremes"].copy(), state["day"]
        self._totals, self._ranges = self._summary()
