"""A Structured Streaming query on Kafka through a monitor, with the state, events and metrics of `watch`."""

import contextlib
import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamdrift_connectors import open_sink
from streamdrift_connectors.locations import open_board

from streamdrift.core.errors import InputError, SettingsError, StreamdriftError
from streamdrift.core.ports import Health, Notice, Position, Sink, State
from streamdrift.core.results import Event
from streamdrift.core.spans import SECOND
from streamdrift.exporter import Server, Status
from streamdrift.integrations.spark.plans import committed_only, from_the_start, with_options
from streamdrift.integrations.spark.tasks import ACCOUNT, Account, Job, read_summary
from streamdrift.integrations.spark.topics import Topics, replaced
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.service.answers.exchange import Exchange
from streamdrift.service.live.checkpoints import Checkpoints
from streamdrift.service.live.desk import Desk
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.store.database import Store
from streamdrift.settings.options import to_settings
from streamdrift.settings.table import DECIDING, names

logger = logging.getLogger(__name__)

_DRIVER_OPTIONS = (
    *("name", *names(DECIDING), "explain_every", "listen", "external_url", "token", "answers", "kafka"),
    *("idle_after", "show_records"),
)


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
        Those of a `Monitor`; `listen`, `external_url`, `token`, `answers`, `idle_after` and `show_records` as for
        `streamdrift watch`, with `kafka` for the topics of `events` and `answers`; and for the executors those of
        `replay`.
    """
    chosen = {name: options.pop(name) for name in _DRIVER_OPTIONS if name in options}
    job = Job.of(stream, reference, options)
    if not stream.isStreaming or not job.kafka:
        raise SettingsError(
            'watch takes the DataFrame of spark.readStream.format("kafka") with its own columns. It may be filtered.'
        )
    running = Watch(job, reference, os.fspath(state), events, chosen)
    try:
        location = checkpoint or os.path.abspath(os.path.join(state, f"{running.monitor.name}.spark"))
        stream = with_options(stream, committed_only)
        if restarts := running._begin(Topics(stream)):
            location, stream = f"{location.rstrip('/')}/topic-{restarts}", with_options(stream, from_the_start)
        writer = stream.writeStream.foreachBatch(running._take).option("checkpointLocation", location)
        running.query = (writer.trigger(**trigger) if trigger else writer).start()
    except BaseException:
        running.stop()
        raise
    return running


class _Batches:
    """How far the query has come: its id, the number of its last micro-batch, and the ids of the topics that it read.

    `restarts` counts the times that they were replaced, each of which needs a new query.
    """

    def __init__(self, saved: State) -> None:
        self.query_id, self.number = saved.get("spark", (None, -1))
        self.topics: dict[str, str] = dict(saved.get("topics", ()))
        self.restarts: int = saved.get("restarts", 0)

    def position(self) -> Position:
        topics = [list(each) for each in self.topics.items()]
        return {"spark": [self.query_id, self.number], "topics": topics, "restarts": self.restarts}

    def commit(self, position: Position) -> None:
        """Spark commits a micro-batch itself, once its function has returned."""


class _SparkCheckpoints(Checkpoints):
    """Spark's format of a checkpoint."""

    def _read_engine(self) -> State | None:
        if self._store and self.saved and "spark" not in self.saved:
            folder = self._store.path.parent
            raise InputError(f"The state in {folder} belongs to streamdrift watch. Give Spark a folder of its own.")
        return {part: self.saved.pop(part) for part in ("monitor", "history") if part in self.saved}

    def _state(self, engine: State, reference: str | None, positions: Mapping[str, Position]) -> State:
        own = {"gaps": self.gaps, "reference": reference, "monitor": engine["monitor"], "history": engine["history"]}
        return positions["spark"] | own


