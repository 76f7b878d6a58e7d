"""Where panes lie on the wall clock of a time zone."""

from datetime import datetime
from functools import lru_cache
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
    if not len(times):
        return np.zeros(0, np.int64)
    seconds = np.minimum(np.maximum(times // SECOND, _FIRST_SECOND), _LAST_SECOND)
    days = seconds // _DAY_SECONDS
    first, last = int(days.min()), int(days.max())
    ends = np.arange(first, last + 2) if last - first < len(days) else np.union1d(days, days + 1)
    at_ends = np.array([_offset(second, timezone) for second in (ends * _DAY_SECONDS).tolist()], np.int64)
    offsets = at_ends[places := ends.searchsorted(days)]
    changing = np.flatnonzero(offsets != at_ends[places + 1])
    offsets[changing] = [_offset(second, timezone) for second in seconds[changing].tolist()]
    return offsets


@lru_cache(maxsize=4096)
def _offset(second: int, timezone: str) -> int:
    offset = datetime.fromtimestamp(second, ZoneInfo(timezone)).utcoffset()
    return round(offset.total_seconds()) * SECOND if offset else 0
