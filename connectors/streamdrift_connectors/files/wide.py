"""A wide Parquet file, read a block of columns at a time.

A reader holds the dictionary and a page of every column that it reads. With large groups of rows that is up to two
megabytes a column, however few rows are asked for.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streamdrift.core.shelf import Shelf
from streamdrift.settings.values import MEBIBYTE

# A reader of all columns may hold the first, and the reader of a block holds the second.
_WHOLE_BYTES, _BLOCK_BYTES = 256 * MEBIBYTE, 32 * MEBIBYTE
_PROBED_COLUMNS, _PROBED_ROWS = 32, 8


class Blocks(NamedTuple):
    """The `columns` of each block, and the size of a row in memory."""

    columns: list[list[str]]
    row_bytes: float

    @classmethod
    def of(cls, reader: Any, group: int, names: Sequence[str]) -> "Blocks | None":
        """By what the start of a `group` takes, since the file does not list its pages. None if it is narrow enough."""
        blocks, held, size = [list[str]()], [0], 0.0
        for start in range(0, len(names), _PROBED_COLUMNS) if len(names) > _PROBED_COLUMNS else ():
            some, before = list(names[start : start + _PROBED_COLUMNS]), pa.total_allocated_bytes()
            first = next(batches := reader.iter_batches(_PROBED_ROWS, [group], some, use_threads=False))
            taken = pa.total_allocated_bytes() - before
            del batches
            # A name may also pick a column of the same name, or a member of a struct.
            if first.schema.names != some:
                return None
            if held[-1] + taken > _BLOCK_BYTES and blocks[-1]:
                blocks, held = [*blocks, []], [*held, 0]
            blocks[-1] += some
            held[-1] += taken
            size += first.get_total_buffer_size() / max(first.num_rows, 1)
        return cls(blocks, size) if sum(held) > _WHOLE_BYTES else None

    def batches(self, reader: Any, rows: int, groups: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Each group goes through a shelf, block by block."""
        shelf = Shelf[tuple[int, int], pa.RecordBatch]()
        for group in groups:
            for block, columns in enumerate(self.columns):
                for number, batch in enumerate(reader.iter_batches(rows, [group], columns, use_threads=False)):
                    shelf[block, number] = batch
            for number in range(len(shelf) // len(self.columns)):
                parts = [shelf.pop((block, number)) for block in range(len(self.columns))]
                layout = pa.schema([field for part in parts for field in part.schema], parts[0].schema.metadata)
                yield pa.RecordBatch.from_arrays([array for part in parts for array in part.columns], schema=layout)
