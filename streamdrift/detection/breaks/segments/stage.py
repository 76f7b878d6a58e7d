"""One segment's last ticks in the form of a whole stream's, so that its faults are found and told in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.gathering import Evidence
from streamdrift.detection.breaks.known import Known
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.scorer import NOT_EXPECTED
from streamdrift.detection.breaks.segments.scorer import SegmentScorer
from streamdrift.detection.breaks.steps import REACH, TINY
from streamdrift.panes.ticks import Ticks
from streamdrift.schema import Schema


@dataclass
class SegmentStage:
    """It holds for the newest tick of the `scorer`. `recent` has only terms until the stage is `furnished`.

    `stream_rows` counts the records of all segments up to the end of each of the last ticks.
    """

    schema: Schema
    whole: Design
    scorer: SegmentScorer
    seat: int
    known: Known
    stream_rows: Sequence[int]

    @property
    def column(self) -> str:
        return self.scorer.column

    @property
    def value(self) -> str | None:
        return self.scorer.roster.values[self.seat]

    @property
    def expected(self) -> tuple[int, int]:
        """The ticks of such a period have no weight in a segment, and need no other care."""
        return NOT_EXPECTED

    @cached_property
    def design(self) -> Design:
        """With the length of a segment's tick and the size of its sketch."""
        ticker = self.whole.ticker
        own = replace(ticker, span=ticker.span * ticker.stride, most=dict(ticker.segmented)[self.column])
        return replace(self.whole, ticker=own)

    def stream_row_before(self, tick: int) -> int:
        return self.stream_rows[max(tick - self.scorer.end - 1, -len(self.stream_rows))]

    @cached_property
    def clear_from(self) -> NDArray[np.int64]:
        own: NDArray[np.int64] = self.scorer.clear_from[self.seat, self.whole.subject_of]
        return np.maximum(own, self.scorer.end - REACH - 1)

    @cached_property
    def recent(self) -> Recent:
        design, recent = self.whole, Recent(self.schema, self.whole, self.scorer.end - REACH, 0)
        sums, eras = np.zeros((REACH, 2, len(design.probes))), np.zeros((REACH, len(design.subjects)), np.int32)
        recent.add(sums, self.scorer.terms(self.seat, REACH), eras, np.zeros(REACH, np.int64))
        return recent

    def ticks(self, first: int) -> Ticks:
        scorer = self.scorer
        return scorer.cells.of_segment(first, scorer.end, lambda keys: scorer.roster.seats(keys) == self.seat)

    def furnished(self) -> "SegmentStage":
        """With the segment's sums, counts and sketch."""
        recent, ticks = self.recent, self.ticks(self.scorer.end - REACH)
        if len(ticks) and not recent.rows[-1]:
            values, measured = self.scorer.cells.measured(ticks)
            recent.add_values(values)
            recent.sums[ticks.index - recent.start] = measured.filled(self.known, 0, len(ticks))
            recent.rows[ticks.index - recent.start] = ticks.rows
            np.cumsum(recent.rows, out=recent.rows)
        return self

    def made_up(self, first: int) -> bool:
        """Whether other segments have gained the records that this one has lost since this tick."""
        return self.scorer.traffic.made_up(self.seat, first)

    def as_measured(self, evidence: Evidence) -> Evidence:
        """With a mean as it was, in place of its gap."""
        if self.whole.shares[evidence.probe] or self.whole.counts[evidence.probe]:
            return evidence
        above, below = self.furnished().recent.sums[self.recent.at(evidence.onset), :, evidence.probe].sum(axis=0)
        mean = float(above / max(below, TINY))
        return evidence._replace(seen=mean, edge=mean - evidence.seen + evidence.edge)
