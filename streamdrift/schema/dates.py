"""Dates and times written as text, read a column at a time."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND
from streamdrift.tables.arrays import blank, flags

NO_TIME = np.iinfo(np.int64).min
EXCEL_EPOCH_DAYS = 25_569

Order: TypeAlias = Literal["dmy", "mdy"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_CLOCK = r"(?P<hour>\d\d?)[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
_HALF = r"(?:[ \x{a0}\x{202f}]?(?P<half>[ap])\.?m\.?)?"
# Only abbreviations with one meaning: CST, IST and BST each name several zones.
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONE = (
    rf" ?(?P<zone>{'|'.join(filter(None, _ZONES))})?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?(?: utc| ?\(.*\)|\[.*\])?"
)
_TIME = rf"(?:(?:t|_|:|,? +(?:at )?){_CLOCK}{_HALF}{_ZONE})?"
_YEAR = r"(?P<year>\d{4}|\d\d)"

_SLASHED = rf"{_WEEKDAY}(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<other>\d\d?)[-/.] ?{_YEAR}{_TIME}"
_PATTERNS = (
    rf"{_WEEKDAY}(?P<year>\d{{4}})[-/.\x{{5e74}}](?P<month>\d\d?)[-/.\x{{6708}}](?P<day>\d\d?)\x{{65e5}}?{_TIME}",
    _SLASHED,
    rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH}[- ]+{_DAY},?[- ]{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH} +{_DAY} {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
    r"(?P<year>(?:19|2[0-2])\d\d)(?P<month>\d\d)(?P<day>\d\d)"
    rf"(?:[t_ -]?(?P<hour>\d\d):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?{_ZONE})?",
    r"(?P<year>\d{4})-(?P<month>\d\d)(?:-(?P<day>\d\d)[t ](?P<hour>\d\d)(?P<zone>z)?)?",
)

_YEAR_MONTH, _DAY_HOUR = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-4])"
# Dates and times that are nothing but digits, by their length: from 202403 to 20240311090000123456.
COMPACT = {
    6: _YEAR_MONTH,
    8: rf"{_YEAR_MONTH}[0-3]\d",
    10: _YEAR_MONTH + _DAY_HOUR,
    12: rf"{_YEAR_MONTH}[0-3]\d[0-2]\d[0-5]\d",
    14: rf"{_YEAR_MONTH}[0-3]\d[0-2]\d[0-5]\d[0-5]\d",
    **{14 + digits: rf"{_YEAR_MONTH}{_DAY_HOUR}[0-5]\d[0-5]\d\d{{{digits}}}" for digits in (2, 3, 6)},
}

ANY_DATE = "(?i)" + re.sub(r"\?P<\w+>", "?:", "|".join(_PATTERNS))


@dataclass(frozen=True)
class OrderEvidence:
    """A value that can only be day first, one that can only be month first, and one that could be either."""

    dmy: str | None = None
    mdy: str | None = None
    either: str | None = None

    def __or__(self, other: "OrderEvidence") -> "OrderEvidence":
        return OrderEvidence(self.dmy or other.dmy, self.mdy or other.mdy, self.either or other.either)


class _Parts:
    """The named groups of a pattern, for the values that match it."""

    def __init__(self, text: pa.Array, pattern: str) -> None:
        found = pc.extract_regex(pc.utf8_lower(text), f"^{pattern}$")
        self.matched = flags(found.is_valid())
        found = found.drop_null()
        self._rows = len(found)
        self._groups = {field.name: found.field(place) for place, field in enumerate(found.type)}

    def __contains__(self, name: str) -> bool:
        return name in self._groups

    def text(self, name: str) -> pa.Array:
        return self._groups[name] if name in self else pa.repeat("", self._rows)

    def equals(self, name: str, value: str) -> NDArray[np.bool_]:
        return flags(pc.equal(self.text(name), value))

    def number(self, name: str, default: int = 0) -> NDArray[np.int64]:
        digits = blank(self.text(name), self.equals(name, ""))
        found: NDArray[np.int64] = digits.cast(pa.int64()).fill_null(default).to_numpy()
        return found


def order_evidence(text: pa.Array) -> OrderEvidence:
    """What these values show about the order of day and month. With dots, the day is first by custom."""
    parts = _Parts(text, _SLASHED)
    first, other, values = parts.number("first"), parts.number("other"), text.filter(pa.array(parts.matched))
    dotted = parts.equals("mark", ".")

    def example(where: NDArray[np.bool_]) -> str | None:
        return str(values[int(where.argmax())].as_py()) if where.any() else None

    return OrderEvidence(
        example((first > 12) & (first <= 31) & (other <= 12) & ~dotted),
        example((other > 12) & (other <= 31) & (first <= 12)),
        example((first <= 12) & (other <= 12) & ~dotted),
    )


def parse_dates(text: pa.Array, order: Order | None, timezone: str) -> NDArray[np.int64]:
    """Microseconds since the epoch, or NO_TIME. Without an `order`, no value such as 13/02/2024 is read."""
    times = np.full(len(text), NO_TIME)
    rows = np.arange(len(text))
    for pattern in _PATTERNS:
        if not len(rows):
            break
        parts = _Parts(text, pattern)
        if parts.matched.any():
            times[rows[parts.matched]] = _assemble(parts, order, timezone)
            rows, text = rows[~parts.matched], text.filter(pa.array(~parts.matched))
    return times


def _assemble(parts: _Parts, order: Order | None, timezone: str) -> NDArray[np.int64]:
    year, month, day = parts.number("year"), parts.number("month"), parts.number("day", 1)
    year = np.where(flags(pc.equal(pc.utf8_length(parts.text("year")), 2)), (year + 31) % 100 + 1969, year)
    if "name" in parts:
        month = pc.index_in(parts.text("name"), pa.array(_MONTHS)).to_numpy().astype(np.int64) + 1
    if "first" in parts:
        first, other = parts.number("first"), parts.number("other")
        month, day = (first, other) if order == "mdy" else (other, first)
        if order is None:
            month = np.where(parts.equals("mark", "."), month, 0)
    hour, minute, second = parts.number("hour"), parts.number("minute"), parts.number("second")
    twelve = ~parts.equals("half", "")
    valid = (minute < 60) & (second <= 60) & np.where(twelve, hour <= 12, hour * 3600 + minute * 60 + second <= 86_400)
    hour = np.where(twelve, hour % 12 + 12 * parts.equals("half", "p"), hour)
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(parts.text("fraction"), 6, "0"), 0, 6).cast(pa.int64()).to_numpy()
    midnight = calendar_day(year, month, day)
    valid &= midnight != NO_TIME
    wall = np.where(valid, midnight + hour * HOUR + minute * MINUTE + second * SECOND + fraction, NO_TIME)

    ahead = parts.number("zone_hour") * HOUR + parts.number("zone_minute") * MINUTE
    ahead = np.where(parts.equals("sign", "-"), -ahead, ahead)
    ahead += np.array(list(_ZONES.values()))[pc.index_in(parts.text("zone"), pa.array(list(_ZONES))).to_numpy()] * HOUR
    zoned = ~(parts.equals("zone", "") & parts.equals("sign", ""))
    return np.where(zoned & valid, wall - ahead, localize(wall, timezone))


def calendar_day(year: NDArray[np.int64], month: NDArray[np.int64], day: NDArray[np.int64]) -> NDArray[np.int64]:
    """Midnight of each date on the wall clock, or NO_TIME for one that does not exist."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (start.astype("datetime64[D]").astype(np.int64) for start in (months, months + 1))
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(valid, (first + day - 1) * DAY, NO_TIME)


def localize(wall: NDArray[np.int64], timezone: str) -> NDArray[np.int64]:
    """Wall-clock times of a zone as instants. An hour that occurs twice is read as its first occurrence."""
    if timezone == "UTC":
        return wall
    naive = pa.array(wall, mask=wall == NO_TIME).cast(pa.timestamp("us"))
    zoned = pc.assume_timezone(naive, timezone, ambiguous="earliest", nonexistent="latest")
    found: NDArray[np.int64] = zoned.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    return found
