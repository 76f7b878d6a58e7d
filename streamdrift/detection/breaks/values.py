"""The probes that read a tick's sketch, and what they remember of the values that came before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.probes import Design
from streamdrift.ports import State
from streamdrift.schema import Frame, Schema
from streamdrift.windows import fingerprints
from streamdrift.windows.ticks import Sketch

# Values are counted in this many cells, by their hash. A new value in a column of 200 is mistaken once in twenty.
_CELLS = 4096
# Counts halve in two weeks, and a value is new again twelve weeks after its only visit.
_HALF_LIFE_DAYS, _FORGOTTEN = 14, 2.0**-6
_RANGE_DAYS = 28
# A value is outside if it passes the recent range by this part of it.
_MARGIN = 0.1
# Ties are counted within a tick and with so many before it, since a slow sensor has one record in each.
NEAR_TICKS = 2
# Single precision holds six digits.
_DIGITS = 6
_TRAILING_ZEROS = np.array([3, *(len(str(n)) - len(str(n).rstrip("0")) for n in range(1, 1000))])
_LARGEST = 1e150


def exactly(values: NDArray[Any]) -> NDArray[np.float64]:
    """Rounded to multiples of 2 ** -16. Sums of those are exact, and so the same however a stream is batched."""
    rounded: NDArray[np.float64] = np.rint(np.multiply(values, 65536.0, dtype=np.float64)) / 65536
    return rounded


def numbers_of(frame: Frame, columns: Sequence[str]) -> NDArray[np.float64]:
    """(columns, records), with infinities made finite."""
    values = np.array([frame.columns[name].values for name in columns], np.float64).reshape(len(columns), len(frame))
    return np.clip(values, -_LARGEST, _LARGEST, out=values)


def sizes(values: NDArray[np.float64], unit: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.arcsinh(values / np.maximum(unit, 1 / _LARGEST)[:, None])


def precisions(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The power of ten of each value's last significant digit. Zero has none.

    Examples
    --------
    >>> precisions(np.array([1200, 7, -0.25, 0])).tolist()
    [2.0, 0.0, -2.0, nan]
    """
    known = np.abs(values) > 1 / _LARGEST
    size = np.where(known, np.abs(values), 1)
    last = np.floor(np.log10(size)) - (_DIGITS - 1)
    digits = np.rint(size * np.exp(-np.log(10) * last)).astype(np.int32)
    upper = digits // 1000
    lower = digits - 1000 * upper
    return np.where(
        known, last + _TRAILING_ZEROS.take(lower) + (lower == 0) * _TRAILING_ZEROS.take(upper % 1000), np.nan
    )


@dataclass(frozen=True)
class Values:
    """A sketch with its numbers' `sizes` and the `hashes` of its values, as (columns, records). 0 is an absent one."""

    sketch: Sketch
    sizes: NDArray[np.float64]
    hashes: NDArray[np.uint32]

    @classmethod
    def of(cls, sketch: Sketch, schema: Schema, design: Design) -> "Values":
        fields = {field.name: field for field in schema.fields}
        words = np.empty((len(design.valued), len(sketch)), np.uint64)
        present = np.ones(words.shape, np.bool_)
        for row, name in enumerate(design.valued):
            column = sketch.frame.columns[name]
            words[row] = fingerprints.of_values(fields[name], column)
            if (absent := column.absent) is not None:
                present[row] = ~absent
        hashes = (fingerprints.scrambled(words).astype(np.uint32) | np.uint32(2**31)) * present
        return cls(sketch, sizes(numbers_of(sketch.frame, design.numbers.columns), design.numbers.unit), hashes)

    def part(self, first: int, end: int) -> slice:
        return slice(*np.searchsorted(self.sketch.ticks, [first, end]).tolist())

    def before(self, end: int) -> "Values":
        part = slice(0, self.part(end, end).stop)
        return Values(self.sketch.take(part), self.sizes[:, part], self.hashes[:, part])


