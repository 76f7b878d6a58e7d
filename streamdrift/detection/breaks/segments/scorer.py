"""From the cells of one column to the steps of its segments, and what is learnt from the ticks that were sound."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from streamdrift.core.ports import State
from streamdrift.detection.breaks.bad_days import MEMORY_DAYS, BadDays
from streamdrift.detection.breaks.faults import GROSS
from streamdrift.detection.breaks.known import Known
from streamdrift.detection.breaks.past import DAYS, RECENT_DAYS, Calendar
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import TICKS_OF_A_MEAN, Crossings, Demands, least_z
from streamdrift.detection.breaks.segments.cells import Cells, Tick
from streamdrift.detection.breaks.segments.contrasts import Contrasts, Found
from streamdrift.detection.breaks.segments.gaps import GAP, WEIGHT, Counted
from streamdrift.detection.breaks.segments.margin import Margin
from streamdrift.detection.breaks.segments.roster import Roster
from streamdrift.detection.breaks.segments.totals import seated
from streamdrift.detection.breaks.segments.traffic import Traffic
from streamdrift.detection.breaks.steps import FEWEST_RECORDS, LONGEST, REACH, TINY, WINDOWS
from streamdrift.panes.segments import FIRST_NEW, KEY_BITS, MOST_NEW
from streamdrift.panes.ticks import Ticks
from streamdrift.schema import Schema
from streamdrift.schema.categories import MAX_LEVELS

# Bounds the memory: seats times probes, over all columns.
_MOST_PROBES = 2**19
# With this part of the traffic a segment is the whole stream.
_ALL = 0.99
# A tick weighs as so many of its segment's usual ones at the most, since a burst is one customer or one batch.
_BURST = 2
_NEVER = -(2**62)


class Limits(NamedTuple):
    """The z at which a step crosses (2, windows, probes), and that of its bad days alone. Both include each probe's
    `margin`. The `bare` z and the `bounds` of a screen do not.
    """

    z: NDArray[np.float64]
    bad_days: NDArray[np.float64]
    margin: NDArray[np.float64]
    bare: NDArray[np.float64]
    bounds: NDArray[np.float32]


def most_segments(design: Design) -> int:
    """Of each column."""
    return min(MAX_LEVELS, max(_MOST_PROBES // len(design.probes) // len(design.ticker.segmented), 2))


class SegmentScorer:
    """For the column at this `place` among the segmented ones, from the tick `end` on.

    The bad days are those of all its segments together. So a segment is held to what the worst of them has done, and
    the number of segments needs no other correction there.
    """

    def __init__(
        self, schema: Schema, design: Design, place: int, calendar: Calendar, demands: Demands, end: int
    ) -> None:
        self._design, self._calendar, self._demands = design, calendar, demands
        self.column, probes = design.ticker.segmented[place][0], len(design.probes)
        self.cells, self.roster = Cells(schema, design, place), Roster(most_segments(design))
        self.contrasts, self.traffic = Contrasts(design, end), Traffic(calendar, probes - 1, end)
        self._rarity = demands.rarity(design)
        self._bad_days = BadDays(design, self._rarity, demands.budget_ticks, shrunk=False)
        self._measured = np.array([each.signal.column != self.column for each in design.probes]) & ~design.counts
        self._learnt, self._margin = end, Margin(demands.budget_ticks)
        # By tick and subject. A fault in one segment moves what is expected of all.
        self._sound = np.ones((REACH, len(design.subjects)), np.bool_)
        # By seat and subject: windows must begin after this tick.
        self.clear_from = np.full((1, len(design.subjects)), _NEVER)
        # By seat, as they fade: the ticks with records, and those records.
        self._visits = np.zeros((2, 1))
        self._limits: Limits | None = None
        # The seats, each with a probe, that say nothing of what is expected of others.
        self.apart = np.zeros((2, 0), np.intp)

    @property
    def end(self) -> int:
        return self.contrasts.totals.end

    @property
    def ready(self) -> bool:
        """Until then it only learns."""
        return bool(self._bad_days.ticks.max() >= TICKS_OF_A_MEAN)

    def add(
        self,
        tick: Tick | None,
        middle: NDArray[np.float64],
        broken: list[tuple[int, list[int]]],
        frozen: list[int],
        until: int,
        *,
        counted: bool,
    ) -> list[int]:
        """The next tick. Some seats are `broken` in some subjects, and the whole stream in those that are `frozen`.

        Ticks up to `until` come next. Gives the seats that have changed hands.
        """
        design, roster, now, vacated = self._design, self.roster, self.end, list[int]()
        self._sound[now % REACH] = True
        if frozen or broken:
            self._sound[now % REACH, [*frozen, *(subject for _, subjects in broken for subject in subjects)]] = False
        if tick is None:
            self.contrasts.add_nothing()
            counts = np.zeros(roster.room)
        else:
            vacated = self._admit(tick, {seat for seat, _ in broken})
            counts = self._add_values(tick, middle, broken, frozen)
        volume = int(design.subject_of[-1]) if design.counts[-1] else None
        whole: NDArray[np.bool_] | bool = counted and volume not in frozen
        if tick and len(tick.keys) >= MOST_NEW:
            whole = seated(np.array(roster.keys) < FIRST_NEW, roster.room, fill=True) & whole
        self.traffic.add(counts, whole, [seat for seat, subjects in broken if volume in subjects], until)
        return vacated

    def _admit(self, tick: Tick, kept: Collection[int]) -> list[int]:
        roster, room = self.roster, self.roster.room
        vacated = roster.admit(tick.keys, tick.rows, lambda place: self.cells.value(self.end, tick.keys[place]), kept)
        if roster.room > room:
            self.contrasts.widen(roster.room)
            self.traffic.widen(roster.room)
            self.clear_from = seated(self.clear_from, roster.room, fill=_NEVER)
            self._visits = seated(self._visits, roster.room, 1)
        if vacated:
            self.contrasts.vacate(vacated)
            self.traffic.vacate(vacated)
            self.clear_from[vacated], self._visits[:, vacated] = self.end - 1, 0
        if vacated or roster.room > room:
            self.renew()
        return vacated

    def _add_values(
        self, tick: Tick, middle: NDArray[np.float64], broken: list[tuple[int, list[int]]], frozen: list[int]
    ) -> NDArray[np.float64]:
        """Gives the records by seat."""
        design, roster, seats, sums = self._design, self.roster, self.roster.seats(tick.keys), tick.sums
        counts = np.bincount(seats, tick.rows, roster.room)
        if seats.tolist().count(0) > 1:
            sums = np.concatenate([sums[seats == 0].sum(axis=0, keepdims=True), sums[seats > 0]])
            seats = np.r_[0, seats[seats > 0]]
        roster.traffic += counts
        visits, records = self._visits
        visits += counts > 0
        records += counts
        heard, apart = self._measured & ~design.probes_of(frozen) if frozen else self._measured, None
        if broken or self.apart.size:
            apart = np.zeros((roster.room, len(heard)), np.bool_)
            apart[self.apart[0], self.apart[1]] = True
            for seat, subjects in broken:
                apart[seat] |= design.probes_of(subjects)
        alone, most = len(seats) == 1 and bool(self.is_all(seats[0])), records / np.maximum(visits / _BURST, TINY)
        self.contrasts.add(seats, Counted(sums, most, heard, apart), middle, alone=alone)
        return np.asarray(counts, np.float64)

    def is_all(self, seats: Any) -> NDArray[np.bool_]:
        """Whether each is as good as the whole stream."""
        return np.asarray(self.roster.traffic[seats] >= _ALL * self.roster.traffic.sum())

    def renew(self) -> None:
        """Call it when the sums of the norms have changed."""
        self.contrasts.norms.summarise()
        self._limits = None

    @property
    def limits(self) -> Limits:
        if self._limits is None:
            design, levels = self._design, self._bad_days.levels
            z = np.maximum(levels, least_z(self._rarity + np.log(self.roster.room)))
            known = self._demands.heard & (self._bad_days.ticks >= np.where(design.shares, 1, TICKS_OF_A_MEAN))
            z[:, :, ~(known & self.ready)] = z[0, :, design.upward] = z[1, :, design.counts] = np.inf
            # A finite bound, since it is multiplied by weights of zero.
            bounds = self.contrasts.bounds(np.minimum(z.min(axis=0), 1 / TINY))
            margin = np.where(design.counts, 1, self._margin.factor)
            self._limits = Limits(z * margin, np.where(margin > 1, z * margin, levels), margin, z, bounds)
        return self._limits

    def crossing(self) -> Found | None:
        """The steps of the newest tick that have reached their limits. Call it once for each tick."""
        if (found := self.reaching(1)) is None:
            return None
        strength, values = self.strength(found), ~self._design.counts[found.steps.probe]
        probes = found.steps.probe[values]
        self._margin.note(self.end, self._design.subject_of[probes], strength[values] * self.limits.margin[probes])
        return found.take(strength >= 1) if (strength >= 1).any() else None

    def reaching(self, part: float) -> Found | None:
        """The steps of the newest tick that have reached this `part` of their limits, but for the margin."""
        limits = self.limits
        found = self.contrasts.reaching(limits.bounds, limits.bare, part)
        if self._design.counts[-1] and self.traffic.suspect(part * limits.z[0, :, -1]):
            found = self.losses() if found is None else found.plus(self.losses())
        if found is None or not (strong := self.strength(found) * limits.margin[found.steps.probe] >= part).any():
            return None
        found = self._own(found.take(strong))
        if not len(found.z):
            return None
        sure = (self.strength(found) >= GROSS) | self._design.counts[found.steps.probe]
        return found.take(sure | self.contrasts.lasting(found))

    def losses(self) -> Found:
        """The pool's members change, so its volume says nothing."""
        falls, lost = self.traffic.steps(np.full(len(WINDOWS), self.end), np.arange(len(WINDOWS)))
        return falls.take(lost & (falls.seats > 0))

    def strength(self, found: Found) -> NDArray[np.float64]:
        return np.asarray(found.z / self.limits.z[found.steps.side, found.steps.window, found.steps.probe])

    def _own(self, found: Found) -> Found:
        """The steps that matter, and that the segment has taken itself: the gap also opens when the others move."""
        design, steps = self._design, found.steps
        first = steps.look + 1 - WINDOWS[steps.window]
        kept = (steps.records >= FEWEST_RECORDS) & self._demands.matter(design, steps)
        kept &= first > self.clear_from[found.seats, design.subject_of[steps.probe]]
        kept &= ~self.is_all(found.seats) | design.counts[steps.probe]
        found, first = found.take(kept), first[kept]
        if not len(first):
            return found
        gap = found.steps.seen - found.steps.edge
        moved = self.contrasts.others_moved(found.seats, found.steps.probe, first)
        # A gap that was open before the window is no step, as when the reference has ended in a new normal.
        since = np.maximum(first - LONGEST, self.clear_from[found.seats, design.subject_of[found.steps.probe]] + 1)
        earlier = self.contrasts.totals.over(since, first, slice(None), found.seats, found.steps.probe)
        fresh = earlier[:, GAP] * np.sign(gap) <= earlier[:, WEIGHT] * np.abs(gap) / 2
        return found.take((np.abs(moved + gap) > np.abs(moved)) & fresh)

    def crossings(self, found: Found) -> Crossings:
        steps, strength = found.steps, self.strength(found)
        beyond = found.z / np.maximum(self.limits.bad_days[steps.side, steps.window, steps.probe], TINY)
        chance = log_ndtr(-found.z) + np.log(self.roster.room)
        pvalue = self._demands.pvalues(steps, chance, self._rarity[steps.probe], beyond)
        return Crossings(steps, strength, pvalue, np.where(self._design.natural[steps.probe], strength, beyond))

    def terms(self, seat: int, ticks: int) -> NDArray[np.float64]:
        """(ticks, 4, probes) for the last so many."""
        terms = self.contrasts.terms(seat, ticks)
        if self._design.counts[-1]:
            terms[:, :, -1] = self.traffic.terms(seat, ticks)
        return terms

    def sums(self, cells: Ticks, first: int, known: Known) -> NDArray[np.float64]:
        """(seats, 2, probes) from the tick `first` on, as they were measured: also where a segment had no peers."""
        ticks, keys = np.divmod(cells.index, 2**KEY_BITS)
        sums, own = np.zeros((self.roster.room, 2, len(self._design.probes))), ticks >= first
        # Many times quicker than `add.at`, for rows as long as these.
        for seat, each in zip(self.roster.seats(keys[own].tolist()), self.cells.sums(cells, first, known), strict=True):
            sums[seat] += each
        return np.asarray(sums * self._measured)

    def heights(self, seat: int, subjects: list[int], first: int) -> NDArray[np.float32]:
        """(2, windows, probes): the highest z of these subjects in one segment, at the looks from this tick on."""
        design, ends = self._design, np.arange(max(first + 1, self.end - LONGEST), self.end + 1)
        own = np.flatnonzero(design.probes_of(subjects) & ~design.counts)
        looks, windows, places = np.indices((len(ends), len(WINDOWS), len(own))).reshape(3, -1)
        found = self.contrasts.steps(ends[looks], windows, np.full(len(looks), seat), own[places])
        if design.counts[-1] and design.subject_of[-1] in subjects:
            found = found.plus((losses := self.losses()).take(losses.seats == seat))
        heights = np.zeros((2, len(WINDOWS), len(design.probes)), np.float32)
        np.maximum.at(heights, (found.steps.side, found.steps.window, found.steps.probe), found.z.astype(np.float32))
        return heights

    def disregard(self, subjects: list[int], first: int, seats: int | slice) -> None:
        """From this tick on, these subjects had a fault."""
        self._sound[np.arange(max(first, self.end - REACH), self.end)[:, None] % REACH, subjects] = False
        if self._design.counts[-1] and self._design.subject_of[-1] in subjects:
            self.traffic.disregard(first, seats)

    def unlearn(self, first: int, end: int) -> None:
        """These ticks have turned out to be expected. What the levels have already learnt from them fades."""
        if first >= end:
            return
        calendar = self._calendar
        if end > self._learnt:
            self.disregard(list(range(len(self._design.subjects))), first, slice(None))
        np.maximum(self.clear_from, end - 1, out=self.clear_from)
        self.traffic.forget(*calendar.slot_of(np.array([first, end - 1])).tolist())
        self._bad_days.forget(calendar.day_of(first), calendar.day_of(end + calendar.epoch - 2))
        self._limits = None

    def relearn(self, subjects: list[int]) -> None:
        """These have a new norm in the whole stream, among whose segments they may stand otherwise."""
        probes, norms = self._design.probes_of(subjects) & self._design.of_values, self.contrasts.norms
        norms.sums[..., probes] = norms.dispersion.sums[..., probes] = 0
        self._sound[:, subjects] = False
        self._bad_days.reset_exposure(probes)
        self.renew()

    def remember(self, peaks: NDArray[np.float32]) -> None:
        """As bad days."""
        self._bad_days.add([peaks], 0, 0, self._calendar.day_of(self._learnt - 1))
        self._limits = None

    def learn(self, until: int, origin: int) -> None:
        """Let the ticks below `until` enter the past. Windows are counted off from the tick `origin`."""
        first, design = max(self._learnt, self.end - REACH), self._design
        if until <= first:
            return
        ends, self._learnt = np.arange(first, until) + 1, until
        windows, at = np.nonzero(
            ((ends - origin) % WINDOWS[:, None] == 0) & (ends - WINDOWS[:, None] >= self.end - REACH)
        )
        ends, starts, held = ends[at], ends[at] - WINDOWS[windows], np.arange(self.end - REACH, self.end)
        faulty = np.vstack([np.zeros_like(self._sound[:1]), ~self._sound[held % REACH]]).cumsum(axis=0)
        sound = (faulty[ends - held[0]] == faulty[starts - held[0]])[:, design.subject_of]
        days = (until - first) / self._calendar.ticks_a_day
        kept = float(np.exp(-days / RECENT_DAYS)), float(np.exp(-days / DAYS))
        peaks, tested = self.contrasts.learn(ends, windows, sound, kept)
        losses = self.traffic.learn(ends, windows, kept[1])
        if design.counts[-1]:
            peaks[0, :, -1], tested[-1] = losses, self.traffic.judged(first, until)
        self._bad_days.add([peaks], tested, 0, self._calendar.day_of(until - 1))
        self._margin.learn(self.end, until - first, float(np.exp(-days / MEMORY_DAYS)))
        self.roster.fade(kept[0])
        self._visits *= kept[0]
        self._limits = None

    def turn(self) -> None:
        """Call it when an epoch has ended, and has been learnt from."""
        self.contrasts.totals.rebase()
        self.traffic.totals.rebase()
        self.cells.forget(self.end - REACH)

    def restart(self, tick: int) -> None:
        """Go on at another tick, with nothing known of those just before it."""
        self.cells.clear()
        self.contrasts.restart(tick)
        self.traffic.restart(tick)
        self._learnt, self._sound[...], self.clear_from[...] = tick, True, tick - 1
        self._bad_days.redate(self._calendar.day_of(tick))

    def state(self) -> State:
        return {
            "cells": self.cells.state(self.end - REACH, self.end),
            "roster": self.roster.state(),
            "contrasts": self.contrasts.state(),
            "traffic": self.traffic.state(),
            "bad_days": self._bad_days.state(),
            "margin": self._margin.state(),
            "learnt": self._learnt,
            "sound": self._sound.copy(),
            "clear_from": self.clear_from.copy(),
            "visits": self._visits.copy(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.cells.restore(state["cells"])
        self.roster.restore(state["roster"])
        self.contrasts.restore(state["contrasts"])
        self.traffic.restore(state["traffic"])
        self._bad_days.restore(state["bad_days"])
        self._margin.restore(state["margin"])
        self._sound, self.clear_from, self._visits = (state[name].copy() for name in ("sound", "clear_from", "visits"))
        self._learnt, self._limits = state["learnt"], None
