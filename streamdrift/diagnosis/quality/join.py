"""Predictions that wait for their labels, and labels that came before their records, in bounded memory.

The newest 100,000 of each are all kept. Of older ones a share is kept that falls with age, chosen by a hash of the id.
So labels that take weeks still find an unbiased sample of their records.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.panes.panes import bounds_of
from streamdrift.schema.fingerprints import scrambled

Keys = NDArray[np.uint64]

CAPACITY = 100_000
# Records older than this many capacities are dropped, so at most 1 + ln(500), about 7, capacities are held.
_OLDEST = 500
# Of a model with more classes than this, fewer predictions wait, so that their probabilities take no more room.
_ROOMY_CLASSES = 10
_COMPLETE = 0.95
# Partly labelled panes wait until they have so many labels together.
FEWEST_SCORED = 100
_DELAYS = 2000
_BIAS_LEVEL = 1e-3
_COLUMNS = ("key", "row", "predicted", "truth", "pane", "given", "segments")


def hash_ids(ids: pa.Array) -> Keys:
    """A key for each id that a schema has read, and 0 for none."""
    text = pc.cast(ids, pa.large_binary()).fill_null(b"")
    if not len(text):
        return np.empty(0, np.uint64)
    ends = np.frombuffer(text.buffers()[1], np.int64)[text.offset : text.offset + len(text) + 1]
    letters = np.frombuffer(text.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]]
    ends, lengths = ends - ends[0], np.diff(ends)
    places = np.arange(len(letters)) - np.repeat(ends[:-1], lengths)
    mixed = scrambled((places * 256 + letters + 1).astype(np.uint64))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed, dtype=np.uint64)])
    return scrambled(sums[ends[1:]] - sums[ends[:-1]])


def find(keys: Keys, among: Keys) -> NDArray[np.intp]:
    """The last place of each key in `among`, or -1. The key of a missing id is never found."""
    if not len(keys) or not len(among):
        return np.full(len(keys), -1, np.intp)
    places = pc.index_in(pa.array(keys), value_set=pa.array(among[::-1])).fill_null(len(among)).to_numpy()
    return np.where(keys == 0, -1, len(among) - 1 - places.astype(np.intp))


class Predictions(NamedTuple):
    """All that the join needs of some records. `truth` is NaN unless a record carries its label."""

    keys: Keys
    predicted: Floats
    given: Floats | None
    truth: Floats
    segments: ArrayLike


@dataclass(frozen=True)
class Outcomes:
    """Predictions with their labels, in order of the `looks` that release them, and then of their `panes`.

    A look is named by its pane. `rows` count accepted records from 0. `segments` has a key for each column of
    `--segment`.
    """

    looks: NDArray[np.int64]
    panes: NDArray[np.int64]
    rows: NDArray[np.int64]
    predicted: Floats
    given: Floats | None
    truth: Floats
    segments: NDArray[np.int32]


def _those(entries: NDArray[Any], kept: NDArray[np.bool_]) -> NDArray[Any]:
    """Several times as fast as indexing, which copies field by field."""
    return entries if kept.all() else entries.compress(kept)


class _Shelf:
    """Entries in order of pane and arrival, thinned with age. Each has so many `scores` and `segments`.

    However many those are, the entries of panes from `open_from` on have the whole capacity.
    """

    def __init__(self, capacity: int, scores: int = 0, segments: int = 0) -> None:
        self._capacity, self._share = capacity, min(_ROOMY_CLASSES / max(scores, 1), 1)
        kinds = "u8", "i8", "f8", "f8", "i8", ("f4", (scores,)), ("i4", (segments,))
        self._type = np.dtype(list(zip(_COLUMNS, kinds, strict=True)))
        self._parts = [np.empty(0, self._type)]
        self._added = 0
        self.seen, self.open_from = 0, -(2**62)

    @property
    def entries(self) -> NDArray[Any]:
        if len(self._parts) > 1:
            # As plain bytes, or NumPy would copy them field by field.
            whole = np.dtype((np.void, self._type.itemsize))
            settled = len(self._parts[0])
            entries = np.concatenate([part.view(whole) for part in self._parts]).view(self._type)
            earliest = entries["pane"][settled:].min(initial=2**62)
            tail = entries[bisect_right(entries["pane"], earliest, hi=settled) :]
            if (np.diff(tail["pane"]) < 0).any():
                tail[:] = tail.take(np.argsort(tail["pane"], kind="stable"))
            self._parts = [entries]
        return self._parts[0]

    def add(self, kept: NDArray[np.bool_], **columns: ArrayLike) -> None:
        entries = np.zeros(len(kept), self._type)
        entries["row"] = self.seen + np.arange(len(kept))
        for name, values in columns.items():
            entries[name] = np.clip(values, -1e38, 1e38) if name in ("predicted", "truth") else values
        self._parts.append(_those(entries, kept))
        self.seen += len(kept)
        self._added += len(kept)
        if self._added >= self._share * self._capacity // 2:
            entries, self._added = self.entries, 0
            age = (self.seen - entries["row"]) / self._capacity
            pressure = np.where(entries["pane"] >= self.open_from, age, age / self._share)
            self.keep((entries["key"] / 2.0**64 * pressure <= 1) & (age <= _OLDEST))

    def keep(self, kept: NDArray[np.bool_] | slice) -> None:
        self._parts = [self.entries[kept] if isinstance(kept, slice) else _those(self.entries, kept)]

    def state(self) -> State:
        columns = {name: self.entries[name].copy() for name in _COLUMNS}
        return columns | {"counts": [self.seen, self._added], "open_from": self.open_from}

    def restore(self, state: State) -> None:
        self._parts = [np.empty(len(state["key"]), self._type)]
        for name in _COLUMNS:
            self.entries[name] = np.nan if state[name] is None else state[name]
        (self.seen, self._added), self.open_from = state["counts"], state["open_from"]


class LabelJoin:
    """Joins labels to predictions by key, and releases them a pane at a time once it has matured.

    The first labels to arrive are seldom a fair sample. A pane has matured when nearly all of it is labelled, or when
    it has waited twice as long as nearly all labels take and its labelled records have predictions like the others'.
    That last condition is waived where the reference, too, has only a share `coverage` labelled.
    """

    def __init__(self, coverage: float = 1.0, scores: int = 0, capacity: int = CAPACITY, segments: int = 0) -> None:
        self._coverage = coverage if 0 < coverage < _COMPLETE else 1.0
        self._records, self._early = _Shelf(capacity, scores, segments), _Shelf(capacity)
        self._delays = np.zeros(0, np.int64)
        self._labelled = False
        # The records that pass while nearly all labels come.
        self.delay = 0.0
        # For each look of the last `release`, the labels that it held back as no fair sample.
        self.withheld = np.zeros(0, np.int64)
        # The number of labels up to the newest one that the last records found waiting, or else up to those records.
        self._claimed = 0

    @property
    def lead(self) -> int:
        """About how far the labels are ahead of the records. Those that never find one do not add up in it."""
        return self._early.seen - self._claimed

    @property
    def has_labels(self) -> bool:
        """Whether a record that waits here has its label."""
        return self._labelled and not np.isnan(self._records.entries["truth"]).all()

    def _keep_delays(self, delays: NDArray[np.int64]) -> None:
        self._delays = delays[-_DELAYS:]
        self.delay = float(np.quantile(self._delays, _COMPLETE)) if len(delays) else 0.0

    def add_records(
        self,
        keys: Keys,
        panes: NDArray[np.int64],
        predicted: Floats,
        given: Floats | None,
        truth: Floats,
        segments: ArrayLike = 0,
    ) -> None:
        """Every accepted record, in order. `truth` is NaN unless the record carries its label."""
        early, self._claimed = self._early.entries, self._early.seen
        if len(early):
            places = find(early["key"], keys)
            truth = truth.copy()
            truth[places[places >= 0]] = early["truth"][places >= 0]
            if len(claimed := early["row"][places >= 0]):
                self._claimed = int(claimed[-1]) + 1
            self._early.keep(places < 0)
        self._labelled |= not np.isnan(truth).all()
        kept = ~np.isnan(predicted) & ((keys != 0) | ~np.isnan(truth))
        scores = np.nan if given is None else given
        self._records.add(kept, key=keys, pane=panes, predicted=predicted, given=scores, truth=truth, segments=segments)

    def add_labels(self, keys: Keys, truth: Floats) -> None:
        usable = (keys != 0) & ~np.isnan(truth)
        keys, truth, records = keys[usable], truth[usable], self._records.entries
        places = find(records["key"], keys)
        found = places >= 0
        records["truth"][found] = truth[places[found]].clip(-1e38, 1e38)
        delays = self._records.seen - 1 - records["row"][found]
        if len(delays):
            self._keep_delays(np.concatenate([self._delays, delays[:: 1 + len(delays) * 10 // _DELAYS]]))
        self._labelled |= bool(found.any())
        self._early.add(find(keys, records["key"][found]) < 0, key=keys, predicted=np.nan, truth=truth)

    def earlier_label(self, keys: Keys) -> Floats:
        """The labels of these records that wait here unreleased, or NaN."""
        if not self._labelled:
            return np.full(len(keys), np.nan)
        return np.append(self._records.entries["truth"], np.nan)[find(keys, self._records.entries["key"])]

    def release(self, panes: ArrayLike, rows: ArrayLike, *, final: bool = False) -> Outcomes | None:
        """The outcomes that mature at the looks at one or more `panes`, which end after so many `rows`, each once.

        With `final`, no more labels will come.
        """
        panes, rows = np.atleast_1d(panes), np.atleast_1d(rows)
        self._records.open_from, self.withheld = int(panes[-1]) + 1, np.zeros(len(panes), np.int64)
        if not self._labelled:
            return None
        entries = self._records.entries
        due = entries[: bisect_right(entries["pane"], panes[-1])]
        labelled = ~np.isnan(due["truth"])
        if not labelled.any():
            self._labelled = not np.isnan(entries["truth"][len(due) :]).all()
            return None
        bounds = bounds_of(due["pane"])
        starts, sizes = bounds[:-1], np.diff(bounds)
        share = np.add.reduceat(labelled, starts, dtype=np.int64) / sizes
        # The place among the looks at which each is released, or else the one after them all.
        looks = np.repeat(np.searchsorted(panes, due["pane"][starts]), sizes)
        if (partly := (share > 0) & (share < _COMPLETE)).any():
            some = np.flatnonzero(np.repeat(partly, sizes))
            waited = 0 if final else np.searchsorted(rows, due["row"][some] + math.ceil(2 * self.delay))
            cohorts = np.repeat(np.arange(np.count_nonzero(partly)), sizes[partly])
            aged = np.maximum(looks[some], waited)
            looks[some] = self._gathered(aged, cohorts, due["predicted"][some], labelled[some])
        released = labelled & (looks < len(panes))
        if not released.any():
            return None
        if released.all() and not partly.any():
            out = due
            self._records.keep(slice(len(due), None))
        else:
            order = np.flatnonzero(released)
            order = order[np.argsort(looks[order], kind="stable")]
            out, looks = due.take(order), looks[order]
            self._records.keep(np.concatenate([~released, np.ones(len(entries) - len(due), np.bool_)]))
        predicted, given, truth = (out[name].astype(np.float64) for name in ("predicted", "given", "truth"))
        scores = given if given.shape[1] else None
        return Outcomes(panes[looks], out["pane"], out["row"], predicted, scores, truth, out["segments"])

    def _gathered(
        self, aged: NDArray[np.intp], cohorts: NDArray[np.intp], predicted: Floats, labelled: NDArray[np.bool_]
    ) -> NDArray[np.intp]:
        """The look that releases each record of the partly labelled panes, which has waited enough at the look `aged`.

        `cohorts` number those panes.
        """
        end = len(self.withheld)
        looks, waiting, look = np.full(len(aged), end), labelled.copy(), -1
        while np.count_nonzero(waiting) >= FEWEST_SCORED:
            look = max(look + 1, int(np.partition(aged[waiting], FEWEST_SCORED - 1)[FEWEST_SCORED - 1]))
            if look >= end:
                break
            among = (aged <= look) & (looks == end) & (np.bincount(cohorts, waiting) > 0)[cohorts]
            usual = self._coverage < 1 and waiting[among].mean() >= 0.8 * self._coverage
            if usual or _fair(predicted[among], waiting[among]):
                looks[among & waiting], waiting = look, waiting & ~among
            else:
                self.withheld[look] = np.count_nonzero(waiting & among)
        return looks

    def rewind(self, pane: int) -> None:
        """Time has been turned back to this pane, and all that waits came before it."""
        entries = self._records.entries
        entries["pane"], self._records.open_from = np.minimum(entries["pane"], pane - 1), pane

    def state(self) -> State:
        return {"records": self._records.state(), "early": self._early.state(), "delays": self._delays}

    def restore(self, state: State) -> None:
        self._records.restore(state["records"])
        self._early.restore(state["early"])
        self._keep_delays(state["delays"])
        self._labelled, self._claimed = True, self._early.seen

    def start_at(self, rows: int) -> None:
        """Count on from `rows` records that this join never saw."""
        self._records.seen = rows


def _fair(predicted: Floats, labelled: NDArray[np.bool_]) -> bool:
    from streamdrift.twosample.chi2 import chi2_test

    if labelled.all():
        return True
    edges = np.unique(predicted)
    edges = edges if len(edges) <= 20 else np.quantile(predicted, np.arange(8) / 8)
    bins = np.searchsorted(edges, predicted, side="right")
    counts = [np.bincount(bins[side], minlength=len(edges) + 1) for side in (labelled, ~labelled)]
    return bool(chi2_test(*counts).pvalue > _BIAS_LEVEL)
