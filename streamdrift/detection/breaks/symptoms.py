"""One probe of a fault: where its step began, and when it has come back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.probes import JEFFREYS, Design
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.steps import ABOVE, BELOW, HIGH, LONGEST, LOW, TINY, divergence

# The CUSUM's threshold: odds of 200 to 1 that the records are sound again. A fault in 30% of them is missed as rarely
# by 15 records, since 0.7 ** 15 is 1 / 210.
_RECOVERY, _SOUND_RECORDS = float(np.log(200)), 15
# Records are not independent, so those odds must also have held for as many ticks as it took to see the fault, within
# these bounds. Measured.
_LEAST_QUIET, _MOST_QUIET = 3, 8
# A symptom adds up the sums above and below, and those expected at the band's edge on its own side and on the other.
NEAR, _FAR = 2, 3


@dataclass
class Symptom:
    """A probe that crossed on `side`, in a `window` of so many ticks at the least.

    `shift` is how far the band had followed the stream before the step. `faulty` has the sums of the ticks that showed
    the fault, which were `faulty_ticks`, and `quiet` of those since the last that did.
    """

    probe: int
    side: int
    shift: float
    window: int
    strength: float
    faulty: list[float]
    faulty_ticks: int = 0
    quiet: list[float] = field(default_factory=lambda: [0.0] * 4)
    quiet_ticks: int = 0
    quiet_since: int = 0
    over: bool = False

    @property
    def levels(self) -> tuple[float, float]:
        """The ratio during the fault, and at the band's edge."""
        return self.faulty[ABOVE] / self.faulty[BELOW], self.faulty[NEAR] / self.faulty[BELOW]

    def sums(self, design: Design, terms: NDArray[np.float64]) -> NDArray[np.float64]:
        """(4, ticks), from the `terms` of some ticks."""
        sums: NDArray[np.float64] = terms[:, [ABOVE, BELOW, LOW + self.side, HIGH - self.side], self.probe].T
        sums[NEAR] += self.shift * sums[NEAR if design.counts[self.probe] else BELOW]
        return sums

    def state(self) -> list[Any]:
        found = [self.probe, self.side, self.shift, self.window, self.strength]
        sums = [list(self.faulty), self.faulty_ticks, list(self.quiet)]
        return [*found, *sums, self.quiet_ticks, self.quiet_since, self.over]


def locate(
    design: Design, recent: Recent, probe: int, side: int, edge: float, window: int, tick: int, clear_from: int
) -> tuple[int, Symptom]:
    """The likeliest onset (Hinkley 1970) of the step beyond `edge` that a window ending with `tick` shows."""
    # It is sought in the window, its shorter context, and a partly faulty tick for each.
    terms = recent.terms[recent.at(max(tick + 1 - min(2 * window + 2, LONGEST), clear_from), tick + 1)]
    below, usual = terms[-window:, [BELOW, LOW + side], probe].sum(axis=0).tolist()
    shift = (edge * below / usual - 1 if usual >= 1 else 0.0) if design.counts[probe] else edge - usual / below
    symptom = Symptom(probe, side, shift, window, 0.0, [])
    # Column i adds up the last i + 1 ticks.
    sums = np.cumsum(symptom.sums(design, terms[::-1]), axis=1)
    seen, expected = sums[[ABOVE, NEAR]] / np.maximum(sums[BELOW], TINY)
    deviances = sums[BELOW] * divergence(design, np.full(len(seen), probe), seen, expected)
    best = int(np.argmax(deviances * ((seen > expected) == side) + (sums[BELOW] > 0)))
    symptom.faulty = sums[:, best].tolist()
    symptom.faulty_ticks = int(np.count_nonzero(terms[len(terms) - best - 1 :, BELOW, probe]))
    return tick - best, symptom


def update_cusums(design: Design, symptoms: list[Symptom], terms: NDArray[np.float64], tick: int) -> None:
    """Take one more tick into Page's CUSUM (1954) of the odds that each probe is usual again, and not as in its fault.

    `terms` are (1, 4, probes), and hold records for each of the `symptoms`.
    """
    probes, sides = np.array([(each.probe, each.side) for each in symptoms]).T
    counts, now = design.counts[probes], np.hstack([each.sums(design, terms) for each in symptoms])
    faulty, quiet = np.array([each.faulty for each in symptoms]).T, np.array([each.quiet for each in symptoms]).T + now
    # The prior keeps a share that was always faulty, or traffic that was wholly lost, from being certain.
    prior = JEFFREYS * design.shares[probes]
    level = (faulty[ABOVE] + prior) / (faulty[BELOW] + 2 * prior)
    factor = (faulty[ABOVE] + JEFFREYS) / (faulty[_FAR] + JEFFREYS)

    def odds_of(sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """The log likelihood ratio, which is half the difference of two deviances."""
        seen, usual, far = sums[[ABOVE, NEAR, _FAR]] / sums[BELOW]
        broken = divergence(design, probes, seen, np.where(counts, factor * far, level))
        odds: NDArray[np.float64] = sums[BELOW] / 2 * (broken - divergence(design, probes, seen, usual))
        return odds

    # Shewhart's limit beside the CUSUM (Lucas 1982): one tick that plainly shows the fault outweighs those before it.
    odds = np.where(odds_of(now) > -_RECOVERY, odds_of(quiet), -np.inf)
    # Where the usual value has itself come round to the fault's, nothing is left to see.
    odds[((level > quiet[NEAR] / quiet[BELOW]) != sides) & ~counts] = np.inf
    for place, each in enumerate(symptoms):
        if odds[place] > 0:
            each.quiet_since = each.quiet_since if each.quiet_ticks else tick
            each.quiet, each.quiet_ticks = quiet[:, place].tolist(), each.quiet_ticks + 1
        else:
            each.faulty_ticks += 1
            each.faulty, each.quiet, each.quiet_ticks = (faulty + quiet)[:, place].tolist(), [0.0] * 4, 0
        records = each.quiet[ABOVE if counts[place] else BELOW]
        sure = bool(odds[place] >= _RECOVERY) and records >= _SOUND_RECORDS
        patience = min(max(each.window, _LEAST_QUIET), _MOST_QUIET)
        each.over = each.quiet_ticks >= (patience if sure else LONGEST)
