"""Explanations on a second core, with the events in the order that one core gives them."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from streamdrift.core.results import Event
from streamdrift.diagnosis.analyst import Analyst, Deferred

# Each explanation under way holds a sample of records, and each event behind it some memory.
_MOST_UNDER_WAY, _MOST_HELD = 8, 1000


@contextmanager
def second_core(analyst: Analyst) -> Iterator[None]:
    """Meanwhile the analyst's events must pass through `HeldEvents`."""
    analyst.defer_to = explainer = ThreadPoolExecutor(1, "streamdrift-explain")
    try:
        yield
    finally:
        analyst.defer_to = None
        explainer.shutdown(wait=False, cancel_futures=True)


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
