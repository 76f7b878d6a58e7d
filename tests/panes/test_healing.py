"""Wrong clocks, on a stream of one record a minute in hops of half an hour."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdrift.core.packing import pack, unpack
from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND
from streamdrift.panes.timeline import LATE, Timeline

HOP, WORTH, NOW, YEAR = 30 * MINUTE, 30, 19_723 * DAY, 365 * DAY
ROWS = np.arange(1800)
TRUE, DURING = NOW + ROWS * MINUTE, (ROWS >= 300) & (ROWS < 900)
FAULTS = {
    "hours ahead": TRUE + 9 * HOUR,
    "days ahead": TRUE + 20 * DAY,
    "decades ahead": TRUE + 70 * YEAR,
    "hours behind": TRUE - 7 * HOUR,
    "decades behind": TRUE - 50 * YEAR,
    "frozen": TRUE[300],
    "frozen but for a counter": TRUE[300] + ROWS,
    "frozen ahead": NOW + 3 * DAY,
    "frozen in 2099": NOW + 75 * YEAR,
    "frozen in 1970": 0,
}


def timeline(partitions=1, **options):
    made = Timeline(HOP, 0, 7, worth=WORTH, anchor=NOW, **options)
    made.expect(range(partitions))
    return made


def read(line, partitions, times):
    """Hop by hop. The verdicts, and how many hops the complete panes are behind the true time after each."""
    verdicts, behind = [], []
    for start in range(0, len(times), WORTH):
        rows = slice(start, start + WORTH)
        verdicts += line.admit(partitions[rows].astype(np.int32), times[rows]).tolist()
        behind.append((NOW + rows.stop * MINUTE) // HOP - line.complete_below)
    return np.array(verdicts), np.array(behind)


def findings(line):
    return [(each.what, each.partition) for turn in line.turns for each in turn.findings]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("count", "faulty"), [(1, 1), (2, 1), (3, 1), (3, 3)])
def test_sound_records_are_tested_again_within_a_few_hops(fault, count, faulty):
    partitions, line = ROWS % count, timeline(count)
    verdicts, behind = read(line, partitions, np.where(DURING & (partitions < faulty), FAULTS[fault], TRUE))
    assert not verdicts[900 + 6 * WORTH :].any()
    assert set(behind[30 + 6 :]) <= {0, 1}
    assert line.blind is None


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("count", [2, 3])
def test_one_partition_whose_clock_stays_wrong_holds_the_others_up_for_a_few_hops(fault, count):
    partitions, line = ROWS % count, timeline(count)
    verdicts, behind = read(line, partitions, np.where((ROWS >= 300) & (partitions == 0), FAULTS[fault], TRUE))
    assert not verdicts[partitions > 0].any()
    assert 0 <= behind.min() <= behind.max() <= 5
    assert behind[20:].max() <= 2
    if fault not in ("hours ahead", "days ahead"):
        assert ("passed", 0) in findings(line) or [each.partition for each in line.wild()] == [0]


@pytest.mark.parametrize("fault", ["hours behind", "frozen", "frozen in 1970", "frozen in 2099"])
def test_a_producer_with_a_wrong_clock_among_sound_ones_in_one_partition_stops_no_pane(fault):
    wrong = (ROWS >= 300) & (ROWS % 2 == 0)
    verdicts, behind = read(timeline(), ROWS * 0, np.where(wrong, FAULTS[fault], TRUE))
    assert not verdicts[~wrong].any()
    assert 0 <= behind.min() <= behind.max() <= 5


def test_a_backfill_among_live_records_does_not_turn_time_back():
    live = (ROWS < 300) | (ROWS % 5 == 0)
    line, times = timeline(), np.where(live, NOW + np.cumsum(live) * MINUTE, TRUE - 30 * DAY)
    verdicts, _ = read(line, ROWS * 0, times)
    assert verdicts.tolist() == np.where(live, 0, LATE).tolist()
    assert findings(line) == []
    assert times.max() // HOP - line.complete_below <= 3


def test_shuffled_old_records_are_no_clock():
    line, old = timeline(), NOW - np.random.default_rng(0).integers(HOUR, 30 * DAY, len(ROWS))
    verdicts, _ = read(line, ROWS * 0, np.where(ROWS < 300, TRUE, old))
    assert (verdicts[300:] == LATE).all()
    assert findings(line) == [("late", None)]


def test_a_partition_that_was_dragged_past_by_a_fast_clock_wins_the_tie():
    partitions, line = ROWS % 2, timeline(2)
    times = np.where((ROWS >= 300) & (partitions == 0), TRUE + 2 * DAY, TRUE)
    read(line, partitions[:600], times[:600])
    line.keep_pace({0: 0, 1: 0}, idle=[0, 1])
    verdicts, _ = read(line, partitions[600:], times[600:])
    assert verdicts.any()
    assert not verdicts[8 * WORTH :].any()


def test_an_idle_partition_that_delivers_its_backlog_turns_nothing_back():
    line = timeline(2)
    read(line, ROWS[:300] % 2, TRUE[:300])
    read(line, ROWS[300:] * 0, TRUE[300:])
    line.keep_pace({0: 0, 1: 0}, idle=[1])
    closed = line.complete_below
    read(line, ROWS[300:1500] * 0 + 1, TRUE[300:1500])
    assert line.complete_below == closed > (TRUE[1500] // HOP)


@pytest.mark.parametrize("stamp", [1, HOUR, DAY])
def test_sound_partitions_that_are_read_in_long_turns_lose_nothing(stamp):
    """With nights, a rush of ten times the records each morning, and dates that may be coarse."""
    rng = np.random.default_rng(0)
    day = np.sort(np.concatenate([rng.integers(8 * HOUR, 9 * HOUR, 600), rng.integers(9 * HOUR, 18 * HOUR, 540)]))
    times = (NOW + (np.arange(12)[:, None] * DAY + day).ravel()) // stamp * stamp
    partitions = rng.choice(4, len(times), p=[0.6, 0.3, 0.09, 0.01]).astype(np.int32)
    order = np.lexsort((partitions, np.arange(len(times)) // 4000))
    line = timeline(4, tied=np.unique(times, return_counts=True)[1].max())
    assert not line.admit(partitions[order], times[order]).any()
    assert findings(line) == []


def test_a_silent_partition_that_was_outvoted_does_not_take_time_ahead_again():
    line, partitions = timeline(3), np.where(ROWS < 900, ROWS % 3, ROWS % 2)
    times = np.where(DURING, FAULTS["days ahead"], TRUE)
    for start in range(0, len(ROWS), WORTH):
        verdicts, _ = read(line, partitions[start : start + WORTH], times[start : start + WORTH])
        assert start < 900 + 6 * WORTH or not verdicts.any()
        line.keep_pace(dict.fromkeys(range(3), 0), idle=[0, 1, 2])
    assert findings(line).count(("turned", None)) == 1


@pytest.mark.parametrize("count", [2, 3, 5])
def test_sound_records_that_are_read_a_partition_at_a_time_heal_as_soon(count):
    line, partitions = timeline(count), ROWS % count
    read(line, partitions[:600], FAULTS["days ahead"][:600])
    turns = 600 + np.argsort(partitions[600:], kind="stable")
    verdicts, _ = read(line, partitions[turns], TRUE[turns])
    # Each loses the stretch in which the first had five reviews of 16 records.
    assert np.count_nonzero(verdicts) <= 5 * 16 * count
    assert 0 <= TRUE[-1] // HOP - line.complete_below <= 2


def test_a_delivery_under_one_date_in_a_backlog_costs_no_record():
    line, times = timeline(2), np.sort(np.concatenate([TRUE, np.full(900, TRUE[300])]))
    line.attended = True
    read(line, ROWS * 0, TRUE)
    for start in range(0, len(times), 500):
        assert not read(line, np.ones(len(times[start:][:500])), times[start:][:500])[0].any()
        line.keep_pace({0: 0, 1: max(len(times) - start - 500, 0)}, idle=[])
    assert findings(line) == []


@pytest.mark.parametrize(
    "times",
    [np.arange(0, 5 * DAY, 20 * SECOND).reshape(5, -1)[:, ::-1].ravel(), np.r_[30_000:30_050, 0:30_000] * SECOND],
    ids=["newest first", "after a jump"],
)
def test_times_that_move_within_the_lateness_are_not_frozen(times):
    line = Timeline(HOP, DAY, 7, worth=WORTH)
    assert not read(line, times * 0, NOW + times)[0].any()
    assert findings(line) == []


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32 - 1))
def test_batches_and_restarts_change_no_verdict_and_no_turn(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 4)
    partitions, times = rng.integers(count, size=len(ROWS)).astype(np.int32), TRUE.copy()
    for fault in rng.choice(list(FAULTS), 2):
        first, last = np.sort(rng.integers(60, len(ROWS), 2))
        times = np.where((first <= ROWS) & (last > ROWS) & (partitions <= rng.integers(count)), FAULTS[fault], times)

    def told(cuts):
        line, verdicts, turns = timeline(count), [], []
        for rows in np.split(ROWS, cuts):
            verdicts += line.admit(partitions[rows], times[rows]).tolist()
            turns += [turn._replace(rows=rows[0] + turn.rows) for turn in line.turns]
            state, line = unpack(pack(line.state())), timeline()
            line.restore(state, HOP)
        return verdicts, turns, line.complete_below

    assert told(np.sort(rng.integers(len(ROWS), size=25))) == told([])


def test_a_stall_is_stored_as_format_3_has_it():
    stall = {
        "began": [NOW, 314, 40, 14],
        "runs": [[NOW - DAY, NOW - DAY + HOUR, 3, 30, MINUTE, 0], [NOW + 1, NOW + 2, 1, 4, 0, 2]],
        "latest": ["late", NOW - DAY + HOUR],
        "standing": [NOW + HOUR, True, None, False, True],
        "range": [NOW - 5, NOW + 5],
    }
    pace = {"counts": [340, 10, 40, 340], "latest": TRUE[:32], "stall": stall, "outvoted": True}
    state = timeline().state() | {"paces": [[0, pace]], "counts": [340, 300, 290], "blind": ["late", NOW, NOW - DAY]}
    line = timeline()
    line.restore(state, HOP)
    held = line._partitions[0].stall
    assert (held.excused, held.late.reviews, held.ahead.still, held.went_back, held.told) == (14, 3, 2, True, False)
    assert pack(line.state()) == pack(state)
