"""The time that one partition has reached, from the times of its records."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.spans import DAY, MINUTE, SECOND

UNKNOWN = -(2**62)
# A record this far ahead of its partition has a wrong date, unless so many in a row agree that the log did jump.
_LEAP = 366 * DAY
LEAP_RECORDS = 200
# A smaller jump is either the end of a silence or a producer with a wrong clock, and its records are kept. Either kind
# moves the watermark only once its times have gone on for a while with no earlier record between them.
_JUMP_HOPS, _SETTLING_HOPS = 8, 2
# A run this long would seldom be free of late records, so it overlooks those that come singly.
_LONG_RUN = 64
_RUN_STEP = 512
# Time has not moved until it has moved by so much, which leaves an honest burst 100,000 records a second.
_GRAIN = SECOND // 100


@dataclass(frozen=True)
class Scale:
    """What is usual on a stream. Times are in microseconds.

    A partition has reached a time once `agree` of its records in a row were at or past it. A hop holds `worth`
    records, and up to `tied` share one time. `anchor` is a time that is known to be sane: the reference's end.
    """

    hop: int
    lateness: int
    agree: int
    worth: float
    tied: float = 0
    anchor: int | None = None

    @cached_property
    def jump(self) -> int:
        return min(_JUMP_HOPS * self.hop, -UNKNOWN)

    @cached_property
    def leap(self) -> int:
        return max(_LEAP, self.jump)

    @property
    def settling(self) -> int:
        return _SETTLING_HOPS * self.hop

    @property
    def fullest(self) -> float:
        """The records that a hop holds, or that share one time if those are more."""
        return max(self.worth, self.tied)

    @property
    def grain(self) -> int:
        return min(self.hop, _GRAIN)

    @property
    def jitter(self) -> int:
        """Times that stay within so much of each other may be those of a frozen clock."""
        return min(self.hop, MINUTE)

    def leaps(self, times: NDArray[np.int64], since: NDArray[np.int64] | int) -> NDArray[np.bool_]:
        """Which times are implausibly far ahead. A way back from 1970 towards the anchor is not."""
        far: NDArray[np.bool_] = (times - since > self.leap) & (since > UNKNOWN)
        if self.anchor is not None and far.any():
            far &= np.abs(times - self.anchor) > np.abs(since - self.anchor)
        return far


@dataclass
class Clock:
    """A few records from a wrong clock move nothing. Its arrays are replaced and never changed, so a copy is cheap."""

    reached: int = UNKNOWN
    recent: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    # The run of records that are far ahead of `reached`: their number, and the time of the first.
    ahead: int = 0
    ahead_from: int = 0

    def read(self, times: NDArray[np.int64], scale: Scale) -> tuple[NDArray[np.int64], bool]:
        """The time reached before the first of these records and after each, and whether they simply went on."""
        joined = np.concatenate([self.recent, times])
        earlier, steady = len(self.recent), self._steady(joined, scale)
        self.recent = joined[max(0, len(joined) - scale.agree + 1) :].copy()
        reached = np.empty(len(times) + 1, np.int64)
        reached[0] = self.reached
        if steady:
            np.maximum(joined[scale.agree >= _LONG_RUN :][: len(times)], self.reached, out=reached[1:])
            self.reached, self.ahead = int(reached[-1]), 0
            return reached, True
        agreed = _agreed(joined, scale.agree, scale.leap)[earlier:]
        done, reach = 0, len(times)
        while done < len(times):
            part = slice(done, done + reach)
            running = np.maximum.accumulate(np.concatenate([[self.reached], agreed[part]]))
            jumps = np.flatnonzero((times[part] - running[:-1] > scale.jump) & (running[:-1] > UNKNOWN))
            # Looking only a little way on after a jump keeps the cost linear when there are many.
            reach = 64 if len(jumps) else 2 * reach
            if not len(jumps) or jumps[0]:
                steps = int(jumps[0]) if len(jumps) else len(running) - 1
                reached[done : done + steps], self.reached, self.ahead = running[:steps], int(running[steps]), 0
            else:
                old = self.reached
                steps = self._follow_jump(times[done:], agreed[done:], scale)
                reached[done : done + steps] = old
            done += steps
        reached[-1] = self.reached
        return reached, False

    def set(self, time: int) -> None:
        """Earlier or later, whatever the last records said."""
        self.reached, self.recent, self.ahead = time, self.recent[:0], 0

    def _steady(self, joined: NDArray[np.int64], scale: Scale) -> bool:
        """Whether the times after the recent ones go on in order, with none late and no jump, as most do."""
        agree = scale.agree
        if len(self.recent) != agree - 1 or len(joined) < 2 * agree or self.reached == UNKNOWN:
            return False
        if not self.reached <= joined[agree - 1] <= self.reached + scale.jump or (joined[1:] < joined[:-1]).any():
            return False
        return bool((joined[agree:] - joined[:-agree]).max() <= scale.jump)

    def _follow_jump(self, times: NDArray[np.int64], agreed: NDArray[np.int64], scale: Scale) -> int:
        """Take some of the run of records far ahead with which `times` begins, and return how many."""
        far = times[:_RUN_STEP] - self.reached > scale.jump
        run = len(far) if far.all() else int(far.argmin())
        if not self.ahead:
            self.ahead_from = int(times[0])
        many = self.ahead + np.arange(1, run + 1) >= LEAP_RECORDS
        lasting = np.abs(times[:run] - self.ahead_from) >= scale.settling
        settled = lasting & (many | ~scale.leaps(times[:run], self.reached))
        if not settled.any():
            self.ahead += run
            return run
        last = int(settled.argmax())
        self.reached, self.ahead = max(self.reached, int(agreed[last])), 0
        return last + 1

    def state(self) -> list[Any]:
        return [self.reached, self.recent, self.ahead, self.ahead_from]


def _agreed(times: NDArray[np.int64], length: int, leap: int) -> NDArray[np.int64]:
    """The earliest of each time and those just before it, unknown until there are `length` of them."""
    agreed = np.full(len(times), UNKNOWN)
    if (runs := len(times) - length + 1) < 1:
        return agreed
    if length >= _LONG_RUN:
        earliest = _rolling_minimum(_median(times[:-2], times[1:-1], times[2:]), length - 2)
    else:
        earliest = _rolling_minimum(times, length)
    if times.max() - times.min() > leap:
        # A stray date such as 1970 is no place to start from, since it would put every sound record in the future.
        usual = _median(times[:runs], times[length // 2 :][:runs], times[length - 1 :])
        earliest = np.where(usual - earliest > leap, UNKNOWN, earliest)
    agreed[length - 1 :] = earliest
    return agreed


def _median(first: NDArray[np.int64], second: NDArray[np.int64], third: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))


def _rolling_minimum(times: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """The minimum of every run of `length` times."""
    lowest, covered = times, 1
    if (times[1:] < times[:-1]).any():
        while covered < length:
            step = min(covered, length - covered)
            lowest, covered = np.minimum(lowest[:-step], lowest[step:]), covered + step
    return lowest[: len(times) - length + 1]
