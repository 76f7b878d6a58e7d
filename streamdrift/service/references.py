"""A reference from a file, or fitted from raw data."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from streamdrift_connectors import batches, is_kafka, is_pipe, is_store

from streamdrift.core.errors import StreamdriftError
from streamdrift.core.ports import Batch, Progress, no_progress
from streamdrift.reference import places
from streamdrift.reference.reference import Reference, default_budget, is_reference, load_reference
from streamdrift.schema.names import matching
from streamdrift.service.reading import envelopes, sources
from streamdrift.service.reading.labels import join_columns, with_labels
from streamdrift.service.reading.roles import completed, glance, telling
from streamdrift.service.reading.spool import Spool
from streamdrift.settings.options import RULES, Settings
from streamdrift.settings.table import DECIDING, FITTING, OPTIONS, UNWRAPPING, WINDOWING, names
from streamdrift.settings.values import FitSettings
from streamdrift.tables import to_table

logger = logging.getLogger(__name__)

SUFFIX = ".sdref"


def fit(
    locations: Sequence[str], settings: Settings, progress: Progress = no_progress, labels: pa.Table | None = None
) -> Reference:
    chosen = sources.with_record_time(settings.fit, locations)
    read = dataclasses.replace(sources.pinned(settings.read, chosen), frugal=not chosen.private)

    def one_pass() -> Iterable[Batch]:
        return batches(sources.records(locations, read, chosen))

    # A topic or a prefix grows between two passes, and a pipe is empty after one.
    if not any(is_pipe(each) or is_kafka(each) or is_store(each) for each in locations):
        return fit_passes(one_pass, chosen, settings, progress, labels)
    with contextlib.closing(Spool(one_pass())) as spool:
        return fit_passes(lambda: spool, chosen, settings, progress, labels)


def fit_values(data: Any, settings: Settings, labels: pa.Table | None = None) -> Reference:
    """From records or messages in memory."""
    enveloped = envelopes.is_used(settings.read, settings.fit)
    held = to_table(data, settings.read.limits) if not enveloped else list(data) if isinstance(data, Iterator) else data

    def one_pass() -> Iterable[Batch]:
        return batches(sources.in_memory(held, settings.read, settings.fit))

    return fit_passes(one_pass, settings.fit, settings, labels=labels)


def fit_passes(
    read: Callable[[], Iterable[Batch]],
    chosen: FitSettings,
    settings: Settings,
    progress: Progress = no_progress,
    labels: pa.Table | None = None,
) -> Reference:
    from streamdrift.reference.fitting.fit import fit_reference

    chosen, notes = completed(chosen, settings, glance(read())[0], labelled=labels is not None)
    read = with_labels(read, dataclasses.replace(settings, fit=chosen), labels)
    with telling(notes):
        reference = fit_reference(read, chosen, settings.decision, settings.runtime, progress)
    return dataclasses.replace(reference, notes=(*notes, *reference.notes)) if notes else reference


def location_of(settings: Settings) -> str | None:
    """Where the reference is, or where a learned one is put."""
    run = settings.run
    return run.reference or (run.state and os.path.join(run.state, run.name + SUFFIX))


def exists(location: str) -> bool:
    """A store that cannot say raises, so that a reference is never learnt anew for an outage."""
    if not is_store(location):
        return os.path.exists(location)
    places.check_bucket(location)
    return places.size_at(location) is not None


def is_fitted(location: str) -> bool:
    """Whether this is, or is meant to be, a reference file. A damaged one must not be taken for data."""
    return location.endswith(SUFFIX) or is_reference(location)


def obtain(
    location: str, settings: Settings, progress: Progress = no_progress, labels: pa.Table | None = None
) -> Reference:
    """What --reference names. For raw data, --since and --until are left out: they select from the monitored log.

    `labels` stand in for those of --labels.
    """
    if is_fitted(location):
        return load_reference(location, settings.runtime)
    whole = dataclasses.replace(settings.read, since=None, until=None)
    reference = fit([location], dataclasses.replace(settings, read=whole), progress, labels)
    for note in reference.notes:
        logger.warning(note)
    return reference


def unheeded(reference: Reference, settings: Settings) -> str | None:
    """A message naming the options that only a new fit can change, if any was given with another value."""
    differing = [
        OPTIONS[name].flag
        for name in names(FITTING, WINDOWING)
        if name in settings.given and name != "seed" and not _as_fitted(reference, name, getattr(settings.fit, name))
    ]
    if not differing or (settings.run.reference and not is_fitted(settings.run.reference)):
        return None
    return (
        f"The reference was fitted with another value of {', '.join(differing)}, which only a new fit "
        "can change. Run streamdrift fit again, or leave the option out."
    )


def forgotten(path: str, reference: Reference, settings: Settings) -> str | None:
    """A message naming the options that the reference at `path` was fitted with, and its successor was not."""
    if not is_reference(path):
        return None
    try:
        earlier = load_reference(path, settings.runtime)
    except StreamdriftError:
        return None
    old, new = (vars(each.settings) | vars(each.decision) for each in (earlier, reference))
    settled = {*settings.given, "exclude"}
    if earlier.settings.envelope and reference.settings.envelope:
        settled |= {"time", "id", "probabilities", "prediction"}
    if settled & RULES or earlier.decision.false_alarm_every == default_budget(earlier.extent is not None):
        settled |= RULES
    lost = [
        _spelled(OPTIONS[name].flag, old[name])
        for name in names(UNWRAPPING, FITTING, WINDOWING, DECIDING)
        if name not in settled and old[name] and old[name] != new[name]
    ]
    if not lost:
        return None
    return (
        f"The earlier {path} was fitted with {' '.join(lost)}, and this one was not. A fit inherits nothing: "
        "if that still applies, fit again with it before you reload."
    )


def _spelled(flag: str, value: object) -> str:
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    return f"{flag} {','.join(map(str, value)) if isinstance(value, tuple) else value}"


def check_label_join(fit: FitSettings, settings: Settings) -> None:
    # An envelope may yet supply the id of a reference that is still to be learnt.
    if settings.run.labels and not (fit is settings.fit and envelopes.is_used(settings.read, fit)):
        join_columns(fit)


def _as_fitted(reference: Reference, name: str, value: Any) -> bool:
    if name == "segment":
        picked = {column for pattern in value for column in matching(pattern, reference.schema.columns) or [pattern]}
        return picked == set(reference.settings.segment)
    chosen: dict[str, list[object]] = {"hop": [reference.hop], "window": [tuple(reference.windows)]}
    return value in [getattr(reference.settings, name), *chosen.get(name, [])]
