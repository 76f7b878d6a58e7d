"""What `replay` does, apart from printing."""

import contextlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from streamdrift_connectors import is_kafka, open_dead_letters, open_sink

from streamdrift.core.ports import Progress, Source
from streamdrift.core.results import Event, Snapshot
from streamdrift.monitor import Monitor
from streamdrift.reference.reference import Reference
from streamdrift.service.answers.rerun import Found, give_all, read_answers, warn_of_unreached
from streamdrift.service.files import write_whole
from streamdrift.service.reading import sources
from streamdrift.service.reading.in_order import in_order
from streamdrift.service.reading.labels import LabelLog
from streamdrift.service.replay.ahead import usable_cores
from streamdrift.service.replay.loop import reads, replay
from streamdrift.settings.options import RunSettings, Settings

if TYPE_CHECKING:
    from streamdrift.report import History

logger = logging.getLogger(__name__)

_MOST_THREADS = 4


@dataclass(frozen=True)
class Inputs:
    """The records, from a source that is not yet open, and what goes with them."""

    source: Source
    labels: LabelLog | None
    answers: Iterable[Found]

    @classmethod
    def named(cls, settings: Settings, reference: Reference) -> "Inputs":
        """Those at the locations that the settings name."""
        run = settings.run
        return cls(
            sources.records_for(reference, run.data, settings.read, whole=bool(run.dead_letters or run.inject)),
            LabelLog(run.labels, settings, reference.settings) if run.labels else None,
            read_answers(run.answers, settings.read) if run.answers else (),
        )


def replay_log(
    settings: Settings,
    reference: Reference,
    show: Callable[[Event | Snapshot], None],
    progress: Progress,
    inputs: Inputs,
    history: "History | None" = None,
) -> Snapshot:
    """Run a log through a monitor, write its events, dead letters and report, and warn of what makes it say little.

    `show` gets every event, and just before the summary the last snapshot. `history` is filled for a report.
    """
    run, source, labels = settings.run, inputs.source, inputs.labels
    clock, files = reference.schema.clock, not any(map(is_kafka, run.data))
    # A topic is in order within each partition, which is all that the monitor asks.
    batches = reads(source)
    if clock and (files or run.sort):
        stamp = reference.schema.time_is_spare and not run.inject
        batches = in_order(source, clock, reference.lateness, run.sort, reference.settings.private, stamp=stamp)
    for text in run.inject:
        from streamdrift.shifts import Injection

        batches = map(Injection.parse(text, settings.fit.seed, reference.schema), batches)
    if run.report:
        from streamdrift import report

        history = history or report.History(reference)
    outputs: dict[str, Any] = {}
    monitor = Monitor(
        reference,
        name=run.name,
        **vars(settings.decision),
        explain_every=run.explain_every,
        threads=_threads(reference),
        on_look=history.look if history else None,
        on_rejected=(lambda each: outputs["dead_letters"].write(each)) if run.dead_letters else None,
    )
    answered = give_all(monitor, inputs.answers)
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
        replayed = replay(source, monitor, batches, ahead=files, defer=True, labels=labels, progress=progress)
        for event in chain(answered, replayed):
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
    if inputs.answers:
        warn_of_unreached(monitor)
    _warn_of_doubts(monitor.snapshot(), run, str(reference.windows[0]))
    return monitor.snapshot()


def _threads(reference: Reference) -> int:
    """A function of images, text or vectors may be bound to its thread, by a SQLite cache or torch's current device."""
    scalar = not any(field.shape or field.type == "text" for field in reference.schema.fields)
    bound = not scalar and any(encoder.calls_function for encoder in reference.encoders)
    return 1 if bound else min(usable_cores(), _MOST_THREADS)


def _warn_of_doubts(snapshot: Snapshot, run: RunSettings, window: str) -> None:
    """Why "no incidents" would not mean "no drift"."""
    if rejected := {reason: count for reason, count in snapshot.rejected.items() if count}:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items())
        advice = "" if run.dead_letters else " Add --dead-letters FILE to see them."
        logger.warning(f"Records were set aside: {reasons}.{advice}")
    if not snapshot.rows:
        logger.warning(
            "The log has no usable records, so nothing was tested. Check its path, --since, --until and --where."
        )
    elif not snapshot.windows:
        logger.warning(f"The log is too short to test: the shortest window is {window}. Use streamdrift compare on it.")
    elif run.fail_on_break and not snapshot.breaks_ready and not snapshot.breaks_total:
        logger.warning(
            "The log ended with too little recent past to find breaks, so --fail-on-break shows nothing. "
            "Replay a longer log, or fit on a longer period that ends just before it."
        )
