"""The values of one numeric measure in one period."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdrift.diagnosis.sentences.periods import Period, Shares
from streamdrift.panes.grid import CUTS


class Values:
    """`measured` has one for each record of the period's sample, or NaN. Those of a `column` may be on a grid too."""

    def __init__(self, period: Period, measured: NDArray[Any], column: str | None = None) -> None:
        present = ~np.isnan(measured)
        order = np.argsort(measured[present], kind="stable")
        self.period, self.dtype = period, measured.dtype
        self.sorted, self._weights = measured[present][order].astype(np.float64), period.weights_of(present)[order]
        self._running = np.r_[0, np.cumsum(self._weights)]
        self.dimension = period.counts.dimension(column) if period.counts and column is not None else None

    @property
    def cuts(self) -> NDArray[np.float64]:
        """Those of the grid, if there is one."""
        if self.period.counts is None or self.dimension is None:
            return np.zeros(0)
        layout = self.period.counts.layout
        cuts: NDArray[np.float64] = layout.cuts[self.dimension].astype(np.float64) + layout.centres[self.dimension]
        return cuts

    @property
    def constant(self) -> bool:
        """Whether all the values of the period are known to be the same."""
        counts, at = self.period.counts, self.dimension
        if counts is not None and counts.low is not None and counts.high is not None and at is not None:
            return bool(counts.low[at] == counts.high[at] and self.sorted[0] == self.sorted[-1])
        return self.period.whole and self.sorted[0] == self.sorted[-1]

    def at_most(self, cuts: ArrayLike) -> Shares:
        return self.period.sampled(self._running[np.searchsorted(self.sorted, cuts, "right")], self._weights)

    def at(self, values: NDArray[np.float64]) -> Shares:
        low, high = (self._running[np.searchsorted(self.sorted, values, side)] for side in ("left", "right"))
        shares = self.period.sampled(high - low, self._weights)
        return shares._replace(exact=shares.exact | self.constant)

    def on_grid(self, chosen: NDArray[np.intp], cuts: NDArray[np.float64]) -> Shares:
        """The shares at or below the `chosen` of a grid's `cuts`."""
        if self.period.counts is None or self.dimension is None:
            return self.at_most(cuts[chosen])
        first = self.dimension * (CUTS + 1)
        return self.period.counts.shares(first + chosen, self.period.counts.sums[first + CUTS])

    def quantile(self, share: float) -> float:
        """Of a whole period, as NumPy gives it. Otherwise a sampled value, from the cell of the grid that holds it.

        That is post-stratification (Holt and Smith 1979), and leaves an error of rank within one cell.
        """
        if self.period.whole and np.isfinite(exact := np.quantile(self.sorted, share)):
            return float(exact)
        first, end = 0, len(self.sorted)
        if len(cuts := self.cuts):
            shares = np.r_[0, self.on_grid(np.arange(CUTS), cuts).share, 1]
            cell = int(np.searchsorted(shares, share))
            low, high = np.r_[0, np.searchsorted(self.sorted, cuts, "right"), end][cell - 1 : cell + 1].tolist()
            if low < high:
                first, end, share = low, high, (share - shares[cell - 1]) / (shares[cell] - shares[cell - 1])
        wanted = self._running[first] + share * (self._running[end] - self._running[first])
        return float(self.sorted[np.clip(np.searchsorted(self._running, wanted) - 1, first, end - 1)])
