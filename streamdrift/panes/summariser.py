"""From records to the summaries of their panes. It keeps nothing, so any thread or machine can do it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import Rejection, State
from streamdrift.encoders import Encoded, Encoder
from streamdrift.panes.cells import Cells
from streamdrift.panes.layout import Layout
from streamdrift.panes.panes import Panes, bounds_of, ranks_of
from streamdrift.panes.sampling import Pool, Sample
from streamdrift.panes.strata import Stratifier
from streamdrift.panes.ticks import Ticker, Ticks
from streamdrift.schema import Frame, Schema

# Bounds on the work done at once, which keep memory flat whatever a batch holds.
_PART_ROWS, _PART_VALUES, _PART_SUMS = 65_536, 10_000_000, 2_000_000


@dataclass(frozen=True)
class Summary:
    """Some panes, a sample of their records, their ticks and their cells. Summaries add up in any order."""

    panes: Panes
    sample: Sample
    ticks: Ticks | None = None
    cells: Cells | None = None

    @classmethod
    def merge(cls, parts: Sequence["Summary"], per_pane: int) -> "Summary":
        pool, ticks = Pool([part.sample for part in parts]), [part.ticks for part in parts if part.ticks is not None]
        sample = pool.take(pool.first_of_panes(per_pane))
        panes, cells = Panes.merge([part.panes for part in parts]), [part.cells for part in parts if part.cells]
        return cls(panes, sample, Ticks.merge(ticks) if ticks else None, Cells.merge(cells) if cells else None)

    def split(self, pane: int) -> tuple["Summary", "Summary"]:
        """The panes below this one, and the others."""
        (before, after), early = self.panes.split(pane), self.sample.panes < pane
        first, second = (None, None) if self.ticks is None else self.ticks.split(pane * self.ticks.per_pane)
        older, newer = self.cells.split(pane) if self.cells else (None, None)
        return Summary(before, self.sample.take(early), first, older), Summary(
            after, self.sample.take(~early), second, newer
        )

    def state(self, schema: Schema) -> State:
        state = {"panes": self.panes.state(), "sample": schema.to_table(self.sample.frame), "of": self.sample.panes}
        state |= {"cells": self.cells.state()} if self.cells else {}
        return state if self.ticks is None else state | {"ticks": self.ticks.state(schema)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], schema: Schema) -> "Summary":
        ticks = Ticks.from_state(state["ticks"], schema) if "ticks" in state else None
        cells = Cells.from_state(state["cells"]) if "cells" in state else None
        return cls(
            Panes.from_state(state["panes"]), Sample(schema.from_table(state["sample"]), state["of"]), ticks, cells
        )


@dataclass(frozen=True)
class Summariser:
    """`tally` gives `tally_width` sums on the model for each of so many groups of a frame's records.

    `per_pane` bounds a pane's sample. With a `ticker`, summaries also hold ticks. `tally_segments` stands in for
    `tally`: from the numbers of the groups' panes, it gives their cells as well.
    """

    schema: Schema
    encoders: Sequence[Encoder]
    layout: Layout
    per_pane: int = 0
    tally: Callable[[Frame, NDArray[np.intp], int], NDArray[np.float64]] | None = None
    tally_width: int = 0
    ticker: Ticker | None = None
    tally_segments: Callable[[Frame, NDArray[np.intp], NDArray[np.int64]], tuple[NDArray[np.float64], Cells]] | None = (
        None
    )

    @cached_property
    def _stratifier(self) -> Stratifier | None:
        return Stratifier(self.schema, self.layout, self.ticker) if self.ticker and self.ticker.segmented else None

    def parts(self, frame: Frame, hop: int, *, timed: bool, most_rows: int = _PART_ROWS) -> Iterator[Frame]:
        """Consecutive slices, each small enough to be summarised at once."""
        values = len(self.layout.dimensions) + sum(len(each.variance) for each in self.layout.features)
        rows = max(1, min(most_rows, _PART_ROWS, _PART_VALUES // max(values, 1)))
        if self.ticker and self.ticker.segmented:
            # Each record may be alone in its cell.
            rows = max(1, min(rows, _PART_SUMS // len(self.ticker.below)))
        panes = max(1, _PART_SUMS // self.layout.width // (self.ticker.per_pane if self.ticker else 1))
        if len(frame) <= 1:
            small = True
        elif timed and frame.times is not None and len(frame) <= rows:
            reach = (int(frame.times.max()) - int(frame.times.min())) // hop
            small = min(len(frame), reach) <= panes or ranks_of(frame.times // hop).max() < panes
        else:
            small = len(frame) <= min(rows, panes * hop)
        if not small:
            step = rows if len(frame) > rows else -(-len(frame) // 2)
            for start in range(0, len(frame), step):
                yield from self.parts(frame.take(slice(start, start + step)), hop, timed=timed)
        elif len(frame):
            yield frame

    def encode(self, frame: Frame) -> tuple[Frame, list[Encoded], list[Rejection]]:
        """The records that every encoder could take, their encodings, and the others."""
        encoded = [encoder.encode(frame) for encoder in self.encoders]
        failures = [view.failed for view in encoded if view.failed is not None]
        if not failures or not (failed := np.logical_or.reduce(failures)).any():
            return frame, encoded, []
        kept = np.flatnonzero(~failed)
        rejected = set_aside(self.schema, frame, failed, "encoder", "an encoder gave no finite output for it")
        return frame.take(kept), [view.take(kept) for view in encoded], rejected

    def summarise(self, frame: Frame, encoded: Sequence[Encoded], index: NDArray[np.int64]) -> Summary:
        """`index` is the pane of each record."""
        if not len(frame):
            return self.nothing()
        ticker, fine = self.ticker, index
        if ticker and ticker.per_pane > 1 and frame.times is not None:
            fine = frame.times // ticker.span.size
        if (fine[1:] < fine[:-1]).any():
            order = np.argsort(fine, kind="stable")
            frame, encoded = frame.take(order), [view.take(order) for view in encoded]
            index, fine = index[order], fine[order]
        bounds = bounds_of(fine)
        sums, low, high = self.layout.count(frame, encoded, bounds)
        ticks = ticker.count(self.schema, frame, fine, bounds, sums) if ticker else None
        if ticks is not None and self._stratifier:
            ticks = replace(ticks, strata=self._stratifier.count(frame, encoded, fine))
        if ticker and ticker.per_pane > 1:
            firsts, bounds = bounds_of(index[bounds[:-1]])[:-1], bounds_of(index)
            sums = np.add.reduceat(sums, firsts)
            low, high = np.fmin.reduceat(low, firsts), np.fmax.reduceat(high, firsts)
        starts = bounds[:-1]
        tallies, cells = np.zeros((len(starts), 0)), None
        if self.tally_segments is not None:
            tallies, cells = self.tally_segments(
                frame, np.repeat(np.arange(len(starts)), np.diff(bounds)), index[starts]
            )
        elif self.tally is not None:
            tallies = self.tally(frame, np.repeat(np.arange(len(starts)), np.diff(bounds)), len(starts))
        latest = np.zeros(len(starts), np.int64) if frame.times is None else np.maximum.reduceat(frame.times, starts)
        panes = Panes(index[starts], np.diff(bounds), sums, tallies, low, high, latest)
        sample = Sample.draw(frame, index, bounds, self.per_pane)
        return Summary(panes, Sample(self.schema.redact(sample.frame), sample.panes), ticks, cells)

    def nothing(self) -> Summary:
        none, extremes = np.zeros(0, np.int64), np.zeros((0, self.layout.own_dimensions), np.float32)
        sums, tallies = np.zeros((0, self.layout.width), np.float32), np.zeros((0, self.tally_width))
        panes = Panes(none, none, sums, tallies, extremes, extremes, none)
        return Summary(
            panes, Sample(self.schema.empty(), none), self.ticker.nothing(self.schema) if self.ticker else None
        )


def set_aside(schema: Schema, frame: Frame, where: NDArray[np.bool_], reason: str, detail: str) -> list[Rejection]:
    """Each rejection carries its record as the schema read it, less the private columns."""
    rejected = frame.take(np.flatnonzero(where))
    records = schema.records(rejected)
    if schema.time and rejected.times is not None:
        stamps = np.datetime_as_string(rejected.times.astype("datetime64[us]"), timezone="UTC").tolist()
        records = [{schema.time: stamp, **record} for stamp, record in zip(stamps, records, strict=True)]
    if schema.id and rejected.ids is not None:
        records = [{schema.id: key, **record} for key, record in zip(rejected.ids.to_pylist(), records, strict=True)]
    places = zip(rejected.partitions.tolist(), rejected.offsets.tolist(), records, strict=True)
    return [Rejection(reason, part, offset, detail, json.dumps(record).encode()) for part, offset, record in places]
