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
    probes = [each.probe for each in symptoms]
    counts, shares = design.counts[probes].tolist(), design.shares[probes].tolist()
    taken, ratios = [], []
    for each, own, count, share in zip(symptoms, terms[0].T[probes].tolist(), counts, shares, strict=True):
        now, faulty = [own[ABOVE], own[BELOW], own[LOW + each.side], own[HIGH - each.side]], each.faulty
        now[NEAR] += each.shift * now[NEAR if count else BELOW]
        quiet = [before + new for before, new in zip(each.quiet, now, strict=True)]
        # The prior keeps a share that was always faulty, or traffic that was wholly lost, from being certain.
        # The level of traffic is a factor on its band.
        prior = JEFFREYS if count or share else 0
        level = (faulty[ABOVE] + prior) / (faulty[_FAR] + prior if count else faulty[BELOW] + 2 * prior)
        taken.append((now, quiet, level))
        for above, below, near, far in (now, quiet):
            ratios += [(above / below, level * (far / below) if count else level), (above / below, near / below)]
    deviances = divergence(design, np.repeat(probes, 4), *np.array(ratios).T).reshape(-1, 2, 2).tolist()
    for each, count, (now, quiet, level), pairs in zip(symptoms, counts, taken, deviances, strict=True):
        # A log likelihood ratio is half the difference of two deviances.
        of_now, odds = (sums[BELOW] / 2 * (own[0] - own[1]) for sums, own in zip((now, quiet), pairs, strict=True))
        # Shewhart's limit beside the CUSUM (Lucas 1982): one tick that plainly shows the fault outweighs those before.
        odds = odds if of_now > -_RECOVERY else -np.inf
        # Where the usual value has itself come round to the fault's, nothing is left to see.
        odds = np.inf if not count and (level > quiet[NEAR] / quiet[BELOW]) != each.side else odds
        if odds > 0:
            each.quiet_since = each.quiet_since if each.quiet_ticks else tick
            each.quiet, each.quiet_ticks = quiet, each.quiet_ticks + 1
        else:
            each.faulty = [before + new for before, new in zip(each.faulty, quiet, strict=True)]
            each.faulty_ticks, each.quiet, each.quiet_ticks = each.faulty_ticks + 1, [0.0] * 4, 0
        sure = odds >= _RECOVERY and each.quiet[ABOVE if count else BELOW] >= _SOUND_RECORDS
        patience = min(max(each.window, _LEAST_QUIET), _MOST_QUIET)
        each.over = each.quiet_ticks >= (patience if sure else LONGEST)
