"""Probes: the one-dimensional two-sample tests that make up a signal. Each compares a ratio of two sums."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.panes.grid import FAR_ABOVE, FAR_BELOW
from streamdrift.panes.layout import Layout
from streamdrift.panes.panes import Panes

PAIRS = SignalName(None, "joint", "pairs")
# What was never seen in n records may still have a share of 3 / n (Hanley and Lippman-Hand 1983).
RULE_OF_THREE = 3.0
# So many sums of panes stay in the processor's cache while they are read.
_PART_VALUES = 200_000


class Kind(IntEnum):
    """What a probe's ratio is. Reference files hold these numbers."""

    CUT = 0  # the share of values at or below a cut: one term of a KS distance
    LEVEL = 1  # the share of one cell of a category, or of an encoder
    GAP = 2  # the share of missing, invalid or unseen values
    FAR = 3  # the share of panes that hold a value far outside the reference
    FLAT = 4  # the share of panes that hold one value only
    LOCATION = 5  # the mean normal score: van der Waerden's test
    SPREAD = 6  # the mean squared normal score: Klotz's test
    PAIR = 7  # the mean influence on a correlation
    FEATURE = 8  # the mean of one kernel feature
    POOL = 9  # the sum of squares of the probes just before it: chi-squared for levels, MMD for features


@dataclass(frozen=True)
class Derived:
    """Sums that follow from a whole pane, and so are worked out once it is closed.

    `scores` (2, dimensions, CUTS + 1) turn a grid into its sums of normal scores and of their squares. A pane of one
    value is evidence of a stuck column only from `flat_rows` rows on; those are per numeric column, then per cells.
    """

    scores: NDArray[np.float64]
    flat_rows: NDArray[np.float64]

    def places(self, layout: Layout) -> dict[str, int]:
        sizes = {"rows": 1, "location": len(layout.dimensions), "spread": len(layout.dimensions)}
        sizes |= dict.fromkeys(("far", "filled"), len(layout.dimensions))
        sizes |= dict.fromkeys(("flat", "telling"), len(self.flat_rows))
        return dict(zip(sizes, (layout.width + np.cumsum([0, *sizes.values()])).tolist(), strict=False))

    def of(self, layout: Layout, panes: Panes) -> NDArray[np.float64]:
        """The derived sums, in the order of their `places`, which follow those of the panes' own."""
        sums, grids = panes.sums, layout.grids(panes.sums)
        location, spread = np.einsum("pdc,sdc->spd", grids.astype(np.float64), self.scores)
        far = (grids[:, :, FAR_BELOW] > 0) | (grids[:, :, FAR_ABOVE] < grids[:, :, -1])
        present, flat = [grids[:, : layout.own_dimensions, -1]], [panes.low == panes.high]
        for cells, at in zip(layout.cells, layout.cells_at, strict=True):
            present.append(sums[:, at + cells.size, None])
            flat.append(sums[:, at : at + cells.size - 1].max(axis=1, keepdims=True, initial=0) == present[-1])
        telling = np.hstack(present) >= self.flat_rows
        parts = [panes.rows[:, None], location, spread, far, grids[:, :, -1] > 0, np.hstack(flat) & telling, telling]
        return np.hstack(parts, dtype=np.float64)


