"""Spark commits a micro-batch once its function returns, so all of it must be durable by then. No JVM is started."""

import pytest

import streamdrift
from streamdrift.core.errors import InputError, ServiceError
from streamdrift.integrations import spark
from tests.support import commands
from tests.support.exported import written
from tests.support.needs import module
from tests.support.orders import orders
from tests.support.spark_double import Stream

ROWS = 300


class Query(Stream):
    """Each micro-batch has the next orders."""

    wrap = staticmethod(lambda record: record)

    def run(self, batch):
        self.produce("orders", map(self.wrap, orders(6000 + batch * ROWS, ROWS)))
        self.trigger_batch(batch)


class Sink:
    down = False

    def write(self, event):
        pass

    def flush(self):
        if self.down:
            raise ServiceError("The broker is down.")


@pytest.fixture(scope="module")
def reference():
    module("pyspark", "spark")
    return streamdrift.fit(orders(0, 6000), time="ts", id="order", hop="1m", window="5m", false_alarm_every="3000d")


def rows_after(reference, folder, batches):
    """Start a query, run these micro-batches and stop, which saves nothing more."""
    running = spark.watch(query := Query(), reference, state=folder, listen="127.0.0.1:0")
    try:
        for batch in batches:
            query.run(batch)
        return running.monitor.summary().details["rows"]
    finally:
        running.stop()


def test_every_batch_that_has_returned_is_in_the_state(reference, tmp_path):
    rows_after(reference, tmp_path, range(4))
    assert rows_after(reference, tmp_path, []) == 4 * ROWS


def test_a_batch_that_spark_runs_again_counts_once_and_one_that_it_skips_is_refused(reference, tmp_path):
    rows_after(reference, tmp_path, [0, 1])
    assert rows_after(reference, tmp_path, [1, 2]) == 3 * ROWS
    with pytest.raises(InputError, match="lost or counted twice"):
        rows_after(reference, tmp_path, [4])


def test_a_batch_whose_events_cannot_be_delivered_fails_and_is_not_saved(reference, tmp_path):
    running = spark.watch(query := Query(), reference, state=tmp_path, events=(sink := Sink()), listen="127.0.0.1:0")
    try:
        query.run(0)
        sink.down = True
        with pytest.raises(ServiceError, match="down"):
            query.run(1)
    finally:
        sink.down = False
        running.stop()
    assert rows_after(reference, tmp_path, []) == ROWS


def test_an_answer_is_taken_before_any_micro_batch_and_between_two_and_is_saved_at_once(reference, tmp_path):
    options = {"state": tmp_path / "state", "listen": "127.0.0.1:0", "answers": tmp_path / "answers.jsonl"}
    running = spark.watch(query := Query(), reference, **options)
    try:
        assert "In effect" in commands.streamdrift("mark", "--state", tmp_path / "state").out
        query.run(0)
        commands.streamdrift("mute", "--state", tmp_path / "state", "amount", "--for", "1h")
        commands.until(lambda: len(commands.read_events(options["answers"])) == 2)
    finally:
        running.stop()
    commands.streamdrift("expect", "--state", tmp_path / "state", "--for", "1h")
    running = spark.watch(query := Query(), reference, events=tmp_path / "events.jsonl", **options)
    try:
        query.run(1)
        snapshot = running.monitor.snapshot()
    finally:
        running.stop()
    assert (sorted(each.action for each in snapshot.answers), snapshot.rows) == (["expect", "mark", "mute"], 2 * ROWS)
    assert [each.get("action") for each in commands.read_events(tmp_path / "events.jsonl")] == ["expect", None]


def test_the_model_is_estimated_from_what_the_executors_count_and_judged_by_the_named_loss(tmp_path):
    module("pyspark", "spark")
    before = [each | {"paid": each["amount"] + each["weight"]} for each in orders(0, 6000)]
    options = {"time": "ts", "id": "order", "hop": "1m", "window": "5m", "prediction": "amount", "label": "paid"}
    running = spark.watch(
        query := Query(), streamdrift.fit(before, **options), state=tmp_path, listen="127.0.0.1:0", harm="rmse=2"
    )
    try:
        for batch in range(3):
            query.run(batch)
        mae, rmse = running.monitor.snapshot().quality
    finally:
        running.stop()
    assert (mae.limit, rmse.limit) == (None, pytest.approx(rmse.reference + 2))
    assert mae.estimate.value == pytest.approx(5, abs=0.2)


class Changes(Query):
    """The same orders as Debezium writes them."""

    wrap = staticmethod(lambda record: {"after": record, "op": "c", "source": {"table": "orders"}})


def test_executors_open_an_envelope_for_a_reference_of_flat_records(reference, tmp_path):
    summaries = []
    for name, query, options in [("flat", Query(), {}), ("wrapped", Changes(), {"envelope": "debezium"})]:
        running = spark.watch(query, reference, state=tmp_path / name, listen="127.0.0.1:0", **options)
        try:
            for batch in range(3):
                query.run(batch)
            summaries.append(running.monitor.summary().details)
        finally:
            running.stop()
    assert summaries[0] == summaries[1]
    assert summaries[0]["rows"] == 3 * ROWS


def test_executors_run_an_onnx_file(tmp_path):
    module("pyspark", "spark")
    module("onnxruntime", "onnx")
    path = written(
        tmp_path / "m.onnx", "(float[N] amount, float[N] weight) => (float[N] y) { y = Add(amount, weight) }"
    )
    reference = streamdrift.fit(orders(0, 6000), time="ts", id="order", hop="1m", window="5m", model=path)
    (alone := streamdrift.Monitor(reference)).update([*orders(6000, ROWS), *orders(6000 + ROWS, ROWS)])
    running = spark.watch(query := Query(), reference, state=tmp_path / "state", listen="127.0.0.1:0", model=path)
    try:
        for batch in range(2):
            query.run(batch)
        found, expected = (
            next(each for each in monitor.snapshot().signals if each.encoder == "bbsds")
            for monitor in (running.monitor, alone)
        )
        assert found.pvalue == pytest.approx(expected.pvalue)
    finally:
        running.stop()
