"""The ticks of each segment: exact sums, and a sketch that holds a small segment's records beside a large one's."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamdrift.encoders import Encoded
from streamdrift.panes.grid import CUTS
from streamdrift.panes.layout import Layout
from streamdrift.panes.pairs import Pairs
from streamdrift.panes.panes import bounds_of
from streamdrift.panes.segments import KEY_BITS, keys_of
from streamdrift.panes.ticks import Ticker, Ticks
from streamdrift.schema import Frame, Schema

# Bounds the sums that are held at once.
_PART_SUMS = 2_000_000


class Stratifier:
    """Counts only the part of a `layout` that the ratios of the `ticker` read."""

    def __init__(self, schema: Schema, layout: Layout, ticker: Ticker) -> None:
        self._schema, grids = schema, len(layout.dimensions) * (CUTS + 1)
        read = np.unique(ticker.places[ticker.places < grids] // (CUTS + 1))
        self._layout = replace(
            layout,
            dimensions=tuple(layout.dimensions[at] for at in read.tolist()),
            centres=layout.centres[read[read < len(layout.centres)]],
            cuts=layout.cuts[read],
            features=(),
            unions=tuple(each for each in layout.unions if not each.of_words),
            pairs=Pairs.fit(np.zeros((0, 0), np.float32)),
        )
        kept = np.r_[(read[:, None] * (CUTS + 1) + np.arange(CUTS + 1)).ravel(), grids : layout.width]
        for unions, at in zip(layout.unions, layout.unions_at, strict=True):
            if unions.of_words:
                kept = kept[(kept < at) | (kept > at + len(unions.members))]
        places, below = np.searchsorted(kept, ticker.places), np.searchsorted(kept, ticker.below)
        narrow = replace(ticker, places=places, below=np.where(ticker.below < 0, -1, below), segmented=())
        self._tickers = {column: replace(narrow, most=most) for column, most in ticker.segmented}

    def count(self, frame: Frame, encoded: Sequence[Encoded], ticks: NDArray[np.int64]) -> tuple[Ticks, ...]:
        """`ticks` has that of each record."""
        return tuple(self._count(frame, encoded, ticks, *each) for each in self._tickers.items())

    def _count(
        self, frame: Frame, encoded: Sequence[Encoded], ticks: NDArray[np.int64], column: str, ticker: Ticker
    ) -> Ticks:
        last = (ticks // ticker.stride + 1) * ticker.stride - 1
        cells, layout, parts = last << KEY_BITS | keys_of(frame.columns[column]), self._layout, []
        order = np.argsort(cells)
        read = {each.encoder for each in layout.dimensions} | {each.encoder for each in layout.cells}
        read |= {each.encoder for each in layout.unions}
        encoded = [replace(view, features=None, directions=None, words=None) for view in encoded]
        bounds, step = bounds_of(cells[order]), max(_PART_SUMS // layout.width, 1)
        for first, end in pairwise([*bounds[:-1:step].tolist(), len(order)]):
            rows = order[first:end]
            own, views = frame.take(rows), [view.take(rows) if at in read else view for at, view in enumerate(encoded)]
            edges = bounds_of(cells[rows])
            parts.append(ticker.count(self._schema, own, cells[rows], edges, layout.count(own, views, edges)[0]))
        return Ticks.merge(parts).bounded()
