"""The end of a reference, as the recent past from which breaks are judged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.shelf import Shelf
from streamdrift.detection.breaks.bad_days import MEMORY_DAYS
from streamdrift.detection.breaks.past import Calendar
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.stream import Prepared, prepare
from streamdrift.panes.sampling import frame_bytes
from streamdrift.panes.ticks import Ticks
from streamdrift.reference.fitting.exclusions import Stretch
from streamdrift.schema import Schema

_KEPT_BYTES = 192 * 2**20
_TRIM_EVERY, _WAITING_BYTES = 64, 8 * 2**20
# A tick's sketch takes a quarter of a megabyte at most, and those of its segments several times that.
_PAGE_TICKS, _PAGE_TICKS_WITH_SEGMENTS = 64, 8


class _Outline(NamedTuple):
    ticks: NDArray[np.int64]
    rows: NDArray[np.int64]
    size: int


class LatestTicks:
    """Collects ticks in any order, and keeps the newest on a shelf: half a year of them, or `_KEPT_BYTES`."""

    def __init__(self, schema: Schema, design: Design) -> None:
        self._schema, self.design, ticker = schema, design, design.ticker
        self._nothing = ticker.nothing(schema)
        self._pages, self._outlines = Shelf[int, Ticks](), dict[int, _Outline]()
        # A cell must be on the page of its ticks.
        wanted = _PAGE_TICKS_WITH_SEGMENTS if ticker.segmented else _PAGE_TICKS
        self._per_page = -(-wanted // ticker.stride) * ticker.stride
        self._reach = MEMORY_DAYS * Calendar(ticker.span, "UTC").ticks_a_day
        self._first, self._parts, self._size = -(2**62), 0, 0
        self._waiting, self._waiting_size = list[Ticks](), 0

    def add(self, ticks: Ticks | None) -> None:
        if ticks is not None:
            self._waiting.append(ticks.between(self._first, 2**62))
            self._parts, self._waiting_size = self._parts + 1, self._waiting_size + _size(self._waiting[-1])
        if self._parts >= _TRIM_EVERY or self._size + self._waiting_size > 1.5 * _KEPT_BYTES:
            self._trim()
        elif self._waiting_size > _WAITING_BYTES:
            self._put_away()

    def _put_away(self) -> None:
        pieces = defaultdict[int, list[Ticks]](list)
        for ticks in self._waiting:
            for page in np.unique(ticks.index // self._per_page).tolist():
                pieces[page].append(ticks.between(page * self._per_page, (page + 1) * self._per_page))
        self._waiting, self._size, self._waiting_size = [], self._size + self._waiting_size, 0
        for page, own in pieces.items():
            # A slice of text would take all the rest of it to the shelf, so it is copied.
            self._put(page, Ticks.merge([self._pages.get(page, self._nothing), *own]).since(self._first))

    def _put(self, page: int, ticks: Ticks) -> None:
        self._pages[page], self._outlines[page] = ticks, _Outline(ticks.index.copy(), ticks.rows.copy(), _size(ticks))

    def _outline(self) -> _Outline:
        none = _Outline(self._nothing.index, self._nothing.rows, 0)
        ticks, rows, sizes = zip(none, *(self._outlines[page] for page in sorted(self._outlines)), strict=True)
        return _Outline(np.concatenate(ticks), np.concatenate(rows), sum(sizes))

    def _trim(self) -> None:
        self._put_away()
        index, _, size = self._outline()
        if len(index):
            fitting = int(len(index) * min(_KEPT_BYTES / size, 1))
            self._first = max(self._first, int(index[-1]) - self._reach)
            self._first = max(self._first, int(index[-fitting]) if 0 < fitting < len(index) else self._first)
        for page, own in list(self._outlines.items()):
            if own.ticks[-1] < self._first:
                del self._pages[page], self._outlines[page]
            elif own.ticks[0] < self._first:
                self._put(page, self._pages[page].since(self._first))
        self._parts, self._size = 0, self._outline().size

    def prepared(self, timezone: str, without: Sequence[Stretch]) -> Prepared:
        self._trim()
        (index, rows, _), span = self._outline(), self.design.ticker.span
        left_out = [(each.start // span.size, each.end // span.size + 1) for each in without if each.timed]
        if not all(each.timed for each in without):
            # A stretch that was given in rows has left a hole at some time. So may any silence have been.
            holes = np.flatnonzero(np.diff(index) > 1)
            longest = holes[np.argsort(np.diff(index)[holes])[-len(without) :]]
            left_out += [(int(index[at]), int(index[at + 1]) + 1) for at in longest]
        outline, pages = replace(self._nothing, index=index, rows=rows), map(self._pages.pop, sorted(self._pages))
        return prepare(self._schema, self.design, timezone, outline, pages, left_out)


def _size(ticks: Ticks) -> int:
    own = frame_bytes(ticks.sketch.frame) + ticks.sums.nbytes + 64 * len(ticks.sketch)
    return own + sum(map(_size, ticks.strata))
