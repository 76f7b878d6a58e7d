"""Which faults are open in the segments of one column. They live as the whole stream's do."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.gathering import Evidence, gather, held_by
from streamdrift.detection.breaks.known import Known
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.segments.contrasts import Found
from streamdrift.detection.breaks.segments.gaps import LEVEL, WEIGHT
from streamdrift.detection.breaks.segments.scorer import SegmentScorer
from streamdrift.detection.breaks.segments.stage import SegmentStage
from streamdrift.detection.breaks.settled import RELATIVE
from streamdrift.detection.breaks.steps import ABOVE, LONGEST, REACH, TINY, WINDOWS
from streamdrift.detection.breaks.symptoms import NEAR, Symptom
from streamdrift.schema import Schema

# Bounds the state.
_MOST_SETTLED = 256


@dataclass
class Local:
    """A `fault` in the segment at `seat`. `peaks` has its highest z by side, window and probe."""

    seat: int
    fault: Fault
    peaks: NDArray[np.float32]


class Former(NamedTuple):
    """The `sums` of a segment's levels before a fault settled at `tick`, which had moved `probe` by `gap`."""

    seat: int
    probes: NDArray[np.intp]
    sums: NDArray[np.float64]
    probe: int
    gap: float
    tick: int


class SegmentDetector:
    def __init__(self, schema: Schema, design: Design, scorer: SegmentScorer, known: Known) -> None:
        self._schema, self._design, self.scorer, self.known = schema, design, scorer, known
        self.faults: list[Local] = []
        self._relative = np.isin(design.measures, RELATIVE)
        self._settled: list[Former] = []
        # The records of the whole stream up to the end of each of the last ticks.
        self._rows = [0] * (REACH + 1)

    def count_from(self, row: int) -> None:
        self._rows = [row] * len(self._rows)

    def note_row(self, row: int) -> None:
        self._rows = [*self._rows[1:], row]

    def held(self, local: Local) -> list[int]:
        return held_by(self._design, local.fault, [each.fault for each in self.faults if each.seat == local.seat])

    def stage(self, seat: int) -> SegmentStage:
        return SegmentStage(self._schema, self._design, self.scorer, seat, self.known, self._rows)

    def step(
        self,
        middle: NDArray[np.float64],
        placed: list[tuple[int, list[int]]],
        frozen: list[int],
        until: int,
        *,
        counted: bool,
        empty: bool,
    ) -> None:
        """Take the next tick, as `SegmentScorer.add` does. Faults of the whole stream are `placed` in some seats.

        Cells that an old reference has dropped are not `empty`.
        """
        scorer, broken = self.scorer, [*placed, *((each.seat, self.held(each)) for each in self.faults)]
        tick = scorer.cells.at(scorer.end, until, self.known)
        vacated = scorer.add(tick, middle, broken, frozen, until, counted=counted and (empty or tick is not None))
        if vacated:
            self._remember([each for each in self._settled if each.seat not in vacated])

    def _remember(self, settled: list[Former]) -> None:
        """A settled fault's values become familiar, and the measures of that sink for days."""
        apart = [(each.seat, probe) for each in settled for probe in each.probes[self._relative[each.probes]].tolist()]
        self._settled, self.scorer.apart = settled, np.array(apart, np.intp).reshape(-1, 2).T

    def ended(self, settle: int) -> Iterator[tuple[Local, str]]:
        """Those that end with the newest tick, and why."""
        tick = self.scorer.end - 1
        for local in list(self.faults):
            if local.fault.is_overlaid(each.fault for each in self.faults if each.seat == local.seat):
                continue
            self._note(local, tick)
            if local.fault.recovered(self._design, self.scorer.terms(local.seat, 1), tick, settle):
                yield local, "recovered"
            elif tick + 1 - local.fault.onset >= settle:
                yield local, "settled"

    def crossing(self) -> Iterator[Found]:
        """The steps of the newest tick, a segment at a time and the strongest first."""
        if (found := self.scorer.crossing()) is not None:
            ranked = found.seats[np.argsort(-self.scorer.strength(found), kind="stable")]
            for seat in dict.fromkeys(ranked.tolist()):
                if len((own := self._not_undoing(found.take(found.seats == seat))).z):
                    yield own

    def gather(self, found: Found, number: Callable[[], int]) -> Iterator[tuple[Local, list[Evidence], SegmentStage]]:
        """Give the steps of one segment to its faults. A new one takes the next `number`."""
        seat = int(found.seats[0])

        def opened(onset: int, symptom: Symptom) -> Fault:
            self.faults.append(
                Local(seat, Fault(number(), onset, symptom.window), np.zeros(self.scorer.limits.z.shape, np.float32))
            )
            return self.faults[-1].fault

        stage, going = self.stage(seat), [each.fault for each in self.faults if each.seat == seat]
        joined = gather(self._design, stage, self.scorer.crossings(found), going, opened)
        for local in [each for each in self.faults if each.seat == seat]:
            # The tick before the onset may hold the first faulty records.
            self.scorer.disregard(self.held(local), local.fault.onset - 1, seat)
            if local.fault.era in joined:
                self._note(local, local.fault.onset)
                yield local, joined[local.fault.era], stage

    def _note(self, local: Local, first: int) -> None:
        np.maximum(local.peaks, self.scorer.heights(local.seat, self.held(local), first), out=local.peaks)

    def end(self, local: Local, reason: str | None) -> None:
        """After the newest tick."""
        scorer, fault, subjects = self.scorer, local.fault, self.held(local)
        self.faults.remove(local)
        if reason in ("recovered", "settled") and fault.was_a_bad_day(self._design, of_a_segment=True):
            scorer.remember(local.peaks)
        if reason == "settled":
            self._settle(local, subjects)
        for other in (each for each in self.faults if each.seat == local.seat):
            other.fault.come_back(fault, scorer.end, settled=reason == "settled")
        scorer.clear_from[local.seat, subjects] = fault.sound_from if reason == "recovered" else scorer.end

    def _settle(self, local: Local, subjects: list[int]) -> None:
        """The last ticks alone now make the segment's level."""
        design, scorer, seat = self._design, self.scorer, local.seat
        symptoms = [each for each in local.fault.symptoms if design.subject_of[each.probe] in subjects]
        for symptom in (each for each in symptoms if design.counts[each.probe]):
            scorer.traffic.scale(seat, symptom.faulty[ABOVE] / max(symptom.faulty[NEAR], TINY))
        if not (moved := [each for each in symptoms if not design.counts[each.probe]]):
            return
        probes, norms = np.flatnonzero(design.probes_of(subjects)), scorer.contrasts.norms
        lasting = [each for each in moved if design.measures[each.probe] not in RELATIVE] or moved
        clearest = max(lasting, key=lambda each: each.strength)
        former = Former(
            seat, probes, norms.sums[:, seat, probes], clearest.probe, float(np.subtract(*clearest.levels)), scorer.end
        )
        self._remember([*self._settled, former][-_MOST_SETTLED:])
        lately = scorer.contrasts.totals.over(local.fault.onset + 1, scorer.end, slice(None), seat)
        norms.sums[:, seat, probes] = lately[[LEVEL, WEIGHT]][:, probes]
        scorer.renew()

    def lately_settled(self, since: int) -> NDArray[np.float64] | None:
        """(seats, probes): how far the faults that have settled since this tick, if any, have moved each level."""
        if not (lately := [each for each in reversed(self._settled) if each.tick >= since]):
            return None
        moved = np.zeros((level := self.scorer.contrasts.norms.level).shape)
        for each in lately:
            former = each.sums[0] / np.maximum(each.sums[1], TINY)
            # A new segment had no level of its own.
            former = np.where(each.sums[1] > 0, former, np.median(level[:, each.probes], axis=0))
            moved[each.seat, each.probes] = level[each.seat, each.probes] - former
        return moved

    def _not_undoing(self, found: Found) -> Found:
        """The end of a fault that has settled is no new one. The segment takes up its former level."""
        design, scorer, seat = self._design, self.scorer, int(found.seats[0])
        for place in reversed(range(len(self._settled))):
            former = self._settled[place]
            if former.seat != seat or not (own := np.isin(found.steps.probe, former.probes)).any():
                continue
            terms = scorer.terms(seat, min(int(WINDOWS[found.steps.window[own].min()]), LONGEST)).sum(axis=0)
            above, below, low, high = terms[:, former.probe].tolist()
            if below and abs((above - np.clip(above, low, high)) / below + former.gap) < abs(former.gap) * 3 / 4:
                self._remember([each for each in self._settled if each is not former])
                subjects = np.unique(design.subject_of[former.probes]).tolist()
                scorer.contrasts.norms.sums[:, seat, former.probes] = former.sums
                scorer.clear_from[seat, subjects] = scorer.end
                scorer.disregard(subjects, scorer.end - 2 * LONGEST, seat)
                scorer.renew()
                found = found.take(~own)
        return found

    def restart(self, tick: int) -> None:
        """What was under way keeps its age."""
        for local in self.faults:
            local.fault.move(tick - self.scorer.end)
        self.scorer.restart(tick)

    def state(self) -> State:
        faults = [[each.seat, each.fault.state(), each.peaks.copy()] for each in self.faults]
        settled = [[each.seat, each.probes, each.sums, each.probe, each.gap, each.tick] for each in self._settled]
        return {"scorer": self.scorer.state(), "faults": faults, "settled": settled, "rows": self._rows}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.scorer.restore(state["scorer"])
        self.faults = [Local(seat, Fault.from_state(fault), peaks.copy()) for seat, fault, peaks in state["faults"]]
        self._remember([Former(*each) for each in state["settled"]])
        self._rows = list(state["rows"])