@dataclass(frozen=True)
class Probes:
    """One entry of each array a probe, in order of `signal`, which indexes `names`.

    `above` and `below` are the places of the ratio's two sums. `mean` is the ratio over the whole reference, `floor`
    the least that a share is ever expected to be, `variance` and `skew` those of one record for a mean, and `rows` the
    reference's sum below. `weight` is the probe's part of its signal's share of the budget; with 0 it is tested only
    within a pool. A pool adds the `members` probes before it. Its `variance` holds its degrees of freedom, and its
    `skew` how far a pair of records can move its score, times the sum below.
    `dimension` is the probe's place among the layout's dimensions, cells or pairs, or -1.
    """

    names: tuple[SignalName, ...]
    derived: Derived
    most_rows: float
    signal: NDArray[np.int64]
    kind: NDArray[np.int64]
    above: NDArray[np.int64]
    below: NDArray[np.int64]
    mean: NDArray[np.float64]
    floor: NDArray[np.float64]
    variance: NDArray[np.float64]
    skew: NDArray[np.float64]
    rows: NDArray[np.float64]
    weight: NDArray[np.float64]
    upward: NDArray[np.bool_]
    members: NDArray[np.int64]
    dimension: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.signal)

    @cached_property
    def pools(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.kind == Kind.POOL)

    @cached_property
    def bounds(self) -> NDArray[np.intp]:
        """Where the probes of each signal begin, and where the last ones end. Every signal has at least one."""
        return np.searchsorted(self.signal, np.arange(len(self.names) + 1))

    @cached_property
    def overlapping(self) -> NDArray[np.bool_]:
        """The cells of an encoder's regions, whose shares do not add up to 1."""
        overlapping: NDArray[np.bool_] = (self.kind == Kind.LEVEL) & (self.dimension < 0)
        return overlapping

    @cached_property
    def expectable(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The least and the most that each ratio is ever expected to be."""
        share = self.kind <= Kind.FLAT
        return np.where(share, self.floor, -np.inf), np.where(share, 1 - self.floor, np.inf)

    def parts(self, probe: int) -> NDArray[np.intp]:
        """The members of a pool, or else the probe itself."""
        return np.arange(probe - self.members[probe], probe) if self.members[probe] else np.array([probe], np.intp)

    def ratios(
        self, layout: Layout, panes: Panes, out: NDArray[np.float64] | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The sums above and below, each (panes, probes). They are written to `out` (panes, 2, probes) if it is given.

        A pane of more than `most_rows` is scaled down to that, so that one client's burst cannot fill a long window.
        Surveys call this weight trimming (Potter 1990).
        """
        above, below = np.empty((2, len(panes), len(self))) if out is None else out.swapaxes(0, 1)
        # Few of a pane's own sums are read. They come first, and then all the derived ones.
        places, distinct, ranks = self._read
        read = distinct[distinct < layout.width]
        places = np.where(places < layout.width, ranks, places + (len(read) - layout.width))
        step = max(1, _PART_VALUES // layout.width)
        for start in range(0, len(panes), step):
            part, own = slice(start, start + step), panes[start : start + step]
            sums = np.hstack([own.sums.take(read, axis=1), self.derived.of(layout, own)])
            above[part], below[part] = sums.take(places[0], axis=1), sums.take(places[1], axis=1)
        if len(full := np.flatnonzero(panes.rows > self.most_rows)):
            scale = self.trimming(panes.rows[full])[:, None] ** ~np.isin(self.kind, (Kind.FAR, Kind.FLAT))
            above[full] *= scale
            below[full] *= scale
        return above, below

    @cached_property
    def _read(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.intp]]:
        """The places (2, probes) of the sums above and below, the distinct ones, and the rank of each among those."""
        places = np.stack([self.above, self.below])
        distinct = np.unique(places)
        return places, distinct, np.searchsorted(distinct, places)

    def trimming(self, rows: NDArray[np.number]) -> NDArray[np.float64]:
        """The weight of panes of so many records."""
        return np.asarray(np.minimum(self.most_rows / np.maximum(rows, 1), 1))

    def state(self) -> State:
        return {
            "names": self.names,
            "derived": {"scores": self.derived.scores, "flat_rows": self.derived.flat_rows},
            "most_rows": self.most_rows,
            "signal": self.signal,
            "kind": self.kind,
            "above": self.above,
            "below": self.below,
            "mean": self.mean,
            "floor": self.floor,
            "variance": self.variance,
            "skew": self.skew,
            "rows": self.rows,
            "weight": self.weight,
            "upward": self.upward,
            "members": self.members,
            "dimension": self.dimension,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Probes":
        return cls(
            tuple(SignalName(*name) for name in state["names"]),
            Derived(state["derived"]["scores"], state["derived"]["flat_rows"]),
            state["most_rows"],
            state["signal"],
            state["kind"],
            state["above"],
            state["below"],
            state["mean"],
            state["floor"],
            state["variance"],
            state["skew"],
            state["rows"],
            state["weight"],
            state["upward"],
            state["members"],
            state["dimension"],
        )
