"""Where the rows and times that answers speak of lie among the ticks of a stream."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np

from streamdrift.core.answers import Answer, Point
from streamdrift.core.spans import DAY, to_datetime, to_micros
from streamdrift.incidents.ledger import Place
from streamdrift.monitor.answers.book import Stretch, number
from streamdrift.monitor.breaker import Breaker
from streamdrift.monitor.decider import LAST_TIME, Decider
from streamdrift.panes.clocks import UNKNOWN
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.panes.timeline import Timeline
from streamdrift.reference.reference import Reference


class Ruler(Protocol):
    """The ticks below `tick` have closed. Answers take effect between two ticks, where batches have no say."""

    tick: int

    def begin(self, end: int, waiting: Sequence[Answer]) -> None:
        """The ticks below `end` are about to close."""

    def place(self) -> Place:
        """The start of `tick`."""

    def here(self) -> Stretch:
        """As much as is known of `tick` before it closes."""

    def step(self, end: int, periods: Iterable[Answer], waiting: Sequence[Answer]) -> tuple[int, Stretch]:
        """The tick, at most `end`, up to which no period begins or ends and no answer is due, and what lies before."""

    def is_due(self, answer: Answer) -> bool: ...

    def present(self, answer: Answer, timed: bool) -> Point:
        """What "now" means in an answer, as a time or else as a row."""

    def past(self, period: Answer) -> tuple[int, int] | None:
        """The first and the end of the closed ticks that a period touches."""


class ByTime:
    def __init__(self, reference: Reference, timeline: Timeline, breaker: Breaker, decider: Decider) -> None:
        self._reference, self._timeline, self._breaker, self._decider = reference, timeline, breaker, decider
        self._size, self.tick = breaker.tick.size, UNKNOWN

    def begin(self, end: int, waiting: Sequence[Answer]) -> None:
        if self.tick == UNKNOWN:
            self.tick = min([end, *self._breaker.first_open(), *map(self._tick_of, waiting)])

    def _tick_of(self, answer: Answer) -> int:
        return to_micros(answer.time) // self._size if answer.time else UNKNOWN

    def place(self) -> Place:
        time = None if self.tick == UNKNOWN else to_datetime(min(self.tick * self._size, LAST_TIME))
        return Place(
            self.tick // self._breaker.per_pane, self._breaker.row_before(self.tick, self._decider.now.row), time
        )

    def here(self) -> Stretch:
        # Before its first record, the stream is in no period.
        start = UNKNOWN if self.tick == UNKNOWN else self.tick * self._size
        return Stretch(self._decider.now.row, self._decider.now.row + 1, start, start + self._size * (start != UNKNOWN))

    def step(self, end: int, periods: Iterable[Answer], waiting: Sequence[Answer]) -> tuple[int, Stretch]:
        edges = [edge for each in periods for edge in self._ticks(each)] + list(map(self._tick_of, waiting))
        return min([end, *(edge for edge in edges if edge > self.tick)]), self.here()

    def _ticks(self, period: Answer) -> tuple[int, int]:
        return number(period.since) // self._size, -(-number(period.until) // self._size)

    def is_due(self, answer: Answer) -> bool:
        return self._tick_of(answer) <= self.tick

    def present(self, answer: Answer, timed: bool) -> Point:
        marks = [each + self._reference.lateness for each in self._timeline.watermarks().values() if each is not None]
        return _present(answer, max([*marks, self.here().time]), self._reference)

    def past(self, period: Answer) -> tuple[int, int] | None:
        first, end = self._ticks(period)
        # Before the first record, that is the reference's own past.
        end = end if self.tick == UNKNOWN else min(end, self.tick)
        return (first, end) if first < end else None


class ByCount:
    """A tick is a pane, whose times are known only once it is full. `opened` gives the panes that have not closed."""

    def __init__(self, reference: Reference, closed: Closed, decider: Decider, opened: Callable[[], Panes]) -> None:
        self._reference, self._closed, self._decider, self._opened = reference, closed, decider, opened
        self.tick = 0

    def begin(self, end: int, waiting: Sequence[Answer]) -> None:
        """It counts from zero."""

    def place(self) -> Place:
        return self._decider.now._replace(pane=self.tick)

    def here(self) -> Stretch:
        _, row, time = self._decider.now
        start = to_micros(time) if time else UNKNOWN
        return Stretch(row, row + 1, start, start + (time is not None))

    def step(self, end: int, periods: Iterable[Answer], waiting: Sequence[Answer]) -> tuple[int, Stretch]:
        panes, here = self._opened(), self.here()
        if not len(panes) or panes.index[0] >= end:
            return end, here
        latest = int(panes.latest[0])
        start = latest if here.time == UNKNOWN else min(here.time, latest)
        return int(panes.index[0]) + 1, Stretch(here.row, here.row + int(panes.rows[0]), start, latest + 1)

    def is_due(self, answer: Answer) -> bool:
        """Replicas count their own rows, but share the times."""
        _, row, time = self._decider.now
        if answer.time is None or time is None:
            return answer.time is None and row >= answer.row
        return time > answer.time or (row >= answer.row and time == answer.time)

    def present(self, answer: Answer, timed: bool) -> Point:
        panes = self._opened()
        if not timed:
            return answer.row or self._decider.now.row + int(panes.rows.sum())
        return _present(answer, max([*panes.latest.tolist(), self.here().time]), self._reference)

    def past(self, period: Answer) -> tuple[int, int] | None:
        panes, ends = self._closed.panes, self._closed.ends
        if isinstance(period.until, int):
            starts = ends - panes.rows
        else:
            starts, ends = np.concatenate([panes.latest[:1], panes.latest])[:-1], panes.latest + 1
        touched = panes.index[(starts < number(period.until)) & (ends > number(period.since))].tolist()
        return (touched[0], touched[-1] + 1) if touched else None


def _present(answer: Answer, reached: int, reference: Reference) -> Point:
    """The time at which it was given, unless the stream has `reached` a later one or is over a day behind it."""
    if answer.time:
        return answer.time
    if answer.given and (reached == UNKNOWN or 0 <= to_micros(answer.given) - reached <= DAY):
        return answer.given.replace(microsecond=0)
    assert reference.extent is not None
    return to_datetime(min(reference.extent[1] if reached == UNKNOWN else reached, LAST_TIME))
