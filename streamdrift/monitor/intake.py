"""Which records a monitor takes, and the count of those that it sets aside."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamdrift.core.ports import Rejection
from streamdrift.panes.summariser import set_aside
from streamdrift.panes.timeline import FUTURE, LATE, ON_TIME, TARDY, Timeline
from streamdrift.reference.reference import Reference
from streamdrift.schema import Frame

_UNTIMELY = {
    LATE: ("late", "its pane had closed; --lateness lets records wait longer"),
    FUTURE: ("future", "it is dated over a year after the records before it"),
}


class Mark(NamedTuple):
    """The pane and the tick below which all are complete once a part is counted.

    `punctual` are its records that were in time for their tick, if that is not all of them.
    """

    panes: int
    ticks: int
    punctual: Frame | None = None


class Intake:
    """`rejected` counts records by reason."""

    def __init__(
        self, reference: Reference, timeline: Timeline, on_rejected: Callable[[Rejection], None] | None
    ) -> None:
        self._reference, self._timeline, self._on_rejected = reference, timeline, on_rejected
        self.rejected: Counter[str] = Counter()

    def mark(self, punctual: Frame | None = None) -> Mark:
        return Mark(self._timeline.complete_below, self._timeline.ticks_complete_below, punctual)

    def admit(self, frame: Frame) -> tuple[Frame, Mark]:
        """The records that are in time for their pane."""
        if not self._reference.hop.timed or frame.times is None:
            return frame, self.mark()
        verdicts = self._timeline.admit(frame.partitions, frame.times)
        if not verdicts.any():
            return frame, self.mark()
        for verdict, (reason, detail) in _UNTIMELY.items():
            if self._on_rejected:
                self.reject(set_aside(self._reference.schema, frame, verdicts == verdict, reason, detail))
            else:
                self.rejected += Counter({reason: int((verdicts == verdict).sum())})
        on_time, tardy = verdicts == ON_TIME, verdicts == TARDY
        punctual = frame.take(np.flatnonzero(on_time)) if tardy.any() else None
        return frame.take(np.flatnonzero(on_time | tardy)), self.mark(punctual)

    def reject(self, rejections: Sequence[Rejection]) -> None:
        for rejection in rejections:
            self.rejected[rejection.reason] += 1
            if self._on_rejected:
                self._on_rejected(rejection)
