"""What runs on the executors: from the rows of a DataFrame to the reports on them."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from streamdrift_connectors.envelopes.opening import Opener

from streamdrift.core.errors import SettingsError, require
from streamdrift.core.ports import Batch
from streamdrift.integrations.spark import halves
from streamdrift.integrations.spark.arrivals import Arrivals, leaves
from streamdrift.integrations.spark.counting import Asked, Count
from streamdrift.integrations.spark.reports import COLUMNS, Kind, Reporter, Reports
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.service.reading import envelopes
from streamdrift.settings.options import to_settings
from streamdrift.settings.table import ENCODING, UNWRAPPING, names
from streamdrift.settings.values import FitSettings, ReadSettings, Runtime

_OPTIONS = (*names(ENCODING), *names(UNWRAPPING), "format", "avro_schema", "proto_schema", "schema_registry", "limit")
# For the topics that the driver reads and writes itself.
CLIENT_OPTIONS = ("kafka", "kafka_client")

# One for each Python worker and reference, since loading a model takes seconds. No record ever reaches it.
_monitors: dict[str, Monitor] = {}

_Rows = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Job:
    """All that a task needs. `content` is a broadcast of the reference's bytes.

    `numbers` has, for each partition, the offset of the next record that comes out of an envelope.
    """

    reference_id: str
    content: Any
    arrivals: Arrivals
    fit: FitSettings
    runtime: Runtime
    asked: Asked = field(default_factory=Asked)
    numbers: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: Any, reference: Reference, options: Mapping[str, Any]) -> "Job":
        require("pyspark", "spark")
        if not reference.hop.timed:
            raise SettingsError(
                "Spark needs event time, since its tasks share no count of records. Fit the reference with a time "
                "column (--time) and a hop in time."
            )
        settings = to_settings(options, _OPTIONS)
        read = replace(settings.read, named=envelopes.named_in(settings.read, reference.settings))
        envelope = envelopes.chosen(read, reference.settings)
        arrivals = Arrivals.of(frame, envelopes.for_messages(envelope, read) if envelope else read)
        if not arrivals.kafka and not envelope:
            empty = pa.table({name: pa.nulls(1) for name in leaves(frame.schema)})
            notices = reference.schema.apply(Batch.of(empty)).notices
            if any(notice.kind == "missing_column" for notice in notices):
                raise SettingsError(
                    f'The DataFrame lacks the time column "{reference.schema.time}", which Spark needs.'
                )
        content = frame.sparkSession.sparkContext.broadcast(reference.to_bytes())
        return cls(reference.id, content, arrivals, envelopes.settings_of(reference), settings.runtime)

    def reading(self, topics: Iterable[str]) -> "Job":
        return replace(self, arrivals=replace(self.arrivals, topics=tuple(topics)))

    def with_clients(self, given: ReadSettings) -> ReadSettings:
        """What the driver opens its own files and topics with. Its logins stay off the executors."""
        return replace(self.arrivals.read, kafka=given.kafka, kafka_client=given.kafka_client)

    def read(self, frame: Any) -> Any:
        """The reports on a DataFrame. If some are calls in halves, `join` has to follow."""
        return self.arrivals.needed(frame).mapInArrow(partial(self._read, time.time()), COLUMNS)

    def recall(self, frame: Any, waiting: pa.Table) -> Any:
        """The reports of the `waiting` halves, from a DataFrame that has their messages among others."""
        return self.arrivals.needed(frame).mapInArrow(partial(self._recall, waiting), COLUMNS)

    def join(self, reports: Reports, overdue: halves.Overdue | None = None) -> None:
        """Add the reports on the calls that were sent on. Without `overdue`, no half goes on waiting."""
        if shares := reports.shares(Kind.CALL):
            calls = reports.of(Kind.CALL)
            tasks = max(shares, calls.sparkSession.sparkContext.defaultParallelism)
            calls = calls.repartition(tasks, "key").sortWithinPartitions("place", "tie")
            reports.gather(calls.mapInArrow(partial(self._join, overdue or halves.Overdue(math.inf)), COLUMNS))

    def monitor(self) -> Monitor:
        """On an executor, one to read records and labels as the driver's does."""
        if self.reference_id not in _monitors:
            _monitors.clear()
            _monitors[self.reference_id] = Monitor(Reference.from_bytes(self.content.value, self.runtime))
        return _monitors[self.reference_id]

    def _opener(self) -> Opener:
        envelope = envelopes.chosen(self.arrivals.read, self.fit)
        assert envelope is not None
        opener = envelopes.opener(envelope, self.arrivals.read, self.fit, topic=True)()
        opener.numbers = dict(self.numbers)
        return opener

    def _read(self, now: float, arrivals: _Rows) -> _Rows:
        count, batches, sender = Count(self.monitor(), self.asked), self.arrivals.batches(arrivals), None
        if envelopes.is_used(self.arrivals.read, self.fit):
            opener = self._opener()
            sender = halves.Sender(opener, count.reporter, now, kafka=bool(self.arrivals.kafka))
            batches = opener.all_of(batches)
        for batch in batches:
            yield from count.add(batch)
            yield from sender.sent() if sender else ()
        yield from count.close()

    def _recall(self, waiting: pa.Table, arrivals: _Rows) -> _Rows:
        reporter, offsets = Reporter(), waiting["offset"].combine_chunks()
        likely = (rows.filter(pc.is_in(rows["offset"], offsets)) for rows in arrivals)
        yield from halves.recalled(self._opener(), reporter, self.arrivals.batches(likely), waiting)
        yield reporter.close()

    def _join(self, overdue: halves.Overdue, arrivals: _Rows) -> _Rows:
        monitor = self.monitor()
        count, meeting = Count(monitor, self.asked), halves.Meeting(self._opener(), monitor.reference.schema)
        for batch in meeting.records(arrivals, count.reporter, overdue):
            yield from count.add(batch)
        yield from count.close()
