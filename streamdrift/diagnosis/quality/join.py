"""Predictions that wait for their labels, and labels that came before their records, in bounded memory.

The newest 100,000 of each are all kept. Of older ones a share is kept that falls with age, chosen by a hash of the id.
So labels that take weeks still find an unbiased sample of their records.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.metrics import Floats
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
    """Predictions with their labels, in order of their `panes`. `rows` count accepted records from 0.

    `segments` has a key for each column of `--segment`.
    """

    panes: NDArray[np.int64]
    rows: NDArray[np.int64]
    predicted: Floats
    given: Floats | None
    truth: Floats
    segments: NDArray[np.int32]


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
            settled, entries = len(self._parts[0]), np.concatenate(self._parts)
            earliest = entries["pane"][settled:].min(initial=2**62)
            tail = entries[bisect_right(entries["pane"], earliest, hi=settled) :]
            if (np.diff(tail["pane"]) < 0).any():
                tail[:] = tail[np.argsort(tail["pane"], kind="stable")]
            self._parts = [entries]
        return self._parts[0]

    def add(self, kept: NDArray[np.bool_], **columns: ArrayLike) -> None:
        entries = np.zeros(len(kept), self._type)
        entries["row"] = self.seen + np.arange(len(kept))
        for name, values in columns.items():
            entries[name] = np.clip(values, -1e38, 1e38) if name in ("predicted", "truth") else values
        self._parts.append(entries[kept])
        self.seen += len(kept)
        self._added += len(kept)
        if self._added >= self._share * self._capacity // 2:
            entries, self._added = self.entries, 0
            age = (self.seen - entries["row"]) / self._capacity
            pressure = np.where(entries["pane"] >= self.open_from, age, age / self._share)
            self.keep((entries["key"] / 2.0**64 * pressure <= 1) & (age <= _OLDEST))

    def keep(self, kept: NDArray[np.bool_] | slice) -> None:
        self._parts = [self.entries[kept]]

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
        self.withheld = 0
        # The number of labels up to the newest one that the last records found waiting, or else up to those records.
        self._claimed = 0

    @property
    def lead(self) -> int:
        """About how far the labels are ahead of the records. Those that never find one do not add up in it."""
        return self._early.seen - self._claimed

    @property
    def has_labels(self) -> bool:
        """Whether a record that waits here has its label."""
        return not np.isnan(self._records.entries["truth"]).all()

    @property
    def delay(self) -> float:
        """The records that pass while nearly all labels come."""
        return float(np.quantile(self._delays, _COMPLETE)) if len(self._delays) else 0.0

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
        self._delays = np.concatenate([self._delays, delays[:: 1 + len(delays) * 10 // _DELAYS]])[-_DELAYS:]
        self._labelled |= bool(found.any())
        self._early.add(find(keys, records["key"][found]) < 0, key=keys, predicted=np.nan, truth=truth)

    def earlier_label(self, keys: Keys) -> Floats:
        """The labels of these records that wait here unreleased, or NaN."""
        return np.append(self._records.entries["truth"], np.nan)[find(keys, self._records.entries["key"])]

    def release(self, pane: int, rows: int, *, final: bool = False) -> Outcomes | None:
        """The matured outcomes up to this pane, which ends after `rows` records, each once.

        With `final`, no more labels will come.
        """
        self._records.open_from = pane + 1
        if not self._labelled:
            return None
        entries = self._records.entries
        due = entries[: bisect_right(entries["pane"], pane)]
        labelled = ~np.isnan(due["truth"])
        if not labelled.any():
            self._labelled = not np.isnan(entries["truth"][len(due) :]).all()
            return None
        cohorts = np.cumsum(np.diff(due["pane"], prepend=due["pane"][0]) > 0)
        share = (np.bincount(cohorts, labelled) / np.bincount(cohorts))[cohorts]
        mature = share >= _COMPLETE
        aged = ~mature & (share > 0)
        if not final and aged.any():
            aged &= rows - due["row"] >= 2 * self.delay
        self.withheld = 0
        if np.count_nonzero(labelled & aged) >= FEWEST_SCORED:
            usual = self._coverage < 1 and labelled[aged].mean() >= 0.8 * self._coverage
            if usual or _fair(due["predicted"][aged], labelled[aged]):
                mature |= aged
            else:
                self.withheld = int(np.count_nonzero(labelled & aged))
        released = mature & labelled
        if not released.any():
            return None
        rest = np.concatenate([~released, np.ones(len(entries) - len(due), np.bool_)])
        self._records.keep(slice(len(due), None) if released.all() else rest)
        out = due[released]
        predicted, given, truth = (out[name].astype(np.float64) for name in ("predicted", "given", "truth"))
        return Outcomes(out["pane"], out["row"], predicted, given if given.shape[1] else None, truth, out["segments"])

    def rewind(self, pane: int) -> None:
        """Time has been turned back to this pane, and all that waits came before it."""
        entries = self._records.entries
        entries["pane"], self._records.open_from = np.minimum(entries["pane"], pane - 1), pane

    def state(self) -> State:
        return {"records": self._records.state(), "early": self._early.state(), "delays": self._delays}

    def restore(self, state: State) -> None:
        self._records.restore(state["records"])
        self._early.restore(state["early"])
        self._delays, self._labelled, self._claimed = state["delays"], True, self._early.seen

    def start_at(self, rows: int) -> None:
        """Count on from `rows` records that this join never saw."""
        self._records.seen = rows


def _fair(predicted: NDArray[np.float32], labelled: NDArray[np.bool_]) -> bool:
    from streamdrift.twosample.chi2 import chi2_test

    if labelled.all():
        return True
    edges = np.unique(predicted)
    edges = edges if len(edges) <= 20 else np.quantile(predicted, np.arange(8) / 8)
    bins = np.searchsorted(edges, predicted, side="right")
    counts = [np.bincount(bins[side], minlength=len(edges) + 1) for side in (labelled, ~labelled)]
    return bool(chi2_test(*counts).pvalue > _BIAS_LEVEL)
