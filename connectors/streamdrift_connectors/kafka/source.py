"""Every partition of one topic as a source."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Collection, Iterator
from datetime import datetime

import numpy as np

from streamdrift.core.errors import InputError, ServiceError, StreamdriftError
from streamdrift.core.ports import Batch, Health, Notice, Position
from streamdrift.core.spans import to_micros
from streamdrift.settings.values import ReadSettings
from streamdrift_connectors.codecs.filling import BATCH_BYTES, BATCH_RECORDS
from streamdrift_connectors.kafka.client import Consumer, Messages, OffsetOutOfRange
from streamdrift_connectors.kafka.decoding import MessageDecoder
from streamdrift_connectors.kafka.scout import Extent, Scout
from streamdrift_connectors.kafka.topic import Topic

logger = logging.getLogger(__name__)

# Small polls keep a client's objects in the processor's cache, and let other threads in between.
_POLL_RECORDS = 2048
_FIRST_POLL_RECORDS = 64
_PIN_EVERY = 256
# Timestamps are only roughly in order, and one record dated 2099 must not end a partition.
_RUN_PAST_UNTIL = 1000
# How long a source that has an end waits out an outage, as a multiple of the time allowed for connecting.
_PATIENCE = 8


class KafkaSource:
    """Reads all partitions itself, without joining a group, and only records whose transaction was committed.

    With `follow`, it begins at `start` (by default the latest records), takes up partitions that are added, rides out
    outages, and commits to `group` or to the option group_id. Without, it reads what the topic held when it was
    opened, and commits nothing. `settings.since` and `until`, in ISO 8601, select by Kafka's timestamps.
    """

    def __init__(
        self,
        url: str,
        settings: ReadSettings,
        follow: bool = False,
        start: str | None = None,
        group: str | None = None,
    ) -> None:
        self._topic = Topic.parse(url, settings)
        self._decoder = MessageDecoder(settings)
        self._follow = follow
        self._from_latest = (start or ("latest" if follow else "earliest")) == "latest"
        self._group = (self._topic.group or group) if follow else None
        self._since_ms = _milliseconds(settings.since)
        self._until_ms = _milliseconds(settings.until)
        self._reader: Consumer | None = None
        self._scout: Scout | None = None
        # Offsets just after what has been polled, and just after what `read` has returned.
        self._next: dict[int, int] = {}
        self._returned: dict[int, int] = {}
        self._stop: dict[int, int] = {}
        self._run_past_until: dict[int, int] = {}
        self._held: set[int] = set()
        self._paused: set[int] = set()
        self._notices: list[Notice] = []
        self._undecoded: Messages | None = None
        self._arena_pins: list[bytes | None] = []
        self._poll_records = _FIRST_POLL_RECORDS
        self._last_up = time.monotonic()

    def open(self, position: Position | None) -> None:
        if position is not None and position.get("topic") != self._topic.name:
            raise InputError(f'The saved position is not one in topic "{self._topic.name}". Use another --state.')
        with contextlib.ExitStack() as undo:
            reader = undo.enter_context(contextlib.closing(self._topic.consumer()))
            extent = Extent.of(reader, self._topic.connect_seconds)
            if position is None:
                self._next = self._first_offsets(reader, extent)
            else:
                saved = {int(partition): offset for partition, offset in position["offsets"].items()}
                self._next = {partition: saved.get(partition, first) for partition, first in extent.first.items()}
            self._returned = dict(self._next)
            self._stop = {} if self._follow else dict(extent.end)
            self._adopt(reader)
            undo.pop_all()
        self._scout = Scout(self._topic, self._group, extent)
        self._last_up = time.monotonic()

    def read(self, timeout_seconds: float) -> Batch | None:
        if self._undecoded is None and not self._notices and self._finished() == set(self._next):
            return None
        deadline = time.monotonic() + timeout_seconds
        messages = self._undecoded or Messages.joined(self._gather(deadline))
        try:
            batch = self._decoder.decode(messages)
        except ServiceError as error:
            if not self._follow:
                raise
            if self._undecoded is None:
                logger.warning(f"{error} Trying again until it works.")
            self._undecoded = messages
            time.sleep(max(deadline - time.monotonic(), 0))
            return self._decoder.decode(Messages.joined([]))
        self._undecoded, self._returned = None, dict(self._next)
        # Python hands a wholly free arena back to the system, and the next batch would fault each page of it in again.
        self._arena_pins = messages.values[_PIN_EVERY::_PIN_EVERY]
        notices, self._notices = [*self._notices, *batch.notices], []
        return dataclasses.replace(batch, notices=notices)

    def position(self) -> Position:
        offsets = {str(partition): offset for partition, offset in self._returned.items()}
        return {"topic": self._topic.name, "offsets": offsets}

    def commit(self, position: Position) -> None:
        if self._scout:
            self._scout.commit({int(partition): offset for partition, offset in position["offsets"].items()})

    def health(self) -> Health:
        if self._scout is None:
            return Health(False, {})
        ends = {**self._scout.extent.end, **self._stop}
        lag = {partition: max(ends.get(partition, 0) - offset, 0) for partition, offset in self._returned.items()}
        return Health(self._scout.failure is None and self._undecoded is None, lag)

    def hold(self, partitions: Collection[int]) -> None:
        self._held = set(partitions)

    def close(self) -> None:
        if self._scout:
            self._scout.close()
        self._drop_reader()

    def _first_offsets(self, reader: Consumer, extent: Extent) -> dict[int, int]:
        if self._since_ms is None:
            return dict(extent.end if self._from_latest else extent.first)
        return {**extent.end, **reader.offsets(extent.end, max(self._since_ms, 0), self._topic.connect_seconds)}

    def _adopt(self, reader: Consumer) -> None:
        if self._reader not in (None, reader):
            self._drop_reader()
        self._reader, self._paused = reader, set()
        reader.assign(self._next)

    def _drop_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _finished(self) -> set[int]:
        return {partition for partition, stop in self._stop.items() if self._next[partition] >= stop}

    def _gather(self, deadline: float) -> Iterator[Messages]:
        """Poll until a batch is full, or the time is up and no backlog is waiting."""
        assert self._scout is not None, "the source is not open"
        count = size = 0
        while count < BATCH_RECORDS and size < BATCH_BYTES and self._finished() != set(self._next):
            most, wait_seconds = min(self._poll_records, _POLL_RECORDS), max(deadline - time.monotonic(), 0)
            try:
                part = self._poll(self._scout, most, wait_seconds)
            except StreamdriftError as error:
                # Reading goes on from `_next` with a fresh consumer, so whatever this one had fetched is not lost.
                self._drop_reader()
                self._scout.report(error)
                break
            if len(part):
                part_size = sum(map(len, filter(None, part.values)))
                self._poll_records = max(BATCH_BYTES * len(part) // (2 * part_size + 1), 1)
                count, size = count + len(part), size + part_size
                yield part
            if len(part) < most and time.monotonic() >= deadline:
                break
            if count and not len(part) and self._only_held_are_behind(self._scout.extent):
                break
        self._check_patience(self._scout)

    def _only_held_are_behind(self, extent: Extent) -> bool:
        """Their backlog is released only after the monitor has seen this batch, so waiting would not fill it."""
        behind = {partition for partition, offset in self._next.items() if offset < extent.end.get(partition, 0)}
        behind -= self._finished()
        return bool(behind) and behind <= self._paused

    def _poll(self, scout: Scout, most: int, wait_seconds: float) -> Messages:
        if fresh := scout.take_reader():
            self._adopt(fresh)
        reader = self._reader
        if reader is None:
            time.sleep(wait_seconds)
            return Messages.joined([])
        if self._follow and (added := set(scout.extent.first) - set(self._next)):
            logger.info(f"{self._topic} has grown to {len(self._next) + len(added)} partitions.")
            self._next |= {partition: scout.extent.first[partition] for partition in added}
            self._adopt(reader)
        self._pause(reader)
        try:
            polled = reader.poll(most, min(wait_seconds, 0.05))
            positions = {} if len(polled) else reader.positions()
        except OffsetOutOfRange:
            self._skip_gaps(Extent.of(reader, self._topic.connect_seconds))
            self._adopt(reader)
            return Messages.joined([])
        # Transaction markers and aborted records take up offsets, and are passed without a message to show for it.
        self._next |= {partition: offset for partition, offset in positions.items() if offset > self._next[partition]}
        return self._select(polled)

    def _pause(self, reader: Consumer) -> None:
        finished = self._finished()
        wanted = (self._held & set(self._next)) | finished
        wanted = finished if wanted == set(self._next) else wanted
        if wanted != self._paused:
            reader.pause(wanted - self._paused)
            reader.resume(self._paused - wanted)
            self._paused = wanted

    def _select(self, polled: Messages) -> Messages:
        """Move the offsets past these messages, and keep those that are new and were asked for."""
        keep = np.ones(len(polled), bool)
        for partition in np.flatnonzero(np.bincount(polled.partitions)).tolist():
            own = polled.partitions == partition
            offsets = polled.offsets[own]
            keep[own] = (offsets >= self._next[partition]) & (offsets < self._stop.get(partition, 2**63 - 1))
            self._next[partition] = max(self._next[partition], int(offsets[-1]) + 1)
            if self._until_ms is not None:
                before = np.flatnonzero(polled.timestamps_ms[own] < self._until_ms)
                run = len(offsets) + (-1 - int(before[-1]) if len(before) else self._run_past_until.get(partition, 0))
                self._run_past_until[partition] = run
                if run >= _RUN_PAST_UNTIL:
                    self._stop[partition] = self._next[partition]
        if self._since_ms is not None:
            keep &= polled.timestamps_ms >= self._since_ms
        if self._until_ms is not None:
            keep &= polled.timestamps_ms < self._until_ms
        return polled.where(keep)

    def _skip_gaps(self, extent: Extent) -> None:
        for partition, offset in self._next.items():
            first, end = extent.first.get(partition, offset), extent.end.get(partition, offset)
            where = f'partition {partition} of topic "{self._topic.name}"'
            if offset < first:
                self._next[partition] = first
                message = (
                    f"Offsets {offset:,} to {first - 1:,} of {where} were removed before they were read. "
                    "Raise the topic's retention, or keep the monitor running."
                )
            elif offset > end:
                # A lost leader takes a short tail with it, and what is left has been read. A new topic has not.
                self._next[partition] = first if end < offset / 2 else end
                self._stop |= {partition: end} if partition in self._stop else {}
                message = (
                    f"Offset {offset:,} is past the end of {where}, which was cut short or made anew. "
                    f"Reading goes on from offset {self._next[partition]:,}."
                )
            else:
                continue
            self._notices.append(Notice("gap", message))

    def _check_patience(self, scout: Scout) -> None:
        failure = scout.failure
        if failure is None:
            self._last_up = time.monotonic()
        elif not self._follow and (
            isinstance(failure, InputError)
            or time.monotonic() > self._last_up + _PATIENCE * self._topic.connect_seconds
        ):
            raise failure


def _milliseconds(instant: str | None) -> int | None:
    """The first whole millisecond from an instant on."""
    return None if instant is None else -(-to_micros(datetime.fromisoformat(instant)) // 1000)
