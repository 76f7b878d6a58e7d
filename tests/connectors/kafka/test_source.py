import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from streamdrift_connectors import open_source
from streamdrift_connectors.kafka import scout
from streamdrift_connectors.kafka import source as kafka_source

from streamdrift.core.errors import InputError, ServiceError
from streamdrift.core.ports import RECORD_TIME
from streamdrift.settings.values import Limits, ReadSettings
from tests.connectors.kafka.reading import numbered, read
from tests.support.commands import until
from tests.support.sources import SourceSuite

pytestmark = pytest.mark.servers

MARCH_MS = 1_709_251_200_000
YEAR_2099_MS = 4_070_908_800_000


class TestTopic(SourceSuite):
    @pytest.fixture
    def make_source(self, broker, client):
        def make(records):
            broker.produce(topic := broker.create_topic(partitions=3), records)
            settings = ReadSettings(kafka_client=client)
            return lambda: open_source(broker.url(topic), settings, follow=self.follows, start="earliest")

        return make


class TestFollowedTopic(TestTopic):
    follows = True


def test_every_partition_is_read_once_in_order_with_its_timestamps(broker, opened):
    topic = broker.create_topic(partitions=4)
    records = [{"n": n, "user": {"plan": "free"}} for n in range(3000)]
    broker.produce(topic, records, partition=[n % 3 for n in range(3000)], timestamps_ms=range(MARCH_MS, 2**62))
    source = opened(broker.url(topic))
    assert source.health().lag == {0: 1000, 1: 1000, 2: 1000, 3: 0}
    broker.produce(topic, numbered(3000, 3010))

    found = read(source)

    assert found.numbers == list(range(3000)), "what came after the opening is not part of a replay"
    assert found.places == [(record["n"] % 3, record["n"] // 3) for record in found.records]
    assert [offset for partition, offset in found.places if partition == 1] == list(range(1000))
    last = max(found.records, key=lambda record: record["n"])
    assert last == {"n": 2999, "user.plan": "free", RECORD_TIME: datetime(2024, 3, 1, 0, 0, 2, 999_000, UTC)}
    assert set(source.health().lag.values()) == {0}


def test_a_position_resumes_without_loss_or_repeat(broker, opened):
    topic = broker.create_topic(partitions=3)
    broker.produce(topic, numbered(0, 3000))
    first = opened(broker.url(topic))
    first.hold([2])
    before = read(first, 1)
    assert len(before.records) < 3000
    after = read(opened(broker.url(topic), json.loads(json.dumps(first.position()))))
    assert sorted(before.numbers + after.numbers) == list(range(3000))


@pytest.mark.parametrize(("start", "first"), [(None, 10), ("latest", 10), ("earliest", 0)])
def test_following_starts_where_it_is_told(broker, opened, start, first):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, numbered(0, 10))
    source = opened(broker.url(topic), follow=True, start=start)
    broker.produce(topic, numbered(10, 20))
    assert read(source, 20 - first).numbers == list(range(first, 20))
    assert len(source.read(0.05)) == 0


def test_added_partitions_are_read_from_their_start_also_across_a_restart(broker, opened):
    topic = broker.create_topic()
    source = opened(broker.url(topic), follow=True)
    position = source.position()
    broker.add_partitions(topic, 3)
    broker.produce(topic, numbered(0, 30))
    assert read(source, 30).numbers == list(range(30))
    assert set(source.health().lag) == {0, 1, 2}
    assert read(opened(broker.url(topic), position, follow=True), 30).numbers == list(range(30))


def test_all_four_compressions_are_read(broker, opened):
    topic = broker.create_topic()
    for index, codec in enumerate(("gzip", "snappy", "lz4", "zstd")):
        broker.produce(topic, numbered(index * 500, index * 500 + 500), compression_type=codec)
    assert read(opened(broker.url(topic))).numbers == list(range(2000))


def test_bad_messages_are_set_aside_at_their_own_offsets(broker, opened):
    topic = broker.create_topic()
    large = json.dumps({"n": 5, "text": "x" * 2000}).encode()
    broker.produce(topic, [{"n": 0}, None, b"{oops", b"", b'{"n":\n4, "x": NaN}', large, b"[1]", {"n": 7}])
    found = read(opened(broker.url(topic), limits=Limits(record_bytes=1000)))
    assert found.numbers == [offset for _, offset in found.places] == [0, 4, 7]
    reasons = {each.offset: each.reason for each in found.rejected}
    assert reasons == {1: "tombstone", 2: "malformed", 3: "malformed", 5: "too_large", 6: "malformed"}
    assert next(each.payload for each in found.rejected if each.offset == 2) == b"{oops"


def test_only_committed_transactions_are_read_and_their_markers_leave_no_lag(broker, opened):
    topic = broker.create_topic()
    producer = broker.producer(transactional_id=topic)
    producer.init_transactions()

    def transaction(first, end):
        producer.begin_transaction()
        for record in numbered(first, end):
            producer.send(topic, json.dumps(record).encode())
        producer.flush()

    for first, finish in ((0, producer.commit_transaction), (10, producer.abort_transaction)):
        transaction(first, first + 10)
        finish()
    transaction(20, 30)
    assert read(opened(broker.url(topic))).numbers == list(range(10))
    source = opened(broker.url(topic), follow=True, start="earliest")
    assert read(source, 10).numbers == list(range(10))
    producer.commit_transaction()
    producer.close(5)
    found = read(source, done=lambda _: source.position()["offsets"] == {"0": 33})
    assert found.numbers == list(range(20, 30))
    assert source.health().lag == {0: 0}


def test_since_and_until_select_by_timestamp_and_a_wrong_clock_ends_nothing(broker, opened):
    topic = broker.create_topic(partitions=2)
    times = [YEAR_2099_MS if n == 250 else MARCH_MS + n * 1000 for n in range(4000)]
    broker.produce(topic, numbered(0, 4000), timestamps_ms=times)
    source = opened(broker.url(topic), since="2024-03-01T00:01:40Z", until="2024-03-01T00:10:00Z")
    assert source.position()["offsets"] == {"0": 50, "1": 50}
    assert read(source).numbers == [n for n in range(100, 600) if n != 250]
    assert read(opened(broker.url(topic), since="2100-01-01")).records == []


def test_each_follower_commits_to_its_own_group_and_a_replay_to_none(broker, opened):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, numbered(0, 10))
    one, two = (opened(broker.url(topic), follow=True, start="earliest", group=f"{topic}-{n}") for n in (1, 2))
    replay = opened(broker.url(topic), kafka={"group_id": f"{topic}-2"})
    two.commit(two.position())
    for source in (one, two, replay):
        read(source, 10)
    for source in (one, replay):
        source.commit(source.position())
    replay.close()
    until(lambda: broker.committed(topic) == {f"{topic}-1": {0: 5, 1: 5}, f"{topic}-2": {0: 0, 1: 0}})


