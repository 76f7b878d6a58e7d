"""Batches kept as bytes, for input that is needed again but cannot be read again."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise

from streamdrift.core.errors import ServiceError
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch, Notice, Rejection


def batch_to_bytes(batch: Batch) -> bytes:
    """All but the payloads of rejected records."""
    records = {"table": batch.table, "partitions": batch.partitions, "offsets": batch.offsets}
    rejected = [(each.reason, each.partition, each.offset, each.detail) for each in batch.rejected]
    return pack(records | {"rejected": rejected, "notices": [(each.kind, each.message) for each in batch.notices]})


def batch_from_bytes(data: bytes) -> Batch:
    state = unpack(data)
    rejected, notices = [Rejection(*each) for each in state["rejected"]], [Notice(*each) for each in state["notices"]]
    return Batch(state["table"], state["partitions"], state["offsets"], rejected, notices)


class Spool:
    """Each iteration gives the same batches, from a temporary file that has no name and goes with `close`."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._unread = iter(batches)
        self._file = tempfile.TemporaryFile(prefix="streamdrift-")  # noqa: SIM115 (closed by `close`)
        self._ends = [0]

    def __iter__(self) -> Iterator[Batch]:
        for start, end in pairwise(self._ends):
            self._file.seek(start)
            yield batch_from_bytes(self._file.read(end - start))
        for batch in self._unread:
            self._keep(batch)
            yield batch

    def close(self) -> None:
        self._file.close()

    def _keep(self, batch: Batch) -> None:
        try:
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(batch_to_bytes(batch)))
        except OSError as error:
            raise ServiceError(
                f"Cannot keep a copy of the input in {tempfile.gettempdir()}: {error.strerror}. "
                "Point TMPDIR at a larger disk, or narrow the input with --since and --until."
            ) from error
