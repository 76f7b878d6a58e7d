"""Numbers that move on with the log and so always drift: times, counters and the index of the rows."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.spans import DAY, SECOND
from streamdrift.schema.dates import COMPACT, EXCEL_EPOCH_DAYS
from streamdrift.schema.evidence import FEW_VALUES, NEARLY_ALL, Evidence
from streamdrift.schema.profile import Profile
from streamdrift.schema.spelling import matches
from streamdrift.tables.arrays import to_text

_DATE_NAMES = {"date", "datum", "fecha", "dob", "birthdate", "birthday"}
TIME_NAMES = {"ts", "time", "timestamp", "datetime", "dt", "at", "epoch", "created", "updated", "day"} | _DATE_NAMES
_PERIOD_NAMES = {"period", "month", "week", "hour", "yyyymm", "yyyymmdd"}
# As in sales_to_date, steps_per_day and date_diff.
MEASURE_NAMES = {"to", "per", "by", "since", "until", "days", "diff", "difference", "delta", "gap", "lag", "range"}
ID_NAMES = {"id", "uuid", "guid", "key", "index", "idx", "seq", "sequence", "offset", "serial", "number", "no", "nr"}
_COUNTER_NAMES = {"counter", "cum", "cumulative", "cumsum", "running", "odometer", "uptime", "lsn"}

# A correlation with the row number at which the scatter is a seventh of the trend: 1 / sqrt(1 + 1 / 49).
_STRAIGHT = 0.99
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
# What pandas, Spark, R and this reader call a column without a header.
_UNNAMED = re.compile(r"column_\d+|Unnamed: \d+(\.\d+)?|_c\d+|\.\.\.\d+")
_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?|level_0|index")
_MOST_LEVELS = 3
# A date may lie so many days from the times of its log if nothing speaks against it, or if it keeps pace with them.
_NEAR_DAYS, _FAR_DAYS = 90, 3660
# In days since 1970.
_YEAR_2000 = 10_957


def row_indices(profiles: Mapping[str, Profile]) -> list[str]:
    """The columns in which a data frame's index was saved. A file without a header has none.

    A sample, a filter or a concatenation leaves an index with holes and repeats, and in any order.
    """
    columns = list(profiles)
    leading = columns[: next((place for place, name in enumerate(columns) if not _UNNAMED.fullmatch(name)), 0)]
    seen = {name: Evidence(name, profiles[name]) for name in [*leading, *filter(_INDEX.fullmatch, columns)]}
    # Spark and Polars name the columns of a file without a header so too, and a program may add its own after them.
    if len(leading) > _MOST_LEVELS or (len(leading) > 1 and any((seen[name].head % 1).any() for name in leading)):
        seen = {name: each for name, each in seen.items() if _INDEX.fullmatch(name)}
    return [name for name, each in seen.items() if _is_index(each)]


def _is_index(seen: Evidence) -> bool:
    if seen.name in ("index", "level_0"):
        # A feature may have such a name too, but then it has few values.
        return seen.written(r"\d+") == 1 and seen.variety >= 0.5
    return seen.profile.measurement or bool(seen.filled.any())


def holds_times(seen: Evidence, times: NDArray[np.int64] | None) -> bool:
    """Whether the numbers are dates or times. `times` are the event times of the log's first records."""
    head, words = seen.head, set(seen.name_words)
    if not len(head):
        return False

    def within(low: float, high: float) -> bool:
        return bool(((head >= low) & (head <= high)).mean() > NEARLY_ALL)

    # From 1989 to 2103.
    if (
        words & TIME_NAMES
        and sum(((head > 6e8 * u) & (head < 4.2e9 * u)).mean() for u in _UNITS_PER_SECOND) > NEARLY_ALL
    ):
        return True
    different = np.unique(head)
    if times is not None and len(times) and _follows(different, head, times):
        return True
    if not (np.floor(head) == head).all():
        return seen.name_words[-1] in _DATE_NAMES and not words & MEASURE_NAMES and within(36_526, 73_050)
    # Whole seconds from 2001 to 2039 in a finer unit, which is how pandas writes times to JSON.
    if len(different) >= FEW_VALUES and any(within(1e9 * u, 2.2e9 * u) and not (head % u).any() for u in (1e3, 1e6)):
        return True
    if not words & MEASURE_NAMES and _are_days(seen, different, times):
        return True
    named = bool(words & (TIME_NAMES | _PERIOD_NAMES))
    if not (named or len(different) > 2) or not within(1.9e5, 2.1e16):
        return False
    digits = to_text(pa.array(head))
    # Six digits spell a month too often to go by, since any number in 199001 to 199012 does.
    return any(matches(digits, pattern).mean() > NEARLY_ALL for size, pattern in COMPACT.items() if named or size > 6)


