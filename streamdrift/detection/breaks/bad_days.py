"""Each probe's own bad days, and how far beyond them a step must go.

A budget asks for a height that is reached far more rarely than the past is long, so each rule here extrapolates a tail
from its peaks. `docs/benchmarks/breaks.md` shows what they are needed for.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.past import EPOCH
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.steps import WINDOWS, Steps

MEMORY_DAYS = 180
_PEAKS = 7
_ROUNDING = 1e-3
# With fewer epochs than this there is no peak to spare, and the highest is the one to go by.
_FEW_EPOCHS = 5
# What nature has done once it will do again, and a quarter worse.
_BEYOND_THE_WORST = 1.25
# A past shorter than the budget has not seen its storms. It is allowed for as by a Pareto tail (Weissman 1978) with
# this index, and by this factor at most.
_TAIL_INDEX, _MOST_DOUBT = 2, 2.0


class BadDays:
    """The highest peaks of each side, window and probe over the last half year, one from an epoch at most.

    `ticks` counts those in which each probe was tested, with the same memory.
    """

    def __init__(self, design: Design) -> None:
        shape = (_PEAKS, 2, len(WINDOWS), len(design.probes))
        self._natural = design.natural
        self._peaks, self._days = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
        self.ticks, self._records = np.zeros((2, len(design.probes)))
        self._day = 0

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
        self._peaks[self._days <= day - MEMORY_DAYS] = 0
        held, days = self._peaks.reshape(_PEAKS, -1), self._days.reshape(_PEAKS, -1)
        for each in (each.reshape(-1) for each in peaks):
            higher = np.flatnonzero(each > held.min(axis=0))
            lowest = held[:, higher].argmin(axis=0)
            held[lowest, higher], days[lowest, higher] = each[higher], day

    def doubt(self, probes: NDArray[np.bool_]) -> None:
        """Keep the peaks of these probes, but trust them no more than those of a past that has just begun."""
        self.ticks, self._records = self.ticks * ~probes, self._records * ~probes

    def redate(self, day: int) -> None:
        """As if what is held had ended on this day."""
        self._days += day - self._day
        self._day = day

    def thresholds(self, steps: Steps, rarity: NDArray[np.float64], budget_ticks: float) -> NDArray[np.float64]:
        """For each step, the height that one look in exp(`rarity`) would reach."""
        peaks = np.sort(self._peaks[:, steps.side, steps.window, steps.probe], axis=0)[::-1]
        ticks = np.maximum(self.ticks[steps.probe], 1)
        # An exponential tail from zero, through the second and third peak. The first may be a fault that was missed.
        few = ticks < _FEW_EPOCHS * EPOCH
        anchor, rank = np.where(few, peaks[0], peaks[1:3].mean(axis=0)), np.where(few, 1, 2.5)
        heights = anchor * rarity / np.log(ticks / rank + np.e)
        # Storms have a longer tail: the excesses over the lowest peak, as exponential (Davison and Smith 1990).
        excess = (peaks[1:-1] - peaks[-1]).mean(axis=0)
        stormy = np.maximum(peaks[-1] + excess * (rarity - np.log(ticks / _PEAKS)), _BEYOND_THE_WORST * peaks[0])
        doubt = np.clip((budget_ticks / self.ticks.max(initial=1)) ** (1 / _TAIL_INDEX), 1, _MOST_DOUBT)
        thresholds: NDArray[np.float64] = doubt * np.maximum(heights, stormy * self._natural[steps.probe])
        return thresholds

    def state(self) -> State:
        counts = {"ticks": self.ticks, "records": self._records, "day": self._day}
        return {"peaks": self._peaks.copy(), "days": self._days.copy(), **counts}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._peaks, self._days = state["peaks"].copy(), state["days"].copy()
        self.ticks, self._records, self._day = state["ticks"], state["records"], state["day"]
