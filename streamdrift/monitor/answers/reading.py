"""From what a user has written to an answer that fits the reference. Nothing here depends on the stream."""

import numbers
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from streamdrift.core.answers import ACTIONS, Answer, Point
from streamdrift.core.display import listed
from streamdrift.core.errors import SettingsError
from streamdrift.core.holidays import country_code
from streamdrift.core.results import Event
from streamdrift.core.spans import Span, to_datetime
from streamdrift.reference.reference import Reference
from streamdrift.schema import parse_instant
from streamdrift.schema.names import find, matching, no_such_column
from streamdrift.settings.parsers import suggestion

_ANY = ("action", "id", "note", "given", "row", "time")
_KEYS = {
    "accept": ("target", "column", "kind", "segment"),
    "mute": ("column", "kind", "segment", "since", "until", "for"),
    "expect": ("since", "until", "for", "holidays"),
    "mark": ("since",),
    "undo": ("target",),
}
_OF_EVENTS = ("event", "monitor", "incident", "signals")
# The signals that have no column, and are muted by their kind.
_WHOLE_KINDS = ("volume", "duplicates", "joint", "model", "performance")
# The id under which `--holidays` stands among the answers.
OPTION = "holidays"
_MOST_CHARACTERS = 1000
# Ten digits or more are an epoch time.
_MOST_ROWS = 10**9


class Request(NamedTuple):
    """An `answer` whose id may be empty, and which may lack what only the stream can tell: the end of its `length`,
    or where "now" is. If it is `placed`, its row and time say when it is to take effect.
    """

    answer: Answer
    length: Span | None
    placed: bool


def read_request(given: Mapping[str, Any] | Answer | Event, reference: Reference) -> Request:
    """Raises SettingsError."""
    if isinstance(given, Answer | Event):
        given = given.to_dict()
    if not isinstance(given, Mapping):
        raise SettingsError('An answer is a mapping, such as {"action": "accept"}.')
    fields = {key: value for key, value in given.items() if value is not None and key not in _OF_EVENTS}
    if (action := fields.get("action")) not in ACTIONS:
        found = f'"{action}" is no action{suggestion(str(action), ACTIONS)}.' if action else "The action is missing."
        raise SettingsError(f"{found} Give one of: {', '.join(ACTIONS)}.")
    known = (*_KEYS[action], "note")
    if odd := [str(key) for key in fields if key not in (*known, *_ANY)]:
        raise SettingsError(f'{action} has no "{odd[0]}"{suggestion(odd[0], known)}. It takes: {", ".join(known)}.')
    key, note, target, column, kind = (_text(fields, each) for each in ("id", "note", "target", "column", "kind"))
    segment = _segment(fields["segment"], reference) if "segment" in fields else None
    if action == "mute":
        column, kind = _muted(column, kind, segment, reference)
    if action == "undo" and not target:
        raise SettingsError("undo needs the id of a mute, an expected period or a mark.")
    if key == "" or (key == OPTION and "holidays" not in fields):
        raise SettingsError(f'"{key}" cannot be the id of an answer. Give another, or none.')
    if target == "":
        raise SettingsError("The id is empty. Give that of a break or an incident, or none for every open break.")
    since, until = (_point(fields[each], reference) if each in fields else None for each in ("since", "until"))
    length = Span.parse(fields["for"], "the length") if "for" in fields else None
    if holidays := _holidays(fields, reference):
        since = until = None
    if action == "mark":
        _check_unit(since, reference)
    if action in ("mute", "expect") and not holidays:
        _check_period(action, since, until, length, reference)
    time, at = (_instant(fields[each], reference) if each in fields else None for each in ("time", "given"))
    if isinstance(row := fields.get("row", 0), bool) or not isinstance(row, numbers.Integral) or row < 0:
        raise SettingsError(f'The row of an answer is a number of records, and not "{row}".')
    if time and reference.extent is None:
        raise SettingsError("The reference has no event time, so an answer is placed by its row, and not by a time.")
    if row and not time and reference.hop.timed:
        raise SettingsError("This monitor's windows are in time, so an answer is placed by its time, and not by a row.")
    named = target, column, kind, segment
    answer = Answer(key or "", action, int(row), time, at, note or "", *named, since, until, holidays)
    return Request(answer, length, "row" in fields or "time" in fields)


