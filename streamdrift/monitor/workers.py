"""Encoding and counting the parts of a batch, on several threads if asked, with the results in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from streamdrift.errors import SettingsError
from streamdrift.ports import Rejection
from streamdrift.schema import Frame
from streamdrift.spans import Span
from streamdrift.windows.summariser import Summariser, Summary

# Below this, handing a part to another thread costs more than it saves.
_LEAST_PART_ROWS = 16_384

_Counted = tuple[Frame, Summary, list[Rejection]]


class Workers:
    def __init__(self, summariser: Summariser, hop: Span, threads: int) -> None:
        if threads < 1:
            raise SettingsError(f"threads is {threads}. Give 1 or more.")
        self._summariser, self._hop = summariser, hop
        # A model has threads, or a GPU, of its own.
        scalar = not any(field.shape or field.type == "text" for field in summariser.schema.fields)
        self._threads = threads if scalar else 1
        self.parallel = self._threads > 1
        self._pool = ThreadPoolExecutor(threads, "streamdrift-count") if self.parallel else None

    def part_rows(self, whole: Frame) -> int:
        return max(_LEAST_PART_ROWS, -(-len(whole) // self._threads))

    def summarise(
        self, parts: Iterable[tuple[Frame, int]], first_row: int
    ) -> Iterator[tuple[Frame, Summary, list[Rejection], int]]:
        """For each part: its accepted records, their summary, the others, and the number that came with the part."""
        waiting: deque[tuple[Future[_Counted] | None, Frame, int, int]] = deque()
        parts, expected_row = iter(parts), first_row
        while True:
            while len(waiting) < 2 * self._threads - 1 and (part := next(parts, None)):
                frame, mark = part
                large = self._pool is not None and 2 * len(frame) >= _LEAST_PART_ROWS
                future = self._pool.submit(self._count, frame, expected_row) if self._pool and large else None
                waiting.append((future, frame, expected_row, mark))
                expected_row += len(frame)
            if not waiting:
                return
            future, frame, assumed_row, mark = waiting.popleft()
            # Where an encoder set records aside, the later parts were counted into the wrong panes.
            valid = future is not None and (self._hop.timed or assumed_row == first_row)
            frame, summary, rejected = future.result() if future and valid else self._count(frame, first_row)
            first_row += len(frame)
            yield frame, summary, rejected, mark

    def _count(self, frame: Frame, first_row: int) -> _Counted:
        if not len(frame):
            return frame, self._summariser.nothing(), []
        frame, encoded, rejected = self._summariser.encode(frame)
        timed = self._hop.timed and frame.times is not None
        places = frame.times if timed and frame.times is not None else np.arange(first_row, first_row + len(frame))
        return frame, self._summariser.summarise(frame, encoded, places // self._hop.size), rejected
