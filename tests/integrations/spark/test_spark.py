import contextlib
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamdrift
from streamdrift.core.errors import SettingsError
from streamdrift.integrations import spark
from streamdrift.integrations.spark.plans import committed_only, with_options
from streamdrift.integrations.spark.reports import Kind, Reports
from streamdrift.service.store.database import Archive
from tests.support import commands, parity
from tests.support.kafka import kafka_broker  # noqa: F401
from tests.support.orders import breaks, in_shops, incidents, orders
from tests.support.spark import connector_jars, session

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(orders(0, 20_000), time="ts", id="order", hop="1m", window="1m,8m", false_alarm_every="300d")


@pytest.fixture(scope="module")
def records():
    return orders(20_000, 12_000, faults=[(24_000, 26_000), (29_000, 30_000)])


@pytest.fixture(scope="module")
def expected(reference, records):
    monitor = streamdrift.Monitor(reference)
    events = [event.to_dict() for event in monitor.update(records) + monitor.finish()]
    assert [decision[0] for _, decision in incidents(events)].count("incident_closed") == 2
    assert [event["event"] for event in breaks(events)].count("break_closed") == 2
    return incidents(events), breaks(events)


@pytest.fixture(scope="module")
def topic(kafka_broker, records):  # noqa: F811
    name = kafka_broker.create_topic(partitions=3)
    kafka_broker.abort(name, records[:40])
    kafka_broker.produce(name, [*records[:500], b"{broken", *records[500:]])
    return kafka_broker.address("PLAINTEXT"), name


@pytest.fixture(scope="module")
def served(kafka_broker, tmp_path_factory):  # noqa: F811
    """KServe's requests and responses in two topics, labels in a third, and what `streamdrift replay` makes of them.

    Each micro-batch has as large a share of every partition, so halves wait at its end.
    """
    folder, name = tmp_path_factory.mktemp("served"), kafka_broker.create_topic()
    streamdrift.fit(parity.scored(0, 9000), **parity.FIT).save(folder / "reference.sdref")
    bare, labels = parity.parted(parity.scored(9000, 3000, wrong=range(9300, 10_200)))
    (requests, responses), stamps = parity.halves(bare), [each["ts"] for each in bare]
    topics = [kafka_broker.create_topic(f"{name}-{kind}", 2, retention_ms=-1) for kind in ("requests", "responses")]
    kafka_broker.produce(topics[0], [b"{broken", *requests], timestamps_ms=[stamps[0], *stamps])
    kafka_broker.produce(topics[1], responses, [n % 2 * (n < 1000) for n in range(3000)], stamps)
    kafka_broker.produce(name, labels)
    address = f"kafka://{kafka_broker.bootstrap}/"
    options = {"envelope": "kserve", "labels": address + name, "dead_letters": str(folder / "letters.jsonl")}
    (folder / "options.json").write_text(json.dumps(options))
    options["dead_letters"] = folder / "expected.jsonl"
    return folder, topics, name, streamdrift.replay(address + ",".join(topics), folder / "reference.sdref", **options)


@pytest.fixture(scope="module")
def restarted(reference, topic, served, tmp_path_factory):
    """The folder of a query on the orders. That of `served` is killed and restarted along with it."""
    connector_jars()
    reference.save((folder := tmp_path_factory.mktemp("orders")) / "reference.sdref")
    queries = f"{served[0]},{folder}", topic[0], f"{served[2]}-.*,{topic[1]}"
    command = [sys.executable, "-m", "tests.support.spark_query", *queries, "3000"]
    assert subprocess.run([*command, "incident_closed"], start_new_session=True).returncode == -9
    with contextlib.closing(Archive(served[0] / "state", "default")) as state:
        assert len(state.checkpoint()["envelope"]["waiting"])
    subprocess.run(command, start_new_session=True, check=True)
    return folder


@pytest.mark.usefixtures("restarted")
def test_halves_labels_and_dead_letters_outlast_a_kill(served):
    folder, *_, expected = served
    events = commands.read_events(folder / "events.jsonl")
    assert "performance" in {signal["kind"] for event in events for signal in event["signals"]}
    assert [event["event"] for event in events].count("incident_closed") == 2
    assert parity.once(events)[:-1] == parity.near([event.to_dict() for event in expected.events[:-1]])
    assert (events[-1]["rows"], events[-1]["rejected_by_reason"]) == (3000, {"malformed": 1})
    assert commands.read_events(folder / "letters.jsonl") == commands.read_events(folder / "expected.jsonl")


def test_a_query_that_is_killed_and_restarted_gives_the_events_of_one_monitor(restarted, expected):
    events = commands.read_events(restarted / "events.jsonl")
    assert (incidents(events), breaks(events)) == expected
    assert [event["event"] for event in events].count("incident_closed") == 3
    assert (events[-1]["rows"], events[-1]["rejected"]) == (12_000, 1)
    assert 'streamdrift_incidents_total{monitor="default"} 2.0' in (restarted / "metrics.txt").read_text()
    assert "amount" in (restarted / "page.txt").read_text()
    assert "amount" in commands.streamdrift("explain", "--state", restarted / "state").out


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    running = session(tmp_path_factory.mktemp("spark"))
    yield running
    running.stop()


