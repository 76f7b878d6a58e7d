"""Records that are already in memory."""

from typing import Any

from streamdrift.core.ports import Batch, Health, Position, Source
from streamdrift.settings.values import Limits
from streamdrift.tables import to_table


class MemorySource(Source):
    """A bounded source over anything that `to_table` takes.

    Examples
    --------
    >>> from streamdrift_connectors import batches
    >>> [batch.offsets.tolist() for batch in batches(MemorySource({"x": [4, 5, 6]}, batch_rows=2))]
    [[0, 1], [2]]
    """

    def __init__(self, data: Any, batch_rows: int = 65_536, limits: Limits = Limits()) -> None:
        if batch_rows < 1:
            raise ValueError(f"batch_rows is {batch_rows}. Give 1 or more.")
        self._table = to_table(data, limits)
        self._batch_rows = batch_rows
        self._next = 0

    def open(self, position: Position | None) -> None:
        self._next = position["records"] if position else 0

    def read(self, timeout_seconds: float) -> Batch | None:
        if (left := self._table.num_rows - self._next) <= 0:
            return None
        batch = Batch.of(self._table.slice(self._next, min(left, self._batch_rows)), self._next)
        self._next += len(batch)
        return batch

    def position(self) -> Position:
        return {"records": self._next}

    def health(self) -> Health:
        return Health(True, {0: self._table.num_rows - self._next})

    def close(self) -> None:
        """Nothing is held open."""
