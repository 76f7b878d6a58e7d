"""The public holidays of a country, from the `holidays` package."""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from streamdrift.core.errors import SettingsError
from streamdrift.core.spans import to_datetime, to_micros

# As --holidays, it takes back those of the reference.
NONE = "none"
# The package knows of none outside these years.
_FIRST, _LAST = (to_micros(datetime(year, 6, 1)) for year in (1800, 2200))


def country_code(written: str, option: str) -> str:
    """As ISO 3166 has it, for a country or a part of one.

    Examples
    --------
    >>> country_code("de-by", "--holidays")
    'DE-BY'
    """
    import holidays

    country, _, part = written.strip().partition("-")
    known = holidays.list_supported_countries()
    if country.upper() not in known:
        raise SettingsError(f'{option}: no holidays are known for "{written}". Give a code such as US, or DE-BY.')
    parts = {each.upper(): each for each in known[country.upper()]}
    if part and part.upper() not in parts:
        others = f"Its parts are: {', '.join(parts.values())}." if parts else "Give the country alone."
        raise SettingsError(f'{option}: {country.upper()} has no part "{part}". {others}')
    return "-".join(filter(None, (country.upper(), parts.get(part.upper()))))


def holiday_after(code: str, timezone: str, micros: int) -> tuple[int, int] | None:
    """The start and end of the holiday that holds this instant, or else of the next. Days in a row are one."""
    year = to_datetime(min(max(micros, _FIRST), _LAST)).year
    return next((each for each in _holidays(code, timezone, year) if each[1] > micros), None)


def holidays_between(code: str, timezone: str, start: int, end: int) -> list[tuple[int, int]]:
    found = []
    while (holiday := holiday_after(code, timezone, start)) and holiday[0] < end:
        found.append(holiday)
        start = holiday[1]
    return found


@lru_cache(maxsize=64)
def _holidays(code: str, timezone: str, year: int) -> list[tuple[int, int]]:
    """Those of this year and the ones next to it, from midnight to midnight."""
    import holidays

    def midnight(day: date) -> int:
        return to_micros(datetime.combine(day, time(), ZoneInfo(timezone)))

    country, _, part = code.partition("-")
    found: list[tuple[int, int]] = []
    for day in sorted(holidays.country_holidays(country, part or None, range(year - 1, year + 2))):
        start = found.pop()[0] if found and found[-1][1] == midnight(day) else midnight(day)
        found.append((start, midnight(day + timedelta(days=1))))
    return found
