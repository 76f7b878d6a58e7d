"""How many records of a window are worth one independent record: Kish's design effect (Survey Sampling, 1965).

A rare event has no bad days to go by. But the lines of one invoice share their country, and the readings of one
afternoon their weather, so a new country or a record temperature comes in bulk. The common values of its column show
by how much.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.bad_days import K
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.steps import ABOVE, BELOW, HIGH, LOW, WINDOWS
from streamdrift.ports import State

_MEMORY_DAYS = 28


class Clustering:
    """`effects` are (windows, probes), and 1 at the least."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._gauges = np.flatnonzero(
            np.isin(design.measures, (Measure.LEVEL, Measure.SIZE, Measure.LOCATION, Measure.ALONE))
        )
        self._pool = np.where(design.measures == Measure.ALONE, len(design.subjects), design.subject_of)
        # For each window and subject: the squared residuals, and what they would be for independent records.
        self._sums = np.zeros((2, len(WINDOWS), len(design.subjects) + 1))
        self._day = 0
        self._summarise()

    def add(self, terms: NDArray[np.float64], day: int) -> None:
        """From the terms (ticks, 4, probes) of consecutive sound ticks."""
        design, own = self._design, terms[:, :, self._gauges]
        expected = (own[:, LOW] + own[:, HIGH]) / 2
        variance = np.where(
            design.shares[self._gauges], expected * (1 - expected / np.maximum(own[:, BELOW], 1)), own[:, BELOW]
        )
        self._sums *= np.exp(-max(day - self._day, 0) / _MEMORY_DAYS)
        self._day, subjects = day, self._pool[self._gauges]
        self._sums[1] += np.bincount(subjects, variance.sum(axis=0), len(design.subjects) + 1)
        for place, window in enumerate(WINDOWS.tolist()):
            residuals = np.add.reduceat(own[:, ABOVE] - expected, np.arange(0, len(own), window))
            self._sums[0, place] += np.bincount(subjects, (residuals**2).sum(axis=0), len(design.subjects) + 1)
        self._summarise()

    def _summarise(self) -> None:
        design = self._design
        effects = np.maximum(self._sums[0] / np.maximum(self._sums[1], 1), 1)[:, self._pool]
        names = lambda k, d: np.isin(design.measures, [Measure[m] for m in K.get(k, d).split("+") if m])
        natural = names("off_nat", "LEVEL+UNSEEN+FAR+OUTSIDE+NEW+ALONE")
        self.effects: NDArray[np.float64] = np.where(
            natural, effects, np.where(names("off_tick", "PRECISION+SURPRISE+TIES+SCATTER"), effects[:1], 1)
        )

    def state(self) -> State:
        return {"sums": self._sums.copy(), "day": self._day}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._sums, self._day = state["sums"].copy(), state["day"]
        self._summarise()
