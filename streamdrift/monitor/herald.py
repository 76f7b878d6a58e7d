"""Which of the faults that are known are told as breaks: those that no answer has accepted or muted."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from streamdrift.core.answers import Answer
from streamdrift.core.display import printable, shorten
from streamdrift.core.results import Break, Event
from streamdrift.detection.breaks.changes import Change
from streamdrift.detection.breaks.detector import Detector
from streamdrift.diagnosis.wording import moment
from streamdrift.incidents.breaks import BreakLedger
from streamdrift.incidents.ledger import Place
from streamdrift.incidents.marks import is_before, mark_before, mentioning
from streamdrift.monitor.hearing import Hearing
from streamdrift.reference.reference import Reference

_NOTE_CHARACTERS = 80


class Herald:
    """A muted fault is followed like any other, so it stays out of the baseline, and pages if it outlasts the mute.

    `detector` gives the one at work, which there is whenever a fault is known.
    """

    def __init__(
        self, reference: Reference, ledger: BreakLedger, hearing: Hearing, detector: Callable[[], Detector | None]
    ) -> None:
        self._ledger, self._hearing, self._at_work = ledger, hearing, detector
        self._ticker, self._timezone = reference.breaks.design.ticker, reference.settings.timezone
        self._marks: Sequence[Answer] = ()

    @property
    def _detector(self) -> Detector:
        detector = self._at_work()
        assert detector is not None
        return detector

    def tell(self, change: Change, now: Place) -> list[Event]:
        """What is known of a fault may have changed."""
        key, ledger = change.key, self._ledger
        if ledger.accepted.get(key) and change.segment != ledger.accepted[key] and not change.unplaced:
            # It has spread from the segment in which it was accepted.
            del ledger.accepted[key]
            self._detector.accept(key, accepted=False)
        elif key in self._detector.watched and not change.joined and not change.showing:
            return []
        events = self._retell(key, now, None if change.joined else "slice")
        self._watch()
        return events

    def hear(self, hearing: Hearing, marks: Sequence[Answer], now: Place, answer: Answer | None) -> list[Event]:
        """The mutes or the marks have changed, by an `answer` or as time went on.

        A fault whose mute has run out pages at the next tick that shows it, since it may have ended with the mute.
        """
        self._hearing, self._marks, ledger, events = hearing, marks, self._ledger, list[Event]()
        undone = answer is not None and answer.action == "undo"
        for key in list(ledger.known):
            if key in ledger.open or (undone and self._detector.shows(key)):
                events += self._retell(key, now, answer.id if answer else "mute")
        self._watch()
        return events

    def accept(self, key: int, now: Place, answer: Answer) -> list[Event]:
        self._detector.accept(key)
        self._ledger.accepted[key] = self._ledger.known[key].segment
        return self._ledger.withdraw(key, now, "accepted", answer)

    def excuse(self, now: Place, answer: Answer, ticks: tuple[int, int] | None = None) -> list[Event]:
        """End the faults that began in these `ticks`, or else all of them. Those that are accepted go on."""
        events = []
        for key in [each for each in self._ledger.known if each not in self._ledger.accepted]:
            onset = min(
                each.onset * (self._ticker.stride if each.era < 0 else 1) for each in self._detector.breaks()[key]
            )
            slack = self._ticker.stride if key < 0 else 1
            if ticks is None or ticks[0] - slack <= onset < ticks[1]:
                self._detector.excuse(key)
                events += self._ledger.close(key, now, "muted", answer)
        self._watch()
        return events

    def _heard(self, key: int) -> tuple[Break, Answer | None]:
        known = self._ledger.known[key]
        if key in self._ledger.accepted:
            return replace(known, signals=()), None
        if not self._hearing.mutes:
            return known, None
        probes = [probe for fault in self._detector.breaks().get(key, ()) for probe in fault.signals]
        signals, mute = self._hearing.of_break(known, probes)
        return replace(known, signals=signals), mute

    def _retell(self, key: int, now: Place, cause: str | None) -> list[Event]:
        heard, mute = self._heard(key)
        if not heard.signals:
            return self._ledger.withdraw(key, now, "muted", mute)
        mark = mark_before(self._marks, heard, self._ticker.span * (self._ticker.stride if heard.segment else 1))
        event = self._ledger.tell(key, now, mentioning(heard, mark, self._words(mark, heard) if mark else ""), cause)
        return [event] if event else []

    def _words(self, mark: Answer, found: Break) -> str:
        when = moment(None, mark.since, "UTC") if isinstance(mark.since, int) else moment(mark.since, 0, self._timezone)
        name = f'the deploy "{shorten(printable(mark.note), _NOTE_CHARACTERS)}"' if mark.note else "the deploy"
        return f"began {'after' if is_before(mark, found) else 'around'} {name} of {when}"

    def _watch(self) -> None:
        if detector := self._at_work():
            untold = (key for key in self._ledger.known if key not in self._ledger.open)
            detector.watch([key for key in untold if self._heard(key)[0].signals])
