"""Checking an answer for a monitor that is not running, on a copy made from its state file."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, cast

from streamdrift.core.answers import Answer
from streamdrift.core.display import listed
from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.results import Event
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.encoders.pipeline import Encoder
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.service.store.journal import Journal, Told
from streamdrift.settings.values import Limits, Runtime


class _Unloaded:
    """An encoder that loads no model. The copy gets no records, and the model may be on another machine."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)

    def prepare(self) -> None:
        pass


def rehearse(journal: Journal, name: str, fields: Mapping[str, Any], undoable: Sequence[str]) -> list[Event]:
    """The events that the answer would give at the next start, after those that wait before it. Changes nothing.

    Raises SettingsError as the monitor would. `undoable` are the ids of the answers that stand or wait.
    """
    earlier = [entry.fields for stage in ("taken", "asked") for entry in journal.at(stage) if entry.id != fields["id"]]
    checkpoint = journal.checkpoint() or {}
    try:
        # The monitor has loaded it, under limits that may have been raised.
        runtime = Runtime(limits=Limits(reference_bytes=None))
        reference = Reference.from_bytes(journal.blob("reference") or b"", runtime)
    except InputError as error:
        raise journal.damaged(f"as for its reference, {error}") from error
    encoders = tuple(cast(Encoder, _Unloaded(each)) for each in reference.encoders)
    # What the running monitor muted or left unmuted by its options is not known here, and must close nothing.
    options: dict[str, Any] = {"mute": (), "executor": NoExplanations()}
    monitor = Monitor(dataclasses.replace(reference, encoders=encoders), name=name, **options)
    monitor.restore(checkpoint.get("engine", checkpoint)["monitor"])
    if fields["action"] in ("accept", "undo") and (told := journal.told()).rows > monitor.snapshot().rows:
        return [_by_its_id(name, fields, told, undoable)]
    for each in earlier:
        with contextlib.suppress(SettingsError):
            monitor.answer(each)
    return monitor.answer(fields)


def _by_its_id(name: str, fields: Mapping[str, Any], told: Told, undoable: Sequence[str]) -> Event:
    """After a crash, the checkpoint can lack what the answer is about."""
    undoing, wanted = fields["action"] == "undo", fields.get("target")
    known = undoable if undoing else [*told.breaks, *told.incidents]
    found = [each for each in known if each.startswith(wanted)] if wanted else told.breaks
    if not found or (wanted and len(found) > 1):
        kind = "answers stand" if undoing else "breaks and incidents are open"
        problem = f'"{wanted}" does not name one id.' if wanted else "No break is open."
        raise SettingsError(f"{problem} These {kind}: {listed(known) or 'none'}.")
    given, target = datetime.fromisoformat(fields["given"]), wanted and found[0]
    answer = Answer(fields["id"], fields["action"], given=given, note=fields.get("note", ""), target=target)
    return Event.from_dict({"event": "answer", "monitor": name, "incident": None, "signals": [], **answer.to_dict()})
