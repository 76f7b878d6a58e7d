"""The strength of every probe at a run of looks."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.deviations import Scores


class Strengths:
    """`values` are (looks, windows, probes), for the looks at these `places` among the closed panes.

    Each look has one of `panes` and `rows`. A window that reaches back before its signal's `clear_from` does not count,
    and its values are made zero. `best` (looks, signals) is the largest that is left, without its sign.
    """

    def __init__(
        self,
        calibration: Calibration,
        places: range,
        panes: NDArray[np.int64],
        rows: NDArray[np.int64],
        values: Scores,
        clear_from: NDArray[np.int64],
    ) -> None:
        self.calibration, self.places, self.panes, self.rows, self.values = calibration, places, panes, rows, values
        probes, longest, latest = calibration.probes, calibration.windows[-1], clear_from.max()
        if looks := int(np.searchsorted(panes, latest + longest - 1)):
            begins = (panes[:looks] + 1)[:, None] - np.array(calibration.windows)
            own = clear_from[probes.signal]
            cut = np.flatnonzero(own > begins[0, -1])
            values[:looks, :, cut] *= begins[:, :, None] >= own[cut]
        self._highest, self._lowest, starts = values.max(axis=1), values.min(axis=1), probes.bounds[:-1]
        self.best: Scores = np.abs(np.maximum.reduceat(np.maximum(self._highest, -self._lowest), starts, axis=1))

    def within(self, places: range, clear_from: NDArray[np.int64]) -> "Strengths":
        """At some of these looks, once fewer windows count."""
        at = self.looks(places)
        return Strengths(self.calibration, places, self.panes[at], self.rows[at], self.values[at], clear_from)

    def looks(self, places: range) -> slice:
        return slice(places.start - self.places.start, places.stop - self.places.start)

    def of(self, signal: int, place: int) -> Scores:
        """(windows, probes)."""
        first, end = self.calibration.probes.bounds[signal : signal + 2]
        return self.values[place - self.places.start, :, first:end]

    @cached_property
    def crossings(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """The place, probe and side (0 for down) of every strength that reaches 1."""
        crossed = np.flatnonzero(np.hstack([self._lowest <= -1, self._highest >= 1]))
        looks, sided = np.divmod(crossed, 2 * self.values.shape[2])
        sides, probes = np.divmod(sided, self.values.shape[2])
        return looks + self.places.start, probes, sides
