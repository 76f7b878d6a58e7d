"""Reading on a second thread, so that decoding the next batch overlaps with counting this one."""

import contextlib
import os
import queue
import threading
from collections.abc import Generator, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")

_DEPTH = 2
_JOIN_SECONDS = 1.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_ahead(items: Iterable[_Item], idle_seconds: float | None = None) -> Generator[_Item | None, None, None]:
    """The same items, or the same failure after them. One thread of its own iterates, and closes a generator.

    It yields None whenever `idle_seconds` pass without an item.
    """
    ready: queue.Queue[tuple[_Item] | BaseException | None] = queue.Queue(_DEPTH)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            with contextlib.closing(items) if isinstance(items, Generator) else contextlib.nullcontext():
                for item in items:
                    ready.put((item,))
                    if abandoned.is_set():
                        return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def take() -> tuple[_Item | None] | BaseException | None:
        try:
            return ready.get(timeout=idle_seconds)
        except queue.Empty:
            return (None,)

    thread = threading.Thread(target=produce, name="read-ahead", daemon=True)
    thread.start()
    try:
        while (next_one := take()) is not None:
            if isinstance(next_one, BaseException):
                raise next_one
            yield next_one[0]
    finally:
        abandoned.set()
        with contextlib.suppress(queue.Empty):
            while True:
                ready.get_nowait()
        # A reader that waits on a silent pipe cannot be woken, and is left behind.
        thread.join(_JOIN_SECONDS)
