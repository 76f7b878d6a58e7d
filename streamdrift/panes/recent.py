"""The closed panes that windows still reach, and a sample of their records that thins with age."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.panes.panes import Panes
from streamdrift.panes.sampling import Pool, Sample, smallest
from streamdrift.panes.summariser import Summary
from streamdrift.panes.tape import Tape
from streamdrift.schema import Frame, Schema

# Explanations may look this many panes back, however short the windows are.
_LEAST_REACH = 128


class Closed:
    """Holds `panes`, and `ends`, the number of records up to the end of each."""

    def __init__(self, empty: Summary, longest_window: int, per_pane: int) -> None:
        self.panes = empty.panes
        self.ends = np.zeros(0, np.int64)
        self._sums = Tape(self.panes.sums)
        self.reach = max(longest_window, _LEAST_REACH)
        self._per_pane = per_pane
        self._samples = [empty.sample]
        self._fresh_rows = 0

    def add(self, panes: Panes, rows_before: int) -> Panes:
        """Add later panes. They are returned at the precision of a saved state, so a restart changes no figure."""
        self._sums.add(panes.sums, np.float32)
        panes = replace(panes, sums=self._sums.rows[len(self.panes) :])
        narrow = (name for name in vars(panes) if name != "sums")
        joined = {name: np.concatenate([vars(self.panes)[name], vars(panes)[name]]) for name in narrow}
        self.panes = Panes(sums=self._sums.rows, **joined)
        self.ends = np.concatenate([self.ends, rows_before + np.cumsum(panes.rows)])
        return panes

    def add_sample(self, sample: Sample) -> None:
        """Records of any panes, open ones too."""
        # The new records' panes have yet to close, so none of them could be dropped now.
        if self._fresh_rows > max(48 * self._per_pane, len(self._samples[0].panes), 1000):
            self._compact()
        self._samples.append(sample)
        self._fresh_rows += len(sample.panes) + 100

    def forget(self) -> int:
        """Drop what no later look can use, and return the number of panes dropped."""
        if not len(self.panes):
            return 0
        stale = int(np.searchsorted(self.panes.index, self.panes.index[-1] - self.reach, "right"))
        self.panes, self.ends = self.panes[stale:], self.ends[stale:]
        self._sums.drop(stale)
        return stale

    def rewind(self, pane: int) -> None:
        """Forget the panes from this one on, and their records."""
        self._compact()
        self.panes, sample = self.panes.split(pane)[0], self._samples[0]
        self.ends, self._sums = self.ends[: len(self.panes)], Tape(self.panes.sums)
        self._samples = [sample.take(sample.panes < pane)]

    def _compact(self) -> None:
        pool = Pool(self._samples)
        age = self.panes.index[-1] - pool.panes if len(self.panes) else np.zeros(len(pool.panes), np.int64)
        self._samples, self._fresh_rows = [pool.take(pool.first_of_panes(self._allowed(age)))], 0

    def _allowed(self, age: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.where(age < self.reach, np.ceil(4 * self._per_pane / np.maximum(age + 1, 4)), 0).astype(np.int64)

    def sample(self, first_pane: int, last_pane: int, rows: int) -> Frame:
        """At most `rows` records of these panes, as they were held when `last_pane` was the newest."""
        pool = Pool(self._samples, first_pane, last_pane)
        kept = np.flatnonzero(pool.first_of_panes(self._allowed(last_pane - pool.panes)))
        hashes = pool.hashes[kept]
        # Every pane is cut at the hash where the thinnest one ends, so that each record has the same chance.
        numbers, which, held = np.unique(pool.panes[kept], return_inverse=True, return_counts=True)
        largest = np.zeros(len(numbers), np.uint64)
        np.maximum.at(largest, which, hashes)
        thinned = held < self.panes.rows[np.searchsorted(self.panes.index, numbers)]
        even = np.flatnonzero(hashes <= largest[thinned].min(initial=2**64 - 1))
        chosen = np.zeros(len(pool.panes), np.bool_)
        chosen[kept[even[smallest(hashes[even], rows)]]] = True
        drawn = pool.take(chosen)
        frame, times = drawn.frame, drawn.panes if drawn.frame.times is None else drawn.frame.times
        return frame.take(np.lexsort((frame.offsets, frame.partitions, times)))

    def state(self, schema: Schema) -> State:
        self._compact()
        return Summary(self.panes, self._samples[0]).state(schema) | {"ends": self.ends}

    def restore(self, state: Mapping[str, Any], schema: Schema) -> None:
        held = Summary.from_state(state, schema)
        self.panes = held.panes.widened(self.panes.tallies.shape[1])
        self.ends, self._samples = state["ends"], [held.sample]
        self._sums = Tape(self.panes.sums)


@dataclass(frozen=True)
class RecentPanes:
    """`closed` as it stood at the look at its pane number `place`."""

    closed: Closed
    place: int

    @property
    def pane(self) -> int:
        return int(self.closed.panes.index[self.place])

    def since(self, pane: int) -> slice:
        first = np.searchsorted(self.closed.panes.index, max(pane, self.pane - self.closed.reach + 1))
        return slice(int(first), self.place + 1)

    def sample(self, since_pane: int, rows: int) -> Frame:
        """At most `rows` records, drawn evenly from `since_pane` on, in stream order, with private columns missing."""
        return self.closed.sample(max(since_pane, self.pane - self.closed.reach + 1), self.pane, rows)

    def pane_for(self, rows: int) -> int:
        """The latest pane from which on there are at least `rows` records, or else the oldest one held."""
        held = self.since(self.pane - self.closed.reach)
        back = np.searchsorted(np.cumsum(self.closed.panes.rows[held][::-1]), rows)
        return int(self.closed.panes.index[max(held.start, self.place - int(back))])
