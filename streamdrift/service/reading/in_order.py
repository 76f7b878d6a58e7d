"""Logs that are unsorted, newest first or grouped by key."""

import dataclasses
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from streamdrift_connectors import batches

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Batch, Notice, Source
from streamdrift.core.spans import DAY
from streamdrift.panes.timeline import partitions_in
from streamdrift.schema import names, paths
from streamdrift.schema.clock_survey import ClockSurvey
from streamdrift.schema.dates import NO_TIME
from streamdrift.schema.times import Clock, event_times, time_arrays
from streamdrift.service.reading.sorting import by_time
from streamdrift.settings.values import MEBIBYTE
from streamdrift.tables import fold
from streamdrift.tables.arrays import is_text

LOOK_AHEAD_BYTES = 64 * MEBIBYTE

# A few late records are part of any log, and a replay should count them as a live monitor would.
_SORT_FROM, _REFUSE_FROM, _REFUSE_ROWS = 0.01, 0.05, 1000


class _Disorder:
    """Counts the records that come more than `lateness` after a later one of their partition."""

    def __init__(self, lateness: int) -> None:
        self.rows = self.late = 0
        self._lateness = lateness
        self._recent: dict[int, tuple[int, NDArray[np.int64]]] = {}
        # The longest step ahead since the last one was forgiven.
        self._jump = 0
        self._tomorrow = time.time_ns() // 1000 + DAY

    def add(self, batch: Batch, times: NDArray[np.int64]) -> None:
        present = partitions_in(batch.partitions)
        for partition in present:
            self._add(partition, times if len(present) == 1 else times[batch.partitions == partition])

    def forgive(self, batch: Batch, times: NDArray[np.int64]) -> bool:
        """Start the count afresh if this batch ends in order, and no further back than time once jumped ahead.

        That is a clock which was wrong for a while, and the monitor heals from it.
        """
        end = _Disorder(self._lateness)
        for partition, (reached, _) in self._recent.items():
            own = times[(batch.partitions == partition) & (times != NO_TIME)][-_REFUSE_ROWS:]
            if len(own) and reached - own[-1] > self._jump:
                return False
            end._add(partition, own)
        if end.late > _SORT_FROM * end.rows:
            return False
        self.late, self._jump, self._recent = 0, 0, end._recent
        return True

    def _add(self, partition: int, times: NDArray[np.int64]) -> None:
        times = times[times != NO_TIME] if len(times) and times.min() == NO_TIME else times
        if not len(times):
            return
        self.rows += len(times)
        reached, before = self._recent.get(partition, (NO_TIME, np.full(2, NO_TIME)))
        steady = len(times) >= 3 and reached <= times[0] and times[-1] < self._tomorrow
        if steady and (steps := np.diff(times)).min() >= 0:
            self._jump = max(self._jump, int(steps.max()), int(times[0]) - reached if reached != NO_TIME else 0)
            self._recent[partition] = int(times[-3]), times[-2:].copy()
            return
        # A record with a wrong date must not make all that follow it late, so time moves on only with three in a row.
        run = np.concatenate([before, times])
        agreed = np.minimum(np.minimum(run[2:], run[1:-1]), run[:-2])
        if max(reached, times.min()) < self._tomorrow:
            agreed[agreed > self._tomorrow] = NO_TIME
        marks = np.maximum(np.maximum.accumulate(agreed), reached)
        known = np.concatenate([[reached], marks])
        self._jump = max(self._jump, int(np.diff(known[known != NO_TIME]).max(initial=0)))
        self.late += int((times + self._lateness < marks).sum())
        self._recent[partition] = int(marks[-1]), run[-2:].copy()


