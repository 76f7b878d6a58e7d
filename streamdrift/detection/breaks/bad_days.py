"""Each probe's own bad days, and how far beyond them a step must go: a return level, from block maxima (Coles 2001).

A peak is the highest step of an epoch, and peaks are taken to be independent and alike. A budget asks for a height that
is reached far more rarely than the past is long, so the tail is extrapolated from the few highest. In this folder,
"measured" marks a value that was chosen by hand, and that `docs/benchmarks/breaks.md` compares with having none.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdrift import kernels
from streamdrift.core.ports import State
from streamdrift.detection.breaks.past import EPOCH
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.steps import BELOW, WINDOWS
from streamdrift.kernels.past import count_exposure, find_levels, keep_peaks

# Six default budgets, and the peaks that a week of past can fill. Files hold an array of that depth.
MEMORY_DAYS, _PEAKS = 180, 7
# The tail goes through the second and third highest peak, since the first may be a fault that was missed.
# With fewer epochs than twice that rank there is no peak to spare, and it goes through the highest. Measured.
_ANCHORS, _ANCHOR_RANK, _FEW_EPOCHS = slice(1, 3), 2.5, 5
# What nature has done once it will do again, and a quarter worse. Measured.
_RECORD_MARGIN = 1.25
# A past shorter than the budget has not seen its storms. Thresholds are inflated as the quantiles of a Pareto tail are
# (Weissman 1978), with the index at which the variance ends, and by this factor at most. Measured.
_TAIL_INDEX, _MOST_INFLATION = 2, 2.0
# The normal score that sampling noise gives to one of 200 cells in one epoch of seven.
_CELL_NOISE = 4.0
# In deviations. Sums are rounded to 2 ** -16 and kept in single precision, which leaves steps well below this.
_ROUNDING = 1e-3


def exposure(
    design: Design, terms: NDArray[np.float64], sums: NDArray[np.float64], sound: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], int]:
    """(2, probes): the `sound` ticks in which each was tested, and their records. Also the ticks in which any was."""
    if library := kernels.compiled():
        return count_exposure(library, terms, sums, sound, timed=bool(design.counts[-1]))
    tested, records = (terms[:, BELOW] > 0) & sound, np.where(design.counts, sums[:, 0], sums[:, 1])
    return np.stack([tested.sum(axis=0), (records * tested).sum(axis=0)]), int(tested.any(axis=1).sum())


class BadDays:
    """The highest peaks of each side, window and probe over the last half year, one from an epoch at most.

    `ticks` counts those in which each probe was tested, with the same memory.

    An encoder's cells share their peaks, as if their highest step were one probe. One cell's own say little: it may
    have had no burst yet. The highest of so many is mostly sampling noise, which has a test of its own, so only their
    excess over that is extrapolated.

    One look in exp(`rarity`) may pass a probe's `levels`. Heights are `shrunk` distances, or else normal scores.
    """

    def __init__(self, design: Design, rarity: NDArray[np.float64], budget_ticks: float, *, shrunk: bool) -> None:
        shape = (_PEAKS, 2, len(WINDOWS), len(design.probes))
        self._natural, self._cells, self._kindred = design.natural, design.cells, design.kindred
        self._rarity, self._budget_ticks, self._shrunk = rarity.copy(), budget_ticks, shrunk
        for cells in self._kindred:
            self._rarity[cells] -= np.log(len(cells))
        self._peaks, self._days = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
        self.ticks, self._records = np.zeros((2, len(design.probes)))
        self._day = 0
        self._levels: NDArray[np.float64] | None = None

    @property
    def usual_records(self) -> NDArray[np.float64]:
        """In a tick, for each probe."""
        usual: NDArray[np.float64] = self._records / np.maximum(self.ticks, 1)
        return usual

    @property
    def none(self) -> NDArray[np.bool_]:
        """The probes that have never left their band by more than rounding."""
        return np.asarray(self._peaks.max(axis=(0, 1, 2)) < _ROUNDING)

    def add(self, peaks: list[NDArray[np.float32]], ticks: ArrayLike, records: ArrayLike, day: int) -> None:
        """The peaks of some epochs, in whose `ticks` each probe was tested on so many `records`."""
        kept = np.exp(-max(day - self._day, 0) / MEMORY_DAYS)
        self.ticks, self._records, self._day = kept * self.ticks + ticks, kept * self._records + records, day
        self._keep([self._shared(each) for each in peaks], day)
        self._levels = None

    def _keep(self, peaks: list[NDArray[np.float32]], day: int) -> None:
        if library := kernels.compiled():
            return keep_peaks(library, peaks, day, day - MEMORY_DAYS, self._peaks, self._days)
        self._peaks[self._days <= day - MEMORY_DAYS] = 0
        held, days = self._peaks.reshape(_PEAKS, -1), self._days.reshape(_PEAKS, -1)
        for each in (each.reshape(-1) for each in peaks):
            higher = np.flatnonzero(each > held.min(axis=0))
            lowest = held[:, higher].argmin(axis=0)
            held[lowest, higher], days[lowest, higher] = each[higher], day

    def _shared(self, peaks: NDArray[np.float32]) -> NDArray[np.float32]:
        peaks = peaks.copy() if self._kindred else peaks
        for cells in self._kindred:
            peaks[..., cells] = peaks[..., cells].max(axis=-1, keepdims=True)
        return peaks

    def forget(self, first: int, last: int) -> None:
        """The peaks that were added from one day to another."""
        self._peaks[(self._days >= first) & (self._days <= last)], self._levels = 0, None

    def reset_exposure(self, probes: NDArray[np.bool_], ticks: float = 0) -> None:
        """Keep the peaks of these probes, but trust them no more than those of a past of so many ticks."""
        kept, usual = np.minimum(self.ticks, ticks), self.usual_records
        self.ticks, self._records = np.where(probes, kept, self.ticks), np.where(probes, kept * usual, self._records)
        self._levels = None

    def redate(self, day: int) -> None:
        """As if what is held had ended on this day."""
        self._days += day - self._day
        self._day = day

    @property
    def levels(self) -> NDArray[np.float64]:
        """(2, windows, probes): the return levels."""
        if self._levels is None:
            noise = np.zeros(self._peaks.shape[2:], np.float32)
            if self._kindred:
                # How high a normal score of 1 is, in a window of the usual records.
                unit = np.maximum(2 * self.usual_records * WINDOWS[:, None], 1) ** -0.5 if self._shrunk else 1.0
                np.multiply(_CELL_NOISE * self._cells, unit, dtype=np.float32, out=noise)
            shortfall = (self._budget_ticks / self.ticks.max(initial=1)) ** (1 / _TAIL_INDEX)
            self._levels = self._return_levels(noise, min(max(shortfall, 1), _MOST_INFLATION))
        return self._levels

    def _return_levels(self, noise: NDArray[np.float32], inflation: float) -> NDArray[np.float64]:
        if library := kernels.compiled():
            return find_levels(library, self._peaks, noise, self.ticks, self._rarity, self._natural, inflation)
        peaks = np.maximum(np.sort(self._peaks, axis=0)[::-1] - noise, 0)
        ticks, rarity = np.maximum(self.ticks, 1), self._rarity
        few = ticks < _FEW_EPOCHS * EPOCH
        anchor, rank = np.where(few, peaks[0], peaks[_ANCHORS].mean(axis=0)), np.where(few, 1, _ANCHOR_RANK)
        # Of n exponential heights, the k-th highest is near log(n / k) scales. The e keeps that at one or more.
        exponential = anchor * rarity / np.log(ticks / rank + np.e)
        # Storms have a longer tail: peaks over a threshold, with exponential excesses (Davison and Smith 1990).
        mean_excess = (peaks[1:-1] - peaks[-1]).mean(axis=0)
        stormy = np.maximum(peaks[-1] + mean_excess * (rarity - np.log(ticks / _PEAKS)), _RECORD_MARGIN * peaks[0])
        levels: NDArray[np.float64] = noise + inflation * np.maximum(exponential, stormy * self._natural)
        return levels

    def state(self) -> State:
        counts = {"ticks": self.ticks, "records": self._records, "day": self._day}
        return {"peaks": self._peaks.copy(), "days": self._days.copy(), **counts}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._peaks, self._days, self._levels = state["peaks"].copy(), state["days"].copy(), None
        self.ticks, self._records, self._day = state["ticks"], state["records"], state["day"]
