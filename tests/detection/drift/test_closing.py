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


def slow(seed, days, start_day=0):
    """With a hop of 6 hours, it has four records in each."""
    return stream(seed, days, start_day=start_day, per_hour=2 / 3, columns=1)


@pytest.fixture(scope="module")
def slow_reference():
    return streamdrift.fit(slow(0, 125), time="ts", hop="6h", false_alarm_every="300d")


def gross_then_milder(x, rng):
    return x + np.where(np.arange(len(x)) < len(x) / 4, 8, 0.8)


@pytest.mark.parametrize(
    ("fault", "most_hops"),
    [
        (gross_then_milder, 40),
        (lambda x, rng: np.where(rng.random(len(x)) < 0.1, np.nan, x), 40),
        (lambda x, rng: x + 8, 16),
    ],
    ids=["weakening", "rare", "gross"],
)
def test_a_few_ordinary_records_are_no_recovery_but_enough_of_them_are(slow_reference, fault, most_hops):
    for seed in range(4):
        log = slow(seed, 62, 125)
        log["x0"][:800] = fault(log["x0"][:800], np.random.default_rng(seed))
        closed = next(event for event in run(slow_reference, log) if event.event == "incident_closed")
        assert 800 < closed.row <= 800 + 4 * most_hops


def test_doubled_amounts_on_a_slow_stream_are_one_open_incident():
    rng = np.random.default_rng(1)

    def orders(rows, first_day, factor):
        # The log that showed this drew its ids here, and the same draws must follow.
        rng.permutation(90_000)
        times = np.datetime64(first_day, "us") + np.arange(rows) * np.timedelta64(90, "m")
        columns = {"amount": (factor * rng.lognormal(7, 0.6, rows)).round(2), "items": rng.integers(1, 40, rows)}
        return {"ts": times, **columns, "city": rng.choice(list("abcd"), rows), "express": rng.random(rows) < 0.3}

    events = run(streamdrift.fit(orders(500, "2024-02-01", 1), time="ts"), orders(300, "2024-03-10", 2))
    assert set(kinds(events)) - {"incident_updated"} == {"incident_opened"}


def test_a_state_without_the_course_of_its_alarm_keeps_it_until_the_change_ends(reference, least):
    watcher = monitor(reference)
    watcher.update(panes([4 * least] * 6))
    state, watcher = unpack(pack(watcher.state())), monitor(reference)
    del state["decider"]["judge"]["courses"]
    state["version"] = 2
    assert not watcher.restore(state) + incident_events(watcher.update(panes([4 * least] * 3)))
    assert kinds(watcher.update(panes([0] * 6))) == ["incident_closed"]


def test_a_remnant_too_small_to_show_or_to_rule_out_does_not_hold_an_incident_open(reference, least):
    events = run(reference, panes([1.05 * least] + [0.42 * least] * 30))
    assert kinds(events) == ["incident_opened", "incident_closed"]