def in_order(
    source: Source,
    fitted: Clock,
    lateness_micros: int = 0,
    sort: bool = False,
    private: Sequence[str] = (),
    *,
    stamp: bool = False,
) -> Iterator[Batch]:
    """The batches of an open, bounded source in order of event time, by the reference's clock.

    The start of the log is read ahead. If it is out of order, or with `sort`, the whole log is sorted on disk.
    Disorder that shows only later is an error that names --sort. A source may offer `preview(wanted)`, a cheap second
    reading of some columns, and is then judged whole. Records keep their offsets.

    `stamp` is for a time column that nothing else reads. Its text may then come as the timestamps that it was read as.
    """
    rest, ahead = iter(lambda: source.read(1.0), None), deque[Batch]()
    disorder = _previewed(source, fitted, lateness_micros)
    size, wanted = 0, 1 if disorder.rows else LOOK_AHEAD_BYTES
    while size < wanted and (batch := next(rest, None)) is not None:
        ahead.append(batch)
        size += batch.table.nbytes + sum(200 + len(each.payload or b"") for each in batch.rejected)
    clock = _settled(fitted, ahead, private)
    log = chain((ahead.popleft() for _ in range(len(ahead))), rest)
    if (
        disorder.rows
        and disorder.late <= min(_REFUSE_ROWS, _SORT_FROM * disorder.rows)
        and clock == fitted
        and not sort
    ):
        # The whole log has too few late records for any part of it to be refused.
        yield from log
        return
    known = deque(() if disorder.rows else (event_times(clock, batch) for batch in ahead))
    for batch, times in zip(ahead, known, strict=False):
        disorder.add(batch, times)
    timed = ((_restated(fitted, clock, b), known.popleft() if known else event_times(clock, b)) for b in log)
    complaint = f'The log is not in order of "{",".join(clock.columns)}"'
    if (unsorted := disorder.late > _SORT_FROM * disorder.rows) or sort:
        notices = [Notice("sorted", f"{complaint}, so it was sorted.")] if unsorted else []
        for batch in by_time(timed):
            yield dataclasses.replace(batch, notices=[*notices, *batch.notices])
            notices = []
        return
    disorder = _Disorder(lateness_micros)
    for batch, times in timed:
        disorder.add(batch, times)
        if disorder.late > max(_REFUSE_ROWS, _REFUSE_FROM * disorder.rows) and not disorder.forgive(batch, times):
            raise InputError(
                f"{complaint}: {disorder.late:,} of its first {disorder.rows:,} records would be dropped as late. "
                "Run again with --sort."
            )
        yield _stamped(clock, batch, times) if stamp else batch


def _previewed(source: Source, clock: Clock, lateness: int) -> _Disorder:
    """That of the whole log, or of no records if the source offers no preview."""
    wanted = {fold(name) for column in clock.columns for name in (column, *(stem for stem, _ in paths.steps(column)))}
    preview = getattr(source, "preview", lambda wanted: None)(lambda name: fold(name) in wanted)
    disorder = _Disorder(lateness)
    for batch in batches(preview) if preview else ():
        disorder.add(batch, event_times(clock, batch))
    return disorder


def _settled(fitted: Clock, start: Iterable[Batch], private: Sequence[str]) -> Clock:
    """The clock for this log, which may write its dates in another way than the reference did."""
    if not (filled := [batch for batch in start if len(batch)]):
        return fitted
    present = dict.fromkeys(name for batch in filled for name in paths.present(batch.table, fitted.columns))
    for column in fitted.columns:
        if names.find(column, present) is None:
            listed = ", ".join(list(present)[:20])
            raise InputError(f'The log lacks the time column "{column}" of the reference. Its columns are: {listed}.')
    survey = ClockSurvey(fitted, private)
    for batch in filled:
        survey.add(time_arrays(fitted, batch))
    try:
        return survey.clock()
    except InputError as error:
        raise InputError(f"{error} The reference keeps these options, so give them to fit.") from None


def _stamped(clock: Clock, batch: Batch, times: NDArray[np.int64]) -> Batch:
    """With the `times` in place of their text. A batch with an unreadable one keeps it, for the dead letters."""
    place = batch.table.schema.get_field_index(name := clock.columns[0])
    if len(clock.columns) > 1 or place < 0 or not is_text(batch.table.field(place).type) or (times == NO_TIME).any():
        return batch
    stamps = pa.array(times, pa.timestamp("us", "UTC"))
    return dataclasses.replace(batch, table=batch.table.set_column(place, name, stamps))


def _restated(fitted: Clock, clock: Clock, batch: Batch) -> Batch:
    """The batch with its dates in a form that the reference's clock reads as `clock` does."""
    name = names.find(clock.columns[0], batch.table.column_names)
    if clock == fitted or len(clock.columns) > 2:
        return batch
    alone = len(clock.columns) == 1
    times = (clock if alone else dataclasses.replace(clock, timezone="UTC")).read(time_arrays(clock, batch)[:1])
    stamps = pa.array(times, mask=times == NO_TIME).cast(pa.timestamp("us", "UTC"))
    stamps, table = stamps if alone else stamps.cast(pa.date32()), batch.table
    if name is not None:
        table = table.set_column(table.column_names.index(name), name, stamps)
    elif clock.columns[0] in paths.present(table, clock.columns):
        # A table's own column goes before the one that lies inside another.
        table = table.append_column(clock.columns[0], stamps)
    return dataclasses.replace(batch, table=table)
