"""One partition of a stream: its clock, its pace, and its stall if it is in one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.panes.clocks import UNKNOWN, Clock, Scale
from streamdrift.panes.stalls import Stall

# A review looks at no more of the latest records than these, whose median lies in their middle half 99 times in 100.
EVIDENCE = 32
# A stall is waited for in full for so many of the partition's usual hops: a busy hour holds that many.
_PATIENCE_HOPS = 3


@dataclass
class Partition:
    """It has had `seen` records, in which its time entered so many `panes`. The last `stalled` have not moved it.

    `latest` are the times of its last few records. It is `outvoted` while its time is far from that of most others.
    The stream had had `heard_at` records at its last one.
    """

    clock: Clock = field(default_factory=Clock)
    seen: int = 0
    panes: int = 0
    stalled: int = 0
    latest: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    stall: Stall | None = None
    outvoted: bool = False
    heard_at: int = 0

    @property
    def held(self) -> int:
        """The time at which it holds the panes open."""
        return max(self.clock.reached, self.stall.presumed) if self.stall else self.clock.reached

    @property
    def given_up(self) -> bool:
        return self.stall is not None and self.stall.presumed > UNKNOWN

    def copy(self) -> "Partition":
        """To go back to, for as long as there is no review."""
        return replace(self, clock=replace(self.clock))

    def count(self, times: NDArray[np.int64], reached: NDArray[np.int64], floor: int, scale: Scale) -> NDArray[np.intp]:
        """Take what the clock made of these times, and give the rows that moved it. Below `floor` no move counts."""
        grains = reached // scale.grain
        moves = np.flatnonzero((grains[1:] > grains[:-1]) & (reached[1:] >= floor))
        self.seen, self.latest = self.seen + len(times), np.concatenate([self.latest, times[-EVIDENCE:]])[-EVIDENCE:]
        self.stalled += len(times)
        if len(moves):
            panes = reached // scale.hop
            self.panes += int(np.count_nonzero((panes[1:] > panes[:-1])[moves]))
            self.stalled, self.stall = len(times) - 1 - int(moves[-1]), None
        return moves

    def presume(self, scale: Scale, partitions: int) -> None:
        """Past a few hops' worth of records, the time that a stall is taken to have lasted doubles with each more.

        So a short stall costs the other partitions a delay and this one no record, and a long one holds nobody up.
        """
        assert self.stall is not None
        known = self.panes > _PATIENCE_HOPS
        usual = max((self.seen - self.stalled) / self.panes if known else scale.worth / partitions, 1)
        hops = (self.stalled - self.stall.excused) / (usual * max(scale.tied / scale.worth, 1))
        hops -= scale.lateness / scale.hop
        if hops >= _PATIENCE_HOPS and self.stall.since > UNKNOWN:
            self.stall.presumed = min(self.stall.since + int(scale.hop * 2 ** min(hops - 1, 62)), -UNKNOWN)

    def set(self, time: int) -> None:
        """The records of the stall are left out of its pace."""
        self.clock.set(time)
        self.seen, self.stalled, self.stall, self.outvoted = self.seen - self.stalled, 0, None, False

    def state(self) -> State:
        """But for the clock."""
        counts, stall = [self.seen, self.panes, self.stalled, self.heard_at], self.stall and self.stall.state()
        return {"counts": counts, "latest": self.latest, "stall": stall, "outvoted": self.outvoted}

    @classmethod
    def from_state(cls, clock: Clock, state: Mapping[str, Any]) -> "Partition":
        (seen, panes, stalled, heard_at), stall = state["counts"], state["stall"] and Stall.from_state(state["stall"])
        return cls(clock, seen, panes, stalled, state["latest"], stall, state["outvoted"], heard_at)