class Watch:
    """A running query. `query` is Spark's `StreamingQuery`, and `port` is where metrics are served.

    Each micro-batch ends with a checkpoint, which holds its number, before Spark commits it. A batch that Spark runs
    again is skipped if it was saved, and otherwise gives the same events with the same ids.
    """

    def __init__(self, job: Job, reference: Reference, state: str, events: Any, options: Mapping[str, Any]) -> None:
        self.query: Any = None
        self._job, self._failed, settings = job, False, to_settings(options)
        run, self._patience = settings.run, settings.run.idle_after.size / SECOND
        plan = Plan(reference, settings.decision, run.explain_every, run.show_records)
        self._engine = Engine(run.name, plan, Idleness(self._patience))
        with contextlib.ExitStack() as stack:
            store = stack.enter_context(contextlib.closing(Store(state, run.name)))
            self._checkpoints = _SparkCheckpoints(run.name, store)
            restored = self._checkpoints.restore(self._engine)
            assert self._engine.monitor is not None
            self.monitor = self._engine.monitor
            self._batches = _Batches(self._checkpoints.saved)
            self._heard = dict.fromkeys(self.monitor.watermarks(), time.monotonic())
            self._sink: Sink | None = events
            if isinstance(events, str | os.PathLike):
                self._sink = stack.enter_context(contextlib.closing(open_sink(events, settings.read, append=True)))
            # Spark commits whatever has not raised, so no checkpoint may be put off, not even for a topic.
            self._checkpoints.local += [self._sink] if self._sink is not None else []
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
            self._desk.close()
            with self._checkpoints.lock:
                summary, sink, self._sink = self.monitor.summary(), self._sink, None
                if sink is not None:
                    sink.write(summary)
                    sink.flush()
        return summary

    def _begin(self, topics: Topics) -> int:
        """Say so if the topics are not those of the state. Returns how often they have all been replaced."""
        self._topics, done, now = self._resources.enter_context(contextlib.closing(topics)), self._batches, topics.ids()
        self._desk.open()
        if gone := replaced(done.topics, now):
            if len(gone) == len(done.topics):
                done.query_id, done.number, done.restarts = None, -1, done.restarts + 1
                outcome = "A new query reads from the start."
            else:
                outcome = "Spark goes on from its saved offsets, and skips what a new topic holds before them."
            change = ", ".join(f'"{name}" (id {done.topics[name]})' for name in gone)
            notice = Notice("gap", f"The topic {change} was made anew or is no longer read. {outcome}")
            with self._checkpoints.turn():
                self._pass_on(self._engine.drive(lambda monitor: monitor.absorb(notices=[notice])))
                done.topics = now
                self._checkpoints.save(self._engine, {"spark": done})
        done.topics = now or done.topics
        if not self._checkpoints.begun:
            # A quiet topic brings no first micro-batch, and answers need a checkpoint to go on from.
            self._checkpoints.save(self._engine, {"spark": done})
            self._desk.open()
        return done.restarts

    def _take(self, frame: Any, batch: int) -> None:
        query_id, done = frame.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId"), self._batches
        try:
            if done.query_id not in (None, query_id) or batch > done.number + 1:
                raise InputError(
                    "Spark's checkpoint and the monitor's state are not from the same run, so records would be lost "
                    "or counted twice. Restore both, or remove both."
                )
            if batch > done.number:
                rows = self._job.summaries(frame).collect()
                now = self._topics.ids()
                if remade := [name for name in replaced(done.topics, now) if name in now]:
                    raise InputError(
                        f'Topic "{remade[0]}" was made anew, and Spark would go on at the offsets of the earlier one. '
                        "Start the query again, with the same state."
                    )
                with self._checkpoints.turn():
                    try:
                        events = self._engine.drive(lambda monitor: self._decide(monitor, rows))
                        self._desk.before_telling(events)
                        self._pass_on(events)
                    except Exception as error:
                        # An answer must not save a monitor that has taken half of a micro-batch.
                        self._checkpoints.fail(error)
                        raise
                    done.query_id, done.number, done.topics = query_id, batch, done.topics | now
                    self._checkpoints.save(self._engine, {"spark": done})
        except BaseException:
            self._failed = True
            raise

    def _decide(self, monitor: Monitor, rows: list[Any]) -> list[Event]:
        events, now = [], time.monotonic()
        monitor.attend(self._heard)
        for group, content in rows:
            if group == ACCOUNT:
                account = Account.read(content)
                events += monitor.absorb(None, account.rejected, account.notices, account.tails)
                self._heard |= dict.fromkeys(account.tails, now)
            else:
                events += monitor.absorb(read_summary(content, monitor))
        idle = [partition for partition, heard in self._heard.items() if now - heard > self._patience]
        return events + monitor.keep_pace(dict.fromkeys(self._heard), idle) + monitor.poll()

    def _save_answer(self) -> None:
        """Between two micro-batches, the state is that after the earlier one."""
        try:
            self._checkpoints.save(self._engine, {"spark": self._batches})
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
        return [replace(self._engine.status(Health(not failed, {}), self._checkpoints.gaps), failed=failed)]
