"""Telling a new fault from one that has been accepted, in the same column, before the band has learnt its level."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.scorer import LOSS, SURGE, Crossings
from streamdrift.detection.breaks.settled import RELATIVE
from streamdrift.detection.breaks.steps import ABOVE, BELOW, LOW, TINY, WINDOWS, Steps, divergence

_GAPS = (Measure.MISSING, Measure.INVALID)


def beyond_accepted(
    design: Design, recent: Recent, crossings: Crossings, held: Sequence[tuple[Fault, list[int]]]
) -> Crossings:
    """Each accepted fault comes with the subjects that it holds.

    A step in one of those must cross its threshold from beyond all that the fault has shown so far. Its edge is then
    that level, to which it can recover.
    """
    steps = crossings.steps
    edges, kept = steps.edge.copy(), np.ones(len(steps.probe), np.bool_)
    for fault, subjects in held:
        own = design.probes_of(subjects)[steps.probe]
        # These hold values against the recent ones, which are not the accepted ones yet.
        kept &= ~(own & np.isin(design.measures[steps.probe], RELATIVE))
        known = {design.probes[each].signal for each in fault.signals}
        for at in np.flatnonzero(own & kept).tolist():
            probe, sign, step = int(steps.probe[at]), 1 if steps.side[at] else -1, steps.take(slice(at, at + 1))
            if sign > 0 and design.measures[probe] in _GAPS and design.probes[probe].signal not in known:
                continue
            shown = _traffic if design.counts[probe] else _values
            edge, bound = (sign * max(sign * each, sign * edges[at]) for each in shown(recent, fault, step, sign))
            now, before = (
                divergence(design, step.probe, step.seen, each)[0] for each in (np.array([bound]), step.edge)
            )
            edges[at], kept[at] = (
                edge,
                sign * (step.seen[0] - bound) > 0 and crossings.strength[at] ** 2 * now >= before,
            )
    return crossings._replace(steps=steps._replace(edge=edges)).take(kept)


def _parts(recent: Recent, fault: Fault, step: Steps, sign: int) -> tuple[slice, NDArray[np.float64], float]:
    """The fault's ticks before a step's window, their terms above, below and at the band's edge, and the window's edge.

    The tick just before the window may already be partly of the next fault.
    """
    end, probe, places = int(step.look[0]) + 1, step.probe[0], [ABOVE, BELOW, LOW + (sign > 0)]
    start = end - int(WINDOWS[step.window[0]])
    ticks = recent.at(fault.onset, start - 1)
    _, records, usual = recent.terms[recent.at(start, end), :, probe][:, places].sum(axis=0).tolist()
    terms = recent.terms[ticks, :, probe][:, places]
    return ticks, terms[terms[:, 1] > 0].T, usual / records


def _values(recent: Recent, fault: Fault, step: Steps, sign: int) -> tuple[float, float]:
    """How far the fault could take the window, and the same with an allowance for what its ticks have not shown."""
    ticks, (above, below, band), usual = _parts(recent, fault, step, sign)
    sums = recent.sums[ticks, :, step.probe[0]]
    levels = sums[sums[:, 1] > 0, 0] / sums[sums[:, 1] > 0, 1]
    # A segment's ticks have only terms.
    levels = levels if len(levels) >= len(below) else above / below
    # The first tick may be only partly faulty. Until the others outlast the window, it is the fault's own.
    if len(whole := levels[1:]) < WINDOWS[step.window[0]]:
        return sign / TINY, sign / TINY
    # It may keep the season of the column, as a change of unit does, or have none, as a default does.
    furthest = sign * float(np.max(sign * np.concatenate([levels, (above - band) / below + usual])))
    return furthest, furthest + sign * float(np.ptp(whole) + abs(furthest - usual) / (len(whole) + 1))


def _traffic(recent: Recent, fault: Fault, step: Steps, sign: int) -> tuple[float, float]:
    """The usual volume at the fault's rate, and the point from which a change in that would be a break."""
    _, (above, _, band), usual = _parts(recent, fault, step, sign)
    if len(above) < 2:
        moved = any((each.probe, each.side) == (step.probe[0], sign > 0) for each in fault.symptoms)
        return (sign / TINY, sign / TINY) if moved else (usual, usual)
    edge = float((above[1:].sum() + 1) / (band[1:].sum() + 1) * usual)
    return edge, edge * SURGE if sign > 0 else edge / LOSS
