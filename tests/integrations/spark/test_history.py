"""`replay` on Spark against `streamdrift replay`. No JVM is started."""

import json

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from benchmarks import envelopes
from streamdrift.integrations import spark
from streamdrift.integrations.spark import predictions, reports
from tests.support import commands
from tests.support.enveloped import append
from tests.support.parity import FIT, near, parted, quality, scored
from tests.support.spark_double import Frame, messages, stand_in


@pytest.fixture(autouse=True)
def without_a_jvm(monkeypatch):
    stand_in(monkeypatch, "log")
    monkeypatch.setattr(reports, "_SHARE_BYTES", 2**17)
    monkeypatch.setattr(predictions, "_BUNDLE_ROWS", 700)


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(scored(0, 9000), **FIT)


@pytest.fixture(scope="module")
def records():
    return scored(9000, 6000, wrong=range(12_600, 15_000), scaled=range(9900, 11_100))


def shuffled(table, tasks):
    return Frame(map(table.take, np.array_split(np.random.default_rng(0).permutation(len(table)), tasks)))


def on_spark(frame, reference, **options):
    monitor = streamdrift.Monitor(reference)
    return [event.to_dict() for event in spark.replay(frame, monitor, **options)], monitor.snapshot()


def assert_same(found, expected):
    events, snapshot = found
    assert [each["event"] for each in events] == [each.event for each in expected.events]
    assert events == near([each.to_dict() for each in expected.events])
    assert quality(snapshot) == near(quality(expected.snapshot))


def test_labels_in_the_records_give_the_events_quality_and_dead_letters_of_replay(reference, records, tmp_path):
    log = [*records[:50], "{broken", records[50] | {"ts": "never"}, *records[51:]]
    expected = streamdrift.replay(append(tmp_path / "log.jsonl", log), reference, dead_letters=tmp_path / "one.jsonl")
    assert "performance" in {signal.kind for event in expected.events for signal in event.signals}
    assert {"shop": "a"} in [event.details.get("segment") for event in expected.events]
    frame = shuffled(messages(each.encode() if isinstance(each, str) else each for each in log), 3)
    assert_same(on_spark(frame, reference, dead_letters=tmp_path / "spark.jsonl"), expected)
    found, wanted = (commands.read_events(tmp_path / name) for name in ("spark.jsonl", "one.jsonl"))
    found.sort(key=lambda letter: letter["offset"])
    assert found[0] == wanted[0]
    assert found[1:] == [wanted[1] | {"payload": found[1]["payload"]}]
    assert json.loads(found[1]["payload"])["id"] == "r9050"


def test_some_labels_by_id_give_what_replay_gives_and_the_later_of_two_wins(reference, records, tmp_path):
    bare, labels = parted(records)
    labels = [*(each | {"y": 1 - each["y"]} for each in labels[:900:3]), *labels[::3], {"id": "other", "y": 1}]
    expected = streamdrift.replay(bare, reference, labels=labels)
    assert expected.snapshot.quality[0].measured is not None
    frame, table = shuffled(messages(bare), 4), pa.Table.from_pylist(labels)
    assert_same(on_spark(frame, reference, labels=Frame([table[:500], table[500:]])), expected)
    assert_same(on_spark(frame, reference, labels=append(tmp_path / "labels.jsonl", labels)), expected)


def test_without_labels_no_prediction_reaches_the_driver(reference, records):
    rejected = []
    monitor = streamdrift.Monitor(reference, on_rejected=rejected.append)
    *_, summary = spark.replay(Frame([messages([None, *parted(records[:900])[0]])]), monitor)
    assert (summary.details["rows"], [each.reason for each in rejected]) == (900, ["tombstone"])
    assert not len(monitor.state()["analyst"]["labels"]["join"]["records"]["key"])


def test_labels_that_cannot_be_used_are_refused_or_warned_of(reference, records, caplog):
    frame = Frame([messages(parted(records[:20])[0])])
    with pytest.raises(streamdrift.InputError, match='no records with both "id" and "y"'):
        on_spark(frame, reference, labels=Frame([pa.table({"key": ["r9000"], "y": [1]})]))
    with pytest.raises(streamdrift.SettingsError, match="takes a Spark DataFrame, files or a topic, not list"):
        on_spark(frame, reference, labels=[])
    with pytest.raises(streamdrift.SettingsError, match="Fit it with --id and --label"):
        on_spark(frame, streamdrift.fit(records[:900], time="ts", hop="1m"), labels="labels.csv")
    with pytest.raises(streamdrift.SettingsError, match="would overwrite an input"):
        on_spark(frame, reference, labels="labels.jsonl", dead_letters="labels.jsonl")
    on_spark(frame, reference, labels=Frame([messages([{"id": "other", "y": 1}, b"{"])]))
    assert "1 labels could not be read" in caplog.text
    assert 'No label has the "id" of a record' in caplog.text


@pytest.mark.parametrize("name", [name for name, form in envelopes.FORMS.items() if form.beside])
def test_every_envelope_gives_what_replay_gives(name, tmp_path):
    form = envelopes.FORMS[name]
    past, log = (
        [json.dumps(each).encode() for call in envelopes.calls(count, first, form.rows) for each in form.write(call)]
        for first, count in ((0, 600), (600, 200))
    )
    options = {flag[2:]: value for flag, value in zip(form.options[::2], form.options[1::2], strict=True)}
    reference = streamdrift.fit(past, **options, hop="10s", window="10s", encoder="none")
    expected = streamdrift.replay(log, reference)
    assert expected.snapshot.rows == 200 * form.rows
    events, snapshot = on_spark(shuffled(messages(log), 3), reference)
    assert events[-1] == expected.events[-1].to_dict()
    assert [each["id"] for each in events] == [each.id for each in expected.events]
    assert [each.to_dict() for each in snapshot.signals] == near([each.to_dict() for each in expected.snapshot.signals])
