"""Event time is turned back, and testing, closing and explaining go on from there."""

import numpy as np
import pytest

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch
from streamdrift.core.spans import DAY, to_micros
from streamdrift.tables import to_table
from tests.support.streams import day_of, incident_events, stream


def look_at(watcher, start_day, days, shift, ahead_days=0):
    """Close the panes of these days, without asking the timeline."""
    log, reference = stream(start_day, days, start_day=start_day), watcher.reference
    log["x0"] += shift
    log["ts"] += np.timedelta64(ahead_days, "D")
    frame = reference.schema.apply(Batch.of(to_table(log))).frame
    frame, encoded, _ = watcher.summariser.encode(frame)
    summary = watcher.summariser.summarise(frame, encoded, frame.times // reference.hop.size)
    watcher._closed.add_sample(summary.sample)
    watcher._decider.take(summary.panes)
    return watcher._decider.look()


def rewound(watcher, day):
    """And restarted."""
    first = stream(0, 1, start_day=day)["ts"][0].astype("datetime64[D]").astype(int)
    watcher._decider.rewind(int(first) * DAY // watcher.reference.hop.size)
    assert to_micros(watcher.snapshot().last_window_time) <= first * DAY
    restarted = streamdrift.Monitor(watcher.reference, explain_every="1d")
    assert not restarted.restore(unpack(pack(watcher.state())))
    return restarted


@pytest.mark.parametrize("ahead_days", [1, 15_000])
def test_an_incident_that_opened_in_the_future_stays_open_and_closes_with_its_change(reference, ahead_days):
    watcher = streamdrift.Monitor(reference, explain_every="1d")
    look_at(watcher, 21, 1, 0)
    assert incident_events(look_at(watcher, 22, 1, 2, ahead_days))[0].event == "incident_opened"
    watcher = rewound(watcher, 22)
    events = look_at(watcher, 22, 1, 2) + look_at(watcher, 23, 1, 0)
    (closed,) = [event for event in events if event.event in ("incident_opened", "incident_closed")]
    assert 23 < day_of(closed) < 23.6
    assert closed.details["since_time"] < closed.to_dict()["time"]
    assert all(day_of(event) <= 24 for event in events)


def test_a_recovery_in_the_future_neither_hides_the_next_change_nor_puts_off_explanations(reference):
    watcher = streamdrift.Monitor(reference, explain_every="1d")
    events = look_at(watcher, 21, 1, 2, 15_000) + look_at(watcher, 22, 1, 0, 15_000)
    assert incident_events(events)[-1].event == "incident_closed"
    watcher = rewound(watcher, 21)
    assert [event.event for event in look_at(watcher, 21, 1, 0)] == ["explanation"]
    assert day_of(incident_events(look_at(watcher, 22, 1, 2))[0]) < 22.2
