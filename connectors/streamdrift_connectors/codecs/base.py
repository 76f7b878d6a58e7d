"""What every decoder gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.ports import Batch, Notice, Rejection

# Of a record that is too large, this much goes to the dead letters.
KEPT_BYTES = 4096


class TooManyCells(Exception):
    """The records would make too large a table together. Decode fewer of them at a time."""


class Failure(NamedTuple):
    """The record at `place`, counting from 0, could not be decoded. The other fields are those of a Rejection."""

    place: int
    reason: str
    detail: str
    payload: bytes | None = None


@dataclass(frozen=True)
class Undecodable:
    """Stands in for the value of a message. `detail` says why there is none, without any of the message's values."""

    detail: str
    reason: str = "malformed"

    def failure(self, place: int, payload: bytes) -> Failure:
        return Failure(place, self.reason, self.detail, payload)


@dataclass(frozen=True)
class Decoded:
    """Each record is a row of the table, or else one of the `failures`."""

    table: pa.Table
    failures: Sequence[Failure] = ()
    notices: Sequence[Notice] = ()

    @classmethod
    def of(cls, table: pa.Table, notices: Sequence[Notice] = ()) -> "Decoded":
        return cls(table, (), notices)

    @classmethod
    def nothing(cls, failures: Sequence[Failure] = (), notices: Sequence[Notice] = ()) -> "Decoded":
        return cls(pa.table({}), failures, notices)

    @property
    def records(self) -> int:
        return len(self.table) + len(self.failures)

    @property
    def kept(self) -> NDArray[np.int64]:
        """The place of each row of the table among the records."""
        places = np.arange(self.records, dtype=np.int64)
        return np.delete(places, [failure.place for failure in self.failures]) if self.failures else places

    def batch(self, first_offset: int) -> Batch:
        """The records as consecutive ones of partition 0."""
        rejected = [Rejection(f.reason, 0, first_offset + f.place, f.detail, f.payload) for f in self.failures]
        return Batch(self.table, np.zeros(len(self.table), np.int32), self.kept + first_offset, rejected, self.notices)


class Decoder(Protocol):
    def decode(self, payloads: Sequence[bytes]) -> Decoded:
        """One record for each payload. Never raises for a bad one."""


def too_large(place: int, limit: int, payload: bytes) -> Failure:
    detail = f"the record is larger than {limit:,} bytes; see --limit record_bytes"
    return Failure(place, "too_large", detail, payload[:KEPT_BYTES])