def test_closing_sends_the_last_commit(broker, opened, monkeypatch):
    monkeypatch.setattr(scout, "_PROBE_EVERY_SECONDS", 3600)
    monkeypatch.setattr(scout, "_CLOSE_SECONDS", 90)
    broker.produce(topic := broker.create_topic(), numbered(0, 10))
    source = opened(broker.url(topic), follow=True, start="earliest", group=topic)
    read(source, 10)
    source.commit(source.position())
    assert broker.committed(topic) == {}
    source.close()
    assert broker.committed(topic) == {topic: {0: 10}}


def test_a_held_partition_waits_and_loses_nothing(broker, opened):
    topic = broker.create_topic(partitions=2)
    source = opened(broker.url(topic), follow=True)
    source.hold([1])
    source.read(0.05)
    broker.produce(topic, numbered(0, 200))
    assert read(source, 100).numbers == list(range(0, 200, 2))
    until(lambda: source.health().lag == {0: 0, 1: 100})
    source.hold([])
    assert read(source, 100).numbers == list(range(1, 200, 2))


def test_offsets_lost_to_retention_are_reported_as_a_gap(broker, opened):
    from kafka import TopicPartition

    topic = broker.create_topic(partitions=2)
    position = opened(broker.url(topic), follow=True).position()
    broker.produce(topic, numbered(0, 100))
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 1): 30})
    found = read(opened(broker.url(topic), position, follow=True), 70)
    assert found.numbers == [n for n in range(100) if n % 2 == 0 or n > 60]
    assert [notice.kind for notice in found.notices] == ["gap"]
    assert "Offsets 0 to 29 of partition 1" in found.notices[0].message


