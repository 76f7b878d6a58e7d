"""Corrections for situations that the benchmark's trials seldom hold. Each test fails without its correction."""

import numpy as np
import pytest

import streamdrift
from tests.support.shop import broken, hundredfold, lives, of_kind, shop
from tests.support.streams import replayed


def test_a_short_outage_of_a_thin_stream_pages_each_time():
    reference = streamdrift.fit(shop(0, 21, per_hour=4), time="ts", hop="1h")
    log, starts = shop(21, 39, per_hour=4), [day + 0.625 for day in (22, 24, 28, 30, 35, 37)]
    for start in starts:
        log = broken(log, start, start + 6 / 24, lambda rows: rows.iloc[:0])
    assert [life[1] for life in lives(replayed(reference, log))] == pytest.approx(starts, abs=6 / 24)


@pytest.mark.parametrize("hour", [2, 17])
def test_a_settled_loss_of_volume_may_end_at_any_hour(reference, hour):
    log = broken(shop(21, 31), 22.5, 29 + hour / 24, lambda rows: rows.iloc[::8])
    assert [(life[0], life[3]) for life in lives(replayed(reference, log))] == [("volume", "settled")]


def test_a_slight_step_that_is_seen_late_mostly_joins_the_break_that_it_began_with(reference, week):
    def breaks(start):
        log = broken(week, start, start + 1.25, lambda rows: hundredfold(rows).assign(score=rows.score + 0.4))
        return len(lives(replayed(reference, log)))

    # Its onset is an estimate, and can lie too far off.
    assert sorted(map(breaks, [22, 22.25, 22.5, 23, 23.25, 23.5]))[:5] == [1] * 5


def test_gaps_in_a_column_that_is_already_broken_are_told(reference, week):
    log = broken(broken(week, 22.5, 23.75, hundredfold), 23.5, 23.75, lambda rows: rows.assign(amount=np.nan))
    updates = of_kind(replayed(reference, log), "break_updated")
    assert ("amount", "missing") in [(signal.column, signal.kind) for event in updates for signal in event.signals]
