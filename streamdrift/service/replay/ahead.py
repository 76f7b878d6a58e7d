"""Reading on a second thread, so that decoding the next batch overlaps with counting this one."""

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import TypeVar

_Item = TypeVar("_Item")

_DEPTH = 3
_CLOSE_SECONDS = 1.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_ahead(
    items: Generator[_Item, None, None], idle_seconds: float | None = None
) -> Generator[_Item | None, None, None]:
    """The same items, or the same failure after them. One thread of its own runs the generator, and closes it.

    It yields None whenever `idle_seconds` pass without an item.
    """
    reader, read = ThreadPoolExecutor(1, "read-ahead"), partial(next, items, None)
    coming = deque(reader.submit(read) for _ in range(_DEPTH))
    try:
        while True:
            if not wait([coming[0]], idle_seconds).done:
                yield None
            elif (item := coming.popleft().result()) is None:
                return
            else:
                coming.append(reader.submit(read))
                yield item
    finally:
        for each in coming:
            each.cancel()
        # A reader that waits on a silent pipe cannot be woken, and is left behind.
        reader.shutdown(wait=bool(wait([reader.submit(items.close)], _CLOSE_SECONDS).done))
