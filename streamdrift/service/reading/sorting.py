"""Sorting a log that may not fit in memory: sorted runs on disk, then a merge."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.errors import ServiceError
from streamdrift.core.ports import Batch
from streamdrift.settings.values import MEBIBYTE
from streamdrift.tables import concat_tables

RUN_BYTES = 64 * MEBIBYTE
_PIECES_A_RUN = 64
_BATCH_ROWS = 65_536


class _Rows(NamedTuple):
    """`keys` has a row each of times, partitions and offsets."""

    table: pa.Table
    keys: NDArray[np.int64]

    def cut(self, start: int, stop: int) -> "_Rows":
        return _Rows(self.table.slice(start, min(stop, self.keys.shape[1]) - start), self.keys[:, start:stop])


def _join(parts: list[_Rows]) -> _Rows:
    return _Rows(concat_tables([part.table for part in parts]), np.concatenate([part.keys for part in parts], axis=1))


def _in_order(parts: list[_Rows], rows: int) -> Iterator[_Rows]:
    table, keys = _join(parts)
    parts.clear()
    table, order = table.combine_chunks(), np.argsort(keys[0], kind="stable")
    for start in range(0, len(order), rows):
        taken = order[start : start + rows]
        yield _Rows(table.take(taken) if table.num_columns else table.slice(0, len(taken)), keys[:, taken])


def by_time(timed: Iterable[tuple[Batch, NDArray[np.int64]]]) -> Iterator[Batch]:
    """The records in order of their times, after empty batches that carry the rejections and notices."""
    with contextlib.ExitStack() as files:
        runs: list[Iterator[_Rows]] = []
        held: list[_Rows] = []
        size = 0
        for batch, times in timed:
            yield Batch(pa.table({}), batch.partitions[:0], batch.offsets[:0], batch.rejected, batch.notices)
            if len(batch):
                held.append(_Rows(batch.table, np.stack([times, batch.partitions, batch.offsets])))
                size += batch.table.nbytes + held[-1].keys.nbytes
            if size > RUN_BYTES:
                runs.append(_spill(held, files))
                size = 0
        if runs and held:
            runs.append(_spill(held, files))
        for table, keys in _merge(runs) if runs else _in_order(held, _BATCH_ROWS) if held else ():
            yield Batch(table, keys[1].astype(np.int32), np.ascontiguousarray(keys[2]))


def _spill(held: list[_Rows], files: contextlib.ExitStack) -> Iterator[_Rows]:
    rows = sum(part.keys.shape[1] for part in held) // _PIECES_A_RUN + 1
    try:
        file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pieces = 0
        for table, keys in _in_order(held, rows):
            np.save(file, keys)
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            pieces += 1
        file.seek(0)
    except OSError as error:
        raise ServiceError(
            f"Sorting the log needs more room in {tempfile.gettempdir()} ({error}). Set TMPDIR to a larger folder."
        ) from error
    return _load(file, pieces)


def _load(file: IO[bytes], pieces: int) -> Iterator[_Rows]:
    for _ in range(pieces):
        keys = np.load(file)
        yield _Rows(pa.ipc.open_stream(file).read_all(), keys)


def _merge(runs: list[Iterator[_Rows]]) -> Iterator[_Rows]:
    heads = {run: next(run) for run in runs}
    full = {run: head.keys.shape[1] for run, head in heads.items()}
    while heads:
        # No run has an earlier record on disk than the last that is held of it.
        bound = min(head.keys[0, -1] for head in heads.values())
        ready = []
        for run, head in list(heads.items()):
            count, held = int(np.searchsorted(head.keys[0], bound, "right")), head.keys.shape[1]
            if not count:
                continue
            ready.append(head.cut(0, count))
            rest = [head.cut(count, held)] if count < held else []
            if held - count < full[run] and (following := next(run, None)) is not None:
                rest.append(following)
            if rest:
                heads[run] = _join(rest)
            else:
                del heads[run]
        yield from _in_order(ready, _BATCH_ROWS)
