"""Faults that became the norm, remembered so that their end is no new break."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.steps import divergence

# These are measured against the recent values, which a settled fault changes. So they cannot tell that it has ended.
RELATIVE = (Measure.OUTSIDE, Measure.NEW, Measure.SURPRISE)


@dataclass(frozen=True)
class Settled:
    """A fault that settled at `tick`, and ended these `eras` of its `subjects`.

    It moved `probe` most, from `former` to `level`, and may have been `accepted`.
    """

    tick: int
    subjects: list[int]
    eras: list[int]
    probe: int
    former: float
    level: float
    accepted: bool

    @staticmethod
    def clearest(
        design: Design, subjects: list[int], before: NDArray[np.float64], after: NDArray[np.float64]
    ) -> tuple[int, float, float] | None:
        """The probe that differs most between the sums (2, probes) of two eras, and its ratio in each."""
        telling = design.probes_of(subjects) & ~np.isin(design.measures, RELATIVE)
        if not len(probes := np.flatnonzero(telling & (before[1] > 0) & (after[1] > 0))):
            return None
        former, level = (each[0, probes] / each[1, probes] for each in (before, after))
        apart = np.minimum(divergence(design, probes, level, former), divergence(design, probes, former, level))
        best = int(apart.argmax())
        return int(probes[best]), float(former[best]), float(level[best])

    def undone(self, design: Design, terms: NDArray[np.float64]) -> bool:
        """Whether a window with these `terms` (4, probes) is back where the stream was before the fault."""
        above, below, low, high = terms[:, self.probe].tolist()
        if not below:
            return False
        if design.counts[self.probe]:
            return bool(above > high if self.former > self.level else 0 < above < low)
        return bool(abs(above / below - self.former) < abs(self.level - self.former) / 2)

    def state(self) -> list[Any]:
        return [self.tick, self.subjects, self.eras, self.probe, self.former, self.level, self.accepted]
