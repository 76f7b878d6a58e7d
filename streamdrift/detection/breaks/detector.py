"""Which faults are open at each tick: steps are gathered into faults, which recover or settle."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.bad_days import MEMORY_DAYS
from streamdrift.detection.breaks.faults import Fault, Settled, locate
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.scorer import Crossings, Scorer
from streamdrift.detection.breaks.steps import REACH, WINDOWS, divergence
from streamdrift.ports import State
from streamdrift.windows.ticks import Ticks

_MOST_SETTLED = 64
# These are measured against the recent values, which a settled fault changes. So they cannot tell that it has ended.
_RELATIVE = (Measure.OUTSIDE, Measure.NEW, Measure.SURPRISE)
_GAPS = (Measure.MISSING, Measure.INVALID, Measure.NEW, Measure.OUTSIDE, Measure.FAR)


class Evidence(NamedTuple):
    """Through `probe` a signal has joined a fault: since tick `onset` it is at `seen`, beyond the band's `edge`."""

    probe: int
    onset: int
    window: int
    seen: float
    edge: float
    distance: float
    strength: float
    pvalue: float


class Change(NamedTuple):
    """At the end of `tick`, a fault has gained the signals of `joined`, or has ended for a `reason`."""

    tick: int
    fault: Fault
    joined: list[Evidence]
    reason: str | None = None


