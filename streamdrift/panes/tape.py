"""Rows that are added at one end and dropped at the other."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Tape:
    """Adding to `rows` seldom copies those that are held. An array that it once was never changes."""

    def __init__(self, rows: NDArray[Any]) -> None:
        self.rows, self._room, self._end = rows, rows, len(rows)

    def add(self, rows: NDArray[Any], dtype: DTypeLike | None = None) -> None:
        """With a `dtype`, which is that of the rows held, they are converted as they are copied."""
        held = len(self.rows) + len(rows)
        if self._end + len(rows) > len(self._room):
            self._room = np.empty((held + len(self.rows) // 2, *rows.shape[1:]), dtype or rows.dtype)
            self._end = len(self.rows)
            self._room[: self._end] = self.rows
        self._room[self._end : self._end + len(rows)] = rows
        self._end += len(rows)
        self.rows = self._room[self._end - held : self._end]

    def drop(self, count: int) -> None:
        self.rows = self.rows[count:]
