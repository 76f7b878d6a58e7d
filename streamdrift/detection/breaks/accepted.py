"""Telling a new fault from one that has been accepted, in the same column, before the band has learnt its level."""

from collections.abc import Sequence

import numpy as np

from streamdrift.detection.breaks.faults import GROSS, Fault
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.scorer import LOSS, SURGE, Crossings
from streamdrift.detection.breaks.settled import RELATIVE
from streamdrift.detection.breaks.steps import ABOVE, BELOW, LOW, TINY, WINDOWS, divergence

_GAPS = (Measure.MISSING, Measure.INVALID)


def beyond_accepted(
    design: Design, recent: Recent, crossings: Crossings, held: Sequence[tuple[Fault, list[int]]]
) -> Crossings:
    """Each accepted fault comes with the subjects that it holds.

    A step in one of those is held against all that the fault has shown so far, and must be gross even so: a few ticks
    say little of how the new level varies. Its edge is then that level, to which it can recover.
    """
    steps = crossings.steps
    edges, kept = steps.edge.copy(), np.ones(len(steps.probe), np.bool_)
    for fault, subjects in held:
        # These hold values against the recent ones, which are not the accepted ones yet.
        kept &= ~(np.isin(design.subject_of[steps.probe], subjects) & np.isin(design.measures[steps.probe], RELATIVE))
        known = {design.probes[each].signal for each in fault.signals}
        for at in np.flatnonzero(np.isin(design.subject_of[steps.probe], subjects) & kept).tolist():
            probe, sign = steps.probe[at : at + 1], 1 if steps.side[at] else -1
            if sign > 0 and design.measures[probe[0]] in _GAPS and design.probes[probe[0]].signal not in known:
                continue
            edge = _furthest(design, recent, fault, int(probe[0]), sign, int(steps.look[at]), int(steps.window[at]))
            seen, edges[at] = steps.seen[at : at + 1], sign * max(sign * edge, sign * edges[at])
            now, before = (divergence(design, probe, seen, each[at : at + 1])[0] for each in (edges, steps.edge))
            kept[at] = sign * (seen[0] - edges[at]) > 0 and crossings.strength[at] ** 2 * now >= GROSS**2 * before
            if design.counts[probe[0]]:
                kept[at] = edges[at] > 0 and (seen[0] * LOSS <= edges[at] or seen[0] >= edges[at] * SURGE)
    return crossings._replace(steps=steps._replace(edge=edges)).take(kept)


def _furthest(design: Design, recent: Recent, fault: Fault, probe: int, sign: int, look: int, window: int) -> float:
    """How far the fault would take this window, by its ticks so far. With none, the window itself is the fault's."""
    start, places = look + 1 - int(WINDOWS[window]), [ABOVE, BELOW, LOW + (sign > 0)]
    # The fault's first tick, and the one before the window, may each be partly of either.
    shown = recent.terms[recent.at(fault.onset + 1, start - 1), :, probe][:, places]
    above, below, band = shown[shown[:, 1] > 0].T
    _, records, usual = recent.terms[recent.at(start, look + 1), :, probe][:, places].sum(axis=0).tolist()
    if not len(below):
        return float(usual / records if design.counts[probe] and _elsewhere(fault, probe, sign) else sign / TINY)
    if design.counts[probe]:
        return float((above.sum() + 1) / (band.sum() + 1) * usual / records)
    # It may keep the season of the column, as a change of unit does, or have none, as a default does.
    levels = [*(above / below), *((above - band) / below + usual / records)]
    levels += [each.levels[0] for each in fault.symptoms if each.probe == probe]
    return float(sign * max(sign * np.array(levels)))


def _elsewhere(fault: Fault, probe: int, sign: int) -> bool:
    """Whether the fault has not moved the probe this way."""
    return all((each.probe, each.side) != (probe, int(sign > 0)) for each in fault.symptoms)
