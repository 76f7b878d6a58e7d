"""Labels, halves of calls and dead letters across micro-batches and restarts. No JVM is started."""

import contextlib
from datetime import UTC, datetime, timedelta

import pytest

import streamdrift
from streamdrift.core.errors import ServiceError
from streamdrift.diagnosis.quality import measurer
from streamdrift.integrations import spark
from streamdrift.integrations.spark import arrivals, predictions
from tests.promises import keys
from tests.support import commands
from tests.support.enveloped import append
from tests.support.parity import FIT, halves, near, once, parted, quality, scored
from tests.support.spark_double import Stream, stand_in


@pytest.fixture(autouse=True)
def without_a_jvm(monkeypatch):
    stand_in(monkeypatch, "requests", "responses")


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(scored(0, 9000), **FIT)


@pytest.fixture(scope="module")
def records():
    return scored(9000, 4000, wrong=range(10_200, 13_000))


class Flaky(list):
    """A sink that keeps what is written, and can fail a checkpoint."""

    down, write = False, list.append

    def flush(self):
        if self.down:
            raise ServiceError("The broker is down.")


@contextlib.contextmanager
def watching(stream, reference, folder, **options):
    running = spark.watch(stream, reference, state=folder / "state", listen="127.0.0.1:0", **options)
    try:
        yield running
    finally:
        running.stop()


def told(events):
    return once([each.to_dict() for each in events if each.event != "summary"])


def test_late_labels_give_what_one_monitor_gives_and_a_failed_checkpoint_loses_none(reference, records, tmp_path):
    (bare, labels), stream, events, one = parted(records), Stream(), Flaky(), streamdrift.Monitor(reference)
    options, expected = {"labels": append(tmp_path / "labels.jsonl", []), "events": events}, []
    for batch, start in enumerate(range(0, 4000, 1000)):
        append(options["labels"], due := labels[max(start - 1500, 0) : max(start - 500, 0)])
        stream.produce("requests", bare[start : start + 1000])
        expected += (one.add_labels(due) if due else []) + one.update(bare[start : start + 1000])
        if batch == 2:
            with watching(stream, reference, tmp_path, **options):
                events.down = True
                with pytest.raises(ServiceError):
                    stream.trigger_batch(batch)
                events.down = False
        with watching(stream, reference, tmp_path, **options) as running:
            stream.trigger_batch(batch)
    assert "performance" in {signal.kind for event in expected for signal in event.signals}
    assert told(events) == near(told(expected))
    assert quality(running.monitor.snapshot()) == near(quality(one.snapshot()))

    one.add_labels(labels[2500:])
    append(options["labels"], labels[2500:])
    with watching(stream, reference, tmp_path, **options, idle_after="1s") as running:
        commands.until(lambda: quality(running.monitor.snapshot()) == near(quality(one.snapshot())), 20)


def test_labels_in_a_micro_batch_larger_than_the_join_are_all_measured(reference, records, tmp_path, monkeypatch):
    (one := streamdrift.Monitor(reference)).update([*parted(records[:600])[0], *records[600:]])
    roomy = measurer.LabelJoin
    monkeypatch.setattr(measurer, "LabelJoin", lambda *given, **named: roomy(*given, **named, capacity=2000))
    monkeypatch.setattr(predictions, "_BUNDLE_ROWS", 500)
    with watching(stream := Stream(), reference, tmp_path) as running:
        stream.produce("requests", parted(records[:600])[0])
        stream.trigger_batch(0)
        stream.produce("requests", records[600:])
        stream.trigger_batch(1)
    assert one.snapshot().quality[0].measured is not None
    assert quality(running.monitor.snapshot()) == near(quality(one.snapshot()))


def test_late_and_broken_records_are_the_dead_letters_of_one_monitor(reference, records, tmp_path):
    expected, letters = [], Flaky()
    one = streamdrift.Monitor(reference, on_rejected=expected.append)
    one.update([*records[:1500], records[0]])
    with watching(stream := Stream(), reference, tmp_path, dead_letters=letters) as running:
        stream.produce("requests", records[:1500])
        stream.trigger_batch(0)
        stream.produce("requests", [records[0]])
        stream.produce("responses", [b"{broken"], partition=2)
        stream.trigger_batch(1)
        stream.trigger_batch(1)
    assert letters[:1] == expected
    assert [(each.reason, each.partition, each.payload) for each in letters[1:]] == [("malformed", 10_002, b"{broken")]
    assert b"age" not in letters[0].payload
    assert running.monitor.snapshot().rejected == {"late": 1, "malformed": 1}


