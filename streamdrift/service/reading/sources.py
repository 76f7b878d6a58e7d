"""Locations and reading options as a source."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import pyarrow as pa
from streamdrift_connectors import is_kafka, is_pipe, open_source
from streamdrift_connectors.codecs.attached import attached_names
from streamdrift_connectors.envelopes.fields import REQUEST_ID
from streamdrift_connectors.envelopes.interface import Envelope
from streamdrift_connectors.envelopes.labels import LABEL, by_row
from streamdrift_connectors.envelopes.source import Unwrapped
from streamdrift_connectors.memory import MemoryMessages, MemorySource

from streamdrift.core.ports import RECORD_TIME, Batch, Source
from streamdrift.core.spans import iso, to_datetime, to_micros
from streamdrift.reference.reference import Reference
from streamdrift.schema import parse_instant, paths
from streamdrift.service.reading import envelopes
from streamdrift.service.reading.selected import Selected
from streamdrift.settings.values import FitSettings, ReadSettings
from streamdrift.tables import fold

# A record's own time may be ahead of the time at which Kafka received it.
_SEEK_MARGIN = timedelta(days=1)


def with_record_time(fit: FitSettings, locations: Sequence[str]) -> FitSettings:
    """Without --time, records from Kafka go by their own timestamps."""
    if fit.time is None and all(map(is_kafka, locations)):
        return dataclasses.replace(fit, time=RECORD_TIME)
    return fit


def pinned(read: ReadSettings, fit: FitSettings) -> ReadSettings:
    """With --since and --until as instants, so that "7d" means the same in every pass over the data."""
    now = to_micros(datetime.now(UTC))

    def instant(text: str | None, option: str) -> str | None:
        return text and iso(to_datetime(parse_instant(text, fit.timezone, fit.time_format, option=option, now=now)))

    return dataclasses.replace(read, since=instant(read.since, "--since"), until=instant(read.until, "--until"))


def records(locations: Sequence[str], read: ReadSettings, fit: FitSettings, **following: Any) -> Source:
    """A source, not yet opened, of the records that --since, --until and --where keep.

    `following` are the keywords of `open_source`, here and for `labels`.
    """
    fit, envelope = with_record_time(fit, locations), envelopes.chosen(read, fit)
    read = bounds = dataclasses.replace(pinned(read, fit), named=envelopes.named_in(read, fit))
    topic = any(map(is_kafka, locations))
    if topic and (fit.time != RECORD_TIME or envelope):
        # Kafka seeks by its own timestamps, which say when a record arrived and not when it happened.
        since = read.since and iso(datetime.fromisoformat(read.since) - _SEEK_MARGIN)
        bounds = dataclasses.replace(read, since=since, until=None)
    if envelope is None:
        return _selected(open_source(list(locations), bounds, time=fit.time, **following), read, fit, None, topic)
    whole = envelopes.for_messages(envelope, bounds)
    messages = partial(open_source, list(locations), whole, time=fit.time or RECORD_TIME)
    again = None if any(map(is_pipe, locations)) else partial(messages, follow=following.get("follow", False))
    wait_seconds = read.limits.response_seconds if following.get("follow") else None
    source = Unwrapped(messages(**following), envelopes.opener(envelope, read, fit, topic=topic), again, wait_seconds)
    return _selected(source, read, fit, envelope)


def records_for(reference: Reference, locations: Sequence[str], read: ReadSettings, *, whole: bool) -> Source:
    """`records`, with no more work than the reference needs. `whole` asks for the columns that it leaves out too."""
    fit, schema = envelopes.settings_of(reference), reference.schema
    if envelopes.chosen(read, fit) is None:
        coded = tuple(field.name for field in schema.fields if field.type in ("category", "boolean"))
        asked = {fold(stem) for name in envelopes.named_in(read, fit) for stem in (name, *dict(paths.steps(name)))}
        unused = () if whole else tuple(name for name in schema.unread if fold(name) not in asked)
        read = dataclasses.replace(read, coded=coded, unused=unused)
    return records(locations, read, fit)


def _selected(
    source: Source, read: ReadSettings, fit: FitSettings, envelope: Envelope | None, topic: bool = False
) -> Source:
    fit = dataclasses.replace(fit, time=fit.time or RECORD_TIME) if envelope else fit
    return Selected(source, read, fit, topic=topic) if read.since or read.until or read.where else source


def manner(read: ReadSettings, fit: FitSettings) -> object:
    """Equal for two references if one source serves both."""
    named = envelopes.named_in(read, fit)
    if envelopes.chosen(read, fit) is None:
        return attached_names(named)
    return fit.envelope, fit.features, fit.time, fit.id, fit.probabilities, fit.prediction, fit.type, named


class _Table(MemorySource):
    def preview(self, wanted: Callable[[str], bool]) -> Source | None:
        """Like a Parquet file, it has its order judged whole."""
        columns = list(filter(wanted, self._table.column_names))
        return MemorySource(self._table.select(columns)) if columns else None


def in_memory(table: Any, read: ReadSettings, fit: FitSettings) -> Source:
    """As `records`, for anything that `to_table` takes."""
    if (envelope := envelopes.chosen(read, fit)) is None:
        return _selected(_Table(table, limits=read.limits), pinned(read, fit), fit, None)
    table = list(table) if isinstance(table, Iterator) and not hasattr(table, "__arrow_c_stream__") else table
    listed = isinstance(table, Sequence) and all(isinstance(each, dict | str | bytes) for each in table)
    messages = MemoryMessages(table) if listed else MemorySource(table, limits=read.limits)
    source = Unwrapped(messages, envelopes.opener(envelope, read, fit, topic=False))
    return _selected(source, pinned(read, fit), fit, envelope)


class _Labels:
    """A source of labels whose batches go through `label_table`."""

    def __init__(self, source: Source, fit: FitSettings, enveloped: bool) -> None:
        self._source, self._fit, self._enveloped = source, fit, enveloped
        self.open, self.position, self.commit = source.open, source.position, source.commit
        self.health, self.hold, self.close = source.health, source.hold, source.close

    def read(self, timeout_seconds: float) -> Batch | None:
        batch = self._source.read(timeout_seconds)
        if batch is None or (table := label_table(batch.table, self._fit, self._enveloped)) is batch.table:
            return batch
        return dataclasses.replace(Batch.of(table), rejected=batch.rejected, notices=batch.notices)


def label_table(table: pa.Table, fit: FitSettings, enveloped: bool) -> pa.Table:
    """Labels by the id of a request, as an envelope's records have theirs."""
    return by_row(table, fit.id or REQUEST_ID, fit.label or LABEL, by_request=enveloped)


def labels(location: str, read: ReadSettings, fit: FitSettings, **following: Any) -> Source:
    """Labels share the records' broker options and limits, but not their format, envelope or selection."""
    own = ReadSettings(
        schema_registry=read.schema_registry,
        kafka=read.kafka,
        kafka_client=read.kafka_client,
        limits=read.limits,
        named=(fit.id,) if fit.id else (),
    )
    return _Labels(open_source([location], own, **following), fit, envelopes.is_used(read, fit))
