"""One fault, from the step that shows it until it is over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.steps import ABOVE, BELOW, divergence
from streamdrift.detection.breaks.symptoms import NEAR, Symptom, weigh

# Of each subject's probes, those at least this strong beside the strongest hold the fault open.
_LEADING = 0.5
_MOST_SYMPTOMS = 4
# A step this many times its threshold is no tail of the ordinary.
_GROSS = 3.0
# A plateau lasts so many ticks, stays at half its height or more, and is a large effect in Cohen's sense.
_PLATEAU_TICKS, _LARGE = 8, 0.8
# In fewer records, a fault that touches only some of them would seem to come and go.
_TELLING_RECORDS = 8


@dataclass
class Fault:
    """It began at tick `onset`, and was seen in a window of `window` ticks. Its ticks belong to `era`.

    `signals` lists the probe through which each signal joined, and `beyond` is the most that any step was of the
    threshold from its bad days. One that is not `told` causes no events.
    """

    era: int
    onset: int
    window: int
    told: bool = True
    beyond: float = 0.0
    subjects: list[int] = field(default_factory=list)
    signals: list[int] = field(default_factory=list)
    symptoms: list[Symptom] = field(default_factory=list)

    def began_with(self, onset: int, window: int) -> bool:
        """A step that takes a long window to see is placed less exactly."""
        return abs(onset - self.onset) <= max(1, max(window, self.window) // 2)

    def add(self, design: Design, symptom: Symptom) -> None:
        """Each subject keeps its strongest few."""
        self.symptoms.append(symptom)
        own = [each for each in self.symptoms if design.subject_of[each.probe] == design.subject_of[symptom.probe]]
        if len(own) > _MOST_SYMPTOMS:
            self.symptoms.remove(min(own, key=lambda each: each.strength))

    def recovered(self, design: Design, terms: NDArray[np.float64], tick: int) -> bool:
        """Take one tick's `terms` (1, 4, probes). Every subject must be back, but for those that only echo others."""
        if moving := [each for each in self.symptoms if terms[0, BELOW, each.probe] > 0]:
            weigh(design, moving, terms, tick)
        by_subject: dict[int, list[Symptom]] = {}
        for each in self.symptoms:
            by_subject.setdefault(int(design.subject_of[each.probe]), []).append(each)
        for subject in (set(by_subject) - set(design.echoes)) or by_subject:
            strongest = max(each.strength for each in by_subject[subject])
            leading = [each for each in by_subject[subject] if each.strength >= _LEADING * strongest]
            # A probe with no records left, as when its column has gone missing, cannot say either way.
            speaking = [each for each in leading if terms[0, BELOW, each.probe] > 0 or each.over] or leading
            if not all(each.over for each in speaking):
                return False
        return True

    @property
    def sound_from(self) -> int:
        """Once it has recovered."""
        return max(each.quiet_since for each in self.symptoms if each.over)

    def was_a_bad_day(self, design: Design, recent: Recent) -> bool:
        """Whether, now that it has ended, it looks like the stream's own doing.

        Thresholds that learn only from what stayed below them cannot rise, and would page for every shower of a rainy
        season. So a break counts as a bad day if it passed its threshold only narrowly. A plateau or an outage never
        does: that is what a pipeline makes, and it must page each time.
        """
        strongest = max(self.symptoms, key=lambda each: each.strength)
        outage = design.counts[strongest.probe] and not strongest.faulty[ABOVE] and strongest.faulty_ticks > 1
        if self.beyond >= _GROSS or outage:
            return False
        ticks = recent.at(self.onset, strongest.quiet_since if strongest.over else None)
        sums, probe = strongest.sums(design, recent.terms[ticks]), np.array([strongest.probe])
        telling = sums[:, sums[BELOW] >= _TELLING_RECORDS]
        excess = (telling[ABOVE] - telling[NEAR]) / telling[BELOW] * (1 if strongest.side else -1)
        # Its first and last ticks may be partly sound, and two more make a shape.
        if len(excess) >= 4 and np.median(excess[1:-1]) < excess.max() / 2:
            return True
        seen, usual = np.array(strongest.levels)[:, None]
        squared = divergence(design, probe, seen, usual)[0] / (max(usual[0], 1e-9) if design.counts[probe[0]] else 1)
        return bool(strongest.faulty_ticks < _PLATEAU_TICKS or squared < _LARGE**2)

    def state(self) -> State:
        return {
            "found": [self.era, self.onset, self.window, self.told, self.beyond],
            "subjects": list(self.subjects),
            "signals": list(self.signals),
            "symptoms": [each.state() for each in self.symptoms],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Fault":
        era, onset, window, told, beyond = state["found"]
        symptoms = [Symptom(*each) for each in state["symptoms"]]
        return cls(era, onset, window, told, beyond, list(state["subjects"]), list(state["signals"]), symptoms)
