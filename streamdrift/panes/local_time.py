"""Where panes lie on the wall clock of a time zone."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.spans import DAY, SECOND, Span

_FIRST_SECOND, _LAST_SECOND = -62_000_000_000, 253_000_000_000
_DAY_SECONDS = DAY // SECOND


def local_times(index: NDArray[np.int64], hop: Span, timezone: str) -> NDArray[np.int64]:
    """The middle of each pane on the wall clock, in microseconds."""
    times = index * hop.size + hop.size // 2
    return times if timezone == "UTC" else times + utc_offsets(times, timezone)


def weekdays(days: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of days since 1970, which began on a Thursday. Monday is 0."""
    return (days + 3) % 7


def is_weekend(days: NDArray[np.int64]) -> NDArray[np.bool_]:
    return weekdays(days) >= 5


def utc_offsets(times: NDArray[np.int64], timezone: str) -> NDArray[np.int64]:
    """In microseconds. No zone's clocks change twice in a day, so most times have the offset of both its ends."""
    zone, seconds = ZoneInfo(timezone), np.clip(times // SECOND, _FIRST_SECOND, _LAST_SECOND)
    days = seconds // _DAY_SECONDS
    ends = np.union1d(distinct := np.unique(days), distinct + 1)
    at_ends, places = _offsets(ends * _DAY_SECONDS, zone), ends.searchsorted(days)
    offsets = at_ends[places]
    changing = np.flatnonzero(offsets != at_ends[places + 1])
    offsets[changing] = _offsets(seconds[changing], zone)
    return offsets


def _offsets(seconds: NDArray[np.int64], zone: ZoneInfo) -> NDArray[np.int64]:
    offsets = (datetime.fromtimestamp(second, zone).utcoffset() for second in seconds.tolist())
    return np.array([round(offset.total_seconds()) if offset else 0 for offset in offsets], np.int64) * SECOND
