"""A detector on a real stream, which begins somewhere, has gaps and ends, and the past that `fit` leaves it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.spans import DAY, add_range
from streamdrift.detection.breaks.changes import Change
from streamdrift.detection.breaks.detector import Detector
from streamdrift.detection.breaks.past import EPOCH
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import READY_TICKS, Demands, Scorer
from streamdrift.detection.breaks.segments.panel import Segments
from streamdrift.detection.breaks.steps import REACH
from streamdrift.panes.ticks import Ticks
from streamdrift.schema import Schema

# Of a silence, so many ticks are looked at: two weeks of minutes.
_MOST_EMPTY = 20_160
# After two weeks no recent day is left to go by. A reference is given half of that.
_STALE = 14 * DAY
# Bounds the state of a source that keeps failing.
_MOST_EXCUSES = 100
# Partitions find a new time one after the other, over about so many panes.
_TURNING_PANES = 3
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


def prepare(
    schema: Schema, design: Design, timezone: str, ticks: Ticks, pages: Iterable[Ticks], left_out: list[tuple[int, int]]
) -> Prepared:
    """Learn from a reference's `ticks`, whose sums and sketches come in `pages`, in order.

    No records are missed in the ranges of ticks that were `left_out`.
    """
    stream = Stream(schema, design, timezone, Demands(np.inf, 0, np.zeros(len(design.probes), np.bool_)), None)
    for stretch in left_out:
        stream.excuse(*stretch)
    # The last tick is cut short, and a stream that follows on has the rest of it.
    first, end = int(ticks.index[0]), int(ticks.index[ticks.vouched(_VOUCHING)[1]])
    if _SHORTEST + READY_TICKS <= end - first < EPOCH + READY_TICKS:
        # Ready on a few ticks is better than blind, and thresholds are high on so short a past.
        stream.begin(first, 0).scorer.hasten(EPOCH + READY_TICKS - (end - first))
    for page in pages:
        following = ticks.index[ticks.index > page.index[-1]]
        until = int(following.min(initial=end))
        for _ in stream.take(page.between(-(2**63), until), until, 0, {}):
            raise AssertionError("a detector that only learns has found a fault")
    if stream.detector is None:
        return Prepared(design)
    stream.detector.learn_all()
    return Prepared(design, stream.detector.state())


class Stream:
    """Feeds a `detector` every tick, empty ones too. There is none before the first record.

    `began` is the tick at which a move of weeks last ended. `expected` is set during an expected period.

    With no past to go on from, it watches for `warm_up` ticks before it judges. If its time comes to the end of the
    `prepared` past meanwhile, as when it began under a wrong clock, it goes on from that.
    """

    def __init__(
        self,
        schema: Schema,
        design: Design,
        timezone: str,
        demands: Demands,
        settle_ticks: int | None,
        warm_up: int = REACH,
        prepared: Prepared | None = None,
    ) -> None:
        self._making = schema, design, timezone, demands
        self._design, self._settle_ticks, span = design, settle_ticks, design.ticker.span
        self.stale_ticks = max(_STALE // span.size, REACH) if span.timed else 2**62
        self.warm_up, self._prepared = warm_up, prepared if prepared and prepared.ready and span.timed else None
        self.detector: Detector | None = None
        self._filled = self.began = 0
        self.expected = False
        # Ranges of ticks whose records may have been missed for reasons that are not the stream's.
        self._excused: list[tuple[int, int]] = []
        # The detector as it was before time moved by weeks, for as long as that may prove to be a wrong clock.
        self._former: State | None = None
        # The longest run of empty ticks of late, which is where a wrong clock would have jumped.
        self._longest_gap: tuple[int, int] | None = None

    def _new(self, origin: int, row: int) -> Detector:
        schema, design, timezone, demands = self._making
        scorer = Scorer(*self._making, origin, row)
        segments = Segments(schema, design, timezone, scorer, demands) if design.ticker.segmented else None
        return Detector(design, scorer, self._settle_ticks, segments)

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
        self.detector.count_from(row)
        self._filled, self.detector.junction = first, first + 1
        self.excuse(recent.end, first + 1)
        if first - recent.end > REACH:
            self.detector.scorer.skip(first)

    def excuse(self, first: int, end: int) -> None:
        """The volume of these ticks says nothing."""
        add_range(self._excused, first, end)

    def rewind(self, tick: int, row: int) -> Iterator[Change]:
        """Go on within an earlier tick, before which there were `row` records."""
        assert self.detector is not None
        end, gap, self._longest_gap = self.detector.scorer.recent.end, self._longest_gap, None
        if tick >= end:
            # Only a silence too long to be looked at is taken back.
            return
        if end - tick > self.stale_ticks:
            self._excused = []
            self._keep_former(tick)
            yield from self._begin_again(tick, row)
            return
        if self.detector.scorer.ready or not self._take_up(tick, row):
            self.detector.rewind(tick, row)
        self._filled = tick
        self.excuse(tick, tick + self._design.ticker.per_pane * _TURNING_PANES)
        # Ticks that have had their records once may now get only a part, as from a backfill.
        self.excuse(max(tick, gap[1]) if gap and gap[0] <= tick else tick, end + self._design.ticker.per_pane)

    def take(self, ticks: Ticks, end: int, row: int, anchors: Mapping[int, int]) -> Iterator[Change]:
        """All ticks below `end` are complete, and `ticks` are the new ones that hold records.

        `row` counts the records before them. `anchors` give the count at the end of some ticks, which is higher than
        the ticks' own if records came too late for their tick, and in time for their pane.
        """
        reach = min(_MOST_EMPTY, self.stale_ticks)
        self._note_gaps(ticks.index)
        before = np.concatenate([[self._filled], ticks.index])[:-1]
        cuts = ticks.index - before > reach
        if self._prepared:
            cuts |= (before < self._prepared.end) & (ticks.index >= self._prepared.end)
        runs = np.flatnonzero(cuts).tolist()
        for start, stop in zip([0, *runs], [*runs, len(ticks)], strict=True):
            if start < stop:
                yield from self._reach(int(ticks.index[start]), row)
                self._filled = int(ticks.index[stop - 1])
            if self.detector is not None:
                following = int(ticks.index[stop]) if stop < len(ticks) else end
                if following - self._filled > self.stale_ticks and self._silence() < REACH:
                    yield from self._feed(ticks, self._filled + 1, anchors)
                    self._keep_former(following)
                # Weeks of silence are nothing to warm up on.
                if following - self._filled <= self.stale_ticks or self.detector.scorer.ready:
                    yield from self._feed(ticks, min(following, end, self._filled + reach), anchors)
                row = int(self.detector.scorer.recent.rows[-1])
        if self.detector and self._filled - self.detector.scorer.origin > self.stale_ticks and self._silence() < REACH:
            self._former = None

    def _silence(self) -> int:
        """How far the detector has been fed since the last tick with records."""
        assert self.detector is not None
        return self.detector.scorer.recent.end - self._filled

    def _note_gaps(self, filled: NDArray[np.int64]) -> None:
        if self.detector is None or not len(filled):
            return
        edges = np.concatenate([[self._filled], filled])
        for place in np.flatnonzero(np.diff(edges) > self._design.ticker.per_pane * _TURNING_PANES).tolist():
            (first, end), known = edges[place : place + 2].tolist(), self._longest_gap
            if not known or end - first >= known[1] - known[0] or end - known[1] > self.stale_ticks:
                self._longest_gap = first, end

    def _keep_former(self, destination: int) -> None:
        assert self.detector is not None
        if self.detector.scorer.ready and not self._near(self._former, destination):
            self._former = self.detector.state()

    def _near(self, past: State | None, tick: int) -> bool:
        return past is not None and abs(tick - Prepared(self._design, past).end) < self.stale_ticks

    def _begin_again(self, tick: int, row: int) -> Iterator[Change]:
        """Weeks away from the last records. If time once left off about here, the detector goes on as it then was."""
        assert self.detector is not None
        yield from (Change(tick - 1, own[0], [], "settled", key) for key, own in self.detector.breaks().items())
        self.began = tick
        former, known = self._former, self.detector
        if former is None or not self._near(former, tick):
            if not self._take_up(tick, row):
                self.begin(tick, row).inherit(known.state())
            return
        self.detector, self._former, self._filled = self._new(0, 0), None, tick
        self.detector.restore(former)
        # Their breaks were closed when time moved.
        for key in self.detector.breaks():
            self.detector.drop(key)
        for fault in list(self.detector.faults):
            self.detector.end(fault, None)
        self.detector.rewind(tick, row)
        self.excuse(tick, tick + self._design.ticker.per_pane * _TURNING_PANES)

    def _take_up(self, tick: int, row: int) -> bool:
        """Go on from the prepared past, if this tick follows it."""
        if not self._prepared or not self._prepared.past:
            return False
        if follows := 0 <= tick - self._prepared.end <= self.stale_ticks // 2:
            self.resume(self._prepared.past, tick, row)
        return follows

    def _reach(self, tick: int, row: int) -> Iterator[Change]:
        """Get ready for records in this tick, however long the silence before it was."""
        if self.detector is not None and tick - self._filled > self.stale_ticks:
            yield from self._begin_again(tick, int(self.detector.scorer.recent.rows[-1]))
        elif self.detector is None:
            self.begin(tick, row)
        else:
            early = self._prepared and self._filled < self._prepared.end and not self.detector.scorer.ready
            if not (early and self._take_up(tick, row)) and tick - self._filled > _MOST_EMPTY:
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
        rows = rows + np.maximum.accumulate(behind.clip(0))
        yield from self.detector.take(ticks, rows, whole, expected=self.expected)

    def state(self) -> State:
        return {
            "detector": self.detector and self.detector.state(),
            "filled": self._filled,
            "excused": self._excused[:],
            "former": self._former,
            "longest_gap": self._longest_gap,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._filled, self._excused = state["filled"], [(first, end) for first, end in state["excused"]]
        self._former, self._longest_gap = state["former"], state["longest_gap"] and tuple(state["longest_gap"])
        self.detector = state["detector"] and self._new(0, 0)
        if self.detector:
            self.detector.restore(state["detector"])
