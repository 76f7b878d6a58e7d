"""The faults of the whole stream as breaks, each in the one segment that explains it or else in none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamdrift.detection.breaks.changes import Change
from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.gathering import Evidence, held_by
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.scorer import Scorer
from streamdrift.detection.breaks.segments.case import Case
from streamdrift.detection.breaks.segments.casebook import Casebook
from streamdrift.detection.breaks.segments.detector import SegmentDetector
from streamdrift.detection.breaks.segments.placing import DECISIVE, Placing, moves, place
from streamdrift.detection.breaks.steps import LONGEST

# A page waits so many ticks at the most for the records that say where it lies.
_PATIENCE = 2
# A fault has spread when the other segments show it over so many ticks.
_SPREAD_TICKS = 2


class Placer:
    """No page waits beyond the tick `last`."""

    def __init__(self, design: Design, whole: Scorer, detectors: Sequence[SegmentDetector], cases: Casebook) -> None:
        self._design, self._whole, self._detectors, self._cases = design, whole, detectors, cases
        self._stride = design.ticker.stride
        self.last: int | None = None
        # By their eras, the faults that are not placed yet: the ticks that they have waited, and their evidence.
        self._waiting: dict[int, tuple[int, list[Evidence]]] = {}

    def move(self, ticks: int) -> None:
        """Time has jumped by so many of the whole stream's ticks."""
        for case in self._cases.open:
            case.onset, case.hidden = case.onset + ticks // self._stride, _moved(case.hidden, ticks)
            case.accepted = None if case.accepted is None else case.accepted + ticks // self._stride
        self._waiting = {era: (waited, _moved(own, ticks)) for era, (waited, own) in self._waiting.items()}

    def held_everywhere(self, faults: Sequence[Fault]) -> list[int]:
        """The subjects of those `faults` that lie in no one segment."""
        if not faults:
            return []
        known = (each for each in faults if each.era not in self._waiting)
        everywhere = (each for each in known if (case := self._cases.case_of(each)) is None or case.everywhere)
        return [subject for fault in everywhere for subject in held_by(self._design, fault, faults)]

    def placed(self, column: int, faults: Sequence[Fault]) -> list[tuple[int, list[int]]]:
        """The seat and the subjects of those that lie in a segment of this column."""
        cases = ((each, case) for each in faults if (case := self._cases.case_of(each)) and not case.everywhere)
        return [(case.places[0][1], each.subjects) for each, case in cases if case.places[0][0] == column]

    def tell(self, tick: int, changes: Sequence[Change], faults: Sequence[Fault]) -> Iterator[Change]:
        """From the `changes` of this tick but for the endings, after which the stream has these `faults`."""
        yield from (each for each in changes if not each.fault.told)
        joined, waiting, self._waiting = {each.fault.era: each.joined for each in changes}, self._waiting, {}
        ending = {each.fault.era for each in changes if each.reason}
        for fault in (each for each in faults if each.told):
            waited, evidence = waiting.get(fault.era, (0, []))
            if evidence := [*evidence, *joined.get(fault.era, ())]:
                hurried = tick == self.last or fault.era in ending
                yield from self._join(Change(tick, fault, evidence), _PATIENCE if hurried else waited)
            elif fault.era not in ending and (case := self._cases.case_of(fault)):
                yield from self._review(case, Change(tick, fault, []), closed=(tick + 1) % self._stride == 0)

    def _slowed(self, fault: Fault) -> Fault:
        """One of the whole stream, in the ticks of segments."""
        return replace(fault, onset=fault.onset // self._stride, window=-(-fault.window // self._stride))

    def _join(self, change: Change, waited: int) -> Iterator[Change]:
        fault, slowed, case = change.fault, self._slowed(change.fault), self._cases.case_of(change.fault)
        alike = (each for each in self._cases.open if each.places and each.shares_a_subject(fault))
        known = case or max(alike, key=lambda each: len(each.places), default=None)
        if case and case.everywhere:
            yield self._cases.named(case, change)
            return
        (column, found), closed = self._place(change), (change.tick + 1) % self._stride == 0
        if known is None and waited < _PATIENCE and not found.decided:
            self._waiting[fault.era] = waited + 1, change.joined
        elif found.confined and closed:
            yield from self._within(case, (column, found.seat), found, change)
        # A new segment counts as the pool until its first tick has closed.
        elif found.confined and found.seat and known is None:
            (case := self._cases.related(slowed, (column, found.seat)) or self._cases.begin(slowed)).take(fault)
            if not case.everywhere and not case.places:
                self._confine(case, column, found, fault)
            yield self._cases.named(case, change)
        elif known and not known.everywhere and not found.spread:
            # What is known to be broken is the likeliest place.
            known.take(fault)
            known.hidden += change.joined
        else:
            case = case or (
                known if known and (known.began_with(slowed) or not known.place) else self._cases.begin(slowed)
            )
            yield self._everywhere(case, change)

    def _place(self, change: Change) -> tuple[int, Placing]:
        """Of the columns in which one segment may explain a fault, that in which it stands out most."""
        found = [place(self._design, each, change.fault, self._whole.recent, change.tick) for each in self._detectors]
        return max(enumerate(found), key=lambda each: (each[1].confined, not each[1].spread, each[1].z))

    def _confine(self, case: Case, column: int, found: Placing, fault: Fault) -> None:
        """To one segment, though its signals are told of the whole stream's records."""
        case.places, case.mark, case.everywhere = [(column, found.seat)], (found.probe, found.move), False
        case.told += [(found.seat, probe) for probe in fault.signals]

    def _within(self, case: Case | None, where: tuple[int, int], found: Placing, change: Change) -> Iterator[Change]:
        """Tell a fault of the whole stream by the records of its segment."""
        design, fault, detector = self._design, self._slowed(change.fault), self._detectors[where[0]]
        case = case or self._cases.related(fault, where) or self._cases.begin(fault)
        case.hidden, case.mark = [*case.hidden, *change.joined], (found.probe, found.move)
        detector.scorer.disregard(fault.subjects, fault.onset - 1, where[1])
        joined = {design.probes[each.probe].signal: each for each in change.joined}
        likes = {probe: joined[name] for probe in found.steps if (name := design.probes[probe].signal) in joined}
        if not likes and not case.told:
            # In the segment it may show as another signal.
            likes = {found.probe: min(change.joined, key=lambda each: each.pvalue)}
        onset = max(fault.onset, detector.scorer.end - LONGEST)
        evidence = [
            Evidence(probe, onset, fault.window, *found.steps[probe], like.strength, like.pvalue)
            for probe, like in likes.items()
        ]
        yield from self._cases.add(case, where, Change(change.tick, fault, evidence))

    def _everywhere(self, case: Case, change: Change) -> Change:
        fault, slowed = change.fault, self._slowed(change.fault)
        case.take(fault)
        case.everywhere, hidden, case.hidden = True, case.hidden, []
        for detector in self._detectors:
            detector.scorer.disregard(held_by(self._design, fault, [fault]), slowed.onset - 1, slice(None))
        since = change.tick + 1 - min(_SPREAD_TICKS * self._stride, LONGEST)
        recent = [each._replace(onset=max(each.onset, since)) for each in hidden]
        return self._cases.named(case, change._replace(joined=[*recent, *change.joined]))

    def _review(self, case: Case, change: Change, *, closed: bool) -> Iterator[Change]:
        """Another look at where a fault of the whole stream lies. A tick of the segments may just have `closed`."""
        fault, slowed = change.fault, self._slowed(change.fault)
        age = self._detectors[0].scorer.end - slowed.onset
        if closed and self._stride > 1 and age <= _PATIENCE and not (case.mark or (case.everywhere and case.places)):
            column, found = self._place(change)
            if found.confined and case.places in ([], [(column, found.seat)]):
                self._confine(case, column, found, fault)
                yield self._cases.named(case, change)
            elif not case.everywhere and found.spread:
                yield self._everywhere(case, change)
        elif case.everywhere:
            yield from [self._cases.named(case, change)] * fault.reviewed(change.tick)
        elif closed and age > _SPREAD_TICKS and self._has_spread(case, slowed):
            yield self._everywhere(case, change)
        elif closed and case.place and case.number == fault.era and slowed.reviewed(slowed.onset + age - 1):
            stage = self._detectors[case.place[0]].stage(case.place[1]).furnished()
            yield self._cases.named(case, change._replace(fault=slowed, within=stage))

    def _has_spread(self, case: Case, fault: Fault) -> bool:
        """Whether the other segments have come to make the move that one had made alone."""
        if case.mark is None:
            return False
        (column, seat), (probe, move) = case.places[0], case.mark
        detector = self._detectors[column]
        ticks = detector.scorer.end - _SPREAD_TICKS, max(fault.onset, detector.scorer.end - LONGEST)
        found = moves(self._design, detector, np.array([probe]), *ticks)
        return found.odds(self._design, seat, 0, move) <= -2 * DECISIVE

    def state(self) -> list[Any]:
        return [[era, waited, evidence[:]] for era, (waited, evidence) in self._waiting.items()]

    def restore(self, state: Sequence[Any]) -> None:
        self._waiting = {era: (waited, [Evidence(*each) for each in own]) for era, waited, own in state}


def _moved(evidence: Sequence[Evidence], ticks: int) -> list[Evidence]:
    return [each._replace(onset=each.onset + ticks) for each in evidence]
