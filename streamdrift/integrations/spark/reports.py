"""The rows in which tasks report, and how the driver takes them: in order, and a bounded share at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from streamdrift.core.errors import require
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Notice, Rejection, State

# Rows of one kind are in order by `place` and then `tie`, and are joined by `key`.
COLUMNS = "kind byte, place long, tie long, key long, content binary"
_ROW_BYTES = 32
# What the driver fetches at once. Spark refuses a result of over a gigabyte.
_SHARE_BYTES = 32 * 2**20
_MOST_NOTICES = 100
_TASK_ROWS = 2**33
# The driver judges a partition's clock by so many of its last times in each task.
TAIL_ROWS = 16_384

# The offsets of some records of one partition, above their event times.
Tail = NDArray[np.int64]


class Kind(IntEnum):
    ACCOUNT, SUMMARY, REJECTIONS, PREDICTION, LABEL, CALL = range(6)


def first_of_task() -> int:
    """Rows are numbered as by Spark's monotonically_increasing_id, so a retried task gives the same numbers."""
    task = require("pyspark", "spark").TaskContext.get()
    return task.partitionId() * _TASK_ROWS if task else 0


@dataclass
class Account:
    """What one task, or several, set aside, noticed and reported.

    `sizes` are the bytes of each kind of row. `labelled` counts the labels that were read, and `recalled` the waiting
    halves that were found again. By partition: `tails` are those of its records, `numbers` is the offset of an
    envelope's next record, and `stamps` is Kafka's time of its last call. `waiting` are the halves that still wait.
    """

    rejected: Counter[str] = field(default_factory=Counter)
    notices: dict[Notice, None] = field(default_factory=dict)
    sizes: Counter[int] = field(default_factory=Counter)
    labelled: int = 0
    recalled: int = 0
    tails: dict[int, Tail] = field(default_factory=dict)
    numbers: dict[int, int] = field(default_factory=dict)
    stamps: dict[int, int] = field(default_factory=dict)
    waiting: list[pa.Table] = field(default_factory=list)

    def add(self, other: "Account") -> None:
        self.rejected += other.rejected
        self.notices |= other.notices
        self.sizes += other.sizes
        self.labelled += other.labelled
        self.recalled += other.recalled
        self.waiting += other.waiting
        for partition, tail in other.tails.items():
            self.tails[partition] = np.hstack([self.tails.get(partition, tail[:, :0]), tail])
        for own, others in ((self.numbers, other.numbers), (self.stamps, other.stamps)):
            own |= {partition: max(value, own.get(partition, value)) for partition, value in others.items()}

    def state(self) -> State:
        notices = [[notice.kind, notice.message] for notice in self.notices]
        keyed: dict[str, Any] = {"sizes": list(self.sizes.items()), "tails": list(self.tails.items())}
        keyed |= {"numbers": list(self.numbers.items()), "stamps": list(self.stamps.items())}
        counts = {"rejected": self.rejected, "labelled": self.labelled, "recalled": self.recalled}
        return keyed | counts | {"notices": notices, "waiting": self.waiting}

    @classmethod
    def from_state(cls, state: State) -> "Account":
        notices = dict.fromkeys(Notice(*notice) for notice in state["notices"])
        counts = Counter(dict(state["sizes"])), state["labelled"], state["recalled"]
        keyed = dict(state["tails"]), dict(state["numbers"]), dict(state["stamps"])
        return cls(Counter(state["rejected"]), notices, *counts, *keyed, state["waiting"])


class Reporter:
    """One task's. With `letters` it reports each rejection, and otherwise only counts them."""

    def __init__(self, *, letters: bool = False) -> None:
        self.account, self.letters = Account(), letters
        self._next = first_of_task()

    def rows(self, kind: Kind, places: ArrayLike, contents: pa.Array, keys: ArrayLike = 0) -> pa.RecordBatch:
        count, first = len(contents), self._next
        self._next += count
        self.account.sizes[kind] += contents.nbytes + count * _ROW_BYTES
        place, key = (np.broadcast_to(each, count).astype(np.int64) for each in (places, keys))
        kinds, ties = np.full(count, kind, np.int8), np.arange(first, first + count)
        return pa.record_batch({"kind": kinds, "place": place, "tie": ties, "key": key, "content": contents})

    def row(self, kind: Kind, place: int, state: State) -> pa.RecordBatch:
        return self.rows(kind, place, pa.array([pack(state, compress=True)], pa.binary()))

    def notice(self, notices: Sequence[Notice]) -> None:
        self.account.notices |= dict.fromkeys(notices[: max(0, _MOST_NOTICES - len(self.account.notices))])

    def reject(self, rejections: Sequence[Rejection]) -> Iterator[pa.RecordBatch]:
        self.account.rejected.update(rejection.reason for rejection in rejections)
        if self.letters and rejections:
            letters = pa.table({name: [getattr(each, name) for each in rejections] for name in vars(rejections[0])})
            yield self.row(Kind.REJECTIONS, rejections[0].partition, {"letters": letters})

    def follow(self, partitions: NDArray[np.int32], offsets: NDArray[np.int64], times: NDArray[np.int64]) -> None:
        tails = self.account.tails
        for partition in np.unique(partitions).tolist():
            rows = np.flatnonzero(partitions == partition)[-TAIL_ROWS:]
            tail = np.stack([offsets[rows], times[rows]])
            tails[partition] = np.hstack([tails.get(partition, tail[:, :0]), tail])[:, -TAIL_ROWS:]

    def close(self) -> pa.RecordBatch:
        return self.row(Kind.ACCOUNT, 0, self.account.state())


class Reports:
    """What some runs of tasks have reported. It lies on the executors' disks until `close`.

    Spark hands on the output of one attempt of each task, so a retried task counts once.
    """

    def __init__(self) -> None:
        self.account = Account()
        self._frames: list[Any] = []

    def gather(self, frame: Any) -> None:
        """Run the tasks of a DataFrame of such rows."""
        self._frames.append(frame := frame.persist(require("pyspark", "spark").StorageLevel.DISK_ONLY))
        for row in frame.where(f"kind = {Kind.ACCOUNT}").collect():
            self.account.add(Account.from_state(unpack(bytes(row["content"]))))

    def of(self, kind: Kind) -> Any:
        return united(frame.where(f"kind = {kind}") for frame in self._frames)

    def shares(self, kind: Kind) -> int:
        """Into how many the rows of a kind are cut."""
        return -(-self.account.sizes[kind] // _SHARE_BYTES)

    def in_order(self, kind: Kind, frame: Any) -> Any:
        """`frame` has the rows of this kind, perhaps with further columns."""
        cut = (
            frame.coalesce(1)
            if (shares := self.shares(kind)) == 1
            else frame.repartitionByRange(shares, "place", "tie")
        )
        return cut.sortWithinPartitions("place", "tie")

    def states(self, kind: Kind) -> Iterator[tuple[int, State]]:
        """In order, each after its place."""
        for row in self.in_order(kind, self.of(kind)).toLocalIterator() if self.shares(kind) else ():
            yield row["place"], unpack(bytes(row["content"]))

    def rejections(self) -> Iterator[Rejection]:
        for _, state in self.states(Kind.REJECTIONS):
            yield from (Rejection(**fields) for fields in state["letters"].to_pylist())

    def close(self) -> None:
        while self._frames:
            self._frames.pop().unpersist()
        self.account = Account()


def united(frames: Iterable[Any]) -> Any:
    return reduce(lambda some, more: some.union(more), frames)
