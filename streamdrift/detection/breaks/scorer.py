"""From ticks to the strength of each window's step, and what is learnt from the ticks that were sound."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri

from streamdrift.detection.breaks.bad_days import K, BadDays
from streamdrift.detection.breaks.clustering import Clustering
from streamdrift.detection.breaks.past import EPOCH, Calendar, Past
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.steps import BELOW, LONGEST, REACH, WINDOWS, Steps, find_steps
from streamdrift.detection.breaks.values import NEAR_TICKS, Known, Values, exactly, measure, repeats
from streamdrift.ports import State
from streamdrift.results import SignalName
from streamdrift.schema import Schema
from streamdrift.windows.ticks import Ticks

# Cohen's small effect, in deviations for a mean and as his h for a share: from none to 1% of the records.
_LEAST_EFFECT = 0.2
# Holidays take away up to half of the traffic, and sales triple it.
_LOSS, _SURGE = 2.0, 3.0
_NEVER = -(2**62)
# So many ticks must have been held against a band, which takes as many before them.
READY_TICKS = EPOCH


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
        """`min_effect` is a KS distance, of which a small shift of a normal law gives 0.4 for each deviation."""
        heard = np.array([each.signal.column not in muted and each.signal not in silenced for each in design.probes])
        free = np.array([name not in muted for name in design.numbers.columns], np.bool_)
        heard[design.measures == Measure.PAIR] = free[design.numbers.pairs].all(axis=1)
        return cls(ticks, _LEAST_EFFECT if min_effect is None else min_effect / 0.4, heard)


class Crossings(NamedTuple):
    """The steps whose `strength` is 1 or more, in order of their looks."""

    steps: Steps
    strength: NDArray[np.float64]
    pvalue: NDArray[np.float64]
    own: NDArray[np.float64]

    def take(self, chosen: NDArray[Any] | slice) -> "Crossings":
        return Crossings(self.steps.take(chosen), self.strength[chosen], self.pvalue[chosen], self.own[chosen])


class Scorer:
    """Takes ticks from `origin` on, before which there were `row` records.

    A tick enters the past only when no window can open a break on it any more. Bands and thresholds are renewed at the
    start of each epoch, so that the ticks of an epoch can be scored together, with the same result as one by one.
    """

    def __init__(self, schema: Schema, design: Design, timezone: str, demands: Demands, origin: int, row: int) -> None:
        self._schema, self._design, self._demands = schema, design, demands
        self.calendar = Calendar(design.ticker.span, timezone)
        self.recent = Recent(schema, design, origin, row)
        self.past, self.known, self._bad_days = Past(design, self.calendar), Known(design), BadDays(design)
        self._clustering = Clustering(design)
        self._origin = self._learnt = origin
        self._scored = 0
        # The peaks of the ticks that have not entered the past, by the end of their epoch.
        self._peaks: dict[int, NDArray[np.float32]] = {}
        # For each probe: windows must begin after this tick, to have something sound before them.
        self.clear_from = np.full(len(design.probes), _NEVER)
        self._volume = design.measures[-1] == Measure.RECORDS
        tests = np.full(len(design.probes), float((demands.heard * (2 - design.upward)).sum()))
        tests[np.isin(design.measures, (Measure.RECORDS, Measure.COPIES))] = 1 / K["vw"]
        self._rarity = np.log(np.clip(len(WINDOWS) * np.maximum(tests, 1) * demands.budget_ticks, 100, 1e30))
        self._plain = -ndtri(np.exp(-self._rarity) * WINDOWS[:, None]) + K["z"]
        self._aside = np.zeros((2, len(WINDOWS), len(design.probes)), np.float32)
        self._expected: tuple[int, NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]] | None = None

    @property
    def ready(self) -> bool:
        return self._scored >= READY_TICKS

    @property
    def epoch_end(self) -> int:
        """That of the next tick."""
        return self.recent.end + self.calendar.epoch - (self.recent.end - self._origin) % self.calendar.epoch

    def score(
        self, ticks: Ticks, rows: NDArray[np.int64], whole: NDArray[np.bool_], eras: NDArray[np.int32]
    ) -> tuple[Crossings, tuple[Steps, NDArray[np.float64]]]:
        """Add the next ticks, within one epoch: as many as `rows` has ends. Volume counts in those that are `whole`.

        Also returns every step with its height, for `note`.
        """
        recent, first, count = self.recent, self.recent.end, len(rows)
        band, usual, thresholds = self._expectations()
        sums, values = self._measure(ticks, first, count)
        if self._volume:
            sums[:, :, -1] = 0
            sums[ticks.index - first, 0, -1] = ticks.rows
            sums[:, 0, -1], sums[:, 1, -1] = sums[:, 0, -1] * whole, whole
        edges = band[len(band) - (self.epoch_end - first) :][:count]
        terms = np.concatenate([sums, exactly(edges * sums[:, 1:])], axis=1)
        if np.isnan(edges).any():
            terms[np.broadcast_to(np.isnan(edges[:, :1]), terms.shape)] = 0
        recent.add(values, sums, terms, np.tile(eras, (count, 1)), rows)
        steps = find_steps(self._design, recent.terms, count)
        length = WINDOWS[steps.window]
        steps = steps._replace(look=first + steps.look)
        sound = (steps.look + 1 - length > self.clear_from[steps.probe]) & (steps.records >= 2)
        steps, length = steps.take(sound), length[sound]
        # In a window of few records sampling noise decides what is a bad day, and in one of many the size alone does.
        height = steps.distance * np.sqrt(
            steps.records / (steps.records + K.get("n0", 1) * usual[steps.probe] * length)
        )
        z = steps.distance * np.sqrt(steps.records / self._clustering.effects[steps.window, steps.probe])
        plain = z / self._plain[steps.window, steps.probe]
        own = height / np.maximum(thresholds[steps.side, steps.window, steps.probe], 1e-12)
        at = np.flatnonzero((plain >= 1) & (own >= 1))
        crossed, strength = steps.take(at), np.minimum(plain[at], own[at])
        if len(at):
            strength = np.where(self._large(crossed) & self._demands.heard[crossed.probe], strength, 0)
        rarity = self._rarity[crossed.probe]
        surprise = np.minimum(-log_ndtr(-z[at]) + np.log(length[at]), rarity * own[at])
        pvalue = np.exp(np.maximum(rarity - surprise, -700)) / self._demands.budget_ticks
        return Crossings(crossed, strength, np.minimum(pvalue, 1), own[at]).take(strength >= 1), (steps, height)

    def _large(self, steps: Steps) -> NDArray[np.bool_]:
        design, seen, edge = self._design, steps.seen, steps.edge
        angles = 2 * np.abs(np.arcsin(np.sqrt(seen.clip(0, 1))) - np.arcsin(np.sqrt(edge.clip(0, 1))))
        large = np.where(design.shares[steps.probe], angles, steps.distance) >= self._demands.least_effect
        far = (seen * _LOSS <= edge) | (seen >= edge * _SURGE)
        return large & np.where(design.measures[steps.probe] == Measure.RECORDS, far, True)

    def _measure(self, ticks: Ticks, first: int, count: int) -> tuple[NDArray[np.float64], Values | None]:
        sums = np.zeros((count, 2, len(self._design.probes)))
        if not len(ticks):
            return sums, None
        sketch, counted = ticks.sketch, ticks.sums.shape[2]
        values = Values.of(sketch, self._schema, self._design)
        near, _, hashes = self.recent.values(first - NEAR_TICKS, first)
        keyed = zip(*self.recent.keys(first - LONGEST, first), (sketch.keys, sketch.ticks), strict=True)
        keys, when = map(np.concatenate, keyed)
        repeated = repeats(keys, when, LONGEST)[-len(sketch) :]
        sketched = measure(self._design, self.known, values, (hashes, near), repeated)
        sums[ticks.index - first, :, : counted + sketched.shape[2]] = np.concatenate([ticks.sums, sketched], axis=2)
        return sums, values

    def _expectations(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """For this epoch: the band of each tick, the usual records in a tick, and the thresholds."""
        end = self.epoch_end
        if self._expected is None or self._expected[0] != end:
            slots = self.calendar.slot_of(np.arange(end - self.calendar.epoch, end))
            thresholds = self._bad_days.thresholds(self._rarity)
            thresholds[..., (self._bad_days.ticks < np.where(self._design.shares, 1, EPOCH / 2)) | (not self.ready)] = (
                np.inf
            )
            self._expected = (
                end,
                self.past.band(slots, self._clustering.effects[-1]),
                self._bad_days.usual_records,
                thresholds,
            )
        return self._expected[1:]

    def note(self, steps: Steps, heights: NDArray[np.float64]) -> None:
        """Remember these steps, as far as `recent` now reaches, as possible bad days."""
        places = (steps.side * len(WINDOWS) + steps.window) * len(self._design.probes) + steps.probe
        heights = heights * (steps.look < self.recent.end)
        np.maximum.at(self._open_peaks().reshape(-1), places, heights.astype(np.float32))

    def _open_peaks(self) -> NDArray[np.float32]:
        """Those of the newest tick's epoch."""
        end = self.recent.end + (self._origin - self.recent.end) % self.calendar.epoch
        if end not in self._peaks:
            self._peaks[end] = np.zeros_like(self._aside)
        return self._peaks[end]

    def disregard(self, subjects: list[int]) -> None:
        """What these subjects have lately done is a fault, and no bad day."""
        probes = np.isin(self._design.subject_of, subjects)
        for peaks in self._peaks.values():
            self._aside[..., probes] = np.maximum(self._aside[..., probes], peaks[..., probes])
            peaks[..., probes] = 0

    def release(self, subjects: list[int], *, bad_day: bool) -> None:
        """Their fault is over. What was disregarded is forgotten, unless it turned out to be a `bad_day`."""
        self.disregard(subjects)
        probes = np.isin(self._design.subject_of, subjects)
        if bad_day:
            self._open_peaks()[..., probes] = self._aside[..., probes]
        self._aside[..., probes] = 0

    def turn(self) -> None:
        """Call it when an epoch has ended."""
        end = self.recent.end
        self.learn(end - LONGEST if self.ready else end)
        self.recent.forget(end - REACH)

    def skip(self, tick: int) -> None:
        """Go on at a later tick, with nothing known of those between."""
        self.learn(self.recent.end)
        self.recent, self._learnt = Recent(self._schema, self._design, tick, int(self.recent.rows[-1])), tick

    def learn(self, until: int) -> None:
        """Let the ticks below `until` enter the past."""
        recent, first, design = self.recent, self._learnt, self._design
        self._expected = None
        if until <= first:
            return
        held, slots = recent.at(first, until), self.calendar.slot_of(np.arange(first, until))
        day, sound = int(slots[-1]) // self.calendar.slots, recent.eras[held] == self.past.era
        self.past.add(slots, recent.sums[held], recent.eras[held])
        ticks, sizes, hashes = recent.values(first, until)
        self.known.add(sizes, hashes, sound.T[design.valued_subjects][:, ticks - first], day)
        tested = (recent.terms[held, BELOW] > 0) & sound[:, design.subject_of]
        records = recent.sums[held, 1].copy()
        if self._volume:
            records[:, -1] = recent.sums[held, 0, -1]
        peaks = [self._peaks.pop(end) for end in sorted(self._peaks) if end - self.calendar.epoch < until]
        self._bad_days.add(peaks, tested.sum(axis=0), (records * tested).sum(axis=0), day)
        self._clustering.add(recent.terms[held] * sound[:, None, design.subject_of], day)
        self._scored += int(tested.any(axis=1).sum())
        self._learnt = until

    def state(self) -> State:
        return {
            "counts": [self._origin, self._learnt, self._scored],
            "recent": self.recent.state(),
            "past": self.past.state(),
            "known": self.known.state(),
            "bad_days": self._bad_days.state(),
            "clustering": self._clustering.state(),
            "aside": self._aside.copy(),
            "peaks": [[end, peaks.copy()] for end, peaks in self._peaks.items()],
            "clear_from": self.clear_from.copy(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._origin, self._learnt, self._scored = state["counts"]
        self.recent.restore(state["recent"])
        self.past.restore(state["past"])
        self.known.restore(state["known"])
        self._bad_days.restore(state["bad_days"])
        self._clustering.restore(state["clustering"])
        self._aside = state["aside"].copy()
        self._peaks = {end: peaks.copy() for end, peaks in state["peaks"]}
        self.clear_from, self._expected = state["clear_from"].copy(), None
