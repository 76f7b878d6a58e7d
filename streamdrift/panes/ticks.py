"""Ticks: what is kept of a stream for judging breaks. A tick is a hop, or on a slow stream a part of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.spans import Span
from streamdrift.panes.panes import bounds_of, places_in_runs, ranks_of
from streamdrift.panes.segments import KEY_BITS, pooled
from streamdrift.schema import Frame, Schema, concat, fingerprints


@dataclass(frozen=True)
class Sketch:
    """The distinct records of each tick that have the smallest `keys`, in order of tick and key.

    It is a bottom-k sample (Cohen and Kaplan 2007) by a hash of the content. So it is the same however the records were
    read, and a record is in it with all its `copies` or not at all.
    """

    frame: Frame
    ticks: NDArray[np.int64]
    keys: NDArray[np.uint64]
    copies: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: NDArray[np.intp] | slice) -> "Sketch":
        return Sketch(self.frame.take(rows), self.ticks[rows], self.keys[rows], self.copies[rows])

    def between(self, first: int, end: int) -> "Sketch":
        start, stop = np.searchsorted(self.ticks, [first, end]).tolist()
        return self if stop - start == len(self) else self.take(slice(start, stop))

    @classmethod
    def join(cls, parts: Sequence["Sketch"]) -> "Sketch":
        """End to end."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.ticks, part.keys, part.copies) for part in parts), strict=True)
        return cls(concat(part.frame for part in parts), *map(np.concatenate, columns))

    @classmethod
    def merge(cls, parts: Sequence["Sketch"], most: int) -> "Sketch":
        """Parts mostly follow each other, and only the ticks in which they do not are thinned again."""
        parts = [part for part in parts if len(part)] or parts[:1]
        reached = accumulate((int(part.ticks[-1]) for part in parts[:-1]), max)
        overlaps = [(int(p.ticks[0]), last) for p, last in zip(parts[1:], reached, strict=True) if p.ticks[0] <= last]
        if not overlaps:
            return cls.join(parts)
        first, end = min(overlaps)[0], overlaps[-1][1] + 1
        shared = cls.join([part.between(first, end) for part in parts])
        before = [part.between(-(2**63), first) for part in parts if part.ticks[0] < first]
        after = [part.between(end, 2**63 - 1) for part in parts if part.ticks[-1] >= end]
        return cls.join([*before, shared.thinned(most, np.arange(len(shared))), *after])

    def thinned(self, most: int, among: NDArray[np.intp]) -> "Sketch":
        """The sketch of the rows `among` these, which may be in any order and repeat. It shares no memory with them."""
        ranks = ranks_of(self.ticks[among]).astype(np.uint64)
        words = ranks << np.uint64(fingerprints.KEY_BITS) | self.keys[among]
        order = np.argsort(words)
        rows, words, fresh = among[order], words[order], np.ones(len(order), np.bool_)
        fresh[1:] = words[1:] != words[:-1]
        copies = self.copies[rows]
        if not fresh.all():
            # Of equal records, the first in the log stands for all.
            tied = np.flatnonzero(~(fresh & np.roll(fresh, -1)))
            places = self.frame.offsets[rows[tied]], self.frame.partitions[rows[tied]]
            rows[tied] = rows[tied][np.lexsort((*places, words[tied]))]
            firsts = np.flatnonzero(fresh)
            rows, copies = rows[firsts], np.diff(np.cumsum(copies)[np.append(firsts[1:], len(rows)) - 1], prepend=0)
        ticks = self.ticks[rows]
        if (ticks[most:] == ticks[: max(len(ticks) - most, 0)]).any():
            kept = np.flatnonzero(places_in_runs(ticks) < most)
            rows, ticks, copies = rows[kept], ticks[kept], copies[kept]
        return Sketch(self.frame.take(rows), ticks, self.keys[rows], copies)

    def state(self, schema: Schema) -> State:
        return {"records": schema.to_table(self.frame), "ticks": self.ticks, "keys": self.keys, "copies": self.copies}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], schema: Schema) -> "Sketch":
        return cls(schema.from_table(state["records"]), state["ticks"], state["keys"], state["copies"])


