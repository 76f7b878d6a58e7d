"""Lengths of a stream, in time or in records, and instants as users read them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from streamdrift.core.errors import SettingsError

# Event time is whole microseconds since the epoch, in UTC, everywhere inside streamdrift.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "min": MINUTE, "s": SECOND, "ms": 1000}
_SPAN = re.compile(r"(\d[\d_]*(?:\.\d+)?)\s*([a-z]+)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Span:
    """`size` microseconds if `timed`, else `size` records.

    Examples
    --------
    >>> str(Span.parse("120m")), str(Span.parse("500rows"))
    ('2h', '500rows')
    """

    size: int
    timed: bool

    @classmethod
    def parse(cls, text: "str | Span | timedelta", option: str = "a length") -> "Span":
        if isinstance(text, Span):
            return text
        if isinstance(text, timedelta):
            text = f"{text.total_seconds():f}s"
        match = _SPAN.fullmatch(str(text).strip().lower())
        if match and match[2] in ("row", "rows", *_UNITS):
            size = round(float(match[1].replace("_", "")) * _UNITS.get(match[2], 1))
            if 0 < size < 2**62:
                return cls(size, match[2] in _UNITS)
        raise SettingsError(
            f'"{text}" is not valid for {option}. Write a positive length like 15m, 6h, 30d or 500rows.'
        )

    def __mul__(self, factor: int) -> "Span":
        return Span(self.size * factor, self.timed)

    def __str__(self) -> str:
        if not self.timed:
            return f"{self.size}rows"
        unit = next((unit for unit in ("d", "h", "m", "s") if self.size % _UNITS[unit] == 0), None)
        return f"{self.size // _UNITS[unit]}{unit}" if unit else f"{self.size / 1000:g}ms"


def add_range(ranges: list[tuple[int, int]], first: int, end: int) -> None:
    """Append one. If it begins within the last, or at its end, the two become one.

    Examples
    --------
    >>> ranges = [(0, 5)]
    >>> add_range(ranges, 5, 8), add_range(ranges, 9, 10), ranges
    (None, None, [(0, 8), (9, 10)])
    """
    if ranges and ranges[-1][0] <= first <= ranges[-1][1]:
        first, end = ranges[-1][0], max(ranges.pop()[1], end)
    ranges.append((first, end))


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(micros))


def to_micros(moment: datetime) -> int:
    """A time without a zone is taken as UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // timedelta(microseconds=1)


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")
