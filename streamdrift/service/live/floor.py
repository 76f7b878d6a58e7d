"""Letting few of a process's monitors work at once, and a crowd of them wake less often.

Threads share one interpreter. When hundreds are ready to run, most of its time goes to changing between them, and a
request waits for its turn behind all of them, many times over.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# A monitor has two or three threads. More than so many poll less often, as far as the time for an answer allows.
_CROWD, _SLOWEST = 100, 4


def spaced(seconds: float) -> float:
    """The time between two polls of one thread."""
    return seconds * min(max(threading.active_count() / _CROWD, 1), _SLOWEST)


class Floor:
    """It has so many `seats`. Whoever has kept one for `lease_seconds` may be stuck, and no longer counts."""

    def __init__(self, seats: int, lease_seconds: float) -> None:
        self._seats, self._lease_seconds = seats, lease_seconds
        self._since: dict[int, float] = {}
        # Only the first in the queue watches the seats.
        self._queue, self._changed = threading.Lock(), threading.Condition()

    @contextlib.contextmanager
    def seat(self) -> Iterator[None]:
        """Blocks until there is one."""
        with self._queue, self._changed:
            while (wait := self._wait_seconds()) > 0:
                self._changed.wait(wait)
            self._since[threading.get_ident()] = time.monotonic()
        try:
            yield
        finally:
            with self._changed:
                del self._since[threading.get_ident()]
                self._changed.notify()

    def _wait_seconds(self) -> float:
        if len(self._since) < self._seats:
            return 0
        return sorted(self._since.values())[-self._seats] + self._lease_seconds - time.monotonic()


# Two, so that one can run while the other waits for a disk or for compiled code.
TESTING = Floor(2, lease_seconds=5)
_EXPLAINING = Floor(1, lease_seconds=10)


@contextlib.contextmanager
def queued(floor: Floor) -> Iterator[None]:
    """A few monitors do not queue, since each may be waiting for a model of its own."""
    with floor.seat() if threading.active_count() > _CROWD else contextlib.nullcontext():
        yield


class Explainer(ThreadPoolExecutor):
    """One monitor's thread for explanations."""

    def __init__(self, monitor: str) -> None:
        super().__init__(1, f"explain-{monitor}")

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(queued(_EXPLAINING)(fn), *args, **kwargs)
