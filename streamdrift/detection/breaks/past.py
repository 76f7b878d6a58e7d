"""The last four weeks of every probe by the hour, and the band of values that they make usual."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.core.ports import State
from streamdrift.core.spans import DAY, HOUR, Span
from streamdrift.detection.breaks.probes import JEFFREYS, Design, Measure
from streamdrift.detection.breaks.steps import LONGEST
from streamdrift.detection.drift.probes import RULE_OF_THREE
from streamdrift.kernels.past import Slots, add_slots, find_band, refresh_days
from streamdrift.panes.local_time import is_weekend, local_times

# What has been learnt is renewed after this many ticks, which for ticks of an hour is a day.
EPOCH = 24
# Four of each weekday and the day that is being filled, and for the hours of the day two of each weekday.
DAYS, RECENT_DAYS = 29, 14
# Every weekday, and a day to learn the first band from.
WARM_UP_DAYS = 8
_NO_DAY, _NO_ERA = -(2**62), -1
# Slots are worked out for so many ticks ahead, and for those before that may still enter the past.
_AHEAD, _BEHIND = 32 * EPOCH, LONGEST + EPOCH


class Calendar:
    """Numbers the slots of the wall clock, of which a day has `slots`. Without a clock, an epoch stands for a day."""

    def __init__(self, tick: Span, timezone: str) -> None:
        self._tick, self._timezone = tick, timezone
        self.seasonal = tick.timed and tick.size <= DAY
        self.slots = DAY // max(tick.size, HOUR) if self.seasonal else 1
        self.ticks_a_day = DAY // tick.size if self.seasonal else 1 if tick.timed else EPOCH
        self.epoch = min(EPOCH, self.ticks_a_day)
        # A tick enters the past so many ticks late: when no window holds it any more, or after a day or two.
        self.lag = min(LONGEST, max(self.ticks_a_day, 2))
        self._first, self._slots = 0, np.zeros(0, np.int64)

    def day_of(self, tick: int) -> int:
        return int(self.slot_of(np.array([tick]))[0]) // self.slots

    def between(self, days: NDArray[np.int64], first: int, last: int) -> NDArray[np.bool_]:
        """(slots, days): those of these days that lie from one slot to another."""
        slots = np.maximum(days, _NO_DAY // self.slots) * self.slots + np.arange(self.slots)[:, None]
        return np.asarray((slots >= first) & (slots <= last))

    def slots_of(self, first: int, end: int) -> NDArray[np.int64]:
        """Those of the ticks from one to below another. It is quick for ticks near the last that were asked for."""
        if not self._first <= first <= end <= self._first + len(self._slots):
            self._first, self._slots = first - _BEHIND, self.slot_of(np.arange(first - _BEHIND, end + _AHEAD))
        return self._slots[first - self._first : end - self._first]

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
        self._days = np.full(DAYS, _NO_DAY)
        self._sums = np.zeros((calendar.slots, DAYS, 2, len(design.probes)), np.float32)
        self._eras = np.full((calendar.slots, DAYS, len(design.subjects)), _NO_ERA, np.int32)
        self.era = np.zeros(len(design.subjects), np.int32)
        # The sums that belong to the subjects' own eras, and their totals by day.
        self._own, self._daily = np.zeros_like(self._sums), np.zeros(self._sums.shape[1:])
        # The days that hold sums of other eras.
        self._mixed = np.zeros(DAYS, np.bool_)
        arrays = self.era, self._days, self._sums, self._eras, self._own, self._daily, self._mixed
        self._slots = Slots(design.subject_of, *arrays).checked()
        # Of an encoder's many shells, some were empty by luck.
        self._prior = np.where(design.measures == Measure.SHELL, RULE_OF_THREE, JEFFREYS)

    def add(self, slots: NDArray[np.int64], sums: NDArray[np.float64], eras: NDArray[np.int32]) -> None:
        """Ticks in order, with their `sums` (ticks, 2, probes) and `eras` (ticks, subjects)."""
        touched = set((slots // self._calendar.slots).tolist())
        for day in touched - set(self._days.tolist()):
            self._days[day % DAYS], self._sums[:, day % DAYS], self._eras[:, day % DAYS] = day, 0, _NO_ERA
        self._add(slots, sums, eras)
        self._refresh(day % DAYS for day in touched)

    def _add(self, slots: NDArray[np.int64], sums: NDArray[np.float64], eras: NDArray[np.int32]) -> None:
        if library := kernels.compiled():
            return add_slots(library, self._slots, slots, sums, eras)
        subject_of, changes = self._design.subject_of, np.ones(len(slots), np.bool_)
        changes[1:] = (slots[1:] != slots[:-1]) | (eras[1:] != eras[:-1]).any(axis=1)
        if not changes.all():
            slots, sums, eras = slots[changes], np.add.reduceat(sums, np.flatnonzero(changes)), eras[changes]
        days, hours = np.divmod(slots, self._calendar.slots)
        rows = days % DAYS
        first = self._eras[hours, rows, 0] == _NO_ERA
        first[1:] &= slots[1:] > np.maximum.accumulate(slots)[:-1]
        self._sums[hours[first], rows[first]], self._eras[hours[first], rows[first]] = sums[first], eras[first]
        for at in np.flatnonzero(~first).tolist():
            held, owner, era = self._sums[hours[at], rows[at]], self._eras[hours[at], rows[at]], eras[at]
            # Where a break begins or ends within a slot, the slot keeps its sound ticks.
            taken = (owner != era) & (era == self.era)
            held[:, taken[subject_of]], owner[taken] = 0, era[taken]
            held += sums[at] * (owner == era)[subject_of]

    def forget(self, first: int, last: int) -> None:
        """The sums of the slots from one to another."""
        self._sums[self._calendar.between(self._days, first, last)] = 0
        self._refresh(range(DAYS))

    def enter(self, subjects: list[int], eras: list[int]) -> None:
        self.era[subjects] = eras
        self._refresh(range(DAYS))

    def _refresh(self, rows: Iterable[int]) -> None:
        if library := kernels.compiled():
            return refresh_days(library, self._slots, list(rows))
        for row in rows:
            own = (self._eras[:, row] == self.era) | (self._eras[:, row] == _NO_ERA)
            self._mixed[row], self._own[:, row] = not own.all(), self._sums[:, row]
            if self._mixed[row]:
                self._own[:, row] *= own.take(self._design.subject_of, axis=1)[:, None]
            self._daily[row] = self._own[:, row].sum(axis=0, dtype=np.float64)

    def overall(self, day: int) -> NDArray[np.float64]:
        """(2, probes): the sums of the four weeks up to this day."""
        total: NDArray[np.float64] = self._daily[self._days > day - DAYS].sum(axis=0)
        return total

    def busiest(self) -> float:
        """The mean volume of a tick at the busiest hour of the day."""
        records, ticks = self._own[..., -1].sum(axis=1, dtype=np.float64).T
        return float((records / np.maximum(ticks, 1)).max())

    def band(self, slots: NDArray[np.int64], clustering: NDArray[np.float64]) -> NDArray[np.float64]:
        """(slots, 2, probes): the lowest and highest usual ratio, or NaN where the past cannot tell.

        The band spans the seasonal means of the same hour on recent days and of the same hour on the same weekday.
        Taking both, and no blend, needs no knowledge of which cycles a stream has. It also spans the hours next to
        these, because a slot hides when in its hour things happen, and because clocks are put forward.
        """
        first = min(numbers := slots.tolist())
        return np.asarray(self._band(first, max(numbers) + 1, self._prior * clustering).take(slots - first, axis=0))

    def _band(self, start: int, end: int, prior: NDArray[np.float64]) -> NDArray[np.float64]:
        """For the slots from one to below another. The `prior` of each share counts in independent records."""
        calendar, design, reach = self._calendar, self._design, int(self._calendar.slots > 1)
        if library := kernels.compiled():
            kinds = design.shares, design.counts
            return find_band(library, self._slots, start, end, kinds, prior, seasonal=calendar.seasonal)
        wanted = np.arange(start - reach, end + reach)
        days, hours = np.divmod(wanted, calendar.slots)
        ages = days[:, None] - self._days
        weekly = (ages > 0) & (ages < DAYS) & (ages % 7 == 0) & calendar.seasonal
        chosen = np.stack([(ages >= 0) & (ages <= RECENT_DAYS), weekly], axis=1).astype(np.float32)
        daily, weekdays = _means(chosen, self._own, hours)
        above, below = self.overall(int(days[-1]))
        everywhere = above / np.where(below > 0, below, np.nan)
        # An hour that the past lacks gets the mean of all hours.
        daily = np.where(np.isnan(daily), everywhere, daily).astype(np.float32)
        low, high = np.fmin(daily, weekdays), np.fmax(daily, weekdays)
        if calendar.seasonal and (unseen := np.isnan(weekdays)).any():
            # In a young past, a weekday that has only been seen inside breaks may simply be like that, unless those
            # were a former norm. Later on, it is one on which a fault keeps coming back.
            if self._mixed.any() and np.count_nonzero(self._days != _NO_DAY) <= RECENT_DAYS + 1:
                broken = _means(chosen[:, 1:], self._sums, hours)[0]
                unseen &= self.era[design.subject_of] == 0
                np.fmin(low, broken, out=low, where=unseen)
                np.fmax(high, broken, out=high, where=unseen)
            # The first weekend after working days may be as quiet as it likes.
            if (first := np.isnan(weekdays[:, -1]) & is_weekend(days)).any():
                working = ~is_weekend(self._days)
                low[first & (self._own[hours, :, 1, -1] * chosen[:, 0] * working).any(axis=1), -1] = 0
        # The mean of an hour on a few days is no more than one shower, so a past of under a week adds its overall mean.
        young = (np.count_nonzero(self._daily[:, 1], axis=0) < 7) & ~design.counts
        # Every share does.
        share = (above + prior) / (below + 2 * prior)
        always = np.where(design.shares & (below > 0), share, np.where(young, everywhere, np.nan))
        band: NDArray[np.float64] = np.empty((len(wanted) - 2 * reach, 2, len(always)))
        for side, (edge, wider) in enumerate(((low, np.fmin), (high, np.fmax))):
            around = wider(wider(edge[:-2], edge[2:]), edge[1:-1]) if reach else edge
            wider(around, always, out=band[:, side])
        return band

    def state(self) -> State:
        filled = self._days != _NO_DAY
        held = {"days": self._days[filled], "sums": self._sums[:, filled], "eras": self._eras[:, filled]}
        return held | {"era": self.era.copy()}

    def restore(self, state: Mapping[str, Any]) -> None:
        rows = state["days"] % DAYS
        self._days[rows], self._sums[:, rows], self._eras[:, rows] = state["days"], state["sums"], state["eras"]
        self.era[...] = state["era"]
        self._refresh(rows.tolist())


def _means(chosen: NDArray[np.float32], sums: NDArray[np.float32], hours: NDArray[np.int64]) -> NDArray[np.float32]:
    """(ways, slots, probes), from ways to choose days (slots, ways, days) and the `sums` of the slots' `hours`."""
    # Consecutive hours are read in place.
    runs = pairwise([0, *(np.flatnonzero(hours[1:] != hours[:-1] + 1) + 1).tolist(), len(hours)])
    flat = sums.reshape(*sums.shape[:2], -1)
    totals = np.concatenate([chosen[start:end] @ flat[hours[start] : hours[end - 1] + 1] for start, end in runs])
    totals = totals.reshape(*chosen.shape[:2], 2, -1).swapaxes(0, 1)
    means: NDArray[np.float32] = totals[:, :, 0] / np.where(totals[:, :, 1] > 0, totals[:, :, 1], np.nan)
    return means
