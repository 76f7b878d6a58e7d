"""Giving an answer to a monitor through its state file, whether or not it is running."""

import contextlib
import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from streamdrift.core.answers import Answer
from streamdrift.core.display import listed
from streamdrift.core.errors import ServiceError, SettingsError
from streamdrift.core.results import Event
from streamdrift.core.spans import iso
from streamdrift.service.answers.wording import can_be_undone
from streamdrift.service.store.database import chosen_monitors
from streamdrift.service.store.journal import Entry, Journal

# An answer is durable before its checkpoint. With that, a restart need not read up to its point again.
CHECKPOINT_SECONDS = 1.5
_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.02


class Receipt(NamedTuple):
    """Unless the answer is `in effect`, the monitor is stopped or busy, and `events` are those to be expected."""

    monitor: str
    events: Sequence[Event]
    status: Literal["in effect", "stopped", "busy"]


def still_learning(name: str) -> ServiceError:
    return ServiceError(f'Monitor "{name}" is still learning its reference, and takes answers only once it has one.')


def give(folder: str, name: str, answer: Mapping[str, Any]) -> Receipt:
    """The answer is on the disk when this returns. After an error, nothing has changed."""
    fields = {"id": secrets.token_hex(8), "given": iso(datetime.now(UTC).replace(microsecond=0)), **answer}
    with contextlib.closing(Journal(folder, name)) as journal:
        if not journal.has("checkpoint"):
            raise ServiceError(f'Monitor "{name}" has not begun to read its source. Answer once it has.')
        if not journal.has("reference"):
            raise still_learning(name)
        if not journal.in_use():
            journal.ask(fields, expected := _rehearse(journal, name, fields))
            return Receipt(name, expected, "stopped")
        journal.ask(fields)
        try:
            return _await(journal, name, fields)
        except (SettingsError, KeyboardInterrupt):
            journal.withdraw(fields["id"])
            raise


def _await(journal: Journal, name: str, fields: Mapping[str, Any]) -> Receipt:
    def entry_past(stage: str, seconds: float) -> Entry:
        deadline = time.monotonic() + seconds
        while (entry := journal.entry(fields["id"])) and entry.stage == stage:
            if time.monotonic() > deadline or not journal.in_use():
                break
            time.sleep(_POLL_SECONDS)
        if entry is None:
            raise ServiceError(f"The answer is gone from {journal.path}. Check that file, and give the answer again.")
        if entry.refusal:
            raise SettingsError(entry.refusal)
        return entry

    if entry_past("asked", _PATIENCE_SECONDS).stage == "asked":
        expected, refusal = [], None
        try:
            expected = _rehearse(journal, name, fields)
        except SettingsError as error:
            refusal = error
        # The monitor may have come to it meanwhile, and knows better.
        if journal.expect(fields["id"], expected):
            if refusal:
                raise refusal
            return Receipt(name, expected, "busy" if journal.in_use() else "stopped")
    return Receipt(name, entry_past("taken", CHECKPOINT_SECONDS).events, "in effect")


def _rehearse(journal: Journal, name: str, fields: Mapping[str, Any]) -> list[Event]:
    from streamdrift.service.answers.rehearsal import rehearse

    return rehearse(journal, name, fields, [each.id for each, _ in standing(str(journal.path.parent), name)])


def standing(folder: str, name: str) -> list[tuple[Answer, bool]]:
    """The answers that can be undone, each with whether it still waits for the monitor to take it."""
    with contextlib.closing(Journal(folder, name)) as journal:
        waiting = [event for entry in journal.at("asked") for event in entry.events if event.event == "answer"]
        found = {answer.id: (answer, False) for answer in journal.standing()}
    for answer in (Answer.from_dict(event.to_dict()) for event in waiting):
        if answer.action == "undo":
            found.pop(answer.target or "", None)
        elif can_be_undone(answer):
            found.setdefault(answer.id, (answer, True))
    return list(found.values())


def still_open(folder: str, name: str) -> list[str]:
    """The breaks and the incident, as the monitor last told of them."""
    with contextlib.closing(Journal(folder, name)) as journal:
        told = journal.told()
    return [*(f"break {each}" for each in told.breaks), *(f"incident {each}" for each in told.incidents)]


def only_monitor(folder: str, name: str | None) -> str:
    monitors = chosen_monitors(folder, name)
    if len(monitors) > 1:
        raise SettingsError(f"{folder} has several monitors. Pick one with --name: {listed(monitors)}.")
    return monitors[0]


def monitor_of_answer(folder: str, name: str | None, wanted: str) -> str:
    """That in which an answer stands whose id starts with `wanted`. A lone monitor is left to say so itself."""
    if len(monitors := chosen_monitors(folder, name)) > 1:
        monitors = [each for each in monitors if any(one.id.startswith(wanted) for one, _ in standing(folder, each))]
    if not monitors:
        raise SettingsError(f'No answer "{wanted}" stands in {folder}. List those that do with streamdrift answers.')
    if len(monitors) > 1:
        raise SettingsError(f'"{wanted}" fits answers of several monitors. Pick one with --name: {listed(monitors)}.')
    return monitors[0]


def monitors_to_accept(folder: str, name: str | None, wanted: str | None) -> list[str]:
    """That with the break or incident whose id starts with `wanted`, or else all that have an open break."""
    if len(monitors := chosen_monitors(folder, name)) == 1:
        return monitors
    from streamdrift.service.store import incidents

    found = incidents.stories(folder, None)
    if wanted is not None:
        story = incidents.choose(found, wanted)
        return [story.monitor] if story else []
    broken = {(story.monitor, story.id) for story in found if story.kind == "break" and story.open}
    for monitor in {monitor for monitor, _ in broken}:
        with contextlib.closing(Journal(folder, monitor)) as journal:
            closing = (event for entry in journal.at("asked") for event in entry.events)
            broken -= {(monitor, event.details["break"]) for event in closing if event.event == "break_closed"}
    return sorted({monitor for monitor, _ in broken})
