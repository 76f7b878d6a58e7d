"""A live stream that stops is a loss of volume. One that is late, or whose source is down, is not."""

import numpy as np
import pytest

import streamdrift
from streamdrift.core.ports import Health
from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND
from streamdrift.service.live.silence import Silence
from streamdrift.service.reading.pacing import Idleness
from tests.support.streams import MONDAY, between, day_of, monitor, stream

PATIENCE = 60


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(stream(0, 7, per_hour=300), time="ts", hop="10m")


def follow(reference, *, lost=(0, 0), arrival=lambda times: times, health=lambda day: Health(True, {0: 0}), ago=0):
    """Two days on a clock that is advanced by hand. Gives the days of the break events, and the summary."""
    columns = stream(1, 2, start_day=7, per_hour=300)
    columns = {name: values[~between(columns, *lost)] for name, values in columns.items()}
    due = arrival(columns["ts"].astype(np.int64))
    watcher, silence, idleness, found, read = monitor(reference), Silence(PATIENCE), Idleness(PATIENCE), [], 0
    for now in range(MONDAY + 7 * DAY, MONDAY + 9 * DAY, 5 * MINUTE):
        state = health(day := (now - MONDAY) / DAY)
        end = int(np.searchsorted(due, now)) if state.up and not state.lag[0] else read
        heard, batch, read = end > read, {name: values[read:end] for name, values in columns.items()}, end
        events = watcher.update(batch) if heard else []
        events += silence.check(watcher, state, idleness.idle([0] * heard, state, now / SECOND), heard, now + ago)
        found += [(event.event, day, day_of(event)) for event in events if event.event.startswith("break_")]
    return found, watcher.summary()


def test_silence_pages_while_it_lasts(reference):
    ((opened, told, _), (closed, recovered, _)), summary = follow(reference, lost=(8, 8.25))
    assert (opened, closed, summary.details["rejected"]) == ("break_opened", "break_closed", 0)
    assert 8 < told < 8 + 1 / 24 < 8.25 < recovered < 8.25 + 2 / 24


def test_records_that_come_after_the_page_still_count(reference):
    start, end = MONDAY + 8 * DAY, MONDAY + 8 * DAY + 3 * HOUR
    found, summary = follow(reference, arrival=lambda times: np.where((times >= start) & (times < end), end, times))
    assert [each[0] for each in found] == ["break_opened", "break_closed"]
    assert (summary.details["rejected"], summary.details["rows"]) == (0, 2 * 24 * 300 - 25)


def test_a_stream_that_is_delivered_every_few_hours_is_waited_for(reference):
    assert not follow(reference, arrival=lambda times: (times // (3 * HOUR) + 1) * 3 * HOUR)[0]


def test_a_backlog_is_no_loss(reference):
    assert not follow(reference, health=lambda day: Health(True, {0: 1000 * (8 <= day < 8.25)}))[0]


@pytest.mark.parametrize("lost", [(0, 0), (8, 8.25)])
def test_a_source_that_is_down_is_no_loss(reference, lost):
    assert not follow(reference, lost=lost, health=lambda day: Health(not 8 <= day <= 8.25, {0: 0}))[0]


def test_old_records_that_stop_coming_are_not_held_against_the_clock(reference):
    assert not follow(reference, lost=(8, 9), ago=30 * DAY)[0]
