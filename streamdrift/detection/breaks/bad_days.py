"""Each probe's own bad days, and the thresholds that follow from them and from the budget."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri

from streamdrift.detection.breaks.past import EPOCH
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.steps import WINDOWS
from streamdrift.ports import State

PEAKS = 8
MEMORY_DAYS = 180
K = dict(theta=1.0, first=1, last=3, c=1.15, z=0.25, top=1.25, e=0.7, eh=0, hard=1.0, marg=2, w=0, vw=0.1, steady=0.5)


class BadDays:
    """The highest peaks of each side, window and probe, one from an epoch at most, over the last half year."""

    def __init__(self, design: Design) -> None:
        shape = (PEAKS, 2, len(WINDOWS), len(design.probes))
        self._peaks, self._days = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
        self.ticks, self._records = np.zeros((2, len(design.probes)))
        self._day = 0
        self._soft = ~np.isin(
            design.measures,
            [Measure[m] for m in K.get("offh", "MISSING+ALONE+INVALID+COPIES+RECORDS+NEW+TIES+PRECISION").split("+")],
        )

    @property
    def usual_records(self) -> NDArray[np.float64]:
        """In a tick, for each probe."""
        return self._records / np.maximum(self.ticks, 1)

    def add(self, peaks: list[NDArray[np.float32]], ticks: NDArray[Any], records: NDArray[Any], day: int) -> None:
        """The peaks of some epochs, in whose `ticks` each probe was tested on so many `records`."""
        kept = np.exp(-max(day - self._day, 0) / MEMORY_DAYS)
        self.ticks, self._records, self._day = kept * self.ticks + ticks, kept * self._records + records, day
        self._peaks[self._days <= day - MEMORY_DAYS] = 0
        for each in peaks:
            at = np.nonzero(each > self._peaks.min(axis=0))
            place = (self._peaks[:, *at].argmin(axis=0), *at)
            self._peaks[place], self._days[place] = each[at], day

    def thresholds(self, rarity: NDArray[np.float64]) -> NDArray[np.float64]:
        ordered = np.sort(self._peaks, axis=0)[::-1]
        looks = self.ticks / WINDOWS[:, None] ** K["w"]
        rank = (K["first"] + 1 + K["last"]) / 2
        anchor = ordered[K["first"] : K["last"]].mean(axis=0)
        few = self.ticks < 5 * EPOCH
        anchor = np.where(few, ordered[0], anchor)
        growth = (rarity - K["w"] * np.log(WINDOWS[:, None])) / np.log(looks / np.where(few, 1, rank) + np.e)
        level = ordered[-2]
        excess = (ordered[1:-2] - level).mean(axis=0)
        exponential = level + K["e"] * excess * (rarity - np.log(np.maximum(self.ticks, 1) / 6))
        return np.maximum(
            K["c"] * anchor * growth ** np.where(self._soft, K["theta"], K["hard"]),
            np.maximum(exponential, K["top"] * ordered[0]) * np.where(self._soft, 1, K["eh"]),
        )

    def state(self) -> State:
        counts = {"ticks": self.ticks, "records": self._records, "day": self._day}
        return {"peaks": self._peaks.copy(), "days": self._days.copy(), **counts}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._peaks, self._days = state["peaks"].copy(), state["days"].copy()
        self.ticks, self._records, self._day = state["ticks"], state["records"], state["day"]
