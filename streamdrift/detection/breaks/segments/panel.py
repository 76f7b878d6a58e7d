"""The segments of every column, kept in step with the whole stream. One of their ticks lasts `stride` of its ticks."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Segment
from streamdrift.detection.breaks.changes import Change
from streamdrift.detection.breaks.faults import LEAST_SETTLE_TICKS, Fault
from streamdrift.detection.breaks.gathering import held_by
from streamdrift.detection.breaks.past import RECENT_DAYS, Calendar
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import Demands, Scorer
from streamdrift.detection.breaks.segments.casebook import Casebook
from streamdrift.detection.breaks.segments.contrasts import Found
from streamdrift.detection.breaks.segments.detector import SegmentDetector
from streamdrift.detection.breaks.segments.echoes import echoes
from streamdrift.detection.breaks.segments.mix import from_a_new_norm, from_the_mix, from_the_sketched_mix
from streamdrift.detection.breaks.segments.placer import Placer
from streamdrift.detection.breaks.segments.scorer import SegmentScorer
from streamdrift.detection.breaks.segments.standing import standings
from streamdrift.detection.breaks.steps import BELOW, HIGH, LONGEST, LOW, Steps
from streamdrift.panes.ticks import Ticks
from streamdrift.schema import Schema


class Segments:
    """Follows the `whole` stream's scorer tick by tick."""

    def __init__(self, schema: Schema, design: Design, timezone: str, whole: Scorer, demands: Demands) -> None:
        self._design, self._whole, self._stride = design, whole, design.ticker.stride
        columns, self._calendar = len(design.ticker.segmented), Calendar(design.ticker.span * self._stride, timezone)
        shared = replace(demands, budget_ticks=demands.budget_ticks * columns / self._stride)
        making = self._calendar, shared, whole.recent.end // self._stride
        self._detectors = [
            SegmentDetector(schema, design, SegmentScorer(schema, design, place, *making), whole.known)
            for place in range(columns)
        ]
        self.cases = Casebook(schema, design, self._detectors)
        self.placer = Placer(design, whole, self._detectors, self.cases)
        # The whole stream's next tick.
        self._next = whole.recent.end
        # What `_begin_tick` sums up, for each of the ticks that have been scored and not yet stepped through.
        self._coming: Iterator[tuple[NDArray[np.float64], bool, bool]] = iter(())
        self.count_from(whole.recent.row_before(self._next))
        self._begin_tick()

    def _begin_tick(self) -> None:
        """Of the whole stream's ticks in it: the sums of its band, the subjects in a fault, and whether all counted."""
        self._band, self._frozen = np.zeros((2, len(self._design.probes))), set[int]()
        self._counted, self._empty = self._next % self._stride == 0, True

    def keep(self, ticks: Ticks) -> None:
        """Those that will be stepped through next."""
        if (end := self._whole.recent.end) != self._next:
            self.learn_all()
            self.placer.move(end - self._next)
            for detector in self._detectors:
                detector.restart(end // self._stride)
            self._next = end
            self._begin_tick()
        for detector, cells in zip(self._detectors, ticks.strata, strict=True):
            detector.scorer.cells.keep(cells)

    def count_from(self, row: int) -> None:
        """The stream has had so many records, whatever the past had."""
        for detector in self._detectors:
            detector.count_from(row)

    def reconsider(self) -> None:
        """Call it when the whole stream has scored the next ticks."""
        recent, timed = self._whole.recent, self._design.counts[-1]
        terms, below = recent.terms[held := recent.at(self._next)], recent.sums[held, 1]
        bands = np.stack([terms[:, LOW] + terms[:, HIGH], 2 * terms[:, BELOW]], axis=1)
        counted, empty = (below[:, -1] != 0) | ~timed, np.asarray(~below[:, :-1].any(axis=1))
        self._coming = zip(bands, counted.tolist(), empty.tolist(), strict=True)
        for detector in self._detectors:
            detector.scorer.cells.reconsider()

    def step(self, faults: Sequence[Fault], *, expected: bool = False) -> None:
        """Take the whole stream's next tick, in which it has these `faults`."""
        recent, (band, counted, empty), self._next = self._whole.recent, next(self._coming), self._next + 1
        self._band += band
        self._counted, self._empty = self._counted and counted, self._empty and empty
        self._frozen.update(range(len(self._design.subjects)) if expected else self.placer.held_everywhere(faults))
        if self._next % self._stride:
            return
        middle = self._band[0] / np.where(self._band[1] > 0, self._band[1], np.nan)
        for column, detector in enumerate(self._detectors):
            detector.step(
                middle,
                self.placer.placed(column, faults),
                sorted(self._frozen),
                recent.end // self._stride,
                counted=self._counted,
                empty=self._empty,
            )
            detector.note_row(recent.row_before(self._next))
            for local in detector.faults if expected else ():
                local.fault.move(1)
        if expected:
            self.placer.move(self._stride)
        self._begin_tick()

    def from_the_mix(self, steps: Steps) -> NDArray[np.bool_]:
        """Which of the steps of the whole stream's newest tick a change in the mix of segments accounts for."""
        mixed = np.zeros(len(steps.probe), np.bool_)
        for detector in self._detectors:
            scorer = detector.scorer
            mixed |= from_a_new_norm(detector, steps, scorer.end - RECENT_DAYS * self._calendar.ticks_a_day)
            if self._stride == 1:
                mixed |= from_the_mix(self._design, scorer, steps)
            else:
                mixed |= from_the_sketched_mix(self._design, scorer, steps, self._whole.recent)
        return mixed | self.cases.follow_a_loss(steps)

    def tell(self, changes: Sequence[Change], faults: Sequence[Fault], settle: int) -> Iterator[Change]:
        """The changes of breaks at the newest tick, from the whole stream's, after which it has these `faults`."""
        tick, closed = self._next - 1, self._next % self._stride == 0
        settle = max(-(-settle // self._stride), LEAST_SETTLE_TICKS)
        ended = [(detector, *each) for detector in self._detectors if closed for each in detector.ended(settle)]
        yield from self.placer.tell(tick, changes, faults)
        if closed and self._whole.ready:
            yield from self._of_segments(tick, faults)
        if (closed or changes) and self.cases.open:
            self._keep_out(
                {*(each.fault.era for each in changes if each.reason), *(each[1].fault.era for each in ended)}, faults
            )
        for detector, local, reason in ended:
            detector.end(local, reason)
        for change in (each for each in changes if each.reason == "settled" and each.fault.accepted is not None):
            if (case := self.cases.case_of(change.fault)) and case.everywhere:
                self.relearn(held_by(self._design, change.fault, faults))
        for change in [*changes, *(Change(tick, local.fault, [], reason) for _, local, reason in ended)]:
            yield from self.cases.end(change) if change.reason else ()

    def _keep_out(self, ending: Collection[int], faults: Sequence[Fault]) -> None:
        """A fault also moves segments that have no break for it: those of other columns, or all if it is everywhere.

        They must not learn from it, nor look back into it when it is over. `ending` has the eras of those that are.
        """
        whole = {each.era: held_by(self._design, each, faults) for each in faults}
        local = {each.fault.era: own.held(each) for own in self._detectors for each in own.faults}
        for case in self.cases.open:
            for era, (column, scorer) in product(case.members, enumerate(each.scorer for each in self._detectors)):
                subjects, seats = (whole | local).get(era, []), [seat for at, seat in case.places if at == column]
                if case.everywhere or not seats:
                    scorer.disregard(subjects, case.onset - 1, slice(None))
                    seats = list(range(scorer.roster.room))
                elif era in local:
                    continue
                if era in ending:
                    scorer.clear_from[np.array(seats)[:, None], subjects] = scorer.end - 1

    def _of_segments(self, tick: int, faults: Sequence[Fault]) -> Iterator[Change]:
        crossing = [(column, found) for column, each in enumerate(self._detectors) for found in each.crossing()]
        if not crossing and not self.cases.open:
            return
        design, held, changes = self._design, self.placer.held_everywhere(faults), list[Change]()
        for column, found in sorted(crossing, key=lambda each: -each[1].z.max()):
            found, detector = found.take(~design.probes_of(held)[found.steps.probe]), self._detectors[column]
            if len(found.z) and len((found := found.take(~self._echoes(column, found, faults))).z):
                for local, joined, stage in detector.gather(found, self.cases.number):
                    fault, where = local.fault, (column, local.seat)
                    case = self.cases.case_of(fault) or self.cases.related(fault, where) or self.cases.begin(fault)
                    evidence = [stage.as_measured(each) for each in joined]
                    changes += self.cases.add(case, where, Change(tick, fault, evidence, within=stage))
        # A break that has reached several segments within this tick names none from the start.
        cases, busy = {case.number: case for case in self.cases.open}, {each.key for each in changes}
        yield from (self.cases.named(cases[each.key], each) for each in changes)
        for detector in self._detectors:
            for local in detector.faults:
                own = cases.get(local.fault.era)
                if own and own.place and own.number not in busy and local.fault.reviewed(detector.scorer.end - 1):
                    yield self.cases.named(
                        own, Change(tick, local.fault, [], within=detector.stage(local.seat).furnished())
                    )

    def _echoes(self, column: int, found: Found, faults: Sequence[Fault]) -> NDArray[np.bool_]:
        """The steps of one segment that come from its records in a broken segment of another column."""
        heard = np.zeros(len(found.z), np.bool_)
        for at, other in enumerate(self._detectors):
            broken = [(each.seat, other.held(each), each.fault.onset) for each in other.faults]
            broken += [
                (seat, subjects, other.scorer.end - LONGEST) for seat, subjects in self.placer.placed(at, faults)
            ]
            for each in broken if at != column else ():
                heard |= echoes(self._design, self._detectors[column], found, other.scorer, *each)
        return heard

    def turn(self) -> None:
        """Call it when a tick has been told of. Epochs end with the whole stream's, if the ticks are the same."""
        end, origin, calendar = self._next // self._stride, self._whole.origin // self._stride, self._calendar
        if self._next % self._stride == 0 and (end - origin) % calendar.epoch == 0:
            for detector in self._detectors:
                detector.scorer.learn(end - calendar.lag * detector.scorer.ready, origin)
                detector.scorer.turn()

    def relearn(self, subjects: list[int]) -> None:
        for detector in self._detectors:
            detector.scorer.relearn(subjects)

    def unlearn(self, first: int, end: int) -> None:
        """These ticks of the whole stream have turned out to be expected."""
        if end > self._next - self._next % self._stride:
            self._frozen.update(range(len(self._design.subjects)))
        for detector in self._detectors:
            detector.scorer.unlearn(first // self._stride, min(-(-end // self._stride), detector.scorer.end))

    def learn_all(self) -> None:
        for detector in self._detectors:
            detector.scorer.learn(detector.scorer.end, self._whole.origin // self._stride)

    def standings(self, ids: Mapping[int, str]) -> tuple[Segment, ...]:
        """Worst first. `ids` has those of the open breaks by their numbers."""
        found = list[Segment]()
        for column, detector in enumerate(self._detectors):
            breaks = defaultdict[int, list[str]](list)
            for case in (each for each in self.cases.open if not each.everywhere and each.number in ids):
                for seat in (seat for at, seat in case.places if at == column):
                    breaks[seat].append(ids[case.number])
            found += standings(self._design, detector.scorer, breaks)
        return tuple(sorted(found, key=lambda each: (-each.strength, -each.share)))

    def inherit(self, state: Mapping[str, Any]) -> None:
        """From a past that this one does not follow. Where segments stand among each other holds at any level."""
        self.restore(state)
        self.count_from(self._whole.recent.row_before(self._whole.recent.end))
        for case in list(self.cases.open):
            self.cases.drop(case.number)
        self.placer.restore([])

    def state(self) -> State:
        return {
            "detectors": [each.state() for each in self._detectors],
            "cases": self.cases.state(),
            "waiting": self.placer.state(),
            "next": self._next,
            "begun": [self._band.copy(), sorted(self._frozen), self._counted, self._empty],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        for detector, own in zip(self._detectors, state["detectors"], strict=True):
            detector.restore(own)
        self.cases.restore(state["cases"])
        self.placer.restore(state["waiting"])
        self._next, (band, frozen, self._counted, self._empty) = state["next"], state["begun"]
        self._band, self._frozen = band.copy(), set(frozen)