@dataclass(frozen=True)
class Ticks:
    """Some ticks that hold records, ascending. `sums` are (ticks, 2, ratios): what stands above and below the line.

    A pane has `per_pane` ticks, and the sketch holds at most `most` records of each. `strata` have the same for the
    segments of each column that has them. Their ticks are cells: a tick's number, followed by a segment's key. A cell
    of several ticks has the number of the last, which need not hold a record itself.
    """

    index: NDArray[np.int64]
    rows: NDArray[np.int64]
    sums: NDArray[np.float64]
    sketch: Sketch
    per_pane: int
    most: int
    strata: tuple["Ticks", ...] = ()

    def __len__(self) -> int:
        return len(self.index)

    def holds_any_below(self, tick: int) -> bool:
        return bool(len(self) and self.index[0] < tick) or any(
            each.holds_any_below(first_cell(tick)) for each in self.strata
        )

    def between(self, first: int, end: int) -> "Ticks":
        part = slice(*np.searchsorted(self.index, [first, end]).tolist())
        own = self.index[part], self.rows[part], self.sums[part], self.sketch.between(first, end)
        strata = tuple(each.between(first_cell(first), first_cell(end)) for each in self.strata)
        return Ticks(*own, self.per_pane, self.most, strata)

    def vouched(self, records: int) -> tuple[int, int]:
        """The places of the first and the last tick, if so many records at either end may have a wrong clock."""
        first, last = (int(np.searchsorted(np.cumsum(rows), records)) for rows in (self.rows, self.rows[::-1]))
        return min(first, len(self) - 1), max(len(self) - 1 - last, 0)

    def shifted(self, ticks: int) -> "Ticks":
        sketch = replace(self.sketch, ticks=self.sketch.ticks + ticks)
        strata = tuple(each.shifted(first_cell(ticks)) for each in self.strata)
        return replace(self, index=self.index + ticks, sketch=sketch, strata=strata)

    def split(self, tick: int) -> tuple["Ticks", "Ticks"]:
        """The ticks below this one, and a copy of the others."""
        return self.between(-(2**63), tick), self.since(tick)

    def since(self, tick: int) -> "Ticks":
        """A copy."""
        later, rows = self.index >= tick, np.flatnonzero(self.sketch.ticks >= tick)
        rest = self.index[later], self.rows[later], self.sums[later], self.sketch.take(rows)
        return Ticks(*rest, self.per_pane, self.most, tuple(each.since(first_cell(tick)) for each in self.strata))

    def chosen(self, places: NDArray[np.intp], index: NDArray[np.int64]) -> "Ticks":
        """The ticks at these `places` under new numbers. Those that get the same number are added up."""
        bounds = np.searchsorted(self.sketch.ticks, self.index), np.searchsorted(self.sketch.ticks, self.index, "right")
        starts, sizes = bounds[0][places], (bounds[1] - bounds[0])[places]
        rows = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        sketch = replace(self.sketch.take(rows), ticks=np.repeat(index, sizes))
        if not (np.diff(index) > 0).all():
            sketch = sketch.thinned(self.most, np.arange(len(sketch)))
        return Ticks(*_added_up(index, self.rows[places], self.sums[places]), sketch, self.per_pane, self.most)

    def bounded(self) -> "Ticks":
        """For strata: with the cells that a tick has too many of in its pool."""
        cells = pooled(self.index)
        return self if cells is self.index else self.chosen(np.arange(len(self)), cells)

    @classmethod
    def merge(cls, parts: Sequence["Ticks"]) -> "Ticks":
        """The sums are exact, so the order of `parts` changes nothing."""
        filled = [part for part in parts if len(part) or any(part.strata)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        columns = zip(*((part.index, part.rows, part.sums) for part in filled), strict=True)
        index, rows, sums = map(np.concatenate, columns)
        sketch = Sketch.merge([part.sketch for part in filled], filled[0].most)
        strata = tuple(cls.merge(each).bounded() for each in zip(*(part.strata for part in filled), strict=True))
        return cls(*_added_up(index, rows, sums), sketch, filled[0].per_pane, filled[0].most, strata)

    def state(self, schema: Schema) -> State:
        sketch, sizes = self.sketch.state(schema), [self.per_pane, self.most]
        own = {"index": self.index, "rows": self.rows, "sums": self.sums, "sketch": sketch, "sizes": sizes}
        return own | {"strata": [each.state(schema) for each in self.strata]}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], schema: Schema) -> "Ticks":
        sketch, (per_pane, most) = Sketch.from_state(state["sketch"], schema), state["sizes"]
        # Spark keeps summaries in its own store, where no migration reaches them.
        strata = tuple(cls.from_state(each, schema) for each in state.get("strata", ()))
        return cls(state["index"], state["rows"], state["sums"], sketch, per_pane, most, strata)


