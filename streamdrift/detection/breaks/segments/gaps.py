"""The arithmetic of a segment's gap from its peers, for every seat and probe at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.steps import TINY, divergence

# A tick's weight in records, and that times its distance from what was expected, and times its level.
WEIGHT, GAP, LEVEL = range(3)


class Usual(NamedTuple):
    """As (seats, probes): the level, the dispersion in windows of one length, and the variance of the level."""

    level: NDArray[np.float64]
    dispersion: NDArray[np.float32]
    doubt: NDArray[np.float64]


class Counted(NamedTuple):
    """The `sums` (cells, 2, probes) of one tick. A cell is worth the `most` records of its seat, in the probes that are
    `heard`. What is `apart` (seats, probes) says nothing of what is expected of others.
    """

    sums: NDArray[np.float64]
    most: NDArray[np.float64]
    heard: NDArray[np.bool_]
    apart: NDArray[np.bool_] | None

    def records(self, seats: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.asarray(np.minimum(self.sums[:, 1], self.most[seats, None]) * self.heard)

    @property
    def ratios(self) -> NDArray[np.float64]:
        return np.asarray(self.sums[:, 0] / np.maximum(self.sums[:, 1], TINY))


def add_gaps(
    totals: NDArray[np.float32], seats: NDArray[np.intp], cells: Counted, usual: Usual, means: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """To the `totals` (3, seats, probes). Gives the move that the peers have in common, and NaN without any."""
    if library := kernels.compiled():
        return kernels.add_contrasts(library, totals, seats, cells, usual, means)
    (level, dispersion, doubt), ratios, records = (each[seats] for each in usual), cells.ratios, cells.records(seats)
    says = (records if cells.apart is None else records * ~cells.apart[seats]) / (dispersion + records * doubt)
    said = says.sum(axis=0)
    common, others = (says * (ratios - level)).sum(axis=0) / np.maximum(said, TINY), np.maximum(said - says, 0)
    # Leaving a segment out of a weighted mean stretches its distance from it.
    gap = (ratios - level - common) * said / np.maximum(others, TINY)
    # The others' noise adds to its own.
    weight = records * others / (others + records / dispersion + TINY)
    totals[:, seats] += np.stack([weight, weight * gap, weight * (ratios - common * means)])
    return np.where(said > 0, common, np.nan)


def add_levels(
    ring: NDArray[np.float32], places: NDArray[np.int64], sound: NDArray[np.bool_], sums: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """To the `sums` of the norms, from the ticks between these `places` (2, ticks) of a `ring`, where they are `sound`.

    Gives where any segment had weight, as (ticks, probes).
    """
    if library := kernels.compiled():
        return kernels.add_levels(library, ring, places, sound, sums)
    weighed = np.zeros_like(sound)
    for tick, (start, end) in enumerate(places.T.tolist()):
        sums += (own := (ring[end, [LEVEL, WEIGHT]] - ring[start, [LEVEL, WEIGHT]]) * sound[tick])
        weighed[tick] = own[1].any(axis=0)
    return weighed


def banded(gap: NDArray[Any], share: NDArray[Any], level: Any, floor: Any, means: Any) -> tuple[NDArray[Any], ...]:
    """What was seen, and the band. A share's spans its own level too, since the others' may be mostly noise."""
    expected = np.clip(share - gap, floor, 1 - floor)
    low, high = np.minimum(expected, level), np.maximum(expected, level)
    return np.where(means, gap, share.clip(0, 1)), np.where(means, 0, low), np.where(means, 0, high)


def squared_gaps(
    design: Design,
    ring: NDArray[np.float32],
    places: NDArray[np.int64],
    sound: NDArray[np.bool_],
    floor: NDArray[np.float64],
    usual: Usual,
    cap: NDArray[Any],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Of the windows between these `places` (2, windows) of a `ring` of totals, where they are `sound`.

    Gives what they add to the sums of a dispersion, each up to the `cap`. Also, for the worst window on each side, its
    deviance and its records times the doubt, as (2, sides, seats, probes).
    """
    means, sound = ~design.shares, sound & ~design.counts
    if library := kernels.compiled():
        return kernels.learn_contrasts(library, ring, places, sound, means, floor, usual, cap)
    sums, peaks = np.zeros((2, *usual.level.shape)), np.zeros((2, 2, *usual.level.shape))
    for start, end, counts in zip(*places, sound, strict=True):
        terms = (ring[end] - ring[start]).astype(np.float64)
        seats, probes = at = np.nonzero((terms[WEIGHT] > TINY) & counts)
        (weight, gap, level), dispersion = terms[:, seats, probes], usual.dispersion[at]
        seen, low, high = banded(gap / weight, level / weight, usual.level[at], floor[probes], means[probes])
        # A share of none says nothing where less than one record was expected.
        telling, edge = means[probes] | (level > 0) | (gap < -1), seen.clip(low, high)
        deviance, doubted = weight * divergence(design, probes, seen, edge) * telling, weight * usual.doubt[at]
        # A window says little of the dispersion while the level itself is in doubt.
        sure = dispersion / (dispersion + doubted)
        sums[:, seats, probes] += np.minimum(deviance * sure, cap[at]) * sure**2, sure**2
        side = (seen > edge).astype(np.intp)
        worst, its_doubt = peaks[:, side, seats, probes]
        worse = deviance * (dispersion + its_doubt) > worst * (dispersion + doubted)
        peaks[:, side[worse], seats[worse], probes[worse]] = deviance[worse], doubted[worse]
    return sums, peaks
