"""A detector on a real stream, which begins somewhere, has gaps and ends, and the past that `fit` leaves it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.spans import DAY
from streamdrift.detection.breaks.detector import Change, Detector
from streamdrift.detection.breaks.past import EPOCH
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import READY_TICKS, Demands, Scorer
from streamdrift.detection.breaks.steps import REACH
from streamdrift.panes.ticks import Ticks
from streamdrift.schema import Schema

# Of a silence, so many ticks are looked at: two weeks of minutes.
_MOST_EMPTY = 20_160
# After two weeks no recent day is left to go by. A reference is given half of that.
_STALE = 14 * DAY
# Bounds the state of a source that keeps failing.
_MOST_EXCUSES = 100
# The fewest ticks that a first band is learnt from: its mean then has half the noise of one tick.
_SHORTEST = 4
# Fewer records than this after a reference's last tick may have a wrong clock.
_VOUCHING = 4


@dataclass(frozen=True)
class Prepared:
    """What a reference holds for breaks. `past` is a detector's state at its end, and None in format 1."""

    design: Design
    past: State | None = None

    @property
    def end(self) -> int:
        """The first tick that the past lacks."""
        assert self.past is not None
        return int(self.past["scorer"]["recent"]["end"])

    @property
    def ready(self) -> bool:
        return self.past is not None and self.past["scorer"]["counts"][2] >= READY_TICKS

    def state(self) -> State:
        return {"design": self.design.state(), "past": self.past}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Prepared":
        return cls(Design.from_state(state["design"]), state["past"])


def prepare(schema: Schema, design: Design, timezone: str, ticks: Ticks, left_out: list[tuple[int, int]]) -> Prepared:
    """Learn from a reference's `ticks`. No records are missed in the ranges of ticks that were `left_out`."""
    stream = Stream(schema, design, timezone, Demands(np.inf, 0, np.zeros(len(design.probes), np.bool_)), None)
    for stretch in left_out:
        stream.excuse(*stretch)
    # The last tick is cut short, and a stream that follows on has the rest of it.
    first, end = int(ticks.index[0]), int(ticks.index[ticks.vouched(_VOUCHING)[1]])
    if _SHORTEST + READY_TICKS <= end - first < EPOCH + READY_TICKS:
        # Ready on a few ticks is better than blind, and thresholds are high on so short a past.
        stream.begin(first, 0).scorer.hasten(EPOCH + READY_TICKS - (end - first))
    for _ in stream.take(ticks.between(-(2**63), end), end, 0, {}):
        raise AssertionError("a detector that only learns has found a fault")
    if stream.detector is None:
        return Prepared(design)
    stream.detector.scorer.learn(stream.detector.scorer.recent.end)
    return Prepared(design, stream.detector.state())


class Stream:
    """Feeds a `detector` every tick, empty ones too. There is none before the first record.

    With no past to go on from, it watches for `warm_up` ticks before it judges.
    """

    def __init__(
        self,
        schema: Schema,
        design: Design,
        timezone: str,
        demands: Demands,
        settle_ticks: int | None,
        warm_up: int = REACH,
    ) -> None:
        self._making = schema, design, timezone, demands
        self._design, self._settle_ticks, span = design, settle_ticks, design.ticker.span
        self.stale_ticks = max(_STALE // span.size, REACH) if span.timed else 2**62
        self.warm_up = warm_up
        self.detector: Detector | None = None
        self._filled = 0
        # Ranges of ticks whose records may have been missed for reasons that are not the stream's.
        self._excused: list[tuple[int, int]] = []

    def _new(self, origin: int, row: int) -> Detector:
        return Detector(self._design, Scorer(*self._making, origin, row), self._settle_ticks)

    def begin(self, tick: int, row: int) -> Detector:
        """With no past, and within this tick."""
        self.detector, self._filled = self._new(tick, row), tick
        self.detector.scorer.needed = self.warm_up - EPOCH
        self.excuse(tick, tick + 1)
        return self.detector

    def resume(self, past: State, first: int, row: int) -> None:
        """Go on from a reference's past, with the stream's `first` tick, before which there were `row` records."""
        self.detector = self._new(0, 0)
        self.detector.restore(past)
        recent = self.detector.scorer.recent
        recent.rows[:], self._filled, self.detector.junction = row, first, first + 1
        self.excuse(recent.end, first + 1)
        if first - recent.end > REACH:
            self.detector.scorer.skip(first)

    def excuse(self, first: int, end: int) -> None:
        """The volume of these ticks says nothing."""
        if self._excused and self._excused[-1][0] <= first <= self._excused[-1][1]:
            first, end = self._excused[-1][0], max(self._excused.pop()[1], end)
        self._excused.append((first, end))

    def take(self, ticks: Ticks, end: int, row: int, anchors: Mapping[int, int]) -> Iterator[Change]:
        """All ticks below `end` are complete, and `ticks` are the new ones that hold records.

        `row` counts the records before them. `anchors` give the count at the end of some ticks, which is higher than
        the ticks' own if records came too late for their tick, and in time for their pane.
        """
        reach = min(_MOST_EMPTY, self.stale_ticks)
        runs = np.flatnonzero(np.diff(ticks.index, prepend=self._filled) > reach).tolist()
        for start, stop in zip([0, *runs], [*runs, len(ticks)], strict=True):
            if start < stop:
                yield from self._reach(int(ticks.index[start]), row)
                self._filled = int(ticks.index[stop - 1])
            if self.detector is not None:
                yield from self._feed(ticks, min(end, self._filled + reach), anchors)
                row = int(self.detector.scorer.recent.rows[-1])

    def _reach(self, tick: int, row: int) -> Iterator[Change]:
        """Get ready for records in this tick, however long the silence before it was."""
        if self.detector is not None and tick - self._filled > self.stale_ticks:
            yield from (Change(tick - 1, fault, [], "settled") for fault in self.detector.faults)
            known = self.detector.scorer.state()
            self.begin(tick, int(self.detector.scorer.recent.rows[-1])).scorer.inherit(known)
        elif self.detector is None:
            self.begin(tick, row)
        elif tick - self._filled > _MOST_EMPTY:
            self.detector.scorer.skip(tick)

    def _feed(self, ticks: Ticks, end: int, anchors: Mapping[int, int]) -> Iterator[Change]:
        assert self.detector is not None
        recent = self.detector.scorer.recent
        if end <= (first := recent.end):
            return
        ticks = ticks.between(first, end)
        rows: NDArray[np.int64] = np.zeros(end - first, np.int64)
        rows[ticks.index - first] = ticks.rows
        rows, behind = recent.rows[-1] + np.cumsum(rows), np.zeros(len(rows), np.int64)
        for tick, row in anchors.items():
            if first <= tick < end:
                behind[tick - first] = row - rows[tick - first]
        whole = np.ones(len(rows), np.bool_)
        for start, stop in self._excused:
            whole[max(start - first, 0) : max(stop - first, 0)] = False
        self._excused = [each for each in self._excused if each[1] > end][-_MOST_EXCUSES:]
        yield from self.detector.take(ticks, rows + np.maximum.accumulate(behind.clip(0)), whole)

    def state(self) -> State:
        return {
            "detector": self.detector and self.detector.state(),
            "filled": self._filled,
            "excused": self._excused[:],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._filled, self._excused = state["filled"], [(first, end) for first, end in state["excused"]]
        self.detector = state["detector"] and self._new(0, 0)
        if self.detector:
            self.detector.restore(state["detector"])
