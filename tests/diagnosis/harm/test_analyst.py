"""The analyst inside a real monitor."""

import csv
import io
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.errors import InputError
from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis import analyst as analysis
from streamdrift.diagnosis.export import to_csv
from streamdrift.diagnosis.harm.labelled import judge_labelled
from tests.support.scored import OPTIONS, scored

FIT = {"hop": "200rows", "false_alarm_every": "1000000rows"}


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(scored(20_000, 0), **OPTIONS, **FIT)


def stream(rows=3000, **shift):
    return pa.concat_tables([scored(2000, 1), scored(rows, 2, first=2000, **shift)])


def run(monitor, table, step=1000):
    return [event for start in range(0, len(table), step) for event in monitor.update(table.slice(start, step))]


def of(events, kind):
    return [event for event in events if event.event == kind]


def with_x(table, x):
    return table.set_column(table.column_names.index("x"), "x", pa.array(x))


@pytest.mark.parametrize(
    ("shift", "verdict"), [({"spread": 1.0}, "harmful"), ({"other": 0.3}, "likely_benign"), ({"other": 9}, "unknown")]
)
def test_the_verdict_without_labels(reference, shift, verdict):
    monitor = streamdrift.Monitor(reference)
    events = run(monitor, stream(6000, **shift).drop_columns("y"))
    assert of(events, "harm")[-1].details["verdict"] == monitor.snapshot().verdict == verdict
    assert of(events, "explanation")[0].incident == of(events, "incident_opened")[0].incident
    assert len({event.id for event in events}) == len(events)
    json.dumps([event.to_dict() for event in events], allow_nan=False)


def test_a_benign_incident_that_turns_harmful_says_so(reference):
    monitor = streamdrift.Monitor(reference)
    run(monitor, stream(8000, other=0.3).drop_columns("y"))
    assert monitor.snapshot().verdict == "likely_benign"
    run(monitor, scored(1000, 3, first=10_000, other=0.3, spread=1).drop_columns("y"))
    assert monitor.snapshot().verdict == "harmful"


def test_without_the_models_outputs_harm_is_unknown():
    monitor = streamdrift.Monitor(streamdrift.fit(scored(5000, 0).select(["x", "other"]), **FIT))
    details = of(run(monitor, stream(400, other=3).select(["x", "other"])), "harm")[0].details
    assert details["verdict"] == "unknown"
    assert "--probabilities" in details["reason"]
    with pytest.raises(InputError, match="--probabilities"):
        monitor.add_labels({"id": ["r1"], "y": [1]})


@pytest.mark.parametrize(("flip", "verdict"), [(0.5, "harmful"), (0.0, "likely_benign")])
def test_labels_on_the_top_records_settle_it_by_id_or_by_file(flip, verdict):
    reference = streamdrift.fit(scored(8000, 0, spread=40), **OPTIONS, **FIT)
    table = pa.concat_tables([scored(1000, 1, spread=40), scored(400, 2, first=1000, spread=40, other=9, flip=flip)])
    monitor = streamdrift.Monitor(reference)
    records = of(run(monitor, table.drop_columns("y")), "explanation")[-1].details["records"]
    assert monitor.snapshot().verdict == "unknown"
    labels = table.select(["id", "y"]).take([record["offset"] for record in records])
    harm, of_break = of(monitor.add_labels(labels), "harm")
    assert harm.details["verdict"] == of_break.details["verdict"] == verdict

    header, *rows = csv.reader(io.StringIO(to_csv(records)))
    filled = io.StringIO()
    csv.writer(filled).writerows(
        [header, *([y, *row[1:]] for y, row in zip(labels["y"].to_pylist(), rows, strict=True))]
    )
    by_file = judge_labelled(reference.scoring, None, records, filled.getvalue())
    assert by_file["verdict"] == verdict
    assert by_file["evidence"][0] in harm.details["evidence"]

    run(monitor, scored(3000, 3, first=1400, spread=40, other=9).drop_columns("y"))
    assert monitor.snapshot().verdict == "unknown"


def test_flipped_labels_open_an_incident_when_they_arrive_after_a_restart(reference):
    table, first = stream(flip=0.2), streamdrift.Monitor(reference)
    assert not run(first, table.drop_columns("y"))
    monitor = streamdrift.Monitor(reference)
    monitor.restore(unpack(pack(first.state())))
    assert not monitor.add_labels(table.select(["id", "y"])[:2000])
    (opened,) = of(monitor.add_labels(table.select(["id", "y"])[2000:]), "incident_opened")
    assert [signal.kind for signal in opened.signals] == ["performance"]
    assert monitor.snapshot().verdict == "harmful"


