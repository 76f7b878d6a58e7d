"""The part of a reference that a stretch of the stream should be compared with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.spans import HOUR
from streamdrift.panes.local_time import utc_offsets
from streamdrift.schema.frame import Frame

# An hour with fewer reference records than this borrows from hours like it.
_FEWEST = 12
# The epoch fell on a Thursday, and hours of the week count from Monday.
_EPOCH_HOUR = 3 * 24


@dataclass(frozen=True)
class Match:
    """Rows of the reference, in stream order, with weights that average 1 and the hour that each stands for."""

    rows: NDArray[np.intp]
    weights: NDArray[np.float64]
    hours: NDArray[np.int64]


@dataclass(frozen=True)
class Season:
    """`cycle` is "none", "day" or "week", in the local time of `timezone`."""

    cycle: str = "none"
    timezone: str = "UTC"

    def hours(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The local hour of the day or of the week."""
        if self.timezone != "UTC":
            times = times + utc_offsets(times // HOUR * HOUR, self.timezone)
        hours: NDArray[np.int64] = times // HOUR + _EPOCH_HOUR
        return hours % (168 if self.cycle == "week" else 24)

    def match(self, reference: Frame, current: Frame, rows: int, rng: np.random.Generator) -> Match:
        """About `rows` reference records, weighted to the hours of `current`, so that the hour tells neither apart."""
        weights, hours = np.zeros(len(reference)), np.zeros(len(reference), np.int64)
        if self.cycle == "none" or reference.times is None or current.times is None or not len(current):
            weights[rng.permutation(len(reference))[:rows]] = 1
        else:
            hours = self.hours(reference.times)
            counts = np.bincount(hours, minlength=168)
            by_hour, starts = np.argsort(hours.astype(np.uint8), kind="stable"), [0, *np.cumsum(counts).tolist()]
            for hour, count in zip(*np.unique(self.hours(current.times), return_counts=True), strict=True):
                pool = np.concatenate([by_hour[starts[each] : starts[each + 1]] for each in _like(counts, int(hour))])
                chosen = rng.permutation(pool)[: -(-rows * count // len(current))]
                weights[chosen] += count / len(chosen)
        kept = np.flatnonzero(weights)
        return Match(kept, weights[kept] / weights[kept].mean(), hours[kept])


def _like(counts: NDArray[np.intp], hour: int) -> list[int]:
    """Which hours stand for this one, given the reference's records in each."""
    if counts[hour] >= _FEWEST:
        return [hour]
    hours = np.arange(len(counts))
    same_time = hours % 24 == hour % 24
    same_kind_of_day = (hours >= 5 * 24) == (hour >= 5 * 24)
    apart = np.abs((hours - hour + 12) % 24 - 12)
    for pool in (same_time & same_kind_of_day, same_time, apart <= 1):
        if counts[pool].sum() >= _FEWEST:
            return list(hours[pool])
    return list(hours)
