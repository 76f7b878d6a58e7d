"""A log, read to its end through one monitor."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator

from streamdrift.monitor import Monitor
from streamdrift.ports import Batch, Health, Progress, Source, no_progress
from streamdrift.results import Event
from streamdrift.runner.ahead import read_ahead, usable_cores
from streamdrift.runner.pacing import keep_abreast

_READ_SECONDS = 0.5


def replay(
    source: Source,
    monitor: Monitor,
    *,
    ahead: bool = True,
    labels: Callable[[Batch], Iterable[Batch]] | None = None,
    progress: Progress = no_progress,
) -> Iterator[Event]:
    """Yield events up to the summary. The source is open, and is closed at the end by the thread that read it.

    With `ahead`, a second thread reads. That is for a source of one partition: one of several has to be told, between
    reads, which partitions to hold back. `labels` gives the labels that go with a batch.
    """
    steps = read_ahead(_read(source)) if ahead and usable_cores() > 1 else _read(source)
    records = 0
    progress("replaying", 0, None)
    with contextlib.closing(steps):
        for batch, health in steps:
            for labelled in labels(batch) if labels else ():
                monitor.add_labels(labelled)
            monitor.expect(health.lag)
            yield from monitor.update(batch)
            # In a log that has an end, a partition that was read to it has no more to say.
            yield from keep_abreast(monitor, source, health, [each for each, lag in health.lag.items() if lag == 0])
            records += len(batch) + len(batch.rejected)
            lags = [lag for lag in health.lag.values() if lag is not None]
            progress("replaying", records, records + sum(lags) if len(lags) == len(health.lag) else None)
    yield from monitor.finish()


def _read(source: Source) -> Generator[tuple[Batch, Health], None, None]:
    with contextlib.closing(source):
        while (batch := source.read(_READ_SECONDS)) is not None:
            yield batch, source.health()
