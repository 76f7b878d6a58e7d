"""The answers that stand, those that wait for their point of the stream, and what they silence at each tick."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from streamdrift.core.answers import Answer, Point
from streamdrift.core.holidays import NONE, holiday_after
from streamdrift.core.ports import State
from streamdrift.core.spans import Span, to_datetime, to_micros
from streamdrift.monitor.answers.reading import OPTION, Request
from streamdrift.panes.clocks import UNKNOWN

# Bounds on the state. Delivery may repeat an answer, so ids are remembered for long.
_MOST_MARKS, _MOST_ENDED, _MOST_IDS = 100, 100, 10_000


class Stretch(NamedTuple):
    """A part of the stream: from `row` to below `end_row`, and from `time` to below `end_time`, in microseconds."""

    row: int
    end_row: int
    time: int
    end_time: int

    def bounds(self, like: Point | None) -> tuple[int, int]:
        return (self.row, self.end_row) if isinstance(like, int) else (self.time, self.end_time)


class Hush(NamedTuple):
    """The `mutes` that hold, and the answer by which the stream is in an `expected` period."""

    mutes: tuple[Answer, ...] = ()
    expected: Answer | None = None


def number(point: Point | None) -> int:
    return to_micros(point) if isinstance(point, datetime) else UNKNOWN if point is None else point


class Book:
    """`periods` are the mutes and expected periods, in the order in which they were given.

    Some that have ended are among them, since a wrong clock may be turned back.
    """

    def __init__(self, timezone: str, holidays: str | None) -> None:
        self._timezone = timezone
        self._configured = [Answer(OPTION, "expect", holidays=holidays)] if holidays and holidays != NONE else []
        self.periods: list[Answer] = []
        self.marks: list[Answer] = []
        self.waiting: list[Request] = []
        self._ids: dict[str, None] = {}

    def __bool__(self) -> bool:
        """Whether anything depends on how far the stream has come."""
        return bool(self._configured or self.periods or self.waiting)

    @property
    def taken(self) -> int:
        return len(self._ids)

    def knows_like(self, start: str) -> bool:
        return any(each.startswith(start) for each in self._ids)

    def knows(self, key: str) -> bool:
        return key in self._ids or any(key == each.answer.id for each in self.waiting)

    def note(self, key: str) -> None:
        self._ids[key] = None
        if len(self._ids) > _MOST_IDS:
            del self._ids[next(iter(self._ids))]

    def add(self, answer: Answer, now: Stretch) -> None:
        if answer.action == "mark":
            self.marks = [*self.marks, answer][-_MOST_MARKS:]
            return
        stale = [each for each in self.periods if not each.holidays and _is_over(each, now)][:-_MOST_ENDED]
        self.periods = [*(each for each in self.periods if each not in stale), answer]

    def remove(self, key: str) -> None:
        self.periods, self.marks = ([each for each in own if each.id != key] for own in (self.periods, self.marks))
        self.waiting = [each for each in self.waiting if each.answer.id != key]

    def lasting(self, now: Stretch) -> list[Answer]:
        """The periods that are not over. Holidays have the dates of the current one, or of the next."""
        dated = (self._dated(each, now.time) for each in (*self._configured, *self.periods))
        return [each for each in dated if each.holidays or not _is_over(each, now)]

    def _dated(self, period: Answer, time: int) -> Answer:
        if period.holidays and time != UNKNOWN and (found := holiday_after(period.holidays, self._timezone, time)):
            return replace(period, since=to_datetime(found[0]), until=to_datetime(found[1]))
        return period

    def hush(self, stretch: Stretch) -> Hush:
        """By the periods that hold any part of it."""
        holding = [
            each for each in self.lasting(stretch) if each.until and number(each.since) < stretch.bounds(each.until)[1]
        ]
        expected = next((each for each in holding if each.action == "expect"), None)
        return Hush(tuple(each for each in holding if each.action == "mute"), expected)

    def state(self) -> State:
        waiting = [[each.to_dict(), length and [length.size, length.timed]] for each, length, _ in self.waiting]
        periods, marks = ([each.to_dict() for each in own] for own in (self.periods, self.marks))
        return {"periods": periods, "marks": marks, "waiting": waiting, "ids": list(self._ids)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.periods, self.marks = (list(map(Answer.from_dict, state[name])) for name in ("periods", "marks"))
        self.waiting = [Request(Answer.from_dict(each), span and Span(*span), True) for each, span in state["waiting"]]
        self._ids = dict.fromkeys(state["ids"])


def _is_over(period: Answer, now: Stretch) -> bool:
    return number(period.until) <= now.bounds(period.until)[0]
