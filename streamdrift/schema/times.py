"""Event time: which columns hold it, and how they are read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import Batch
from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND, Span, to_micros
from streamdrift.kernels import compiled
from streamdrift.kernels.text import UNREAD, WALL, read_times
from streamdrift.schema import paths
from streamdrift.schema.categories import distinct
from streamdrift.schema.dates import (
    COMPACT,
    EXCEL_EPOCH_DAYS,
    NO_TIME,
    Order,
    calendar_day,
    localize,
    order_evidence,
    parse_dates,
)
from streamdrift.schema.numbers import parse_numbers
from streamdrift.schema.spelling import canonical, matches, without_missing
from streamdrift.tables.arrays import flags, is_number, is_text, plain, to_text, utf8

_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_NUMBER_WORDS = (*_UNITS, "excel", "days")
FORMAT_WORDS = (*_NUMBER_WORDS, "dmy", "mdy")

# A day inside the years 1 and 9999, so that every time is a datetime in every zone.
_EARLIEST, _LATEST = to_micros(datetime(1, 1, 2)), to_micros(datetime(9999, 12, 30))
_COMPACT_TIME = f"{COMPACT[12]}|{COMPACT[14]}"
# How the lengths that `parse_dates` does not read become one that it does.
_COMPLETED = {6: (r"^(\d{4})(\d\d)$", r"\1-\2"), 10: (r"^(\d{8})(\d\d)$", r"\1 \2:00")}
_COMPLETED |= {length: (r"^(\d{14})", r"\1.") for length in COMPACT if length > 14}


@dataclass(frozen=True)
class Clock:
    """Reads event time from one column, from a date and a time of day, or from year, month, day and smaller parts.

    `format` is the user's: a strptime pattern or one of FORMAT_WORDS. The rest is settled once, from a whole log, by
    `ClockSurvey`. `compact` says that a number such as 20240311 is a date and not seconds. `digits` says the same of
    numbers of another length, such as 2024031109; with two columns it is the length of a time of day such as 0930. It
    is 0 if no log has had such numbers, and None if they are epoch times whatever they spell.
    """

    columns: tuple[str, ...]
    format: str | None = None
    timezone: str = "UTC"
    order: Order | None = None
    compact: bool = False
    digits: int | None = 0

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
        if len(arrays) > 2:
            times = localize(_from_parts(arrays), self.timezone)
        else:
            times = self._read(combined(arrays, self.digits))
        if len(times) and (times.min() < _EARLIEST or times.max() > _LATEST):
            return np.where((times < _EARLIEST) | (times > _LATEST), NO_TIME, times)
        return times

    def _read(self, array: pa.Array) -> NDArray[np.int64]:
        kind = array.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            zone = getattr(kind, "tz", None)
            times = _micros(array)
            return times if zone else localize(times, self.timezone)
        if is_number(kind) and not self._has_pattern and not self.compact and not self.digits:
            numbers = array.to_numpy(zero_copy_only=False)
            if (
                self.format
                or not ((numbers > 1.9e11) & (numbers < 2.1e11) | (numbers > 1.9e13) & (numbers < 2.1e13)).any()
            ):
                return self._epochs(array)
        if is_text(kind) and not self._has_pattern and (library := compiled()):
            times, forms = read_times(library, *utf8(array))
            if array.null_count:
                forms[flags(array.is_null())] = UNREAD
            if self.timezone != "UTC" and (wall := forms == WALL).any():
                times[wall] = localize(times[wall], self.timezone)
            if len(others := np.flatnonzero(forms == UNREAD)):
                times[others] = self._written(array.take(others))
            return times
        return self._written(array)

    def _written(self, array: pa.Array) -> NDArray[np.int64]:
        if is_text(array.type) and not self._has_pattern and (iso := self._iso(array)) is not None:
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
        if self.digits in _COMPLETED and len(self.columns) == 1:
            dated = pa.array(matches(text, COMPACT[self.digits]))
            text = pc.if_else(dated, pc.replace_substring_regex(text, *_COMPLETED[self.digits]), text)
        numeric = matches(text, r"-?\d+(?:\.\d*)?(?:[eE]\+?\d+)?")
        if self.format not in _NUMBER_WORDS:
            numeric &= ~matches(text, f"{_COMPACT_TIME}|{COMPACT[8]}" if self.compact else _COMPACT_TIME)
        if (self.digits or 0) > 14:
            numeric &= ~matches(text, rf"{COMPACT[14]}\.\d+")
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

        if re.fullmatch(r"(?:%[YymdHMSj])+", self.format or ""):
            # As a number, 01032024 has lost its first digit, and would be the 10th of March.
            width, text = len(datetime(2024, 3, 11).strftime(self.format or "")), canonical(text)
            text = pc.if_else(pa.array(matches(text, rf"\d{{{width - 1}}}")), pc.utf8_lpad(text, width, "0"), text)
        times = np.array([one(value) for value in text.to_pylist()], np.int64)
        return times if "%z" in (self.format or "") else localize(times, self.timezone)

    def _epochs(self, array: pa.Array) -> NDArray[np.int64]:
        numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if self.format in ("excel", "days"):
            # A day number holds a time to about a microsecond, and spreadsheets round it further.
            micros = np.round((numbers - EXCEL_EPOCH_DAYS * (self.format == "excel")) * (DAY / 1000)) * 1000
            return localize(np.where(np.abs(micros) < _LATEST, micros, NO_TIME).astype(np.int64), self.timezone)
        # Any time from 1973 to 5138 has a different number of digits in each unit.
        size = np.abs(numbers)
        scale = _UNITS.get(self.format or "") or np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1], 1e-3)
        valid = size < _LATEST / scale
        if not pa.types.is_integer(array.type):
            return np.where(valid, np.round(np.where(valid, numbers, 0) * scale), NO_TIME).astype(np.int64)
        exact = array.fill_null(0).to_numpy().astype(np.int64)
        return np.where(valid, np.where(scale < 1, exact // 1000, exact * np.int64(scale)), NO_TIME)


def time_arrays(clock: Clock, batch: Batch) -> list[pa.Array]:
    found = paths.look_up(batch.table, clock.columns)
    return [found.get(name, len(batch)) for name in clock.columns]


def event_times(clock: Clock, batch: Batch) -> NDArray[np.int64]:
    """Microseconds since the epoch for each record, or NO_TIME."""
    return clock.read(time_arrays(clock, batch)) if len(batch) else np.zeros(0, np.int64)


def combined(arrays: Sequence[pa.Array], digits: int | None = None) -> pa.Array:
    """The one time column, or a date and a time of day as one text. With 4 `digits`, the time 5 is 00:05."""
    if len(arrays) == 1:
        return plain(arrays[0])
    date, time = (without_missing(canonical(array)) for array in arrays)
    date = pc.replace_substring_regex(date, r"[T ]00:00:00(\.0*)?Z?$", "")
    if digits:
        time = pc.if_else(pa.array(matches(time, r"\d+")), pc.utf8_lpad(time, digits, "0"), time)
        time = pc.replace_substring_regex(time, r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
        time = pc.replace_substring_regex(time, r"^(\d\d)(\d\d)$", r"\1:\2")
    time = pc.replace_substring_regex(time, r"^(\d\d?)$", r"\1:00")
    return pc.binary_join_element_wise(date, time, " ")


def _micros(array: pa.Array) -> NDArray[np.int64]:
    """Of timestamps or dates. Arrow's cast is several times slower, and wraps round where a time is too far off."""
    if pa.types.is_date32(array.type):
        ticks, scale = _integers(array.cast(pa.int32())), DAY
    elif (unit := getattr(array.type, "unit", "ms")) in ("us", "ns"):
        return _integers(array.cast(pa.timestamp("us", array.type.tz), safe=False))
    else:
        ticks, scale = _integers(array), int(_UNITS[unit])
    if len(ticks) and (ticks.min() < _EARLIEST // scale or ticks.max() > _LATEST // scale):
        return np.where((ticks < _EARLIEST // scale) | (ticks > _LATEST // scale), NO_TIME, ticks * scale)
    return ticks * scale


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
    digits = len(written) if len(written) in _COMPLETED else 0
    for known in (time_format, None):
        if (
            found := int(Clock(("",), known, timezone, order, True, digits * (known is None)).read([array])[0])
        ) != NO_TIME:
            return found
    cause = "could have the day or the month first" if seen.either else f"is not valid for {option}"
    raise SettingsError(f'"{text}" {cause}. Write it like 2024-03-11 or 2024-03-11T09:00:00Z.')
