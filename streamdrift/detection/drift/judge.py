"""Sliding windows over the closed panes, and which signals are in alarm at each look."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Signal
from streamdrift.core.spans import DAY, WEEK, Span
from streamdrift.detection.drift.accepted import Accepted
from streamdrift.detection.drift.alarm import Alarm, seeks_probes
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.outlook import STIRRING, Outlook
from streamdrift.detection.drift.probes import Kind
from streamdrift.detection.drift.recovery import Course, Evidence
from streamdrift.detection.drift.rules import Rule, probe_sums
from streamdrift.detection.drift.strengths import Strengths
from streamdrift.detection.drift.windows import Windows
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.panes.tape import Tape

_NEVER = -(2**62)
# Bounds on memory, and on the work that is done in vain for the looks after a change: the strengths that are held at
# once, and the looks times probes for which the evidence of a recovery is weighed at once.
_HELD_STRENGTHS, _WEIGHED = 2**19, 48
# In looks: a signal that returns within this many had not recovered.
_SOON = 32
# An onset is sought this many lengths back from the window that crossed.
_ONSET_WINDOWS = 8
_SEASONS = {"week": WEEK, "day": DAY, "none": 0}


@dataclass(frozen=True)
class Verdict:
    """The looks at these `places` among the closed panes. One at which a signal joins or leaves comes alone.

    `strength` is (looks, signals). `joined` gives the place at which each signal that has just crossed seems to have
    begun, and `left` says whether any has recovered.
    """

    places: range
    strength: Scores
    joined: Mapping[int, int] = field(default_factory=dict)
    left: bool = False

    @property
    def changes(self) -> bool:
        return bool(self.joined) or self.left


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
        self._accepted: Accepted | None = None
        self.expected = False

    def judge(self, panes: Panes, rows_before: int) -> Iterator[Verdict]:
        """Take panes that have just closed, at once, and look at them as their verdicts are asked for."""
        self._terms.drop(self.closed.forget())
        first = len(self.closed.panes)
        self._terms.add(self._rule.terms(self.closed.add(panes, rows_before)))
        return self._verdicts(range(first, len(self.closed.panes)))

    def _verdicts(self, places: range) -> Iterator[Verdict]:
        if self.expected:
            self.clear(end := int(self.closed.panes.index[-1]) + 1)
            if self._accepted:
                self._accepted.postpone(end)
            yield Verdict(places, np.full((len(places), len(self._starts)), np.nan, np.float32))
            return
        for strengths in self._strengths(places):
            place, end = strengths.places.start, strengths.places.stop
            while place < end:
                for verdict in self._until_change(strengths, place):
                    verdict.strength[:, self._unheard] = np.nan
                    yield verdict
                place = verdict.places.stop
                if verdict.left and place < end:
                    strengths = strengths.within(range(place, end), self._clear_from)

    def _windows_at(self, places: range) -> Windows:
        return Windows.over(self._terms.rows, self.closed.panes.index, self._windows, places)

    def _strengths(self, places: range) -> Iterator[Strengths]:
        """For some hundreds of these looks at a time."""
        windows, done = self._windows_at(places), 0
        panes, rows = self.closed.panes.index[places.start :], self.closed.panes.rows[places.start :]
        while done < len(places):
            end = done + max(1, _HELD_STRENGTHS // (len(self._windows) * len(self._probes)))
            # What is accepted changes when it has been learnt, so that look begins a run.
            if self._accepted and (learnt := self._accepted.learnt_at) is not None and learnt > panes[done]:
                end = min(end, int(np.searchsorted(panes, learnt)))
            at, done = slice(done, end), end
            if self._accepted:
                self._learn(self._accepted, windows[at], panes[at])
            values = self._strength_in(windows[at])
            yield Strengths(self._calibration, places[at], panes[at], rows[at], values, self._clear_from)

    @staticmethod
    def _learn(accepted: Accepted, windows: Windows, panes: NDArray[np.int64]) -> None:
        for looks, sums in windows.parts() if accepted.learnt_at is not None else ():
            accepted.learn(sums, panes[looks])

    def _strength_in(self, windows: Windows) -> Scores:
        if self._accepted:
            values = np.concatenate([self._rule.strength(self._accepted.excuse(sums)) for _, sums in windows.parts()])
        else:
            values = self._rule.strength_in(windows)
        return values * self._heard if self._muted else values

    def _until_change(self, strengths: Strengths, place: int) -> Iterator[Verdict]:
        """The looks from this place on, until a further probe is to be blamed or a signal has recovered."""
        joined = self._raise(strengths, place)
        end = self._next_blame(strengths, place)
        if not self.alarms:
            yield Verdict(places := range(place, end), strengths.best[strengths.looks(places)].copy())
            return
        outlook = Outlook(self.alarms, strengths, range(place, end))
        weighed: dict[tuple[int, int], Evidence] = {}
        singles = {each for hopes in outlook.hopes.values() for each in hopes} | ({place} if joined else set())
        for stop in sorted({end, *singles, *(each + 1 for each in singles)} - {place}):
            places, left = range(place, stop), False
            self._add_to_courses(places, joined)
            if place in singles:
                left = self._lower(strengths, outlook, weighed, place)
            else:
                for signal, alarm in self.alarms.items():
                    alarm.looks += len(places)
                    self._courses[signal].stir(len(places))
            if stop == end and not left:
                for signal, alarm in self.alarms.items():
                    outlook.settle(signal, alarm, stop)
            yield Verdict(places, strengths.best[strengths.looks(places)].copy(), joined, left)
            if left:
                return
            place, joined = stop, {}

    def _raise(self, strengths: Strengths, place: int) -> dict[int, int]:
        pane, joined = int(self.closed.panes.index[place]), {}
        for signal in np.flatnonzero(strengths.best[place - strengths.places.start] >= 1).tolist():
            if signal not in self.alarms:
                own = strengths.of(signal, place)
                self.alarms[signal] = Alarm.raised(len(self._windows), self._grace(signal, pane))
                window, probe = np.unravel_index(np.abs(own).argmax(), own.shape)
                joined[signal] = self._onset(place, signal, int(window), int(self._starts[signal] + probe))
                self._courses[signal] = self._course(signal, joined[signal], place)
            if seeks_probes(self.alarms[signal].looks):
                self.alarms[signal].blame(strengths.of(signal, place))
        return joined

    def _next_blame(self, strengths: Strengths, place: int) -> int:
        """The first later place at which a probe is to be blamed, of a signal in alarm or of another; or their end."""
        if place + 1 == strengths.places.stop:
            return place + 1
        blamed, first_looks = (
            np.zeros((len(self._probes), 2), np.bool_),
            np.full(len(self._starts), strengths.places.stop),
        )
        for signal, alarm in self.alarms.items():
            blamed[self._starts[signal] + alarm.probes, np.greater(alarm.signs, 0).astype(np.intp)] = True
            first_looks[signal] = place - alarm.looks
        places, probes, sides = strengths.crossings
        fresh = np.flatnonzero((places > place) & ~blamed[probes, sides])
        # A signal that is not in alarm has an age below zero.
        due = fresh[seeks_probes(places[fresh] - first_looks[self._probes.signal[probes[fresh]]])]
        return int(places[due[0]]) if len(due) else strengths.places.stop

    def _grace(self, signal: int, pane: int) -> int:
        """A signal that comes back soon must next stay away for longer than it did. So must one that keeps coming back
        within a day, as a fault does that shows only at some hours.
        """
        ended, grace = self._recovered.pop(signal, (_NEVER, 0))
        if pane - ended > self._relapse:
            return 0
        return min(max(grace, pane - ended) + _SOON // 4, 2 * self._relapse) if grace or pane - ended <= _SOON else 1

    def _lower(
        self, strengths: Strengths, outlook: Outlook, weighed: dict[tuple[int, int], Evidence], place: int
    ) -> bool:
        """Take one look, alarm by alarm. If any is lowered, the others are settled and the outlook is spent."""
        pane, clear_from = int(self.closed.panes.index[place]), self._clear_from.copy()
        outlooks = dict.fromkeys(self.alarms, outlook)
        for signal, alarm in list(self.alarms.items()):
            if signal not in self.alarms:
                continue
            if self._clear_from[signal] != clear_from[signal]:
                # One of its kin has just recovered, so fewer of its windows count.
                outlook.settle(signal, alarm, place)
                look = range(place, place + 1)
                outlooks[signal] = Outlook({signal: alarm}, strengths.within(look, self._clear_from), look)
                weighed.pop((signal, place), None)
            alarm.looks += 1
            if place not in (hopes := outlooks[signal].hopes.get(signal, {})):
                self._courses[signal].stir(1)
                continue
            if (signal, place) not in weighed:
                ahead = [each for each in hopes if each >= place]
                weighed |= zip(((signal, each) for each in ahead), self._weigh(signal, ahead), strict=False)
            if self._courses[signal].is_over(weighed.pop((signal, place))):
                self._release(signal, pane, hopes[place])
                self._clear_kin(strengths, place, signal, alarm.looks, hopes[place])
        if left := len(self.alarms) < len(outlooks):
            for signal, alarm in self.alarms.items():
                outlooks[signal].settle(signal, alarm, place + 1)
        return left

    def _clear_kin(self, strengths: Strengths, place: int, signal: int, age: int, clear_from: int) -> None:
        """After this signal has recovered, at such an `age` in looks."""
        pane, names = int(self.closed.panes.index[place]), self._probes.names
        for other in self._kin(signal):
            echo = self.alarms.get(other)
            if echo is None:
                self._clear_from[other] = max(self._clear_from[other], clear_from)
            elif clear_from > pane - self._windows[-1] and echo.looks <= age + _SOON:
                since = max(self._clear_from[other], clear_from)
                if np.abs(strengths.of(other, place)[pane + 1 - self._windows >= since]).max(initial=0) < STIRRING:
                    self._clear_from[other] = since
                    # That a column is back is the evidence for the joint signals that it moved.
                    joint = names[other].column != names[signal].column
                    if joint or self._courses[other].is_over(self._weigh(other, [place])[0]):
                        self._release(other, pane, clear_from)

    def _add_to_courses(self, places: range, joined: Container[int]) -> None:
        """The course of a signal that has `joined` at them holds them already."""
        sums, bounds = self._each_pane(places.start, places.stop).sum(axis=0), self._probes.bounds
        for signal, course in self._courses.items():
            if signal not in joined:
                course.total += sums[:, bounds[signal] : bounds[signal + 1]]

    def _each_pane(self, start: int, end: int) -> NDArray[np.float64]:
        """(panes, 3, probes), of the panes at these places, each excused by itself."""
        terms = self._terms.rows[start:end]
        return probe_sums(self._probes, self._accepted.excuse_panes(terms[None])[0] if self._accepted else terms)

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

    def _weigh(self, signal: int, places: list[int]) -> list[Evidence]:
        """The evidence of a recovery, in the probes that crossed or in those that they stand for.

        It is for the first few of these places. The first is the present one.
        """
        alarm, course, index = self.alarms[signal], self._courses[signal], self.closed.panes.index
        first = int(self._starts[signal])
        chosen = np.array(sorted({part for probe in alarm.probes for part in self._rule.parts(first + probe).tolist()}))
        at = np.array(places[: max(1, _WEIGHED // len(chosen))])
        starts = np.searchsorted(index, np.maximum(course.since, index[at] - self.closed.reach + 1))
        latest = np.zeros((3, len(at), len(chosen), (at + 1 - starts).max()))
        for look, (start, place) in enumerate(zip(starts.tolist(), at.tolist(), strict=True)):
            sums = self._probe_sums(start, place + 1)[::-1, :, chosen]
            latest[:, look, :, : len(sums)] = sums.transpose(1, 2, 0)
        later = self._each_pane(at[0] + 1, at[-1] + 1)[:, :, chosen]
        totals = np.concatenate([course.total[None, :, chosen - first], later]).cumsum(axis=0)[at - at[0]]
        ages = alarm.looks + at - at[0]
        return course.weigh(self._calibration, first, chosen - first, totals.swapaxes(0, 1), latest, ages)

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

    def _look_at(self, place: int) -> tuple[int, NDArray[np.float64], Scores]:
        """Its pane, and the sums and strengths of its windows."""
        windows = self._windows_at(range(place, place + 1))
        return int(self.closed.panes.index[place]), windows.sums()[0], self._strength_in(windows)[0]

    def signals(self, chosen: list[int], place: int | None = None) -> list[Signal]:
        """The evidence on these signals at a look of the last verdict, or else at the newest. There must be one."""
        pane, sums, strength = self._look_at(len(self.closed.panes) - 1 if place is None else place)
        counting = (pane + 1 - self._windows)[:, None] >= self._clear_from[self._probes.signal]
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
        self._heard, self._muted = heard, not heard.all()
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
        pane, _, strength = self._look_at(len(self.closed.panes) - 1)
        later = (pane + 1 - self._windows)[:, None] >= np.maximum(self._clear_from, end)[self._probes.signal]
        borne_out = np.logical_or.reduceat((later & (np.abs(strength) >= 1)).any(axis=0), self._starts)
        for signal, course in list(self._courses.items()):
            # An onset may be placed a pane early.
            if first - 1 <= course.since < end and not borne_out[signal]:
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
        sums = self._windows_at(range(len(index) - 1, len(index))).sums()[0]
        self._accepted.take(sums, [at for at, each in enumerate(names) if each.column in columns], int(since))
        if places := range(int(np.searchsorted(index, since)), len(index)):
            self._learn(self._accepted, self._windows_at(places), index[places.start :])
        self.alarms, self._courses = {}, {}

    def _nothing_accepted(self) -> Accepted:
        season = _SEASONS[self._calibration.seasons.season] // self._hop.size
        return Accepted(self._rule, self._calibration.windows, max(season, _SOON))

    def rewind(self, pane: int) -> None:
        """After the closed panes from `pane` on have been forgotten. Alarms stay raised."""
        self._terms = Tape(self._rule.terms(self.closed.panes))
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
        self._terms = Tape(self._rule.terms(self.closed.panes))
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
