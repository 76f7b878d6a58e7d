"""A topic that is made anew, shrinks or is swapped for another."""

import dataclasses
import json
import threading

import pytest
from streamdrift_connectors.kafka import client as clients
from streamdrift_connectors.kafka import scout

from tests.connectors.kafka.reading import numbered, read
from tests.support.commands import until

pytestmark = pytest.mark.servers

MARCH_MS = 1_709_251_200_000


def fill(broker, topic, first, end):
    """Two records share each millisecond."""
    broker.produce(topic, numbered(first, end), timestamps_ms=[MARCH_MS + n // 2 for n in range(first, end)])


def gap(found):
    assert [notice.kind for notice in found.notices] == ["gap"]
    return found.notices[0].message


@pytest.fixture
def was_read(broker, opened):
    """Makes a topic of the records 0 to 20, reads it, and gives its name and the position."""

    def make(partitions=1):
        fill(broker, topic := broker.create_topic(partitions=partitions), 0, 21)
        read(source := opened(broker.url(topic)))
        return topic, json.loads(json.dumps(source.position()))

    return make


@pytest.fixture
def without_ids(monkeypatch):
    """As before Kafka 2.8."""
    of = clients.Identity.of
    monkeypatch.setattr(clients.Identity, "of", lambda *ids: dataclasses.replace(of(*ids), topic_id=None))


def test_the_position_has_the_ids_that_the_broker_gave(broker, was_read):
    topic, position = was_read()
    assert f"topic_id: {position['topic_id']}" in (broker.folder / f"data/{topic}-0/partition.metadata").read_text()
    assert f"cluster.id={position['cluster_id']}" in (broker.folder / "data/meta.properties").read_text()


@pytest.mark.parametrize(("before", "after", "records"), [(1, 1, 50), (1, 1, 21), (1, 1, 15), (4, 2, 50)])
def test_a_topic_that_was_made_anew_is_read_whole_wherever_it_ends(broker, opened, was_read, before, after, records):
    topic, position = was_read(before)
    broker.remake_topic(topic, after)
    fill(broker, topic, 100, 100 + records)
    source = opened(broker.url(topic), position, follow=True)
    assert source.position() == position, "a crash before the notice is out must not hide the change"
    assert (sum(source.health().lag.values()), len(source.health().lag)) == (records, after)
    found = read(source, records)
    assert found.numbers == list(range(100, 100 + records))
    assert "made anew" in gap(found)
    again = read(opened(broker.url(topic), source.position()))
    assert (again.records, again.notices) == ([], [])


@pytest.mark.parametrize("blind_seconds", [0, 1.5], ids=["the scout is first", "the reader is first"])
def test_a_topic_that_is_made_anew_under_a_reader_counts_once(broker, opened, monkeypatch, blind_seconds):
    awake, probe = threading.Event(), scout.Scout._probe
    monkeypatch.setattr(scout.Scout, "_probe", lambda self: awake.wait(60) and probe(self))
    monkeypatch.setattr(scout, "_PROBE_EVERY_SECONDS", 0.05)
    fill(broker, topic := broker.create_topic(partitions=3), 0, 21)
    source = opened(broker.url(topic), follow=True, start="earliest")
    read(source, 21)
    if not blind_seconds:
        awake.set()
    broker.remake_topic(topic, 2)
    fill(broker, topic, 100, 160)
    threading.Timer(blind_seconds, awake.set).start()
    found = read(source, done=lambda found: found.notices and source.position()["offsets"] == {"0": 30, "1": 30})
    assert found.numbers == list(range(100, 160))
    assert "made anew" in gap(found)
    until(lambda: source.health().up and source.health().lag == {0: 0, 1: 0})


def test_without_ids_the_last_message_tells_whether_it_is_the_same_topic(without_ids, broker, opened, was_read):
    topic, position = was_read()
    assert position["topic_id"] is None
    fill(broker, topic, 21, 30)
    same = read(opened(broker.url(topic), position))
    assert (same.numbers, same.notices) == (list(range(21, 30)), [])
    broker.remake_topic(topic)
    fill(broker, topic, 100, 150)
    found = read(opened(broker.url(topic), position))
    assert found.numbers == list(range(100, 150))
    assert "offset 20 of partition 0 holds another message" in gap(found)


def test_a_position_of_offsets_alone_resumes_and_gains_the_ids_or_shows_a_topic_that_shrank(broker, opened, was_read):
    topic, position = was_read(2)
    source = opened(broker.url(topic), {"topic": topic, "offsets": {"0": 5, "1": 5}})
    found = read(source)
    assert (found.numbers, found.notices, source.position()) == (list(range(10, 21)), [], position)
    found = read(opened(broker.url(topic), {"topic": topic, "offsets": {"0": 5, "1": 5, "2": 5}}))
    assert found.numbers == list(range(21))
    assert "2 of its 3 partitions" in gap(found)


def test_a_log_that_lost_its_tail_and_grew_again_goes_on_with_what_is_new(broker, opened, was_read):
    topic, position = was_read()
    fill(broker, topic, 100, 120)
    # As if nine more messages had been read, which a new leader never got.
    position |= {"offsets": {"0": 30}, "marks": {"0": [29, MARCH_MS + 14, 0]}}
    found = read(opened(broker.url(topic), position))
    assert found.numbers == list(range(100, 120))
    assert "cut short" in gap(found)


def test_another_topic_is_read_from_its_start_or_from_when_the_first_was_left(broker, opened, was_read):
    topic, position = was_read(2)
    fill(broker, other := broker.create_topic(), -10, 0)
    fill(broker, other, 100, 110)
    for start, numbers in (("earliest", [*range(-10, 0), *range(100, 110)]), ("latest", list(range(100, 110)))):
        found = read(opened(broker.url(other), position, follow=True, start=start), len(numbers))
        assert found.numbers == numbers
        assert f'takes the place of topic "{topic}"' in gap(found)


def test_a_partition_that_was_long_quiet_brings_in_no_history_of_another_topic(broker, opened, was_read):
    _, position = was_read(2)
    position["marks"]["1"][1] -= 86_400_000
    fill(broker, other := broker.create_topic(), -10, 0)
    fill(broker, other, 100, 110)
    assert read(opened(broker.url(other), position, follow=True), 10).numbers == list(range(100, 110))


def test_a_mirror_on_another_cluster_goes_on_after_the_copy_of_the_last_message(broker, opened, was_read):
    _, position = was_read()
    fill(broker, mirror := broker.create_topic(), 7, 40)
    position |= {"topic": mirror, "cluster_id": "the-old-one"}
    found = read(opened(broker.url(mirror), position))
    assert found.numbers == list(range(21, 40))
    assert "not the-old-one. It holds copies" in gap(found)
