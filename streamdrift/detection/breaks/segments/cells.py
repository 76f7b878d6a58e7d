"""The cells of one column's last ticks, and the sums of every probe in each."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.known import Known
from streamdrift.detection.breaks.measures import NEAR_TICKS, Measured, ties
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.values import Values, hashes_of, sizes_of
from streamdrift.panes.segments import FIRST_NEW, KEY_BITS, keys_of
from streamdrift.panes.ticks import Sketch, Ticks, first_cell
from streamdrift.schema import Schema

# Bounds the sums that are measured at once. Ticks are measured before they are due while their values fit in the cache.
_MEASURED_SUMS, _MEASURED_VALUES = 2**19, 2**16


class Tick(NamedTuple):
    """The cells of one tick. `sums` are (cells, 2, probes)."""

    keys: list[int]
    rows: NDArray[np.int64]
    sums: NDArray[np.float64]


class _Stretch(NamedTuple):
    """The cells of the ticks from `first` to below `end`, by their `ticks` and `keys`."""

    first: int
    end: int
    ticks: NDArray[np.int64]
    keys: list[int]
    rows: NDArray[np.int64]
    measured: Measured | None


class Cells:
    def __init__(self, schema: Schema, design: Design, place: int) -> None:
        self._schema, self._design = schema, design
        self._field = schema.field(design.ticker.segmented[place][0])
        self._held = [design.ticker.nothing(schema).strata[place]]
        self._ahead: dict[int, Tick] = {}
        self._measured_until = -(2**62)
        self._stretch: _Stretch | None = None

    def keep(self, cells: Ticks) -> None:
        """As they were counted, under the last of the whole stream's ticks in each."""
        self._stretch = None
        if len(cells):
            ticks, keys = np.divmod(cells.index, 2**KEY_BITS)
            index = ticks // self._design.ticker.stride << KEY_BITS | keys
            sketch = replace(cells.sketch, ticks=index[cells.index.searchsorted(cells.sketch.ticks)])
            self._held.append(replace(cells, index=index, sketch=sketch))

    def between(self, first: int, end: int) -> Ticks:
        first, end = first_cell(first), first_cell(end)
        reached = (each for each in self._held[1:] if each.index[-1] >= first and each.index[0] < end)
        return Ticks.merge([self._held[0], *(each.between(first, end) for each in reached)])

    def forget(self, before: int) -> None:
        self._held[1:] = [each for each in self._held[1:] if each.index[-1] >= first_cell(before)]

    def clear(self) -> None:
        self._held[1:], self._stretch = [], None

    def reconsider(self) -> None:
        """What is known of the values may have changed."""
        self._ahead, self._measured_until = {}, -(2**62)

    def at(self, tick: int, end: int, known: Known) -> Tick | None:
        """Ticks up to `end` will be asked for next, with the same values `known`."""
        if tick >= self._measured_until:
            self._measure(tick, end, known)
        return self._ahead.pop(tick, None)

    def _measure(self, first: int, end: int, known: Known) -> None:
        if self._stretch is None or not self._stretch.first <= first < self._stretch.end:
            self._stretch = self._next_stretch(first, end)
        _, stop, ticks, keys, rows, measured = self._stretch
        self._measured_until = end = min(end, stop)
        bounds = ticks.searchsorted(np.arange(first, end + 1)).tolist()
        if measured is None or (start := bounds[0]) == bounds[-1]:
            return
        sums = measured.filled(known, start, bounds[-1])
        for tick, low, high in zip(range(first, end), bounds, bounds[1:], strict=False):
            if low < high:
                self._ahead[tick] = Tick(keys[low:high], rows[low:high], sums[low - start : high - start])

    def _next_stretch(self, first: int, end: int) -> _Stretch:
        """Up to `end` if the sums allow, and further if the values do."""
        design, newest = self._design, self._held[-1]
        if len(sketched := newest.sketch.ticks):
            room = int(sketched.searchsorted(first_cell(first))) + _MEASURED_VALUES // max(len(design.valued), 1)
            end = max(
                end, int(sketched[room]) >> KEY_BITS if room < len(sketched) else (int(sketched[-1]) >> KEY_BITS) + 1
            )
        cells = self.between(first - NEAR_TICKS, end)
        ticks, keys = np.divmod(cells.index, 2**KEY_BITS)
        start = int(ticks.searchsorted(first))
        if len(cells) - start > (most := max(_MEASURED_SUMS // len(design.probes), 1)):
            end = max(int(ticks[start + most]), first + 1)
            cells = cells.between(-(2**63), first_cell(end))
        own = slice(start, len(cells))
        return _Stretch(first, end, ticks[own], keys[own].tolist(), cells.rows[own], self._measured(cells, first))

    def sums(self, cells: Ticks, first: int, known: Known) -> NDArray[np.float64]:
        """(cells, 2, probes) for those from the tick `first` on. The earlier ones count for ties."""
        if (measured := self._measured(cells, first)) is None:
            return np.zeros((0, 2, len(self._design.probes)))
        return measured.filled(known, 0, len(cells) - int(cells.index.searchsorted(first_cell(first))))

    def _measured(self, cells: Ticks, first: int) -> Measured | None:
        design, own = self._design, cells.between(first_cell(first), 2**63 - 1)
        if not len(own):
            return None
        # For ties each segment's ticks are laid end to end, too far from the next one's to meet.
        ticks, keys = np.divmod(cells.sketch.ticks, 2**KEY_BITS)
        lined, earlier = keys * (ticks[-1] - ticks[0] + 2 * NEAR_TICKS) + ticks - ticks[0], len(ticks) - len(own.sketch)
        order, hashes = np.argsort(lined, kind="stable"), hashes_of(cells.sketch, self._schema, design)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        tied = [each.take(back[earlier:], axis=1) for each in ties(hashes.take(order, axis=1), lined[order])]
        sized = sizes_of(own.sketch.frame, design)
        return Measured(design, own, Values(own.sketch, sized, hashes[:, earlier:]), None, tied)

    def measured(self, ticks: Ticks) -> tuple[Values, Measured]:
        values = Values.of(ticks.sketch, self._schema, self._design)
        return values, Measured(self._design, ticks, values, None)

    def of_sketch(self, sketch: Sketch) -> Ticks:
        """The cells that the whole stream's sketch falls into. They have no sums."""
        cells = sketch.ticks << KEY_BITS | keys_of(sketch.frame.columns[self._field.name])
        index, rows = np.unique(cells, return_counts=True)
        sketch = replace(sketch, ticks=cells).take(np.argsort(cells, kind="stable"))
        sums = np.zeros((len(index), *self._held[0].sums.shape[1:]))
        return replace(self._held[0], index=index, rows=rows, sums=sums, sketch=sketch)

    def of_segment(self, first: int, end: int, holds: Callable[[list[int]], NDArray[np.bool_]]) -> Ticks:
        """The plain ticks of the keys that a segment `holds`."""
        cells = self.between(first, end)
        ticks, keys = np.divmod(cells.index, 2**KEY_BITS)
        own = np.flatnonzero(holds(keys.tolist()))
        return cells.chosen(own, ticks[own])

    def value(self, tick: int, key: int) -> str:
        if key < FIRST_NEW:
            return self._field.levels[key - 1]
        cell = first_cell(tick) + key
        held = next(each for each in self._held[1:] if each.index[0] <= cell <= each.index[-1]).sketch
        text = held.frame.columns[self._field.name].text
        assert text is not None
        return str(text[int(held.ticks.searchsorted(cell))].as_py())

    def state(self, first: int, end: int) -> State:
        return self.between(first, end).state(self._schema)

    def restore(self, state: Mapping[str, Any]) -> None:
        self._held[1:] = filter(len, [Ticks.from_state(state, self._schema)])
        self._stretch = None
        self.reconsider()