def test_files_in_any_order_with_a_retried_task_give_the_events_of_one_monitor(
    cluster, reference, records, expected, tmp_path
):
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "log.parquet")
    frame = cluster.read.parquet(str(tmp_path / "log.parquet")).repartition(4)

    def failing_once(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 1 and TaskContext.get().attemptNumber() == 0:
            (tmp_path / "failed").touch()
            raise RuntimeError("lost")

    monitor = streamdrift.Monitor(reference)
    events = [event.to_dict() for event in spark.replay(frame.mapInArrow(failing_once, frame.schema), monitor)]
    assert (tmp_path / "failed").exists()
    assert (incidents(events), breaks(events)) == expected
    assert events[-1]["rows"] == len(records)
    top = next(event for event in events if event["event"] == "explanation")["records"][:10]
    assert all(24_000 <= int(record["id"][1:]) < 26_000 for record in top)


def test_a_break_in_a_segment_is_that_of_one_monitor(cluster, tmp_path):
    options = {"time": "ts", "id": "order", "hop": "2m", "false_alarm_every": "300d"}
    reference = streamdrift.fit(in_shops(orders(0, 20_000)), segment="shop", **options)
    records, monitor = in_shops(orders(20_000, 6000), faults=[(21_000, 23_000)]), streamdrift.Monitor(reference)
    expected = breaks(event.to_dict() for event in monitor.update(records) + monitor.finish())
    assert (expected[0]["segment"], expected[-1]["event"]) == ({"shop": "007"}, "break_closed")
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "log.parquet")
    frame, on_spark = cluster.read.parquet(str(tmp_path / "log.parquet")).repartition(3), streamdrift.Monitor(reference)
    assert breaks(event.to_dict() for event in spark.replay(frame, on_spark)) == expected
    assert on_spark.snapshot().segments == monitor.snapshot().segments


def test_a_topic_is_decoded_on_the_executors(cluster, reference, topic, expected):
    frame = (
        cluster.read.format("kafka").option("kafka.bootstrap.servers", topic[0]).option("subscribe", topic[1]).load()
    )
    events = [event.to_dict() for event in spark.replay(frame.where("offset >= 0"), streamdrift.Monitor(reference))]
    assert (incidents(events), breaks(events)) == expected
    assert (events[-1]["rows"], events[-1]["rejected_by_reason"]) == (12_000, {"malformed": 1})


def test_halves_and_labels_are_joined_on_the_executors(cluster, kafka_broker, served, tmp_path, monkeypatch):  # noqa: F811
    folder, topics, name, expected = served
    # The predictions come to the driver in two shares, and the calls are joined in two tasks as it is.
    monkeypatch.setattr(
        Reports, "shares", lambda self, kind: min(self.account.sizes[kind], 1 + (kind == Kind.PREDICTION))
    )
    reader = cluster.read.format("kafka").option("kafka.bootstrap.servers", kafka_broker.bootstrap)
    frame, labels = (reader.option("subscribe", each).load() for each in (",".join(topics), name))
    monitor = streamdrift.Monitor(streamdrift.load(folder / "reference.sdref"))
    events = spark.replay(frame, monitor, envelope="kserve", labels=labels, dead_letters=tmp_path / "letters.jsonl")
    assert [event.to_dict() for event in events] == parity.near([event.to_dict() for event in expected.events])
    assert parity.quality(monitor.snapshot()) == parity.near(parity.quality(expected.snapshot))
    assert commands.read_events(tmp_path / "letters.jsonl") == commands.read_events(folder / "expected.jsonl")


def test_an_isolation_level_that_is_given_stands(cluster, topic):
    given = {"kafka.bootstrap.servers": topic[0], "subscribe": topic[1], "Kafka.Isolation.Level": "read_uncommitted"}
    assert with_options(cluster.read.format("kafka").options(**given).load(), committed_only).count() == 12_041


def test_a_remade_topic_stops_a_query_and_the_next_reads_it(cluster, kafka_broker, reference, records, tmp_path):  # noqa: F811
    kafka_broker.produce(name := kafka_broker.create_topic(), records[:100])
    options = {"kafka.bootstrap.servers": kafka_broker.bootstrap, "subscribePattern": f"{name}.*"}
    stream = cluster.readStream.format("kafka").options(**options, startingTimestamp=0).load().where("offset >= 0")
    given = {"state": tmp_path / "state", "events": tmp_path / "events.jsonl", "listen": "127.0.0.1:0"}

    class Remaker:
        """A checkpoint flushes it, so Spark sees nothing of the topic until that has grown past its offset."""

        flushes = 0

        def write(self, event):
            pass

        def flush(self):
            self.flushes += 1
            # The first checkpoint comes before any micro-batch.
            if self.flushes == 2:
                kafka_broker.remake_topic(name)
                kafka_broker.produce(name, records[100:250])

    running = spark.watch(stream, reference, **given | {"events": Remaker()})
    with pytest.raises(Exception, match=r"was made anew.*Start the query again"):
        running.query.awaitTermination(120)
    assert running.stop().details["rows"] == 100
    for _ in range(2):
        running = spark.watch(stream, reference, trigger={"availableNow": True}, **given)
        running.query.awaitTermination()
        assert (running._statuses()[0].gaps, running.stop().details["rows"]) == (1, 250)
    (gap,) = (event for event in commands.read_events(given["events"]) if event.get("kind") == "gap")
    assert "reads from the start" in gap["message"]


def test_it_says_that_it_needs_a_time_column(cluster, reference, records):
    counted = streamdrift.fit(records, ignore="ts")
    with pytest.raises(SettingsError, match="Spark needs event time"):
        spark.replay(cluster.range(3), streamdrift.Monitor(counted))
    with pytest.raises(SettingsError, match='lacks the time column "ts"'):
        spark.replay(cluster.range(3), streamdrift.Monitor(reference))
