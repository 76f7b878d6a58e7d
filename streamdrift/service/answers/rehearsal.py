"""Checking an answer for a monitor that is not running, on a copy made from its state file."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.results import Event
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.encoders.pipeline import Encoder
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.service.store.journal import Journal
from streamdrift.settings.values import Limits, Runtime


class _Unloaded:
    """An encoder that loads no model. The copy gets no records, and the model may be on another machine."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)

    def prepare(self) -> None:
        pass


def rehearse(journal: Journal, name: str, fields: Mapping[str, Any]) -> list[Event]:
    """The events that the answer would give at the next start, after those that wait before it. Changes nothing.

    Raises SettingsError as the monitor would.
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
    for each in earlier:
        with contextlib.suppress(SettingsError):
            monitor.answer(each)
    return monitor.answer(fields)
