"""One task's batches of records as summaries, rejections and predictions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamdrift.core.ports import Batch
from streamdrift.integrations.spark.predictions import as_rows, measurer_of
from streamdrift.integrations.spark.reports import Kind, Reporter
from streamdrift.monitor import Monitor
from streamdrift.monitor.intake import UNTIMELY
from streamdrift.panes.summariser import Summary, set_aside
from streamdrift.panes.timeline import LATE
from streamdrift.schema import Frame

# A task reports its panes in groups, so that the driver can take a long history in order and in bounded memory.
GROUP_PANES = 64

_HELD_BYTES, _HELD_PARTS = 64 * 2**20, 64


@dataclass(frozen=True)
class Asked:
    """What the driver wants beside summaries. Records from before `late_before` are late."""

    letters: bool = False
    predictions: bool = False
    tails: bool = False
    late_before: int | None = None


class Count:
    def __init__(self, monitor: Monitor, asked: Asked) -> None:
        self.reporter = Reporter(letters=asked.letters)
        self._summariser, self._measurer, self._asked = monitor.summariser, measurer_of(monitor), asked
        self._hop, self._held = monitor.reference.hop.size, list[Summary]()

    def add(self, batch: Batch) -> Iterator[pa.RecordBatch]:
        summariser, reporter, held = self._summariser, self.reporter, self._held
        whole, rejected, notices = summariser.schema.apply(batch)
        yield from reporter.reject([*batch.rejected, *rejected])
        reporter.notice([*batch.notices, *notices])
        for part in summariser.parts(whole, self._hop, timed=True):
            assert part.times is not None
            if self._asked.tails:
                reporter.follow(part.partitions, part.offsets, part.times)
            if self._asked.late_before is not None and (late := part.times < self._asked.late_before).any():
                if reporter.letters:
                    yield from reporter.reject(set_aside(summariser.schema, part, late, *UNTIMELY[LATE]))
                else:
                    reporter.account.rejected["late"] += int(late.sum())
                if not len(part := part.take(np.flatnonzero(~late))):
                    continue
            frame, encoded, failed = summariser.encode(part)
            assert frame.times is not None
            yield from reporter.reject(failed)
            yield from self._predictions(frame)
            held.append(summariser.summarise(frame, encoded, frame.times // self._hop))
            if len(held) >= _HELD_PARTS or sum(summary.panes.sums.nbytes for summary in held) > _HELD_BYTES:
                yield from self._groups()

    def close(self) -> Iterator[pa.RecordBatch]:
        yield from self._groups()
        yield self.reporter.close()

    def _predictions(self, frame: Frame) -> Iterator[pa.RecordBatch]:
        if (measurer := self._measurer) and frame.times is not None and len(frame):
            truth = measurer.scoring.baseline.task.truth(frame)
            self.reporter.account.labelled += int(np.count_nonzero(~np.isnan(truth)))
            if self._asked.predictions:
                yield as_rows(self.reporter, measurer, measurer.read(frame), frame.times)

    def _groups(self) -> Iterator[pa.RecordBatch]:
        summariser = self._summariser
        rest = Summary.merge([summariser.nothing(), *self._held], summariser.per_pane)
        self._held.clear()
        for group in np.unique(rest.panes.index // GROUP_PANES).tolist():
            own, rest = rest.split((group + 1) * GROUP_PANES)
            yield self.reporter.row(Kind.SUMMARY, group, own.state(summariser.schema))
