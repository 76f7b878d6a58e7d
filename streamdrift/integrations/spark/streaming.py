"""A Structured Streaming query on Kafka through a monitor, with the state, events and metrics of `watch`."""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamdrift_connectors import open_dead_letters, open_sink
from streamdrift_connectors.locations import open_board

from streamdrift.core.errors import SettingsError, StreamdriftError
from streamdrift.core.ports import DeadLetters, Health, Sink
from streamdrift.core.results import Event
from streamdrift.core.spans import SECOND
from streamdrift.exporter import Server, Status
from streamdrift.integrations.spark.live_labels import LiveLabels
from streamdrift.integrations.spark.micro_batches import MicroBatches
from streamdrift.integrations.spark.past_labels import court_for_labels
from streamdrift.integrations.spark.plans import (
    committed_only,
    from_the_start,
    kafka_options,
    starts_early,
    with_options,
)
from streamdrift.integrations.spark.progress import Progress, SparkCheckpoints
from streamdrift.integrations.spark.reports import Reports
from streamdrift.integrations.spark.tasks import CLIENT_OPTIONS, Job
from streamdrift.integrations.spark.topics import Topics
from streamdrift.reference.reference import Reference
from streamdrift.service.answers.exchange import Exchange
from streamdrift.service.files import check_outputs, location_of
from streamdrift.service.live.checkpoints import Cursor
from streamdrift.service.live.desk import Desk
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.live.wiring import named
from streamdrift.service.reading import sources
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.store.database import Store
from streamdrift.settings.options import to_settings
from streamdrift.settings.table import DECIDING, names

logger = logging.getLogger(__name__)

_DRIVER_OPTIONS = (
    *("name", *names(DECIDING), "explain_every", "listen", "external_url", "token", "answers", *CLIENT_OPTIONS),
    *("idle_after", "show_records"),
)
_QUIET_POLL_SECONDS = 1.0


