"""Telling a live stream's silence, which is a loss of volume, from records that are merely on their way."""

from collections.abc import Collection, Mapping
from typing import Any

from streamdrift.core.ports import Health, State
from streamdrift.core.results import Event
from streamdrift.core.spans import DAY, HOUR, SECOND, to_datetime
from streamdrift.monitor import Monitor


class Silence:
    """Times are microseconds on the wall clock, which nothing else holds against event time.

    A time is taken to be silent once its records are overdue by twice the longest that any took to arrive today or
    yesterday. So a stream that is delivered in bulk is waited for, and one that replays old records never falls silent.
    """

    def __init__(self, patience_seconds: float) -> None:
        self._patience = int(patience_seconds * SECOND)
        # When records first and last came, how late the last were, and the longest delay by day once caught up.
        self._heard: tuple[int, int, int] | None = None
        self._delays: dict[int, int] = {}
        self._caught_up = False

    def source_down(self, monitor: Monitor, now: int) -> None:
        """Producers may lose what they cannot send, and take a while to notice both the outage and its end."""
        self._caught_up = False
        monitor.breaker.excuse(now - self._patience, now + self._patience)

    def check(self, monitor: Monitor, health: Health, idle: Collection[int], heard: bool, now: int) -> list[Event]:
        """Call it after each read, which gave records if it was `heard`."""
        if not monitor.reference.hop.timed:
            return []
        if heard and monitor.earliest is not None:
            delay, day = max(now - monitor.earliest, 0), now // DAY
            self._heard = self._heard[0] if self._heard else now, now, delay
            if self._caught_up:
                self._delays = {each: longest for each, longest in self._delays.items() if each >= day - 1}
                self._delays[day] = max(self._delays.get(day, 0), delay)
        self._caught_up |= all(lag == 0 for lag in health.lag.values())
        if not health.up:
            self.source_down(monitor, now)
        if not self._heard or not idle or set(idle) != set(health.lag):
            return []
        first, last, delay = self._heard
        # One delivery does not show how long the next will take.
        if last - first < min(2 * monitor.breaker.tick.size, HOUR):
            return []
        overdue = 2 * max([delay, *self._delays.values()]) + monitor.reference.lateness + self._patience
        # Old records are as late as they are old, and twice that reaches back before any time that can be written.
        return monitor.advance(to_datetime(max(now - overdue, 0)), panes=False) if overdue < now else []

    def state(self) -> State:
        return {"heard": self._heard, "delays": list(self._delays.items())}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._heard, self._delays = state["heard"] and tuple(state["heard"]), dict(state["delays"])
