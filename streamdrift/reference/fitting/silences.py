"""Which silences of a reference are out of its rhythm, as a night, a weekend or a wait between batches is not."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.spans import DAY, HOUR, WEEK, Span
from streamdrift.panes.local_time import is_weekend, local_times
from streamdrift.panes.panes import Panes

_FEWEST_LOST = 50
# Two days off and the nights around them.
_LONGEST_WEEKEND = 3 * DAY
# A loss that this many silences reach, and this share of them, is a habit of the stream.
_HABIT, _HABIT_SHARE = 4, 0.1


def records_due(panes: Panes, hop: Span, timezone: str, *, daily: bool) -> NDArray[np.float64]:
    """For each pane but the last, the records that are missing before the next, or 0 if that is nothing unusual."""
    index = np.arange(panes.index[0], panes.index[-1] + 1)
    rows = np.zeros(len(index))
    rows[panes.index - index[0]] = panes.rows
    local, slot = local_times(index, hop, timezone), max(hop.size, HOUR)
    usual = _medians(rows, local % DAY // slot * daily)
    # A Saturday or Sunday that is seen only once, and empty, may well be a day off.
    day = local // DAY - local[0] // DAY
    day_off = is_weekend(local // DAY) & (np.bincount(day, rows)[day] == 0)
    usual[day_off] = 0
    seen_twice = (local - WEEK >= local[0]) | (local + WEEK <= local[-1])
    usual = np.where(seen_twice, _medians(rows, local % WEEK // slot), usual)
    lost = np.diff(np.cumsum(usual * (rows == 0))[panes.index - index[0]])
    # So may the rest of its silence, where the weekend begins on Friday or the office is in another time zone.
    once_off = np.diff(np.cumsum(day_off & ~seen_twice)[panes.index - index[0]]) > 0
    lost[once_off & (np.diff(panes.index) * hop.size <= _LONGEST_WEEKEND)] = 0
    silences = np.sort(lost[np.diff(panes.index) > 1])[::-1]
    habit = silences[max(_HABIT, int(_HABIT_SHARE * len(silences))) - 1 :].max(initial=0)
    return np.where(lost >= max(_FEWEST_LOST, 2 * np.median(panes.rows), 2 * habit), lost, 0)


def _medians(rows: NDArray[np.float64], slots: NDArray[np.int64]) -> NDArray[np.float64]:
    """Of each pane's slot. The higher of two middle values counts, since the other may be the silence itself."""
    _, which, counts = np.unique(slots, return_inverse=True, return_counts=True)
    medians: NDArray[np.float64] = rows[np.lexsort((rows, which))][np.cumsum(counts) - (counts + 1) // 2][which]
    return medians