def _added_up(
    index: NDArray[np.int64], rows: NDArray[np.int64], sums: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """In order of their numbers, each of which is left once."""
    if (np.diff(index) > 0).all():
        return index, rows, sums
    order = np.argsort(index, kind="stable")
    starts = bounds_of(index[order])[:-1]
    return index[order][starts], np.add.reduceat(rows[order], starts), np.add.reduceat(sums[order], starts)


def first_cell(tick: int) -> int:
    return min(max(tick << KEY_BITS, -(2**63)), 2**63 - 1)


@dataclass(frozen=True)
class Ticker:
    """How records become ticks of `span`, `per_pane` to a pane, with `most` records in the sketch of each.

    A record's key comes from its id, the columns `keyed` and, with `keyed_by_time`, its time. Above the line, ratio i
    has the sums of a `Layout` at `places` times `weights`, from `starts[i]` to the next start. Below it has the sum at
    `below[i]`, or the number of records for -1. `segmented` are the columns whose segments are counted as well, each
    with the most records in the sketch of a cell. A cell lasts for `stride` ticks.
    """

    span: Span
    per_pane: int
    most: int
    keyed: tuple[str, ...]
    keyed_by_time: bool
    places: NDArray[np.int64]
    weights: NDArray[np.float64]
    starts: NDArray[np.int64]
    below: NDArray[np.int64]
    segmented: tuple[tuple[str, int], ...] = ()
    stride: int = 1

    def count(
        self,
        schema: Schema,
        frame: Frame,
        index: NDArray[np.int64],
        bounds: NDArray[np.intp],
        sums: NDArray[np.float64],
    ) -> Ticks:
        """From records in order of their tick `index`, the `bounds` of the ticks, and the layout's `sums` for each."""
        rows = np.diff(bounds)
        above = np.add.reduceat(sums[:, self.places] * self.weights, self.starts, axis=1)
        below = np.where(self.below < 0, rows[:, None], sums[:, self.below])
        keys = fingerprints.of_records(frame, [*map(schema.field, self.keyed)], timed=self.keyed_by_time)
        drawn = Sketch(frame, index, keys, np.broadcast_to(1, len(keys))).thinned(
            self.most, self._hopeful(keys, bounds)
        )
        sketch = Sketch(schema.redact(drawn.frame), drawn.ticks, drawn.keys, drawn.copies)
        return Ticks(index[bounds[:-1]], rows, np.stack([above, below], axis=1), sketch, self.per_pane, self.most)

    def _hopeful(self, keys: NDArray[np.uint64], bounds: NDArray[np.intp]) -> NDArray[np.intp]:
        """The records that can be in their tick's sketch, and a few more."""
        rows = np.diff(bounds)
        if rows.max(initial=0) <= 2 * self.most:
            return np.arange(len(keys))
        # Keys are uniform, so about twice as many as are needed lie below this.
        limits = np.minimum(2**fingerprints.KEY_BITS * 2 * self.most // rows, 2**fingerprints.KEY_BITS)
        low = np.flatnonzero(keys < np.repeat(limits.astype(np.uint64), rows))
        if len(low) == len(keys):
            return low
        ranks = (np.searchsorted(bounds, low, "right") - 1).astype(np.uint64)
        words = np.sort(ranks << np.uint64(fingerprints.KEY_BITS) | keys[low])
        distinct = (words[bounds_of(words)[:-1]] if len(words) else words) >> np.uint64(fingerprints.KEY_BITS)
        hopeful = np.repeat(np.bincount(distinct.astype(np.intp), minlength=len(rows)) < self.most, rows)
        hopeful[low] = True
        return np.flatnonzero(hopeful)

    def nothing(self, schema: Schema) -> Ticks:
        none = np.zeros(0, np.int64)
        sketch = Sketch(schema.empty(), none, np.zeros(0, np.uint64), none)
        empty = Ticks(none, none, np.zeros((0, 2, len(self.below))), sketch, self.per_pane, self.most)
        return replace(empty, strata=tuple(replace(empty, most=most) for _, most in self.segmented))

    def state(self) -> State:
        return {
            "span": [self.span.size, self.span.timed],
            "sizes": [self.per_pane, self.most],
            "keyed": self.keyed,
            "keyed_by_time": self.keyed_by_time,
            "ratios": [self.places, self.weights, self.starts, self.below],
            "segmented": self.segmented,
            "stride": self.stride,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Ticker":
        key = tuple(state["keyed"]), state["keyed_by_time"]
        per_pane, most = state["sizes"]
        places, weights, starts, below = state["ratios"]
        segmented = tuple((column, most) for column, most in state["segmented"])
        return cls(
            Span(*state["span"]), per_pane, most, *key, places, weights, starts, below, segmented, state["stride"]
        )
