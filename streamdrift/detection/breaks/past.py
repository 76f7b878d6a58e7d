"""The last four weeks of every probe by the hour, and the band of values that they make usual."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.calibration.seasons import local_times
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.ports import State
from streamdrift.spans import DAY, HOUR, Span

# What has been learnt is renewed after this many ticks, which for ticks of an hour is a day.
EPOCH = 24
# Four of each weekday, and the day that is being filled.
DAYS, _RECENT_DAYS = 29, 14
_SATURDAY = 2
_NO_DAY, _NO_ERA = -(2**62), -1


class Calendar:
    """Numbers the slots of the wall clock, of which a day has `slots`. Without a clock, an epoch stands for a day."""

    def __init__(self, tick: Span, timezone: str) -> None:
        self._tick, self._timezone = tick, timezone
        self.seasonal = tick.timed and tick.size <= DAY
        self.slots = DAY // max(tick.size, HOUR) if self.seasonal else 1
        self.ticks_a_day = DAY // tick.size if self.seasonal else 1 if tick.timed else EPOCH
        self.epoch = min(EPOCH, self.ticks_a_day)

    def slot_of(self, ticks: NDArray[np.int64]) -> NDArray[np.int64]:
        if not self.seasonal:
            return ticks // self.ticks_a_day
        return local_times(ticks, self._tick, self._timezone) // (DAY // self.slots)


class Past:
    """Sums by day and slot. Each slot of each subject belongs to an era, and only the subject's own era is its norm.

    The ticks of a break get an era of their own. So they stay out of the baseline, and are there if the break settles.
    """

    def __init__(self, design: Design, calendar: Calendar) -> None:
        self._design, self._calendar = design, calendar
        self._volume = design.measures == Measure.RECORDS
        self._days = np.full(DAYS, _NO_DAY)
        self._sums = np.zeros((DAYS, calendar.slots, 2, len(design.probes)), np.float32)
        self._eras = np.full((DAYS, calendar.slots, len(design.subjects)), _NO_ERA, np.int32)
        self.era = np.zeros(len(design.subjects), np.int32)
        # By day: the sums over its slots in the subjects' own eras.
        self._daily = np.zeros((DAYS, 2, len(design.probes)))

    def add(self, slots: NDArray[np.int64], sums: NDArray[np.float64], eras: NDArray[np.int32]) -> None:
        """Ticks in order, with their `sums` (ticks, 2, probes) and `eras` (ticks, subjects)."""
        subject_of = self._design.subject_of
        changes = (np.diff(slots) != 0) | (eras[1:] != eras[:-1]).any(axis=1)
        starts = np.flatnonzero(np.r_[True, changes])
        days, hours = np.divmod(slots[starts], self._calendar.slots)
        for day in set(days.tolist()) - set(self._days.tolist()):
            self._days[day % DAYS], self._sums[day % DAYS], self._eras[day % DAYS] = day, 0, _NO_ERA
        for row, hour, total, era in zip(days % DAYS, hours, np.add.reduceat(sums, starts), eras[starts], strict=True):
            held, owner = self._sums[row, hour], self._eras[row, hour]
            if owner[0] == _NO_ERA:
                held[:], owner[:] = total, era
                continue
            # Where a break begins or ends within a slot, the slot keeps its sound ticks.
            taken = (owner != era) & (era == self.era)
            held[:, taken[subject_of]], owner[taken] = 0, era[taken]
            held += total * (owner == era)[subject_of]
        self._total(np.unique(days % DAYS))

    def enter(self, subjects: list[int], eras: list[int]) -> None:
        self.era[subjects] = eras
        self._total(np.arange(DAYS))

    def _total(self, rows: NDArray[np.int64]) -> None:
        own = (self._eras[rows] == self.era)[:, :, None, self._design.subject_of]
        self._daily[rows] = (self._sums[rows] * own).sum(axis=1, dtype=np.float64)

    def overall(self, day: int) -> NDArray[np.float64]:
        """(2, probes): the sums of the four weeks up to this day."""
        total: NDArray[np.float64] = self._daily[self._days > day - DAYS].sum(axis=0)
        return total

    def band(self, slots: NDArray[np.int64], clustering: NDArray[np.float64]) -> NDArray[np.float64]:
        """(slots, 2, probes): the lowest and highest usual ratio, or NaN where the past cannot tell.

        The band spans the seasonal means of the same hour on recent days and of the same hour on the same weekday.
        Taking both, and no blend, needs no knowledge of which cycles a stream has. It also spans the hours next to
        these, because a slot hides when in its hour things happen, and because clocks are put forward.
        """
        calendar, design = self._calendar, self._design
        reach = int(calendar.slots > 1)
        wanted = np.arange(slots.min() - reach, slots.max() + reach + 1)
        days, hours = np.divmod(wanted, calendar.slots)
        ages = days - self._days[:, None]
        sums = self._sums[:, hours]
        own = sums * (self._eras[:, hours] == self.era)[:, :, None, design.subject_of]
        above, below = self.overall(int(days[0]))

        def mean(held: NDArray[np.float32], chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
            total = np.einsum("dw,dwsp->swp", chosen.astype(np.float32), held).astype(np.float64)
            ratio: NDArray[np.float64] = total[0] / np.where(total[1] > 0, total[1], np.nan)
            return ratio

        recent, weekly = (ages > -reach) & (ages <= _RECENT_DAYS), (ages > 0) & (ages < DAYS) & (ages % 7 == 0)
        recent |= ages == 0
        daily = mean(own, recent)
        if (unknown := np.isnan(daily)).any():
            # An hour that has only been seen inside breaks may simply be like that.
            everywhere = above / np.where(below > 0, below, np.nan)
            low, high = (np.where(unknown, f(mean(sums, recent & (ages > 0)), everywhere), daily) for f in _SIDES)
        else:
            low = high = daily
        if calendar.seasonal:
            weekdays = mean(own, weekly)
            if np.isnan(weekdays[:, -1]).any():
                weekdays[:, -1] = np.where(
                    np.isnan(weekdays[:, -1]), mean(sums[..., -1:], weekly)[:, 0], weekdays[:, -1]
                )
            low, high = np.fmin(low, weekdays), np.fmax(high, weekdays)
            # The first weekend after a working week may be as quiet as it likes.
            weekend = (days - _SATURDAY) % 7 < 2
            low[
                weekend & np.isnan(weekdays[:, -1]) & ((ages > 0) & (ages < DAYS)).any(axis=0) & ~unknown[:, -1], -1
            ] = 0
        young = np.count_nonzero(self._daily[:, 1], axis=0) < 7
        young &= ~self._volume
        everywhere = above / np.where(young & (below > 0), below, np.nan)
        low, high = np.fmin(low, everywhere), np.fmax(high, everywhere)
        at = slots - wanted[0]
        low, high = (
            f(f(each[at - reach], each[at + reach]), each[at]) for f, each in zip(_SIDES, (low, high), strict=True)
        )
        # A share that was never seen at these hours, or at all, is as likely as Jeffreys' half a count makes it.
        share = np.where(design.shares & (below > 0), (above + 0.5 * clustering) / (below + clustering), np.nan)
        return np.stack([np.fmin(low, share), np.fmax(high, share)], axis=1)

    def state(self) -> State:
        filled = self._days != _NO_DAY
        return {
            "days": self._days[filled],
            "sums": self._sums[filled],
            "eras": self._eras[filled],
            "era": self.era.copy(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        rows = state["days"] % DAYS
        self._days[rows], self._sums[rows], self._eras[rows] = state["days"], state["sums"], state["eras"]
        self.era = state["era"].copy()
        self._total(rows)


_SIDES = (np.fmin, np.fmax)
