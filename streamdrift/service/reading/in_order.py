"""Logs that are unsorted, newest first or grouped by key."""

import dataclasses
import time
from collections import deque
from collections.abc import Generator, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Batch, Notice, Position, Source
from streamdrift.core.spans import DAY
from streamdrift.schema import Schema, names
from streamdrift.schema.dates import NO_TIME
from streamdrift.schema.times import Clock, ClockSurvey
from streamdrift.service.reading.selected import time_arrays
from streamdrift.service.reading.sorting import by_time
from streamdrift.service.reading.wrapper import Wrapper, keep_rows
from streamdrift.settings.values import MEBIBYTE
from streamdrift.tables import fold

LOOK_AHEAD_BYTES = 64 * MEBIBYTE

# A few late records are part of any log, and a replay should count them as a live monitor would.
_SORT_FROM, _REFUSE_FROM, _REFUSE_ROWS = 0.01, 0.05, 1000


class _Disorder:
    """Counts the records that come more than `lateness` after a later one of their partition."""

    def __init__(self, lateness: int) -> None:
        self.rows = self.late = 0
        self._lateness = lateness
        self._recent: dict[int, tuple[int, NDArray[np.int64]]] = {}
        self._tomorrow = time.time_ns() // 1000 + DAY

    def add(self, batch: Batch, times: NDArray[np.int64]) -> None:
        if not len(batch):
            return
        if (batch.partitions == batch.partitions[0]).all():
            self._add(int(batch.partitions[0]), times)
        else:
            for partition in np.unique(batch.partitions).tolist():
                self._add(partition, times[batch.partitions == partition])

    def _add(self, partition: int, times: NDArray[np.int64]) -> None:
        times = times[times != NO_TIME] if times.min() == NO_TIME else times
        if not len(times):
            return
        self.rows += len(times)
        reached, before = self._recent.get(partition, (NO_TIME, np.full(2, NO_TIME)))
        steady = len(times) >= 3 and reached <= times[0] and times[-1] < self._tomorrow
        if steady and not (times[1:] < times[:-1]).any():
            self._recent[partition] = int(times[-3]), times[-2:].copy()
            return
        # A record with a wrong date must not make all that follow it late, so time moves on only with three in a row.
        run = np.concatenate([before, times])
        agreed = np.minimum(np.minimum(run[2:], run[1:-1]), run[:-2])
        if max(reached, times.min()) < self._tomorrow:
            agreed[agreed > self._tomorrow] = NO_TIME
        marks = np.maximum(np.maximum.accumulate(agreed), reached)
        self.late += int((times + self._lateness < marks).sum())
        self._recent[partition] = int(marks[-1]), run[-2:].copy()