def test_halves_meet_across_topics_micro_batches_and_restarts(reference, records, tmp_path):
    (bare, labels), stream, events = parted(records), Stream(), Flaky()
    (requests, responses), one = halves(bare), streamdrift.Monitor(reference)
    expected = one.add_labels(labels) + one.update(bare)
    options = {"envelope": "kserve", "labels": append(tmp_path / "labels.jsonl", labels), "events": events}
    # The responses are far behind, then ahead.
    for batch, (asked, answered) in enumerate([((0, 1500), (0, 200)), ((1500, 2500), (200, 3100))]):
        stream.produce("requests", requests[slice(*asked)])
        stream.produce("responses", responses[slice(*answered)], partition=batch)
        with watching(stream, reference, tmp_path, **options):
            stream.trigger_batch(batch)
        waiting = keys.checkpoint(tmp_path)["envelope"]["waiting"]
        assert len(waiting) == abs(asked[1] - answered[1])
    assert str(bare[2000]["age"]) not in str(keys.checkpoint(tmp_path)["envelope"])
    stream.produce("requests", requests[2500:])
    # One comes last of all, and the windows after it close without any further record.
    for batch, last in enumerate([responses[3101:], responses[3100:3101]], 2):
        stream.produce("responses", last)
        with watching(stream, reference, tmp_path, **options) as running:
            stream.trigger_batch(batch)
    assert running.monitor.looks == one.looks
    assert told(events) == near(told(expected))
    assert quality(running.monitor.snapshot()) == near(quality(one.snapshot()))
    assert (running.monitor.snapshot().rows, running.monitor.snapshot().rejected) == (4000, {})


@pytest.mark.parametrize("change", ["an upgrade", "a topic less"])
def test_partitions_that_are_gone_hold_up_no_window(change, reference, records, tmp_path, monkeypatch):
    stream = Stream()

    def take(batch, *places):
        own = records[1000 * batch :][:1000]
        with watching(stream, reference, tmp_path, idle_after="1h") as running:
            for at, (topic, partition) in enumerate(places):
                stream.produce(topic, own[at :: len(places)], partition)
            stream.trigger_batch(batch)
        return running.monitor

    places = [("requests", 0), ("responses", 0), ("responses", 1)]
    with monkeypatch.context() as earlier:
        if change == "an upgrade":
            earlier.setattr(arrivals, "TOPIC_STRIDE", 0)
        looks = take(0, *places).looks
    if change == "a topic less":
        stand_in(monkeypatch, "requests")
        places = places[:1]
    monitor = take(1, *places)
    assert (len(monitor.watermarks()), monitor.snapshot().rows) == (len(places), 2000)
    assert monitor.looks > looks


def progress(behind, *, in_seconds):
    moment = datetime.now(UTC) + timedelta(seconds=in_seconds)
    return {"timestamp": moment.isoformat(), "sources": [{"metrics": {"maxOffsetsBehindLatest": str(behind)}}]}


def test_a_half_waits_until_all_that_came_in_time_is_read_and_keeps_its_window_open(reference, records, tmp_path):
    (requests, responses), stream, events, letters = halves(records[:2000]), Stream(), Flaky(), Flaky()
    with watching(stream, reference, tmp_path, envelope="kserve", events=events, dead_letters=letters) as running:
        stream.produce("requests", requests[:1999])
        stream.produce("responses", responses[1:])
        for batch, stream.lastProgress in enumerate([None, progress(0, in_seconds=20), progress(5, in_seconds=40)]):
            stream.trigger_batch(batch)
            assert (running.monitor.snapshot().rows, running.monitor.looks, letters) == (1998, 0, [])
        stream.lastProgress = progress(0, in_seconds=40)
        stream.trigger_batch(3)
    assert (running.monitor.snapshot().rows, running.monitor.snapshot().rejected) == (1999, {"unmatched": 1})
    assert running.monitor.looks >= 5
    assert [(each.partition, each.offset) for each in letters] == [(10_000, 1998)]
    assert told(events) == []


def test_in_a_backlog_a_half_waits_until_every_partition_has_passed_its_time(reference, records, tmp_path, monkeypatch):
    (requests, responses), stream, clock = halves(records[:4]), Stream(), [1e9]
    monkeypatch.setattr("time.time", lambda: clock[0])
    with watching(stream, reference, tmp_path, envelope="kserve") as running:
        for batch, (asked, answered) in enumerate([(0, None), (100, 20), (110, 40)]):
            stream.produce("requests", [requests[batch]], stamps=[asked * 10**6])
            if answered:
                stream.produce("responses", [responses[batch]], stamps=[answered * 10**6])
            stream.trigger_batch(batch)
            assert running.monitor.snapshot().rows == (0, 1, 3)[batch]
            clock[0] += 60


def test_a_half_that_kafka_no_longer_has_is_a_gap(reference, records, tmp_path):
    with watching(stream := Stream(), reference, tmp_path, envelope="kserve", events=(events := Flaky())):
        stream.produce("requests", halves(records[:3])[0])
        stream.trigger_batch(0)
        logs = stream.sparkSession.logs
        logs["requests", 0] = logs["requests", 0][2:]
        stream.trigger_batch(1)
        stream.trigger_batch(2)
    assert [(each["kind"], "2 messages that waited" in each["message"]) for each in told(events)] == [("gap", True)]


def test_labels_are_refused_as_a_dataframe_or_without_an_id(reference, records, tmp_path):
    with pytest.raises(streamdrift.SettingsError, match="Give kafka://HOST:PORT/TOPIC or files, not Stream"):
        spark.watch(Stream(), reference, state=tmp_path, labels=Stream())
    without = streamdrift.fit(records[:900], time="ts", hop="1m")
    with pytest.raises(streamdrift.SettingsError, match="Fit it with --id and --label"):
        spark.watch(Stream(), without, state=tmp_path, labels="labels.jsonl", listen="127.0.0.1:0")
