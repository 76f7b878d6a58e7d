"""Event time: which columns hold it, and how they are read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND, Span, to_micros
from streamdrift.schema.categories import distinct
from streamdrift.schema.dates import NO_TIME, Order, OrderEvidence, calendar_day, localize, order_evidence, parse_dates
from streamdrift.schema.numbers import parse_numbers
from streamdrift.schema.spelling import canonical, matches, without_missing
from streamdrift.tables.arrays import blank, flags, is_number, is_text, plain, to_text

_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
FORMAT_WORDS = (*_UNITS, "excel", "dmy", "mdy")

# A day inside the years 1 and 9999, so that every time is a datetime in every zone.
_EARLIEST, _LATEST = to_micros(datetime(1, 1, 2)), to_micros(datetime(9999, 12, 30))
_COMPACT_TIME = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d(?:[0-5]\d)?"
_COMPACT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_EXCEL_EPOCH_DAYS = 25_569


@dataclass(frozen=True)
class Clock:
    """Reads event time from one column, from a date and a time of day, or from year, month, day and smaller parts.

    `format` is the user's: a strptime pattern or one of FORMAT_WORDS. `order` and `compact` are settled once, from a
    whole log, by `ClockSurvey`. `compact` says that a number such as 20240311 is a date and not seconds.
    """

    columns: tuple[str, ...]
    format: str | None = None
    timezone: str = "UTC"
    order: Order | None = None
    compact: bool = False

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMAT_WORDS:
            try:
                if "%" not in self.format:
                    raise ValueError
                datetime.strptime(datetime(2024, 3, 11, tzinfo=UTC).strftime(self.format), self.format)
            except (ValueError, re.error):
                raise SettingsError(
                    f'"{self.format}" is not valid for --time-format. '
                    f"Write a pattern such as %d/%m/%Y %H:%M, or one of: {', '.join(FORMAT_WORDS)}."
                ) from None

    def read(self, arrays: Sequence[pa.Array]) -> NDArray[np.int64]:
        """Microseconds since the epoch for each row, or NO_TIME."""
        times = localize(_from_parts(arrays), self.timezone) if len(arrays) > 2 else self._read(combined(arrays))
        if len(times) and (times.min() < _EARLIEST or times.max() > _LATEST):
            return np.where((times < _EARLIEST) | (times > _LATEST), NO_TIME, times)
        return times

    def _read(self, array: pa.Array) -> NDArray[np.int64]:
        kind = array.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            zone = getattr(kind, "tz", None)
            if getattr(kind, "unit", None) in ("s", "ms") and not array.null_count:
                # Several times quicker than Arrow's cast.
                times = _integers(array) * int(_UNITS[kind.unit])
            else:
                times = _integers(array.cast(pa.timestamp("us", zone), safe=False))
            return times if zone else localize(times, self.timezone)
        if is_number(kind) and not self._has_pattern and not self.compact:
            numbers = array.to_numpy(zero_copy_only=False)
            if (
                self.format
                or not ((numbers > 1.9e11) & (numbers < 2.1e11) | (numbers > 1.9e13) & (numbers < 2.1e13)).any()
            ):
                return self._epochs(array)
        if is_text(kind) and not self._has_pattern and (iso := self._iso(array)) is not None:
            return iso
        values, places = distinct(array)
        return self._spelled(without_missing(to_text(values))).take(places)

    @property
    def _has_pattern(self) -> bool:
        return self.format is not None and self.format not in FORMAT_WORDS

    def _iso(self, text: pa.Array) -> NDArray[np.int64] | None:
        for zone in ("UTC", None):
            try:
                text.slice(0, 16).cast(pa.timestamp("us", zone))
                times = _integers(text.cast(pa.timestamp("us", zone)))
            except pa.ArrowInvalid:
                continue
            return times if zone else localize(times, self.timezone)
        return None

    def _spelled(self, text: pa.Array) -> NDArray[np.int64]:
        times = self._by_pattern(text) if self._has_pattern else np.full(len(text), NO_TIME)
        text = canonical(text)
        numeric = matches(text, r"-?\d+(?:\.\d*)?(?:[eE]\+?\d+)?")
        if self.format not in (*_UNITS, "excel"):
            numeric &= ~matches(text, f"{_COMPACT_TIME}|{_COMPACT_DATE}" if self.compact else _COMPACT_TIME)
        if not self._has_pattern:
            whole = numeric & matches(text, r"-?\d{1,18}|[1-8]\d{18}")
            for where, kind in ((whole, pa.int64()), (numeric & ~whole, pa.float64())):
                times[where] = self._epochs(text.filter(pa.array(where)).cast(kind))
        rest = (times == NO_TIME) & ~numeric
        order: Any = self.format if self.format in ("dmy", "mdy") else self.order
        times[rest] = parse_dates(text.filter(pa.array(rest)), order, self.timezone)
        return times

    def _by_pattern(self, text: pa.Array) -> NDArray[np.int64]:
        # Arrow's strptime has no fractions, and in version 18 reads 31 February as a day in March.
        def one(value: str | None) -> int:
            try:
                return to_micros(datetime.strptime(value or "", self.format or ""))
            except (ValueError, OverflowError):
                return NO_TIME

        times = np.array([one(value) for value in text.to_pylist()], np.int64)
        return times if "%z" in (self.format or "") else localize(times, self.timezone)

    def _epochs(self, array: pa.Array) -> NDArray[np.int64]:
        numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if self.format == "excel":
            # A day number holds a time to about a microsecond, and spreadsheets round it further.
            micros = np.round((numbers - _EXCEL_EPOCH_DAYS) * (DAY / 1000)) * 1000
            return localize(np.where(np.abs(micros) < _LATEST, micros, NO_TIME).astype(np.int64), self.timezone)
        # Any time from 1973 to 5138 has a different number of digits in each unit.
        size = np.abs(numbers)
        scale = _UNITS.get(self.format or "") or np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1], 1e-3)
        valid = size < _LATEST / scale
        if not pa.types.is_integer(array.type):
            return np.where(valid, np.round(np.where(valid, numbers, 0) * scale), NO_TIME).astype(np.int64)
        exact = array.fill_null(0).to_numpy().astype(np.int64)
        return np.where(valid, np.where(scale < 1, exact // 1000, exact * np.int64(scale)), NO_TIME)


def combined(arrays: Sequence[pa.Array]) -> pa.Array:
    """The one time column, or a date and a time of day as one text."""
    if len(arrays) == 1:
        return plain(arrays[0])
    date, time = (without_missing(canonical(array)) for array in arrays)
    date = pc.replace_substring_regex(date, r"[T ]00:00:00(\.0*)?Z?$", "")
    time = pc.replace_substring_regex(time, r"^(\d\d?)$", r"\1:00")
    return pc.binary_join_element_wise(date, time, " ")


def _integers(times: pa.Array) -> NDArray[np.int64]:
    numbers = times.cast(pa.int64())
    found: NDArray[np.int64] = (numbers.fill_null(NO_TIME) if numbers.null_count else numbers).to_numpy()
    return found


def _from_parts(arrays: Sequence[pa.Array]) -> NDArray[np.int64]:
    parts = np.array([parse_numbers(array).values for array in arrays], np.float64)
    valid = ((parts >= 0) & (parts < 10_000)).all(axis=0)
    parts = np.where(valid, parts, 0)
    midnight = calendar_day(*parts[:3].astype(np.int64))
    within = np.zeros(parts.shape[1])
    for part, unit, most in zip(parts[3:], (HOUR, MINUTE, SECOND), (24, 59, 60), strict=False):
        valid &= part <= most
        within += part * unit
    return np.where(valid & (midnight != NO_TIME), midnight + np.round(within).astype(np.int64), NO_TIME)


class ClockSurvey:
    """Settles, from all the times of a log, what no single one of them can show."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._evidence = OrderEvidence()
        self._present = self._compact = self._excel = self._readable = 0
        self._example: str | None = None

    def add(self, arrays: Sequence[pa.Array]) -> None:
        if len(arrays) > 2:
            self._present += len(arrays[0])
            self._readable += int((self._clock.read(arrays) != NO_TIME).sum())
            return
        array = combined(arrays).drop_null()
        if not pa.types.is_temporal(array.type) and not _plainly_timed(array):
            values, places = distinct(array)
            text, counts = without_missing(canonical(values)), np.bincount(places, minlength=len(values))
            self._evidence |= order_evidence(text)
            self._compact += int(counts[matches(text, _COMPACT_DATE)].sum())
            self._excel += int(counts[matches(text, r"[3-5]\d{4}(?:\.\d+)?")].sum())
            readable = [replace(self._clock, order=order).read([text]) != NO_TIME for order in ("dmy", "mdy")]
            unread = blank(text, readable[0] | readable[1]).drop_null()
            self._example = self._example or (unread[0].as_py()[:60] if len(unread) else None)
            self._present += int(counts[flags(text.is_valid())].sum())
            self._readable += int(counts[readable[0] | readable[1]].sum())
        else:
            self._present += len(array)
            self._readable += len(array) if not pa.types.is_time(array.type) else 0

    def clock(self) -> Clock:
        """Raises an error that names the remedy if the times are unreadable or ambiguous."""
        clock, seen = self._clock, self._evidence
        name = f'The time column "{",".join(clock.columns)}"'
        if not self._present:
            raise InputError(f"{name} is empty. Name another with --time, or leave --time out to count records.")
        if self._readable * 2 < self._present:
            example = f', such as "{self._example}"' if self._example else ""
            raise InputError(
                f"{name} holds values that cannot be read as times{example}. "
                'Say how they are written with --time-format, as in "%d/%m/%Y %H:%M", or name another with --time.'
            )
        if clock.format is not None:
            return clock
        if self._excel == self._present:
            raise InputError(
                f"{name} holds numbers that could be a spreadsheet's day numbers or seconds. "
                "Say which with --time-format excel or --time-format s."
            )
        if seen.dmy and seen.mdy:
            raise InputError(
                f'{name} has the day first in "{seen.dmy}" and the month first in "{seen.mdy}". '
                "Choose with --time-format dmy or --time-format mdy; times that do not fit are then rejected."
            )
        order: Order | None = "dmy" if seen.dmy else "mdy" if seen.mdy else clock.order
        if seen.either and order is None:
            raise InputError(
                f'{name} holds dates such as "{seen.either}", and none shows whether the day or the month is first. '
                "Say which with --time-format dmy or --time-format mdy."
            )
        return replace(clock, order=order, compact=clock.compact or self._compact * 2 > self._present)


