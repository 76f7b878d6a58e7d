"""A DataFrame of historical records through a monitor."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from streamdrift_connectors import open_dead_letters

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import DeadLetters
from streamdrift.core.results import Event
from streamdrift.core.spans import to_datetime
from streamdrift.diagnosis.quality.measurer import Measurer
from streamdrift.integrations.spark.counting import GROUP_PANES, Asked
from streamdrift.integrations.spark.past_labels import court_for_labels, latest_labels
from streamdrift.integrations.spark.plans import committed_only, with_options
from streamdrift.integrations.spark.predictions import Entries, bundles, measurer_of, observe
from streamdrift.integrations.spark.reports import Kind, Reports
from streamdrift.integrations.spark.tasks import CLIENT_OPTIONS, Job
from streamdrift.integrations.spark.topics import Topics
from streamdrift.monitor import Monitor
from streamdrift.panes.summariser import Summary
from streamdrift.service.files import check_outputs, location_of
from streamdrift.settings.options import to_settings
from streamdrift.settings.values import ReadSettings

logger = logging.getLogger(__name__)


def replay(
    frame: Any,
    monitor: Monitor,
    *,
    labels: Any = None,
    dead_letters: str | os.PathLike[str] | DeadLetters | None = None,
    **options: Any,
) -> Iterator[Event]:
    """Yield the events of `streamdrift replay` for a Spark DataFrame, up to the summary.

    The records may be in any order and partitioning. A DataFrame read from Kafka is decoded on the executors. Spark
    hands on the output of one attempt of each task, so a retried task counts once.

    Parameters
    ----------
    labels
        True labels, which are joined by id: a DataFrame of any size, or files or a topic that the driver reads whole.
    dead_letters
        A file, a `kafka://` topic, or a sink of your own, for the records that are set aside.
    **options
        For the executors: `model`, `device`, `half`, `limit`, `envelope` and `features`, and for Kafka `format`,
        `avro_schema`, `proto_schema` and `schema_registry`. For the driver's topics: `kafka` and `kafka_client`.
    """
    if frame.isStreaming or getattr(labels, "isStreaming", False):
        raise SettingsError("This DataFrame is a stream. Use streamdrift.integrations.spark.watch for it.")
    if labels is not None:
        if not isinstance(labels, str | os.PathLike) and not hasattr(labels, "mapInArrow"):
            raise SettingsError(f"labels takes a Spark DataFrame, files or a topic, not {type(labels).__name__}.")
        court_for_labels(monitor)
    check_outputs({"--dead-letters": location_of(dead_letters)}, [location_of(labels)])
    clients = to_settings({name: options.pop(name) for name in CLIENT_OPTIONS if name in options}).read
    job = Job.of(frame, monitor.reference, options)
    read = job.with_clients(clients)
    return _events(job, read, with_options(frame, committed_only), monitor, labels, dead_letters)


def _events(job: Job, read: ReadSettings, frame: Any, monitor: Monitor, labels: Any, letters: Any) -> Iterator[Event]:
    with contextlib.ExitStack() as stack:
        stack.callback(job.content.unpersist)
        reports, of_labels = (stack.enter_context(contextlib.closing(Reports())) for _ in range(2))
        with contextlib.closing(Topics(frame)) as topics:
            job = job.reading(topics.in_order())
        if labels is not None:
            labels = latest_labels(labels, frame.sparkSession, job, read, court_for_labels(monitor), of_labels)
        if isinstance(letters, str | os.PathLike):
            letters = stack.enter_context(contextlib.closing(open_dead_letters(letters, read)))
            # A topic that cannot be reached is found out now, and not after the whole log.
            letters.flush()
        writers = [*([] if letters is None else [letters.write]), *filter(None, [monitor.on_rejected])]
        measurer = measurer_of(monitor)
        wanted = measurer is not None and (labels is not None or measurer.scoring.baseline.task.label is not None)
        job = replace(job, asked=Asked(bool(writers), wanted, False, monitor.late_before))
        reports.gather(job.read(frame))
        job.join(reports)
        for rejection in reports.rejections():
            for write in writers:
                write(rejection)
        if letters is not None:
            letters.flush()
        past = None
        if measurer and (labels is not None or reports.account.labelled):
            past = _Predictions(monitor, measurer, bundles(reports, measurer, labels))
        yield from _decided(reports, monitor, past)
        if labels is not None and past and not past.matched:
            logger.warning(f'No label has the "{job.fit.id}" of a record in the log, so none was used.')
        yield from monitor.finish()


def _decided(reports: Reports, monitor: Monitor, past: "_Predictions | None") -> Iterator[Event]:
    yield from monitor.absorb(rejected=reports.account.rejected, notices=reports.account.notices)
    for group, state in reports.states(Kind.SUMMARY):
        start = group * GROUP_PANES * monitor.reference.hop.size
        yield from past.up_to(start) if past else ()
        yield from monitor.advance(to_datetime(start))
        yield from monitor.absorb(Summary.from_state(state, monitor.reference.schema))
    yield from past.up_to(np.iinfo(np.int64).max) if past else ()


class _Predictions:
    """Gives them to the join no further ahead of the tests than one monitor does, or it would keep only a sample."""

    def __init__(self, monitor: Monitor, measurer: Measurer, coming: Iterator[tuple[Entries, int]]) -> None:
        self._monitor, self._measurer, self._coming = monitor, measurer, coming
        self._left: Entries | None = None
        self.matched = 0
        measurer.join.start_at(monitor.summary().row)

    def up_to(self, time: int) -> Iterator[Event]:
        """The monitor has the summaries of all records before this time."""
        hop = self._measurer.hop.size
        while True:
            if self._left is None or not len(self._left):
                self._left, matched = next(self._coming, (None, 0))
                self.matched += matched
            if self._left is None or not (cut := int(np.searchsorted(self._left["times"], time))):
                return
            due, self._left = self._left[:cut], self._left[cut:]
            observe(self._measurer, due)
            yield from self._monitor.advance(to_datetime(int(due["times"][-1]) // hop * hop))
