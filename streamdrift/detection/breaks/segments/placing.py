"""Whether a fault of the whole stream lies in one segment.

The segment that has moved most is the candidate. The records of all others then test "they are as usual" against "they
have moved too", sequentially (Wald 1945), so a fault that begins while one segment is alone waits for the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.measures import NEAR_TICKS
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.segments.detector import SegmentDetector
from streamdrift.detection.breaks.segments.mix import BETWEEN_RECORDS
from streamdrift.detection.breaks.segments.traffic import DAILY, SEEN, WEEKLY
from streamdrift.detection.breaks.steps import LONGEST, TINY, WINDOWS, divergence

# The log of odds of 20 to 1, at which the test stops.
DECISIVE = float(np.log(20))
# The chance that some segment stands out by sampling noise, given that the whole stream has a fault.
_CHANCE = 0.01
# No fault is taken to strike more than all but this part of the records, so that one sound record proves nothing.
_NEARLY = 0.05


class Moves(NamedTuple):
    """As (seats, probes) for some `probes`: the ratio `seen` in so many `records`, and what is `usual`.

    For the volume the ratio is the part that has come of the `records` that were due. `dispersion` is the factor on
    the variance of independent records.
    """

    probes: NDArray[np.intp]
    seen: NDArray[np.float64]
    usual: NDArray[np.float64]
    records: NDArray[np.float64]
    dispersion: NDArray[np.float64]

    def deviances(self, design: Design, expected: NDArray[np.float64]) -> NDArray[np.float64]:
        probes = np.broadcast_to(self.probes, self.seen.shape).ravel()
        units = divergence(design, probes, self.seen.ravel(), expected.ravel()).reshape(self.seen.shape)
        return units * self.records / self.dispersion

    def odds(self, design: Design, seat: int, place: int, move: float) -> float:
        """The log odds that the segments but this one are as usual in a probe, and have not made this `move`."""
        own = Moves(self.probes[[place]], *(np.delete(each[:, [place]], seat, axis=0) for each in self[1:]))
        moved = own.usual + move
        if not design.shares[own.probes[0]]:
            moved = moved.clip(_NEARLY) if design.counts[own.probes[0]] else moved
        else:
            moved = moved.clip(np.minimum(own.usual, _NEARLY), np.maximum(own.usual, 1 - _NEARLY))
        return float((own.deviances(design, moved) - own.deviances(design, own.usual)).sum() / 2)


class Placing(NamedTuple):
    """The candidate is at `seat`, and has made this `move` in `probe`. `odds` are the log odds that it alone has the
    fault, if it `stands_out` at all. `steps` has its ratio and what is usual for each probe in which it does.
    """

    seat: int
    probe: int
    move: float
    z: float
    odds: float
    steps: dict[int, tuple[float, float]]

    @property
    def stands_out(self) -> bool:
        return bool(self.steps)

    @property
    def confined(self) -> bool:
        return self.stands_out and self.odds >= 0

    @property
    def spread(self) -> bool:
        return self.odds <= -DECISIVE

    @property
    def decided(self) -> bool:
        return self.spread or (self.stands_out and self.odds >= DECISIVE)


def moves(
    design: Design,
    detector: SegmentDetector,
    probes: NDArray[np.intp],
    first: int,
    onset: int,
    sums: NDArray[np.float64] | None = None,
) -> Moves:
    """From the tick `first` on, against the day before the `onset`. Other `sums` may stand in for an open tick."""
    scorer = detector.scorer
    if sums is None:
        sums = scorer.sums(scorer.cells.between(first - NEAR_TICKS, scorer.end), first, detector.known)
    window, norms = int(WINDOWS.searchsorted(scorer.end - first)), scorer.contrasts.norms
    above, records = sums[:, :, probes].swapaxes(0, 1)
    seen, level = above / np.maximum(records, TINY), norms.level[:, probes]
    shifted = level + scorer.contrasts.common_since(probes, first, onset)
    shifted = shifted.clip(norms.floor[probes], 1 - norms.floor[probes])
    usual = np.where(design.shares[probes], seen.clip(np.minimum(level, shifted), np.maximum(level, shifted)), shifted)
    dispersion = norms.dispersion.of[window][:, probes] + records * norms.doubt[:, probes]
    if (counts := design.counts[probes]).any():
        traffic = scorer.traffic.totals.over(first, scorer.end)
        due = np.clip(traffic[SEEN], *np.sort(traffic[DAILY : WEEKLY + 1], axis=0))
        seen[:, counts], records[:, counts] = (traffic[SEEN] / np.maximum(due, 1))[:, None], due[:, None]
        usual[:, counts] = np.minimum(due, 1).clip(TINY)[:, None]
        dispersion[:, counts] = np.maximum(scorer.traffic.dispersion.of[window], 1)[:, None]
    return Moves(probes, seen, usual, records, dispersion)


def place(design: Design, detector: SegmentDetector, fault: Fault, recent: Recent, tick: int) -> Placing:
    """After this `tick` of the whole stream. While that of the segments is open, the `recent` sketch has to do."""
    scorer, symptoms, sums = detector.scorer, fault.leading(design), None
    first = max(fault.onset // design.ticker.stride, scorer.end - LONGEST)
    if (tick + 1) % design.ticker.stride:
        since, first = max(fault.onset, tick + 1 - LONGEST), scorer.end
        sums = scorer.sums(scorer.cells.of_sketch(recent.sketch(since - NEAR_TICKS, tick + 1)), since, detector.known)
    pairs = [design.probes[each.probe].part for each in symptoms if design.measures[each.probe] == Measure.PAIR]
    subjects = [*fault.subjects, *design.valued_subjects[design.numbers.pairs[pairs].ravel()]]
    probes = np.flatnonzero(design.probes_of(subjects))
    found = moves(design, detector, probes, first, first, sums)
    gaps = found.seen - found.usual
    z = np.sqrt(found.deviances(design, found.usual)) * (~design.upward[probes] | (gaps > 0))
    seat, best = (int(each) for each in np.unravel_index(z.argmax(), z.shape))
    least, move = -ndtri(_CHANCE / len(scorer.roster.keys) / len(probes)), float(gaps[seat, best])
    odds = [found.odds(design, seat, best, move)] if z[seat, best] >= least else []
    for each in symptoms:
        # The whole stream's measures between records have another scale than a segment's.
        at = int(probes.searchsorted(each.probe))
        if design.measures[each.probe] not in BETWEEN_RECORDS and found.records[:, at].any():
            seen, edge = each.levels
            excess = (seen - edge) / (max(edge, 1) if design.counts[each.probe] else 1)
            odds.append(found.odds(design, seat, at, excess))
    # A second segment that has plainly moved half as far makes it the fault of several.
    if scorer.is_all(seat) or np.count_nonzero((z[:, best] >= least) & (gaps[:, best] * move >= move**2 / 2)) > 1:
        odds.append(-DECISIVE)
    shown = [at for at in np.argsort(-z[seat], kind="stable").tolist() if z[seat, at] >= least]
    steps = {int(probes[at]): (float(found.seen[seat, at]), float(found.usual[seat, at])) for at in shown}
    return Placing(seat, int(probes[best]), move, float(z[seat, best]), min(odds, default=0), steps)
