"""An incident closes when its change is over: not when it weakens, not in a lull, and not later for a restart."""

import numpy as np
import pytest
from scipy import stats

import streamdrift
from streamdrift.core.packing import pack, unpack
from tests.support.streams import between, day_of, decisions, incident_events, monitor, run, stream

ROWS = 200
# Every pane has these values, so evidence follows the shift without noise.
QUANTILES = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(ROWS) + 0.5) / ROWS))


def panes(shifts):
    return {"x": np.add.outer(shifts, QUANTILES).ravel()}


def kinds(events):
    return [event.event for event in incident_events(events)]


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit({"x": np.random.default_rng(1).normal(size=100 * ROWS)}, hop="200rows", window="200rows")


@pytest.fixture(scope="module")
def least(reference):
    """The smallest shift that opens an incident."""
    shifts = np.arange(0, 1, 0.01)
    return shifts[run(reference, panes(shifts))[0].row // ROWS - 1]


def test_a_change_that_hovers_around_the_threshold_is_one_incident(reference, least):
    watcher, hovering = monitor(reference), [1.1 * least] + [0.85 * least] * 50
    assert not run(reference, panes(hovering[1:]))
    assert kinds(watcher.update(panes(hovering * 2))) == ["incident_opened"]
    assert kinds(watcher.update(panes([0] * 20))) == ["incident_closed"]


@pytest.mark.parametrize(
    "multiples",
    [[1.1] + [0] * 15, [4] * 6 + [0] * 15, ([4] * 3 + [0] * 7) * 4 + [0] * 20],
    ids=["slight", "gross", "relapsing"],
)
def test_a_restart_at_every_look_changes_no_closing(reference, least, multiples):
    shifts, watcher, events = least * np.array(multiples), monitor(reference), []
    for shift in shifts:
        events += watcher.update(panes([shift]))
        state, watcher = pack(watcher.state()), monitor(reference)
        events += watcher.restore(unpack(state))
    unbroken = run(reference, panes(shifts))
    assert kinds(unbroken)[-1] == "incident_closed"
    assert decisions(events) == decisions(unbroken)


def test_a_night_with_too_few_records_to_show_a_change_does_not_close_its_incident():
    def daytime(columns):
        hours = columns["ts"].astype("datetime64[h]").astype(int) % 24
        kept = (hours >= 10) | (np.arange(len(hours)) % 100 == 0)
        return {name: values[kept] for name, values in columns.items()}

    past, log = (daytime(stream(0, days, start_day=start, per_hour=100)) for start, days in [(0, 21), (21, 6)])
    log["x0"] += 1.5 * between(log, 21.5, 25.5)
    events = run(streamdrift.fit(past, time="ts", hop="1h", window="1h,4h", false_alarm_every="3000d"), log)
    opened, closed = [event for event in events if event.event != "incident_updated"]
    assert 21.5 < day_of(opened) < 21.7
    assert 25.5 < day_of(closed) < 26
