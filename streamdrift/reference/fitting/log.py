"""The accepted records of a reference, as often as they are asked for."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import Batch, Progress
from streamdrift.core.shelf import Shelf
from streamdrift.panes.sampling import frame_bytes
from streamdrift.reference.fitting.exclusions import Stretch, outside
from streamdrift.schema import Frame, Schema

_SHELVED_BYTES = 300 * 2**20


class Log:
    """A small log is read only once more, and then taken from a shelf. Private values are never put there."""

    def __init__(self, read: Callable[[], Iterable[Batch]], schema: Schema, rows: int, progress: Progress) -> None:
        self._read, self.schema, self.rows, self._progress = read, schema, rows, progress
        self._shelf: Shelf[int, Frame] | None = None
        self.rejected: Counter[str] = Counter()

    def frames(self, step: str, without: Sequence[Stretch]) -> Iterator[tuple[Frame, NDArray[np.int64]]]:
        """Each frame with the number of each of its records."""
        done = 0
        for frame in self._fresh() if self._shelf is None else self._shelf.values():
            rows = np.arange(done, done := done + len(frame))
            self._progress(step, done, max(self.rows, done))
            if not (kept := outside(without, frame, rows)).all():
                frame, rows = frame.take(np.flatnonzero(kept)), rows[kept]
            if len(frame):
                yield frame, rows

    def _fresh(self) -> Iterator[Frame]:
        private = self.schema.private_id or any(field.private for field in self.schema.fields)
        shelf, size, rows, self.rejected = None if private else Shelf[int, Frame](), 0, 0, Counter()
        for batch in self._read():
            frame, rejected, _ = self.schema.apply(batch)
            self.rejected.update(rejection.reason for rejection in (*batch.rejected, *rejected))
            size, rows = size + frame_bytes(frame) + batch.table.nbytes // 4, rows + len(batch)
            if size * self.rows > _SHELVED_BYTES * rows:
                shelf = None
            if shelf is not None:
                shelf[len(shelf)] = frame
            yield frame
        self._shelf = shelf
