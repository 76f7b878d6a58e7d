"""What each answer does to a monitor, at the point of the stream at which it takes effect."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from streamdrift.core.answers import Answer, Point
from streamdrift.core.display import listed, segment_name
from streamdrift.core.errors import SettingsError
from streamdrift.core.holidays import NONE, holidays_between
from streamdrift.core.ports import Notice
from streamdrift.core.results import Break, Event, Incident, opaque_id
from streamdrift.core.spans import DAY, Span, iso, to_datetime
from streamdrift.detection.breaks.past import DAYS
from streamdrift.monitor.answers.book import Book, Hush, Stretch, number
from streamdrift.monitor.answers.reading import OPTION, Request, fits, read_request
from streamdrift.monitor.answers.rulers import Ruler
from streamdrift.monitor.breaker import Breaker
from streamdrift.monitor.decider import LAST_TIME, Decider
from streamdrift.monitor.hearing import Hearing
from streamdrift.reference.reference import Reference
from streamdrift.settings.parsers import suggestion
from streamdrift.settings.values import Decision

# The `kind` of an answer that accepts an incident.
_DRIFT = "drift"
_SHOWN_MARKS = 20


class Clerk:
    """`hush` is what holds for the next tick."""

    def __init__(
        self, reference: Reference, name: str, decision: Decision, ruler: Ruler, breaker: Breaker, decider: Decider
    ) -> None:
        if decision.holidays not in (None, NONE) and reference.extent is None:
            raise SettingsError("--holidays needs event time. Fit the reference with --time.")
        self._reference, self._name, self._decision = reference, name, decision
        self.ruler, self._breaker, self._decider = ruler, breaker, decider
        self.book, self.hush = Book(reference.settings.timezone, decision.holidays), Hush()

    def standing(self) -> tuple[Answer, ...]:
        return *self.book.lasting(self.ruler.here()), *self.book.marks[-_SHOWN_MARKS:]

    def take(self, given: Mapping[str, Any] | Answer | Event) -> list[Event]:
        """Raises SettingsError, and then has changed nothing."""
        request = read_request(given, self._reference)
        if not (answer := request.answer).id:
            # The same words at another point are another answer.
            point = None if request.placed else (self.ruler.tick, self.book.taken)
            key = opaque_id(self._name, answer.to_dict(), str(request.length), point)
            request = request._replace(answer=(answer := replace(answer, id=key)))
        if self.book.knows(answer.id):
            return []
        if not request.placed:
            return self._apply(request)
        self.book.waiting.append(request)
        return self._apply_due()

    def close(self, end: int, close_below: Callable[[int], list[Event]]) -> list[Event]:
        """Have the ticks below `end` closed, in stretches within which the same answers hold."""
        ruler, book, events = self.ruler, self.book, list[Event]()
        if book:
            ruler.begin(end, [each.answer for each in book.waiting])
            events += self._apply_due() + self._enter(ruler.here())
        while book and ruler.tick < end and ((lasting := book.lasting(ruler.here())) or book.waiting):
            stop, stretch = ruler.step(end, lasting, [each.answer for each in book.waiting])
            events += self._enter(stretch)
            if self.hush.expected:
                self._decider.excuse(*self._panes(ruler.tick, stop))
            events += close_below(stop)
            ruler.tick = stop
            events += self._enter(ruler.here()) + self._apply_due()
        events += close_below(end)
        ruler.tick = max(ruler.tick, end)
        return events

    def restore(self, state: Mapping[str, Any], tick: int) -> list[Event]:
        """An answer is dropped if the reference is now of another kind, with or without times."""
        book, self.ruler.tick = self.book, tick
        book.restore(state)
        standing = (Request(each, None, False) for each in (*book.periods, *book.marks))
        unfit = [each.answer for each in (*standing, *book.waiting) if not fits(each, self._reference)]
        for each in unfit:
            book.remove(each.id)
        said = "no longer stands, since the new reference counts its windows in other units. Give it again."
        return [self._notice(each, said) for each in unfit if each.action != "mark"] + self.move_to(tick)

    def _notice(self, answer: Answer, words: str) -> Event:
        (_, row, time), message = self.ruler.place(), f"The answer {answer.id} ({answer.action}) {words}"
        key = opaque_id(self._name, "answer", message)
        return Event("notice", key, self._name, None, row, time, (), Notice("answer", message).to_dict())

    def move_to(self, tick: int) -> list[Event]:
        """After a restart, or when time has been turned back."""
        self.ruler.tick = tick
        return self._enter(self.ruler.here(), always=bool(self.book.marks or self._breaker.ledger.known))

    def _panes(self, first: int, end: int) -> tuple[int, int]:
        return first // self._breaker.per_pane, -(-end // self._breaker.per_pane)

    def _enter(self, stretch: Stretch, answer: Answer | None = None, *, always: bool = False) -> list[Event]:
        before, self.hush = self.hush, self.book.hush(stretch)
        if before == self.hush and answer is None and not always:
            return []
        now, expected = self.ruler.place(), self.hush.expected
        hearing, pane = Hearing(self._reference, self._decision, self.hush.mutes), self._panes(0, self.ruler.tick)[1]
        events = self._decider.hear(hearing, expected is not None, pane, answer or next(iter(hearing.mutes[-1:]), None))
        breaks = self._breaker.hear(hearing, expected, self.book.marks, now, answer)
        return events + self._decider.heed_breaks(breaks)

    def _apply_due(self) -> list[Event]:
        events = []
        while due := next((each for each in self.book.waiting if self.ruler.is_due(each.answer)), None):
            self.book.waiting.remove(due)
            try:
                events += self._apply(due)
            except SettingsError as error:
                self.book.note(due.answer.id)
                events.append(self._notice(due.answer, f"was not followed. {error}"))
        return events

    def _apply(self, request: Request) -> list[Event]:
        answer, now, events = request.answer, self.ruler.place(), list[Event]()
        if answer.action == "accept":
            answer, keys = self._accepting(answer)
            if answer.kind == _DRIFT:
                events = self._decider.accept(answer)
            events += self._decider.heed_breaks(self._breaker.accept(keys, now, answer))
        elif answer.action == "undo":
            answer = replace(answer, target=self._undoing(str(answer.target)))
            self.book.remove(str(answer.target))
            self.book.note(str(answer.target))
        elif answer.action == "mark":
            since = self.ruler.present(answer, self._reference.hop.timed) if answer.since is None else answer.since
            answer = replace(answer, since=since)
        elif not answer.holidays:
            answer = self._with_period(request)
            if answer.segment:
                answer, events = self._with_known_segment(answer, answer.segment)
        answer = replace(answer, row=now.row, time=now.time)
        self.book.note(answer.id)
        if answer.action in ("mute", "expect", "mark"):
            self.book.add(answer, self.ruler.here())
        if answer.action == "expect":
            events += self._look_back(answer)
        details = {key: value for key, value in answer.to_dict().items() if key not in ("id", "row", "time")}
        told = Event("answer", answer.id, self._name, None, now.row, now.time, (), details)
        return [told, *events, *self._enter(self.ruler.here(), answer)]

    def _accepting(self, answer: Answer) -> tuple[Answer, list[int]]:
        """The answer with the full name of what it accepts, and the numbers of those breaks."""
        # On a replica that hears of it late, what has begun since is not meant.
        breaks = {key: each for key, each in self._breaker.ledger.open.items() if _began_by(each, answer)}
        incidents = [each for each in [self._decider.ledger.incident] if each and _began_by(each, answer)]
        ids = [each.id for each in (*breaks.values(), *incidents)]
        named = [key for key, each in breaks.items() if _is_named(each, answer)]
        if answer.target is not None and (target := _starting(answer.target, ids)):
            if not (keys := [key for key, each in breaks.items() if each.id == target]):
                return replace(answer, target=target, column=None, kind=_DRIFT, segment=None), []
            found = breaks[keys[0]]
            return replace(answer, target=target, column=found.column, kind=found.kind, segment=found.segment), keys
        if named or (answer.kind == _DRIFT and incidents):
            return answer, named
        if answer.target or answer.column or answer.kind or answer.segment:
            said = f'No open break or incident is "{answer.target or answer.subject}".'
        elif breaks:
            return answer, list(breaks)
        else:
            said = "No break is open."
        others = f" The open breaks are: {listed([each.id for each in breaks.values()])}." if breaks else ""
        raise SettingsError(
            said + others + "".join(f" To accept the open incident, give {each.id}." for each in incidents)
        )

    def _undoing(self, target: str) -> str:
        standing = [each.id for each in (*self.book.lasting(self.ruler.here()), *self.book.marks)]
        standing += [each.answer.id for each in self.book.waiting]
        if (found := _starting(target, standing)) == OPTION:
            raise SettingsError("These holidays come from --holidays. Give --holidays none, and reload.")
        if found is None and self.book.knows_like(target):
            raise SettingsError(
                f'The answer "{target}" no longer stands: it has ended, was undone, or accepted a change.'
            )
        if found is None:
            others = f" These stand: {listed(standing)}." if standing else " None stands."
            raise SettingsError(f'No mute, expected period or mark has the id "{target}".{others}')
        return found

    def _with_period(self, request: Request) -> Answer:
        """One that begins now takes in the tick that is still open."""
        answer, length, place = request.answer, request.length, self.ruler.place()
        timed, since, until = length.timed if length else isinstance(answer.until, datetime), answer.since, answer.until
        if length:
            until = _after(self.ruler.present(answer, timed) if since is None else since, length)
        if since is None:
            since = (answer.time or place.time) if timed else place.row
        if since is not None and number(until) <= number(since):
            raise SettingsError(
                f"The period ends at {_written(until)}, and begins at {_written(since)}. Its end must come after its "
                "start, and is not included."
            )
        reached = self.ruler.here().bounds(until)[0]
        if answer.action == "mute" and not request.placed and number(until) <= reached:
            raise SettingsError(
                f"The stream is past {_written(until)}. To excuse what is over, declare an expected period."
            )
        return replace(answer, since=since, until=until)

    def _with_known_segment(self, answer: Answer, segment: Mapping[str, str]) -> tuple[Answer, list[Event]]:
        """A value that was never seen may be a slip, or a version that is about to come."""
        [(column, value)] = segment.items()
        seen = (each.value for each in self._breaker.segments() if each.column == column and each.value is not None)
        known = list(dict.fromkeys([*self._reference.schema.field(column).levels, *seen]))
        alike = [value] if value in known else [each for each in known if each.casefold() == value.strip().casefold()]
        if len(alike) == 1:
            return replace(answer, segment={column: alike[0]}), []
        words = f"names {segment_name(segment)}, which has had no records{suggestion(value, known)}."
        return answer, [self._notice(answer, words)]

    def _look_back(self, answer: Answer) -> list[Event]:
        """At the part of an expected period that has passed."""
        periods, events, now = [answer], list[Event](), self.ruler.place()
        if answer.holidays:
            end = number(now.time or self.ruler.present(answer, True))
            found = holidays_between(answer.holidays, self._reference.settings.timezone, end - DAYS * DAY, end)
            periods = [replace(answer, since=to_datetime(start), until=to_datetime(stop)) for start, stop in found]
        for ticks in filter(None, map(self.ruler.past, periods)):
            events += self._decider.unlearn(*self._panes(*ticks), answer)
            events += self._decider.heed_breaks(self._breaker.unlearn(*ticks, now, answer))
        return events


def _began_by(opened: Break | Incident, answer: Answer) -> bool:
    if answer.time is None or opened.since_time is None:
        return not answer.row or opened.since_row <= answer.row
    return opened.since_time <= answer.time


def _is_named(found: Break, answer: Answer) -> bool:
    """Replicas may have first seen a column's fault as different kinds."""
    if answer.column is None and answer.kind is None:
        return answer.segment is not None and found.segment == answer.segment
    alike = answer.column in {each.column for each in found.signals} if answer.column else found.kind == answer.kind
    return alike and found.segment == answer.segment


def _starting(start: str, ids: Sequence[str]) -> str | None:
    found = [start] if start in ids else [each for each in ids if each.startswith(start)]
    if len(found) > 1:
        raise SettingsError(f'Several ids start with "{start}": {listed(found)}. Give more of one.')
    return found[0] if found else None


def _after(start: Point, length: Span) -> Point:
    if not length.timed:
        return number(start) + length.size
    if number(start) + length.size > LAST_TIME:
        raise SettingsError(f"A period of {length} ends after the year 9999. Give a shorter one.")
    return to_datetime(number(start) + length.size)


def _written(point: Point | None) -> str:
    return iso(point) if isinstance(point, datetime) else f"row {point:,}"
