"""Explanations on a second core, with the events in the order that one core gives them."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from streamdrift.core.results import Event
from streamdrift.diagnosis.analyst import Analyst, Deferred
from streamdrift.service.replay.classifier_process import ClassifierProcess

# Each explanation under way holds a sample of records, and each event behind it some memory.
_MOST_UNDER_WAY, _MOST_HELD = 8, 1000
_SLOW_START_SECONDS, _LONG_RECORDS = 0.25, 1_000_000


class SecondCore:
    """Until it is closed, the analyst's events must pass through `HeldEvents`.

    A long log also gets a process for the classifier. That takes longer to start than a short one takes to replay.
    """

    def __init__(self, analyst: Analyst) -> None:
        self._analyst, self._inline = analyst, analyst.score
        self._explainer, self._process = ThreadPoolExecutor(1, "streamdrift-explain"), ClassifierProcess()
        analyst.defer_to, analyst.score = self._explainer, self._process.score
        # A long log is first checked for order, or sorted, and the second core has nothing else to do meanwhile.
        self._slow_start = threading.Timer(_SLOW_START_SECONDS, self._process.start)
        self._slow_start.start()

    def note(self, records: int) -> None:
        """How many have been read."""
        self._slow_start.cancel()
        if records >= _LONG_RECORDS:
            self._process.start()

    def close(self) -> None:
        self._slow_start.cancel()
        self._analyst.defer_to, self._analyst.score = None, self._inline
        self._explainer.shutdown(wait=False, cancel_futures=True)
        self._process.close()


class HeldEvents:
    """Events wait here for as long as an explanation before them is under way."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque()

    def add(self, events: Iterable[Event]) -> None:
        self._events.extend(events)

    def release(self, *, wait: bool = False) -> Iterator[Event]:
        """Those whose turn has come. It blocks if too many are held, and with `wait` until all are out."""
        while self._events:
            details = self._events[0].details
            if not isinstance(details, Deferred):
                yield self._events.popleft()
            elif not (wait or details.done() or self._crowded()):
                return
            elif found := details.result():
                yield replace(self._events.popleft(), details=found)
            else:
                self._events.popleft()

    def abandon(self) -> Iterator[Event]:
        """All but the explanations that are not ready."""
        self._events = deque(e for e in self._events if not isinstance(e.details, Deferred) or e.details.done())
        return self.release()

    def _crowded(self) -> bool:
        under_way = sum(isinstance(event.details, Deferred) for event in self._events)
        return under_way > _MOST_UNDER_WAY or len(self._events) > _MOST_HELD
