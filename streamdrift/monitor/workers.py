"""Encoding and counting the parts of a batch, on several threads if asked, with the results in order."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import Batch, Rejection
from streamdrift.core.spans import Span
from streamdrift.encoders import Encoded
from streamdrift.monitor.intake import Mark
from streamdrift.panes.summariser import Summariser, Summary
from streamdrift.schema import Applied, Frame

# Below this, handing a part to another thread costs more than it saves.
_LEAST_PART_ROWS = 16_384
# A summary can be large, so only so many of a batch are made before their turn.
_PARTS_AHEAD = 2
# Images, text, vectors and whatever a GPU gets go in parts of at most so many numbers and records. One is a full batch
# for a GPU, and a batch of the stream still has several.
_HEAVY_NUMBERS, _HEAVY_ROWS = 2**25, 8192
# Decoded images are far larger than their files, so a batch of more numbers is left until its turn.
_NUMBERS_AHEAD = 2**27
# While the device works on one part, the next is staged and the last is counted.
_GPU_THREADS = 3

_Counted = tuple[Frame, Summary, list[Rejection]]


@dataclass(frozen=True)
class Prepared:
    """All of the work on a batch that needs no state.

    Its first `parts` may be `counted` already, each with the number that its first record was expected to get, as if
    none were late. `given` counts the records of the batches that were prepared before it.
    """

    batch: Batch
    applied: Applied
    parts: Sequence[Frame]
    counted: Sequence[tuple[int, Future[_Counted]]] = ()
    given: int | None = None


class Workers:
    def __init__(self, summariser: Summariser, hop: Span, threads: int) -> None:
        if threads < 1:
            raise SettingsError(f"threads is {threads}. Give 1 or more.")
        self._summariser, self._hop = summariser, hop
        fields, on_gpu = summariser.schema.fields, any(encoder.on_gpu for encoder in summariser.encoders)
        self._threads = threads = max(threads, _GPU_THREADS) if on_gpu else threads
        self._numbers = sum(math.prod(field.shape) for field in fields if field.shape)
        self._least_rows, self._most_rows = _LEAST_PART_ROWS, math.inf
        if threads > 1 and (on_gpu or self._numbers or any(field.type == "text" for field in fields)):
            self._most_rows = max(8, min(_HEAVY_ROWS, _HEAVY_NUMBERS // max(self._numbers, 1)))
            self._least_rows = self._most_rows // 8
        self.parallel = self._threads > 1
        self._pool = ThreadPoolExecutor(threads, "streamdrift-count") if self.parallel else None
        self._given = 0
        # What the last batch suggests of the next: how its records are numbered, and whether none will be late.
        self._renumbering, self._punctual = 0, True

    def prepare(self, batch: Batch, shares: int | None = None) -> Prepared:
        """`shares` is how many threads will count it: by default all."""
        applied, hop = self._summariser.schema.apply(batch), self._hop
        rows = int(np.clip(-(-len(applied.frame) // (shares or self._threads)), self._least_rows, self._most_rows))
        parts = self._summariser.parts(applied.frame, hop.size, timed=hop.timed, most_rows=rows)
        return Prepared(batch, applied, list(parts))

    def prepare_ahead(self, batch: Batch) -> Future[Prepared] | None:
        """Start on a batch while earlier ones are decided, if there are threads. One thread calls it, in order."""
        given, self._given = self._given, self._given + len(batch)
        if self._pool is None or len(batch) * self._numbers > _NUMBERS_AHEAD:
            return None
        return self._pool.submit(self._prepare_and_count, batch, given)

    def _prepare_and_count(self, batch: Batch, given: int) -> Prepared:
        prepared, counted, row = self.prepare(batch, 1), [], given + self._renumbering
        for part in prepared.parts[: _PARTS_AHEAD * self._punctual]:
            result: Future[_Counted] = Future()
            try:
                result.set_result(self.count(part, row))
            except Exception as error:
                # It is raised in its turn, and not at all if it came from a record that turns out to be late.
                result.set_exception(error)
            counted.append((row, result))
            row += len(part)
        return replace(prepared, counted=counted, given=given)

    def summarise(
        self, prepared: Prepared, admit: Callable[[Frame], Iterable[tuple[Frame, Mark]]], first_row: int
    ) -> Iterator[tuple[Frame, Summary, list[Rejection], Mark]]:
        """`admit` gives the timely records of a part, in one piece or several, each with a mark.

        For each piece: its accepted records, their summary, the others, and that mark.
        """
        waiting: deque[tuple[Future[_Counted] | None, Frame, int, Mark]] = deque()
        parts = ((place, piece) for place, part in enumerate(prepared.parts) for piece in admit(part))
        expected_row, punctual = first_row, True
        try:
            while True:
                while len(waiting) < 2 * self._threads - 1 and (part := next(parts, None)):
                    place, (frame, mark) = part
                    whole = frame is prepared.parts[place] and mark.punctual is None
                    future, row, punctual = None, expected_row, punctual and whole
                    if whole and place < len(prepared.counted):
                        row, future = prepared.counted[place]
                    elif self._pool and 2 * len(frame) >= self._least_rows:
                        future = self._pool.submit(self.count, frame, row, mark.punctual)
                    waiting.append((future, frame, row, mark))
                    expected_row += len(frame)
                if not waiting:
                    break
                future, frame, assumed_row, mark = waiting.popleft()
                # Where earlier records were set aside, the later parts were counted into the wrong panes.
                valid = future is not None and (self._hop.timed or assumed_row == first_row)
                frame, summary, rejected = (
                    future.result() if future and valid else self.count(frame, first_row, mark.punctual)
                )
                first_row += len(frame)
                expected_row -= len(rejected)
                yield frame, summary, rejected, mark
        finally:
            # After an error, no thread is left inside the user's model.
            wait([each for each, *_ in waiting if each and not each.cancel()])
        if prepared.given is not None:
            self._renumbering, self._punctual = first_row - prepared.given - len(prepared.batch), punctual

    def count(self, frame: Frame, first_row: int, punctual: NDArray[np.bool_] | None = None) -> _Counted:
        """Only the `punctual` records count for their ticks: by default all."""
        if not len(frame):
            return frame, self._summariser.nothing(), []
        kept, encoded, rejected = self._summariser.encode(frame)
        summary = self._summarised(kept, encoded, first_row)
        if punctual is not None:
            timely = frame.take(rows := np.flatnonzero(punctual))
            if rejected:
                # The encodings no longer stand in the places of their records.
                alone = self.count(timely, 0)[1]
            else:
                alone = self._summarised(timely, [view.take(rows) for view in encoded], 0)
            summary = replace(summary, ticks=alone.ticks)
        return kept, summary, rejected

    def _summarised(self, frame: Frame, encoded: Sequence[Encoded], first_row: int) -> Summary:
        places = frame.times if self._hop.timed and frame.times is not None else first_row + np.arange(len(frame))
        return self._summariser.summarise(frame, encoded, places // self._hop.size)
