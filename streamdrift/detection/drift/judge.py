"""Sliding windows over the closed panes, and which signals are in alarm at each look."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Signal
from streamdrift.core.spans import DAY, WEEK, Span
from streamdrift.detection.drift.accepted import Accepted
from streamdrift.detection.drift.alarm import Alarm
from streamdrift.detection.drift.alarms import SOON, Alarms, Verdict
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.rules import Rule
from streamdrift.detection.drift.strengths import Strengths
from streamdrift.detection.drift.terms import Terms
from streamdrift.detection.drift.windows import Windows
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed

# Bounds memory, and the work that is done in vain for the looks after a change.
_HELD_STRENGTHS = 2**19
_SEASONS = {"week": WEEK, "day": DAY, "none": 0}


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
        self._terms = Terms(calibration, rule, closed)
        self._alarms = Alarms(self._terms, hop)
        self.expected = False

    @property
    def alarms(self) -> Mapping[int, Alarm]:
        """By signal, as of the last verdict."""
        return self._alarms.raised

    def judge(self, panes: Panes, rows_before: int) -> Iterator[Verdict]:
        """Take panes that have just closed, at once, and look at them as their verdicts are asked for."""
        return self._verdicts(self._terms.add(panes, rows_before))

    def _verdicts(self, places: range) -> Iterator[Verdict]:
        if self.expected:
            self.clear(end := int(self.closed.panes.index[-1]) + 1)
            if self._terms.accepted:
                self._terms.accepted.postpone(end)
            yield Verdict(places, np.full((len(places), len(self._starts)), np.nan, np.float32))
            return
        for strengths in self._strengths(places):
            for verdict in self._alarms.follow(strengths):
                yield replace(verdict, strength=np.where(self._unheard, np.nan, verdict.strength))

    def _strengths(self, places: range) -> Iterator[Strengths]:
        """For some hundreds of these looks at a time."""
        windows, accepted, done = self._terms.windows(places), self._terms.accepted, 0
        panes, rows = self.closed.panes.index[places.start :], self.closed.panes.rows[places.start :]
        while done < len(places):
            end = done + max(1, _HELD_STRENGTHS // (len(self._windows) * len(self._probes)))
            # What is accepted changes when it has been learnt, so that look begins a run.
            if accepted and (learnt := accepted.learnt_at) is not None and learnt > panes[done]:
                end = min(end, int(np.searchsorted(panes, learnt)))
            at, done = slice(done, end), end
            self._terms.learn(windows[at], panes[at])
            values = self._strength_in(windows[at])
            yield Strengths(self._calibration, places[at], panes[at], rows[at], values, self._alarms.clear_from)

    def _strength_in(self, windows: Windows) -> Scores:
        values = self._terms.strength_in(windows)
        return values * self._heard if self._muted else values

    def _look_at(self, place: int) -> tuple[int, NDArray[np.float64], Scores]:
        """Its pane, and the sums and strengths of its windows."""
        windows = self._terms.windows(range(place, place + 1))
        return int(self.closed.panes.index[place]), windows.sums()[0], self._strength_in(windows)[0]

    def signals(self, chosen: list[int], place: int | None = None) -> list[Signal]:
        """The evidence on these signals at a look of the last verdict, or else at the newest. There must be one."""
        pane, sums, strength = self._look_at(len(self.closed.panes) - 1 if place is None else place)
        counting = (pane + 1 - self._windows)[:, None] >= self._alarms.clear_from[self._probes.signal]
        rows = sums[:, len(self._probes) : 2 * len(self._probes)]
        ranked = np.where(counting & (rows > 0.5) & self._heard & (self._probes.weight > 0), np.abs(strength), -1)
        windows, highest = ranked.argmax(axis=0), ranked.max(axis=0)
        bounds = self._probes.bounds
        probes = np.array([bounds[s] + highest[bounds[s] : bounds[s + 1]].argmax() for s in chosen], np.intp)
        excused = self._terms.accepted.excuse(sums) if self._terms.accepted else sums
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
        self._alarms.clear(pane, np.flatnonzero(again).tolist())
        self._heard, self._muted = heard, not heard.all()
        self._unheard = ~np.logical_or.reduceat(heard, self._starts)
        self._drop_unheard()

    def _drop_unheard(self) -> None:
        heard, starts = self._heard, self._starts
        self._alarms.drop(each for each, alarm in self.alarms.items() if not heard[starts[each] :][alarm.probes].any())

    def clear(self, pane: int) -> None:
        """Windows that reach back before this pane do not count, for the signals that are not in alarm."""
        self._alarms.clear(pane, range(len(self._starts)))

    def unlearn(self, first: int, end: int) -> None:
        """These panes have turned out to be expected. An alarm that began in them stays if later panes bear it out."""
        if not len(self.closed.panes):
            return
        pane, _, strength = self._look_at(len(self.closed.panes) - 1)
        later = (pane + 1 - self._windows)[:, None] >= np.maximum(self._alarms.clear_from, end)[self._probes.signal]
        borne_out = np.logical_or.reduceat((later & (np.abs(strength) >= 1)).any(axis=0), self._starts)
        # An onset may be placed a pane early.
        began = (signal for signal, since in self._alarms.onsets().items() if first - 1 <= since < end)
        self._alarms.drop(signal for signal in began if not borne_out[signal])
        self.clear(min(end, pane + 1))

    def accept(self) -> None:
        """The windows as they now are become normal. The columns in alarm, and what they move, are learnt afresh."""
        if not len(index := self.closed.panes.index):
            return
        names, terms = self._probes.names, self._terms
        terms.accepted = terms.accepted or self._nothing_accepted()
        columns = {None, *(names[each].column for each in self.alarms)} if self.alarms else set()
        # The pane of an onset is only partly changed, and older panes than these are held or not by chance.
        since = max([int(index[-1]) + 1 - self.closed.reach, *(each + 1 for each in self._alarms.onsets().values())])
        sums = terms.windows(range(len(index) - 1, len(index))).sums()[0]
        terms.accepted.take(sums, [at for at, each in enumerate(names) if each.column in columns], since)
        if places := range(int(np.searchsorted(index, since)), len(index)):
            terms.learn(terms.windows(places), index[places.start :])
        self._alarms.drop(self.alarms)

    def _nothing_accepted(self) -> Accepted:
        season = _SEASONS[self._calibration.seasons.season] // self._hop.size
        return Accepted(self._rule, self._calibration.windows, max(season, SOON))

    def rewind(self, pane: int) -> None:
        """After the closed panes from `pane` on have been forgotten. Alarms stay raised."""
        self._terms.renew()
        self._alarms.rewind(pane)
        if self._terms.accepted:
            self._terms.accepted.rewind(pane)

    def state(self) -> State:
        return self._alarms.state() | {"accepted": self._terms.accepted and self._terms.accepted.state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """After the closed panes have been restored. The alarms of signals that are now muted are dropped."""
        self._terms.renew()
        if state["accepted"]:
            self._terms.accepted = self._nothing_accepted()
            self._terms.accepted.restore(state["accepted"])
        self._alarms.restore(state)
        self._drop_unheard()