class InOrder(Wrapper):
    """A bounded log in order of event time.

    The start of the log is read ahead. If it is out of order, or with `sort`, the whole log is sorted on disk.
    Disorder that shows only later is an error that names --sort. A source may offer `preview(wanted)`, a cheap second
    reading of some columns, and is then judged whole. Records keep their offsets.
    """

    def __init__(self, source: Source, schema: Schema, lateness_micros: int = 0, sort: bool = False) -> None:
        super().__init__(source)
        self._clock, self._lateness, self._sort = schema.clock, lateness_micros, sort
        self._batches: Generator[Batch, None, None] | None = None
        self._sorting, self._given = False, 0
        self._start: Position = {}
        self._position: Position = {}

    def open(self, position: Position | None) -> None:
        self._close_batches()
        self._given = position["given"] if position and "sorted_from" in position else 0
        self._sorting = bool(position and "sorted_from" in position)
        self._source.open(position["sorted_from"] if position and self._sorting else position)
        self._position = self._start = self._source.position()
        self._batches = None if self._clock is None else self._ordered(self._clock)

    def read(self, timeout_seconds: float) -> Batch | None:
        return self._source.read(timeout_seconds) if self._batches is None else next(self._batches, None)

    def position(self) -> Position:
        if self._batches is None:
            return self._source.position()
        return {"sorted_from": self._start, "given": self._given} if self._sorting else self._position

    def commit(self, position: Position) -> None:
        self._source.commit(position.get("sorted_from", position))

    def close(self) -> None:
        self._close_batches()
        self._source.close()

    def _close_batches(self) -> None:
        if self._batches is not None:
            self._batches.close()

    def _ordered(self, fitted: Clock) -> Generator[Batch, None, None]:
        rest = ((batch, self._source.position()) for batch in iter(lambda: self._source.read(1.0), None))
        ahead: deque[tuple[Batch, Position]] = deque()
        disorder = self._previewed(fitted)
        size, wanted = 0, LOOK_AHEAD_BYTES if disorder is None else 1
        while size < wanted and (item := next(rest, None)) is not None:
            ahead.append(item)
            size += item[0].table.nbytes + sum(200 + len(each.payload or b"") for each in item[0].rejected)
        clock = _settled(fitted, [batch for batch, _ in ahead])
        if disorder is None:
            disorder = _Disorder(self._lateness)
            for batch, _ in ahead:
                disorder.add(batch, _times(clock, batch))
        log = chain((ahead.popleft() for _ in range(len(ahead))), rest)
        unsorted = disorder.late > _SORT_FROM * disorder.rows
        self._sorting = self._sorting or self._sort or unsorted
        if self._sorting:
            notices = [Notice("sorted", f'The log is not in order of "{",".join(clock.columns)}", so it was sorted.')]
            timed = ((_restated(fitted, clock, batch), _times(clock, batch)) for batch, _ in log)
            yield from self._sorted(timed, notices if unsorted else [])
            return
        disorder = _Disorder(self._lateness)
        for batch, position in log:
            disorder.add(batch, _times(clock, batch))
            if disorder.late > max(_REFUSE_ROWS, _REFUSE_FROM * disorder.rows):
                raise InputError(
                    f'The log is not in order of "{",".join(clock.columns)}": {disorder.late:,} of its first '
                    f"{disorder.rows:,} records would be dropped as late. Run again with --sort."
                )
            self._position = position
            yield _restated(fitted, clock, batch)

    def _sorted(self, timed: Iterator[tuple[Batch, NDArray[np.int64]]], notices: list[Notice]) -> Iterator[Batch]:
        skip = self._given
        for batch in by_time(timed):
            count = len(batch) + len(batch.rejected)
            if skip and skip >= count:
                skip -= count
                continue
            if skip:
                rejected, skip_rows = batch.rejected[skip:], max(0, skip - len(batch.rejected))
                batch = dataclasses.replace(keep_rows(batch, np.arange(len(batch)) >= skip_rows), rejected=rejected)
            self._given, skip = self._given + count - skip, 0
            yield dataclasses.replace(batch, notices=[*notices, *batch.notices])
            notices = []

    def _previewed(self, clock: Clock) -> _Disorder | None:
        wanted = {fold(name) for column in clock.columns for name in (column, column.partition(".")[0])}
        preview = getattr(self._source, "preview", lambda wanted: None)(lambda name: fold(name) in wanted)
        if preview is None:
            return None
        disorder = _Disorder(self._lateness)
        try:
            preview.open(None)
            while (batch := preview.read(1.0)) is not None:
                disorder.add(batch, _times(clock, batch))
        finally:
            preview.close()
        return disorder if disorder.rows else None


def _times(clock: Clock, batch: Batch) -> NDArray[np.int64]:
    return clock.read(time_arrays(clock, batch)) if len(batch) else np.zeros(0, np.int64)


def _settled(fitted: Clock, batches: list[Batch]) -> Clock:
    """The clock for this log, which may write its dates in another way than the reference did."""
    batches = [batch for batch in batches if len(batch)]
    if not batches:
        return fitted
    present = dict.fromkeys(name for batch in batches for name in batch.table.column_names)
    for column in fitted.columns:
        if names.find(column, present) is None:
            listed = ", ".join(list(present)[:20])
            raise InputError(f'The log lacks the time column "{column}" of the reference. Its columns are: {listed}.')
    survey = ClockSurvey(fitted)
    for batch in batches:
        survey.add(time_arrays(fitted, batch))
    try:
        return survey.clock()
    except InputError as error:
        raise InputError(f"{error} The reference keeps these options, so give them to fit.") from None


def _restated(fitted: Clock, clock: Clock, batch: Batch) -> Batch:
    """The batch with its dates in a form that the reference's clock reads as `clock` does."""
    name = names.find(clock.columns[0], batch.table.column_names)
    if clock == fitted or name is None or len(clock.columns) > 2:
        return batch
    alone = len(clock.columns) == 1
    times = (clock if alone else dataclasses.replace(clock, timezone="UTC")).read(time_arrays(clock, batch)[:1])
    stamps = pa.array(times, mask=times == NO_TIME).cast(pa.timestamp("us", "UTC"))
    place = batch.table.column_names.index(name)
    return dataclasses.replace(
        batch, table=batch.table.set_column(place, name, stamps if alone else stamps.cast(pa.date32()))
    )
