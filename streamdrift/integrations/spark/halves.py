"""Requests and responses that different tasks read. They are sent on by their id, so that one task has both.

There they meet in an envelope's own join. A call that is sent has a `Reading` of its own: the offset that its first
record has in `watch`, the number of calls before it in its message, and when it was first read.
"""

import hashlib
import math
import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from streamdrift_connectors.codecs.messages import messages_in
from streamdrift_connectors.envelopes.join import Held, Join, Reading
from streamdrift_connectors.envelopes.opening import Opener
from streamdrift_connectors.envelopes.rows import Rows
from streamdrift_connectors.kafka.topics import TOPIC_STRIDE

from streamdrift.core.ports import Batch
from streamdrift.integrations.spark.reports import Kind, Reporter
from streamdrift.schema import Schema

# A half that waits, and none of its content: the `call`-th of a message, which was first read at `since` seconds after
# 1970. `number` is the offset of its first record, or -1 if it gives none itself.
WAITING = pa.schema(
    {
        "topic": pa.string(),
        **dict.fromkeys(("partition", "offset", "call", "number"), pa.int64()),
        "since": pa.float64(),
    }
)
# A message of many calls travels with each of them.
_SENT_BYTES = 16 * 2**20
_BEFORE_ALL = -1


@dataclass(frozen=True)
class Overdue:
    """A half waits no longer if it was read by `read`, or by `read_in_backlog` and Kafka dates it before `dated`."""

    read: float = -math.inf
    read_in_backlog: float = -math.inf
    dated: float = -math.inf

    def covers(self, held: Held) -> bool:
        since = held.reading.clock
        return since <= self.read or (since <= self.read_in_backlog and (held.message.time or 0) < self.dated)


class _Diverted(Join):
    """From the first half on, it passes no call and keeps all in `taken`."""

    def __init__(self) -> None:
        super().__init__(math.inf)
        self.taken: list[Held] = []

    def add(self, arrivals: Iterable[Held]) -> None:
        arrivals = list(arrivals)
        self.has_halves = self.has_halves or any(held.call.half for held in arrivals)
        if self.has_halves:
            self.taken += arrivals
        else:
            super().add(arrivals)


class Sender:
    """Opens the whole calls of a task where they are, and sends the others on.

    Those of a topic arrive in the order of Kafka's times. Any others have no order, and arrive in that of their ids.
    """

    def __init__(self, opener: Opener, reporter: Reporter, now: float, *, kafka: bool) -> None:
        self._opener, self._reporter, self._now, self._kafka = opener, reporter, now, kafka
        self._join = opener.join = _Diverted()
        reporter.account.numbers = opener.numbers

    def sent(self) -> Iterator[pa.RecordBatch]:
        """Call it after each batch that the opener has given."""
        if not self._join.calls:
            taken, self._join.taken = self._join.taken, []
            yield from _rows(self._reporter, (self._addressed(held, call) for held, call in _counted(taken)))

    def _addressed(self, held: Held, call: int) -> tuple[int | None, Held]:
        message, inputs, numbers = held.message, held.call.inputs, self._opener.numbers
        number, stamps = message.offset, self._reporter.account.stamps
        if isinstance(inputs, Rows):
            number = max(number, numbers.get(message.partition, 0))
            numbers[message.partition] = number + inputs.count
        held.reading = Reading(number, call, self._now)
        if not self._kafka:
            return None, held
        # Each partition keeps its order.
        stamps[message.partition] = max(message.time or 0, stamps.get(message.partition, 0))
        return stamps[message.partition], held


def recalled(opener: Opener, reporter: Reporter, batches: Iterable[Batch], waiting: pa.Table) -> Iterator[Any]:
    """Send on the `waiting` halves among these messages. The account counts those that were found."""
    columns = (waiting[name].to_pylist() for name in ("topic", "partition", "offset", "call"))
    wanted, found = {place: row for row, place in enumerate(zip(*columns, strict=True))}, list[int]()
    numbers, since = waiting["number"].to_pylist(), waiting["since"].to_pylist()

    def chosen(batch: Batch) -> Iterator[tuple[int, Held]]:
        for held, call in _counted(opener.calls_in(messages_in(batch), Reading(0, None, 0), [])):
            if (row := wanted.get(_place(held, call))) is not None:
                found.append(row)
                held.reading = Reading(max(numbers[row], held.message.offset), call, since[row])
                yield _BEFORE_ALL, held

    for batch in batches:
        yield from _rows(reporter, chosen(batch))
    reporter.account.recalled = len(found)


