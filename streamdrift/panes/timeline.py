"""Event time across partitions: which records are late, and which panes are complete."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.spans import DAY
from streamdrift.panes.panes import bounds_of

# A tardy record is in time for its pane, but its tick has closed.
ON_TIME, LATE, FUTURE, TARDY = 0, 1, 2, 3

_UNKNOWN = -(2**62)
# A record this far ahead of its partition has a wrong date, unless so many in a row agree that the log did jump.
_LEAP = 366 * DAY
_LEAP_RECORDS = 200
# A smaller jump is either the end of a silence or a producer with a wrong clock. Its records are kept, but it moves the
# watermark only once they have gone on for a while with no earlier record between them.
_JUMP_HOPS, _SETTLING_HOPS = 8, 2
# A run this long would seldom be free of late records, so it overlooks those that come singly.
_LONG_RUN = 64
_RUN_STEP = 512


@dataclass
class _Partition:
    reached: int = _UNKNOWN
    recent: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    # The run of records that are far ahead of `reached`: their number, and the time of the first.
    ahead: int = 0
    ahead_from: int = 0


class Timeline:
    """A partition has reached a time once `agree` of its records in a row were at or past it, so a few records from a
    wrong clock move nothing. Its watermark is that time less `lateness`, and a pane is complete when every watermark
    has passed its end. A record is judged by its own partition's watermark, so the verdict does not depend on how the
    partitions are interleaved or cut into batches.
    """

    def __init__(self, hop: int, lateness: int, agree: int, tick: int | None = None) -> None:
        self._hop, self._lateness, self._agree, self._tick = hop, lateness, agree, tick or hop
        self._jump = min(_JUMP_HOPS * hop, -_UNKNOWN)
        self._leap = max(_LEAP, self._jump)
        self._partitions: dict[int, _Partition] = {}
        self.complete_below = self.ticks_complete_below = _UNKNOWN

    def expect(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._partitions.setdefault(int(partition), _Partition())

    def admit(self, partitions: NDArray[np.int32], times: NDArray[np.int64]) -> NDArray[np.int8]:
        """ON_TIME, LATE, FUTURE or TARDY for each record."""
        present = partitions_in(partitions)
        self.expect(present)
        verdicts = np.zeros(len(times), np.int8)
        for partition in present:
            rows = slice(None) if len(present) == 1 else np.flatnonzero(partitions == partition)
            verdicts[rows] = self._judge(self._partitions[partition], times[rows])
        slowest = min(partition.reached for partition in self._partitions.values())
        if slowest > _UNKNOWN:
            self.advance(slowest - self._lateness)
        return verdicts

    def follow(self, partition: int, times: NDArray[np.int64]) -> None:
        """Move a partition's watermark by records that were counted elsewhere. It completes no pane."""
        self.expect([partition])
        self._judge(self._partitions[partition], times)

    def advance(self, time: int, *, panes: bool = True) -> None:
        self.ticks_complete_below = max(self.ticks_complete_below, time // self._tick)
        if panes:
            self.complete_below = max(self.complete_below, time // self._hop)

    def watermarks(self) -> dict[int, int | None]:
        return {
            number: None if partition.reached == _UNKNOWN else partition.reached - self._lateness
            for number, partition in self._partitions.items()
        }

    def _judge(self, partition: _Partition, times: NDArray[np.int64]) -> NDArray[np.int8]:
        joined = np.concatenate([partition.recent, times])
        earlier, steady = len(partition.recent), self._steady(partition, joined)
        partition.recent = joined[max(0, len(joined) - self._agree + 1) :].copy()
        if steady:
            last = int(_agreed(joined[-self._agree :], self._agree, self._leap)[-1])
            partition.reached, partition.ahead = max(partition.reached, last), 0
            return np.zeros(len(times), np.int8)
        agreed = _agreed(joined, self._agree, self._leap)[earlier:]
        before = np.empty(len(times), np.int64)
        done, reach = 0, len(times)
        while done < len(times):
            part = slice(done, done + reach)
            reached = np.maximum.accumulate(np.concatenate([[partition.reached], agreed[part]]))
            leaps = np.flatnonzero((times[part] - reached[:-1] > self._jump) & (reached[:-1] > _UNKNOWN))
            # Looking only a little way on after a leap keeps the cost linear when there are many.
            reach = 64 if len(leaps) else 2 * reach
            if not len(leaps) or leaps[0]:
                steps = int(leaps[0]) if len(leaps) else len(reached) - 1
                before[done : done + steps], partition.reached = reached[:steps], int(reached[steps])
                partition.ahead = 0
            else:
                old = partition.reached
                steps = self._follow_jump(partition, times[done:], agreed[done:])
                before[done : done + steps] = old
            done += steps
        verdicts = np.zeros(len(times), np.int8)
        behind = np.flatnonzero(
            (times < before - self._lateness) | (times < max(self.ticks_complete_below * self._tick, _UNKNOWN))
        )
        if len(behind):
            oldest_tick = np.maximum((before[behind] - self._lateness) // self._tick, self.ticks_complete_below)
            verdicts[behind[times[behind] // self._tick < oldest_tick]] = TARDY
            oldest_open = np.maximum((before[behind] - self._lateness) // self._hop, self.complete_below)
            verdicts[behind[times[behind] // self._hop < oldest_open]] = LATE
        verdicts[(times - before > self._leap) & (before > _UNKNOWN)] = FUTURE
        return verdicts

    def _steady(self, partition: _Partition, joined: NDArray[np.int64]) -> bool:
        """Whether the times after the recent ones go on in order, with none late and no jump, as most do."""
        agree = self._agree
        if len(partition.recent) != agree - 1 or len(joined) < 2 * agree or partition.reached == _UNKNOWN:
            return False
        first, oldest = int(joined[agree - 1]), max(partition.reached, self.ticks_complete_below * self._tick)
        if not oldest <= first <= partition.reached + self._jump or (joined[1:] < joined[:-1]).any():
            return False
        return bool((joined[agree:] - joined[:-agree]).max() <= self._jump)

    def _follow_jump(self, partition: _Partition, times: NDArray[np.int64], agreed: NDArray[np.int64]) -> int:
        """Take some of the run of records far ahead with which `times` begins, and return how many."""
        gaps = times[:_RUN_STEP] - partition.reached
        run = len(gaps) if (far := gaps > self._jump).all() else int(far.argmin())
        if not partition.ahead:
            partition.ahead_from = int(times[0])
        many = partition.ahead + np.arange(1, run + 1) >= _LEAP_RECORDS
        lasting = np.abs(times[:run] - partition.ahead_from) >= _SETTLING_HOPS * self._hop
        settled = np.where(gaps[:run] > self._leap, many, lasting)
        if not settled.any():
            partition.ahead += run
            return run
        last = int(settled.argmax())
        partition.reached, partition.ahead = max(partition.reached, int(agreed[last])), 0
        return last + 1

    def state(self) -> State:
        partitions = [
            [n, each.reached, each.recent, each.ahead, each.ahead_from] for n, each in self._partitions.items()
        ]
        ticks_until = self.ticks_complete_below * self._tick if self.ticks_complete_below > _UNKNOWN else None
        return {"complete_below": self.complete_below, "ticks_until": ticks_until, "partitions": partitions}

    def restore(self, state: Mapping[str, Any], hop: int) -> None:
        """`hop` is that of the timeline that gave the state."""
        if state["complete_below"] > _UNKNOWN:
            self.advance(state["complete_below"] * hop)
        if state["ticks_until"] is not None:
            self.advance(state["ticks_until"], panes=False)
        self._partitions = {number: _Partition(*fields) for number, *fields in state["partitions"]}


def partitions_in(partitions: NDArray[np.int32]) -> list[int]:
    """Ascending. Records come in runs of one partition, and only the first of each is looked at."""
    return sorted(set(partitions[bounds_of(partitions)[:-1]].tolist())) if len(partitions) else []


def _agreed(times: NDArray[np.int64], length: int, leap: int) -> NDArray[np.int64]:
    """The earliest of each time and those just before it, unknown until there are `length` of them."""
    agreed = np.full(len(times), _UNKNOWN)
    if (runs := len(times) - length + 1) < 1:
        return agreed
    if length >= _LONG_RUN:
        earliest = _rolling_minimum(_median(times[:-2], times[1:-1], times[2:]), length - 2)
    else:
        earliest = _rolling_minimum(times, length)
    if times.max() - times.min() > leap:
        # A stray date such as 1970 is no place to start from, since it would put every sound record in the future.
        usual = _median(times[:runs], times[length // 2 :][:runs], times[length - 1 :])
        earliest = np.where(usual - earliest > leap, _UNKNOWN, earliest)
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
