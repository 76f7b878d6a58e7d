"""Answers that replicas share through a topic of Apache Kafka."""

import contextlib
import json

import pytest
from streamdrift_connectors.locations import open_board

import streamdrift as library
from streamdrift.core.errors import InputError
from streamdrift.settings.values import ReadSettings
from tests.support.commands import streamdrift
from tests.support.live import BROKEN, Live, decisions, reference

pytestmark = pytest.mark.servers


def test_a_board_gives_each_line_once_and_begins_again_in_a_topic_made_anew(broker, client):
    topic = broker.create_topic(partitions=2)
    with contextlib.closing(open_board(broker.url(topic), ReadSettings(kafka_client=client))) as board:

        def read():
            return [line for _, line in board.read()]

        assert read() == []
        for line in (b"1", b"2"):
            board.append("orders", line)
        broker.abort(topic, [{"action": "accept"}])
        assert (read(), read()) == ([b"1", b"2"], [])
        broker.remake_topic(topic)
        broker.produce(topic, [b"3", b"4", b"5"])
        assert read() == [b"3", b"4", b"5"]
        broker.delete_topic(topic)
        with pytest.raises(InputError, match="no topic"):
            read()


def test_one_answer_reaches_every_replica_also_after_the_topic_was_gone(broker, tmp_path, caplog):
    broker.produce(records := broker.create_topic(), BROKEN)
    shared = broker.url(topic := broker.create_topic(partitions=2))
    options = {"start": "earliest", "answers": shared}
    with (
        Live(tmp_path, broker.url(records), state="first", **options) as first,
        Live(tmp_path, broker.url(records), state="second", **options) as second,
    ):
        assert all(each.reaches(len(BROKEN)).snapshot.breaks for each in (first, second))
        streamdrift("accept", "--state", tmp_path / "first")
        second.until(lambda: not second.snapshot.breaks)
        rerun = library.replay(BROKEN[:-100], reference(), answers=shared)
        assert [each.details["reason"] for each in rerun.events if each.event == "break_closed"] == ["accepted"]
        broker.delete_topic(topic)
        second.until(lambda: caplog.text.count("no answers pass") == 2)
        assert "In effect" in streamdrift("mute", "--state", tmp_path / "second", "weight", "--for", "1h").out
        assert (len(first.snapshot.answers), len(second.snapshot.answers)) == (0, 1)
        broker.create_topic(topic)
        first.until(lambda: first.snapshot.answers)
    assert decisions(first.events) == decisions(second.events)
    assert {json.loads(each.value)["action"] for each in broker.consume(topic)} == {"mute"}
