"""Which faults are open at each tick. They open, gain signals, and recover or settle."""

from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.accepted import beyond_accepted
from streamdrift.detection.breaks.bad_days import MEMORY_DAYS
from streamdrift.detection.breaks.changes import Change
from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.gathering import gather, held_by
from streamdrift.detection.breaks.measures import Measured
from streamdrift.detection.breaks.past import EPOCH, RECENT_DAYS, WARM_UP_DAYS
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import EXPECTED, Crossings, Scorer
from streamdrift.detection.breaks.segments.panel import Segments
from streamdrift.detection.breaks.settled import Settled
from streamdrift.detection.breaks.steps import REACH, WINDOWS, Steps
from streamdrift.detection.breaks.symptoms import Symptom
from streamdrift.panes.ticks import Ticks

# Bounds the state.
_MOST_SETTLED = 64
_NEVER = -(2**62)
# Measuring many ticks at once saves calls, for as long as their values fit in the processor's cache. But each
# column costs some calls, so wide records are measured in bulk even so.
_MEASURED_VALUES, _MEASURED_RECORDS = 2**15, 1024


class Detector:
    """A fault settles after `settle_ticks`. Without those it finds no faults, and takes all that it sees as usual."""

    def __init__(self, design: Design, scorer: Scorer, settle_ticks: int | None, segments: Segments | None) -> None:
        self.segments = segments
        self._design, self.scorer, self._settle_ticks = design, scorer, settle_ticks
        self.faults: list[Fault] = []
        self._settled: list[Settled] = []
        self._eras = 0
        # For each probe: until this tick it is learning a new norm, and opens no fault.
        self._resting = np.full(len(design.probes), _NEVER)
        # The accepted faults that have settled, with the end of their subjects' rest. They tell what is new in it.
        self._accepted: list[tuple[Fault, int]] = []
        # The breaks for which each tick that shows their fault is told.
        self.watched: Collection[int] = ()
        # The first whole tick after the reference, whose records may have been only a part of the traffic.
        self.junction: int | None = None

    def take(
        self, ticks: Ticks, rows: NDArray[np.int64], whole: NDArray[np.bool_], *, expected: bool = False
    ) -> Iterator[Change]:
        """The next ticks, as many as `rows` has ends. Volume counts in those that are `whole`.

        The breaks must have been dropped if the ticks are `expected`.
        While the caller handles a change, `scorer.recent` still holds its ticks.
        """
        if self.segments:
            self.segments.keep(ticks)
            ticks = replace(ticks, strata=())
        first, start = self.scorer.recent.end, 0
        step = max(_MEASURED_VALUES // max(len(self._design.valued), 1), _MEASURED_RECORDS)
        for end in [*np.unique(ticks.sketch.ticks[step:-step:step] - first).tolist(), len(rows)]:
            measured = self.scorer.measure(ticks.between(first + start, first + end))
            if expected:
                self._pass(measured, rows[start:end], whole[start:end])
            else:
                yield from self._take(measured, rows[start:end], whole[start:end])
            start = end

    def _pass(self, measured: Measured | None, rows: NDArray[np.int64], whole: NDArray[np.bool_]) -> None:
        """Through an expected period."""
        scorer, recent, first = self.scorer, self.scorer.recent, self.scorer.recent.end
        if self.junction is not None and (self.junction >= first or not all(each.told for each in self.faults)):
            self.junction = first + len(rows)
        # The faults of an accepted break keep their age. One that is untold, or still being placed, ends.
        kept = {each.era for faults in self.breaks().values() for each in faults}
        for fault in [each for each in self.faults if each.era not in kept]:
            self.end(fault, None)
        for fault in self.faults:
            fault.move(len(rows))
        while (start := recent.end) < first + len(rows):
            epoch_end = scorer.epoch_end
            part = slice(start - first, epoch_end - first)
            scorer.score(measured, rows[part], whole[part], scorer.past.era)
            scorer.expect(start, recent.end)
            if self.segments:
                self.segments.reconsider()
                for _ in range(start, recent.end):
                    self.segments.step((), expected=True)
                    self.segments.turn()
            if recent.end == epoch_end:
                scorer.turn()

    def _take(self, measured: Measured | None, rows: NDArray[np.int64], whole: NDArray[np.bool_]) -> Iterator[Change]:
        scorer, recent, first = self.scorer, self.scorer.recent, self.scorer.recent.end
        while (start := recent.end) < first + len(rows):
            epoch_end = scorer.epoch_end
            part = slice(start - first, epoch_end - first)
            steps, heights = scorer.score(measured, rows[part], whole[part], self._current_eras())
            endings: list[Change | Settled] = []
            if self.segments:
                self.segments.reconsider()
            if self._settle_ticks is not None:
                if len((crossings := scorer.cross(steps, heights)).strength) or self.faults or self.segments:
                    endings = yield from self._follow(start, crossings, self._settle_ticks, steps, heights)
            elif self.segments:
                for _ in range(start, recent.end):
                    self.segments.step(())
                    self.segments.turn()
            scorer.note(steps, heights)
            if self.faults:
                scorer.disregard([subject for fault in self.faults for subject in self._held(fault)])
            for ending in endings:
                if isinstance(ending, Settled):
                    self._undo(ending)
                else:
                    self.end(ending.fault, ending.reason)
            if recent.end == epoch_end:
                scorer.turn()

    def _follow(
        self, start: int, crossings: Crossings, settle: int, steps: Steps, heights: NDArray[np.float64]
    ) -> Generator[Change, None, list[Change | Settled]]:
        """Look at each tick, up to the first at which something ends. Later ones must then be scored again.

        Of all the `steps`, those that come from the mix of segments lose their `heights`: they are no bad day either.
        """
        design, recent = self._design, self.scorer.recent
        looks = np.searchsorted(crossings.steps.look, np.arange(start, recent.end + 1)).tolist()
        for place, tick in enumerate(range(start, recent.end)):
            changes, ended, undone = list[Change](), list[Change](), list[Settled]()
            if self.segments:
                self.segments.step(self.faults)
            for fault in (each for each in self.faults if not each.is_overlaid(self.faults)):
                if fault.recovered(design, recent.terms[recent.at(tick, tick + 1)], tick):
                    ended.append(Change(tick, fault, [], "recovered"))
                elif tick + 1 - fault.onset >= settle:
                    ended.append(Change(tick, fault, [], "settled"))
            if looks[place] < looks[place + 1]:
                own = crossings.take(slice(looks[place], looks[place + 1]))
                undone = self._undone(tick, own)
                leaving = [*(self._held(change.fault) for change in ended), *(each.subjects for each in undone)]
                own, deaf = self._awake(tick, own)
                of = design.subject_of[own.steps.probe]
                deaf |= np.isin(of, [subject for subjects in leaving for subject in subjects])
                if self.segments:
                    mixed = self.segments.from_the_mix(own.steps)
                    heights[(steps.look == tick) & np.isin(design.subject_of[steps.probe], of[mixed])] = 0
                    deaf |= mixed
                going = [fault for fault in self.faults if all(fault is not change.fault for change in ended)]
                joined = gather(design, self.scorer, own.take(~deaf), going, self._open)
                recent.eras[recent.at(tick + 1)] = self._current_eras()
                changes = [Change(tick, fault, joined[fault.era]) for fault in self.faults if fault.era in joined]
            busy = {change.fault.era for change in (*changes, *ended)}
            changes += [Change(tick, each, []) for each in self.faults if each.era not in busy and each.reviewed(tick)]
            changes += ended
            yield from self.segments.tell(changes, self.faults, settle) if self.segments else changes
            yield from self._showing(tick) if self.watched else ()
            if self.segments:
                self.segments.turn()
            if ended or undone:
                recent.rewind(tick + 1)
                return [*ended, *undone]
        return []

    def _awake(self, tick: int, crossings: Crossings) -> tuple[Crossings, NDArray[np.bool_]]:
        """The steps of one look that may be news, and which of them come from a probe that is resting."""
        design, resting = self._design, self._resting.copy()
        self._accepted = [(fault, until) for fault, until in self._accepted if tick < until]
        for fault, until in self._accepted:
            crossings = beyond_accepted(design, self.scorer.recent, crossings, [(fault, fault.subjects)])
            # A constant that has come alive rests for longer, and has no thresholds to go by.
            resting[np.isin(design.subject_of, fault.subjects) & (resting <= until)] = _NEVER
        return crossings, tick < resting[crossings.steps.probe]

    def _showing(self, tick: int) -> Iterator[Change]:
        for key, faults in self.breaks().items():
            if key in self.watched and any(each.showing for each in faults):
                yield Change(tick, faults[0], [], number=key, showing=True)

    def watch(self, keys: Collection[int]) -> None:
        """From the next tick on."""
        for key, faults in self.breaks().items():
            for fault in faults if key in keys and key not in self.watched else ():
                fault.showing = False
        self.watched = keys

    def shows(self, key: int) -> bool:
        """Whether the last tick that could show a break's fault did."""
        return any(not each.quiet_ticks for fault in self.breaks().get(key, ()) for each in fault.leading(self._design))

    def accept(self, key: int, *, accepted: bool = True) -> None:
        """From now on a break's fault is the new normal, or no longer is. It settles when its level is known."""
        end = self.scorer.recent.end
        for fault in self.breaks().get(key, ()):
            fault.accepted = (end if fault.era > 0 else end // self._design.ticker.stride) if accepted else None
        if self.segments:
            self.segments.cases.accept(key, end // self._design.ticker.stride if accepted else None)

    def unlearn(self, first: int, end: int) -> None:
        """These past ticks were expected, and so was whatever began and settled in them."""
        assert self._settle_ticks is not None
        if first >= (end := min(end, self.scorer.recent.end)):
            return
        for settled in reversed(self._settled[:]):
            if first + self._settle_ticks - 1 <= settled.tick <= end:
                self._undo(settled)
        self.scorer.unlearn(first, end)
        if self.segments:
            self.segments.unlearn(first, end)

    def rewind(self, tick: int, row: int) -> None:
        """Go on at another tick, before which there were `row` records. What was under way keeps its age."""
        back = self.scorer.recent.end - tick
        self.scorer.skip(tick)
        self.count_from(row)
        self.junction = None
        self._resting = np.maximum(self._resting - back, _NEVER)
        self._settled = [replace(each, tick=each.tick - back) for each in self._settled]
        self._accepted = []
        for fault in self.faults:
            fault.move(-back)

    def count_from(self, row: int) -> None:
        """The stream has had so many records, whatever the past had."""
        self.scorer.recent.rows[:] = row
        if self.segments:
            self.segments.count_from(row)

    def learn_all(self) -> None:
        self.scorer.learn(self.scorer.recent.end)
        if self.segments:
            self.segments.learn_all()

    def inherit(self, state: Mapping[str, Any]) -> None:
        """From the state of a past that this one does not follow."""
        self.scorer.inherit(state["scorer"])
        if self.segments:
            self.segments.inherit(state["segments"])

    def breaks(self) -> dict[int, list[Fault]]:
        """The faults of each open break, by its key."""
        if self.segments:
            return self.segments.cases.breaks(self.faults)
        return {fault.era: [fault] for fault in self.faults if fault.told}

    def drop(self, key: int) -> None:
        """End a break that has neither recovered nor settled."""
        for fault in self.breaks()[key]:
            if fault in self.faults:
                self.end(fault, None)
        if self.segments:
            self.segments.cases.drop(key)

    def _held(self, fault: Fault) -> list[int]:
        return held_by(self._design, fault, self.faults)

    def _current_eras(self) -> NDArray[np.int32]:
        eras = self.scorer.past.era.copy()
        for fault in self.faults:
            eras[self._held(fault)] = fault.era
        return eras

    def _open(self, onset: int, symptom: Symptom) -> Fault:
        self._eras += 1
        at_junction = self.junction is not None and onset <= self.junction
        partial = at_junction and self._design.counts[symptom.probe] and symptom.levels[0] > 0
        self.faults.append(Fault(self._eras, onset, symptom.window, told=not partial))
        return self.faults[-1]

    def end(self, fault: Fault, reason: str | None) -> None:
        """After the newest tick."""
        scorer, recent, subjects = self.scorer, self.scorer.recent, self._held(fault)
        bad_day = reason in ("recovered", "settled") and fault.was_a_bad_day(self._design)
        scorer.release(subjects, bad_day=bad_day)
        self.faults.remove(fault)
        for other in self.faults:
            other.come_back(fault, recent.end, settled=reason == "settled")
        if reason == "recovered":
            eras = recent.eras[recent.at(recent.start if bad_day else fault.sound_from + 1)]
            np.copyto(eras, self._current_eras(), where=eras == fault.era)
        elif reason == "settled":
            self._settle(fault, subjects)
        scorer.clear(subjects, fault.sound_from if reason == "recovered" else recent.end)

    def _settle(self, fault: Fault, subjects: list[int]) -> None:
        scorer, past, end = self.scorer, self.scorer.past, self.scorer.recent.end
        day = scorer.calendar.day_of(end - 1)
        eras, before = past.era[subjects].tolist(), past.overall(day)
        held = scorer.recent.eras[scorer.recent.at(fault.onset + 1)]
        held[:, subjects] = np.where(held[:, subjects] == EXPECTED, EXPECTED, fault.era)
        scorer.enter(subjects, [fault.era] * len(subjects))
        scorer.learn(end)
        # A burn-in, until both contexts of every window lie in the new norm.
        of, values = self._design.subject_of, self._design.of_values
        np.maximum(self._resting, end + REACH, out=self._resting, where=np.isin(of, subjects) & values)
        self._supersede(subjects)
        if fault.accepted is not None:
            self._accepted.append((replace(fault, subjects=subjects), end + REACH))
        if any(self._design.natural[each.probe] for each in fault.symptoms):
            # A constant that has come alive is a new column, and needs a week as a new stream does.
            alive = np.isin(of, scorer.relearn(subjects, tested=fault.accepted is not None)) & values
            self._resting[alive] = end + max(REACH, WARM_UP_DAYS * scorer.calendar.ticks_a_day)
        # A reference that was a sample is no state for the stream to come back to.
        if fault.told and (clearest := Settled.clearest(self._design, fault.subjects, before, past.overall(day))):
            kept = [each for each in self._settled if each.tick > end - MEMORY_DAYS * scorer.calendar.ticks_a_day]
            self._settled = [*kept, Settled(end, subjects, eras, *clearest)][-_MOST_SETTLED:]

    def _supersede(self, subjects: list[int]) -> None:
        """Their norm is no longer the one that was accepted."""
        for each, _ in self._accepted:
            each.subjects = [subject for subject in each.subjects if subject not in subjects]

    def _undone(self, tick: int, crossings: Crossings) -> list[Settled]:
        """The settled faults whose end these steps are."""
        design, recent, found = self._design, self.scorer.recent, []
        subjects = design.subject_of[crossings.steps.probe]
        busy = {subject for fault in self.faults for subject in fault.subjects}
        for settled in reversed(self._settled):
            if design.subject_of[settled.probe] not in busy and (own := np.isin(subjects, settled.subjects)).any():
                window = int(WINDOWS[crossings.steps.window[own].min()])
                if settled.undone(design, recent.terms[recent.at(tick + 1 - window, tick + 1)].sum(axis=0)):
                    found.append(settled)
                    busy.update(settled.subjects)
        return found

    def _undo(self, settled: Settled) -> None:
        scorer, end = self.scorer, self.scorer.recent.end
        self._settled.remove(settled)
        scorer.release(settled.subjects, bad_day=False)
        scorer.enter(settled.subjects, settled.eras)
        self._supersede(settled.subjects)
        scorer.clear(settled.subjects, end)
        # After half of the band's recent days little is left of the former norm, and it has to be learnt again.
        forgotten = end - settled.tick > RECENT_DAYS // 2 * scorer.calendar.ticks_a_day
        self._resting[np.isin(self._design.subject_of, settled.subjects)] = end + (REACH + EPOCH) * forgotten

    def state(self) -> State:
        return {
            "scorer": self.scorer.state(),
            "faults": [fault.state() for fault in self.faults],
            "settled": [each.state() for each in self._settled],
            "eras": self._eras,
            "resting": self._resting.copy(),
            "accepted": [[fault.state(), until] for fault, until in self._accepted],
            "junction": self.junction,
            "segments": self.segments and self.segments.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.scorer.restore(state["scorer"])
        if self.segments:
            self.segments.restore(state["segments"])
        self.faults = [Fault.from_state(each) for each in state["faults"]]
        self._settled = [Settled(*each) for each in state["settled"]]
        self._eras, self._resting, self.junction = state["eras"], state["resting"].copy(), state["junction"]
        self._accepted = [(Fault.from_state(each), until) for each, until in state["accepted"]]
