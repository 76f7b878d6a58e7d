"""The model's predictions on their way from the executors, in order of time, to the driver's join."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.diagnosis.quality.join import CAPACITY, Predictions
from streamdrift.diagnosis.quality.measurer import Measurer
from streamdrift.integrations.spark.reports import Kind, Reporter, Reports
from streamdrift.monitor import Monitor

# The join keeps all that are so new, so a pane that closes after each bundle has lost none by waiting for the others.
_BUNDLE_ROWS, _BUNDLE_BYTES = CAPACITY // 4, 8 * 2**20

Entries = NDArray[Any]


def measurer_of(monitor: Monitor) -> Measurer | None:
    """None if no label can reach the monitor."""
    court = monitor.analyst.court
    return court.gauge.measurer if court and court.hears_labels else None


def as_rows(reporter: Reporter, measurer: Measurer, records: Predictions, times: NDArray[np.int64]) -> pa.RecordBatch:
    entries = np.zeros(len(times), _entry(measurer))
    for name, values in {**records._asdict(), "times": times}.items():
        if values is not None:
            entries[name] = values
    whole = pa.Array.from_buffers(pa.binary(entries.itemsize), len(entries), [None, pa.py_buffer(entries.tobytes())])
    return reporter.rows(Kind.PREDICTION, times, whole.cast(pa.binary()), records.keys.view(np.int64))


def bundles(reports: Reports, measurer: Measurer, labels: Any = None) -> Iterator[tuple[Entries, int]]:
    """Those that were reported, in order. Each comes with the number that have a `label` in `labels`, by `key`."""
    if not reports.shares(Kind.PREDICTION):
        return
    frame, entry = reports.of(Kind.PREDICTION), _entry(measurer)
    frame = reports.in_order(Kind.PREDICTION, frame if labels is None else frame.join(labels, "key", "left"))
    for row in frame.mapInArrow(partial(_bundled, entry), "content binary, matched long").toLocalIterator():
        yield np.frombuffer(row["content"], entry), row["matched"]


def observe(measurer: Measurer, entries: Entries) -> None:
    given = entries["given"] if entries["given"].shape[1] else None
    records = Predictions(entries["keys"], entries["predicted"], given, entries["truth"], entries["segments"])
    measurer.observe(records, entries["times"] // measurer.hop.size)


def _entry(measurer: Measurer) -> np.dtype[Any]:
    task, by_segment = measurer.scoring.baseline.task, measurer.by_segment
    given, segments = len(task.classes) if task.scores else 0, len(by_segment.fields) if by_segment else 0
    single = [("keys", "<u8"), ("times", "<i8"), ("predicted", "<f8"), ("truth", "<f8")]
    return np.dtype([*single, ("given", "<f4", (given,)), ("segments", "<i4", (segments,))])


def _bundled(entry: np.dtype[Any], arrivals: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    parts, matched = list[Entries](), 0

    def bundle() -> pa.RecordBatch:
        content = b"".join(part.tobytes() for part in parts)
        return pa.record_batch({"content": pa.array([content], pa.binary()), "matched": [matched]})

    for rows in arrivals:
        whole = rows["content"].cast(pa.binary(entry.itemsize))
        parts.append(np.frombuffer(whole.buffers()[1], entry, len(whole), whole.offset * entry.itemsize).copy())
        if "label" in rows.column_names:
            labels = rows["label"].fill_null(0).to_numpy().view(np.float64)
            known = rows["label"].is_valid().to_numpy(zero_copy_only=False)
            parts[-1]["truth"][known], matched = labels[known], matched + int(known.sum())
        if sum(map(len, parts)) >= min(_BUNDLE_ROWS, _BUNDLE_BYTES // entry.itemsize):
            yield bundle()
            parts, matched = [], 0
    if parts:
        yield bundle()
