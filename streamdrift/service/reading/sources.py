"""Locations and reading options as a source."""

import dataclasses
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from streamdrift_connectors import is_kafka, open_source
from streamdrift_connectors.memory import MemorySource

from streamdrift.core.ports import RECORD_TIME, Source
from streamdrift.core.spans import iso, to_datetime, to_micros
from streamdrift.schema import parse_instant
from streamdrift.service.reading.selected import Selected
from streamdrift.settings.values import FitSettings, ReadSettings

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
    fit = with_record_time(fit, locations)
    read = bounds = pinned(read, fit)
    if fit.time != RECORD_TIME and any(map(is_kafka, locations)):
        # Kafka seeks by its own timestamps, which say when a record arrived and not when it happened.
        since = read.since and iso(datetime.fromisoformat(read.since) - _SEEK_MARGIN)
        bounds = dataclasses.replace(read, since=since, until=None)
    source = open_source(list(locations), bounds, **following)
    return Selected(source, read, fit) if read.since or read.until or read.where else source


class _Table(MemorySource):
    def preview(self, wanted: Callable[[str], bool]) -> Source | None:
        """Like a Parquet file, it has its order judged whole."""
        columns = list(filter(wanted, self._table.column_names))
        return MemorySource(self._table.select(columns)) if columns else None


def in_memory(table: Any, read: ReadSettings, fit: FitSettings) -> Source:
    """As `records`, for anything that `to_table` takes."""
    source = _Table(table, limits=read.limits)
    return Selected(source, pinned(read, fit), fit) if read.since or read.until or read.where else source


def labels(location: str, read: ReadSettings, **following: Any) -> Source:
    """Labels share the records' broker options and limits, but not their format or their selection."""
    own = ReadSettings(
        schema_registry=read.schema_registry, kafka=read.kafka, kafka_client=read.kafka_client, limits=read.limits
    )
    return open_source([location], own, **following)
