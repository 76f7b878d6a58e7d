"""How figures, levels and times are written in every sentence.

A figure is exact to its last digit, for all the records of the period that its sentence names, unless "about" stands
before it. One "about" covers both ends of a span, as in "about 3 to 9".
"""

from datetime import datetime
from zoneinfo import ZoneInfo

from streamdrift.core.results import Signal
from streamdrift.diagnosis.records import shorten

_MONTHS = "January February March April May June July August September October November December"


def subject_of(signal: Signal) -> str:
    subject = signal.column or ("model" if signal.kind == "model" else "records")
    return subject + (f" ({signal.encoder})" if signal.encoder else "")


def number(value: float, digits: int = 3) -> str:
    """
    Examples
    --------
    >>> number(1403.2), number(0.031234), number(2.5e15)
    ('1,403', '0.0312', '2.5e+15')
    """
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value + 0.0:,.{digits}g}"


def percent(share: float) -> str:
    if 0 < share < 0.0005:
        return "under 0.1%"
    if 0.9995 <= share < 1:
        return "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.0295 or 0.99 < share < 1 else f"{share:.0%}"


def apart(*values: float) -> list[str]:
    """The values, with as many digits as it takes to tell them apart."""
    for digits in range(3, 12):
        if len({number(value, digits) for value in values}) == len(set(values)):
            break
    return [number(value, digits) for value in values]


def about(figure: str, exact: bool = False) -> str:
    """Mark a figure that comes from a sample or an estimate.

    Examples
    --------
    >>> about("12%"), about("12%", exact=True), about(percent(0.0001))
    ('about 12%', '12%', 'about 0%')
    """
    return figure if exact else "about " + {"under 0.1%": "0%", "over 99.9%": "100%"}.get(figure, figure)


def spelled(level: str) -> str:
    """Control characters would reach a terminal, and odd spaces would not be seen."""
    level = shorten(level, 40)
    return level if level.isprintable() and level == level.strip() and level else repr(level)


def moment(time: datetime | None, row: int, timezone: str) -> str:
    """Such as "11 March 08:00 UTC", or "row 1,200" for a stream without times."""
    if time is None:
        return f"row {row:,}"
    local = time.astimezone(ZoneInfo(timezone))
    clock = local.strftime("%H:%M:%S %Z" if local.second else "%H:%M %Z")
    return f"{local.day} {_MONTHS.split()[local.month - 1]} {clock}"
