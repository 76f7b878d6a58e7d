"""The labels of a history, as a DataFrame that Spark can join to the predictions."""

import logging
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from streamdrift_connectors import batches

from streamdrift.core.errors import InputError, LimitError, SettingsError, require
from streamdrift.core.ports import Batch
from streamdrift.diagnosis.harm.court import Court
from streamdrift.diagnosis.quality.scoring import NO_OUTPUTS
from streamdrift.integrations.spark.arrivals import Arrivals
from streamdrift.integrations.spark.plans import committed_only, with_options
from streamdrift.integrations.spark.reports import COLUMNS, Kind, Reporter, Reports
from streamdrift.integrations.spark.tasks import Job
from streamdrift.monitor import Monitor
from streamdrift.service.reading import envelopes, sources
from streamdrift.service.reading.labels import join_columns
from streamdrift.settings.values import ReadSettings

logger = logging.getLogger(__name__)


def court_for_labels(monitor: Monitor) -> Court:
    """Raises SettingsError if the monitor cannot use labels that come by id."""
    join_columns(monitor.reference.settings)
    if monitor.analyst.court is None:
        raise SettingsError(f"Labels cannot be used. {NO_OUTPUTS}")
    return monitor.analyst.court


def latest_labels(labels: Any, session: Any, job: Job, read: ReadSettings, court: Court, reports: Reports) -> Any:
    """`key`, and the bits of its last `label`. A DataFrame is read on the executors, and a location on the driver."""
    if isinstance(labels, str | os.PathLike):
        rows = _rows(court, Reporter(), batches(sources.labels(os.fspath(labels), read, job.fit)))
        reports.gather(session.createDataFrame(_whole(rows, read.limits.loaded_bytes), COLUMNS))
    else:
        own = ReadSettings(schema_registry=read.schema_registry, limits=read.limits, named=(job.fit.id or "",))
        arrivals = Arrivals.of(labels, own)
        frame = arrivals.needed(with_options(labels, committed_only))
        reports.gather(frame.mapInArrow(partial(_task, job, arrivals), COLUMNS))
    account, (identity, label) = reports.account, join_columns(job.fit)
    if not account.labelled:
        raise InputError(f'The labels have no records with both "{identity}" and "{label}". Check labels=.')
    if rejected := account.rejected.total():
        logger.warning(f"{rejected:,} labels could not be read, and were set aside.")
    for notice in account.notices:
        court.note(notice)
    latest = require("pyspark.sql.functions", "spark").max_by("place", "tie")
    return reports.of(Kind.LABEL).groupBy("key").agg(latest.alias("label"))


def _task(job: Job, arrivals: Arrivals, rows: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    enveloped = envelopes.is_used(job.arrivals.read, job.fit)

    def by_row(batch: Batch) -> Batch:
        return Batch(
            sources.label_table(batch.table, job.fit, enveloped), batch.partitions, batch.offsets, batch.rejected
        )

    return _rows(court_for_labels(job.monitor()), Reporter(), map(by_row, arrivals.batches(rows)))


def _rows(court: Court, reporter: Reporter, read: Iterable[Batch]) -> Iterator[pa.RecordBatch]:
    for batch in read:
        yield from reporter.reject(batch.rejected)
        try:
            keys, truth, notice = court.read_labels(batch.table)
        except InputError:
            reporter.account.rejected["malformed"] += batch.table.num_rows
            continue
        reporter.notice([notice] if notice else [])
        usable = (keys != 0) & ~np.isnan(truth)
        reporter.account.labelled += (count := int(usable.sum()))
        bits = truth[usable].astype(np.float64).view(np.int64)
        yield reporter.rows(Kind.LABEL, bits, pa.nulls(count, pa.binary()), keys[usable].view(np.int64))
    yield reporter.close()


def _whole(rows: Iterable[pa.RecordBatch], limit: int | None) -> pa.Table:
    parts, size = [], 0
    for part in rows:
        parts.append(part)
        if limit is not None and (size := size + part.nbytes) > limit:
            raise LimitError(f"The labels take over {limit:,} bytes. Give them as a DataFrame.")
    return pa.Table.from_batches(parts)
