"""From ticks to the strength of each window's step, and what is learnt from the ticks that were sound."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri

from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.detection.breaks.bad_days import BadDays, exposure
from streamdrift.detection.breaks.clustering import Clustering
from streamdrift.detection.breaks.known import Known
from streamdrift.detection.breaks.measures import Measured
from streamdrift.detection.breaks.past import EPOCH, Calendar, Past
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.steps import LONGEST, NO_STEPS, REACH, WINDOWS, Scan, Steps, scan, terms_of
from streamdrift.detection.breaks.values import Values
from streamdrift.detection.drift.deviations import KS_PER_SHIFT
from streamdrift.panes.ticks import Ticks
from streamdrift.schema import Schema

# Cohen's small effect (1988), in deviations for a mean and as his h for a share: from none to 1% of the records.
_LEAST_EFFECT = 0.2
# Holidays take away up to half of the traffic, and sales triple it. A surge must also pass the busiest hour.
LOSS, SURGE = 2.0, 3.0
_NEVER = -(2**62)
# The era of the ticks of an expected period, which never becomes a norm.
EXPECTED = -2
NOT_EXPECTED = _NEVER, _NEVER
# Thresholds aim at this part of the budget, since a real stream spends some on storms, holidays and outages. Measured.
_AIM = 0.25
# Volume and duplicates speak for the whole record, and get this part of the budget each, however wide it is. Measured.
_WHOLE_RECORD = 0.1
# An encoder has up to 284 cells. At this weight they raise the thresholds of its other probes by about 1%.
_CELL_WEIGHT = 1 / 8
# A cluster spreads over several cells, whose squared effects add up. The best cell shows about half of its effect.
_CELL_PART = 0.5
# Bounds on the looks to one false step, which keep z positive in the longest window, and finite without a budget.
_RETURN_PERIODS = 100, 1e30
# Keeps a p-value above zero.
_LEAST_LOG = -690
# So many ticks at the least must have been held against a band, which takes an epoch before them.
READY_TICKS = EPOCH
# Half of that, so that a column which is present in every other tick is ready with the rest.
TICKS_OF_A_MEAN = READY_TICKS / 2


@dataclass(frozen=True)
class Demands:
    """One false break in `budget_ticks`, none for less than `least_effect`, and none from a probe not `heard`."""

    budget_ticks: float
    least_effect: float
    heard: NDArray[np.bool_]

    @classmethod
    def of(
        cls, design: Design, ticks: float, min_effect: float | None, muted: Set[str], silenced: Set[SignalName]
    ) -> "Demands":
        """`min_effect` is a KS distance."""
        heard = np.array([each.signal.column not in muted and each.signal not in silenced for each in design.probes])
        free = np.array([name not in muted for name in design.numbers.columns], np.bool_)
        heard[design.measures == Measure.PAIR] = free[design.numbers.pairs].all(axis=1)
        if segmented := dict(design.ticker.segmented):
            # Segments come and go, and each one's volume is judged. They also take half of the budget.
            heard &= ~design.of_values | [each.signal.column not in segmented for each in design.probes]
            ticks *= 2
        return cls(ticks, _LEAST_EFFECT if min_effect is None else min_effect / KS_PER_SHIFT, heard)

    def rarity(self, design: Design) -> NDArray[np.float64]:
        """Minus the log of each probe's chance in one window and look, under a weighted Bonferroni correction."""
        weights = np.where(design.cells, _CELL_WEIGHT, 1)
        tests = max(float((self.heard * (2 - design.upward)) @ weights), 1) / weights
        tests[np.isin(design.measures, (Measure.RECORDS, Measure.COPIES))] = 1 / _WHOLE_RECORD
        rarity: NDArray[np.float64] = np.log(np.clip(len(WINDOWS) * tests * self.budget_ticks / _AIM, *_RETURN_PERIODS))
        return rarity

    def pvalues(
        self, steps: Steps, log_chance: NDArray[np.float64], rarity: NDArray[np.float64], beyond: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """From the chance of each step by sampling noise, and how far it is `beyond` its bad days."""
        surprise = np.minimum(np.log(WINDOWS[steps.window]) - log_chance, rarity * beyond)
        return np.asarray(np.minimum(np.exp(np.maximum(rarity - surprise, _LEAST_LOG)) * _AIM / self.budget_ticks, 1))

    def matter(self, design: Design, steps: Steps) -> NDArray[np.bool_]:
        """The steps of at least the least effect."""
        seen, edge = steps.seen, steps.edge
        angles = 2 * np.abs(np.arcsin(np.sqrt(seen.clip(0, 1))) - np.arcsin(np.sqrt(edge.clip(0, 1))))
        least = self.least_effect * np.where(design.cells[steps.probe], _CELL_PART, 1)
        return np.asarray(np.where(design.shares[steps.probe], angles, steps.distance) >= least)


def least_z(rarity: NDArray[np.float64]) -> NDArray[np.float64]:
    """(windows, probes). Overlapping windows cross together, so one of n ticks counts as a test in every n looks."""
    return np.asarray(-ndtri(np.exp(-rarity) * WINDOWS[:, None]))


class Stage(Protocol):
    """The last ticks of the whole stream, or of one segment. For each probe, those after `clear_from` are usable.

    `expected` has the first tick and the end of the latest expected period.
    """

    @property
    def expected(self) -> tuple[int, int]: ...

    @property
    def recent(self) -> Recent: ...

    @property
    def clear_from(self) -> NDArray[np.int64]: ...

    @property
    def known(self) -> Known: ...


class Crossings(NamedTuple):
    """The steps whose `strength` is 1 or more, in order of their looks, and how far `beyond` their bad days."""

    steps: Steps
    strength: NDArray[np.float64]
    pvalue: NDArray[np.float64]
    beyond: NDArray[np.float64]

    def take(self, chosen: NDArray[Any] | slice) -> "Crossings":
        return Crossings(self.steps.take(chosen), self.strength[chosen], self.pvalue[chosen], self.beyond[chosen])


_NO_CROSSINGS = Crossings(NO_STEPS, *np.zeros((3, 0)))


class Scorer:
    """Takes ticks from `origin` on, before which there were `row` records.

    A tick enters the past only when no window can open a break on it any more, or with long ticks after a day or
    two. Bands and thresholds are renewed at the start of each epoch, so that the ticks of an epoch can be scored
    together, with the same result as one by one.
    """

    def __init__(self, schema: Schema, design: Design, timezone: str, demands: Demands, origin: int, row: int) -> None:
        self._schema, self._design, self._demands = schema, design, demands
        self.calendar = Calendar(design.ticker.span, timezone)
        self.recent = Recent(schema, design, origin, row)
        self.past, self.known, self.clustering = Past(design, self.calendar), Known(design), Clustering(design)
        self.origin = self._learnt = origin
        # The ticks that have been held against a band, and how many of them it takes to be ready.
        self._scored, self.needed = 0, READY_TICKS
        # The peaks of the ticks that have not entered the past, by the end of their epoch.
        self._peaks: dict[int, NDArray[np.float32]] = {}
        # For each probe: windows must begin after this tick, to have something sound before them.
        self.clear_from = np.full(len(design.probes), _NEVER)
        self.expected = NOT_EXPECTED
        # The subjects that have taken a step in the expected period that is under way.
        self.disturbed: list[int] = []
        self._rarity = demands.rarity(design)
        self._least_z = least_z(self._rarity)
        self._bad_days = BadDays(design, self._rarity, demands.budget_ticks, shrunk=True)
        # The peaks of subjects that are in a fault.
        self._aside = np.zeros((2, len(WINDOWS), len(design.probes)), np.float32)
        self._band: tuple[int, NDArray[np.float64]] | None = None

    @property
    def ready(self) -> bool:
        return self._scored >= self.needed

    @property
    def epoch_end(self) -> int:
        """That of the next tick."""
        return self.recent.end + self.calendar.epoch - (self.recent.end - self.origin) % self.calendar.epoch

    def score(
        self, measured: Measured | None, rows: NDArray[np.int64], whole: NDArray[np.bool_], eras: NDArray[np.int32]
    ) -> Scan:
        """Add the next ticks, within one epoch and as many as `rows` has ends."""
        self.disturbed = []
        recent, first, count, end = self.recent, self.recent.end, len(rows), self.epoch_end
        if self._band is None or self._band[0] != end:
            slots = self.calendar.slots_of(end - self.calendar.epoch, end)
            self._band = end, self.past.band(slots, self.clustering.effects[-1])
        sums = (
            measured.sums(self.known, first, first + count) if measured else np.zeros((count, *recent.sums.shape[1:]))
        )
        if self._design.counts[-1]:
            sums[:, 0, -1] *= whole
            sums[:, 1, -1] = whole
        recent.add(sums, terms_of(sums, self._band[1][first - end :][:count]), eras[None].repeat(count, axis=0), rows)
        return self._scan(first)

    def _scan(self, first: int, ignored: NDArray[np.bool_] | None = None) -> Scan:
        """The looks from this one on."""
        norms = np.maximum(self.clear_from, self.expected[1] - 1), self._bad_days.usual_records, self._bad_days.levels
        return scan(self._design, self.recent.terms, range(first, self.recent.end), *norms, ignored)

    def pass_over(self, measured: Measured | None, rows: NDArray[np.int64], whole: NDArray[np.bool_]) -> None:
        """Add the next ticks, within one epoch, of an expected period.

        The band goes on following each subject until that takes a step. From there its last observations are carried
        forward. So a trend is no break when the period is over, and a fault that has outlasted it is one.
        """
        recent, first, latest, of = self.recent, self.recent.end, self.expected, self._design.subject_of
        since, self.expected = dict.fromkeys(self.disturbed, first), NOT_EXPECTED
        steps = self.cross(self.score(measured, rows, whole, self.past.era)).steps
        for look in np.unique(steps.look).tolist():
            for subject in np.unique(of[steps.probe[steps.look == look]]).tolist():
                since.setdefault(subject, look + 1 - LONGEST)
        self.disturbed, self.expected = sorted(since), latest
        self._expect(first, recent.end)
        for subject, start in since.items():
            for place in range(max(start, self.expected[0]) - recent.start, recent.end - recent.start):
                recent.terms[place][:, of == subject] = recent.terms[place - LONGEST][:, of == subject]

    def _expect(self, first: int, end: int) -> None:
        """These ticks are no evidence, and nothing is learnt from them."""
        self.recent.eras[self.recent.at(first, end)] = EXPECTED
        if end >= self.expected[1]:
            self.expected = min(first, self.expected[0]) if first <= self.expected[1] else first, end

    def excuse(self, subjects: list[int]) -> None:
        """Their fault was expected, and has just been cleared. If the very next tick shows it, that is a step."""
        self.disturbed = sorted({*self.disturbed, *subjects})
        self.clear_from[self._design.probes_of(subjects)] = self.recent.end - 1

    def unlearn(self, first: int, end: int) -> None:
        """These ticks have turned out to be expected."""
        calendar = self.calendar
        self._expect(first, end)
        self._peaks = {at: each for at, each in self._peaks.items() if not first < at < end + calendar.epoch}
        if first < (end := min(end, self._learnt)):
            self.past.forget(*calendar.slot_of(np.array([first, end - 1])).tolist())
            days = calendar.day_of(first), calendar.day_of(end + calendar.epoch - 2)
            self._bad_days.forget(*days)
            self.known.forget(*days)
            self._band = None

    def cross(self, scanned: Scan) -> Crossings:
        """The steps that are beyond sampling noise, beyond their probe's bad days, and large enough to matter."""
        design, demands, steps = self._design, self._demands, scanned.high
        if not len(steps.look) or not self.ready:
            return _NO_CROSSINGS
        z = steps.distance * np.sqrt(steps.records / self.clustering.effects[steps.window, steps.probe])
        if not (passed := (plain := z / self._least_z[steps.window, steps.probe]) >= 1).any():
            return _NO_CROSSINGS
        # A mean has only its bad days to say how it varies, and needs some ticks to have had any.
        passed &= (demands.heard & (self._bad_days.ticks >= np.where(design.shares, 1, TICKS_OF_A_MEAN)))[steps.probe]
        steps, z, plain, beyond = steps.take(passed), z[passed], plain[passed], scanned.beyond[passed]
        pvalue = demands.pvalues(steps, log_ndtr(-z), self._rarity[steps.probe], beyond)
        strength, kept = np.minimum(plain, beyond), self._large(steps)
        # That nature has never moved a measure says little, unless it is one that nature leaves alone.
        return Crossings(steps, strength, pvalue, np.where(design.natural[steps.probe], strength, beyond)).take(kept)

    def _large(self, steps: Steps) -> NDArray[np.bool_]:
        seen, edge = steps.seen, steps.edge
        far = (seen * LOSS <= edge) | (seen >= np.maximum(edge * SURGE, self.past.busiest()))
        return self._demands.matter(self._design, steps) & np.where(self._design.counts[steps.probe], far, True)

    def measure(self, ticks: Ticks) -> Measured | None:
        """Get ready to score these ticks, which are the next that hold records."""
        if not len(ticks):
            return None
        values = Values.of(ticks.sketch, self._schema, self._design)
        measured = Measured(self._design, ticks, values, self.recent)
        self.recent.add_values(values)
        return measured

    def note(self, scanned: Scan, mixed: Mapping[int, NDArray[np.intp]]) -> None:
        """Remember the peaks, as far as `recent` now reaches, as possible bad days.

        At some ticks the steps of some subjects came from the mix of segments: those that are `mixed` are none.
        """
        first, end, peaks = scanned.looks.start, self.recent.end, scanned.peaks
        if mixed or end < scanned.looks.stop:
            ignored = np.zeros((end - first, len(self._design.subjects)), np.bool_)
            for tick, subjects in mixed.items():
                ignored[tick - first, subjects] = True
            peaks = self._scan(first, ignored.take(self._design.subject_of, axis=1)).peaks
        if self._scored < READY_TICKS:
            # The first band may rest on a tick or two. Its error in the worst cell would be the bad day of them all.
            peaks = peaks * ~self._design.cells
        end += (self.origin - end) % self.calendar.epoch
        self._peaks[end] = np.maximum(self._peaks[end], peaks) if end in self._peaks else peaks

    def disregard(self, subjects: list[int]) -> None:
        """What these subjects have lately done is a fault, and no bad day."""
        probes = self._design.probes_of(subjects)
        for peaks in self._peaks.values():
            np.maximum(self._aside, peaks, out=self._aside, where=probes)
            np.copyto(peaks, 0, where=probes)

    def release(self, subjects: list[int], *, bad_day: bool) -> None:
        """Their fault is over. What was disregarded is forgotten, unless it turned out to be a `bad_day`."""
        self.disregard(subjects)
        probes = self._design.probes_of(subjects)
        if bad_day:
            self._bad_days.add([self._aside * probes], 0, 0, self.calendar.day_of(self._learnt - 1))
        self._aside[..., probes] = 0

    def clear(self, subjects: list[int], tick: int) -> None:
        """Keep the ticks of these subjects before this one out of all later windows."""
        probes = self._design.probes_of(subjects)
        self.recent.terms[self.recent.at(self.recent.start, tick), :, probes] = 0
        self.clear_from[probes] = np.maximum(self.clear_from[probes], tick)

    def relearn(self, subjects: list[int], *, tested: bool) -> list[int]:
        """The values of these subjects may no longer vary as they did. Returns those whose size never varied.

        They keep just enough of their past to be `tested`, or none.
        """
        design = self._design
        probes = design.probes_of(subjects) & design.of_values
        self._bad_days.reset_exposure(probes, READY_TICKS * tested)
        constant: list[int] = design.subject_of[
            probes & (design.measures == Measure.SIZE) & self._bad_days.none
        ].tolist()
        return constant

    def enter(self, subjects: list[int], eras: list[int]) -> None:
        """Make these eras the norm of these subjects."""
        self.past.enter(subjects, eras)
        self._band = None

    def turn(self) -> None:
        """Call it when an epoch has ended."""
        self.learn(self.recent.end - self.calendar.lag * self.ready)
        self.recent.forget(self.recent.end - REACH)

    def inherit(self, state: Mapping[str, Any]) -> None:
        """From the state of a past that this one does not follow, take what holds at any level: how probes vary."""
        day = self.calendar.day_of(self.recent.end)
        self._bad_days.restore(state["bad_days"])
        self._bad_days.redate(day)
        self.clustering.restore({**state["clustering"], "day": day})

    def hasten(self, ticks: int) -> None:
        """Make the first epoch so many ticks shorter."""
        self.origin -= ticks

    def skip(self, tick: int) -> None:
        """Go on at another tick, with nothing known of those just before it."""
        self.learn(self.recent.end)
        self.recent, self._learnt = Recent(self._schema, self._design, tick, int(self.recent.rows[-1])), tick
        np.minimum(self.clear_from, tick, out=self.clear_from)
        self.expected = NOT_EXPECTED

    def learn(self, until: int) -> None:
        """Let the ticks below `until` enter the past."""
        recent, first, design = self.recent, self._learnt, self._design
        self._band = None
        if until <= first:
            return
        held, slots = recent.at(first, until), self.calendar.slots_of(first, until)
        sums, terms, eras = recent.sums[held], recent.terms[held], recent.eras[held]
        day, sound = int(slots[-1]) // self.calendar.slots, eras == self.past.era
        self.past.add(slots, sums * (eras[:, :1, None] != EXPECTED) if EXPECTED in eras[:, 0].tolist() else sums, eras)
        ticks, sizes, hashes = recent.values(first, until)
        self.known.add(sizes, hashes, sound.T.take(design.valued_subjects, axis=0).take(ticks - first, axis=1), day)
        sound = sound.take(design.subject_of, axis=1)
        exposed, scored = exposure(design, terms, sums, sound)
        peaks = [self._peaks.pop(end) for end in sorted(self._peaks) if end - self.calendar.epoch < until]
        self._bad_days.add(peaks, exposed[0], exposed[1], day)
        self.clustering.add(terms, sound, day)
        self._scored += scored
        self._learnt = until

    def state(self) -> State:
        return {
            "counts": [self.origin, self._learnt, self._scored, self.needed],
            "recent": self.recent.state(),
            "past": self.past.state(),
            "known": self.known.state(),
            "bad_days": self._bad_days.state(),
            "clustering": self.clustering.state(),
            "aside": self._aside.copy(),
            "peaks": [[end, peaks.copy()] for end, peaks in self._peaks.items()],
            "clear_from": self.clear_from.copy(),
            "expected": self.expected,
            "disturbed": self.disturbed[:],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.origin, self._learnt, self._scored, self.needed = state["counts"]
        self.recent.restore(state["recent"])
        self.past.restore(state["past"])
        self.known.restore(state["known"])
        self._bad_days.restore(state["bad_days"])
        self.clustering.restore(state["clustering"])
        self._aside = state["aside"].copy()
        self._peaks = {end: peaks.copy() for end, peaks in state["peaks"]}
        self.clear_from, self._band = state["clear_from"].copy(), None
        self.expected, self.disturbed = (state["expected"][0], state["expected"][1]), list(state["disturbed"])
