"""What `replay` does, apart from printing."""

import contextlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from streamdrift_connectors import open_dead_letters, open_sink

from streamdrift.core.ports import DeadLetters, Progress, Sink, Source
from streamdrift.core.results import Event, Snapshot
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.service.files import write_whole
from streamdrift.service.reading import sources
from streamdrift.service.reading.in_order import InOrder
from streamdrift.service.reading.labels import LabelLog
from streamdrift.service.reading.wrapper import Transformed
from streamdrift.service.replay.ahead import usable_cores
from streamdrift.service.replay.loop import replay
from streamdrift.settings.options import Settings

if TYPE_CHECKING:
    from streamdrift.report import History

logger = logging.getLogger(__name__)

_MOST_THREADS = 4


def replay_log(settings: Settings, reference: Reference, show: Callable[[Event], None], progress: Progress) -> Snapshot:
    """Run the log of `settings.run.data` through a monitor, and write its events, dead letters and report."""
    run = settings.run
    source = _log(settings, reference)
    labels = LabelLog(run.labels, settings, reference.settings) if run.labels else None
    history: History | None = None
    if run.report:
        from streamdrift import report

        history = report.History(reference)
    sink: Sink | None = None
    dead_letters: DeadLetters | None = None
    monitor = Monitor(
        reference,
        name=run.name,
        **vars(settings.decision),
        explain_every=run.explain_every,
        threads=min(usable_cores(), _MOST_THREADS),
        on_look=history.look if history else None,
        on_rejected=(lambda each: dead_letters.write(each) if dead_letters else None) if run.dead_letters else None,
    )
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as undo:
            # Earlier outputs are replaced only once all else has turned out to be in order.
            undo.callback(source.close)
            source.open(None)
            if run.events:
                sink = stack.enter_context(contextlib.closing(open_sink(run.events, settings.read)))
            if run.dead_letters:
                dead_letters = stack.enter_context(
                    contextlib.closing(open_dead_letters(run.dead_letters, settings.read))
                )
            # A topic that cannot be reached is found out now, and not after the whole log.
            _flush(sink, dead_letters)
            undo.pop_all()
        ahead = not any(map(sources.is_kafka, run.data))
        for event in replay(source, monitor, ahead=ahead, defer=True, labels=labels, progress=progress):
            if sink:
                sink.write(event)
            if history:
                history.event(event)
            show(event)
        _flush(sink, dead_letters)
    if labels and not labels.matched:
        logger.warning(f'No label has the "{reference.schema.id}" of a record in the log, so none was used.')
    if run.report and history:
        write_whole(run.report, report.render_monitor(reference, monitor.snapshot(), history.frozen(), True))
    return monitor.snapshot()


def _flush(*outputs: Sink | DeadLetters | None) -> None:
    for output in outputs:
        if output:
            output.flush()


def _log(settings: Settings, reference: Reference) -> Source:
    run = settings.run
    source = sources.records(run.data, settings.read, reference.settings)
    # A topic is in order within each partition, which is all that the monitor asks.
    if run.sort or not any(map(sources.is_kafka, run.data)):
        source = InOrder(source, reference.schema, reference.lateness, run.sort)
    for text in run.inject:
        from streamdrift.shifts import Injection

        source = Transformed(source, Injection.parse(text, settings.fit.seed, reference.schema))
    return source
