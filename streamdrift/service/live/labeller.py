"""Labels from a live source on their way into the monitor."""

import logging
from functools import partial

from streamdrift.core.ports import Batch, Notice
from streamdrift.core.results import Event
from streamdrift.monitor import Monitor
from streamdrift.service.live.engine import Engine

logger = logging.getLogger(__name__)


class Labeller:
    """Of all that is wrong with the labels' source, only a gap is an event."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._warned = engine, False

    def add(self, batch: Batch) -> list[Event]:
        engine, events = self._engine, []
        if batch.rejected and not self._warned:
            self._warned, first = True, batch.rejected[0]
            logger.warning(f"{engine.name}: some labels are set aside, such as: {first.detail or first.reason}")
        for notice in batch.notices:
            if notice.kind == "gap":
                events += engine.tell([Notice("gap", f"Labels: {notice.message}")])
            else:
                logger.warning(f"{engine.name}: labels: {notice.message}")
        return events + (engine.drive(partial(Monitor.add_labels, labels=batch)) if len(batch) else [])
