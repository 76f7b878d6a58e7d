"""The open breaks of a monitor with segments, and which of them a fault belongs to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.changes import Change
from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.gathering import Evidence
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.segments.case import Case
from streamdrift.detection.breaks.segments.detector import SegmentDetector
from streamdrift.detection.breaks.steps import Steps
from streamdrift.schema import Schema

# A break has the sentences of so many segments at the most.
_MOST_TOLD = 3


class Casebook:
    """Faults in segments have numbers below zero."""

    def __init__(self, schema: Schema, design: Design, detectors: Sequence[SegmentDetector]) -> None:
        self._design, self._detectors = design, detectors
        outputs = {field.name for field in schema.fields if field.role != "input"}
        self._outputs = {at for at, each in enumerate(design.subjects) if each.column in outputs}
        self.open: list[Case] = []
        self._numbered = 0

    def case_of(self, fault: Fault) -> Case | None:
        return next((case for case in self.open if fault.era in case.members), None)

    def number(self) -> int:
        self._numbered -= 1
        return self._numbered

    def begin(self, fault: Fault) -> Case:
        self.open.append(Case(fault.era, fault.onset, fault.window))
        return self.open[-1]

    def related(self, fault: Fault, where: tuple[int, int]) -> Case | None:
        """The break that a fault in this segment belongs to. A model's outputs follow any of its inputs."""
        for case in self.open:
            same, here = case.shares_a_subject(fault), where in case.places
            if case.accepted is not None and fault.onset >= case.accepted and self._is_new(fault, where, here):
                same = False
            if same and (case.everywhere or len(case.places) > 1 or here):
                return case
            if case.began_with(fault) and (same or case.everywhere or here):
                return case
            if (here or case.everywhere) and self._outputs.issuperset(fault.subjects):
                return case
        return None

    def _is_new(self, fault: Fault, where: tuple[int, int], here: bool) -> bool:
        """Whether it is not the fault of an accepted break, seen again from the whole stream or from the segment."""
        own = [each.fault for each in self._detectors[where[0]].faults if each.seat == where[1]]
        return not here or (fault.era < 0 and any(each.is_overlaid([fault]) for each in own))

    def accept(self, number: int, tick: int | None) -> None:
        for case in (each for each in self.open if each.number == number):
            case.accepted = tick

    def named(self, case: Case, change: Change) -> Change:
        """With the number and the segment of its break."""
        segment = None
        if case.place:
            scorer = self._detectors[case.place[0]].scorer
            value = scorer.roster.values[case.place[1]]
            segment = None if value is None else {scorer.column: value}
        return change._replace(number=case.number, segment=segment, unplaced=not case.places)

    def add(self, case: Case, where: tuple[int, int], change: Change) -> Iterator[Change]:
        """A fault in one segment, whose signals are told if they are new."""
        case.take(change.fault)
        if case.places and case.places[0][0] != where[0]:
            # The same records, seen through another column.
            return
        case.places += [where] * (where not in case.places)
        if case.places.index(where) >= _MOST_TOLD or case.everywhere:
            return
        probes, fresh = self._design.probes, list[Evidence]()
        for each in change.joined:
            if all(seat != where[1] or probes[probe].signal != probes[each.probe].signal for seat, probe in case.told):
                case.told.append((where[1], each.probe))
                fresh.append(each)
        if fresh:
            stage = change.within or self._detectors[where[0]].stage(where[1])
            yield self.named(case, change._replace(joined=fresh, within=stage.furnished()))

    def end(self, change: Change) -> Iterator[Change]:
        """A break ends with the last of its faults."""
        if case := self.case_of(change.fault):
            case.members.remove(change.fault.era)
            case.settled |= change.reason == "settled"
            if not case.members:
                self.open.remove(case)
                yield self.named(case, change._replace(reason="settled" if case.settled else "recovered"))

    def follow_a_loss(self, steps: Steps) -> NDArray[np.bool_]:
        """The whole stream's steps in a segment column, one of whose segments is known to have lost its records."""
        design, volume = self._design, self._design.subject_of[-1]
        cases = (each for each in self.open if design.counts[-1] and each.places and volume in each.subjects)
        columns = {self._detectors[case.places[0][0]].scorer.column for case in cases}
        return np.array([design.probes[each].signal.column in columns for each in steps.probe.tolist()], np.bool_)

    def breaks(self, whole: Sequence[Fault]) -> dict[int, list[Fault]]:
        faults = [*whole, *(local.fault for detector in self._detectors for local in detector.faults)]
        return {case.number: [each for each in faults if each.era in case.members] for case in self.open}

    def drop(self, number: int) -> None:
        """A break, with the faults that it has in segments."""
        self.open.remove(case := next(each for each in self.open if each.number == number))
        for detector in self._detectors:
            for local in [each for each in detector.faults if each.fault.era in case.members]:
                detector.end(local, None)

    def state(self) -> State:
        return {"open": [each.state() for each in self.open], "numbered": self._numbered}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.open, self._numbered = [Case.from_state(each) for each in state["open"]], state["numbered"]
