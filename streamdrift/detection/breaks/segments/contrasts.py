"""Each segment's probes against what the other segments make of the same tick: a difference in differences.

What is expected of a segment is its own usual level, moved by as much as the others have now moved from theirs. So a
storm, a daily cycle or a trend that all share cancels, and needs no model.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.core.ports import State
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.segments.gaps import (
    GAP,
    LEVEL,
    WEIGHT,
    Counted,
    Usual,
    add_gaps,
    add_levels,
    banded,
    squared_gaps,
)
from streamdrift.detection.breaks.segments.norms import Norms
from streamdrift.detection.breaks.segments.totals import Totals, seated
from streamdrift.detection.breaks.steps import LONGEST, REACH, TINY, WINDOWS, Steps, divergence

# In deviations. A window that is further out counts as this far towards its segment's dispersion.
WINSORISED = 4.0
# Halfway between a step that two ticks share alike, and one that lies in a single tick.
_ONE_TICK = 0.75


class Found(NamedTuple):
    """Steps in the segments at `seats`. `z` is each one's size in standard errors."""

    seats: NDArray[np.intp]
    steps: Steps
    z: NDArray[np.float64]

    def take(self, chosen: NDArray[Any] | slice) -> "Found":
        return Found(self.seats[chosen], self.steps.take(chosen), self.z[chosen])

    def plus(self, other: "Found") -> "Found":
        steps = Steps._make(map(np.concatenate, zip(self.steps, other.steps, strict=True)))
        return Found(np.concatenate([self.seats, other.seats]), steps, np.concatenate([self.z, other.z]))


