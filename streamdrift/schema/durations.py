"""Lengths of time, as pandas, Python, databases, Go, .NET and ISO 8601 write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.schema.spelling import matches
from streamdrift.tables.arrays import blank, flags

NANOSECONDS = {"w": 604_800e9, "d": 86_400e9, "h": 3600e9, "min": 60e9, "s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}

# Months and years have no one length. Single letters are in lower case, since 5M and 3D are other things.
_WORDS = {
    "w": "w|(?i:wks?|weeks?)",
    "d": "d|(?i:days?)",
    "h": "h|(?i:hrs?|hours?)",
    "min": "m|(?i:mins?|minutes?)",
    "s": "s|(?i:secs?|seconds?)",
    "ms": "ms|(?i:msecs?|millis|milliseconds?)",
    "us": r"[u\x{b5}\x{3bc}]s|(?i:usecs?|microseconds?)",
    "ns": "ns|(?i:nsecs?|nanoseconds?)",
}
_AMOUNT = r"\d+(?:\.\d+)?"
_CLOCK = r"(?P<h>\d+):(?P<min>[0-5]\d):(?P<s>[0-5]\d(?:\.\d+)?)"
_SIGN = r"(?P<sign>[-+])?"
_ISO = {unit: rf"(?:(?P<{unit}>-?{_AMOUNT}){unit[0].upper()})?" for unit in ("w", "d", "h", "min", "s")}
# `sign` is that of the whole, and `clock_sign` that of the hours, minutes and seconds.
_PATTERNS = (
    # In pandas, Python and PostgreSQL the days have their own sign: -1 days +23:00:00 is an hour below zero.
    rf"(?P<d>[-+]?\d+) days?,? (?P<clock_sign>[-+])?{_CLOCK}",
    rf"(?:INTERVAL ')?{_SIGN}(?:(?P<d>\d+)[. ])?{_CLOCK}(?:' (?:DAY|HOUR) TO SECOND)?",
    rf"{_SIGN}P{_ISO['w']}{_ISO['d']}(?:T{_ISO['h']}{_ISO['min']}{_ISO['s']})?",
    _SIGN + "".join(rf"(?:(?P<{unit}>{_AMOUNT}) ?(?:{words}),? ?)?" for unit, words in _WORDS.items()),
)
_MINUTES_SECONDS = rf"{_SIGN}(?P<min>\d+):(?P<s>[0-5]\d(?:\.\d+)?)"
_HOURS_MINUTES = rf"{_SIGN}(?P<h>\d+):(?P<min>[0-5]\d)"


def parse_durations(text: pa.Array, unit: str = "s") -> NDArray[np.float64]:
    """Trimmed text as so many of `unit`, or NaN. 2:30 is hours and minutes if the unit is longer than a second.

    Examples
    --------
    >>> parse_durations(pa.array(["0 days 00:02:30", "PT2M30S", "2m30s", "2:30", "150"])).tolist()
    [150.0, 150.0, 150.0, 150.0, nan]
    """
    nanoseconds = np.full(len(text), np.nan)
    rows = np.flatnonzero(matches(text, r"[-+]?(?:PT?-?|INTERVAL '-?)?\d.*"))
    for pattern in (*_PATTERNS, _HOURS_MINUTES if NANOSECONDS[unit] > NANOSECONDS["s"] else _MINUTES_SECONDS):
        if not len(rows):
            break
        # Matching is many times quicker than extracting.
        if (found := matches(left := text.take(rows), pattern)).any():
            nanoseconds[rows[found]] = _sum(pc.extract_regex(left.filter(pa.array(found)), f"^{pattern}$"))
            rows = rows[~found]
    nanoseconds /= NANOSECONDS[unit]
    return nanoseconds


def _sum(groups: pa.StructArray) -> NDArray[np.float64]:
    """Whole nanoseconds, so that every spelling of a length gives the same float."""
    parts = {field.name: part for field, part in zip(groups.type, groups.flatten(), strict=True)}

    def sign(name: str) -> NDArray[np.float64]:
        return np.where(flags(pc.equal(parts[name], "-")), -1.0, 1.0) if name in parts else np.ones(1)

    total = np.zeros(len(groups))
    for unit in (unit for unit in NANOSECONDS if unit in parts):
        amount = blank(parts[unit], flags(pc.equal(parts[unit], ""))).cast(pa.float64()).fill_null(0).to_numpy()
        total += np.round(amount * NANOSECONDS[unit]) * (1 if unit == "d" else sign("clock_sign"))
    return total * sign("sign") + 0.0


def to_durations(values: NDArray[np.float64], unit: str) -> pa.Array:
    """So many of `unit` as Arrow durations, null where there is no such length."""
    nanoseconds = np.round(values * NANOSECONDS[unit])
    fits = np.abs(nanoseconds) < 2.0**63
    return pa.array(np.where(fits, nanoseconds, 0).astype(np.int64), pa.duration("ns"), mask=~fits)
