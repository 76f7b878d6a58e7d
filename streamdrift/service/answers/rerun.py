"""The answers that a replay is given before its first record."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from streamdrift_connectors.locations import open_board

from streamdrift.core.answers import Answer
from streamdrift.core.display import counted, listed
from streamdrift.core.errors import SettingsError
from streamdrift.core.results import Event
from streamdrift.monitor import Monitor
from streamdrift.service.answers.lines import answer_in, answer_of, is_for
from streamdrift.service.store.database import Archive, chosen_monitors
from streamdrift.settings.values import ReadSettings

logger = logging.getLogger(__name__)

_MOST_PROBLEMS = 10

# An answer after its place in words, or why that line is none.
Found = tuple[str, Mapping[str, Any] | SettingsError]


def read_answers(location: str, read: ReadSettings) -> Iterator[Found]:
    """From a file or a topic of JSON lines, or from a state folder."""
    if os.path.isdir(location):
        for monitor in chosen_monitors(location, None):
            with contextlib.closing(Archive(location, monitor)) as archive:
                yield from ((f"{archive.path}, answer {each.id}", each.to_dict()) for each in archive.events("answer"))
        return
    with contextlib.closing(open_board(location, read)) as board:
        for place, line in board.read():
            try:
                if fields := answer_in(line):
                    yield place, fields
            except SettingsError as error:
                yield place, error


def listed_answers(given: Iterable[Any]) -> Iterator[Found]:
    """From mappings, answers or events."""
    for number, each in enumerate(given):
        each = each.to_dict() if isinstance(each, Answer | Event) else each
        if not isinstance(each, Mapping):
            yield f"answers[{number}]", SettingsError('An answer is a mapping, such as {"action": "accept"}.')
        elif fields := answer_of(each):
            yield f"answers[{number}]", fields


def give_all(monitor: Monitor, found: Iterable[Found]) -> list[Event]:
    """The events of those that name no later point. Raises one SettingsError for all that are wrong."""
    events, problems, others, own = [], [], set(), 0
    for place, fields in found:
        try:
            if isinstance(fields, SettingsError):
                raise fields
            if is_for(monitor.name, fields):
                own += 1
                events += monitor.answer(_checked(fields))
            else:
                others.add(str(fields["monitor"]))
        except SettingsError as error:
            problems.append(f"{place}: {error}")
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems:
        raise SettingsError("\n".join(problems))
    if others and not own:
        logger.warning(
            f'None of the answers is for monitor "{monitor.name}". Give --name one of: {listed(sorted(others))}.'
        )
    return events


def warn_of_unreached(monitor: Monitor) -> None:
    if left := monitor.waiting_answers:
        logger.warning(f"The log ends before the point of {counted(len(left), 'answer')}, which had no effect.")


def _checked(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    if fields.get("action") == "accept" and fields.get("time") is None and fields.get("row") is None:
        raise SettingsError('Nothing is open before the first record. Say when to accept, with "time" or "row".')
    return fields
