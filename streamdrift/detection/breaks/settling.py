"""Making a fault the norm of its subjects, and taking that back when it ends after all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.accepted import beyond_accepted
from streamdrift.detection.breaks.bad_days import MEMORY_DAYS
from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.past import EPOCH, RECENT_DAYS, WARM_UP_DAYS
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import EXPECTED, Crossings, Scorer
from streamdrift.detection.breaks.settled import Settled
from streamdrift.detection.breaks.steps import REACH, WINDOWS

# Bounds the state.
_MOST_SETTLED = 64
_NEVER = -(2**62)


class Settling:
    """`settled` are the faults that have become a norm, oldest first."""

    def __init__(self, design: Design, scorer: Scorer) -> None:
        self._design, self._scorer = design, scorer
        self.settled: list[Settled] = []
        # For each probe: until this tick it is learning a new norm, and opens no fault.
        self._resting = np.full(len(design.probes), _NEVER)
        # Those that had been accepted, each with the end of its subjects' rest. They tell what is new in it.
        self._accepted: list[tuple[Fault, int]] = []

    def settle(self, fault: Fault, subjects: list[int]) -> None:
        scorer, past, end = self._scorer, self._scorer.past, self._scorer.recent.end
        day = scorer.calendar.day_of(end - 1)
        eras, before = past.era[subjects].tolist(), past.overall(day)
        held = scorer.recent.eras[scorer.recent.at(fault.onset + 1)]
        held[:, subjects] = np.where(held[:, subjects] == EXPECTED, EXPECTED, fault.era)
        self._enter(subjects, [fault.era] * len(subjects))
        scorer.learn(end)
        # A burn-in, until both contexts of every window lie in the new norm.
        of, values, accepted = self._design.subject_of, self._design.of_values, fault.accepted is not None
        np.maximum(self._resting, end + REACH, out=self._resting, where=np.isin(of, subjects) & values)
        if accepted:
            self._accepted.append((replace(fault, subjects=subjects), end + REACH))
        if any(self._design.natural[each.probe] for each in fault.symptoms):
            # A constant that has come alive is a new column, and needs a week as a new stream does.
            alive = np.isin(of, scorer.relearn(subjects, tested=accepted)) & values
            self._resting[alive] = end + max(REACH, WARM_UP_DAYS * scorer.calendar.ticks_a_day)
        # A reference that was a sample is no state for the stream to come back to.
        if fault.told and (clearest := Settled.clearest(self._design, fault.subjects, before, past.overall(day))):
            kept = [each for each in self.settled if each.tick > end - MEMORY_DAYS * scorer.calendar.ticks_a_day]
            self.settled = [*kept, Settled(end, subjects, eras, *clearest, accepted)][-_MOST_SETTLED:]

    def _enter(self, subjects: list[int], eras: list[int]) -> None:
        self._scorer.enter(subjects, eras)
        for each, _ in self._accepted:
            each.subjects = [subject for subject in each.subjects if subject not in subjects]

    def awake(self, tick: int, crossings: Crossings) -> tuple[Crossings, NDArray[np.bool_]]:
        """The steps of one look that may be news, and which of them come from a probe that is resting."""
        design, resting = self._design, self._resting.copy()
        self._accepted = [(fault, until) for fault, until in self._accepted if tick < until]
        for fault, until in self._accepted:
            crossings = beyond_accepted(design, self._scorer.recent, crossings, [(fault, fault.subjects)])
            # A constant that has come alive rests for longer, and has no thresholds to go by.
            resting[design.probes_of(fault.subjects) & (resting <= until)] = _NEVER
        return crossings, tick < resting[crossings.steps.probe]

    def undone(self, tick: int, crossings: Crossings, faults: Sequence[Fault]) -> list[Settled]:
        """Those whose end these steps are, while these `faults` are open."""
        design, recent, found = self._design, self._scorer.recent, []
        busy = {subject for fault in faults for subject in fault.subjects}
        for settled in reversed(self.settled):
            own = design.probes_of(settled.subjects)[crossings.steps.probe]
            if design.subject_of[settled.probe] not in busy and own.any():
                window = int(WINDOWS[crossings.steps.window[own].min()])
                if settled.undone(design, recent.terms[recent.at(tick + 1 - window, tick + 1)].sum(axis=0)):
                    found.append(settled)
                    busy.update(settled.subjects)
        return found

    def undo(self, settled: Settled) -> None:
        scorer, end = self._scorer, self._scorer.recent.end
        self.settled.remove(settled)
        scorer.release(settled.subjects, bad_day=False)
        self._enter(settled.subjects, settled.eras)
        scorer.clear(settled.subjects, end)
        # After half of the band's recent days little is left of the former norm, and it has to be learnt again.
        forgotten = end - settled.tick > RECENT_DAYS // 2 * scorer.calendar.ticks_a_day
        self._resting[self._design.probes_of(settled.subjects)] = end + (REACH + EPOCH) * forgotten

    def rewind(self, back: int) -> None:
        """Time has gone back by so many ticks, and the last ones are no longer held."""
        self._resting = np.maximum(self._resting - back, _NEVER)
        self.settled, self._accepted = [replace(each, tick=each.tick - back) for each in self.settled], []

    def state(self) -> tuple[list[Any], NDArray[np.int64], list[Any]]:
        accepted = [[fault.state(), until] for fault, until in self._accepted]
        return [each.state() for each in self.settled], self._resting.copy(), accepted

    def restore(self, settled: Sequence[Any], resting: NDArray[np.int64], accepted: Sequence[Any]) -> None:
        self.settled, self._resting = [Settled(*each) for each in settled], resting.copy()
        self._accepted = [(Fault.from_state(each), until) for each, until in accepted]