def test_a_topic_that_was_made_anew_is_reported_and_read_from_its_start(broker, opened):
    topic = broker.create_topic()
    broker.produce(topic, numbered(0, 10))
    found = read(opened(broker.url(topic), {"topic": topic, "offsets": {"0": 5000}}, follow=True), 10)
    assert found.numbers == list(range(10))
    assert "made anew" in found.notices[0].message


def test_an_outage_shows_in_health_and_needs_no_restart(broker, opened, caplog):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, numbered(0, 100))
    source = opened(broker.url(topic), follow=True, start="earliest", group=topic, kafka={"bootstrap_timeout_ms": 2000})
    assert read(source, 100).numbers == list(range(100))
    broker.stop()
    source.commit(source.position())
    assert read(source, done=lambda _: not source.health().up).records == []
    broker.start()
    broker.produce(topic, numbered(100, 200))
    found = read(source, done=lambda found: len(found.records) >= 100 and source.health().up)
    assert found.numbers == list(range(100, 200))
    until(lambda: broker.committed(topic) == {topic: {0: 50, 1: 50}})
    assert "Trying again" in caplog.text


def test_a_missing_topic_is_named_and_not_created(broker, opened):
    with pytest.raises(InputError, match='no topic "ordres"'):
        opened(broker.url("ordres"), follow=True)
    with broker.admin() as admin:
        assert "ordres" not in admin.list_topics()


def test_an_unreachable_broker_is_named_and_leaves_no_thread_behind(opened, closed_port):
    url, before = f"kafka://127.0.0.1:{closed_port}/orders", set(threading.enumerate())
    with pytest.raises(ServiceError, match=f"(?i)Cannot reach {url} .*refused"):
        opened(url, kafka={"bootstrap_timeout_ms": 500})
    assert set(threading.enumerate()) <= before


def test_a_batch_is_filled_across_pauses_in_the_traffic_until_it_is_full(broker, opened, monkeypatch):
    monkeypatch.setattr(kafka_source, "BATCH_RECORDS", 30)
    source = opened(broker.url(topic := broker.create_topic(partitions=2)), follow=True)
    with ThreadPoolExecutor(1) as pool:
        batch = pool.submit(source.read, 120)
        for first in (0, 10, 20):
            time.sleep(0.2)
            assert not batch.done()
            broker.produce(topic, numbered(first, first + 10))
        assert sorted(batch.result(60).table["n"].to_pylist()) == list(range(30))


def test_a_batch_that_is_not_full_comes_at_its_deadline(broker, opened):
    broker.produce(topic := broker.create_topic(), numbered(0, 3))
    source = opened(broker.url(topic), follow=True, start="earliest")

    def timed_read():
        started, batch = time.monotonic(), source.read(0.5)
        assert time.monotonic() >= started + 0.5
        return len(batch)

    assert until(timed_read) == 3


def test_a_backlog_is_taken_in_large_batches_even_with_no_time_to_wait(broker, opened):
    broker.produce(topic := broker.create_topic(), numbered(0, 10_000))
    source, sizes = opened(broker.url(topic), follow=True, start="earliest"), []
    until(lambda: sizes.append(len(source.read(0))) or sum(sizes) == 10_000)
    assert max(sizes) > 4096


def test_a_batch_does_not_wait_while_only_held_partitions_have_more(broker, opened):
    broker.produce(topic := broker.create_topic(partitions=2), numbered(0, 20))
    source = opened(broker.url(topic), follow=True, start="earliest")
    source.hold([1])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(source.read, 120).result(60).table["n"].to_pylist() == list(range(0, 20, 2))
