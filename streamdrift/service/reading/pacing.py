"""Keeping a source's partitions abreast in event time, and going on without those that have nothing to say."""

import math
import time
from collections.abc import Collection

from streamdrift.core.ports import Health, Source
from streamdrift.core.results import Event
from streamdrift.core.spans import MINUTE
from streamdrift.monitor import Monitor

# How many panes a partition may run ahead of one with a backlog. The monitor holds each of them open.
_LEAD_PANES = 32
_CLOCK_SKEW = 5 * MINUTE


class Idleness:
    """A partition is idle when it is read to its end, as it was `after_seconds` ago, and gave nothing usable between.

    It may well have had messages in that time: another model's, or ones that were set aside.
    """

    def __init__(self, after_seconds: float) -> None:
        self.after_seconds = after_seconds
        self._quiet_since: dict[int, float] = {}

    def idle(self, heard: Collection[int], health: Health, now: float) -> set[int]:
        drained = {partition for partition, lag in health.lag.items() if lag == 0}
        since = dict.fromkeys(drained, now) | self._quiet_since if health.up else {}
        self._quiet_since = {partition: moment for partition, moment in since.items() if partition not in heard}
        return {each for each in drained if now - self._quiet_since.get(each, math.inf) >= self.after_seconds}


def keep_abreast(monitor: Monitor, source: Source, health: Health, idle: Collection[int]) -> list[Event]:
    """Call it after each batch, with the source's health as it was just after it gave that batch."""
    hop = monitor.reference.hop
    if not health.lag or not hop.timed:
        return []
    if len(health.lag) == 1:
        return monitor.keep_pace(health.lag, ())
    known = {n: mark for n, mark in monitor.watermarks().items() if mark is not None and n in health.lag}
    # A backlog that has shown no time yet, such as one of another model's records, may be the oldest of all.
    slowest = min((known.get(partition, -math.inf) for partition, lag in health.lag.items() if lag), default=math.inf)
    limit = slowest + _LEAD_PANES * hop.size
    source.hold([partition for partition, mark in known.items() if mark > limit])
    # A producer whose clock is ahead must not drag the windows along while the others happen to be silent.
    ahead = {partition for partition, mark in known.items() if mark > time.time_ns() // 1000 + _CLOCK_SKEW}
    return monitor.keep_pace(health.lag, idle, ahead if 2 * len(ahead) <= len(known) else ())
