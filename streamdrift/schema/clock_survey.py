"""How a log writes its times, where no single one of them can show it."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.display import form_of
from streamdrift.core.errors import InputError
from streamdrift.schema import names
from streamdrift.schema.categories import distinct
from streamdrift.schema.dates import COMPACT, NO_TIME, Order, OrderEvidence, order_evidence
from streamdrift.schema.evidence import NEARLY_ALL
from streamdrift.schema.profile import CHUNK
from streamdrift.schema.spelling import canonical, matches, without_missing
from streamdrift.schema.times import Clock, combined
from streamdrift.tables.arrays import blank, flags, is_number, is_text

_MONTH, _DAY, _HOUR, _SIXTY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])", r"(?:[01]\d|2[0-3])", r"[0-5]\d"
# Numbers that would be read as epoch times before 1992 or after 2035, with what else they may be and its format.
_DOUBTFUL = (
    (r"[3-5]\d{4}(?:\.\d+)?", "a spreadsheet's day numbers", "excel", "s"),
    (r"[12]\d{4}", "days since 1970", "days", "s"),
    (r"(?:19|20)\d\d", "years", "%Y", "s"),
    (rf"\d\d{_MONTH}{_DAY}", "dates with a year of two digits", "%y%m%d", "s"),
    (r"(?:19|20)\d\d(?:[0-2]\d\d|3[0-6]\d)", "years with the day of the year", "%Y%j", "s"),
    (rf"\d\d{_MONTH}{_DAY}{_HOUR}", "hours with a year of two digits", "%y%m%d%H", "s"),
    (rf"(?:{_DAY}|[1-9]){_MONTH}(?:19|20)\d\d", "dates with the day first", "%d%m%Y", "s"),
    (rf"(?:{_MONTH}|[1-9]){_DAY}(?:19|20)\d\d", "dates with the month first", "%m%d%Y", "s"),
    (rf"(?:2[1-9]|3\d){_MONTH}{_DAY}{_HOUR}{_SIXTY}", "times with a year of two digits", "%y%m%d%H%M", "s"),
    (rf"[1-3]\d{_MONTH}{_DAY}{_HOUR}{_SIXTY}{_SIXTY}", "times with a year of two digits", "%y%m%d%H%M%S", "ms"),
    (r"(?:19|20)\d\d(?:[0-4]\d|5[0-3])", "years with their week", None, "s"),
    (r"24[5-6]\d{4}(?:\.\d+)?", "Julian days", None, "s"),
    (r"6[3-4]\d{16}", ".NET ticks", None, "ns"),
    (r"1[2-3]\d{16}", "Windows file times", None, "ns"),
    (r"1[2-3]\d{15}", "microseconds since 1601", None, "us"),
)
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds since 1970", "ns": "nanoseconds"}
# Numbers of the other lengths are dates whatever the log.
_SETTLED = [length for length in COMPACT if length not in (8, 12, 14)]
# Times of day in digits, by their length. Those of the first hours have lost their zeros, and are shorter still.
_TIMES_OF_DAY = {6: rf"(?:\d|{_HOUR}|24){_SIXTY}{_SIXTY}", 4: rf"(?:\d|{_HOUR}|24){_SIXTY}"}
_NUMBER = r"\d+(?:\.\d+)?"


class ClockSurvey:
    """Settles, from all the times of a log, the order of day and month and what its numbers mean.

    An error quotes a value only if no pattern of `private` picks the time column. A caller that cannot know leaves
    it out, and then only the form of a value is shown.
    """

    def __init__(self, clock: Clock, private: Sequence[str] = ("*",)) -> None:
        self._clock = clock
        self._private = any(names.matching(pattern, clock.columns) for pattern in private)
        self._evidence = OrderEvidence()
        self._present = self._readable = 0
        self._matching: Counter[str] = Counter()
        self._example: str | None = None
        self._first: list[list[pa.Array]] = []
        self._time_digits = clock.digits or 0
        self._times_of_day: Counter[str] = Counter()

    def add(self, arrays: Sequence[pa.Array]) -> None:
        if (room := CHUNK - sum(len(first[0]) for first in self._first)) > 0:
            self._first.append([array.take(np.arange(min(room, len(array)))) for array in arrays])
        if len(arrays) == 2 and self._clock.digits is not None and self._clock.format in (None, "dmy", "mdy"):
            self._measure(arrays[1])
        if len(arrays) > 2:
            self._present += len(arrays[0])
            self._readable += int((self._clock.read(arrays) != NO_TIME).sum())
            return
        array = combined(arrays, self._time_digits).drop_null()
        if not pa.types.is_temporal(array.type) and not _plainly_timed(array):
            values, places = distinct(array)
            text, counts = without_missing(canonical(values)), np.bincount(places, minlength=len(values))
            self._evidence |= order_evidence(text)
            patterns = (_NUMBER, *COMPACT.values(), *(doubt[0] for doubt in _DOUBTFUL))
            for pattern in patterns if matches(text, _NUMBER).any() else ():
                self._matching[pattern] += int(counts[matches(text, pattern)].sum())
            readable = [replace(self._clock, order=order).read([text]) != NO_TIME for order in ("dmy", "mdy")]
            unread = blank(text, readable[0] | readable[1]).drop_null()
            self._example = self._example or (unread[0].as_py()[:60] if len(unread) else None)
            self._present += int(counts[flags(text.is_valid())].sum())
            self._readable += int(counts[readable[0] | readable[1]].sum())
        else:
            self._present += len(array)
            self._readable += len(array) if not pa.types.is_time(array.type) else 0

    def _measure(self, times_of_day: pa.Array) -> None:
        """Times of day in digits lose their leading zeros, so only the long ones show what 5 means.

        A stray 9999 shows nothing, and of the minutes or seconds since midnight many spell no time.
        """
        values, places = distinct(times_of_day)
        text, counts, seen = canonical(values), np.bincount(places, minlength=len(values)), self._times_of_day
        for pattern in (r"\d+", *_TIMES_OF_DAY.values(), *(rf"\d{{{size - 1},}}" for size in _TIMES_OF_DAY)):
            seen[pattern] += int(counts[matches(text, pattern)].sum())
        self._time_digits = self._clock.digits or 0
        for size, pattern in _TIMES_OF_DAY.items():
            if (long := seen[rf"\d{{{size - 1},}}"]) > (1 - NEARLY_ALL) * seen[r"\d+"]:
                self._time_digits = max(self._time_digits, size if seen[pattern] >= NEARLY_ALL * long else 0)
                return

    def first_times(self, clock: Clock) -> NDArray[np.int64]:
        """The times of the first records, as the settled `clock` reads them."""
        times = np.concatenate([clock.read(arrays) for arrays in self._first])
        return np.asarray(times[times != NO_TIME], np.int64)

    def clock(self, *, uses_times: bool = True) -> Clock:
        """Raises an error that names the remedy if the times are unreadable or ambiguous.

        What numbers mean costs no record, and so is asked only of a caller that `uses_times`.
        """
        clock, seen = self._clock, self._evidence
        if len(clock.columns) == 2 and self._time_digits:
            clock = replace(clock, digits=self._time_digits)
        name = f'The time column "{",".join(clock.columns)}"'
        if not self._present:
            raise InputError(f"{name} is empty. Name another with --time, or leave --time out to count records.")
        if self._readable * 2 < self._present:
            example = f", such as {self._quoted(self._example)}" if self._example else ""
            raise InputError(
                f"{name} holds values that cannot be read as times{example}. "
                'Say how they are written with --time-format, as in "%d/%m/%Y %H:%M", or name another with --time.'
            )
        if clock.format is not None:
            return clock
        if seen.dmy and seen.mdy:
            raise InputError(
                f"{name} has the day first in {self._quoted(seen.dmy)} and the month first in "
                f"{self._quoted(seen.mdy)}. "
                "Choose with --time-format dmy or --time-format mdy; times that do not fit are then rejected."
            )
        order: Order | None = "dmy" if seen.dmy else "mdy" if seen.mdy else clock.order
        if seen.either and order is None:
            raise InputError(
                f"{name} holds dates such as {self._quoted(seen.either)}, and none shows whether the day or the month "
                "is first. Say which with --time-format dmy or --time-format mdy."
            )
        try:
            clock = self._of_numbers(clock, name)
        except InputError:
            if uses_times:
                raise
        return replace(clock, order=order)

    def _of_numbers(self, clock: Clock, name: str) -> Clock:
        shares = {pattern: count / self._present for pattern, count in self._matching.items()}
        if shares.get(COMPACT[8], 0) > 0.5:
            return replace(clock, compact=True)
        doubts = [doubt for doubt in _DOUBTFUL if shares.get(doubt[0], 0) >= NEARLY_ALL]
        length = next((length for length in _SETTLED if shares.get(COMPACT[length], 0) >= NEARLY_ALL), None)
        if clock.digits is None:
            doubts = [doubt for doubt in doubts if doubt[2] == "excel" and shares[doubt[0]] == 1]
        elif length == 6 and any(doubt[2] == "%y%m%d" for doubt in doubts) and clock.digits != length:
            raise InputError(
                f"{name} holds numbers that could be years with their month, or dates with a year of two digits. "
                "Say which with --time-format %Y%m or --time-format %y%m%d."
            )
        elif length and not (length == 6 and "week" in clock.columns[0].lower()):
            return replace(clock, digits=length)
        if not doubts:
            # A later stretch of times that count from the start of a run must not be taken for dates.
            counted = shares.get(_NUMBER, 0) > 0.5 and shares[COMPACT[12]] + shares[COMPACT[14]] <= 0.5
            return replace(clock, digits=None) if counted and not clock.digits else clock
        _, meaning, option, unit = doubts[0]
        first = f"Say which with --time-format {option} or" if option else "Rewrite the former as dates, or give"
        raise InputError(
            f"{name} holds numbers that could be {meaning} or {_UNIT_NAMES[unit]}. {first} --time-format {unit}."
        )

    def _quoted(self, value: str) -> str:
        return f'a value of the form "{form_of(value)}"' if self._private else f'"{value}"'


def settled(clock: Clock, arrays: Sequence[pa.Array]) -> Clock:
    """The clock that these times call for, or the given one if they leave a doubt."""
    survey = ClockSurvey(clock)
    survey.add(arrays)
    with contextlib.suppress(InputError):
        return survey.clock()
    return clock


def _plainly_timed(array: pa.Array) -> bool:
    """Whether all values are ISO 8601, or epoch numbers from 2001 to 2029, which need no closer look."""
    if is_number(array.type):
        numbers = array.to_numpy()
        return any(((numbers >= 1e9 * unit) & (numbers < 1.9e9 * unit)).all() for unit in (1, 1e3, 1e6, 1e9))
    plain = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*|1[0-8]\d{8}(?:\d{3})*(?:\.\d*)?"
    return is_text(array.type) and bool(matches(array, plain).all())
