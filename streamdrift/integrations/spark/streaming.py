"""A Structured Streaming query on Kafka through a monitor, with the state, events and metrics of `watch`."""

import contextlib
import os
import threading
import time
from collections.abc import Mapping
from typing import Any

from streamdrift_connectors import open_sink

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.ports import Health, Sink
from streamdrift.core.results import Event
from streamdrift.core.spans import SECOND, to_datetime
from streamdrift.exporter import Pace, Server, Status
from streamdrift.integrations.spark.tasks import ACCOUNT, Account, Job, read_summary
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.report import History, render_monitor
from streamdrift.service.store.database import Store
from streamdrift.settings.options import to_settings

_MONITOR_OPTIONS = ("name", "false_alarm_every", "alpha", "mute", "min_effect", "explain_every")
_RUN_OPTIONS = ("listen", "idle_after", "show_records")


def watch(
    stream: Any,
    reference: Reference,
    *,
    state: str | os.PathLike[str],
    checkpoint: str | None = None,
    events: str | os.PathLike[str] | Sink | None = None,
    trigger: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Watch":
    """Start monitoring `spark.readStream.format("kafka")...load()`.

    Parameters
    ----------
    state
        A folder on the driver, which `streamdrift explain` can read.
    checkpoint
        Spark's own checkpoint location. By default it lies in `state`. Keep or remove the two together.
    events
        A file, a `kafka://` topic, or a sink of your own.
    trigger
        The arguments of Spark's `trigger`, such as `{"processingTime": "10 seconds"}`.
    **options
        Those of a `Monitor`; `listen`, `idle_after` and `show_records` as for `streamdrift watch`; and for the
        executors those of `replay`.
    """
    chosen = {name: options.pop(name) for name in (*_MONITOR_OPTIONS, *_RUN_OPTIONS) if name in options}
    job = Job.of(stream, reference, options)
    if not stream.isStreaming or not job.kafka:
        raise SettingsError(
            'watch takes the DataFrame of spark.readStream.format("kafka") with its own columns. It may be filtered.'
        )
    running = Watch(job, reference, os.fspath(state), events, chosen)
    try:
        location = checkpoint or os.path.abspath(os.path.join(state, f"{running.monitor.name}.spark"))
        writer = stream.writeStream.foreachBatch(running._take).option("checkpointLocation", location)
        running.query = (writer.trigger(**trigger) if trigger else writer).start()
    except BaseException:
        running.stop()
        raise
    return running


class Watch:
    """A running query. `query` is Spark's `StreamingQuery`, and `port` is where metrics are served.

    Each micro-batch's events are flushed, and then the state is saved with the batch's number, before Spark commits it.
    A batch that Spark runs again is skipped if it was saved, and otherwise gives the same events with the same ids.
    """

    def __init__(self, job: Job, reference: Reference, state: str, events: Any, options: Mapping[str, Any]) -> None:
        self.query: Any = None
        self._job, self._run, self._pace = job, to_settings(options).run, Pace.of(reference)
        self._history, self._lock = History(reference), threading.Lock()
        own = {name: value for name, value in options.items() if name in _MONITOR_OPTIONS}
        self.monitor = Monitor(reference, on_look=self._history.look, **own)
        with contextlib.ExitStack() as stack:
            self._store = stack.enter_context(contextlib.closing(Store(state, self.monitor.name)))
            saved = self._store.load() or {"spark": [None, -1], "reference": None}
            if "spark" not in saved:
                raise InputError(f"The state in {state} belongs to streamdrift watch. Give Spark a folder of its own.")
            self._query_id, self._batch = saved["spark"]
            self._saved_reference = saved["reference"]
            self._unsaved: list[Event] = []
            if "monitor" in saved:
                self._history.restore(saved["history"])
                self._unsaved = self.monitor.restore(saved["monitor"])
            self._heard = dict.fromkeys(self.monitor.watermarks(), time.monotonic())
            self._sink: Sink | None = events
            if isinstance(events, str | os.PathLike):
                self._sink = stack.enter_context(contextlib.closing(open_sink(events, append=True)))
            self._failed = False
            server = Server(self._run.listen, self._statuses, self._page)
            server.start()
            stack.callback(server.close)
            self.port = server.port
            self._resources = stack.pop_all()

    def stop(self) -> Event:
        """Stop the query, write the summary and return it. Panes that are still open stay in the state."""
        with self._resources:
            if self.query is not None:
                self.query.stop()
            with self._lock:
                summary, sink, self._sink = self.monitor.summary(), self._sink, None
                if sink:
                    sink.write(summary)
                    sink.flush()
        return summary

    def _take(self, frame: Any, batch: int) -> None:
        query_id = frame.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId")
        try:
            if self._query_id not in (None, query_id) or batch > self._batch + 1:
                raise InputError(
                    "Spark's checkpoint and the monitor's state are not from the same run, so records would be lost "
                    "or counted twice. Restore both, or remove both."
                )
            if batch > self._batch:
                rows = self._job.summaries(frame).collect()
                with self._lock:
                    self._decide(rows)
                    self._save(query_id, batch)
        except BaseException:
            self._failed = True
            raise

    def _decide(self, rows: list[Any]) -> None:
        monitor, now = self.monitor, time.monotonic()
        for group, content in rows:
            if group == ACCOUNT:
                account = Account.read(content)
                self._unsaved += monitor.absorb(None, account.rejected, account.notices, account.tails)
                self._heard |= dict.fromkeys(account.tails, now)
            else:
                self._unsaved += monitor.absorb(read_summary(content, monitor))
        patience, marks = self._run.idle_after.size / SECOND, monitor.watermarks()
        awaited = [marks[partition] for partition, heard in self._heard.items() if now - heard <= patience]
        if awaited and None not in awaited:
            self._unsaved += monitor.advance(to_datetime(min(mark for mark in awaited if mark is not None)))
        self._unsaved += monitor.poll()

    def _save(self, query_id: str, batch: int) -> None:
        for event in self._unsaved:
            self._history.event(event)
            if self._sink:
                self._sink.write(event)
        if self._sink:
            self._sink.flush()
        reference = self.monitor.reference
        state: dict[str, Any] = {"spark": [query_id, batch], "reference": reference.id}
        state |= {"monitor": self.monitor.state(), "history": self._history.state()}
        blobs = {} if reference.id == self._saved_reference else {"reference": reference.to_bytes()}
        self._store.save(state, self._unsaved, blobs=blobs)
        self._query_id, self._batch, self._saved_reference, self._unsaved = query_id, batch, reference.id, []

    def _statuses(self) -> list[Status]:
        # Spark keeps the consumer, so the lag is not known here.
        failed = self._failed or (self.query is not None and self.query.exception() is not None)
        return [Status(self.monitor.snapshot(), Health(not failed, {}), failed=failed, pace=self._pace)]

    def _page(self, name: str) -> str:
        with self._lock:
            snapshot, history = self.monitor.snapshot(), self._history.frozen()
        return render_monitor(self.monitor.reference, snapshot, history, self._run.show_records)
