"""The answers that a monitor has taken, kept in bounded memory, and their places on its timeline."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from streamdrift.core.answers import Answer, Point
from streamdrift.core.results import Event
from streamdrift.core.spans import to_micros
from streamdrift.diagnosis.looks import Look
from streamdrift.report.track import Step

_KEPT = 200


class AnswerLog:
    """`answers` are the latest, oldest first. `total` also counts those that had to make room.

    `expected` has the first and the last row of the latest expected periods, which holidays have only as they come.
    """

    def __init__(self) -> None:
        self.answers: tuple[Answer, ...] = ()
        self.total = 0
        self.expected: tuple[tuple[int, int], ...] = ()

    def look(self, look: Look) -> None:
        if look.expected:
            earlier, first = self.expected[1 - _KEPT :], look.row - look.rows + 1
            if earlier and earlier[-1][1] + 1 == first:
                earlier, first = self.expected[:-1], earlier[-1][0]
            self.expected = (*earlier, (first, look.row))

    def add(self, answer: Answer) -> None:
        self.answers, self.total = (*self.answers[1 - _KEPT :], answer), self.total + 1

    def behind(self, event: Event) -> Answer | None:
        """The answer that closed a break or an incident."""
        return next((each for each in self.answers if each.id == event.details.get("answer")), None)

    def marks(self) -> list[Answer]:
        undos = undone(self.answers)
        return [each for each in self.answers if each.action == "mark" and each.id not in undos]

    def with_standing(self, standing: Sequence[Answer]) -> list[Answer]:
        """One that still stands may be older than all that are kept."""
        kept = {each.id for each in self.answers}
        return [*(each for each in standing if each.id not in kept), *self.answers]

    def state(self) -> dict[str, Any]:
        answers, expected = [each.to_dict() for each in self.answers], list(map(list, self.expected))
        return {"answers": answers, "total": self.total, "expected": expected}

    def restore(self, state: Mapping[str, Any], private: Collection[str]) -> None:
        """A column may have become private since an answer named one of its values."""
        self.answers = tuple(_without(private, Answer.from_dict(each)) for each in state["answers"])
        self.total, self.expected = state["total"], tuple((first, last) for first, last in state["expected"])


def _without(private: Collection[str], answer: Answer) -> Answer:
    segment = answer.segment and {key: "(private)" if key in private else own for key, own in answer.segment.items()}
    return replace(answer, segment=segment)


class Placed(NamedTuple):
    """An answer from `start` to `end` of a timeline that is one unit wide a step. A mark has no length."""

    answer: Answer
    start: float
    end: float


def undone(answers: Sequence[Answer]) -> dict[str | None, Answer]:
    """Each undo, by the id of the answer that it took back."""
    return {each.target: each for each in answers if each.action == "undo"}


def placed(answers: Sequence[Answer], steps: Sequence[Step]) -> list[Placed]:
    """The marks, mutes and expected periods that fall within these steps, from left to right."""
    found, undos = [], undone(answers)
    axes = {timed: _edges(steps, timed=timed) for timed in (False, True)}
    for each in answers:
        undo, timed = undos.get(each.id), isinstance(each.since, datetime)
        if each.since is None or each.holidays or not (edges := axes[timed]) or (undo and each.action == "mark"):
            continue
        since = _number(each.since)
        until = since if each.until is None else _number(each.until)
        if undo:
            until = min(until, _taken(undo, timed=timed))
        # The stream has gone on since its last test, and what was answered meanwhile stands at the edge.
        begun = each.action == "mark" or since <= max(edges[-1], _taken(each, timed=timed))
        if begun and until >= max(since, edges[0]):
            start, end = np.interp([since, until], edges, np.arange(len(edges))).round(2).tolist()
            found.append(Placed(each, start, end))
    return sorted(found, key=lambda each: each.start)


def _edges(steps: Sequence[Step], *, timed: bool) -> list[int]:
    """Where the first step begins, and each ends."""
    if not timed:
        return [steps[0].row - steps[0].rows, *(step.row for step in steps)]
    ends = [step.time for step in steps if step.time is not None]
    if len(ends) < len(steps):
        return []
    # Event time is turned back when a wrong clock is found out.
    ends = np.minimum.accumulate(ends[::-1])[::-1].tolist()
    return [2 * ends[0] - ends[min(1, len(ends) - 1)], *ends]


def _taken(answer: Answer, *, timed: bool) -> int:
    return _number(answer.time or 0) if timed else answer.row


def _number(point: Point) -> int:
    return to_micros(point) if isinstance(point, datetime) else point
