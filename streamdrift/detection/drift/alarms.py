"""Which signals are in alarm. They are followed through many looks at a time, and singly only where one may change."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamdrift.core.ports import State
from streamdrift.core.spans import DAY, Span
from streamdrift.detection.drift.alarm import Alarm, blamed, seeks_probes
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.outlook import STIRRING, Outlook
from streamdrift.detection.drift.probes import Kind
from streamdrift.detection.drift.recovery import Course, Evidence
from streamdrift.detection.drift.strengths import Strengths
from streamdrift.detection.drift.terms import Terms

_NEVER = -(2**62)
# In looks: a signal that returns within this many had not recovered.
SOON = 32
# An onset is sought this many lengths back from the window that crossed.
_ONSET_WINDOWS = 8
# The evidence of a recovery is weighed for so many looks times probes at once. What follows a recovery is in vain.
_WEIGHED = 32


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


class Alarms:
    """`raised` has those that are, by signal.

    For each signal, windows that reach back before its pane in `clear_from` hold a change that is over, and do not
    count.
    """

    def __init__(self, terms: Terms, hop: Span) -> None:
        self._terms, self._closed, self._calibration = terms, terms.closed, terms.calibration
        self._probes, self._windows = terms.calibration.probes, np.array(terms.calibration.windows)
        self._starts = self._probes.bounds[:-1]
        self.raised: dict[int, Alarm] = {}
        self._courses: dict[int, Course] = {}
        self.clear_from = np.full(len(self._starts), _NEVER)
        # For each signal that has recovered: the pane at which it did, and how patient it had been.
        self._recovered: dict[int, tuple[int, int]] = {}
        self._relapse = max(SOON, DAY // hop.size if hop.timed else 0)

    def follow(self, strengths: Strengths) -> Iterator[Verdict]:
        """Take these looks as their verdicts are asked for."""
        place, end = strengths.places.start, strengths.places.stop
        while place < end:
            for verdict in self._until_change(strengths, place):
                yield verdict
            place = verdict.places.stop
            if verdict.left and place < end:
                strengths = strengths.within(range(place, end), self.clear_from)

    def _until_change(self, strengths: Strengths, place: int) -> Iterator[Verdict]:
        """The looks from this place on, until a further probe is to be blamed or a signal has recovered."""
        end, signals = self._next_blame(strengths, place)
        joined = self._raise(strengths, place, signals) if end == place else {}
        if end == place:
            end = self._next_blame(strengths, place, after=1)[0]
        if not self.raised:
            yield Verdict(places := range(place, end), strengths.best[strengths.looks(places)])
            return
        outlook = Outlook(self.raised, strengths, range(place, end))
        weighed: dict[tuple[int, int], Evidence] = {}
        singles = {each for hopes in outlook.hopes.values() for each in hopes} | ({place} if joined else set())
        for stop in sorted({end, *singles, *(each + 1 for each in singles)} - {place}):
            places, left = range(place, stop), False
            self._add_to_courses(places, joined)
            if place in singles:
                left = self._lower(strengths, outlook, weighed, place)
            else:
                for signal, alarm in self.raised.items():
                    alarm.looks += len(places)
                    self._courses[signal].stir(len(places))
            if stop == end and not left:
                outlook.settle(self.raised, stop)
            yield Verdict(places, strengths.best[strengths.looks(places)], joined, left)
            if left:
                return
            place, joined = stop, {}

    def _next_blame(self, strengths: Strengths, place: int, after: int = 0) -> tuple[int, list[int]]:
        """The first place at which signals have a further probe to blame, and those signals; or the end of the looks.

        The alarms have taken the looks below `place`, and it is sought from so many looks `after` that.
        """
        end = strengths.places.stop
        if not (strengths.best[place + after - strengths.places.start :] >= 1).any():
            return end, []
        known, (probes, signs) = np.zeros((len(self._probes), 2), np.bool_), blamed(self.raised, self._starts)
        known[probes, signs.clip(0)] = True
        # A signal that is not in alarm has an age below zero.
        born = np.full(len(self._starts), end)
        born[list(self.raised)] = [place - alarm.looks for alarm in self.raised.values()]
        places, probes, sides = strengths.crossings
        fresh = (places >= place + after) & ~known[probes, sides]
        places, signals = places[fresh], self._probes.signal[probes[fresh]]
        sought = seeks_probes(places - born[signals])
        first = int(places[sought].min(initial=end))
        return first, sorted(set(signals[sought & (places == first)].tolist()))

    def _raise(self, strengths: Strengths, place: int, signals: list[int]) -> dict[int, int]:
        pane, joined = int(self._closed.panes.index[place]), {}
        for signal in signals:
            own = strengths.of(signal, place)
            if signal not in self.raised:
                self.raised[signal] = Alarm.raised(len(self._windows), self._grace(signal, pane))
                window, probe = np.unravel_index(np.abs(own).argmax(), own.shape)
                joined[signal] = self._onset(place, signal, int(window), int(self._starts[signal] + probe))
                self._courses[signal] = self._course(signal, joined[signal], place)
            self.raised[signal].blame(own)
        return joined

    def _grace(self, signal: int, pane: int) -> int:
        """A signal that comes back soon must next stay away for longer than it did. So must one that keeps coming back
        within a day, as a fault does that shows only at some hours.
        """
        ended, grace = self._recovered.pop(signal, (_NEVER, 0))
        if pane - ended > self._relapse:
            return 0
        return min(max(grace, pane - ended) + SOON // 4, 2 * self._relapse) if grace or pane - ended <= SOON else 1

    def _onset(self, place: int, signal: int, window: int, probe: int) -> int:
        """The most likely place of a step (Hinkley 1970): that from which on the residuals are most significant."""
        index = self._closed.panes.index
        reach = min(_ONSET_WINDOWS * int(self._windows[window]), self._closed.reach)
        first = min(int(np.searchsorted(index, max(index[place] - reach + 1, self.clear_from[signal]))), place)
        members = slice(self._probes.bounds[signal], self._probes.bounds[signal + 1])
        if self._terms.rule.stands_alone(probe):
            members = slice(probe, probe + 1)
        terms = self._terms.together(first, place + 1)[::-1, :, members].cumsum(axis=0)
        mean = self._probes.mean[members]
        variance = np.where(
            self._probes.kind[members] <= Kind.FLAT, mean * (1 - mean) + 1e-3, self._probes.variance[members]
        )
        evidence = (terms[:, 0] - terms[:, 2]) ** 2 / (np.maximum(terms[:, 1], 1) * variance)
        return place - int(evidence.sum(axis=1).argmax())

    def _course(self, signal: int, onset: int, place: int) -> Course:
        total = self._terms.together(onset, place + 1)[:, :, slice(*self._probes.bounds[signal : signal + 2])].sum(
            axis=0
        )
        return Course(int(self._closed.panes.index[onset]), total, np.zeros_like(total))

    def _add_to_courses(self, places: range, joined: Container[int]) -> None:
        """The course of a signal that has `joined` at them holds them already."""
        sums, bounds = self._terms.singly(places.start, places.stop).sum(axis=0), self._probes.bounds
        for signal, course in self._courses.items():
            if signal not in joined:
                course.total += sums[:, bounds[signal] : bounds[signal + 1]]

    def _lower(
        self, strengths: Strengths, outlook: Outlook, weighed: dict[tuple[int, int], Evidence], place: int
    ) -> bool:
        """Take one look, alarm by alarm. If any is lowered, the others are settled and the outlook is spent."""
        pane, clear_from = int(self._closed.panes.index[place]), self.clear_from.copy()
        before, redone = len(self.raised), set()
        for signal, alarm in list(self.raised.items()):
            if signal not in self.raised:
                continue
            hopes = outlook.hopes.get(signal, {})
            if self.clear_from[signal] != clear_from[signal]:
                # One of its kin has just recovered, so fewer of its windows count.
                alone, look = {signal: alarm}, range(place, place + 1)
                outlook.settle(alone, place)
                own = Outlook(alone, strengths.within(look, self.clear_from), look)
                own.settle(alone, look.stop)
                hopes = own.hopes.get(signal, {})
                redone.add(signal)
                weighed.pop((signal, place), None)
            alarm.looks += 1
            if place not in hopes:
                self._courses[signal].stir(1)
                continue
            if (signal, place) not in weighed:
                ahead = [each for each in hopes if each >= place]
                weighed |= zip(((signal, each) for each in ahead), self._weigh(signal, ahead), strict=False)
            if self._courses[signal].is_over(weighed.pop((signal, place))):
                self._release(signal, pane, hopes[place])
                self._clear_kin(strengths, place, signal, alarm.looks, hopes[place])
        if left := len(self.raised) < before:
            outlook.settle({each: alarm for each, alarm in self.raised.items() if each not in redone}, place + 1)
        return left

    def _weigh(self, signal: int, places: list[int]) -> list[Evidence]:
        """The evidence of a recovery, in the probes that crossed or in those that they stand for.

        It is for the first few of these places. The first is the present one.
        """
        alarm, course, index = self.raised[signal], self._courses[signal], self._closed.panes.index
        first = int(self._starts[signal])
        chosen = np.array(
            sorted({part for probe in alarm.probes for part in self._terms.rule.parts(first + probe).tolist()})
        )
        at = np.array(places[: max(1, _WEIGHED // len(chosen))])
        starts = np.searchsorted(index, np.maximum(course.since, index[at] - self._closed.reach + 1))
        latest = np.zeros((3, len(at), len(chosen), (at + 1 - starts).max()))
        for look, (start, place) in enumerate(zip(starts.tolist(), at.tolist(), strict=True)):
            sums = self._terms.together(start, place + 1)[::-1, :, chosen]
            latest[:, look, :, : len(sums)] = sums.transpose(1, 2, 0)
        later = self._terms.singly(at[0] + 1, at[-1] + 1)[:, :, chosen]
        totals = np.concatenate([course.total[None, :, chosen - first], later]).cumsum(axis=0)[at - at[0]]
        ages = alarm.looks + at - at[0]
        return course.weigh(self._calibration, first, chosen - first, totals.swapaxes(0, 1), latest, ages)

    def _clear_kin(self, strengths: Strengths, place: int, signal: int, age: int, clear_from: int) -> None:
        """After this signal has recovered, at such an `age` in looks."""
        pane, names = int(self._closed.panes.index[place]), self._probes.names
        for other in self._kin(signal):
            echo = self.raised.get(other)
            if echo is None:
                self.clear_from[other] = max(self.clear_from[other], clear_from)
            elif clear_from > pane - self._windows[-1] and echo.looks <= age + SOON:
                since = max(self.clear_from[other], clear_from)
                if np.abs(strengths.of(other, place)[pane + 1 - self._windows >= since]).max(initial=0) < STIRRING:
                    self.clear_from[other] = since
                    # That a column is back is the evidence for the joint signals that it moved.
                    joint = names[other].column != names[signal].column
                    if joint or self._courses[other].is_over(self._weigh(other, [place])[0]):
                        self._release(other, pane, clear_from)

    def _release(self, signal: int, pane: int, clear_from: int) -> None:
        self._recovered[signal] = pane, self.raised.pop(signal).grace
        del self._courses[signal]
        self.clear_from[signal] = max(self.clear_from[signal], clear_from)

    def _kin(self, signal: int) -> list[int]:
        """The signals that the same fault would have moved: those of its column, and the joint ones if no other column
        is in alarm. Their long windows would otherwise hold the incident open, or open the next.
        """
        names = self._probes.names
        columns = {names[signal].column}
        if {names[other].column for other in self.raised} <= {*columns, None}:
            columns.add(None)
        return [other for other, name in enumerate(names) if name.column in columns and other != signal]

    def clear(self, pane: int, signals: Iterable[int]) -> None:
        """Windows that reach back before this pane do not count, for those of the `signals` that are not in alarm."""
        calm = [each for each in signals if each not in self.raised]
        self.clear_from[calm] = np.maximum(self.clear_from[calm], pane)

    def onsets(self) -> dict[int, int]:
        """The pane at which the change began, for each signal in alarm."""
        return {signal: course.since for signal, course in self._courses.items()}

    def drop(self, signals: Iterable[int]) -> None:
        """Lower their alarms, though they have not recovered."""
        for signal in list(signals):
            del self.raised[signal], self._courses[signal]

    def rewind(self, pane: int) -> None:
        self.clear_from = np.minimum(self.clear_from, pane)
        self._recovered = {signal: (min(ended, pane), grace) for signal, (ended, grace) in self._recovered.items()}
        for signal, alarm in self.raised.items():
            alarm.rewind(pane)
            self._courses[signal].since = min(self._courses[signal].since, pane)

    def state(self) -> State:
        return {
            "alarms": [[signal, alarm.state()] for signal, alarm in self.raised.items()],
            "courses": [[signal, course.state()] for signal, course in self._courses.items()],
            "clear_from": self.clear_from.copy(),
            "recovered": [[signal, *recovery] for signal, recovery in self._recovered.items()],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.raised = {signal: Alarm.from_state(alarm) for signal, alarm in state["alarms"]}
        self.clear_from = state["clear_from"].copy()
        self._recovered = {signal: (pane, grace) for signal, pane, grace in state["recovered"]}
        courses = {signal: Course.from_state(course) for signal, course in state["courses"]}
        self._courses = {signal: courses.get(signal) or self._course_so_far(signal) for signal in self.raised}

    def _course_so_far(self, signal: int) -> Course:
        """For a state that holds none, from the panes that it does hold."""
        place, probe = len(self._closed.panes) - 1, int(self._starts[signal]) + self.raised[signal].probes[0]
        return self._course(signal, self._onset(place, signal, len(self._windows) - 1, probe), place)
