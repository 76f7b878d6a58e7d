"""Sliding windows over the closed panes, and which signals are in alarm at each look."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Signal
from streamdrift.core.spans import DAY, WEEK, Span
from streamdrift.detection.drift.accepted import Accepted
from streamdrift.detection.drift.alarm import STIRRING, Alarm
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.deviations import Scores, running_sums
from streamdrift.detection.drift.probes import Kind
from streamdrift.detection.drift.recovery import Course
from streamdrift.detection.drift.rules import Rule, probe_sums
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.panes.tape import Tape

_NEVER = -(2**62)
_CHUNK_VALUES = 30_000
# For so few looks, adding up each window is quicker than running sums over the longest.
_FEW_LOOKS = 2
# In looks: a signal that returns within this many had not recovered.
_SOON = 32
# An alarm older than this seldom gains a probe, so only one look in `_BLAME_EVERY` seeks one.
_OLD, _BLAME_EVERY = 16, 4
# An onset is sought this many lengths back from the window that crossed.
_ONSET_WINDOWS = 8
_SEASONS = {"week": WEEK, "day": DAY, "none": 0}


@dataclass(frozen=True)
class Verdict:
    """One look at pane number `place` of the closed ones.

    `strength` is per signal. `joined` gives the place at which each signal that has just crossed seems to have begun,
    and `left` says whether any has recovered.
    """

    place: int
    strength: Scores
    joined: Mapping[int, int]
    left: bool


class Judge:
    """`heard` marks the probes that are not muted. Signals are numbered as in the calibration.

    While the panes are `expected`, no alarm is raised or lowered.
    """

    def __init__(
        self, calibration: Calibration, rule: Rule, hop: Span, heard: NDArray[np.bool_], closed: Closed
    ) -> None:
        self._calibration, self._probes, self._rule, self._hop = calibration, calibration.probes, rule, hop
        self._heard, self._muted, self.closed = heard, not heard.all(), closed
        self._windows = np.array(calibration.windows)
        self._starts = self._probes.bounds[:-1]
        self._unheard = ~np.logical_or.reduceat(heard, self._starts)
        self._terms = Tape(rule.terms(closed.panes))
        self.alarms: dict[int, Alarm] = {}
        self._courses: dict[int, Course] = {}
        # For each signal: windows that reach back before this pane hold a change that is over, and do not count.
        self._clear_from = np.full(len(self._starts), _NEVER)
        # For each signal that has recovered: the pane at which it did, and how patient it had been.
        self._recovered: dict[int, tuple[int, int]] = {}
        self._relapse = max(_SOON, DAY // hop.size if hop.timed else 0)
        self._last: tuple[int, NDArray[np.float64], Scores] | None = None
        self._accepted: Accepted | None = None
        self.expected = False

    def judge(self, panes: Panes, rows_before: int) -> Iterator[Verdict]:
        """Take panes that have just closed, at once, and look at each in turn as its verdict is asked for."""
        self._terms.drop(self.closed.forget())
        first = len(self.closed.panes)
        self._terms.add(self._rule.terms(self.closed.add(panes, rows_before)))
        return self._verdicts(first)

    def _verdicts(self, first: int) -> Iterator[Verdict]:
        for place, sums, strength in self._looks(first):
            pane = int(self.closed.panes.index[place])
            self._last = pane, sums, strength
            if self.expected:
                self.clear(pane + 1)
                yield Verdict(place, np.full(len(self._starts), np.nan, np.float32), {}, False)
                continue
            best = self._strongest(strength, pane)
            joined, left = {}, False
            if self.alarms or best.max() >= 1:
                for signal, course in self._courses.items():
                    course.total += self._sums_of(signal, place, place + 1)[0]
                joined = self._raise(place, strength, np.flatnonzero(best >= 1))
                left = self._lower(place, strength)
            best[self._unheard] = np.nan
            yield Verdict(place, best, joined, left)

    def _looks(self, first: int) -> Iterator[tuple[int, NDArray[np.float64], Scores]]:
        for places, sums in self._window_sums(first):
            strength = self._rule.strength(self._excused(self._accepted, places, sums) if self._accepted else sums)
            if self._muted:
                strength *= self._heard
            yield from zip(places, sums, strength, strict=True)

    def _excused(self, accepted: Accepted, places: range, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        excused = np.empty_like(sums)
        for at, pane in enumerate(self.closed.panes.index[places].tolist()):
            if self.expected:
                accepted.postpone(pane + 1)
            else:
                accepted.learn(sums[at], pane)
            excused[at] = accepted.excuse(sums[at])
        return excused

    def _window_sums(self, first: int) -> Iterator[tuple[range, NDArray[np.float64]]]:
        """For a few of the places from `first` on at a time, (looks, windows, terms)."""
        index, terms = self.closed.panes.index, self._terms.rows
        starts = np.searchsorted(index, index[first:, None] - self._windows, "right")
        if len(starts) <= _FEW_LOOKS:
            for place, own in enumerate(starts.tolist(), first):
                # Each window is the next shorter one and the panes before that.
                sums = np.empty((len(own), terms.shape[1]))
                for window, (end, start) in enumerate(pairwise([place + 1, *own])):
                    terms[start:end].sum(axis=0, out=sums[window])
                    sums[window] += sums[window - 1] if window else 0
                yield range(place, place + 1), sums[None]
            return
        base = int(starts[0, -1])
        running = running_sums(terms[base:])
        step = max(1, _CHUNK_VALUES // (len(self._windows) * len(self._probes)))
        for done in range(0, len(starts), step):
            places = range(first + done, min(first + done + step, len(index)))
            sums = running.take(starts[done : done + step] - base, axis=0)
            yield places, np.subtract(running[places.start + 1 - base : places.stop + 1 - base, None], sums, out=sums)

    def _strongest(self, strength: Scores, pane: int) -> Scores:
        """Of each signal, over its probes and the windows that count."""
        if self._clear_from.max() <= pane + 1 - self._calibration.windows[-1]:
            return np.maximum.reduceat(np.abs(strength).max(axis=0), self._starts)
        best: Scores = (np.maximum.reduceat(np.abs(strength), self._starts, axis=-1) * self._counting(pane)).max(axis=0)
        return best

    def _counting(self, pane: int) -> NDArray[np.bool_]:
        """(windows, signals)."""
        counting: NDArray[np.bool_] = (pane + 1 - self._windows)[:, None] >= self._clear_from
        return counting

    def _raise(self, place: int, strength: Scores, crossed: NDArray[np.intp]) -> dict[int, int]:
        pane, joined = int(self.closed.panes.index[place]), {}
        for signal in crossed.tolist():
            first, own = int(self._starts[signal]), self._own(strength, signal, pane)
            if signal not in self.alarms:
                self.alarms[signal] = Alarm.raised(len(self._windows), self._grace(signal, pane))
                window, probe = np.unravel_index(np.abs(own).argmax(), own.shape)
                joined[signal] = self._onset(place, signal, int(window), first + int(probe))
                self._courses[signal] = self._course(signal, joined[signal], place)
            elif self.alarms[signal].looks > _OLD and self.alarms[signal].looks % _BLAME_EVERY:
                continue
            windows, probes = np.nonzero(np.abs(own) >= 1)
            self.alarms[signal].blame(probes, np.sign(own[windows, probes]))
        return joined

    def _grace(self, signal: int, pane: int) -> int:
        """A signal that comes back soon must next stay away for longer than it did. So must one that keeps coming back
        within a day, as a fault does that shows only at some hours.
        """
        ended, grace = self._recovered.pop(signal, (_NEVER, 0))
        if pane - ended > self._relapse:
            return 0
        return min(max(grace, pane - ended) + _SOON // 4, 2 * self._relapse) if grace or pane - ended <= _SOON else 1

    def _lower(self, place: int, strength: Scores) -> bool:
        pane, rows = int(self.closed.panes.index[place]), int(self.closed.panes.rows[place])
        before, usual, names = len(self.alarms), self._calibration.rows_per_look, self._probes.names
        for signal, alarm in list(self.alarms.items()):
            if signal not in self.alarms:
                continue
            own = self._own(strength, signal, pane)
            clear_from = alarm.recovered_at(own, self._calibration.windows, pane, rows, usual)
            # Another probe of the signal may have crossed in a window that holds nothing of the change that is over.
            if clear_from is None or np.abs(own[pane + 1 - self._windows >= clear_from]).max(initial=0) >= 1:
                self._courses[signal].stir()
                continue
            if not self._is_back(signal, place):
                continue
            self._release(signal, pane, clear_from)
            for other in self._kin(signal):
                echo = self.alarms.get(other)
                if echo is None:
                    self._clear_from[other] = max(self._clear_from[other], clear_from)
                elif clear_from > pane - self._windows[-1] and echo.looks <= alarm.looks + _SOON:
                    fresh = self._own(strength, other, pane)[pane + 1 - self._windows >= clear_from]
                    if np.abs(fresh).max(initial=0) < STIRRING:
                        self._clear_from[other] = max(self._clear_from[other], clear_from)
                        # That a column is back is the evidence for the joint signals that it moved.
                        if names[other].column != names[signal].column or self._is_back(other, place):
                            self._release(other, pane, clear_from)
        return len(self.alarms) < before

    def _sums_of(self, signal: int, start: int, end: int) -> NDArray[np.float64]:
        """(panes, 3, probes), of the panes at these places."""
        own = slice(self._probes.bounds[signal], self._probes.bounds[signal + 1])
        return self._probe_sums(start, end)[:, :, own]

    def _probe_sums(self, start: int, end: int) -> NDArray[np.float64]:
        terms = self._terms.rows[start:end]
        return probe_sums(self._probes, self._accepted.excuse_panes(terms) if self._accepted else terms)

    def _course(self, signal: int, onset: int, place: int) -> Course:
        total = self._sums_of(signal, onset, place + 1).sum(axis=0)
        return Course(int(self.closed.panes.index[onset]), total, np.zeros_like(total))

    def _is_back(self, signal: int, place: int) -> bool:
        """Whether there is evidence of a recovery, in the probes that crossed or in those that they stand for."""
        alarm, first, index = self.alarms[signal], int(self._starts[signal]), self.closed.panes.index
        places = np.unique(np.concatenate([self._rule.parts(first + probe) for probe in alarm.probes])) - first
        start = int(np.searchsorted(index, max(self._courses[signal].since, index[place] - self.closed.reach + 1)))
        latest = self._sums_of(signal, start, place + 1)[:, :, places]
        return self._courses[signal].is_over(self._calibration, first, places, latest, alarm.looks)

    def _own(self, strength: Scores, signal: int, pane: int) -> Scores:
        """The strengths of a signal's probes, with zeros in the windows that do not count."""
        own = strength[:, self._probes.bounds[signal] : self._probes.bounds[signal + 1]]
        if self._clear_from[signal] <= pane + 1 - self._calibration.windows[-1]:
            return own
        counted: Scores = own * (pane + 1 - self._windows >= self._clear_from[signal])[:, None]
        return counted

    def _release(self, signal: int, pane: int, clear_from: int) -> None:
        self._recovered[signal] = pane, self.alarms.pop(signal).grace
        del self._courses[signal]
        self._clear_from[signal] = max(self._clear_from[signal], clear_from)

    def _kin(self, signal: int) -> list[int]:
        """The signals that the same fault would have moved: those of its column, and the joint ones if no other column
        is in alarm. Their long windows would otherwise hold the incident open, or open the next.
        """
        names = self._probes.names
        columns = {names[signal].column}
        if {names[other].column for other in self.alarms} <= {*columns, None}:
            columns.add(None)
        return [other for other, name in enumerate(names) if name.column in columns and other != signal]

    def _onset(self, place: int, signal: int, window: int, probe: int) -> int:
        """The most likely place of a step (Hinkley 1970): that from which on the residuals are most significant."""
        index = self.closed.panes.index
        reach = min(_ONSET_WINDOWS * int(self._windows[window]), self.closed.reach)
        first = min(int(np.searchsorted(index, max(index[place] - reach + 1, self._clear_from[signal]))), place)
        members = slice(self._probes.bounds[signal], self._probes.bounds[signal + 1])
        if self._rule.stands_alone(probe):
            members = slice(probe, probe + 1)
        terms = self._probe_sums(first, place + 1)[::-1, :, members].cumsum(axis=0)
        mean = self._probes.mean[members]
        variance = np.where(
            self._probes.kind[members] <= Kind.FLAT, mean * (1 - mean) + 1e-3, self._probes.variance[members]
        )
        evidence = (terms[:, 0] - terms[:, 2]) ** 2 / (np.maximum(terms[:, 1], 1) * variance)
        return place - int(evidence.sum(axis=1).argmax())

    def _last_look(self) -> tuple[int, NDArray[np.float64], Scores]:
        if self._last is None:
            place, sums, strength = next(self._looks(len(self.closed.panes) - 1))
            self._last = int(self.closed.panes.index[place]), sums, strength
        return self._last

    def signals(self, chosen: list[int]) -> list[Signal]:
        """The evidence on these signals at the last look. There must have been one."""
        pane, sums, strength = self._last_look()
        counting = self._counting(pane)[:, self._probes.signal]
        rows = sums[:, len(self._probes) : 2 * len(self._probes)]
        ranked = np.where(counting & (rows > 0.5) & self._heard & (self._probes.weight > 0), np.abs(strength), -1)
        windows, highest = ranked.argmax(axis=0), ranked.max(axis=0)
        bounds = self._probes.bounds
        probes = np.array([bounds[s] + highest[bounds[s] : bounds[s + 1]].argmax() for s in chosen], np.intp)
        excused = self._accepted.excuse(sums) if self._accepted else sums
        pvalues, effects = self._rule.pvalues(excused, windows[probes], probes), self._rule.effects(sums)
        lacking = "in an expected period" if self.expected else "too few recent values"
        signals = []
        for signal, probe, pvalue in zip(chosen, probes.tolist(), pvalues.tolist(), strict=True):
            name, window = self._probes.names[signal], windows[probe]
            if highest[probe] < 0:
                signals.append(Signal(*name, reason="muted" if self._unheard[signal] else lacking))
            else:
                length = str(self._hop * int(self._windows[window]))
                signals.append(Signal(*name, max(pvalue, 1e-300), float(effects[window, signal]), window=length))
        order = sorted(range(len(chosen)), key=lambda at: (signals[at].pvalue or 2, -highest[probes[at]]))
        return [signals[at] for at in order]

    def hear(self, heard: NDArray[np.bool_], pane: int) -> None:
        """From this pane on. A signal that is heard again does not look back into the time when it was not."""
        again = np.logical_or.reduceat(heard & ~self._heard, self._starts)
        self.clear(pane, np.flatnonzero(again).tolist())
        self._heard, self._muted, self._last = heard, not heard.all(), None
        self._unheard = ~np.logical_or.reduceat(heard, self._starts)
        for signal in [each for each, alarm in self.alarms.items() if not self._hears(each, alarm)]:
            del self.alarms[signal], self._courses[signal]

    def _hears(self, signal: int, alarm: Alarm) -> bool:
        return bool(self._heard[self._starts[signal] :][alarm.probes].any())

    def clear(self, pane: int, signals: Iterable[int] | None = None) -> None:
        """Windows that reach back before this pane do not count, for those of the `signals` that are not in alarm."""
        calm = [each for each in (range(len(self._starts)) if signals is None else signals) if each not in self.alarms]
        self._clear_from[calm] = np.maximum(self._clear_from[calm], pane)

    def unlearn(self, first: int, end: int) -> None:
        """These panes have turned out to be expected. An alarm that began in them stays if later panes bear it out."""
        if not len(self.closed.panes):
            return
        pane, _, strength = self._last_look()
        later = pane + 1 - self._windows >= end
        for signal, course in list(self._courses.items()):
            # An onset may be placed a pane early.
            if first - 1 <= course.since < end and np.abs(self._own(strength, signal, pane)[later]).max(initial=0) < 1:
                del self.alarms[signal], self._courses[signal]
        self.clear(min(end, pane + 1))

    def accept(self) -> None:
        """The windows as they now are become normal. The columns in alarm, and what they move, are learnt afresh."""
        if not len(index := self.closed.panes.index):
            return
        names, self._accepted = self._probes.names, self._accepted or self._nothing_accepted()
        columns = {None, *(names[each].column for each in self.alarms)} if self.alarms else set()
        # The pane of an onset is only partly changed, and older panes than these are held or not by chance.
        since = max([index[-1] + 1 - self.closed.reach, *(each.since + 1 for each in self._courses.values())])
        self._accepted.take(
            self._last_look()[1], [at for at, each in enumerate(names) if each.column in columns], int(since)
        )
        for places, sums in self._window_sums(int(np.searchsorted(index, since))):
            for pane, own in zip(index[places].tolist(), sums, strict=True):
                self._accepted.learn(own, pane)
        self.alarms, self._courses, self._last = {}, {}, None

    def _nothing_accepted(self) -> Accepted:
        season = _SEASONS[self._calibration.seasons.season] // self._hop.size
        return Accepted(self._rule, self._calibration.windows, max(season, _SOON))

    def rewind(self, pane: int) -> None:
        """After the closed panes from `pane` on have been forgotten. Alarms stay raised."""
        self._terms, self._last = Tape(self._rule.terms(self.closed.panes)), None
        self._clear_from = np.minimum(self._clear_from, pane)
        self._recovered = {signal: (min(ended, pane), grace) for signal, (ended, grace) in self._recovered.items()}
        for signal, alarm in self.alarms.items():
            alarm.rewind(pane)
            self._courses[signal].since = min(self._courses[signal].since, pane)
        if self._accepted:
            self._accepted.rewind(pane)

    def state(self) -> State:
        return {
            "alarms": [[signal, alarm.state()] for signal, alarm in self.alarms.items()],
            "courses": [[signal, course.state()] for signal, course in self._courses.items()],
            "clear_from": self._clear_from.copy(),
            "recovered": [[signal, *recovery] for signal, recovery in self._recovered.items()],
            "accepted": self._accepted and self._accepted.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """After the closed panes have been restored. The alarms of signals that are now muted are dropped."""
        self._terms, self._last = Tape(self._rule.terms(self.closed.panes)), None
        alarms = {signal: Alarm.from_state(alarm) for signal, alarm in state["alarms"]}
        self.alarms = {signal: alarm for signal, alarm in alarms.items() if self._hears(signal, alarm)}
        if state["accepted"]:
            self._accepted = self._nothing_accepted()
            self._accepted.restore(state["accepted"])
        self._clear_from = state["clear_from"].copy()
        self._recovered = {signal: (pane, grace) for signal, pane, grace in state["recovered"]}
        courses = {signal: Course.from_state(course) for signal, course in state["courses"]}
        self._courses = {signal: courses.get(signal) or self._course_so_far(signal) for signal in self.alarms}

    def _course_so_far(self, signal: int) -> Course:
        """For a state that holds none, from the panes that it does hold."""
        place, probe = len(self.closed.panes) - 1, int(self._starts[signal]) + self.alarms[signal].probes[0]
        return self._course(signal, self._onset(place, signal, len(self._windows) - 1, probe), place)