def _text(fields: Mapping[str, Any], key: str) -> str | None:
    if (value := fields.get(key)) is None:
        return None
    if not isinstance(value, str):
        raise SettingsError(f"The {key} of an answer is text, and not {type(value).__name__}.")
    if len(value) > _MOST_CHARACTERS:
        raise SettingsError(f"The {key} has {len(value):,} characters. Shorten it to {_MOST_CHARACTERS:,}.")
    # Half a character cannot be stored.
    return value.encode(errors="replace").decode()


def _segment(written: Any, reference: Reference) -> dict[str, str]:
    columns = reference.settings.segment
    if not columns:
        raise SettingsError("This monitor has no segments. Fit its reference with --segment.")
    if isinstance(written, str) and "=" in written:
        written = dict([written.split("=", 1)])
    if not isinstance(written, Mapping) or len(written) != 1:
        raise SettingsError(f"Write a segment as COLUMN=VALUE, where the column is one of: {listed(columns)}.")
    [(name, value)] = written.items()
    if (column := find(str(name), columns)) is None:
        raise SettingsError(f'"{name}" makes no segments{suggestion(str(name), columns)}. These do: {listed(columns)}.')
    return {column: _text({"segment": value}, "segment") or ""}


def _muted(
    column: str | None, kind: str | None, segment: Mapping[str, str] | None, reference: Reference
) -> tuple[str | None, str | None]:
    names = [field.name for field in reference.schema.fields]
    if column in _WHOLE_KINDS and not find(str(column), names):
        column, kind = None, column
    if kind is not None and (column is not None or kind not in _WHOLE_KINDS):
        raise SettingsError(f"Only the signals that have no column are muted by kind: {', '.join(_WHOLE_KINDS)}.")
    if column is None and kind is None and segment is None:
        raise SettingsError("mute needs a column or a segment. To silence everything, declare an expected period.")
    if column is not None and not matching(column, names):
        if left_out := find(column, reference.left_out):
            raise SettingsError(f'"{left_out}" is not monitored, since it {reference.left_out[left_out]}.')
        raise no_such_column(column, names, "mute")
    return column and (find(column, names) or column), kind


def _holidays(fields: Mapping[str, Any], reference: Reference) -> str | None:
    if (written := _text(fields, "holidays")) is None:
        return None
    # A snapshot gives them with the dates of the next one.
    if fields.keys() & {"since", "until", "for"} and "row" not in fields:
        raise SettingsError("Give either the holidays of a country or a period.")
    if reference.extent is None:
        raise SettingsError("Holidays need event time. Fit the reference with --time.")
    return country_code(written, "holidays")


def _instant(written: Any, reference: Reference) -> datetime:
    text = written.isoformat() if isinstance(written, datetime) else str(written)
    return to_datetime(parse_instant(text, reference.settings.timezone, option="a time"))


def _point(written: Any, reference: Reference) -> Point:
    """As for --exclude, a number of under ten digits is a row."""
    text = str(written).strip()
    if text.isascii() and text.isdigit() and len(text) < 19 and (int(text) < _MOST_ROWS or reference.extent is None):
        return int(text)
    return _instant(written, reference)


def _check_unit(point: Point | Span | None, reference: Reference) -> None:
    """Times need event time, and rows need windows that are counted in rows."""
    timed = point.timed if isinstance(point, Span) else isinstance(point, datetime)
    if point is not None and timed and reference.extent is None:
        raise SettingsError("This monitor has no event time. Give row numbers, or a length such as 50000rows.")
    if point is not None and not timed and reference.hop.timed:
        raise SettingsError(
            "This monitor's windows are in time. Give times like 2024-03-11T09:00, or a length like 6h."
        )


def fits(request: Request, reference: Reference) -> bool:
    """Whether one that was read for another reference is in the units of this one."""
    answer = request.answer
    try:
        for each in (answer.since, answer.until, request.length):
            _check_unit(each, reference)
    except SettingsError:
        return False
    return reference.extent is not None or not (answer.holidays or (request.placed and answer.time))


def _check_period(
    action: str, since: Point | None, until: Point | None, length: Span | None, reference: Reference
) -> None:
    for each in (since, until, length):
        _check_unit(each, reference)
    if (until is None) == (length is None):
        raise SettingsError(f"{action} needs either the end of its period or its length, such as 6h.")
    if since is not None and isinstance(since, datetime) != (length.timed if length else isinstance(until, datetime)):
        raise SettingsError("A period is either in times or in rows.")
