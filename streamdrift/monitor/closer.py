"""Closing ticks and panes in order of time, for the breaker and the decider to look at."""

from collections import defaultdict

from streamdrift.core.results import Event
from streamdrift.monitor.breaker import Breaker
from streamdrift.monitor.decider import Decider
from streamdrift.panes.panes import Panes

# Bounds the batches that are held before they are merged.
_MOST_PARTS = 32


class Closer:
    """`parts` are the summaries of the panes that are still open."""

    def __init__(self, nothing: Panes, breaker: Breaker, decider: Decider) -> None:
        self.parts, self._breaker, self._decider = [nothing], breaker, decider

    def merged(self) -> Panes:
        self.parts = [Panes.merge(self.parts)]
        return self.parts[0]

    def close(self, pane: int, end: int) -> list[Event]:
        """The ticks below `end`, and their panes below `pane`. At a pane's end the incident's events come first."""
        breaker, decider = self._breaker, self._decider
        row, ends = decider.now.row, self._take(min(pane, end // breaker.per_pane))
        breaks, events = defaultdict(list), []
        for tick, event in breaker.close(end, row, ends):
            breaks[tick].append(event)
        for tick in sorted(breaks):
            own, place = divmod(tick, breaker.per_pane)
            if own in ends and place == breaker.per_pane - 1:
                events += decider.look(own + 1, breaks[tick])
            else:
                events += decider.look(own) + decider.heed_breaks(breaks[tick])
        return events + decider.look()

    def close_panes(self) -> list[Event]:
        """All of them, for drift alone."""
        self._take(2**63 - 1)
        return self._decider.look()

    def _take(self, complete_below: int) -> dict[int, int]:
        """The number of records at the end of each. The decider is then to look at them."""
        due = any(len(part) and part.index[0] < complete_below for part in self.parts)
        if due or len(self.parts) > _MOST_PARTS:
            self.merged()
        if not due:
            return {}
        complete, self.parts[0] = self.parts[0].split(complete_below)
        return self._decider.take(complete)
