"""How many records each segment is due, and how far it has fallen short of that while the others have not."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from streamdrift import kernels
from streamdrift.core.ports import State
from streamdrift.detection.breaks.past import DAYS, RECENT_DAYS, Calendar
from streamdrift.detection.breaks.scorer import LOSS
from streamdrift.detection.breaks.segments.contrasts import WINSORISED, Found
from streamdrift.detection.breaks.segments.norms import Dispersion
from streamdrift.detection.breaks.segments.totals import Totals, seated
from streamdrift.detection.breaks.steps import LONGEST, REACH, TINY, WINDOWS, Steps
from streamdrift.panes.local_time import is_weekend

# A tick's records; 1 if its volume is judged, and then its records again; and the records due by the same hour of
# recent days and of the same weekday. Those of the hours before and after follow, since clocks are put forward.
RECORDS, JUDGED, SEEN, DAILY, WEEKLY = range(5)
_CHANNELS, _DEPTH = 9, REACH + LONGEST
# A sensor that has never missed a beat still needs to miss a few.
_LEAST_DISPERSION = 0.2
# Under this part of its records a segment is silent. Above it, those that other segments gain are no loss.
_SILENT = 0.02
# A silence has not come at once if so many ticks, before the one in which it may have begun, showed the move too.
_FALLING_TICKS = 2
# A segment's volume is judged once it has been there for so many days, and has had records on one more.
_FEWEST_DAYS = 2


class Traffic:
    def __init__(self, calendar: Calendar, probe: int, end: int) -> None:
        self._calendar, self._probe = calendar, probe
        self.totals = Totals(_DEPTH, (_CHANNELS, 1), np.float64, end)
        self.dispersion = Dispersion((), _LEAST_DISPERSION)
        # By slot and day: the records, and the ticks that they came in.
        self._days, self._past = np.full(DAYS, -(2**62)), np.zeros((calendar.slots, DAYS, 2, 1), np.float32)
        self._sound = np.zeros((_DEPTH, 1), np.bool_)
        self._due: dict[int, NDArray[np.float64]] = {}

    def widen(self, seats: int) -> None:
        self.totals.ring, self.dispersion.sums = (seated(each, seats, 2) for each in self._by_seat)
        self._past, self._sound, self._due = seated(self._past, seats, 3), seated(self._sound, seats, 1), {}
        self.dispersion.summarise()

    @property
    def _by_seat(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.totals.ring, self.dispersion.sums

    def vacate(self, seats: list[int]) -> None:
        for each in self._by_seat:
            each[:, :, seats] = 0
        self._past[..., seats], self._sound[:, seats], self._due = 0, False, {}
        self.dispersion.summarise()

    def restart(self, end: int) -> None:
        self.totals.restart(end)
        self._sound[...], self._due = False, {}

    def add(self, counts: NDArray[np.float64], counted: NDArray[np.bool_] | bool, broken: list[int], end: int) -> None:
        """The next tick's records by seat, where they are all `counted`. Ticks up to `end` come next."""
        tick = self.totals.end
        if tick not in self._due:
            self._due = dict(zip(range(tick, end), self._expected(tick, end), strict=True))
        channels, totals = self._due.pop(tick), self.totals.open()
        channels[RECORDS : SEEN + 1 : SEEN] *= counts
        if counted is not True:
            channels[JUDGED:] *= counted
        totals += channels
        self._sound[tick % _DEPTH] = counted
        for seat in broken:
            self._sound[tick % _DEPTH, seat] = False

    def _expected(self, first: int, end: int) -> NDArray[np.float64]:
        """(ticks, channels, seats): what each tick adds if it is counted, and has one record of each segment."""
        calendar, slots = self._calendar, self._calendar.slots_of(first, end)
        reach = int(calendar.slots > 1)
        wanted, places = np.unique(slots[:, None] + [0, -reach, reach], return_inverse=True)
        days, hours = np.divmod(wanted, calendar.slots)
        ages = days[:, None] - self._days
        weekly = (ages > 0) & (ages < DAYS) & (ages % 7 == 0) & calendar.seasonal
        chosen = np.stack([(ages >= 0) & (ages <= RECENT_DAYS), weekly], axis=1)
        totals = chosen.astype(np.float32) @ self._past.reshape(calendar.slots, DAYS, -1)[hours]
        records, ticks = totals.reshape(len(hours), 2, 2, -1).transpose(2, 0, 1, 3).astype(np.float64)
        means = records / np.maximum(ticks, 1)
        # A first weekend may be as quiet as it likes.
        means[:, 1] = np.where(ticks[:, 1], means[:, 1], means[:, 0] * ~(is_weekend(days) & calendar.seasonal)[:, None])
        known = ticks[:, 0] >= _FEWEST_DAYS * calendar.ticks_a_day // calendar.slots
        known &= self._past[:, :, 0].any(axis=0).sum(axis=0) > _FEWEST_DAYS
        places = places.reshape(len(slots), 3)
        channels = np.ones((len(slots), _CHANNELS, known.shape[1]))
        channels[:, DAILY:] = means[places].reshape(len(slots), _CHANNELS - DAILY, -1)
        channels[:, JUDGED:] *= known[places[:, :1]]
        return channels

    def disregard(self, first: int, seats: Any) -> None:
        """From this tick on, their volume was a fault."""
        self._sound[np.arange(max(first, self.totals.end - _DEPTH), self.totals.end) % _DEPTH, seats] = False

    def forget(self, first: int, last: int) -> None:
        """The records of the slots from one to another."""
        self._past[self._calendar.between(self._days, first, last)], self._due = 0, {}

    def scale(self, seat: int, factor: float) -> None:
        self._past[:, :, 0, seat] *= factor
        self._due = {}

    def suspect(self, least: NDArray[np.float64]) -> bool:
        """Whether any window may now have the `least` z that matters, by windows. The pool has no losses."""
        totals, dispersion = self.totals, self.dispersion.of
        if library := kernels.compiled():
            return kernels.suspect_traffic(library, totals.ring, totals.end, WINDOWS, least, dispersion, LOSS)
        sums = totals.over(totals.end - WINDOWS, totals.end)
        due = sums[:, DAILY:].min(axis=1)
        return bool(((sums[:, SEEN] * LOSS <= due) & (2 * due >= least[:, None] ** 2 * dispersion))[:, 1:].any())

    def steps(self, ends: NDArray[np.int64], windows: NDArray[np.intp]) -> tuple[Found, NDArray[np.bool_]]:
        """For each of these windows and each seat, its fall. Also whether that is a loss.

        It must be unlikely for a Poisson count, and also given the sum of all counts, which is the binomial test of
        two Poisson rates (Przyborowski and Wilenski 1940). So nothing is lost on a day that is quiet for all.
        """
        lengths = WINDOWS[windows]
        sums, starts = self.totals.over(ends - lengths, ends), ends - lengths
        seen, due, ticks = sums[:, SEEN], sums[:, DAILY:], np.maximum(sums[:, JUDGED], 1)
        newcomers = (sums[:, RECORDS] * (sums[:, JUDGED] == 0)).sum(axis=1, keepdims=True)
        others = seen.sum(axis=1, keepdims=True) - seen + newcomers * sums[:, JUDGED] / lengths[:, None]
        usual = due.sum(axis=2, keepdims=True) - due
        # A segment that was dwindling before the window is followed down. The tick before it may hold the onset.
        until = np.broadcast_to(starts - 1, (len(WINDOWS), len(starts)))
        contexts = self.totals.over(until - WINDOWS[:, None], until)
        earlier, owed = contexts[:, :, SEEN], contexts[:, :, DAILY:].min(axis=2)
        kept = np.minimum((earlier + 1) / (owed + 1), 1)
        dwindled = ((kept * LOSS < 1) & (_poisson(earlier, owed) > WINSORISED**2 * self.dispersion.of[:, None])).any(
            axis=0
        )
        factor = np.minimum(kept[-1], kept[windows, np.arange(len(windows))])
        own, odds = due.min(axis=1) * factor, (due / np.maximum(usual, TINY)).min(axis=1) * factor
        edge, shared = np.minimum(own, odds * others), (seen + others) / (1 + odds)
        deviance = np.minimum(_poisson(seen, own), _poisson(seen, odds * shared) + _poisson(others, shared))
        deviance *= seen < edge
        lost = (seen * LOSS <= edge) & ~dwindled & ~self._moved(sums, own, starts, windows)
        look, window, seats = (
            each.ravel() for each in np.broadcast_arrays(ends[:, None] - 1, windows[:, None], np.arange(seen.shape[1]))
        )
        figures = seen / ticks, edge / ticks, edge, np.sqrt(deviance / np.maximum(edge, TINY))
        steps = Steps(look, window, np.full(len(seats), self._probe), *(each.ravel() for each in figures))
        return Found(seats, steps, np.sqrt(deviance / self.dispersion.of[windows]).ravel()), lost.ravel()

    def _moved(
        self, sums: NDArray[np.float64], due: NDArray[np.float64], starts: NDArray[np.int64], windows: NDArray[np.intp]
    ) -> NDArray[np.bool_]:
        """(windows, seats): where other segments have gained half of what is missing of the records that were `due`.

        That does not excuse a silence that came at once, unless the records have only lost their value.
        """
        before = self.totals.over(starts - 1 - _FALLING_TICKS, starts - 1)
        gains, missing = self._gains(sums, windows), due - sums[:, SEEN]
        gained, begun = (each.sum(axis=1, keepdims=True) for each in (gains, self._gains(before, windows)))
        growing = (begun > 0) & (2 * (gained - begun * WINDOWS[windows, None] / _FALLING_TICKS) > missing)
        gradual = (sums[:, SEEN] > _SILENT * due) | (before[:, SEEN] * LOSS < before[:, DAILY:].min(axis=1)) | growing
        return np.asarray((gradual & (2 * gained > missing)) | (2 * gains[:, :1] > missing))

    def _gains(self, sums: NDArray[np.float64], windows: NDArray[np.intp]) -> NDArray[np.float64]:
        """The records beyond those due, where they are more than noise."""
        usual = sums[:, DAILY : WEEKLY + 1].max(axis=1)
        gains = sums[:, RECORDS] - usual
        return np.asarray(gains * (gains > WINSORISED * np.sqrt(self.dispersion.of[windows] * usual + 1)))

    def made_up(self, seat: int, first: int) -> bool:
        """Whether other segments have gained half of the records that one has lost since this tick."""
        sums = self.totals.over(first, self.totals.end)
        due = sums[DAILY : WEEKLY + 1].min(axis=0)
        gained = self._gains(sums[None], WINDOWS.searchsorted([min(self.totals.end - first, LONGEST)])).sum()
        return bool(2 * max(gained, sums[RECORDS] @ (sums[JUDGED] == 0)) > due[seat] - sums[SEEN, seat])

    def judged(self, first: int, end: int) -> int:
        """In how many of these ticks some segment's volume was."""
        return int(self.totals.over(first, end, JUDGED).max())

    def terms(self, seat: int, ticks: int) -> NDArray[np.float64]:
        """(ticks, 4) for the last so many, as `Recent` has them."""
        ends = np.arange(self.totals.end - ticks, self.totals.end) + 1
        sums = self.totals.over(ends - 1, ends, slice(None), seat)
        due = sums[:, DAILY : WEEKLY + 1]
        return np.stack([sums[:, SEEN], sums[:, JUDGED], due.min(axis=1), due.max(axis=1)], axis=1)

    def learn(self, ends: NDArray[np.int64], windows: NDArray[np.intp], kept: float) -> NDArray[np.float32]:
        """As `Contrasts.learn` does. Gives the highest z of a loss, by windows."""
        dispersion, lengths = self.dispersion, WINDOWS[windows]
        ticks = np.arange(self.totals.end - _DEPTH, self.totals.end)
        faulty = np.vstack([np.zeros_like(self._sound[:1]), ~self._sound[ticks % _DEPTH]]).cumsum(axis=0)
        sound = faulty[ends - ticks[0]] == faulty[ends - lengths - ticks[0]]
        sums, single = self.totals.over(ends - lengths, ends), lengths == 1
        self._remember(ends[single] - 1, sums[single, RECORDS], sound[single])
        # Pearson's residual, from whichever of the two ways was the nearer.
        seen, due = sums[:, SEEN, None], sums[:, DAILY : WEEKLY + 1]
        share = due / np.maximum(due.sum(axis=2, keepdims=True), TINY)
        expected = share * sums[:, SEEN].sum(axis=1)[:, None, None]
        variance = expected * (1 - share)
        squares = ((seen - expected) ** 2 / np.maximum(variance, 1)).min(axis=1)
        says = np.minimum(variance.max(axis=1), 1) * sound
        former, settled = dispersion.of, dispersion.settled
        squares = np.minimum(squares * (says > 0), np.where(settled, WINSORISED**2 * former, np.inf)[windows])
        z, least = np.zeros(sound.shape), sums[:, DAILY:].min(axis=1)
        # No loss has over a part of the least that is due.
        if (short := ((sums[:, SEEN] * LOSS <= least) & (least > 0) & sound)[:, 1:].any(axis=1)).any():
            found, lost = self.steps(ends[short], windows[short])
            z[short] = (found.z * lost).reshape(-1, z.shape[1])
        dispersion.sums *= np.float32(kept)
        np.add.at(dispersion.sums.swapaxes(0, 1), windows, np.stack([squares, says], axis=1).astype(np.float32))
        dispersion.summarise()
        z = z * sound * np.sqrt(np.where(settled, 1, former / dispersion.of))[windows]
        peaks = np.zeros(len(WINDOWS), np.float32)
        np.maximum.at(peaks, windows, z[:, 1:].max(axis=1, initial=0).astype(np.float32))
        return peaks

    def _remember(self, ticks: NDArray[np.int64], counts: NDArray[np.float64], sound: NDArray[np.bool_]) -> None:
        days, hours = np.divmod(self._calendar.slot_of(ticks), self._calendar.slots)
        for day in set(days.tolist()) - set(self._days.tolist()):
            self._days[day % DAYS], self._past[:, day % DAYS] = day, 0
        # A segment's past begins with its first record.
        sound = sound & (self._past[:, :, 0].any(axis=(0, 1)) | (counts.cumsum(axis=0) > 0))
        np.add.at(self._past, (hours, days % DAYS), np.stack([counts * sound, sound], axis=1).astype(np.float32))
        self._due = {}

    def state(self) -> State:
        past = {"days": self._days.copy(), "past": self._past.copy(), "sound": self._sound.copy()}
        return past | {"totals": self.totals.state(), "dispersion": self.dispersion.sums.copy()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._days, self._past, self._sound = (state[name].copy() for name in ("days", "past", "sound"))
        self.dispersion.sums, self._due = state["dispersion"].copy(), {}
        self.dispersion.summarise()
        self.totals.restore(state["totals"])


def _poisson(seen: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """The deviance."""
    return np.asarray(np.maximum(2 * (xlogy(seen, seen / np.maximum(expected, TINY)) - seen + expected), 0))
