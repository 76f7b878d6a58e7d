"""What `replay` does, apart from printing."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from streamdrift_connectors import is_kafka, open_dead_letters, open_sink

from streamdrift.core.ports import Progress
from streamdrift.core.results import Event, Snapshot
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.service.files import write_whole
from streamdrift.service.reading import sources
from streamdrift.service.reading.in_order import in_order
from streamdrift.service.reading.labels import LabelLog
from streamdrift.service.replay.ahead import usable_cores
from streamdrift.service.replay.loop import reads, replay
from streamdrift.settings.options import Settings

logger = logging.getLogger(__name__)

_MOST_THREADS = 4


def replay_log(
    settings: Settings, reference: Reference, show: Callable[[Event | Snapshot], None], progress: Progress
) -> Snapshot:
    """Run the log of `settings.run.data` through a monitor, and write its events, dead letters and report.

    `show` gets every event, and just before the summary the last snapshot.
    """
    run = settings.run
    source = sources.records(run.data, settings.read, reference.settings)
    clock, files = reference.schema.clock, not any(map(is_kafka, run.data))
    # A topic is in order within each partition, which is all that the monitor asks.
    batches = reads(source)
    if clock and (files or run.sort):
        batches = in_order(source, clock, reference.lateness, run.sort, reference.settings.private)
    for text in run.inject:
        from streamdrift.shifts import Injection

        batches = map(Injection.parse(text, settings.fit.seed, reference.schema), batches)
    labels = LabelLog(run.labels, settings, reference.settings) if run.labels else None
    history = None
    if run.report:
        from streamdrift import report

        history = report.History(reference)
    outputs: dict[str, Any] = {}
    monitor = Monitor(
        reference,
        name=run.name,
        **vars(settings.decision),
        explain_every=run.explain_every,
        threads=min(usable_cores(), _MOST_THREADS),
        on_look=history.look if history else None,
        on_rejected=(lambda each: outputs["dead_letters"].write(each)) if run.dead_letters else None,
    )
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as undo:
            # Earlier outputs are replaced only once all else has turned out to be in order.
            undo.callback(source.close)
            source.open(None)
            for name, opener in (("events", open_sink), ("dead_letters", open_dead_letters)):
                if location := getattr(run, name):
                    outputs[name] = stack.enter_context(contextlib.closing(opener(location, settings.read)))
            # A topic that cannot be reached is found out now, and not after the whole log.
            for output in outputs.values():
                output.flush()
            undo.pop_all()
        for event in replay(source, monitor, batches, ahead=files, defer=True, labels=labels, progress=progress):
            if run.events:
                outputs["events"].write(event)
            if history:
                history.event(event)
            if event.event == "summary":
                show(monitor.snapshot())
            show(event)
        for output in outputs.values():
            output.flush()
    if labels and not labels.matched:
        logger.warning(f'No label has the "{reference.schema.id}" of a record in the log, so none was used.')
    if run.report and history:
        write_whole(run.report, report.render_monitor(reference, monitor.snapshot(), history))
    return monitor.snapshot()
