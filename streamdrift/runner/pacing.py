"""Keeping a source's partitions abreast in event time, and going on without those that have nothing to say."""

import numpy as np

from streamdrift.monitor import Monitor
from streamdrift.ports import Batch, Health, Source
from streamdrift.results import Event
from streamdrift.spans import to_datetime

# How many panes a partition may run ahead of one with a backlog. The monitor holds each of them open.
_LEAD_PANES = 32


class Idleness:
    """A partition is idle once it is read to its end, and has stayed so for `after_seconds` with the source up."""

    def __init__(self, after_seconds: float) -> None:
        self._after_seconds = after_seconds
        self._quiet_since: dict[int, float] = {}

    def idle(self, batch: Batch, health: Health, now: float) -> set[int]:
        heard = set(np.unique(batch.partitions).tolist()) if self._after_seconds else set()
        self._quiet_since = {
            partition: self._quiet_since.get(partition, now)
            for partition, lag in health.lag.items()
            if health.up and lag == 0 and partition not in heard
        }
        return {partition for partition, since in self._quiet_since.items() if now - since >= self._after_seconds}


def feed(monitor: Monitor, source: Source, batch: Batch, health: Health, idle: set[int]) -> list[Event]:
    """Hand one batch to the monitor. `health` is the source's just after it gave the batch."""
    monitor.expect(health.lag)
    events = monitor.update(batch) if len(batch) or batch.rejected or batch.notices else []
    hop = monitor.reference.hop
    if len(health.lag) < 2 or not hop.timed:
        return events
    watermarks = monitor.watermarks()
    known = {partition: mark for partition, mark in watermarks.items() if mark is not None}
    if behind := [mark for partition, mark in known.items() if health.lag.get(partition)]:
        source.hold([partition for partition, mark in known.items() if mark > min(behind) + _LEAD_PANES * hop.size])
    else:
        source.hold(())
    active = set(health.lag) - idle
    if idle and known and active <= set(known):
        # Never past a partition that still speaks, and never by the wall clock: silence is not evidence.
        reached = min((known[partition] for partition in active), default=max(known.values()))
        events += monitor.advance(to_datetime(reached))
    return events
