"""One fault, from the step that shows it until it is over."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.steps import ABOVE, BELOW, LONGEST, TINY, divergence
from streamdrift.detection.breaks.symptoms import Symptom, update_cusums

# Of each subject's probes, those at least this strong beside the strongest hold the fault open. Measured.
_LEADING = 0.5
# Bounds the work and the state of a fault in an encoder of many dimensions.
_MOST_SYMPTOMS = 4
# A step this many times its return level is no tail of the ordinary. Measured.
GROSS = 3.0
# A level shift, unlike a temporary change (Chen and Liu 1993), lasts so many ticks and is a large effect (Cohen 1988).
_LEVEL_SHIFT_TICKS, _LARGE_EFFECT = 8, 0.8
# The ages, in ticks, at which a fault's records have about doubled. Later the ticks before it are no longer held.
_REVIEWS = (2, 4, 8, 16, LONGEST)
# A new norm needs some ticks to be learnt from.
LEAST_SETTLE_TICKS = 14


def began_together(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Each is an onset and a window. A step that takes a long window to see is placed less exactly."""
    return abs(one[0] - other[0]) <= max(1, max(one[1], other[1]) // 2)


@dataclass
class Fault:
    """It began at tick `onset`, and was seen in a window of `window` ticks. Its ticks belong to `era`.

    `signals` lists the probe through which each signal joined, and `beyond` is the most that any step was of the
    threshold from its bad days. One that is not `told` causes no events. `accepted` is the first tick after on-call
    took it for the new normal. It then runs its course, and what begins from that tick on is another fault.
    """

    era: int
    onset: int
    window: int
    told: bool = True
    beyond: float = 0.0
    subjects: list[int] = field(default_factory=list)
    signals: list[int] = field(default_factory=list)
    symptoms: list[Symptom] = field(default_factory=list)
    accepted: int | None = None
    # Whether the tick that it was last given showed it.
    showing: bool = field(default=False, compare=False)

    def began_with(self, onset: int, window: int) -> bool:
        in_time = self.accepted is None or onset < self.accepted
        return in_time and began_together((onset, window), (self.onset, self.window))

    def is_overlaid(self, faults: Iterable["Fault"]) -> bool:
        """Whether it is accepted, and hidden by a later fault in one of its subjects. It then cannot end."""
        later = (each for each in faults if abs(each.era) > abs(self.era)) if self.accepted is not None else ()
        return any(not set(self.subjects).isdisjoint(each.subjects) for each in later)

    def come_back(self, later: "Fault", tick: int, *, settled: bool) -> None:
        """A fault that may have hidden it has ended before this tick, so its level is learnt from here on."""
        if self.is_overlaid([later]):
            self.onset = tick - 1
            self.subjects = [each for each in self.subjects if not (settled and each in later.subjects)]

    def add(self, design: Design, symptom: Symptom) -> None:
        """Each subject keeps its strongest few."""
        self.symptoms.append(symptom)
        own = [each for each in self.symptoms if design.subject_of[each.probe] == design.subject_of[symptom.probe]]
        if len(own) > _MOST_SYMPTOMS:
            self.symptoms.remove(min(own, key=lambda each: each.strength))

    def recovered(self, design: Design, terms: NDArray[np.float64], tick: int, settle: int) -> bool:
        """Take one tick's `terms` (1, 4, probes). Every leading symptom must be over.

        One that is accepted may show only at some hours. It must stay away for a day, half of its time to `settle`.
        """
        if moving := [each for each in self.symptoms if terms[0, BELOW, each.probe] > 0]:
            update_cusums(design, moving, terms, tick)
        leading = self.leading(design)
        self.showing = any(not each.quiet_ticks and terms[0, BELOW, each.probe] > 0 for each in leading)
        lasting = (each.quiet_ticks >= LONGEST and tick + 1 - each.quiet_since >= settle // 2 for each in leading)
        return all(each.over for each in leading) and (self.accepted is None or all(lasting))

    def leading(self, design: Design) -> list[Symptom]:
        """The strongest symptoms of each subject, but for the subjects that only echo others."""
        by_subject: dict[int, list[Symptom]] = {}
        for each in self.symptoms:
            by_subject.setdefault(int(design.subject_of[each.probe]), []).append(each)
        leading = []
        for subject in sorted((set(by_subject) - set(design.echoes)) or by_subject):
            strongest = max(each.strength for each in by_subject[subject])
            leading += [each for each in by_subject[subject] if each.strength >= _LEADING * strongest]
        return leading

    def reviewed(self, tick: int) -> bool:
        """Whether it is time for another look at where it lies."""
        return self.told and tick + 1 - self.onset in _REVIEWS

    def move(self, ticks: int) -> None:
        """Time has jumped by so many, and the fault keeps its age."""
        self.onset += ticks
        self.accepted = None if self.accepted is None else self.accepted + ticks
        for symptom in self.symptoms:
            symptom.quiet_since += ticks

    @property
    def sound_from(self) -> int:
        """Once it has recovered."""
        return max(each.quiet_since for each in self.symptoms if each.over)

    def was_a_bad_day(self, design: Design, *, of_a_segment: bool = False) -> bool:
        """Whether, now that it has ended, it looks like the stream's own doing.

        Peaks that are censored at the threshold can never raise it, and every shower of a rainy season would page. So
        a break counts as a bad day if it passed its threshold only narrowly. A level shift or an outage never does:
        that is what a pipeline makes, and it must page each time. Among many segments, though, level shifts are
        routine: some sensor is always out for a day.
        """
        strongest = max(self.symptoms, key=lambda each: each.strength)
        outage = design.counts[strongest.probe] and not strongest.faulty[ABOVE] and strongest.faulty_ticks > 1
        if self.beyond >= GROSS or outage:
            return False
        if of_a_segment:
            return True
        probe, (seen, usual) = np.array([strongest.probe]), np.array(strongest.levels)[:, None]
        squared = divergence(design, probe, seen, usual)[0] / (max(usual[0], TINY) if design.counts[probe[0]] else 1)
        return bool(strongest.faulty_ticks < _LEVEL_SHIFT_TICKS or squared < _LARGE_EFFECT**2)

    def state(self) -> State:
        return {
            "found": [self.era, self.onset, self.window, self.told, self.beyond],
            "subjects": list(self.subjects),
            "signals": list(self.signals),
            "symptoms": [each.state() for each in self.symptoms],
            "accepted": self.accepted,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Fault":
        era, onset, window, told, beyond = state["found"]
        symptoms = [Symptom(*each) for each in state["symptoms"]]
        subjects, signals = list(state["subjects"]), list(state["signals"])
        return cls(era, onset, window, told, beyond, subjects, signals, symptoms, state["accepted"])
