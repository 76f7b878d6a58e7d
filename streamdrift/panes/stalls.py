"""A partition whose records keep coming while its time stands still, and what those records say the time is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.panes.clocks import LEAP_RECORDS, UNKNOWN, Scale

# The medians of shuffled times rise so many times in a row once in 24 tries, and then seldom beyond their scatter.
_LEAST_REVIEWS = 4
# Two clocks keep the same pace if neither goes more than this many times as fast. A backfill goes far faster.
_SAME_PACE = 2


@dataclass
class Run:
    """Some of a partition's records, whose median time has risen from `first` to `last` over so many `reviews`.

    `scatter` is the interquartile range of the latest, and `still` counts the reviews since it last rose.
    """

    first: int = UNKNOWN
    last: int = UNKNOWN
    reviews: int = 0
    records: int = 0
    scatter: int = 0
    still: int = 0

    @property
    def span(self) -> int:
        return self.last - self.first

    def add(self, times: NDArray[np.int64], scale: Scale) -> bool:
        """Whether they are its first, or have moved it on. Times that fall back or leap ahead begin another run."""
        self.still += 1
        if not len(times):
            return False
        low, median, high = np.sort(times)[np.arange(1, 4) * len(times) // 4].tolist()
        new = not self.reviews
        if new or not self.last - scale.hop <= median <= self.last + scale.leap:
            self.first, self.last, self.reviews, self.records = median, median, 0, 0
        moved = median // scale.grain > self.last // scale.grain
        self.last, self.scatter = max(self.last, median), high - low
        self.reviews, self.records = self.reviews + (moved or not self.reviews), self.records + len(times)
        self.still *= not moved
        return moved or new

    def is_a_clock(self, scale: Scale) -> bool:
        return self.reviews >= _LEAST_REVIEWS > self.still and self.span >= max(scale.settling, self.scatter)

    def state(self) -> list[int]:
        return [self.first, self.last, self.reviews, self.records, self.scatter, self.still]


@dataclass
class Stall:
    """It began at the time `since`, was `found_at` so many records of the stream, and had lasted `reviewed` when seen.

    It had lasted `excused` when its records last showed that their times are moving, and is `live` once the source has
    been read to its end during it.

    `late` and `ahead` are the runs on either side of the partition's time. `reason` says what most of the latest
    records were, and `shown` is their median, which has ranged from `earliest` to `latest` while they were in time.
    Once it has lasted, the partition is `presumed` to have reached a later time. `went_back` is set if its own times
    fell, and `wished_at` is the others' time when it first asked for closed panes to be opened again.
    """

    since: int
    found_at: int
    reviewed: int = 0
    excused: int = 0
    late: Run = field(default_factory=Run)
    ahead: Run = field(default_factory=Run)
    reason: str = "frozen"
    shown: int = UNKNOWN
    presumed: int = UNKNOWN
    went_back: bool = False
    wished_at: int | None = None
    told: bool = False
    live: bool = False
    earliest: int = -UNKNOWN
    latest: int = UNKNOWN

    def review(self, times: NDArray[np.int64], reached: int, oldest: int, scale: Scale) -> bool:
        """Take the latest times, of which those below `oldest` were late. Says whether the others are moving on."""
        late, future = times < oldest, scale.leaps(times, max(reached, oldest))
        kinds = {"late": late, "future": future, "frozen": ~late & ~future}
        self.reason = max(kinds, key=lambda kind: np.count_nonzero(kinds[kind]))
        commonest = np.sort(times[kinds[self.reason]])
        self.shown = int(commonest[len(commonest) // 2])
        self.went_back |= self.reason == "late" and self.shown < reached - scale.lateness - scale.hop
        self.late.add(times[late], scale)
        moved = self.ahead.add(times[future if self.reason == "future" else (times > reached) & kinds["frozen"]], scale)
        if self.reason == "frozen" and not self.earliest - scale.jitter < self.shown < self.latest + scale.jitter:
            # Within the lateness, times may move either way and leave the partition's where it is.
            moved |= self.latest > UNKNOWN
            self.earliest, self.latest = min(self.earliest, self.shown), max(self.latest, self.shown)
        if moving := moved and self.reason != "future":
            self.excused = self.reviewed
        return moving

    def true_time(self, scale: Scale) -> int | None:
        """That of the clock which these records follow, if they follow one. Of two, the one with more records."""
        late, ahead = self.late, self.ahead
        abreast = ahead.span <= _SAME_PACE * late.span and late.span <= _SAME_PACE * ahead.span
        stopped = not ahead.span or ahead.still >= max(_LEAST_REVIEWS, late.reviews // 2)
        if late.span and (stopped or (abreast and late.records > ahead.records)):
            return late.last if late.is_a_clock(scale) else None
        vouched = self.reason != "future" or self.reviewed > LEAP_RECORDS
        return ahead.last if vouched and ahead.is_a_clock(scale) else None

    def state(self) -> State:
        return {
            "began": [self.since, self.found_at, self.reviewed, self.excused],
            "runs": [self.late.state(), self.ahead.state()],
            "latest": [self.reason, self.shown],
            "standing": [self.presumed, self.went_back, self.wished_at, self.told, self.live],
            "range": [self.earliest, self.latest],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Stall":
        (since, found_at, reviewed, excused), (late, ahead) = state["began"], state["runs"]
        rest = *state["latest"], *state["standing"], *state["range"]
        return cls(since, found_at, reviewed, excused, Run(*late), Run(*ahead), *rest)
