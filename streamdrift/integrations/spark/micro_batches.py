"""One micro-batch: its tasks on the executors, and then their reports through the monitor."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from streamdrift_connectors.kafka.topics import TOPIC_STRIDE

from streamdrift.core.ports import DeadLetters
from streamdrift.core.results import Event
from streamdrift.core.spans import to_datetime
from streamdrift.integrations.spark.counting import Asked
from streamdrift.integrations.spark.halves import spans
from streamdrift.integrations.spark.live_labels import LiveLabels
from streamdrift.integrations.spark.predictions import Entries, bundles, measurer_of, observe
from streamdrift.integrations.spark.progress import Progress
from streamdrift.integrations.spark.reports import Kind, Reports
from streamdrift.integrations.spark.tasks import Job
from streamdrift.integrations.spark.topics import Topics
from streamdrift.monitor import Monitor
from streamdrift.panes.summariser import Summary
from streamdrift.service.live.engine import Engine


class MicroBatches:
    """A partition that has given no record for `patience` seconds is idle."""

    def __init__(
        self,
        job: Job,
        engine: Engine,
        topics: Topics,
        progress: Progress,
        labels: LiveLabels | None,
        letters: DeadLetters | None,
        patience: float,
    ) -> None:
        assert engine.monitor is not None
        self._job, self._engine, self._monitor, self._topics = job, engine, engine.monitor, topics
        self._progress, self._labels, self._letters, self._patience = progress, labels, letters, patience
        self._measurer = measurer_of(self._monitor)
        # Until a label can come, no prediction is sent to the driver.
        self._measuring = self._measurer is not None and (labels is not None or self._measurer.has_labels)
        self._heard = dict.fromkeys(self._still_read(), time.monotonic())

    def _still_read(self) -> list[int]:
        """Of the state's partitions. One that is gone would hold the windows up for `patience` after every start."""
        known, topics = self._monitor.watermarks(), len(self._topics.in_order(self._progress.topics))
        if topics > 1 and max(known, default=0) < TOPIC_STRIDE and not self._progress.waiting.numbers:
            # An earlier version gave the partitions of all topics the numbers of the first one's.
            return []
        return [partition for partition in known if partition < TOPIC_STRIDE * max(topics, 1)]

    def run(self, frame: Any, reports: Reports, query: Any) -> None:
        """It leaves the state as it is. The `query` is None until Spark has returned it."""
        waiting = self._progress.waiting
        if len(waiting.halves) and query is not None and (last := query.lastProgress):
            waiting.note(last)
        asked = Asked(self._letters is not None, self._measuring, True, self._monitor.late_before)
        job = self._job.reading(self._topics.in_order(self._progress.topics))
        self._job = job = replace(job, asked=asked, numbers=waiting.numbers)
        reports.gather(job.read(frame))
        for messages in self._topics.again(spans(waiting.halves)):
            reports.gather(job.recall(messages, waiting.halves))
        job.join(reports, waiting.overdue(reports.account))
        if reports.account.labelled and not self._measuring:
            self._measuring = True
            reports.close()
            self.run(frame, reports, query)

    def decide(self, reports: Reports) -> list[Event]:
        """The status page waits for no task: the engine is driven only with what has arrived."""
        drive, account, waiting, now = self._engine.drive, reports.account, self._progress.waiting, time.monotonic()
        if self._letters is not None:
            for rejection in reports.rejections():
                self._letters.write(rejection)
        if self._measurer:
            self._measurer.join.start_at(self._monitor.summary().row)
        self._monitor.attend(self._heard)
        events = []
        for _, state in reports.states(Kind.SUMMARY):
            events += drive(partial(Monitor.absorb, summary=Summary.from_state(state, self._monitor.reference.schema)))
        notices = [*waiting.lost(account), *account.notices]
        tails: dict[int, NDArray[np.int64]] = waiting.take(account, self._job.arrivals.first_partition)
        events += drive(lambda monitor: monitor.absorb(None, account.rejected, notices, tails))
        self._heard |= dict.fromkeys(tails, now)
        idle = [partition for partition, heard in self._heard.items() if now - heard > self._patience]
        events += self._labels.take() if self._labels else []
        for entries, _ in bundles(reports, self._measurer) if self._measurer else ():
            events += drive(partial(self._observe, entries, idle))
            events += self._labels.take() if self._labels else []
        return events + drive(lambda monitor: monitor.keep_pace(dict.fromkeys(self._heard), idle) + monitor.poll())

    def _observe(self, entries: Entries, idle: list[int], monitor: Monitor) -> list[Event]:
        """The complete panes among them are tested at once, or of a large micro-batch the join would keep a sample."""
        assert self._measurer is not None
        observe(self._measurer, entries)
        marks, hop = [mark for at, mark in monitor.watermarks().items() if at not in idle], monitor.reference.hop.size
        if not marks or None in marks:
            return []
        reached = min(int(entries["times"][-1]), *(mark for mark in marks if mark is not None))
        return monitor.advance(to_datetime(reached // hop * hop))
