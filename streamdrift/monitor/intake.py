"""Which records a monitor takes, and the count of those that it sets aside."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import Rejection
from streamdrift.panes.summariser import set_aside
from streamdrift.panes.timeline import FUTURE, LATE, ON_TIME, TARDY, Timeline, Turn
from streamdrift.reference.reference import Reference
from streamdrift.schema import Frame

UNTIMELY = {
    LATE: ("late", "its pane had closed; --lateness lets records wait longer"),
    FUTURE: ("future", "it is dated over a year after the records before it"),
}


class Mark(NamedTuple):
    """The pane and the tick below which all are complete once a part is counted.

    `punctual` marks its records that were in time for their tick, if that is not all of them. `turn` is what was
    found out about the clocks just after it.
    """

    panes: int
    ticks: int
    punctual: NDArray[np.bool_] | None = None
    turn: Turn | None = None


class Intake:
    """`rejected` counts records by reason."""

    def __init__(
        self, reference: Reference, timeline: Timeline, on_rejected: Callable[[Rejection], None] | None
    ) -> None:
        self._reference, self._timeline, self._on_rejected = reference, timeline, on_rejected
        self.rejected: Counter[str] = Counter()

    def mark(self) -> Mark:
        return Mark(self._timeline.complete_below, self._timeline.ticks_complete_below)

    def turns(self) -> list[Mark]:
        """Those that have not been taken yet."""
        turns, self._timeline.turns = self._timeline.turns, []
        return [Mark(turn.panes, turn.ticks, None, turn) for turn in turns]

    def admit(self, frame: Frame) -> Iterator[tuple[Frame, Mark]]:
        """The records that are in time for their pane, cut at each turn."""
        if not self._reference.hop.timed or frame.times is None:
            yield frame, self.mark()
            return
        verdicts, start = self._timeline.admit(frame.partitions, frame.times), 0
        for mark in [*self.turns(), self.mark()]:
            end = mark.turn.rows if mark.turn else len(frame)
            piece = frame if end - start == len(frame) else frame.take(slice(start, end))
            yield self._timely(piece, verdicts[start:end], mark)
            start = end

    def _timely(self, frame: Frame, verdicts: NDArray[np.int8], mark: Mark) -> tuple[Frame, Mark]:
        if not verdicts.any():
            return frame, mark
        for verdict, (reason, detail) in UNTIMELY.items():
            if self._on_rejected:
                self.reject(set_aside(self._reference.schema, frame, verdicts == verdict, reason, detail))
            else:
                self.rejected += Counter({reason: int((verdicts == verdict).sum())})
        on_time, tardy = verdicts == ON_TIME, verdicts == TARDY
        kept = np.flatnonzero(on_time | tardy)
        punctual = on_time[kept] if tardy.any() else None
        return frame if len(kept) == len(frame) else frame.take(kept), mark._replace(punctual=punctual)

    def reject(self, rejections: Sequence[Rejection]) -> None:
        for rejection in rejections:
            self.rejected[rejection.reason] += 1
            if self._on_rejected:
                self._on_rejected(rejection)