class Contrasts:
    """A mean is given as its gap, against an edge of 0. A share is given as it is."""

    def __init__(self, design: Design, end: int) -> None:
        self._design, self._means, probes = design, ~design.shares, len(design.probes)
        self.norms, self.totals = Norms(design), Totals(REACH, (3, 1, probes), np.float32, end)
        self._of_ties = np.isin(design.measures, (Measure.TIES, Measure.SURPRISE))
        # For each tick: what all segments have in common, and the middle of the whole stream's band.
        self._common = np.full((REACH, 2, probes), np.nan)

    def widen(self, seats: int) -> None:
        self.totals.ring = seated(self.totals.ring, seats, 2)
        self.norms.widen(seats)

    def vacate(self, seats: list[int]) -> None:
        self.totals.ring[:, :, seats] = 0
        self.norms.vacate(seats)

    def restart(self, end: int) -> None:
        self.totals.restart(end)
        self._common[...] = np.nan

    def add(self, seats: NDArray[np.intp], cells: Counted, middle: NDArray[np.float64], *, alone: bool) -> None:
        """The next tick. A segment that is `alone` in the stream is held against the `middle` of the stream's band."""
        norms, place, totals = self.norms, self.totals.end % REACH, self.totals.open()
        usual = Usual(norms.level, norms.dispersion.of[0], norms.doubt_if_known)
        self._common[place, 0] = common = add_gaps(totals, seats, cells, usual, self._means)
        self._common[place, 1] = middle
        if alone:
            ratios, known = cells.ratios[0], ~np.isnan(middle)
            weight, gap = cells.records(seats)[0] * known, np.where(known, ratios - middle, 0)
            level = np.where(self._means & ~np.isnan(common), ratios - common, ratios)
            totals[:, seats[0]] += weight, weight * gap, weight * level

    def add_nothing(self) -> None:
        self._common[self.totals.end % REACH] = np.nan
        self.totals.open()

    def bounds(self, least: NDArray[np.float64]) -> NDArray[np.float32]:
        """For `reaching`, from the `least` z that matters (windows, probes). A deviance is under twice Pearson's."""
        level = self.norms.level
        variance = np.where(self._means, 1, level * (1 - level) / 2)
        return np.asarray(least[:, None] ** 2 * variance * self.norms.dispersion.of, np.float32)

    def reaching(self, bounds: NDArray[np.float32], least: NDArray[np.float64], part: float) -> Found | None:
        """The steps of the newest tick that have this `part` of the `least` z (2, windows, probes)."""
        if not len(places := self._reaching(bounds, least, part)):
            return None
        return self.steps(self.totals.end, *np.unravel_index(places, bounds.shape))

    def _reaching(self, bounds: NDArray[np.float32], least: NDArray[np.float64], part: float) -> NDArray[np.int64]:
        """Their places among the `bounds`, which rule out most windows at little cost."""
        totals, norms = self.totals, self.norms
        if library := kernels.compiled():
            usual, known = Usual(norms.level, norms.dispersion.of, norms.doubt), (self._means, norms.floor)
            return kernels.screen_contrasts(
                library, totals.ring, totals.end, WINDOWS, (bounds, least, part), *known, usual
            )
        sums = totals.ring[totals.place(totals.end - WINDOWS), :LEVEL]
        np.subtract(totals.before(totals.end)[:LEVEL], sums, out=sums)
        weights, gaps = sums.swapaxes(0, 1)
        weights *= bounds if part == 1 else part**2 * bounds
        if not len(places := np.flatnonzero(np.square(gaps, out=gaps) > weights)):
            return places
        _, steps, z = self.steps(totals.end, *np.unravel_index(places, bounds.shape))
        return places[z >= part * least[steps.side, steps.window, steps.probe]]

    def steps(self, ends: Any, windows: NDArray[np.intp], seats: NDArray[np.intp], probes: NDArray[np.intp]) -> Found:
        """Those of the windows that end just below `ends`."""
        ends = ends + np.zeros_like(windows)
        sums = self.totals.over(ends - WINDOWS[windows], ends, slice(None), seats, probes)
        weight = np.maximum(sums[:, WEIGHT].astype(np.float64), TINY)
        seen, low, high = self._banded(sums[:, GAP] / weight, sums[:, LEVEL] / weight, seats, probes)
        edge = seen.clip(low, high)
        distance = np.sqrt(divergence(self._design, probes, seen, edge)) * (sums[:, WEIGHT] > TINY)
        steps = Steps(ends - 1, windows, probes, seen, edge, weight, distance)
        variance = self.norms.dispersion.of[windows, seats, probes] / weight + self.norms.doubt[seats, probes]
        return Found(seats, steps, distance / np.sqrt(variance))

    def lasting(self, found: Found) -> NDArray[np.bool_]:
        """The steps that keep a part of their gap without their worst tick, which may be one invoice or one gust.

        Two records are equal by chance now and then, so ties must be spread over twice as many ticks.
        """
        steps, ticks = found.steps, np.arange(self.totals.end - REACH, self.totals.end)[:, None]
        gaps = self.totals.each(GAP, found.seats, steps.probe) * (ticks > steps.look - WINDOWS[steps.window])
        gaps *= 2 * steps.side - 1
        return np.asarray(gaps.max(axis=0) <= _ONE_TICK * gaps.sum(axis=0) / (1 + self._of_ties[steps.probe]))

    def _banded(self, gap: NDArray[Any], share: NDArray[Any], seats: Any, probes: Any) -> tuple[NDArray[Any], ...]:
        return banded(gap, share, self.norms.level[seats, probes], self.norms.floor[probes], self._means[probes])

    def terms(self, seat: int, ticks: int) -> NDArray[np.float64]:
        """(ticks, 4, probes) for the last so many, as `Recent` has them."""
        ends = np.arange(self.totals.end - ticks, self.totals.end) + 1
        weight, gap, share = self.totals.over(ends - 1, ends, slice(None), seat).swapaxes(0, 1).astype(np.float64)
        seen, low, high = self._banded(
            gap / np.maximum(weight, TINY), share / np.maximum(weight, TINY), seat, slice(None)
        )
        return np.stack([seen * weight, weight, low * weight, high * weight], axis=1)

    def others_moved(self, seats: Any, probes: Any, first: Any) -> NDArray[np.float64]:
        """By how much the others of each segment have moved: from its `first` tick on, against the day before.

        The whole stream's band stands for what the hour of the day accounts for.
        """
        ticks = np.arange(self.totals.end - REACH, self.totals.end)[:, None]
        weight, gap, level = self.totals.each(slice(None), seats, probes).swapaxes(0, 1)
        common, middle = self._common[:, :, probes][ticks[:, 0] % REACH].swapaxes(0, 1)
        usual = self.norms.level[seats, probes] - common * self._means[probes] + middle
        now = (ticks >= first) & ~np.isnan(usual)
        moved = np.where(now, level - gap - weight * usual, 0).sum(axis=0) / np.maximum(
            (weight * now).sum(axis=0), TINY
        )
        return np.asarray(np.nan_to_num(moved - _mean(common - middle, (ticks < first) & (ticks >= first - LONGEST))))

    def common_since(self, probes: NDArray[np.intp], first: int, onset: int) -> NDArray[np.float64]:
        """What all segments would have in common from the tick `first` on, going by the day before the `onset`."""
        ticks = np.arange(self.totals.end - REACH, self.totals.end)[:, None]
        common, middle = self._common[:, :, probes][ticks[:, 0] % REACH].swapaxes(0, 1)
        before = (ticks < onset) & (ticks >= onset - LONGEST)
        by_the_hour = _mean(common - middle, before) + _mean(middle, ticks >= first)
        return np.asarray(np.nan_to_num(np.where(np.isnan(by_the_hour), _mean(common, ticks < onset), by_the_hour)))

    def all_moved(self, probes: NDArray[np.intp], first: NDArray[np.int64]) -> NDArray[np.float64]:
        """The same for all segments together. No change in their mix moves it."""
        ticks = np.arange(self.totals.end - REACH, self.totals.end)[:, None]
        common, middle = self._common[:, :, probes][ticks[:, 0] % REACH].swapaxes(0, 1)
        before = _mean(common - middle, (ticks < first) & (ticks >= first - LONGEST))
        return _mean(common - middle, ticks >= first) - before

    def learn(
        self, ends: NDArray[np.int64], windows: NDArray[np.intp], sound: NDArray[np.bool_], kept: tuple[float, float]
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """From windows, shortest first, that overlap none of their length, where they are `sound` (windows, probes).

        Of the levels and the dispersions so much is `kept`. Gives the highest z, as (2, windows, probes), and the
        ticks in which each probe was tested.
        """
        norms, dispersion, totals = self.norms, self.norms.dispersion, self.totals
        former, settled, worst = dispersion.of, dispersion.settled, []
        norms.sums *= kept[0]
        dispersion.sums *= np.float32(kept[1])
        places = totals.place(np.stack([ends - WINDOWS[windows], ends]))
        caps = np.where(settled, WINSORISED**2 * former, np.inf)
        parts = [slice(*each) for each in pairwise(windows.searchsorted(np.arange(len(WINDOWS) + 1)).tolist())]
        for window, own in enumerate(parts):
            usual = Usual(norms.level, former[window], norms.doubt)
            sums, peaks = squared_gaps(
                self._design, totals.ring, places[:, own], sound[own], norms.floor, usual, caps[window]
            )
            dispersion.sums[:, window] += sums
            worst.append(peaks)
        tested = add_levels(totals.ring, places[:, parts[0]], sound[parts[0]], norms.sums).sum(axis=0) * norms.known
        norms.summarise()
        # A first guess at the dispersion must not leave peaks that stand for half a year.
        fair = np.where(settled, former, dispersion.of)
        squares = [
            (deviance / (own + doubted)).max(axis=1) for own, (deviance, doubted) in zip(fair, worst, strict=True)
        ]
        return np.asarray(np.sqrt(np.stack(squares, axis=1)), np.float32), tested

    def state(self) -> State:
        return {"norms": self.norms.state(), "totals": self.totals.state(), "common": self._common.copy()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.norms.restore(state["norms"])
        self.totals.restore(state["totals"])
        self._common = state["common"].copy()


def _mean(values: NDArray[np.float64], chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Over the first axis, and NaN of none."""
    chosen = chosen & ~np.isnan(values)
    counts = chosen.sum(axis=0)
    return np.asarray(np.where(chosen, values, 0).sum(axis=0) / np.where(counts, counts, np.nan))
