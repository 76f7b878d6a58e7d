"""How many records of a window are worth one independent record: Kish's design effect (Survey Sampling, 1965).

A rare event has no bad days to go by. But the lines of one invoice share their country, and the readings of one
afternoon their weather, so a new country or the first snow comes in bulk. The common values of its column show
by how much.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.core.ports import State
from streamdrift.detection.breaks.probes import CELLS, Design, Measure
from streamdrift.detection.breaks.steps import ABOVE, BELOW, HIGH, LOW, WINDOWS
from streamdrift.kernels.past import Gauges, square_residuals

# As far back as the band looks.
_MEMORY_DAYS = 28
_GAUGES = (Measure.LEVEL, Measure.SIZE, Measure.LOCATION, Measure.ALONE)
# These follow a column's level, and last as long as it does.
_LASTING = (Measure.LEVEL, Measure.UNSEEN, Measure.FAR, Measure.NEW, Measure.ALONE, *CELLS)
# These are shared by the records of one tick, whatever the level.
_PASSING = (Measure.OUTSIDE, Measure.PRECISION, Measure.SURPRISE, Measure.TIES, Measure.SCATTER)


class Clustering:
    """`effects` are (windows, probes), and 1 at the least."""

    def __init__(self, design: Design) -> None:
        # Lone gaps are too rare to be gauged by column, and share one pool.
        pool = np.where(design.measures == Measure.ALONE, len(design.subjects), design.subject_of)
        places = np.flatnonzero(np.isin(design.measures, _GAUGES))
        self._gauges = Gauges(places, design.shares, pool, len(design.subjects) + 1, WINDOWS).checked()
        # For each pool: the variance if records were independent, and then each window's squared residuals.
        self._sums = np.zeros((1 + len(WINDOWS), self._gauges.pools))
        # Where each effect stands among those of the pools, which are followed by a 1.
        lasting, passing = (np.isin(design.measures, each) for each in (_LASTING, _PASSING))
        own = np.arange(len(WINDOWS))[:, None] * self._gauges.pools + pool
        self._places = np.where(lasting, own, np.where(passing, pool, -1))
        self._day = 0
        self._summarise()

    def add(self, terms: NDArray[np.float64], sound: NDArray[np.bool_], day: int) -> None:
        """From the terms (ticks, 4, probes) of consecutive ticks, where they are `sound` (ticks, probes)."""
        self._sums *= np.exp(-max(day - self._day, 0) / _MEMORY_DAYS)
        self._sums += self._squares(terms, sound)
        self._day = day
        self._summarise()

    def _squares(self, terms: NDArray[np.float64], sound: NDArray[np.bool_]) -> NDArray[np.float64]:
        if library := kernels.compiled():
            return square_residuals(library, self._gauges, terms, sound)
        places, shares, pool, pools, _ = self._gauges
        own = terms.take(places, axis=2) * sound.take(places, axis=1)[:, None]
        expected, below = (own[:, LOW] + own[:, HIGH]) / 2, own[:, BELOW]
        variance = np.where(shares[places], expected * (1 - expected / np.maximum(below, 1)), below).sum(axis=0)
        residuals = own[:, ABOVE] - expected
        windows = (np.add.reduceat(residuals, np.arange(0, len(own), length)) for length in WINDOWS.tolist())
        squares = (np.einsum("ij,ij->j", sums, sums) for sums in windows)
        return np.array([np.bincount(pool[places], each, pools) for each in (variance, *squares)], np.float64)

    def _summarise(self) -> None:
        of_pools = np.append(self._sums[1:] / np.maximum(self._sums[0], 1), 1)
        self.effects: NDArray[np.float64] = np.maximum(of_pools, 1).take(self._places)

    def state(self) -> State:
        return {"sums": self._sums.copy(), "day": self._day}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._sums, self._day = state["sums"].copy(), state["day"]
        self._summarise()
