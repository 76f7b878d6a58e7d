"""What a monitor says when its records' clocks are wrong, or it tests nothing. A hop is an hour, and holds 40."""

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client import CollectorRegistry

from streamdrift.core.ports import Batch, Health, Rejection
from streamdrift.core.spans import DAY, HOUR, SECOND
from streamdrift.exporter import Collector
from streamdrift.report import History, render_monitor
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.reading.pacing import Idleness
from tests.support.streams import MONDAY, between, monitor, stream

END = MONDAY + 22 * DAY


def dated(times, partitions=0):
    times = np.asarray(times, np.int64)
    table = pa.table(stream(2, len(times) / 960, start_day=22) | {"ts": times.astype("datetime64[us]")})
    return Batch(table, np.zeros(len(times), np.int32) + np.int32(partitions), np.arange(len(times)))


def started(reference):
    watcher = monitor(reference)
    watcher.update(stream(1, 1, start_day=21))
    return watcher


def said(events, kind):
    return [event.details["message"] for event in events if event.details.get("kind") == kind]


def malformed(count, reason="malformed"):
    return Batch(pa.table({}), np.zeros(0, np.int32), np.zeros(0, np.int64), [Rejection(reason, 0, 0)] * count)


@pytest.mark.parametrize(
    ("batch", "reason", "words"),
    [
        (dated([END] * 1200), "frozen", "their time stands still at 2024-01-23T00:00:00Z"),
        (dated([0] * 400), "late", "dated about 1970-01-01T00:00:00Z, while windows have reached 2024-01-22T23:4"),
        (dated([4_070_908_800 * SECOND] * 400), "future", "dated about 2099-01-01T00:00:00Z"),
        (dated(END + 100 * np.arange(400_000)), "slow", "moves so slowly"),
        (malformed(400), "rejected", "most of them as malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_blindness_is_told_once_in_a_notice_a_metric_and_the_page_and_ends_by_itself(reference, batch, reason, words):
    watcher, registry = started(reference), CollectorRegistry()
    registry.register(Collector.of(watcher))

    def gauge():
        return registry.get_sample_value("streamdrift_blind", {"monitor": "default", "reason": reason})

    assert gauge() == 0
    events = watcher.update(batch)
    [message] = said(events + watcher.update(malformed(1)), "blind")
    assert words in message
    assert (watcher.snapshot().blind.reason, watcher.snapshot().blind.message, gauge()) == (reason, message, 1)
    page = render_monitor(reference, watcher.snapshot(), History(reference), False)
    assert "Not testing" in page
    assert words in page
    assert "No break is open" not in page

    restarted = monitor(reference)
    restarted.restore(watcher.state())
    assert restarted.snapshot().blind == watcher.snapshot().blind

    watcher.update(stream(3, 0.25, start_day=22))
    assert (watcher.snapshot().blind, gauge()) == (None, 0)


@pytest.mark.parametrize(
    "batch",
    [
        dated(END + np.arange(100_000) * HOUR // 100_000 // SECOND * SECOND),
        dated([END] * 800),
        dated(END + 3 * DAY + np.arange(5000) * SECOND),
        malformed(5000, "tombstone"),
    ],
    ids=["2500 hops' worth", "one delivery", "after a silence", "deletions"],
)
def test_an_honest_burst_is_no_blindness(reference, batch):
    watcher = started(reference)
    events = watcher.update(batch)
    assert (said(events, "blind"), said(events, "clock"), watcher.snapshot().blind) == ([], [], None)
    assert watcher.snapshot().rows == 960 + len(batch)


def test_a_silent_partition_is_named_unless_the_caller_is_patient(reference):
    for patient in (False, True):
        watcher = started(reference)
        (watcher.attend if patient else watcher.expect)([0, 7])
        events = [event for day in (22, 23) for event in watcher.update(stream(2, 1, start_day=day))]
        assert ["wait for partition 7" in each for each in said(events, "blind")] == [True] * (not patient)


class Source:
    def hold(self, partitions):
        """Every read gives all that there is."""


def live(reference, offsets):
    """The events of two days on which each partition's clock is off by so much, and all are read to their ends."""
    engine, events = Engine("m", Plan(reference), Idleness(10**6)), []
    engine.start(None)
    for hour in range(48):
        partitions = np.arange(40) % len(offsets)
        times = END + hour * HOUR + np.arange(40) * 90 * SECOND + np.array(offsets)[partitions]
        events += engine.update(Source(), dated(times, partitions), Health(True, dict.fromkeys(range(3), 0)), hour * 60)
    return events


def test_partitions_whose_clocks_are_far_apart_are_told_of_once(reference):
    [message] = said(live(reference, [0, 5 * DAY, 0]), "clock")
    assert "while another has reached 2024-01-28" in message


def test_a_minority_that_is_weeks_behind_is_not_waited_for(reference):
    [message] = said(live(reference, [0, -20 * DAY, 0]), "clock")
    assert message.startswith("The time of partition 1 is at 2024-01-03")


def test_a_second_spell_of_blindness_is_told_too(reference):
    watcher, events = started(reference), []
    for day in (22, 23):
        events += watcher.update(malformed(400)) + watcher.update(stream(3, 0.25, start_day=day))
    assert len(said(events, "blind")) == 2


def test_a_partition_that_begins_decades_away_is_told_of_once(reference):
    assert [each[:29] for each in said(live(reference, [0, 0, 40 * 365 * DAY]), "clock")] == [
        "Partition 2 is dated in 2064,"
    ]


def test_a_live_monitor_says_that_it_waits_for_a_partition_that_is_not_idle_yet(reference):
    assert ["wait for partition 2" in each for each in said(live(reference, [0, 0]), "blind")] == [True]


@pytest.mark.parametrize("days", [0.5, 9, 40, 25_000, -0.5, -40, -19_000])
def test_a_fault_pages_soon_after_a_wrong_clock_is_mended_whatever_the_batches(reference, days):
    columns = stream(1, 3, start_day=21)
    wrong, broken = between(columns, 21.5, 22.5), between(columns, 23.25)
    columns["ts"] = columns["ts"] + (wrong * days * DAY).astype("timedelta64[us]")
    columns["x0"] = np.where(broken, 100, 1) * columns["x0"]
    table, told = pa.table(columns), []
    for rows in (len(table), 37):
        watcher = monitor(reference)
        events = [event for at in range(0, len(table), rows) for event in watcher.update(table[at : at + rows])]
        # A notice of warming up comes at the end of its batch.
        ordered = sorted(events + watcher.finish(), key=lambda event: event.details.get("kind") == "warming_up")
        told.append([(event.event, event.id, event.row, event.time) for event in ordered])
    assert told[0] == told[1]
    opened = [event for event in events if event.event.endswith("_opened") and event.signals[0].column]
    assert [(event.event, event.signals[0].column, event.time.isoformat()) for event in opened] == [
        ("incident_opened", "x0", "2024-01-24T07:00:00+00:00"),
        ("break_opened", "x0", "2024-01-24T07:00:00+00:00"),
    ]
    assert len(said(events, "clock")) == 1
    assert [each.column for each in watcher.snapshot().breaks] == ["x0"]


def test_a_break_stays_open_while_time_is_turned_back(reference):
    columns = stream(1, 1.5, start_day=21)
    columns["x0"] = np.where(between(columns, 21.25, 22.25), 100, 1) * columns["x0"]
    columns["ts"] = columns["ts"] - (between(columns, 21.75) * 7 * HOUR).astype("timedelta64[us]")
    events = monitor(reference).update(columns)
    assert [event.details.get("reason") for event in events if event.event[:7] in ("break_o", "break_c")] == [
        None,
        "recovered",
    ]
    assert len(said(events, "clock")) == 1