def watch(
    stream: Any,
    reference: Reference,
    *,
    state: str | os.PathLike[str],
    checkpoint: str | None = None,
    events: str | os.PathLike[str] | Sink | None = None,
    labels: str | os.PathLike[str] | None = None,
    dead_letters: str | os.PathLike[str] | DeadLetters | None = None,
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
    events, dead_letters
        A file, a `kafka://` topic, or a sink of your own.
    labels
        A `kafka://` topic or files of true labels, which the driver follows and joins by id.
    trigger
        The arguments of Spark's `trigger`, such as `{"processingTime": "10 seconds"}`.
    **options
        Those of a `Monitor`; `listen`, `external_url`, `token`, `answers`, `idle_after` and `show_records` as for
        `streamdrift watch`, with `kafka` and `kafka_client` for the topics that the driver reads and writes; and for
        the executors those of `replay`.
    """
    chosen = {name: options.pop(name) for name in _DRIVER_OPTIONS if name in options}
    if not isinstance(labels, str | os.PathLike | None):
        raise SettingsError(
            f"The driver follows the labels itself. Give kafka://HOST:PORT/TOPIC or files, not {type(labels).__name__}."
        )
    check_outputs({"--events": location_of(events), "--dead-letters": location_of(dead_letters)}, [location_of(labels)])
    job = Job.of(stream, reference, options)
    if not stream.isStreaming or not job.arrivals.kafka:
        raise SettingsError(
            'watch takes the DataFrame of spark.readStream.format("kafka") with its own columns. It may be filtered.'
        )
    running = Watch(job, reference, os.fspath(state), events, chosen)
    try:
        location = checkpoint or os.path.abspath(os.path.join(state, f"{running.monitor.name}.spark"))
        stream = with_options(stream, committed_only)
        if labels is not None:
            running._follow(os.fspath(labels), early=any(map(starts_early, kafka_options(stream))))
        if restarts := running._begin(Topics(stream), dead_letters):
            location, stream = f"{location.rstrip('/')}/topic-{restarts}", with_options(stream, from_the_start)
        writer = stream.writeStream.foreachBatch(running._take).option("checkpointLocation", location)
        running.query = (writer.trigger(**trigger) if trigger else writer).start()
    except BaseException:
        running.stop()
        raise
    return running


class Watch:
    """A running query. `query` is Spark's `StreamingQuery`, and `port` is where metrics are served.

    Each micro-batch ends with a checkpoint, which holds its number, before Spark commits it. A batch that Spark runs
    again is skipped if it was saved, and otherwise gives the same events with the same ids.
    """

    def __init__(self, job: Job, reference: Reference, state: str, events: Any, options: Mapping[str, Any]) -> None:
        self.query: Any = None
        self._job, self._failed, settings = job, False, to_settings(options)
        run, self._patience = settings.run, settings.run.idle_after.size / SECOND
        self._labels: LiveLabels | None = None
        self._stopped, self._busy_at = threading.Event(), time.monotonic()
        plan = Plan(reference, settings.decision, run.explain_every, run.show_records)
        self._engine = Engine(run.name, plan, Idleness(self._patience))
        with contextlib.ExitStack() as stack:
            store = stack.enter_context(contextlib.closing(Store(state, run.name)))
            self._checkpoints = SparkCheckpoints(run.name, store)
            restored = self._checkpoints.restore(self._engine)
            assert self._engine.monitor is not None
            self.monitor = self._engine.monitor
            self._read = job.with_clients(settings.read)
            self._progress = Progress(self._checkpoints.saved, self._read.limits.response_seconds)
            self._cursors: dict[str, Cursor] = {"spark": self._progress}
            self._sink: Sink | None = self._output(stack, open_sink, events)
            self._pass_on(restored)
            exchange = None
            if run.answers:
                exchange = Exchange(open_board(run.answers, settings.read, follow=True))
                stack.callback(exchange.close)
                if not self._checkpoints.saved and (failure := exchange.catch_up()):
                    raise failure
            self._desk = Desk(self._engine, self._checkpoints, self._pass_on, self._save_answer, exchange)
            stack.callback(self._desk.close)
            server = Server(
                run.listen,
                self._statuses,
                lambda name: self._engine.page(buttons=run.token is not None),
                answer=lambda name, fields: self._desk.answer(fields),
                token=run.token,
                external_url=run.external_url,
            )
            stack.callback(server.close)
            self.port = server.port
            self._resources = stack.pop_all()

    def stop(self) -> Event:
        """Stop the query, write the summary and return it. Panes that are still open stay in the state."""
        with self._resources:
            if self.query is not None:
                self.query.stop()
            self._stopped.set()
            self._desk.close()
            with self._checkpoints.lock:
                summary, sink, self._sink = self.monitor.summary(), self._sink, None
                if sink is not None:
                    sink.write(summary)
                    sink.flush()
        return summary

    def _output(self, stack: contextlib.ExitStack, opener: Callable[..., Any], given: Any) -> Any:
        if isinstance(given, str | os.PathLike):
            given = stack.enter_context(contextlib.closing(opener(given, self._read, append=True)))
        # Spark commits whatever has not raised, so no checkpoint may be put off, not even for a topic.
        self._checkpoints.local += [] if given is None else [given]
        return given

    def _follow(self, location: str, *, early: bool) -> None:
        """A first run reads a topic of labels from its start if it does so with the records."""
        join = court_for_labels(self.monitor).gauge.measurer.join
        source = sources.labels(location, self._read, self._job.fit, follow=True, start="earliest" if early else None)
        self._resources.callback(source.close)
        labels = LiveLabels(named("labels", location), source, self._engine, join)
        labels.open(self._checkpoints.saved.get("labels"))
        self._labels = self._cursors["labels"] = labels

    def _begin(self, topics: Topics, dead_letters: Any) -> int:
        """Say so if the topics are not those of the state. Returns how often they have all been replaced."""
        self._topics, ids = self._resources.enter_context(contextlib.closing(topics)), topics.ids()
        letters = self._output(self._resources, open_dead_letters, dead_letters)
        if letters is not None:
            # A wrong address is found out now, and not after the first micro-batch.
            letters.flush()
        self._desk.open()
        # A quiet topic brings no first micro-batch. Answers need a checkpoint to go on from, and labels that start at
        # the latest one must not start there again after a crash.
        with self._checkpoints.turn():
            if (notice := self._progress.begin(ids)) or not self._checkpoints.begun or self._labels:
                with self._step() as events:
                    events += self._engine.drive(lambda monitor: monitor.absorb(notices=[notice] if notice else []))
        parts = self._job, self._engine, topics, self._progress, self._labels, letters
        self._batches = MicroBatches(*parts, self._patience)
        self._desk.open()
        if self._labels:
            threading.Thread(target=self._label_while_quiet, args=[self._labels], name="labels", daemon=True).start()
        return self._progress.restarts

    @contextlib.contextmanager
    def _step(self) -> Iterator[list[Event]]:
        """Change the monitor and the positions together. The events put in the list are told, and all is saved."""
        with self._checkpoints.turn():
            try:
                yield (events := list[Event]())
                self._desk.before_telling(events)
                self._pass_on(events)
            except Exception as error:
                # An answer must not save a monitor that has taken half of a micro-batch.
                self._checkpoints.fail(error)
                raise
            self._checkpoints.save(self._engine, self._cursors)

    def _take(self, frame: Any, batch: int) -> None:
        query_id, done = frame.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId"), self._progress
        self._busy_at = math.inf
        try:
            if done.is_new(query_id, batch):
                with contextlib.closing(Reports()) as reports:
                    self._batches.run(frame, reports, self.query)
                    done.check(now := self._topics.ids())
                    with self._step() as events:
                        events += self._batches.decide(reports)
                        done.query_id, done.number, done.topics = query_id, batch, done.topics | now
        except BaseException:
            self._failed = True
            raise
        self._busy_at = time.monotonic()

    def _label_while_quiet(self, labels: LiveLabels) -> None:
        """Spark starts no micro-batch without records."""
        try:
            while not self._stopped.wait(_QUIET_POLL_SECONDS):
                with self._checkpoints.turn():
                    if time.monotonic() - self._busy_at > self._patience and not self._stopped.is_set():
                        before, found = labels.position(), labels.take(paced=False)
                        if found or labels.position() != before:
                            with self._step() as events:
                                events += found
        except Exception as error:
            logger.error(f"{self.monitor.name}: {error} The query stops at its next micro-batch.")
            self._checkpoints.fail(error)
            self._failed = True

    def _save_answer(self) -> None:
        """Between two micro-batches, the state is that after the earlier one."""
        try:
            self._checkpoints.save(self._engine, self._cursors)
        except StreamdriftError as error:
            logger.warning(f"{self.monitor.name}: {error} The answer is kept, and its checkpoint waits.")

    def _pass_on(self, events: Sequence[Event]) -> None:
        if self._sink is not None:
            for event in events:
                self._sink.write(event)
        self._checkpoints.note(events)

    def _statuses(self) -> list[Status]:
        # Spark keeps the consumer, so the lag is not known here.
        failed = self._failed or (self.query is not None and self.query.exception() is not None)
        up = not failed and (self._labels is None or self._labels.up)
        return [replace(self._engine.status(Health(up, {}), self._checkpoints.gaps), failed=failed)]
