"""The rows of a DataFrame as batches, like those of any source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from streamdrift_connectors.codecs.attached import HEADER, attached_names
from streamdrift_connectors.kafka.client import Messages
from streamdrift_connectors.kafka.decoding import MessageDecoder
from streamdrift_connectors.kafka.topics import TOPIC_STRIDE

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import Batch
from streamdrift.integrations.spark.reports import first_of_task
from streamdrift.settings.values import ReadSettings
from streamdrift.tables import to_table

_KAFKA = ("topic", "value", "partition", "offset", "timestamp")
_ATTACHED = ("key", "headers")


@dataclass(frozen=True)
class Arrivals:
    """`kafka` are the columns of Kafka's that are needed, if it is a topic. Partitions are numbered by `topics`."""

    read: ReadSettings
    kafka: tuple[str, ...]
    topics: Sequence[str] = ()

    @classmethod
    def of(cls, frame: Any, read: ReadSettings) -> "Arrivals":
        if not set(_KAFKA) <= set(frame.columns):
            return cls(read, ())
        if "headers" not in frame.columns and any(name.startswith(HEADER) for name in attached_names(read.named)):
            raise SettingsError(
                'The reference has a header as a column. Read the topic with option("includeHeaders", True).'
            )
        attached = _ATTACHED if MessageDecoder(read).whole else ()
        return cls(read, (*_KAFKA, *(name for name in attached if name in frame.columns)))

    def needed(self, frame: Any) -> Any:
        return frame.select(*self.kafka) if self.kafka else frame

    def first_partition(self, topic: str) -> int:
        """A topic that has only just been found comes last."""
        return TOPIC_STRIDE * (self.topics.index(topic) if topic in self.topics else len(self.topics))

    def batches(self, arrivals: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
        if self.kafka:
            decoder = cache(partial(MessageDecoder, self.read))
            for rows in arrivals:
                for topic in (topics := pc.unique(rows["topic"]).to_pylist()):
                    own = rows if len(topics) == 1 else rows.filter(pc.equal(rows["topic"], topic))
                    yield decoder(topic).decode(self._messages(own, self.first_partition(topic)))
            return
        offset = first_of_task()
        for rows in arrivals:
            yield Batch.of(to_table(pa.Table.from_batches([rows]), self.read.limits), offset)
            offset += len(rows)

    def _messages(self, rows: pa.RecordBatch, first_partition: int) -> Messages:
        stamps = rows["timestamp"].cast(pa.int64()).fill_null(-1000).to_numpy() // 1000
        places = rows["partition"].to_numpy().astype(np.int32) + first_partition, rows["offset"].to_numpy()
        keys = rows["key"].to_pylist() if "key" in self.kafka else []
        listed = rows["headers"].to_pylist() if "headers" in self.kafka else []
        headers = [[(header["key"], header["value"]) for header in own or ()] for own in listed]
        return Messages(*places, stamps, rows["value"].to_pylist(), keys, headers)


def leaves(struct: Any, prefix: str = "") -> Iterator[str]:
    """The columns that a DataFrame of this schema has once it is flat."""
    for field in struct.fields:
        if hasattr(field.dataType, "fields"):
            yield from leaves(field.dataType, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name
