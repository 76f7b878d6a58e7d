"""What is known of one signal of a break at the look at which it joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamdrift.detection.breaks.gathering import Evidence
from streamdrift.detection.breaks.probes import Design, Probe
from streamdrift.detection.breaks.scorer import Scorer
from streamdrift.detection.breaks.steps import LONGEST
from streamdrift.detection.breaks.values import Values
from streamdrift.encoders import Encoder
from streamdrift.incidents.ledger import Place
from streamdrift.panes.layout import Layout
from streamdrift.schema import Field, Frame, Schema

_MOST_RECORDS = 5000


@dataclass(frozen=True)
class Scene:
    """The look is at the end of `tick`, and `onset` is where the first tick of the `evidence` begins."""

    schema: Schema
    layout: Layout
    encoders: Sequence[Encoder]
    design: Design
    scorer: Scorer
    tick: int
    evidence: Evidence
    onset: Place
    timezone: str

    @property
    def probe(self) -> Probe:
        return self.design.probes[self.evidence.probe]

    @property
    def field(self) -> Field | None:
        return self.schema.field(self.probe.signal.column) if self.probe.signal.column is not None else None

    @property
    def ticks(self) -> tuple[int, int]:
        return self.evidence.onset, self.tick + 1

    @property
    def earlier(self) -> tuple[int, int]:
        """The sound ticks before those, without the last, in which the fault may have begun."""
        end, clear_from = self.evidence.onset - 1, int(self.scorer.clear_from[self.evidence.probe])
        return max(end - LONGEST, clear_from + 1, self.scorer.recent.start), end

    @cached_property
    def now(self) -> Values:
        return Values.of(self.scorer.recent.sketch(*self.ticks), self.schema, self.design)

    @cached_property
    def before(self) -> Values:
        return Values.of(self.scorer.recent.sketch(*self.earlier), self.schema, self.design)

    @cached_property
    def frames(self) -> tuple[Frame, Frame]:
        """The records of `before` and `now`, each as often as it came, or in proportion if that is very often."""
        sketches = self.before.sketch, self.now.sketch
        copies = (
            np.ceil(each.copies * min(_MOST_RECORDS / max(each.copies.sum(), 1), 1)).astype(np.intp)
            for each in sketches
        )
        before, now = (
            each.frame.take(np.repeat(np.arange(len(each)), n)) for each, n in zip(sketches, copies, strict=True)
        )
        return before, now

    @property
    def records(self) -> int:
        """Since the onset."""
        first, end = map(self.scorer.recent.row_before, self.ticks)
        return end - first

    def sums(self, ticks: tuple[int, int], probe: int) -> list[float]:
        """Above and below the line."""
        totals: list[float] = self.scorer.recent.sums[self.scorer.recent.at(*ticks), :, probe].sum(axis=0).tolist()
        return totals
