"""What the windows show of the alarms at each of a run of looks, if none is raised, lowered or blamed meanwhile.

Long windows remember a change for days, so they are overruled by any window that saw it clearly and no longer does.
Patience grows with an alarm's age and is counted in rows too, so that a quiet night closes nothing.
"""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.alarm import Alarm, blamed
from streamdrift.detection.drift.strengths import Strengths

# Closing is hysteresis of our own design. Its levels are strengths, where 1 opens an incident and noise is about 0.2.
# A slight change is over when no window reaches _FADED, and is back at STIRRING.
_FADED, STIRRING = 0.45, 0.7
# A window whose mean was _CLEAR has seen a recovery when it stays _DROP below that mean, and below _REMNANT of it.
_CLEAR, _DROP, _REMNANT = 0.7, 0.4, 0.55
# Recovery must last so many looks, a quarter of the alarm's age between them, and hold _TRAFFIC of their usual rows.
_LEAST_PATIENCE, _MOST_PATIENCE, _TRAFFIC = 4, 8, 0.75
_NONE = np.iinfo(np.int64).min

Floats = NDArray[np.float64]


class Outlook:
    """For the looks at these `places`. It changes an alarm only in `settle`.

    `hopes` has, for each signal, the places at which its change seems over, each with a pane that is free of it.
    Arrays are (looks, windows, alarms). A look at which a window still shows the change is said to be loud.
    """

    def __init__(self, alarms: Mapping[int, Alarm], strengths: Strengths, places: range) -> None:
        self.places, self._columns = places, {signal: column for column, signal in enumerate(alarms)}
        calibration, at = strengths.calibration, strengths.looks(places)
        windows, usual_rows, panes = np.array(calibration.windows), calibration.rows_per_look, strengths.panes[at]
        highest, averages = _of_blamed(alarms, strengths, at)
        views = np.array([alarm.views for alarm in alarms.values()]).transpose(1, 2, 0)
        counts = np.array([(alarm.looks, alarm.faded_looks, alarm.grace) for alarm in alarms.values()]).T
        quiet_looks, quiet_since = np.array([alarm.quiet for alarm in alarms.values()]).transpose(1, 2, 0)

        # The sums of strength and of rows up to the last loud look before these, and then up to each of them.
        sums = np.empty((len(places) + 1, 2, *averages.shape[1:]))
        sums[0], sums[1:, 1] = views[:2], strengths.rows[at, None, None]
        np.multiply(averages, sums[1:, 1], out=sums[1:, 0])
        sums[1] += views[2:]
        self._sums = np.cumsum(sums, axis=0, out=sums)
        # A window that crossed by luck has not seen the change clearly, so its mean starts from some silence.
        means = sums[:, 0] / (sums[:, 1] + usual_rows * np.maximum(windows / 4, 1)[:, None])
        bars = np.minimum(np.minimum(_REMNANT * means, means - _DROP), STIRRING)
        bars[means < _CLEAR] = -np.inf

        # Looks are counted from 1, so the last loud one before them has a number of 0 or less.
        numbers = np.arange(1, len(places) + 1)
        loud = np.where(_loud(averages, bars), numbers[:, None, None], -quiet_looks)
        self._last_loud = np.maximum.accumulate(np.concatenate([-quiet_looks[None], loud]))
        self._panes, self._quiet_since = panes, quiet_since
        stirring = strengths.best[at, list(alarms)] >= STIRRING
        self._faded_looks = numbers[:, None] - np.maximum.accumulate(np.where(stirring, numbers[:, None], -counts[1]))

        patience = np.maximum(((counts[0] + numbers[:, None]) // 4).clip(_LEAST_PATIENCE, _MOST_PATIENCE), counts[2])
        waits = np.maximum(patience[:, None], (windows // 3)[:, None])
        free = np.full(stirring.shape, _NONE)
        if (faded := self._faded_looks >= np.maximum(patience, _MOST_PATIENCE)).any():
            np.copyto(free, panes[:, None] - windows[-1], where=faded & (highest.max(axis=1) < _FADED))
        if (waited := numbers[:, None, None] - self._last_loud[1:] >= waits).any():
            look, window, column = np.nonzero(waited)
            last = self._last_loud[look + 1, window, column]
            since = np.where(last < 0, quiet_since[window, column], panes[last.clip(0)])
            rows = sums[look + 1, 1, window, column] - sums[last.clip(0), 1, window, column]
            # A change that has only become weaker still shows in the longest window that the quiet stretch fills.
            filled = look, np.searchsorted(windows, panes[look] + windows[window] - since, "right") - 1, column
            over = (rows >= _TRAFFIC * waits[waited] * usual_rows) & (highest[filled] < STIRRING)
            over = np.flatnonzero(over & (averages[filled] < _FADED))
            # The shortest window that has seen it end tells since when.
            cells, shortest = np.unique(look[over] * len(alarms) + column[over], return_index=True)
            free.flat[cells] = np.minimum(since, panes[look] + 1 - windows[0])[over[shortest]]
        self.hopes = {
            signal: _unopposed(strengths, signal, places, free[:, column])
            for signal, column, hopeful in zip(alarms, range(len(alarms)), (free != _NONE).any(axis=0), strict=True)
            if hopeful
        }

    def settle(self, alarms: Mapping[int, Alarm], end: int) -> None:
        """Give these of its alarms what their windows have seen at the looks below this place."""
        if not (looks := end - self.places.start):
            return
        before, last = self._last_loud[looks - 1 : looks + 1]
        spoken = np.take_along_axis(self._sums, np.maximum(last, 0)[None, None], axis=0)[0]
        views = np.concatenate([spoken, self._sums[looks] - spoken])
        quiet = np.array([looks - last, np.where(before < 0, self._quiet_since, self._panes[np.maximum(before, 0)])])
        faded_looks = self._faded_looks[looks - 1].tolist()
        for signal, alarm in alarms.items():
            column = self._columns[signal]
            alarm.views, alarm.quiet, alarm.faded_looks = views[..., column], quiet[..., column], faded_looks[column]


def _of_blamed(alarms: Mapping[int, Alarm], strengths: Strengths, at: slice) -> tuple[Floats, Floats]:
    """The highest and the average strength of each alarm's probes, in the directions in which they crossed."""
    probes, signs = blamed(alarms, strengths.calibration.probes.bounds)
    sizes = [len(alarm.probes) for alarm in alarms.values()]
    signed, firsts = strengths.values[at].take(probes, axis=2) * signs.astype(np.float64), [0, *accumulate(sizes[:-1])]
    return np.maximum.reduceat(signed, firsts, axis=2), np.add.reduceat(signed, firsts, axis=2) / sizes


def _loud(averages: Floats, bars: Floats) -> NDArray[np.bool_]:
    """A look is loud if it reaches the bar that the last loud one set. `bars` begins with the one that stands."""
    loud, bar = np.empty(averages.shape, np.bool_), bars[0].copy()
    for average, own, reached in zip(averages, bars[1:], loud, strict=True):
        np.putmask(bar, np.greater_equal(average, bar, reached), own)
    return loud


def _unopposed(strengths: Strengths, signal: int, places: range, free: NDArray[np.int64]) -> dict[int, int]:
    """Another probe of the signal may have crossed in a window that holds nothing of the change that is over."""
    calibration, looks = strengths.calibration, np.flatnonzero(free != _NONE)
    (first, end), at = calibration.probes.bounds[signal : signal + 2], looks + strengths.looks(places).start
    fresh = (strengths.panes[at] + 1)[:, None] - np.array(calibration.windows) >= free[looks, None]
    looks = looks[~(fresh & (np.abs(strengths.values[at, :, first:end]) >= 1).any(axis=2)).any(axis=1)]
    return dict(zip((looks + places.start).tolist(), free[looks].tolist(), strict=True))
