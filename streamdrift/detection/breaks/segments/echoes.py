"""With several segment columns, the records of one broken segment also move the segments of the other columns."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.segments.contrasts import Found
from streamdrift.detection.breaks.segments.detector import SegmentDetector
from streamdrift.detection.breaks.segments.gaps import GAP, WEIGHT
from streamdrift.detection.breaks.segments.mix import BETWEEN_RECORDS
from streamdrift.detection.breaks.segments.scorer import SegmentScorer
from streamdrift.detection.breaks.steps import TINY, WINDOWS
from streamdrift.panes.segments import keys_of


def echoes(
    design: Design,
    detector: SegmentDetector,
    found: Found,
    other: SegmentScorer,
    seat: int,
    subjects: list[int],
    onset: int,
) -> NDArray[np.bool_]:
    """Which steps `found` in one of a `detector`'s segments come from a fault at a `seat` of an `other` column.

    A volume that is lost there can account for any loss here.
    """
    steps = found.steps
    if not (own := design.probes_of(subjects)[steps.probe]).any():
        return own
    ticks = int(WINDOWS[steps.window[own].max()])
    frame = detector.stage(int(found.seats[0])).ticks(other.end - ticks).sketch.frame
    inside = other.roster.seats(keys_of(frame.columns[other.column]).tolist()) == seat
    sums = other.contrasts.totals.over(onset, other.end, slice(None), seat)
    gaps = sums[GAP, steps.probe] / np.maximum(sums[WEIGHT, steps.probe], TINY)
    part = inside.sum() / max(len(inside), 1) * gaps / (steps.seen - steps.edge)
    moved = inside.any() & ((part >= 1 / 2) | np.isin(design.measures[steps.probe], BETWEEN_RECORDS))
    return np.asarray(own & (moved | design.counts[steps.probe]))
