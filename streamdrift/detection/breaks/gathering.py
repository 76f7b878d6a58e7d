"""Giving each step that has crossed its threshold to a fault, so that one fault is one break."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from streamdrift.detection.breaks.accepted import beyond_accepted
from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.scorer import Crossings, Stage
from streamdrift.detection.breaks.steps import LONGEST, TINY, WINDOWS
from streamdrift.detection.breaks.symptoms import Symptom, locate

# A rise in these is never the end of a fault, and so is news even in a column that is already broken.
_NEWS = (Measure.MISSING, Measure.INVALID, Measure.NEW, Measure.OUTSIDE, Measure.FAR)


class Evidence(NamedTuple):
    """Through `probe` a signal has joined a fault: since tick `onset` it is at `seen`, beyond the band's `edge`."""

    probe: int
    onset: int
    window: int
    seen: float
    edge: float
    strength: float
    pvalue: float

    def effect(self, design: Design) -> float:
        """The change in a share, the part of the traffic lost or extra, or the KS distance of two normal laws."""
        if design.counts[self.probe]:
            return 1 - min(self.seen, self.edge) / max(self.seen, self.edge, TINY)
        gap = abs(self.seen - self.edge)
        return min(gap, 1) if design.shares[self.probe] else math.erf(gap / math.sqrt(8))


def held_by(design: Design, fault: Fault, faults: Collection[Fault]) -> list[int]:
    """The subjects that a fault keeps out of the past: its own, and those that echo its columns."""
    if all(design.subjects[subject].column is None for subject in fault.subjects):
        return fault.subjects
    owned = {subject for other in (fault, *faults) for subject in other.subjects}
    return [*fault.subjects, *(echo for echo in design.echoes if echo not in owned)]


def gather(
    design: Design,
    scorer: Stage,
    crossings: Crossings,
    faults: list[Fault],
    opened: Callable[[int, Symptom], Fault],
) -> dict[int, list[Evidence]]:
    """The signals that the `crossings` of one look add to each fault, by its era.

    A step belongs to the fault that holds its subject, or else to one that began when it did. Failing both, `opened`
    makes a fault from its onset and first symptom. A fault that is accepted holds none for this purpose.
    """
    if accepted := [(each, held_by(design, each, faults)) for each in faults if each.accepted is not None]:
        crossings = beyond_accepted(design, scorer.recent, crossings, accepted)
    steps, recent, faults, joined = crossings.steps, scorer.recent, list(faults), dict[int, list[Evidence]]()
    subjects, lengths, sides = design.subject_of[steps.probe], WINDOWS[steps.window], steps.side
    tests = 2 * steps.probe + sides
    # Columns first, so that what merely follows from them finds their fault. Of a probe's windows, the strongest.
    order = np.lexsort((-crossings.strength, design.probes_of(design.echoes)[steps.probe]))
    for at in order[np.sort(np.unique(tests[order], return_index=True)[1])].tolist():
        probe, side, subject, tick = (int(each[at]) for each in (steps.probe, sides, subjects, steps.look))
        strength, beyond = float(crossings.strength[at]), float(crossings.beyond[tests == tests[at]].max())
        holding = [each for each in faults if each.accepted is None]
        fault = next((each for each in holding if subject in each.subjects), None)
        if fault and (known := [each for each in fault.symptoms if (each.probe, each.side) == (probe, side)]):
            known[0].strength, fault.beyond = max(known[0].strength, strength), max(fault.beyond, beyond)
            continue
        window, clear_from = int(lengths[at]), max(int(scorer.clear_from[probe]), scorer.expected[1])
        onset, symptom = locate(design, recent, probe, side, float(steps.edge[at]), window, tick, clear_from)
        symptom.strength, symptom.window = strength, int(lengths[tests == tests[at]].min())
        fault = fault or next((each for each in holding if subject in held_by(design, each, holding)), None)
        if fault and not fault.began_with(onset, symptom.window) and not (side and design.measures[probe] in _NEWS):
            # The end of a fault is a step too, and so is each turn that a broken column takes.
            continue
        fault = fault or next((each for each in faults if each.told and each.began_with(onset, symptom.window)), None)
        if fault is None:
            faults.append(fault := opened(onset, symptom))
        fault.add(design, symptom)
        fault.beyond = max(fault.beyond, beyond)
        if subject not in fault.subjects:
            fault.subjects.append(subject)
            # The tick before the onset may hold the first faulty records.
            recent.eras[recent.at(min(onset, fault.onset) - 1), held_by(design, fault, faults)] = fault.era
        elif design.measures[probe] == Measure.SURPRISE:
            # Any change of a column's values makes rare ones common, so that alone is no further signal.
            continue
        if design.probes[probe].signal not in {design.probes[each].signal for each in fault.signals}:
            fault.signals.append(probe)
            if fault.began_with(onset, symptom.window) and tick - fault.onset < LONGEST:
                onset = fault.onset
            evidence = Evidence(probe, onset, window, *symptom.levels, strength, float(crossings.pvalue[at]))
            joined.setdefault(fault.era, []).append(evidence)
    return joined
