"""One live monitor's settings as a watcher, with its source, state and outputs."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from streamdrift_connectors import is_kafka, is_pipe, open_dead_letters, open_sink
from streamdrift_connectors.locations import open_board

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import DeadLetters, Rejection, Sink, Source
from streamdrift.core.results import Event
from streamdrift.core.spans import SECOND
from streamdrift.encoders.model import check_model_file
from streamdrift.reference.reference import Reference
from streamdrift.service import references
from streamdrift.service.answers.exchange import Exchange
from streamdrift.service.live.checkpoints import Checkpoints
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.live.floor import Explainer
from streamdrift.service.live.learning import Lesson
from streamdrift.service.live.watcher import Watcher
from streamdrift.service.reading import envelopes, sources
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.store.database import Store
from streamdrift.settings.options import Settings
from streamdrift.settings.values import ReadSettings

logger = logging.getLogger(__name__)


class _Locked:
    def __init__(self, output: Sink | DeadLetters) -> None:
        self._output = output
        self._lock = threading.Lock()

    def write(self, item: Any) -> None:
        with self._lock:
            self._output.write(item)

    def flush(self) -> None:
        with self._lock:
            self._output.flush()

    def close(self) -> None:
        with self._lock:
            self._output.close()


class SharedFiles:
    """Monitors that name one file write through one handle, so that their lines stay whole.

    Those that name one place for answers follow it through one exchange.
    """

    def __init__(self) -> None:
        self._open: dict[str, _Locked] = {}
        self._exchanges: dict[str, Exchange] = {}
        self._lock = threading.Lock()

    def open(self, opener: Callable[..., Sink | DeadLetters], location: str, read: ReadSettings) -> _Locked:
        key = location if location == "-" else os.path.realpath(location)
        with self._lock:
            if key not in self._open:
                self._open[key] = _Locked(opener(location, read, append=True))
            return self._open[key]

    def exchange(self, location: str, read: ReadSettings) -> Exchange:
        key = repr((location, read.kafka_client, sorted(read.kafka.items())))
        with self._lock:
            if key not in self._exchanges:
                self._exchanges[key] = Exchange(open_board(location, read, follow=True))
            return self._exchanges[key]

    def close(self) -> None:
        for exchange in self._exchanges.values():
            exchange.close()
        for output in self._open.values():
            output.close()


def plan(settings: Settings) -> Plan:
    """Reads the reference as it is now, which can take a while."""
    run, location, reference = settings.run, references.location_of(settings), None
    if location and not (run.learn and not references.exists(location)):
        reference = references.obtain(location, settings)
        references.check_label_join(reference.settings, settings)
        if problem := references.unheeded(reference, settings):
            logger.warning(f"{run.name}: {problem}")
    else:
        check_model_file(settings.runtime)
    return Plan(reference, settings.decision, run.explain_every, run.show_records)


@contextlib.contextmanager
def watcher(
    settings: Settings, store: Store | None, files: SharedFiles, show: Callable[[Event], None], *, patient: bool
) -> Iterator[Watcher]:
    """Takes over the store, and closes it."""
    run = settings.run
    with contextlib.ExitStack() as stack:
        if store:
            stack.callback(store.close)
        checkpoints, first = Checkpoints(run.name, store), plan(settings)

        def output(opener: Callable[..., Any], location: str | None) -> Any:
            if location is None:
                return None
            if not is_kafka(location):
                checkpoints.local.append(opened := files.open(opener, location, settings.read))
                return opened
            checkpoints.remote.append(topic := stack.enter_context(contextlib.closing(opener(location, settings.read))))
            if not patient and not checkpoints.saved:
                # A wrong address on the first run is a mistake, not an outage.
                topic.flush()
            return topic

        sink, dead_letters = output(open_sink, run.events), output(open_dead_letters, run.dead_letters)
        exchange = files.exchange(run.answers, settings.read) if run.answers else None
        if exchange and not patient and not checkpoints.saved and (failure := exchange.catch_up()):
            raise failure

        def emit(event: Event) -> None:
            if sink:
                sink.write(event)
            show(event)

        executor = Explainer(run.name)
        stack.callback(executor.shutdown, wait=False, cancel_futures=True)
        lesson = Lesson(run.learn, settings) if run.learn else None
        idleness = Idleness(run.idle_after.size / SECOND)
        engine = Engine(run.name, first, idleness, lesson, executor, _rejections(run.name, dead_letters))
        group = f"streamdrift-{run.name}-{checkpoints.replica}"
        logs = _sources(settings, first.reference, group)
        for source in logs.values():
            stack.callback(source.close)

        def other_sources(before: Reference | None, reference: Reference) -> dict[str, Source] | None:
            fits = envelopes.settings_of(before) if before else settings.fit, envelopes.settings_of(reference)
            if sources.manner(settings.read, fits[0]) == sources.manner(settings.read, fits[1]):
                return None
            if is_pipe(run.source or "") or is_pipe(run.labels or ""):
                raise SettingsError("This reference reads the records in another way, which on a pipe takes a restart.")
            others = _sources(settings, reference, group)
            for source in others.values():
                stack.callback(source.close)
            return others

        # The engine lets go of a reference that a reload replaces, and so must this frame.
        del first, lesson
        yield Watcher(engine, logs, checkpoints, emit, patient=patient, exchange=exchange, other_sources=other_sources)


def named(role: str, location: str) -> str:
    """What the position in a source is saved under."""
    # A topic stays the same when its brokers move, and a followed file is recognised by its content.
    topic = location.rstrip("/").rpartition("/")[2]
    return f'the {role} of topic "{topic}"' if is_kafka(location) else f"the files of {role}"


def _sources(settings: Settings, reference: Reference | None, group: str) -> dict[str, Source]:
    run, fit = settings.run, envelopes.settings_of(reference) if reference else settings.fit
    assert run.source is not None
    records = sources.records([run.source], settings.read, fit, follow=True, start=run.start, group=group)
    found = {named("records", run.source): records}
    if run.labels:
        labels = sources.labels(run.labels, settings.read, fit, follow=True, start=run.start, group=group)
        found[named("labels", run.labels)] = labels
    return found


def _rejections(name: str, dead_letters: DeadLetters | None) -> Callable[[Rejection], None]:
    told: set[str] = set()

    def on_rejected(rejection: Rejection) -> None:
        if dead_letters:
            dead_letters.write(rejection)
        if rejection.reason not in told:
            told.add(rejection.reason)
            logger.warning(
                f"{name}: the record at offset {rejection.offset} of partition {rejection.partition} was set aside as "
                f"{rejection.reason}{f' ({rejection.detail})' if rejection.detail else ''}. Others like it are counted."
            )

    return on_rejected
