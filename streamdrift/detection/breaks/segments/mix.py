"""Which steps of the whole stream come from a change in the mix of segments.

Kitagawa (1955) splits the change in a mean into the part from the weights of its groups, and that within them.
"""

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.segments.detector import SegmentDetector
from streamdrift.detection.breaks.segments.gaps import GAP, WEIGHT
from streamdrift.detection.breaks.segments.scorer import SegmentScorer
from streamdrift.detection.breaks.segments.traffic import DAILY, RECORDS
from streamdrift.detection.breaks.steps import LONGEST, TINY, WINDOWS, Steps
from streamdrift.panes.segments import keys_of

# These compare records with each other, so a mix moves them though no segment has a level of its own. It does so when
# a tenth of the traffic has gone to other segments.
BETWEEN_RECORDS, _REMIXED = (Measure.SCATTER, Measure.TIES, Measure.SURPRISE, Measure.PAIR), 0.1
# In standard deviations: how far a segment may turn out to lie from the level that was guessed for it, and how far
# its count must have moved to be more than noise.
_GUESSED = _MOVED = 3


def from_the_mix(design: Design, scorer: SegmentScorer, steps: Steps) -> NDArray[np.bool_]:
    """For steps of the newest tick, where segments have the whole stream's ticks."""
    norms, first = scorer.contrasts.norms, scorer.end - WINDOWS[steps.window]
    counts = scorer.traffic.totals.over(scorer.end - WINDOWS, np.full(len(WINDOWS), scorer.end))
    # Before the hours are known, the mix of the whole past stands in.
    usual = np.where(counts[:, DAILY].any(axis=1, keepdims=True), counts[:, DAILY], scorer.roster.traffic)
    weights, moved = (each[steps.window] for each in _reweighted(counts[:, RECORDS], usual))
    sums = scorer.contrasts.totals.over(first, steps.look + 1, slice(None), slice(None), steps.probe)
    reach = _GUESSED * np.sqrt(norms.doubt[:, steps.probe].T)
    levels = norms.level[:, steps.probe].T + (sums[:, GAP] / np.maximum(sums[:, WEIGHT], TINY)).clip(-reach, reach)
    if (mixed := _accounted_for(design, scorer, steps, weights * levels, moved)).any():
        mixed &= scorer.contrasts.all_moved(steps.probe, first) / (steps.seen - steps.edge) < 1 / 2
    return mixed


def from_the_sketched_mix(design: Design, scorer: SegmentScorer, steps: Steps, recent: Recent) -> NDArray[np.bool_]:
    """The same before the tick of segments has closed. The mix is then that of the whole stream's `recent` sketch,
    and each segment that has gained or lost gets the benefit of the doubt.
    """
    norms, end = scorer.contrasts.norms, int(steps.look[0]) + 1
    sketch = recent.sketch(end - 2 * LONGEST, end)
    keys, places = np.unique(keys_of(sketch.frame.columns[scorer.column]), return_inverse=True)
    seats, ages = scorer.roster.seats(keys.tolist())[places], end - sketch.ticks - WINDOWS[:, None]
    now, usual = (
        np.array([np.bincount(seats, each * sketch.copies, scorer.roster.room) for each in chosen], np.float64)
        for chosen in (ages <= 0, (ages > 0) & (ages <= LONGEST))
    )
    weights, moved = (each[steps.window] for each in _reweighted(now, usual))
    reach = _GUESSED * np.sqrt(norms.doubt[:, steps.probe].T) * np.sign(steps.seen - steps.edge)[:, None]
    parts = weights * norms.level[:, steps.probe].T + np.abs(moved) * reach
    return _accounted_for(design, scorer, steps, parts, moved) & moved.any(axis=1)


def from_a_new_norm(detector: SegmentDetector, steps: Steps, since: int) -> NDArray[np.bool_]:
    """The steps that faults of segments can account for which have settled `since` a tick.

    The whole stream's band has yet to learn of them, and they come and go with their segment's busy hours.
    """
    if (moved := detector.lately_settled(since)) is None:
        return np.zeros(len(steps.probe), np.bool_)
    records = detector.scorer.traffic.totals.each(RECORDS)[-LONGEST:]
    busiest = (records / np.maximum(records.sum(axis=1, keepdims=True), 1)).max(axis=0)
    return np.asarray(busiest @ moved[:, steps.probe] / (steps.seen - steps.edge) >= 1 / 2)


def _reweighted(now: NDArray[np.float64], usual: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
    """From counts as (windows, seats): the change in each share, and the same where it is beyond sampling noise."""
    records, earlier = (np.maximum(each.sum(axis=1, keepdims=True), TINY) for each in (now, usual))
    weights, pooled = now / records - usual / earlier, (now + usual) / (records + earlier)
    noise = pooled * (1 - pooled) * (1 / records + 1 / earlier)
    return weights, weights * (weights**2 > _MOVED**2 * noise)


def _accounted_for(
    design: Design, scorer: SegmentScorer, steps: Steps, parts: NDArray[np.float64], moved: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """`parts` are (steps, seats): what the change in each one's weight adds."""
    mixed = parts.sum(axis=1) / (steps.seen - steps.edge) >= 1 / 2
    remixed = np.maximum(moved.clip(0).sum(axis=1), (-moved).clip(0).sum(axis=1)) >= _REMIXED
    mixed |= (design.measures[steps.probe, None] == BETWEEN_RECORDS).any(axis=1) & remixed
    return np.asarray(mixed & np.asarray(scorer.contrasts.norms.known)[steps.probe])
