"""What each probe is expected to be at a given hour of the day and day of the week."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.spans import DAY, HOUR, MINUTE, WEEK, Span
from streamdrift.detection.drift.probes import Kind, Probes
from streamdrift.panes.local_time import local_times, weekdays

_SLOTS = {"hour": 24, "quarter": 96, "weekend": 2, "weekend_hour": 48, "weekday": 7, "week_hour": 168}
# In days. A slot must be seen twice to be predicted once, and a log of whole days seldom starts with their first hop.
_TWO_DAYS, _TWO_OF_EACH, _TWO_WEEKS = 1.9, 4, 13


def _slots(local: NDArray[np.int64], hop: Span) -> dict[str, NDArray[np.int64]]:
    # With a hop of several hours, a change of daylight saving must not move a pane into a slot that was never filled.
    days, time = np.divmod(local, DAY)
    hour, weekday = time // max(hop.size, HOUR), weekdays(days)
    return {
        "hour": hour,
        "quarter": time // (15 * MINUTE),
        "weekend": weekday // 5,
        "weekend_hour": weekday // 5 * 24 + hour,
        "weekday": weekday,
        "week_hour": weekday * 24 + hour,
    }


@dataclass(frozen=True)
class Seasons:
    """Each of `tables` (slots, probes) adds to the overall mean. A slot that the reference never saw adds nothing."""

    hop: Span
    timezone: str
    tables: Mapping[str, NDArray[np.float32]]

    @property
    def season(self) -> str:
        return "week" if self.tables.keys() & {"weekend", "weekday"} else "day" if self.tables else "none"

    def expected(self, probes: Probes, index: NDArray[np.int64]) -> NDArray[np.float64]:
        """(panes, probes)."""
        if not self.tables:
            return np.tile(probes.mean.clip(*probes.expectable), (len(index), 1))
        slots = _slots(local_times(index, self.hop, self.timezone), self.hop)
        # Panes that share all their slots are worked out once.
        finest = slots["week_hour"] * _SLOTS["quarter"] + slots["quarter"]
        _, first, alike = np.unique(finest, return_index=True, return_inverse=True)
        expected = np.tile(probes.mean, (len(first), 1))
        for name, table in self.tables.items():
            expected += table[slots[name][first]]
        return expected.clip(*probes.expectable, out=expected)[alike]

    def state(self) -> State:
        return {"hop": [self.hop.size, self.hop.timed], "timezone": self.timezone, "tables": self.tables}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Seasons":
        return cls(Span(*state["hop"]), state["timezone"], state["tables"])


def fit_seasons(
    probes: Probes,
    index: NDArray[np.int64],
    above: NDArray[np.float64],
    below: NDArray[np.float64],
    hop: Span,
    timezone: str,
) -> tuple[Seasons, NDArray[np.float64]]:
    """The seasons, and what each pane of the reference would be expected to be had its own day been left out.

    Tables are fitted from coarse to fine, each to what the earlier ones leave. Each is shrunk by the slope with which
    it predicts the left-out days (cross-validatory shrinkage, Stone 1974), so a column with no season gets little.
    """
    local = local_times(index, hop, timezone) if hop.timed else index
    names = _supported(local, hop)
    residual = above - below * probes.mean
    held_out = np.tile(probes.mean, (len(index), 1))
    seasonal = ~np.isin(probes.kind, (Kind.FAR, Kind.POOL))
    tables = {}
    for name in names:
        slot = _slots(local, hop)[name]
        visits, visit = np.unique(local // DAY * _SLOTS[name] + slot, return_inverse=True)
        visit_slot = visits % _SLOTS[name]
        own, own_rows = _add_up(residual, visit, len(visits)), _add_up(below, visit, len(visits))
        total, rows = _add_up(own, visit_slot, _SLOTS[name]), _add_up(own_rows, visit_slot, _SLOTS[name])
        guess = (total[visit_slot] - own) / np.maximum(rows[visit_slot] - own_rows, 1)
        slope = (own * guess).sum(axis=0) / ((own_rows * guess**2).sum(axis=0) + 1e-300)
        trust = np.clip(slope, 0, 1) * seasonal
        tables[name] = (trust * total / np.maximum(rows, 1)).astype(np.float32)
        step = (trust * guess)[visit]
        held_out += step
        residual -= below * step
    return Seasons(hop, timezone, tables), held_out.clip(*probes.expectable, out=held_out)


def _supported(local: NDArray[np.int64], hop: Span) -> list[str]:
    """The tables whose slots the reference covers twice, or nearly."""
    if not hop.timed or hop.size > DAY or DAY % hop.size:
        return []
    # Batches that come a week or more apart can show no cycle within one.
    if len(local) > 1 and np.median(np.diff(local // DAY)) * DAY >= WEEK:
        return []
    days = np.unique(local // DAY)
    length = (int(local[-1] - local[0]) + hop.size) / DAY
    visits = np.bincount(weekdays(days), minlength=7)
    by_hour, weekends = hop.size < DAY, min(visits[:5].sum(), visits[5:].sum()) >= 2 and length >= _TWO_OF_EACH
    # An office that closes at weekends has a week too, of the days on which it opens.
    weeks = length >= _TWO_WEEKS if weekends else bool(np.median(visits[visits > 0]) >= 2)
    supported = {
        "hour": by_hour and length >= _TWO_DAYS,
        "quarter": hop.size < HOUR and length >= _TWO_DAYS,
        "weekend": weekends,
        "weekend_hour": weekends and by_hour,
        "weekday": weeks,
        "week_hour": weeks and by_hour,
    }
    return [name for name, holds in supported.items() if holds]


def _add_up(values: NDArray[np.float64], groups: NDArray[np.int64], count: int) -> NDArray[np.float64]:
    order = np.argsort(groups, kind="stable")
    present, starts = np.unique(groups[order], return_index=True)
    sums = np.zeros((count, values.shape[1]))
    sums[present] = np.add.reduceat(values[order], starts)
    return sums
