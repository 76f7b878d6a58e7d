import contextlib
import json

import pytest
from streamdrift_connectors import open_dead_letters, open_sink

from streamdrift.core.errors import ServiceError
from streamdrift.core.ports import Rejection
from streamdrift.core.results import Event
from streamdrift.settings.values import ReadSettings
from tests.support.needs import module

pytestmark = pytest.mark.servers


def test_events_are_keyed_by_incident_and_stay_in_order(broker, client):
    topic = broker.create_topic(partitions=4)
    events = [Event("incident_updated", f"e{n}", "orders", f"i{n % 5}", n) for n in range(50)]
    with contextlib.closing(open_sink(broker.url(topic), ReadSettings(kafka_client=client))) as sink:
        for event in (*events, Event("summary", "s", "orders")):
            sink.write(event)
        sink.flush()
        stored = broker.consume(topic)
    assert len(stored) == 51
    assert [json.loads(each.value) for each in stored if each.key == b"i2"] == [each.to_dict() for each in events[2::5]]
    assert [json.loads(each.value)["event"] for each in stored if each.key == b"orders"] == ["summary"]


def test_an_event_too_large_for_a_message_keeps_its_top_records(broker, client):
    topic = broker.create_topic()
    records = [{"rank": rank, "text": "x" * 50_000} for rank in range(50)]
    with contextlib.closing(open_sink(broker.url(topic), ReadSettings(kafka_client=client))) as sink:
        sink.write(Event("explanation", "e", "orders", "i", details={"records": records}))
    (stored,) = [json.loads(each.value) for each in broker.consume(topic)]
    assert stored["truncated"]
    assert stored["records"] == records[:12]


def test_dead_letters_carry_reason_and_position_whatever_their_size(broker, client):
    topic = broker.create_topic()
    with contextlib.closing(open_dead_letters(broker.url(topic), ReadSettings(kafka_client=client))) as letters:
        letters.write(Rejection("malformed", 3, 17, "not JSON", b"{oops"))
        letters.write(Rejection("too_large", 3, 18, "too large", b"\x01" * 2_000_000))
    small, large = broker.consume(topic)
    assert (small.key, large.key) == (b"3:17", b"3:18")
    assert {"reason": "malformed", "partition": 3, "offset": 17}.items() <= json.loads(small.value).items()
    assert b"{oops" in small.value
    assert json.loads(large.value)["truncated"]


def test_events_written_during_an_outage_arrive_after_it(broker):
    module("confluent_kafka", "confluent")
    topics = {client: broker.create_topic() for client in ("kafka-python", "confluent")}
    quick = {"bootstrap_timeout_ms": 2000}
    sinks = [open_sink(broker.url(name), ReadSettings(kafka_client=key, kafka=quick)) for key, name in topics.items()]
    for sink in sinks:
        sink.flush()
    broker.stop()
    for sink in sinks:
        sink.write(Event("incident_opened", "e1", "orders", "i"))
        with pytest.raises(ServiceError):
            sink.flush()
        sink.write(Event("incident_closed", "e2", "orders", "i"))
    broker.start()
    for sink, topic in zip(sinks, topics.values(), strict=True):
        broker.await_leaders(topic)
        sink.flush()
        sink.close()
        assert [json.loads(each.value)["id"] for each in broker.consume(topic)] == ["e1", "e2"]