class Known:
    """How often each column has lately held each value, and its extremes on each of the last days."""

    def __init__(self, design: Design) -> None:
        self._counts = np.zeros((len(design.valued), _CELLS), np.float32)
        self._extremes = np.full((_RANGE_DAYS, 2, len(design.numbers.columns)), -np.inf, np.float32)
        self._day = 0
        self._summarise()

    def add(self, sized: NDArray[np.float64], hashes: NDArray[np.uint32], kept: NDArray[np.bool_], day: int) -> None:
        """The values that are `kept`, as (columns, records)."""
        if (passed := day - self._day) > 0:
            self._counts *= np.float32(0.5 ** (passed / _HALF_LIFE_DAYS))
            self._extremes[np.arange(day, day - min(passed, _RANGE_DAYS), -1) % _RANGE_DAYS] = -np.inf
        self._day = day
        np.add.at(self._counts.reshape(-1), self._cells(hashes)[kept & (hashes > 0)], np.float32(1))
        sized, today = np.where(kept[: len(sized)], sized, np.nan), self._extremes[day % _RANGE_DAYS]
        for side, sign in enumerate((-1, 1)):
            today[side] = np.fmax(today[side], np.fmax.reduce(sign * sized, axis=1, initial=-np.inf))
        self._summarise()

    def _summarise(self) -> None:
        self._totals = self._counts.sum(axis=1, dtype=np.float64)[:, None]
        # The second most extreme day counts, so that one wild value does not widen the range for weeks.
        second, first = np.sort(self._extremes, axis=0)[-2:].astype(np.float64)
        edges = np.where(np.isfinite(second), second, np.where(np.isfinite(first), first, np.inf))
        # The last term is what storing the extremes in single precision may have taken off them.
        low, high = edges + _MARGIN * np.abs(edges.sum(axis=0)) + 1e-6 * np.abs(edges)
        self._low, self._high = -low[:, None], high[:, None]

    @staticmethod
    def _cells(hashes: NDArray[np.uint32]) -> NDArray[np.intp]:
        return (hashes & np.uint32(_CELLS - 1)) + _CELLS * np.arange(len(hashes))[:, None]

    def outside(self, sized: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (sized < self._low) | (sized > self._high)

    def counts(self, hashes: NDArray[np.uint32]) -> NDArray[np.float32]:
        return self._counts.reshape(-1).take(self._cells(hashes))

    def new(self, hashes: NDArray[np.uint32]) -> NDArray[np.bool_]:
        return (self.counts(hashes) < _FORGOTTEN) & (hashes > 0)

    def shares(self, hashes: NDArray[np.uint32]) -> NDArray[np.float64]:
        """Each value's usual share, with Jeffreys' half a count."""
        return (self.counts(hashes) + 0.5) / (self._totals + 1)

    @property
    def informed(self) -> NDArray[np.bool_]:
        """(columns, 1): whether any value is known."""
        return self._totals > 0

    def state(self) -> State:
        return {"counts": self._counts.copy(), "extremes": self._extremes.copy(), "day": self._day}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._counts, self._extremes, self._day = state["counts"].copy(), state["extremes"].copy(), state["day"]
        self._summarise()


def ties(hashes: NDArray[np.uint32], ticks: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each value: how many others of its column in its tick and the near ones before equal it, and are present."""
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
    return equal.reshape(columns, records), running.take(end, axis=1) - running.take(first, axis=1) - 1


def pair_distances(design: Design, sized: NDArray[np.float64]) -> NDArray[np.float64]:
    """(pairs, records): how far each record's residual from the line is from that of the record before it.

    That difference stays as it is when the line itself drifts. For normal residuals its arcsinh varies by about 0.5.
    """
    first, second = sized[design.numbers.pairs.T]
    slope, deviation = design.numbers.lines.T[:, :, None]
    steps = np.abs(np.diff(first - slope * second, prepend=np.nan))
    distances: NDArray[np.float64] = np.arcsinh(steps / deviation) / 0.5
    return distances


def measure(
    design: Design,
    known: Known,
    values: Values,
    near: tuple[NDArray[np.uint32], NDArray[np.int64]],
    repeated: NDArray[np.bool_],
) -> NDArray[np.float64]:
    """The sums of the sketch's probes, as (ticks that hold records, 2, probes), in the order of the design.

    `near` has the hashes and ticks of the records just before, and `repeated` marks records that an earlier tick held.
    """
    sketch, sized, hashes, numbers = values.sketch, values.sizes, values.hashes, design.numbers
    starts = np.flatnonzero(np.diff(sketch.ticks, prepend=sketch.ticks[0] - 1))
    counts = ties(np.hstack([near[0], hashes]), np.concatenate([near[1], sketch.ticks]))
    equal, others = (each[:, len(near[1]) :] for each in counts)
    present, numeric = hashes > 0, ~np.isnan(sized)
    compared = present & (others > 0)
    tied = equal / (np.maximum(others, 0) + 1)
    surprise = np.sqrt(tied) * np.log(np.maximum(tied / known.shares(hashes), 1))
    precision, distances = precisions(numbers_of(sketch.frame, numbers.columns)), pair_distances(design, sized)
    # Zero often stands for none, as of rain. Sizes are of the other values, or every shower would be a leap.
    standard = np.where(sized == 0, np.nan, sized) / numbers.size_deviation[:, None]
    # Within a tick the records are in the order of their hashes, so neighbours are random pairs.
    scatter = np.abs(np.diff(standard, prepend=np.nan))
    scatter[:, starts] = np.nan
    distances[:, starts] = np.nan
    ratios = (
        (standard, ~np.isnan(standard)),
        (scatter, ~np.isnan(scatter)),
        (precision / numbers.precision_deviation[:, None], ~np.isnan(precision)),
        (known.outside(sized), numeric & known.informed[: len(sized)]),
        (known.new(hashes), present & known.informed),
        (tied, compared),
        (surprise, compared & known.informed),
        (~present & (np.count_nonzero(present, axis=0) == len(present) - 1), np.ones_like(present)),
        (distances, ~np.isnan(distances)),
    )
    above = [np.add.reduceat(np.where(counted, each, 0.0), starts, axis=1) for each, counted in ratios]
    below = [np.add.reduceat(counted, starts, axis=1, dtype=np.int32) for _, counted in ratios]
    above.append(np.add.reduceat(sketch.copies - ~repeated, starts)[None])
    below.append(np.add.reduceat(sketch.copies, starts)[None])
    return np.stack([exactly(np.vstack(above)).T, np.vstack(below).T], axis=1)


def repeats(keys: NDArray[np.uint64], ticks: NDArray[np.int64], reach: int) -> NDArray[np.bool_]:
    """Of records in order of their ticks, those whose key is also in one of the `reach` ticks before."""
    repeated, ordered = np.zeros(len(keys), np.bool_), np.sort(keys)
    if (ordered[1:] == ordered[:-1]).any():
        order = np.argsort(keys, kind="stable")
        repeated[order[1:]] = (keys[order[1:]] == keys[order[:-1]]) & (np.diff(ticks[order]) <= reach)
    return repeated
