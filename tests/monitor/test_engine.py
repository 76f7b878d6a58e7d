import json
import threading
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from prometheus_client import CollectorRegistry

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch
from tests.support.streams import between, decisions, incident_events, monitor, stream


@pytest.fixture(scope="module")
def table():
    columns = stream(1, 5, start_day=21)
    columns["x0"] += 1.5 * between(columns, 22, 24)
    columns["x1"][between(columns, 23, 23.5)] = np.nan
    return pa.table(columns)


@pytest.fixture(scope="module", params=["1h", "40rows"])
def either(request):
    return streamdrift.fit(stream(0, 21), time="ts", hop=request.param)


def feed(watcher, table, rows):
    return [event for start in range(0, len(table), rows) for event in watcher.update(table.slice(start, rows))]


@pytest.mark.parametrize("rows", [13, 1000])
def test_batch_size_changes_no_event(either, table, rows):
    whole, cut = (incident_events(feed(monitor(either), table, size)) for size in (len(table), rows))
    assert len(whole) >= 3
    assert decisions(cut) == decisions(whole)
    for ours, theirs in zip(cut, whole, strict=True):
        assert ours.details == theirs.details
        assert [s.description for s in ours.signals] == [s.description for s in theirs.signals]
        assert [s.pvalue for s in ours.signals] == pytest.approx([s.pvalue for s in theirs.signals], rel=1e-2)


def test_threads_change_no_event(either):
    columns = stream(1, 2, start_day=21, per_hour=1000)
    columns["x0"] += between(columns, 22.9)
    alone = decisions(monitor(either).update(columns))
    assert alone
    assert decisions(monitor(either, threads=3).update(columns)) == alone


def test_a_restart_after_every_batch_changes_no_event(either, table):
    state, events = None, []
    for start in range(0, len(table), 217):
        watcher = monitor(either)
        events += watcher.restore(unpack(state)) if state else []
        events += watcher.update(table.slice(start, 217))
        state = pack(watcher.state())
    assert decisions(events) == decisions(monitor(either).update(table))
    assert watcher.summary().details["rows"] == len(table)


def test_a_state_stays_as_it_was_while_either_monitor_goes_on(reference, table):
    first, second = monitor(reference), monitor(reference)
    first.update(table.slice(0, 1050))
    state = first.state()
    assert first.snapshot().incident
    kept = pack(state)
    second.restore(state)
    for watcher in (first, second):
        watcher.update(table.slice(1050))
    assert pack(state) == kept


def test_partitions_read_at_uneven_speed_give_the_events_of_one(reference, table):
    partition = np.where(table["colour"].to_numpy() == "red", 0, 1).astype(np.int32)
    watcher, events = monitor(reference), []
    watcher.expect([0, 1])
    for number in (1, 0):
        rows = np.flatnonzero(partition == number)
        events += watcher.update(Batch(table.take(rows), partition[rows], np.arange(len(rows))))
    single = monitor(reference)
    assert decisions(events + watcher.finish()) == decisions(single.update(table) + single.finish())
    assert watcher.summary().details["rejected"] == 0


def test_every_record_is_accepted_or_set_aside_with_its_reason(reference, table):
    rows, rejected = table.slice(0, 500).to_pylist(), []
    rows[300]["ts"], rows[310]["ts"], rows[320]["ts"] = rows[0]["ts"], datetime(2099, 1, 1), None
    watcher = monitor(reference, on_rejected=rejected.append)
    watcher.update(rows)
    assert sorted((each.offset, each.reason) for each in rejected) == [(300, "late"), (310, "future"), (320, "time")]
    assert all(b"colour" in each.payload for each in rejected)
    summary = watcher.finish()[-1].to_dict()
    assert (summary["event"], summary["rows"], summary["rejected"]) == ("summary", 497, 3)


