"""How far a share or a correlation strays when nothing has changed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import Signal
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.probes import Kind
from streamdrift.panes.layout import Layout
from streamdrift.schema import Frame

# The recent past of a break is so many ticks.
_RUNS = 24


class Expected(NamedTuple):
    """`share` is NaN where nothing is known beyond the samples, and otherwise rests on `among` records.

    `design_effect` multiplies the variance of sampling (Kish 1965). `between` is the variance of the log odds from one
    period to the next, for a period of `usual_rows`.
    """

    share: NDArray[np.float64]
    among: NDArray[np.float64]
    design_effect: NDArray[np.float64]
    between: NDArray[np.float64]
    usual_rows: NDArray[np.float64]


class Independent:
    """Records that owe nothing to one another, in a period that was fixed beforehand."""

    periods_tried = 1

    def of_shares(self, signal: Signal, places: NDArray[np.intp]) -> Expected:
        size = len(places)
        return Expected(np.full(size, np.nan), np.ones(size), np.ones(size), np.zeros(size), np.ones(size))

    def of_pair(self, first: str, second: str) -> float:
        """The variance between periods of a correlation, on the scale of Fisher's z."""
        return 0.0


@dataclass(frozen=True)
class Clustered(Independent):
    """Records that resemble their neighbours as much as those of `past` do, which is in stream order.

    The design effect is the dispersion of a column among runs of `past`: Pearson's chi-squared over its degrees of
    freedom (McCullagh and Nelder 1989, section 4.5).
    """

    past: Frame

    def of_shares(self, signal: Signal, places: NDArray[np.intp]) -> Expected:
        plain, column = super().of_shares(signal, places), self.past.columns.get(signal.column or "")
        if column is None or column.values.ndim > 1:
            return plain
        values = column.values if column.absent is None else column.values[~column.absent]
        if len(values) < 2 * _RUNS:
            return plain
        levels, codes = np.unique(values > np.median(values) if values.dtype.kind == "f" else values, False, True)
        runs = np.arange(len(codes)) * _RUNS // len(codes)
        table = np.bincount(runs * len(levels) + codes, None, _RUNS * len(levels)).reshape(_RUNS, -1)
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(codes)
        dispersion = ((table - expected) ** 2 / expected).sum() / max((_RUNS - 1) * (len(levels) - 1), 1)
        return plain._replace(design_effect=plain.design_effect * max(dispersion, 1))


class Calibrated(Independent):
    """What the replay of the reference found, for the panes numbered `index`, which hold so many `rows`."""

    def __init__(
        self,
        layout: Layout,
        calibration: Calibration,
        index: NDArray[np.int64],
        rows: NDArray[np.int64],
        *,
        picked: bool = True,
    ) -> None:
        self._layout, self._calibration, self._probes = layout, calibration, calibration.probes
        self._expected = np.average(calibration.seasons.expected(self._probes, index), axis=0, weights=rows)
        # The longest window that fits in the period, which varies at least as much.
        window = max(int(np.searchsorted(calibration.windows, index[-1] - index[0] + 1, "right")) - 1, 0)
        self._between, self._usual_rows = calibration.between[window], calibration.usual_rows[window]
        # An onset is `picked` for its evidence too. As in the budget, each length of window counts as one try.
        self.periods_tried = len(calibration.windows) if picked else 1

    def of_shares(self, signal: Signal, places: NDArray[np.intp]) -> Expected:
        """A share without a probe of its own varies like the middling one of its column."""
        probes, found = self._probes, super().of_shares(signal, places)
        own = np.array([(name.column, name.encoder) == (signal.column, signal.encoder) for name in probes.names])
        own = own[probes.signal] & (probes.kind <= Kind.GAP)
        known = [self._calibration.design_factor**2, self._between, self._usual_rows]
        if (alike := own & (probes.kind != Kind.GAP)).any():
            for into, values in zip(found[2:], known, strict=True):
                into[:] = np.median(values[alike])
        at, probe = np.nonzero(places[:, None] == np.where(own, probes.above, -2)[own])
        for into, values in zip(found, [self._expected, probes.rows, *known], strict=True):
            into[at] = values[own][probe]
        return found

    def of_pair(self, first: str, second: str) -> float:
        """A pair's probe counts in deviations of its influence function, which to first order is Fisher's z."""
        between, pairs = self._between[self._probes.kind == Kind.PAIR], self._layout.pairs
        named = np.array(
            [self._layout.dimensions[at].signal.column in (first, second) for at in pairs.dimensions], bool
        )
        own = between[named[pairs.indices[0]] & named[pairs.indices[1]]]
        return float((own if len(own) else between).max(initial=0))
