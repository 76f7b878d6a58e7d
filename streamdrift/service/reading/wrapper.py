"""What the wrappers share."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import Batch, Health, Position, Source


class Wrapper:
    """A source that passes every call on."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def open(self, position: Position | None) -> None:
        self._source.open(position)

    def read(self, timeout_seconds: float) -> Batch | None:
        return self._source.read(timeout_seconds)

    def position(self) -> Position:
        return self._source.position()

    def commit(self, position: Position) -> None:
        self._source.commit(position)

    def health(self) -> Health:
        return self._source.health()

    def hold(self, partitions: Collection[int]) -> None:
        self._source.hold(partitions)

    def close(self) -> None:
        self._source.close()


class Transformed(Wrapper):
    """Each batch as `change` makes it."""

    def __init__(self, source: Source, change: Callable[[Batch], Batch]) -> None:
        super().__init__(source)
        self._change = change

    def read(self, timeout_seconds: float) -> Batch | None:
        batch = self._source.read(timeout_seconds)
        return None if batch is None else self._change(batch)


def keep_rows(batch: Batch, keep: NDArray[np.bool_]) -> Batch:
    if keep.all():
        return batch
    rows = np.flatnonzero(keep)
    table = batch.table.take(rows) if batch.table.num_columns else batch.table.slice(0, len(rows))
    return Batch(table, batch.partitions[rows], batch.offsets[rows], batch.rejected, batch.notices)
