"""`streamdrift accept`, `mute`, `expect`, `mark`, `answers` and `undo`."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

from streamdrift.cli.command import Command, Request
from streamdrift.cli.stories import subject_of
from streamdrift.cli.summaries import say_answer
from streamdrift.cli.terminal import say, say_table
from streamdrift.core.answers import Answer
from streamdrift.core.display import listed
from streamdrift.core.errors import SettingsError
from streamdrift.core.results import Event
from streamdrift.service.answers.wording import can_be_undone, point, sentence
from streamdrift.settings import parsers as p
from streamdrift.settings.table import Option

if TYPE_CHECKING:
    from streamdrift.service.answers.asking import Receipt

_NOTE = Option("note", "TEXT", p.anything, "Why, for whoever reads the events or the status page.")
_FOR = Option("for", "LENGTH", p.text, "How long it lasts from the stream's present on, such as 2h or 5000rows.")
_UNTIL = Option("until", "TIME", p.text, "When it ends. A time with no zone is in the reference's.")
_AT = Option("at", "TIME", p.text, "When the deploy was. Default: the stream's present.")
_HOLIDAYS = Option("holidays", "COUNTRY", p.text, "Every public holiday of a country or region, such as US or DE-BY.")

_OUTLOOK = {
    "in effect": "In effect on monitor {}.",
    "stopped": "Monitor {} is not running. The answer is saved, and takes effect at its next start.",
    "busy": "Monitor {} is starting or busy. The answer is saved, and takes effect as soon as it is ready.",
}


def accept(request: Request) -> int:
    """Make a break or an incident the new normal.

    ID is that of an open break or incident, or its first characters. Without it, every open break is accepted.

    \b
      streamdrift accept --state state/ 5be07a13 --note "prices are in cents now"
    """
    folder, name = _place(request, "accept", 0, 1)
    target = _id(request)
    from streamdrift.service.answers import asking

    if not (monitors := asking.monitors_to_accept(folder, name, target)):
        raise SettingsError(f"No monitor in {folder} has an open break. To accept an incident, give its id.")
    return _give(request, folder, monitors, action="accept", target=target)


def mute(request: Request) -> int:
    """Keep a column or a segment from paging for a while.

    COLUMN may be a glob. SEGMENT is written like country=FR. With both, the column is muted in that segment alone.

    \b
      streamdrift mute --state state/ amount --for 2h
      streamdrift mute --state state/ country=FR --until 2024-03-12T09:00
    """
    folder, name = _place(request, "mute", 1, 2)
    *columns, last = request.arguments
    column, segment = (columns[0], last) if columns else (None, last) if "=" in last else (last, None)
    if len(request.own.keys() & {"for", "until"}) != 1:
        raise SettingsError("A mute needs one end: --for LENGTH, such as 2h, or --until TIME.")
    return _give(request, folder, [_only(folder, name)], action="mute", column=column, segment=segment)


def expect(request: Request) -> int:
    """Declare a period that neither pages nor enters the baseline.

    FROM..TO is in times or row numbers, past or future, and TO is not included. Leave FROM out to begin now.
    A date alone is that day.

    \b
      streamdrift expect --state state/ 2024-11-29..2024-12-03 --note "Black Friday"
      streamdrift expect --state state/ --for 6h --note maintenance
      streamdrift expect --state state/ --holidays US
    """
    folder, name = _place(request, "expect", 0, 1)
    if len(request.arguments) + len(request.own.keys() & {"for", "holidays"}) != 1:
        raise SettingsError("expect takes one period: FROM..TO, --for LENGTH or --holidays COUNTRY.")
    period = {}
    for written in request.arguments:
        since, _, until = (part.strip() for part in written.partition(".."))
        if re.fullmatch(r"\d{4}-\d\d-\d\d", since) and ".." not in written:
            with contextlib.suppress(ValueError, OverflowError):
                until = str(date.fromisoformat(since) + timedelta(days=1))
        if not until:
            raise SettingsError(f'"{written}" is no period. Write FROM..TO, such as 2024-11-29..2024-12-03.')
        period = {"since": since or None, "until": until}
    return _give(request, folder, [_only(folder, name)], action="expect", **period)


def mark(request: Request) -> int:
    """Mark a deploy, so that a break which follows it says so.

    \b
      streamdrift mark --state state/ --note "ranker v42"
    """
    folder, name = _place(request, "mark", 0, 0)
    return _give(request, folder, [_only(folder, name)], action="mark", since=request.own.get("at"))


def undo(request: Request) -> int:
    """End a mute or an expected period, or remove a mark.

    ID is the answer's, as `streamdrift answers` lists it, or its first characters.
    """
    folder, name = _place(request, "undo", 1, 1)
    target = _id(request) or ""
    from streamdrift.service.answers import asking

    return _give(request, folder, [asking.monitor_of_answer(folder, name, target)], action="undo", target=target)


def answers(request: Request) -> int:
    """List the mutes, expected periods and marks that stand."""
    folder, name = _place(request, "answers", 0, 0)
    from streamdrift.service.answers.asking import standing
    from streamdrift.service.store.database import chosen_monitors

    found = [(monitor, *each) for monitor in chosen_monitors(folder, name) for each in standing(folder, monitor)]
    if request.flags.get("json"):
        described = [{"monitor": monitor, **answer.to_dict(), "pending": waits} for monitor, answer, waits in found]
        print(json.dumps({"answers": described}))
    elif found:
        say_table([["id", "monitor", "given", "answer", "note"], *(_line(*each) for each in found)], indent=0)
    else:
        say("No mute, expected period or mark stands.")
    return 0


def _line(monitor: str, answer: Answer, waits: bool) -> list[str]:
    words = sentence(answer) + (" (once the monitor runs)" if waits else "")
    return [answer.id, monitor, point(answer.given) if answer.given else "", words, answer.note]


def _place(request: Request, command: str, fewest: int, most: int) -> tuple[str, str | None]:
    """The state folder, and the monitor if one was named."""
    folder = request.process_settings().run.state
    if folder is None or not fewest <= len(request.arguments) <= most:
        usage = next(each.arguments for each in COMMANDS if each.name == command)
        problem = "needs a state folder" if folder is None else "has the wrong number of arguments"
        raise SettingsError(f"{command} {problem}: streamdrift {command} {usage}")
    return folder, request.flags.get("name")


def _id(request: Request) -> str | None:
    if request.arguments == ("",):
        # An unset variable in a script must not come to mean everything.
        raise SettingsError("The id is empty. Give an id, or its first characters.")
    return request.arguments[0] if request.arguments else None


def _only(folder: str, name: str | None) -> str:
    from streamdrift.service.answers.asking import only_monitor

    return only_monitor(folder, name)


def _give(request: Request, folder: str, monitors: Sequence[str], **fields: Any) -> int:
    from streamdrift.service.answers.asking import give

    own = {key: value for key, value in request.own.items() if key != "at"}
    answer = {key: value for key, value in (fields | own).items() if value is not None}
    receipts = []
    try:
        for monitor in monitors:
            receipts.append(give(folder, monitor, answer))
    finally:
        # What was done for some monitors is told, even if it fails for the next.
        _report(request, folder, receipts)
    return 0


def _report(request: Request, folder: str, receipts: Sequence["Receipt"]) -> None:
    if not request.flags.get("json"):
        for receipt in receipts:
            _say(folder, receipt)
    elif receipts:
        events = [event.to_dict() for receipt in receipts for event in receipt.events]
        print(json.dumps({"events": events, "pending": any(each.status != "in effect" for each in receipts)}))


def _say(folder: str, receipt: "Receipt") -> None:
    lasting = []
    for event in receipt.events:
        if event.event == "answer":
            say_answer(event)
            lasting += [event.id] if can_be_undone(Answer.from_dict(event.to_dict())) else []
        elif event.event in ("break_closed", "incident_closed"):
            say(f"  This closes {_named(folder, event)}.")
        elif event.event == "notice":
            say(f"  {event.details['message']}")
    if receipt.status == "in effect" and any(
        each.details.get("action") in ("accept", "mute") for each in receipt.events
    ):
        from streamdrift.service.answers.asking import still_open

        if names := still_open(folder, receipt.monitor):
            say(f"  Still open: {listed(names)}.")
    say(
        " ".join([_OUTLOOK[receipt.status].format(receipt.monitor), *(f"Undo it by its id, {key}." for key in lasting)])
    )


def _named(folder: str, closed: Event) -> str:
    """The break or incident that this event closes, with what it was about."""
    from streamdrift.service.store.incidents import stories

    kind, key = closed.event.partition("_")[0], closed.details.get("break") or closed.incident
    about = [f" ({subject_of(story)})" for story in stories(folder, closed.monitor) if story.id == key]
    return f"{kind} {key}{''.join(about)}"


def _command(run: Callable[[Request], int], arguments: str, *own: Option) -> Command:
    sections = {"Answer": [each.name for each in own], "Options": ["state", "name", "json"]}
    return Command(run.__name__, run, f"--state DIR {arguments}".strip(), sections, own=own)


COMMANDS = (
    _command(accept, "[ID]", _NOTE),
    _command(mute, "[COLUMN] [SEGMENT] --for LENGTH", _FOR, _UNTIL, _NOTE),
    _command(expect, "[FROM..TO]", _FOR, _HOLIDAYS, _NOTE),
    _command(mark, "[--note TEXT]", _AT, _NOTE),
    _command(answers, ""),
    _command(undo, "ID", _NOTE),
)
