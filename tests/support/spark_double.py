"""As much of Spark and Kafka as the integration uses, in one process and without a JVM."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.support.needs import module

_ARROW_ROWS = 1000
_MESSAGES = pa.schema(
    {"topic": pa.string(), "key": pa.binary(), "value": pa.binary()}
    | {"partition": pa.int32(), "offset": pa.int64(), "timestamp": pa.timestamp("us", "UTC")}
)


def messages(values, topic="log", partition=0, first=0, stamps=None):
    """Rows as Spark reads them from one partition. A value is bytes, None, or what is sent as JSON."""
    encoded = [each if each is None or isinstance(each, bytes) else json.dumps(each).encode() for each in values]
    count = len(encoded)
    columns = [topic] * count, [None] * count, encoded, [partition] * count, list(range(first, first + count))
    return pa.table([*columns, [1_709_251_200_000_000] * count if stamps is None else list(stamps)], _MESSAGES)


class Frame:
    """A DataFrame whose tasks have run."""

    isStreaming = False

    def __init__(self, parts, session=None):
        self.parts, self.sparkSession = list(parts), session or Session()
        self.columns = self.parts[0].column_names
        self.schema = SimpleNamespace(fields=[SimpleNamespace(name=name, dataType=None) for name in self.columns])

    def _with(self, parts):
        return Frame(parts, self.sparkSession)

    def _itself(self, *_):
        return self

    persist = unpersist = _itself

    def select(self, *names):
        return self._with(part.select(names) for part in self.parts)

    def where(self, condition):
        name, value = re.fullmatch(r"(\w+) = (\d+)", condition).groups()
        return self._with(part.filter(pc.field(name) == int(value)) for part in self.parts)

    def union(self, other):
        return self._with(self.parts + other.parts)

    def mapInArrow(self, task, schema):
        kinds = {"byte": pa.int8(), "long": pa.int64(), "binary": pa.binary()}
        schema, parts = pa.schema({name: kinds[kind] for name, kind in map(str.split, schema.split(","))}), []
        context = module("pyspark", "spark").TaskContext
        for number, part in enumerate(self.parts):
            context._setTaskContext(SimpleNamespace(partitionId=lambda number=number: number))
            try:
                parts.append(pa.Table.from_batches(task(iter(part.combine_chunks().to_batches(_ARROW_ROWS))), schema))
            finally:
                context._setTaskContext(None)
        return self._with(parts)

    def repartition(self, count, name):
        whole = pa.concat_tables(self.parts)
        return self._with(whole.filter(whole[name].to_numpy() % count == number) for number in range(count))

    def coalesce(self, _):
        return self._with([pa.concat_tables(self.parts)])

    def repartitionByRange(self, count, *names):
        whole = pa.concat_tables(self.parts).sort_by([(name, "ascending") for name in names])
        return self._with(whole.take(rows[::-1]) for rows in np.array_split(np.arange(len(whole)), count))

    def sortWithinPartitions(self, *names):
        return self._with(part.sort_by([(name, "ascending") for name in names]) for part in self.parts)

    def groupBy(self, key):
        """For `max_by("place", "tie").alias("label")` alone."""
        groups = pa.concat_tables(self.parts).sort_by("tie").group_by(key, use_threads=False)
        latest = groups.aggregate([("place", "last")]).rename_columns({"place_last": "label"})
        return SimpleNamespace(agg=lambda _: self._with([latest]))

    def join(self, other, key, how):
        return self._with(part.join(other.parts[0], key, join_type=f"{how} outer") for part in self.parts)

    def collect(self):
        return [row for part in self.parts for row in part.to_pylist()]

    toLocalIterator = collect


class Session:
    """`logs` has the messages of each topic and partition."""

    _jvm = None

    def __init__(self):
        self.logs = {}
        self.sparkContext = SimpleNamespace(
            broadcast=lambda value: SimpleNamespace(value=value, unpersist=lambda: None),
            getLocalProperty=lambda _: "query",
            defaultParallelism=3,
        )
        self.read = SimpleNamespace(format=lambda _: SimpleNamespace(options=self._reader))

    def createDataFrame(self, table, schema):
        return Frame([table], self)

    def _reader(self, startingoffsets, endingoffsets, **_):
        starts, ends, parts = json.loads(startingoffsets), json.loads(endingoffsets), []
        for topic, partition in ((topic, partition) for topic, own in starts.items() for partition in own):
            offset = pc.field("offset")
            within = (offset >= starts[topic][partition]) & (offset < ends[topic][partition])
            parts.append(self.logs[topic, int(partition)].filter(within))
        return SimpleNamespace(load=lambda: Frame(parts, self))


class Stream:
    """A streaming DataFrame of Kafka's, its writer and its query."""

    isStreaming, columns, lastProgress = True, _MESSAGES.names, None

    def __init__(self):
        self.sparkSession, self.writeStream, self._ends, self._unread = Session(), self, {}, []

    def _itself(self, *_):
        return self

    option = start = stop = _itself

    def exception(self):
        return None

    def foreachBatch(self, function):
        self._function = function
        return self

    def produce(self, topic, values, partition=0, stamps=None):
        logs, place = self.sparkSession.logs, (topic, partition)
        self._unread.append(new := messages(values, topic, partition, self._ends.get(place, 0), stamps))
        logs[place] = pa.concat_tables([logs.get(place, new[:0]), new])
        self._ends[place] = self._ends.get(place, 0) + len(new)

    def trigger_batch(self, number):
        """With a task for each call of `produce`. If it fails, the next has the same messages."""
        self._function(Frame(self._unread or [messages([])], self.sparkSession), number)
        self._unread = []


def stand_in(monkeypatch, *topics):
    """For the few calls that go to the JVM and not through a DataFrame. A stream subscribes to these topics."""
    module("pyspark", "spark")
    monkeypatch.setattr("pyspark.sql.functions.max_by", lambda *_: SimpleNamespace(alias=lambda _: None))
    monkeypatch.setattr(
        "streamdrift.integrations.spark.topics.kafka_options", lambda _: [{"subscribe": ",".join(topics)}]
    )
    monkeypatch.setattr("streamdrift.integrations.spark.topics.Topics.ids", lambda _: {})
