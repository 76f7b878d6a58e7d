"""The sums over the windows of many looks, as differences of running sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.deviations import running_sums

Sums = NDArray[np.float64]

# NumPy scores so many sums at a time: enough to spread the cost of its calls, and few enough to stay in the cache.
_PART_VALUES = 2**19


@dataclass(frozen=True)
class Windows:
    """At each look, a window's sums are the row of `running` at the look's end, less the row at the window's start.

    `starts` is (looks, windows) and `ends` (looks,).
    """

    running: Sums
    starts: NDArray[np.intp]
    ends: NDArray[np.intp]

    @classmethod
    def over(cls, terms: Sums, index: NDArray[np.int64], lengths: NDArray[np.int64], places: range) -> "Windows":
        """For the looks at these `places` among the panes, which have an `index` and `terms`."""
        starts = np.searchsorted(index, index[places.start : places.stop, None] - lengths, "right")
        if len(places) > 1:
            base = int(starts[0, -1])
            ends = np.arange(places.start, places.stop) + (1 - base)
            return cls(running_sums(terms[base : places.stop]), starts - base, ends)
        # A single look needs running sums only where its windows start. They run back from its end.
        running = np.zeros((len(lengths) + 1, terms.shape[1]))
        for window, (end, start) in enumerate(pairwise([places.stop, *starts[0].tolist()])):
            np.subtract(running[window], np.add.reduce(terms[start:end]), out=running[window + 1])
        return cls(running, np.arange(1, len(running))[None], np.zeros(1, np.intp))

    @classmethod
    def of(cls, sums: Sums) -> "Windows":
        """From their sums (..., windows, terms)."""
        rows = sums.reshape(-1, sums.shape[-1])
        starts = np.arange(1, len(rows) + 1).reshape(-1, sums.shape[-2])
        return cls(np.concatenate([np.zeros((1, rows.shape[1])), -rows]), starts, np.zeros(len(starts), np.intp))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, looks: slice) -> "Windows":
        return Windows(self.running, self.starts[looks], self.ends[looks])

    def sums(self) -> Sums:
        """(looks, windows, terms)."""
        sums = self.running.take(self.starts, axis=0)
        return np.subtract(self.running.take(self.ends, axis=0)[:, None], sums, out=sums)

    def parts(self) -> Iterator[tuple[slice, Sums]]:
        """A few looks at a time, and their sums."""
        step = max(1, _PART_VALUES // (self.starts.shape[1] * self.running.shape[1]))
        for first in range(0, len(self), step):
            looks = slice(first, first + step)
            yield looks, self[looks].sums()