def _are_days(seen: Evidence, different: NDArray[np.float64], times: NDArray[np.int64] | None) -> bool:
    """Days since 1970, a spreadsheet's days, or 240311, under a name that says so."""
    low, middle, high = np.quantile(seen.head, [1 - NEARLY_ALL, 0.5, NEARLY_ALL])
    if _DATE_NAMES & {seen.name_words[0], seen.name_words[-1]} and seen.name_words[-1] not in ("count", "total"):
        # Smaller numbers are a day of the month or of the year, or a difference of dates.
        return bool(
            max(-low, high) > 1000 and np.abs(middle) < 1e6 and (len(different) < 3 or _has_neighbours(different))
        )
    # From 2000 to 2052, under a name that may as well be a quantity's.
    recent = low >= _YEAR_2000 and high < 30_000 and high - low < 3660
    named = seen.name_words[-1] in ("day", "dt", "on", "at") or seen.name_words[-1].endswith("date")
    if not (named and recent and _has_neighbours(different)):
        return False
    if times is None or not len(times) or (now := np.median(times) / DAY) < _YEAR_2000:
        return True
    return bool(abs(middle - now) <= _FAR_DAYS and _pace(seen.head, times)[1] > 0.5)


def _has_neighbours(different: NDArray[np.float64]) -> bool:
    """Whether the values lie as close as days or months do."""
    return len(different) < 2 or bool(np.diff(different).min() <= 31)


def _follows(different: NDArray[np.float64], head: NDArray[np.float64], times: NDArray[np.int64]) -> bool:
    """Whether the numbers, as days or as epoch times, go with the times of the log."""
    first, last = np.quantile(times, [1 - NEARLY_ALL, NEARLY_ALL]) / DAY
    # Times that count from the start of a run are no dates, and any small number lies near them.
    if first < _YEAR_2000:
        return False
    low, high = np.quantile(head, [1 - NEARLY_ALL, NEARLY_ALL])
    # One or two values, such as a limit of 20,000, must be the very days.
    margin = _NEAR_DAYS if len(different) > 2 and (low > 1e8 or np.diff(different).min() <= 1) else 1
    whole = not (head % 1).any()
    scales = [(EXCEL_EPOCH_DAYS, 1), *((0, unit * DAY / SECOND) for unit in _UNITS_PER_SECOND), *[(0, 1)] * whole]
    for start, day in scales:
        if (apart := max(first - (low / day - start), high / day - start - last)) <= _FAR_DAYS:
            least, most = _pace(head / day, times)
            if (apart <= margin and most > 0.5) or (whole and least > 0.5 and most < 1.5):
                return True
    return False


def _pace(days: NDArray[np.float64], times: NDArray[np.int64]) -> tuple[float, float]:
    """Bounds on the days by which the values rise in a day of the log: about 1 for a date, and 0 for a quantity.

    They lie three standard errors from the slope of least squares. A log of under a week shows nothing, since a date
    may stand still over a weekend.
    """
    # Missing values have been dropped from both, so records are paired by their relative place.
    log = times[np.linspace(0, len(times) - 1, len(days)).round().astype(int)] / DAY
    log, days = (np.clip(each, *np.quantile(each, [1 - NEARLY_ALL, NEARLY_ALL])) for each in (log, days))
    if len(days) < FEW_VALUES or np.ptp(log) < 7:
        return -np.inf, np.inf
    (slope, _), covariance = np.polyfit(log - log.mean(), days, 1, cov=True)
    error = 3 * np.sqrt(covariance[0, 0])
    return float(slope - error), float(slope + error)


def is_counter(seen: Evidence, times: NDArray[np.int64] | None) -> bool:
    head = seen.head
    if len(head) < FEW_VALUES or np.abs(head).max() > 1e150:
        return False
    steps, whole = np.diff(head), bool((np.floor(head) == head).all())
    if steps[0] and np.allclose(steps, steps[0], rtol=1e-6, atol=0):
        return True
    if np.count_nonzero(steps) < FEW_VALUES - 1:
        return False
    # Several writers leave a counter a little out of order, and a restart sets it back.
    trend = np.corrcoef(np.arange(len(head)), head)[0, 1]
    different = len(np.unique(head))
    if whole and different == len(head) and (np.ptp(head) < 1.5 * len(head) or _one_way(steps, 0)):
        return True
    if whole and different > NEARLY_ALL * len(head) and abs(trend) > _STRAIGHT and not only_moves_one_way(seen):
        return True
    named = (whole and seen.name_words[-1] in ID_NAMES) or bool(_COUNTER_NAMES.intersection(seen.name_words))
    rising = (steps < 0).sum() <= 0.01 * (steps > 0).sum()
    if named and (trend > _STRAIGHT or rising):
        return True
    # A file that was sorted by such a column rises too, but on a curve, and is never set back.
    if {"count", "total"}.intersection(seen.name_words) and (trend > _STRAIGHT or (rising and (steps < 0).any())):
        return True
    # A log that is in order of time was not sorted by this column.
    timed = times is not None and len(times) > 1 and times[0] != times[-1] and _one_way(np.diff(times), 1 - NEARLY_ALL)
    return timed and only_moves_one_way(seen)


def only_moves_one_way(seen: Evidence) -> bool:
    """True of a counter, and of the column by which a file was sorted."""
    with np.errstate(over="ignore"):
        steps = np.diff(seen.head)
    return bool(np.count_nonzero(steps) >= FEW_VALUES) and _one_way(steps, 0)


def _one_way(steps: NDArray[np.float64] | NDArray[np.int64], but: float) -> bool:
    return bool(min((steps < 0).sum(), (steps > 0).sum()) <= but * np.count_nonzero(steps))