def test_advance_tests_the_pane_of_a_stream_that_has_gone_quiet(reference, table):
    watcher = monitor(reference)
    watcher.update(table.slice(0, 30))
    assert watcher.snapshot().last_window_time is None
    watcher.advance(datetime(2024, 1, 22, 1, tzinfo=UTC))
    assert watcher.snapshot().last_window_time == datetime(2024, 1, 22, 1, tzinfo=UTC)


def test_records_may_follow_finish(either, table):
    watcher = monitor(either)
    watcher.update(table.slice(0, 100))
    watcher.finish()
    assert incident_events(watcher.update(table.slice(120)))
    assert watcher.finish()[-1].row == len(table) - 20


@pytest.mark.parametrize(("change", "reason"), [("reference", "reference_changed"), ("mute", "muted")])
def test_a_reload_closes_the_incident_and_keeps_the_counts(reference, table, change, reason):
    old = monitor(reference)
    opened = incident_events(old.update(table.slice(0, 1500)))[0]
    other = streamdrift.fit(stream(3, 7), time="ts", hop="2h")
    new = monitor(other) if change == "reference" else monitor(reference, mute=["x0"])
    closed, unbroken = new.restore(old.state())
    assert (unbroken.event, unbroken.details["reason"]) == (
        "break_closed",
        reason.replace("reference_changed", "accepted"),
    )
    assert (closed.event, closed.incident, closed.details["reason"]) == ("incident_closed", opened.incident, reason)
    new.update(table.slice(1500, 300))
    assert new.finish()[-1].details | {"windows": 0, "incidents": 0} == {
        "rows": 1800,
        "rejected": 0,
        "incidents": 0,
        "breaks": 1,
        "windows": 0,
        "rejected_by_reason": {},
        "left_out": {"ts": "is the event time"},
    }


def test_state_stops_growing(reference):
    watcher, sizes = monitor(reference), []
    for week in range(3, 7):
        watcher.update(stream(1, 7, start_day=7 * week))
        sizes.append(len(pack(watcher.state())))
    assert sizes[-1] <= 1.02 * sizes[1]


@pytest.mark.parametrize(
    "convert",
    [pa.Table.to_pandas, pl.from_arrow, pa.Table.to_pylist, pa.Table.to_pydict, lambda t: t.to_pandas().to_records()],
)
def test_any_kind_of_table_gives_the_same_events(reference, table, convert):
    part = table.slice(0, 1200)
    assert decisions(monitor(reference).update(convert(part))) == decisions(monitor(reference).update(part)) != []


def test_the_callers_data_is_left_as_it_was(reference, table):
    frame = table.to_pandas()
    before = frame.copy(deep=True)
    monitor(reference).update(frame)
    pd.testing.assert_frame_equal(frame, before)


def test_a_scrape_during_an_update_gets_the_last_snapshot(reference, table):
    registry, scraped = CollectorRegistry(), []

    def scrape_from_another_thread(look):
        value = lambda: scraped.append(registry.get_sample_value("streamdrift_records_total", {"monitor": "default"}))  # noqa: E731
        thread = threading.Thread(target=value)
        thread.start()
        thread.join()

    watcher = monitor(reference, on_look=scrape_from_another_thread)
    registry.register(streamdrift.Collector.of(watcher))
    feed(watcher, table.slice(0, 200), 100)
    assert set(scraped) == {0, 100}


def test_results_read_well_and_show_markup_as_text():
    rng = np.random.default_rng(0)
    reference = streamdrift.fit({"<b>x": rng.normal(size=2000)})
    watcher = monitor(reference)
    event = watcher.update({"<b>x": rng.normal(3, size=200)})[0]
    for result in (reference, event, event.signals[0], watcher.snapshot()):
        assert "<b>x" in repr(result)
        assert len(repr(result)) < 1500
        assert "&lt;b&gt;x" in result._repr_html_()
        assert "<b>x" not in result._repr_html_()
        assert "<b>x" in json.dumps(result.to_dict(), allow_nan=False)