class Meeting(Opener):
    """Joins the calls that were sent to one task, and opens them `like` another opener."""

    def __init__(self, like: Opener, schema: Schema) -> None:
        super().__init__(like._envelope, like._naming, own_offsets=True)
        self.numbers, output, roles = like.numbers, self._naming.output, self._naming.roles.names
        names = [field.name for field in schema.fields] if output else []
        self._of_responses = [name for name in names if name in roles or name.partition(".")[0] == output]
        self._answered = False

    def records(self, arrivals: Iterable[pa.RecordBatch], reporter: Reporter, overdue: Overdue) -> Iterator[Batch]:
        """The halves that are left and not `overdue` go into the account."""
        for rows in arrivals:
            for content in rows["content"].to_pylist():
                held = pickle.loads(content)
                held.at = self.at = self.at + len(content)
                self.join.add([held])
            yield self._next(-math.inf)
            while self.is_ready():
                yield self._next(-math.inf)
        join, staying = self.join, list[tuple[Any, ...]]()
        for queue in (join.calls, join.responses):
            leaving = deque[Held]()
            for held in queue:
                if held.waits and held.call.id is not None and not overdue.covers(held):
                    number = held.reading.number if queue is join.calls else -1
                    staying.append((*_place(held, held.reading.before), number, held.reading.clock))
                else:
                    leaving.append(held)
            queue.clear()
            queue.extend(leaving)
        if staying:
            reporter.account.waiting.append(pa.table(list(zip(*staying, strict=True)), WAITING))
        while join.calls or join.responses:
            yield self._next(math.inf)

    def _next(self, read_before: float) -> Batch:
        self._answered = False
        batch = self.batch((), Reading(0, None, 0), read_before)
        if self._answered or not len(batch):
            return batch
        # A task may well get only calls that went unanswered. Their outputs lack values, and are not absent.
        table = batch.table
        for name in (name for name in self._of_responses if name not in batch.table.column_names):
            table = table.append_column(name, pa.nulls(len(table)))
        return replace(batch, table=table)

    def _places(self, calls: list[Held], counts: NDArray[np.int64]) -> NDArray[np.int64]:
        self._answered |= any(each.other or each.call.outputs for each in calls)
        partitions, starts = np.array([(each.message.partition, each.reading.number) for each in calls], np.int64).T
        # Only a log's first records are doubted, and the opener knows those by their having no numbers before them.
        self.numbers.setdefault(int(partitions[0]), int(starts[0]))
        offsets = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        return np.stack([np.repeat(partitions, counts), offsets])


def spans(waiting: pa.Table) -> Mapping[str, Mapping[int, tuple[int, int]]]:
    """The first and the last offset at which a half waits, by topic and partition."""
    found: dict[str, dict[int, tuple[int, int]]] = {}
    for row in waiting.group_by(["topic", "partition"]).aggregate([("offset", "min"), ("offset", "max")]).to_pylist():
        found.setdefault(row["topic"], {})[row["partition"]] = row["offset_min"], row["offset_max"]
    return found


def _place(held: Held, call: int) -> tuple[str, int, int, int]:
    return held.message.topic, held.message.partition % TOPIC_STRIDE, held.message.offset, call


def _counted(calls: Iterable[Held]) -> Iterator[tuple[Held, int]]:
    """Each with the number of calls before it in its message."""
    last, count = None, 0
    for held in calls:
        place = held.message.partition, held.message.offset
        last, count = place, count + 1 if place == last else 0
        yield held, count


def _rows(reporter: Reporter, calls: Iterable[tuple[int | None, Held]]) -> Iterator[pa.RecordBatch]:
    """Each call comes after its place in the order, or None for that of its id."""
    rows, size = list[tuple[int, bytes, int]](), 0

    def taken() -> pa.RecordBatch:
        places, contents, keys = zip(*rows, strict=True)
        rows.clear()
        return reporter.rows(Kind.CALL, places, pa.array(contents, pa.binary()), keys)

    for place, held in calls:
        identity = f"{held.message.partition}:{held.message.offset}" if held.call.id is None else held.call.id
        key = int.from_bytes(hashlib.blake2b(identity.encode(errors="replace"), digest_size=8).digest(), signed=True)
        rows.append((key if place is None else place, pickle.dumps(held), key))
        if (size := size + len(rows[-1][1])) > _SENT_BYTES:
            size = 0
            yield taken()
    if rows:
        yield taken()
