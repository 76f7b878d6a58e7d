"""Which faults are open at each tick. They open, gain signals, and recover or settle."""

from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.changes import Change
from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.gathering import gather, held_by
from streamdrift.detection.breaks.measures import Measured
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import Crossings, Scorer
from streamdrift.detection.breaks.segments.panel import Segments
from streamdrift.detection.breaks.settled import Settled
from streamdrift.detection.breaks.settling import Settling
from streamdrift.detection.breaks.symptoms import Symptom
from streamdrift.panes.ticks import Ticks

# Measuring many ticks at once saves calls, for as long as their values fit in the processor's cache. But each
# column costs some calls, so wide records are measured in bulk even so.
_MEASURED_VALUES, _MEASURED_RECORDS = 2**16, 1024


class Detector:
    """A fault settles after `settle_ticks`. Without those it finds no faults, and takes all that it sees as usual."""

    def __init__(self, design: Design, scorer: Scorer, settle_ticks: int | None, segments: Segments | None) -> None:
        self.segments = segments
        self._design, self.scorer, self._settle_ticks = design, scorer, settle_ticks
        self.faults: list[Fault] = []
        self._settling, self._eras = Settling(design, scorer), 0
        # The breaks for which each tick that shows their fault is told.
        self.watched: Collection[int] = ()
        # The first whole tick after the reference, whose records may have been only a part of the traffic.
        self.junction: int | None = None

    def take(
        self, ticks: Ticks, rows: NDArray[np.int64], whole: NDArray[np.bool_], *, expected: bool = False
    ) -> Iterator[Change]:
        """The next ticks, as many as `rows` has ends. Volume counts in those that are `whole`.

        While the caller handles a change, `scorer.recent` still holds its ticks. Before ticks that are `expected`, it
        must have dropped the breaks.
        """
        if self.segments:
            self.segments.keep(ticks)
            ticks = replace(ticks, strata=())
        first, start = self.scorer.recent.end, 0
        step = max(_MEASURED_VALUES // max(len(self._design.valued), 1), _MEASURED_RECORDS)
        # A cut within an epoch would have it scored in two parts.
        cuts = ticks.sketch.ticks[step:-step:step]
        cuts = np.unique(cuts - (cuts - self.scorer.origin) % self.scorer.calendar.epoch - first)
        for end in [*cuts[cuts > 0].tolist(), len(rows)]:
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
            self.junction = max(self.junction, first + len(rows))
        # The faults of an accepted break keep their age. One that is untold, or still being placed, ends.
        kept = {each.era for faults in self.breaks().values() for each in faults}
        for fault in [each for each in self.faults if each.era not in kept]:
            subjects = self._held(fault)
            self.end(fault, None)
            scorer.excuse(subjects)
        for fault in self.faults:
            fault.move(len(rows))
        while (start := recent.end) < first + len(rows):
            epoch_end = scorer.epoch_end
            part = slice(start - first, epoch_end - first)
            scorer.pass_over(measured, rows[part], whole[part])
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
            scanned = scorer.score(measured, rows[part], whole[part], self._current_eras())
            mixed: dict[int, NDArray[np.intp]] = {}
            endings: list[Change | Settled] = []
            if self.segments:
                self.segments.reconsider()
            if self._settle_ticks is not None:
                if len((crossings := scorer.cross(scanned)).strength) or self.faults or self.segments:
                    endings = yield from self._follow(start, crossings, self._settle_ticks, mixed)
            elif self.segments:
                for _ in range(start, recent.end):
                    self.segments.step(())
                    self.segments.turn()
            scorer.note(scanned, mixed)
            if self.faults:
                scorer.disregard([subject for fault in self.faults for subject in self._held(fault)])
            for ending in endings:
                if isinstance(ending, Settled):
                    self._settling.undo(ending)
                    if self.segments and ending.accepted:
                        self.segments.relearn(ending.subjects)
                else:
                    self.end(ending.fault, ending.reason)
            if recent.end == epoch_end:
                scorer.turn()

    def _follow(
        self, start: int, crossings: Crossings, settle: int, mixed: dict[int, NDArray[np.intp]]
    ) -> Generator[Change, None, list[Change | Settled]]:
        """Look at each tick, up to the first at which something ends. Later ones must then be scored again.

        The subjects whose steps come from the mix of segments are entered in `mixed`, by tick.
        """
        design, recent = self._design, self.scorer.recent
        looks = np.searchsorted(crossings.steps.look, np.arange(start, recent.end + 1)).tolist()
        for place, tick in enumerate(range(start, recent.end)):
            changes, ended, undone = list[Change](), list[Change](), list[Settled]()
            if self.segments:
                self.segments.step(self.faults)
            for fault in (each for each in self.faults if not each.is_overlaid(self.faults)):
                if fault.recovered(design, recent.terms[recent.at(tick, tick + 1)], tick, settle):
                    ended.append(Change(tick, fault, [], "recovered"))
                elif tick + 1 - fault.onset >= settle:
                    ended.append(Change(tick, fault, [], "settled"))
            if looks[place] < looks[place + 1]:
                own = crossings.take(slice(looks[place], looks[place + 1]))
                undone = self._settling.undone(tick, own, self.faults)
                leaving = [*(self._held(change.fault) for change in ended), *(each.subjects for each in undone)]
                own, deaf = self._settling.awake(tick, own)
                deaf |= design.probes_of([subject for subjects in leaving for subject in subjects])[own.steps.probe]
                if self.segments and len(own.strength) and (of_mix := self.segments.from_the_mix(own.steps)).any():
                    mixed[tick] = design.subject_of[own.steps.probe[of_mix]]
                    deaf |= of_mix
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
        for settled in reversed(self._settling.settled[:]):
            if first + self._settle_ticks - 1 <= settled.tick <= end:
                self._settling.undo(settled)
        self.scorer.unlearn(first, end)
        if self.segments:
            self.segments.unlearn(first, end)

    def rewind(self, tick: int, row: int) -> None:
        """Go on at another tick, before which there were `row` records. What was under way keeps its age."""
        back = self.scorer.recent.end - tick
        self.scorer.skip(tick)
        self.count_from(row)
        self.junction = None
        self._settling.rewind(back)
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

    def excuse(self, key: int) -> None:
        """End a break that was expected."""
        subjects = [each for fault in self.breaks()[key] if fault in self.faults for each in self._held(fault)]
        self.drop(key)
        self.scorer.excuse(subjects)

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
            self._settling.settle(fault, subjects)
        scorer.clear(subjects, fault.sound_from if reason == "recovered" else recent.end)

    def state(self) -> State:
        settled, resting, accepted = self._settling.state()
        return {
            "scorer": self.scorer.state(),
            "faults": [fault.state() for fault in self.faults],
            "settled": settled,
            "eras": self._eras,
            "resting": resting,
            "accepted": accepted,
            "junction": self.junction,
            "segments": self.segments and self.segments.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.scorer.restore(state["scorer"])
        if self.segments:
            self.segments.restore(state["segments"])
        self.faults = [Fault.from_state(each) for each in state["faults"]]
        self._settling.restore(state["settled"], state["resting"], state["accepted"])
        self._eras, self.junction = state["eras"], state["junction"]
