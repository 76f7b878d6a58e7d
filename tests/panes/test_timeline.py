from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdrift.core.errors import SettingsError
from streamdrift.core.spans import DAY, HOUR, MINUTE, Span
from streamdrift.panes.clocks import Clock
from streamdrift.panes.plan import choose_hop, choose_windows
from streamdrift.panes.timeline import FUTURE, LATE, Timeline

YEARS = 30 * 365 * DAY


def admit(timeline, minutes, partition=0):
    times = (np.array(minutes, float) * MINUTE).astype(np.int64)
    return timeline.admit(np.full(len(times), partition, np.int32), times).tolist()


def test_a_record_is_late_only_once_its_pane_is_behind_the_watermark():
    timeline = Timeline(10 * MINUTE, 2 * MINUTE, agree=2)
    assert admit(timeline, [1, 11, 11.5, 9, 12, 13, 9, 10]) == [0, 0, 0, 0, 0, 0, LATE, 0]
    assert timeline.complete_below == 1


def test_a_few_records_from_a_fast_clock_move_nothing():
    timeline = Timeline(10 * MINUTE, 0, agree=4)
    assert not any(admit(timeline, [1, 2, 3, 4, 900, 901, 902, 5, 6]))
    assert timeline.complete_below == 0


def test_a_run_of_records_dated_decades_ahead_is_set_aside():
    timeline = Timeline(10 * MINUTE, 0, agree=2)
    assert admit(timeline, [1, 2, *[YEARS / MINUTE] * 50, 3, 4]) == [0, 0, *[FUTURE] * 50, 0, 0]


def test_a_burst_from_a_clock_that_is_days_fast_costs_no_sound_record():
    timeline = Timeline(10 * MINUTE, 0, agree=2)
    assert not any(admit(timeline, [1, 2, *(90_000 + np.arange(2000) / 1000), 3, 14, 15]))
    assert timeline.complete_below == 1


def test_the_watermark_follows_a_stream_that_resumes_after_a_silence():
    timeline = Timeline(10 * MINUTE, 0, agree=2)
    assert not any(admit(timeline, [1, 2, *range(5000, 5035)]))
    assert timeline.complete_below == 503


def test_a_log_that_really_jumps_by_years_is_followed():
    timeline = Timeline(10 * MINUTE, 0, agree=2)
    verdicts = admit(timeline, [1, 2, *(YEARS / MINUTE + np.arange(300))])
    assert verdicts.count(FUTURE) == 200
    assert not any(verdicts[-100:])


@pytest.mark.parametrize("place", range(4))
def test_a_stray_old_date_among_the_first_records_does_not_put_the_others_in_the_future(place):
    minutes = YEARS / MINUTE + np.arange(50.0)
    minutes[place] = 0
    assert not any(admit(Timeline(10 * MINUTE, 0, agree=4), minutes))


def test_yearly_records_are_not_in_the_future():
    timeline = Timeline(364 * DAY, 0, agree=4)
    assert not any(admit(timeline, np.arange(20) * 365 * DAY / MINUTE))
    assert timeline.complete_below == 16


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_steady_trickle_of_late_records_does_not_stall_the_panes(batch):
    timeline, minutes = Timeline(10 * MINUTE, 0, agree=200), 10_000 + np.arange(1000) / 10
    minutes[::20] -= 5000
    for start in range(0, 1000, batch):
        admit(timeline, minutes[start : start + batch])
    assert timeline.complete_below == 1008


def test_panes_wait_for_the_slowest_partition_until_advanced():
    timeline = Timeline(10 * MINUTE, 0, agree=1)
    timeline.expect([0, 1])
    admit(timeline, [5, 45, 95])
    assert admit(timeline, [7, 25], partition=1) == [0, 0]
    assert timeline.complete_below == 2
    timeline.advance(60 * MINUTE)
    assert admit(timeline, [55, 61], partition=1) == [LATE, 0]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32 - 1), agree=st.integers(1, 9) | st.just(64))
def test_verdicts_do_not_depend_on_batches_or_interleaving(seed, agree):
    rng = np.random.default_rng(seed)
    partitions = rng.integers(3, size=900).astype(np.int32)
    times = (np.arange(900) * MINUTE + rng.standard_t(2, 900) * 5 * MINUTE).astype(np.int64)
    times[rng.integers(30, 900, 20)] += YEARS
    times[300:330] += DAY
    times[600:] += DAY

    def verdicts(order, cuts):
        # A hop is said to hold so many records that the wrong clock is not found out in this time.
        timeline, found = Timeline(10 * MINUTE, 3 * MINUTE, agree, worth=4000), np.zeros(900, np.int8)
        timeline.expect(range(3))
        for rows in np.split(order, cuts):
            found[rows] = timeline.admit(partitions[rows], times[rows])
        return found.tolist(), timeline.complete_below

    whole = verdicts(np.arange(900), [])
    assert LATE in whole[0] or agree > 9
    assert verdicts(np.argsort(partitions, kind="stable"), np.sort(rng.integers(900, size=40))) == whole


@pytest.mark.parametrize(
    ("rows", "duration", "hop"),
    [
        (10 * 24 * 56, 56 * DAY, "1h"),
        (1000 * 86_400, DAY, "1m"),
        (1000 * 86_400 * 14, 14 * DAY, "5m"),
        (1000, 1000 * DAY, "7d"),
        (10_000, None, "50rows"),
        (10**7, None, "2500rows"),
    ],
)
def test_the_hop_follows_the_rate_of_records(rows, duration, hop):
    assert str(choose_hop(None, (), rows, duration, width=1000)) == hop


def test_the_hop_divides_the_windows_that_were_asked_for():
    windows = (Span.parse("90m"), Span.parse("6h"))
    hop = choose_hop(None, windows, 50_000, 56 * DAY, 1000)
    assert [hop * panes for panes in choose_windows(hop, windows, 1000)] == list(windows)


def test_lengths_that_do_not_fit_together_are_refused():
    with pytest.raises(SettingsError, match="needs event time"):
        choose_hop(Span(HOUR, True), (), 1000, None, 10)
    with pytest.raises(SettingsError, match="mix times and rows"):
        choose_hop(Span(HOUR, True), (Span(500, False),), 1000, DAY, 10)
    with pytest.raises(SettingsError, match="whole number of hops"):
        choose_windows(Span(HOUR, True), (Span(90 * MINUTE, True),), 100)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32 - 1), agree=st.integers(1, 9) | st.just(64))
def test_ordered_stretches_are_judged_in_bulk_as_they_are_one_by_one(seed, agree):
    rng = np.random.default_rng(seed)
    steps = rng.integers(0, MINUTE, 1500)
    steps[rng.integers(1500, size=4)] = rng.choice([-30 * MINUTE, -MINUTE, 50 * MINUTE, 79 * MINUTE, DAY, YEARS], 4)
    times, partitions = np.cumsum(steps), np.zeros(1500, np.int32)
    bulk, single = (Timeline(10 * MINUTE, 3 * MINUTE, agree) for _ in range(2))
    for rows in np.split(np.arange(1500), np.sort(rng.integers(1500, size=12))):
        with mock.patch.object(Clock, "_steady", return_value=False):
            one_by_one = single.admit(partitions[rows], times[rows]).tolist()
        assert bulk.admit(partitions[rows], times[rows]).tolist() == one_by_one
        assert (bulk.watermarks(), bulk.complete_below) == (single.watermarks(), single.complete_below)
