"""The sums of the probes that read a tick's sketch."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.detection.breaks.known import Known
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.steps import LONGEST
from streamdrift.detection.breaks.values import POWERS, Values, exactly, numbers_of, precisions, sizes
from streamdrift.kernels.measures import Records, add_numbers, add_ties, add_unfamiliar
from streamdrift.panes.panes import bounds_of
from streamdrift.panes.ticks import Ticks

# Ties are counted within a tick and with so many before it, since a slow sensor has one record in each. Measured.
NEAR_TICKS = 2
# What the arcsinh of the distance between two normal values varies by.
_PAIR_DEVIATION = 0.5
# Normal values seldom differ by more deviations. Winsorising there keeps one odd value from being a break.
_MOST_SCATTER = 4.0


class Measured:
    """The sums of some ticks that follow those of `recent`. Without it, copies are sought only within a tick.

    Most need nothing that is learnt, and are worked out for all the ticks at once. `sums` adds the others. The cells
    of segments bring their own `ties`, as `tied`.
    """

    def __init__(
        self,
        design: Design,
        ticks: Ticks,
        values: Values,
        recent: Recent | None,
        tied: Sequence[NDArray[np.integer]] = (),
    ) -> None:
        self._design, self._index, self._sketch = design, ticks.index, values.sketch
        self._sums = np.zeros((len(ticks), 2, len(design.probes)))
        self._sums[:, :, : ticks.sums.shape[2]] = ticks.sums
        if design.ticker.span.timed:
            self._sums[:, 0, -1] = ticks.rows
        sketch, first, bounds = values.sketch, int(ticks.index[0]), bounds_of(values.sketch.ticks)
        # A record weighs as its copies do, but a tick is worth only as many as are distinct.
        weights: NDArray[Any] = np.ones(len(sketch))
        self._weighted = sketch.copies.max() > 1
        if self._weighted:
            distinct = np.diff(bounds)
            weights = sketch.copies * np.repeat(distinct / np.add.reduceat(sketch.copies, bounds[:-1]), distinct)
        self._records = Records(values.sizes, values.hashes, weights, bounds).checked()
        self._add_numbers()
        hashes, near = values.hashes, sketch.ticks
        if recent:
            earlier_ticks, _, earlier_hashes = recent.values(first - NEAR_TICKS, first)
            hashes, near = np.hstack([earlier_hashes, hashes]), np.concatenate([earlier_ticks, near])
        self._tied = self._add_ties(*(tied or ties(hashes, near)))
        originals = np.ones(len(sketch), np.bool_)
        if recent:
            earlier = zip(*recent.keys(first - LONGEST, first), (sketch.keys, sketch.ticks), strict=True)
            keys, when = map(np.concatenate, earlier)
            originals = ~repeats(keys, when, LONGEST)[-len(sketch) :]
        copies = np.add.reduceat([sketch.copies - originals, sketch.copies], bounds[:-1], axis=1)
        self._sums[:, :, design.places[Measure.COPIES]] = copies.T[:, :, None]

    def _add_numbers(self) -> None:
        numbers, sized, starts = self._design.numbers, self._records.sizes, self._records.bounds[:-1]
        values = numbers_of(self._sketch.frame, numbers.columns)
        if library := kernels.compiled():
            places = self._places(Measure.SIZE, Measure.SCATTER, Measure.PRECISION, Measure.OUTSIDE, Measure.PAIR)
            scales = (numbers.size_deviation, numbers.precision_deviation), numbers.pairs, numbers.lines, POWERS
            return add_numbers(library, self._records, values, *scales, self._sums, places)
        self._put(Measure.OUTSIDE, None, ~np.isnan(sized))
        # Zero often stands for none, as of rain. Sizes are of the other values, or every shower would be a leap.
        standard = sized / numbers.size_deviation[:, None]
        standard[sized == 0] = np.nan
        # Within a tick the records are in the order of their hashes, so neighbours are random pairs. Differences
        # between those stay as they are when a level, or the line between two columns, drifts.
        scatter = np.minimum(np.abs(np.diff(standard, prepend=np.nan)), _MOST_SCATTER)
        first, second = sized[numbers.pairs.T]
        residuals = np.diff(first - numbers.lines[:, :1] * second, prepend=np.nan)
        distances = np.abs(sizes(residuals, numbers.lines[:, 1])) / _PAIR_DEVIATION
        scatter[:, starts] = distances[:, starts] = np.nan
        precision = precisions(values) / numbers.precision_deviation[:, None]
        means = {Measure.SIZE: standard, Measure.SCATTER: scatter, Measure.PAIR: distances}
        for measure, each in (means | {Measure.PRECISION: precision}).items():
            each[unknown := np.isnan(each)] = 0
            self._put(measure, each, ~unknown)

    def _add_ties(self, equal: NDArray[np.integer], others: NDArray[np.integer]) -> NDArray[np.float32]:
        """And the gaps. From `ties`, which may begin with earlier records. Gives each value's share of ties."""
        design, hashes = self._design, self._records.hashes
        judged = np.ones(hashes.shape, np.bool_)
        for row, name in enumerate(design.valued):
            if (void := self._sketch.frame.columns[name].void) is not None:
                judged[row, void] = False
        if library := kernels.compiled():
            places = self._places(Measure.TIES, Measure.SURPRISE, Measure.NEW, Measure.ALONE)
            return add_ties(library, self._records, equal, others, judged, self._sums, places)
        equal, others = (each[:, -len(self._sketch) :] for each in (equal, others))
        # Counting the record itself keeps two equal ones on a quiet night from being all there is.
        tied: NDArray[np.float32] = np.divide(equal, others + 1, dtype=np.float32)
        self._put(Measure.TIES, tied, others > 0)
        self._sums[:, 1, design.places[Measure.SURPRISE]] = self._sums[:, 1, design.places[Measure.TIES]]
        self._put(Measure.NEW, None, hashes > 0)
        lacking = (hashes == 0) & judged
        self._put(Measure.ALONE, lacking & (lacking.sum(axis=0) == 1), judged)
        return tied

    def _places(self, *measures: Measure) -> list[slice]:
        return [self._design.places[each] for each in measures]

    def _put(self, measure: Measure, above: NDArray[np.generic] | None, below: NDArray[np.generic]) -> None:
        """From (probes, records)."""
        places, bounds = self._design.places[measure], self._records.bounds
        if above is not None:
            self._sums[:, 0, places] = self._totals(above, bounds)
        self._sums[:, 1, places] = np.diff(bounds)[:, None] if below.all() else self._totals(below, bounds)

    def _totals(self, each: NDArray[Any], bounds: NDArray[np.intp]) -> NDArray[np.float64]:
        """(ticks, probes) in exact multiples, for the records between the first and the last of `bounds`."""
        weighed = each * self._records.weights[bounds[0] : bounds[-1]] if self._weighted else each
        return exactly(np.add.reduceat(weighed, bounds[:-1] - bounds[0], axis=1, dtype=np.float64)).T

    def sums(self, known: Known, first: int, end: int) -> NDArray[np.float64]:
        """(ticks, 2, probes) for every tick from `first` to below `end`. The volume has nothing below its line."""
        start, stop = self._index.searchsorted((first, end)).tolist()
        if stop - start == end - first:
            return self.filled(known, start, stop)
        sums = np.zeros((end - first, *self._sums.shape[1:]))
        if start < stop:
            sums[self._index[start:stop] - first] = self.filled(known, start, stop)
        return sums

    def filled(self, known: Known, start: int, stop: int) -> NDArray[np.float64]:
        """The same for the ticks that hold records, from one place among those to below another."""
        own, places = self._sums[start:stop].copy(), self._places(Measure.OUTSIDE, Measure.NEW, Measure.SURPRISE)
        self._add_unfamiliar(known, slice(start, stop + 1), own, places)
        for column, place in product(known.uninformed, places):
            own[:, :, place][:, :, column : column + 1] = 0
        return own

    def _add_unfamiliar(self, known: Known, ticks: slice, sums: NDArray[np.float64], places: list[slice]) -> None:
        """The values that are outside, new or a surprise, between these of the bounds."""
        if library := kernels.compiled():
            return add_unfamiliar(library, self._records, self._tied, ticks, known.tables, sums, places)
        sized, hashes, _, bounds = self._records
        part = slice(bounds[ticks][0], bounds[ticks][-1])
        (new, usual), tied = known.familiarity(hashes[:, part]), self._tied[:, part]
        surprise = np.sqrt(tied) * np.log(np.maximum(tied / usual, 1))
        for place, each in zip(places, (known.outside(sized[:, part]), new, surprise), strict=True):
            sums[:, 0, place] = self._totals(each, bounds[ticks])