def test_recall_is_watched_at_half_a_percent_of_positives():
    def records(rows, seed, first, missed):
        rng = np.random.default_rng(seed)
        called = rng.random(rows) < 0.005
        y = np.where(called, rng.random(rows) < 0.9, rng.random(rows) < missed)
        return pa.table({"id": first + np.arange(rows), "p": rng.random(rows) * 0.4 + 0.6 * called, "y": y})

    monitor = streamdrift.Monitor(streamdrift.fit(records(40_000, 0, 0, 0.0005), **OPTIONS, hop="2000rows"))
    events = run(monitor, records(30_000, 1, 0, 0.0005), 10_000) + run(
        monitor, records(30_000, 2, 30_000, 0.005), 10_000
    )
    (opened,) = of(events, "incident_opened")
    assert opened.row > 30_000
    assert opened.signals[0].description.startswith("model: recall is")
    assert monitor.snapshot().verdict == "harmful"


def test_a_regression_is_judged_by_its_error():
    def records(rows, seed, bias):
        x, noise = np.random.default_rng(seed).normal(size=(2, rows))
        return pa.table({"x": x, "said": 3 * x, "y": 3 * x + noise + bias})

    monitor = streamdrift.Monitor(streamdrift.fit(records(6000, 0, 0), prediction="said", label="y", **FIT))
    assert not run(monitor, records(3000, 1, 0))
    (opened,) = of(run(monitor, records(1000, 2, 1.5)), "incident_opened")
    assert "mean absolute error" in opened.signals[0].description


def test_events_do_not_depend_on_batches_or_restarts(reference):
    table = stream(2000, spread=1.5, flip=0.1)
    whole = [event.to_dict() for event in streamdrift.Monitor(reference).update(table)]
    monitor, parts = streamdrift.Monitor(reference), []
    for start in range(0, len(table), 730):
        parts += [event.to_dict() for event in monitor.update(table.slice(start, 730))]
        state, monitor = unpack(pack(monitor.state())), streamdrift.Monitor(reference)
        monitor.restore(state)
    assert {"explanation", "harm"} <= {event["event"] for event in whole}
    assert [(each["id"], each.get("verdict"), each.get("records")) for each in parts] == [
        (each["id"], each.get("verdict"), each.get("records")) for each in whole
    ]


def test_the_alert_does_not_wait_for_the_explanation(reference):
    release = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(release.wait, 60)
        monitor = streamdrift.Monitor(reference, executor=executor)
        events = run(monitor, stream(600, other=3))
        resumed = streamdrift.Monitor(reference)
        resumed.restore(monitor.state())
        release.set()
        assert of(events, "incident_opened")
        assert not of(events, "explanation")
        assert of(monitor.finish(), "explanation")
    assert of(run(resumed, scored(200, 3, first=2600, other=3)), "explanation")


def test_a_failing_classifier_costs_only_the_explanation(reference, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise MemoryError("no room")

    monkeypatch.setattr(analysis, "rank_records", fail)
    events = run(streamdrift.Monitor(reference), stream(600, other=3))
    assert of(events, "incident_opened")
    assert not of(events, "explanation")
    assert "no room" in caplog.text


def test_a_calm_stream_is_explained_periodically(reference):
    events = run(streamdrift.Monitor(reference, explain_every="2000rows"), stream(2400))
    assert [(event.event, event.row, event.incident) for event in events] == [
        ("explanation", 2000, None),
        ("explanation", 4000, None),
    ]


def test_private_values_reach_no_event_and_private_ids_still_join():
    def secret(table):
        return with_x(table, np.where(table["other"].to_numpy() > 3, "hush-new", "hush-old"))

    reference = streamdrift.fit(secret(scored(6000, 0)), **OPTIONS, **FIT, private="x,id")
    monitor, table = streamdrift.Monitor(reference), secret(stream(1000, other=5, flip=0.4))
    events = run(monitor, table.drop_columns("y")) + monitor.add_labels(table.select(["id", "y"]))
    assert monitor.snapshot().verdict == "harmful"
    written = json.dumps([event.to_dict() for event in events]).encode() + pack(monitor.state())
    assert b"hush" not in written
    assert b'"r2' not in written


@pytest.mark.parametrize(
    ("labels", "message"), [({"key": ["r1"], "y": [1]}, 'no column "id"'), ({"id": ["r1"], "a": [1], "b": [1]}, '"y"')]
)
def test_labels_that_cannot_be_joined_say_why(reference, labels, message):
    with pytest.raises(InputError, match=message):
        streamdrift.Monitor(reference).add_labels(labels)


def test_labels_in_another_spelling_are_noticed_once(reference):
    monitor, labels = streamdrift.Monitor(reference), {"id": list("abcdefghijkl"), "y": ["spam"] * 12}
    (notice,) = monitor.add_labels(labels) + monitor.add_labels(labels)
    assert "none of the model's 2 classes" in notice.details["message"]


def test_a_calm_stream_imports_nothing_heavy():
    code = f"""
import sys, streamdrift
from tests.support.scored import OPTIONS, scored
assert not streamdrift.Monitor(streamdrift.fit(scored(8000, 0), **OPTIONS, **{FIT})).update(scored(2000, 1))
print([name for name in ("sklearn", "river", "torch", "jinja2") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
