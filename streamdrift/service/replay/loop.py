"""A log, read to its end through one monitor."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future

from streamdrift.core.ports import Batch, Health, Progress, Source, no_progress
from streamdrift.core.results import Event
from streamdrift.monitor import Monitor
from streamdrift.monitor.workers import Prepared, Workers
from streamdrift.service.reading.pacing import keep_abreast
from streamdrift.service.replay.ahead import read_ahead, usable_cores
from streamdrift.service.replay.deferring import HeldEvents, second_core

READ_SECONDS = 0.5
_IDLE_SECONDS = 0.2

_Step = tuple[Batch, Future[Prepared] | None, Health]


def replay(
    source: Source,
    monitor: Monitor,
    batches: Iterable[Batch] | None = None,
    *,
    ahead: bool = True,
    defer: bool = False,
    labels: Callable[[Batch], Iterable[Batch]] | None = None,
    progress: Progress = no_progress,
) -> Iterator[Event]:
    """Yield events up to the summary. The source is open, and is closed at the end by the thread that read it.

    With `ahead`, a second thread reads, and the monitor's threads count each batch while earlier ones are decided.
    That is for a source of one partition: one of several has to be told, between reads, which partitions to hold back.
    `batches` are read from the source, and `labels` gives the labels that go with one.

    With `defer`, a monitor that has threads also explains on one. The events are the same, but may come later.
    """
    threaded = ahead and usable_cores() > 1
    read = _read(source, batches or reads(source), monitor.workers if threaded else None)
    steps = read_ahead(read, _IDLE_SECONDS) if threaded else read
    held = HeldEvents()

    def decide() -> Iterator[list[Event]]:
        records = 0
        progress("replaying", 0, None)
        for step in steps:
            if step is None:
                # Events that waited for an explanation must come out while the input is quiet, too.
                yield []
                continue
            batch, prepared, health = step
            records += len(batch) + len(batch.rejected)
            for labelled in labels(batch) if labels else ():
                yield monitor.add_labels(labelled)
            monitor.attend(health.lag)
            yield monitor.update(prepared.result() if prepared else batch)
            # In a log that has an end, a partition that was read to it has no more to say.
            yield keep_abreast(monitor, source, health, [each for each, lag in health.lag.items() if lag == 0])
            lags = [lag for lag in health.lag.values() if lag is not None]
            progress("replaying", records, records + sum(lags) if len(lags) == len(health.lag) else None)
        yield monitor.finish()

    with second_core(monitor.analyst) if defer and monitor.workers.parallel else contextlib.nullcontext():
        try:
            try:
                with contextlib.closing(steps):
                    for events in decide():
                        held.add(events)
                        yield from held.release()
            except Exception:
                yield from held.release(wait=True)
                raise
            yield from held.release(wait=True)
        except KeyboardInterrupt:
            yield from held.abandon()
            raise


def reads(source: Source) -> Iterator[Batch]:
    return iter(lambda: source.read(READ_SECONDS), None)


def _read(source: Source, batches: Iterable[Batch], workers: Workers | None) -> Generator[_Step, None, None]:
    with contextlib.closing(source):
        for batch in batches:
            yield batch, workers.prepare_ahead(batch) if workers else None, source.health()