def ties(hashes: NDArray[np.uint32], ticks: NDArray[np.int64]) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """For each value: how many others of its column in its tick and the near ones before equal it, and are present."""
    if library := kernels.compiled():
        return kernels.count_ties(library, hashes, ticks, NEAR_TICKS)
    columns, records = hashes.shape
    steps = (ticks - ticks[0] + NEAR_TICKS).astype(np.uint64)
    length = int(steps[-1]) + 1
    # One sort puts equal values side by side in order of time, and the low bits remember where each came from.
    keys = np.sort(hashes.astype(np.uint64) << np.uint64(32) | np.arange(records, dtype=np.uint64), axis=1)
    origin = (keys & np.uint64(2**32 - 1)).astype(np.intp)
    keys >>= np.uint64(32)
    fresh = np.ones(keys.shape, np.bool_)
    fresh[:, 1:] = keys[:, 1:] != keys[:, :-1]
    equal = np.zeros(keys.size, np.intp)
    if len(tied := np.flatnonzero(~(fresh.ravel() & np.roll(fresh.ravel(), -1)))):
        record = origin.ravel()[tied]
        places = np.cumsum(fresh.ravel()[tied]) * length + steps[record].astype(np.intp)
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        ends, distinct = np.r_[starts[1:], len(places)], places[starts]
        near = ends - starts[np.searchsorted(distinct, distinct - NEAR_TICKS)]
        equal[tied - tied % records + record] = np.repeat(near - 1, ends - starts)
    running = np.zeros((columns, records + 1), np.intp)
    np.cumsum(hashes > 0, axis=1, out=running[:, 1:])
    first, end = np.searchsorted(ticks, ticks - NEAR_TICKS), np.searchsorted(ticks, ticks, "right")
    others = running.take(end, axis=1) - running.take(first, axis=1) - 1
    return equal.reshape(columns, records) * (hashes > 0), others * (hashes > 0)


def repeats(keys: NDArray[np.uint64], ticks: NDArray[np.int64], reach: int) -> NDArray[np.bool_]:
    """Of records in order of their ticks, those whose key is also in one of the `reach` ticks before."""
    repeated, ordered = np.zeros(len(keys), np.bool_), np.sort(keys)
    if (ordered[1:] == ordered[:-1]).any():
        order = np.argsort(keys, kind="stable")
        repeated[order[1:]] = (keys[order[1:]] == keys[order[:-1]]) & (np.diff(ticks[order]) <= reach)
    return repeated