class Detector:
    """A fault settles after `settle_ticks`. Without those it finds no faults, and takes all that it sees as usual."""

    def __init__(self, design: Design, scorer: Scorer, settle_ticks: int | None) -> None:
        self._design, self.scorer, self._settle_ticks = design, scorer, settle_ticks
        self.faults: list[Fault] = []
        self._settled: list[Settled] = []
        self._eras = 0
        # For each subject: until this tick it is learning the bad days of a new norm.
        self._resting = np.full(len(design.subjects), -(2**62))
        # The first tick after the reference, whose records may have been only a part of the traffic.
        self.junction: int | None = None

    def take(self, ticks: Ticks, rows: NDArray[np.int64], whole: NDArray[np.bool_]) -> Iterator[Change]:
        """The next ticks, as many as `rows` has ends. While a change is being handled, `scorer.recent` holds its ticks."""
        scorer, recent, first = self.scorer, self.scorer.recent, self.scorer.recent.end
        while (start := recent.end) < first + len(rows):
            epoch_end = scorer.epoch_end
            end = min(epoch_end, first + len(rows))
            part = slice(start - first, end - first)
            crossings, heights = scorer.score(ticks.between(start, end), rows[part], whole[part], self._current_eras())
            afterwards: list[Change] = []
            if self._settle_ticks is not None and (self.faults or len(crossings.strength)):
                afterwards = yield from self._follow(start, end, crossings)
            scorer.note(*heights)
            if held := [subject for fault in self.faults for subject in self._held(fault)]:
                scorer.disregard(held)
            for change in afterwards:
                self._end(change)
            if recent.end == epoch_end:
                scorer.turn()

    def _follow(self, start: int, end: int, crossings: Crossings) -> Any:
        """Look at each tick, up to the first at which a fault ends. Later ones must then be scored again."""
        recent, looks = self.scorer.recent, np.searchsorted(crossings.steps.look, np.arange(start, end + 1)).tolist()
        for place, tick in enumerate(range(start, end)):
            endings = [change for fault in self.faults if (change := self._ending(fault, tick))]
            if looks[place] < looks[place + 1]:
                own = crossings.take(slice(looks[place], looks[place + 1]))
                endings += self._returns(tick, own)
                leaving = [subject for change in endings for subject in self._held(change.fault)]
                yield from self._gather(tick, own, leaving, [change.fault for change in endings])
            if endings:
                yield from (change for change in endings if change.reason != "returned")
                recent.rewind(tick + 1)
                return endings
        return []

    def _held(self, fault: Fault) -> list[int]:
        """The subjects that a fault keeps out of the past."""
        if all(self._design.subjects[subject].column is None for subject in fault.subjects):
            return fault.subjects
        owned = {subject for other in self.faults for subject in other.subjects}
        return [*fault.subjects, *(echo for echo in self._design.echoes if echo not in {*owned, *fault.subjects})]

    def _current_eras(self) -> NDArray[np.int32]:
        eras = self.scorer.past.era.copy()
        for fault in self.faults:
            eras[self._held(fault)] = fault.era
        return eras

    def _ending(self, fault: Fault, tick: int) -> Change | None:
        recent = self.scorer.recent
        if fault.follow(self._design, recent.terms[tick - recent.start], tick) is not None:
            return Change(tick, fault, [], "recovered")
        assert self._settle_ticks is not None
        return Change(tick, fault, [], "settled") if tick + 1 - fault.onset >= self._settle_ticks else None

    def _returns(self, tick: int, crossings: Crossings) -> list[Change]:
        """The settled faults that these steps undo."""
        recent, found = self.scorer.recent, []
        subjects = self._design.subject_of[crossings.steps.probe]
        busy = {subject for fault in self.faults for subject in fault.subjects}
        for settled in reversed(self._settled):
            if busy.isdisjoint(settled.subjects) and (own := np.isin(subjects, settled.subjects)).any():
                window = int(WINDOWS[crossings.steps.window[own].min()])
                if settled.undone(self._design, recent.terms[recent.at(tick + 1 - window, tick + 1)].sum(axis=0)):
                    stand_in = Fault(settled.tick, tick + 1 - window, window, False, settled.subjects)
                    found.append(Change(tick, stand_in, [], "returned"))
                    busy.update(settled.subjects)
        return found

    def _gather(self, tick: int, crossings: Crossings, leaving: list[int], ended: list[Fault]) -> Iterator[Change]:
        """Give each step to the fault of its subject, or to one that began with it, or to a new one."""
        design, steps, changes = self._design, crossings.steps, dict[int, Change]()
        subjects, lengths = design.subject_of[steps.probe], WINDOWS[steps.window]
        done: set[tuple[int, int]] = set()
        # Columns first, so that what merely follows from them finds their fault.
        for at in np.lexsort((-crossings.strength, np.isin(subjects, design.echoes))).tolist():
            probe, side, subject, window = (
                int(steps.probe[at]),
                int(steps.side[at]),
                int(subjects[at]),
                int(lengths[at]),
            )
            for each in self.faults:
                each.beyond = max(each.beyond, float(crossings.own[at]) * (subject in each.subjects))
            if (probe, side) in done or subject in leaving or tick < self._resting[subject]:
                continue
            done.add((probe, side))
            strength, going = float(crossings.strength[at]), [each for each in self.faults if each not in ended]
            fault = next((each for each in going if subject in each.subjects), None)
            if fault:
                fault.beyond = max(fault.beyond, float(crossings.own[at]))
            if known := fault and next((s for s in fault.symptoms if (s.probe, s.side) == (probe, side)), None):
                known.strength = max(known.strength, strength)
                continue
            edge, clear_from = float(steps.edge[at]), int(self.scorer.clear_from[probe])
            onset, symptom = locate(design, self.scorer.recent, probe, side, edge, window, tick, clear_from)
            symptom.strength = strength
            symptom.window = int(lengths[(steps.probe == probe) & (steps.side == side)].min())
            fault = fault or next((each for each in going if subject in self._held(each)), None)
            if fault and not fault.began_with(onset, window) and not (side and design.measures[probe] in _GAPS):
                # The end of a fault is a step too, and so is each turn that a broken column takes.
                continue
            fault = fault or next((each for each in going if each.told and each.began_with(onset, window)), None)
            fault = fault or self._open(onset, window, probe)
            fault.add(symptom)
            fault.beyond = max(fault.beyond, float(crossings.own[at]))
            echoing = subject in fault.subjects and design.measures[probe] == Measure.SURPRISE
            if subject not in fault.subjects:
                fault.subjects.append(subject)
                recent = self.scorer.recent
                # The tick before the onset may hold the first faulty records.
                recent.eras[recent.at(min(onset, fault.onset) - 1), self._held(fault)] = fault.era
            above, below, usual, _ = symptom.faulty
            sized = float(steps.distance[at]), strength, float(crossings.pvalue[at])
            evidence = Evidence(probe, onset, window, above / below, usual / below, *sized)
            # Any change of a column's values makes rare ones common, so that alone is no further signal.
            if not echoing and design.probes[probe].signal not in {design.probes[at].signal for at in fault.signals}:
                fault.signals.append(probe)
                changes.setdefault(fault.era, Change(tick, fault, [])).joined.append(evidence)
        return iter(changes.values())

    def _open(self, onset: int, window: int, probe: int) -> Fault:
        self._eras += 1
        at_junction = self.junction is not None and onset <= self.junction + 1
        told = not (at_junction and self._design.measures[probe] == Measure.RECORDS)
        self.faults.append(Fault(self._eras, onset, window, told))
        return self.faults[-1]

    def drop(self, fault: Fault) -> None:
        """End a fault between two ticks, as if it had recovered."""
        self._end(Change(self.scorer.recent.end - 1, fault, [], "muted"))

    def _end(self, change: Change) -> None:
        scorer, recent, fault, end = self.scorer, self.scorer.recent, change.fault, change.tick + 1
        subjects, sound_from = self._held(fault), end
        bad_day = change.reason in ("recovered", "settled") and fault.swelled(self._design, recent)
        scorer.release(subjects, bad_day=bad_day)
        if change.reason == "returned":
            settled = next(each for each in self._settled if (each.tick, each.subjects) == (fault.era, fault.subjects))
            self._settled.remove(settled)
            subjects = settled.subjects
            scorer.past.enter(subjects, settled.eras)
            scorer.learn(-(2**62))
        else:
            self.faults.remove(fault)
        if change.reason == "recovered":
            sound_from = max(each.quiet_since for each in fault.symptoms if each.over)
            recent.eras[recent.at(recent.start if bad_day else sound_from + 1), subjects] = self._current_eras()[
                subjects
            ]
        elif change.reason == "settled":
            self._settle(fault, subjects, change.tick)
        probes = np.isin(self._design.subject_of, subjects)
        recent.terms[recent.at(recent.start, sound_from), :, probes] = 0
        scorer.clear_from[probes] = np.maximum(scorer.clear_from[probes], sound_from)

    def _settle(self, fault: Fault, subjects: list[int], tick: int) -> None:
        design, scorer, past = self._design, self.scorer, self.scorer.past
        day = int(scorer.calendar.slot_of(np.array([tick]))[0]) // scorer.calendar.slots
        eras, before = past.era[subjects].tolist(), past.overall(day)
        scorer.recent.eras[scorer.recent.at(fault.onset + 1), subjects] = fault.era
        past.enter(subjects, [fault.era] * len(subjects))
        scorer.learn(tick + 1)
        after = past.overall(day)
        self._resting[subjects] = tick + REACH
        telling = np.isin(design.subject_of, fault.subjects) & ~np.isin(design.measures, _RELATIVE)
        if len(probes := np.flatnonzero(telling & (before[1] > 0) & (after[1] > 0))):
            former, level = (each[0, probes] / each[1, probes] for each in (before, after))
            best = int(
                np.minimum(
                    divergence(design, probes, level, former), divergence(design, probes, former, level)
                ).argmax()
            )
            remembered = Settled(tick, subjects, eras, int(probes[best]), float(former[best]), float(level[best]))
            oldest = tick - 2 * MEMORY_DAYS * scorer.calendar.ticks_a_day
            self._settled = [*(each for each in self._settled if each.tick > oldest), remembered][-_MOST_SETTLED:]

    def state(self) -> State:
        return {
            "scorer": self.scorer.state(),
            "faults": [fault.state() for fault in self.faults],
            "settled": [each.state() for each in self._settled],
            "eras": self._eras,
            "resting": self._resting.copy(),
            "junction": self.junction,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.scorer.restore(state["scorer"])
        self.faults = [Fault.from_state(each) for each in state["faults"]]
        self._settled = [Settled(*each) for each in state["settled"]]
        self._eras, self._resting, self.junction = state["eras"], state["resting"].copy(), state["junction"]