def _plainly_timed(array: pa.Array) -> bool:
    """Whether all values are epoch numbers of this era or ISO 8601, which need no closer look."""
    if is_number(array.type):
        return bool((array.to_numpy() > 1e8).all())
    return is_text(array.type) and bool(matches(array, r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*|1\d{9}[\d.]*").all())


def parse_instant(
    text: str, timezone: str = "UTC", time_format: str | None = None, *, option: str = "a time", now: int | None = None
) -> int:
    """Microseconds since the epoch for a date, a time or an epoch number; with `now`, also for a length ago.

    Examples
    --------
    >>> parse_instant("1970-01-01 01:00:02", "Europe/Berlin"), parse_instant("1h", now=4_000_000_000)
    (2000000, 400000000)
    """
    written = str(text).strip()
    if now is not None and written.lower() == "now":
        return now
    if now is not None and (ago := re.fullmatch(r"-?(\d[\d.]*\s*(?:w|d|h|m|min|s))(?: ago)?", written.lower())):
        return now - Span.parse(ago[1], option).size
    array = pa.array([written + "-01-01" if re.fullmatch(r"(19|20)\d\d", written) else written])
    seen = order_evidence(array)
    order: Order | None = "dmy" if seen.dmy else "mdy" if seen.mdy else None
    for known in (time_format, None):
        if (found := int(Clock(("",), known, timezone, order, compact=True).read([array])[0])) != NO_TIME:
            return found
    cause = "could have the day or the month first" if seen.either else f"is not valid for {option}"
    raise SettingsError(f'"{text}" {cause}. Write it like 2024-03-11 or 2024-03-11T09:00:00Z.')
