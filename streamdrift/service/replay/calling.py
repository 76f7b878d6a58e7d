"""`replay` from Python, where records, labels, answers and the reference may be values as well as locations."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from streamdrift.core.answers import Answer
from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import no_progress
from streamdrift.core.results import Event, Snapshot
from streamdrift.reference.reference import Reference
from streamdrift.report import History
from streamdrift.service import references
from streamdrift.service.answers.rerun import Found, listed_answers, read_answers
from streamdrift.service.files import check_outputs, location_of
from streamdrift.service.reading import envelopes, sources
from streamdrift.service.reading.labels import LabelLog
from streamdrift.service.replay.outcome import Replay
from streamdrift.service.replay.replaying import Inputs, replay_log
from streamdrift.settings.options import Settings, to_settings
from streamdrift.settings.table import DECIDING, ENCODING, FITTING, READING, WINDOWING, names
from streamdrift.tables import to_table

logger = logging.getLogger(__name__)

_OPTIONS = (
    *("name", "events", "dead_letters", "report", "labels", "answers", "explain_every", "sort", "inject"),
    *names(READING, FITTING, WINDOWING, DECIDING, ENCODING),
)


def replay_values(data: Any, reference: Any, options: Mapping[str, Any]) -> Replay:
    if isinstance(data, Reference):
        raise SettingsError("replay takes the records first, and then the reference: replay(data, reference).")
    if isinstance(data, list | tuple) and any(hasattr(each, "columns") for each in data[:1]):
        raise SettingsError("replay takes one table. Put these together first, as pandas.concat does.")
    values = {name: options[name] for name in ("labels", "answers") if not _is_location(options.get(name, ""))}
    settings = to_settings({name: value for name, value in options.items() if name not in values}, _OPTIONS)
    location = location_of(reference)
    run = dataclasses.replace(settings.run, data=_locations(data), reference=location)
    settings, read = dataclasses.replace(settings, run=run), settings.read
    outputs = {"--events": run.events, "--dead-letters": run.dead_letters, "--report": run.report}
    check_outputs(outputs, [*run.data, run.reference, run.labels, run.answers])
    table = None if values.get("labels") is None else to_table(values["labels"], read.limits)
    fitted, labels = _reference(reference, settings, table), run.labels if table is None else table
    fit, whole = envelopes.settings_of(fitted), bool(run.dead_letters or run.inject)
    inputs = Inputs(
        sources.records_for(fitted, run.data, read, whole=whole) if run.data else sources.in_memory(data, read, fit),
        None if labels is None else LabelLog(labels, settings, fitted.settings),
        read_answers(run.answers, read) if run.answers else _answers(values.get("answers")),
    )
    told: list[Event | Snapshot] = []
    history = History(fitted)
    snapshot = replay_log(settings, fitted, told.append, no_progress, inputs, history)
    return Replay([each for each in told if isinstance(each, Event)], snapshot, fitted, history)


def _is_location(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _locations(data: Any) -> tuple[str, ...]:
    """None at all for records."""
    several = data if isinstance(data, list | tuple) else [data]
    return tuple(map(os.fspath, several)) if all(map(_is_location, several)) else ()


def _answers(given: Any) -> Iterable[Found]:
    if isinstance(given, Mapping | Answer | Event):
        given = [given]
    if given is not None and not isinstance(given, Iterable):
        raise SettingsError('answers takes a path, or a list such as [{"action": "expect", "holidays": "US"}].')
    return () if given is None else listed_answers(given)


def _reference(given: Any, settings: Settings, labels: pa.Table | None) -> Reference:
    if given is None:
        raise SettingsError("replay needs a reference: one from streamdrift.fit, its path, or records to fit.")
    location = settings.run.reference
    if isinstance(given, Reference) or (location and references.is_fitted(location)):
        if not location and (unused := sorted(settings.given.intersection(names(ENCODING)))):
            raise SettingsError(f"A Reference has its model already. Give {', '.join(unused)} to fit or load.")
        reference = references.obtain(location, settings) if location else given
        if problem := references.unheeded(reference, settings):
            raise SettingsError(problem)
        return reference
    if location:
        return references.obtain(location, settings, labels=labels)
    # As for a log, `since` and `until` select from the replayed records alone.
    whole = dataclasses.replace(settings.read, since=None, until=None)
    reference = references.fit_values(given, dataclasses.replace(settings, read=whole), labels)
    for note in reference.notes:
        logger.warning(note)
    return reference
