"""Breaks on streams that begin, pause, arrive out of order, are slow, or have no time."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch, Notice
from streamdrift.tables import to_table
from tests.promises import fixtures
from tests.support.shop import DAY, HOUR, MONDAY, broken, during, hundredfold, lives, notices, of_kind, shop
from tests.support.streams import decisions, monitor, replayed, stream

BREAKS = ("break_opened", "break_updated", "break_closed")


def told(events):
    return [event.to_dict() for event in of_kind(events, *BREAKS, "examples")]


@pytest.fixture(scope="module")
def eventful():
    log = broken(shop(21, 33), 21.6, 22.2, hundredfold)
    log = broken(log, 22, 25.3, lambda rows: rows.assign(age=np.nan))
    log = broken(log, 23.5, 23.8, lambda rows: pd.concat([rows, rows]))
    log = broken(log, 28.4, 29, lambda rows: rows.iloc[:0])
    return to_table(broken(log, 30.5, 31, lambda rows: rows.assign(country="??", score=rows.score + 1)))


@pytest.fixture(scope="module", params=["1h", "6h", "60rows"])
def any_hop(request):
    return streamdrift.fit(shop(0, 21), time="ts", hop=request.param)


@pytest.mark.parametrize(("rows", "restarts"), [(37, False), (700, True)])
def test_neither_batches_nor_restarts_change_an_event(any_hop, eventful, rows, restarts):
    whole, watcher, events = replayed(any_hop, eventful), monitor(any_hop), []
    for start in range(0, len(eventful), rows):
        events += watcher.update(eventful.slice(start, rows))
        if restarts:
            state, watcher = pack(watcher.state()), monitor(streamdrift.Reference.from_bytes(any_hop.to_bytes()))
            events += watcher.restore(unpack(state))
    events += watcher.finish()
    assert {"settled", "recovered"} <= {life[3] for life in lives(whole)}
    assert told(events) == told(whole)
    assert [event.id for event in events] == [event.id for event in whole]


def test_partitions_and_their_order_change_no_event():
    reference = streamdrift.fit(shop(0, 4, per_hour=400), time="ts", hop="1h")
    log = broken(shop(4, 5, per_hour=400), 4.5, 4.7, lambda rows: pd.concat([hundredfold(rows)] * 2))
    table, partitions = to_table(log), np.random.default_rng(0).integers(3, size=len(log)).astype(np.int32)
    watcher, events = monitor(reference), []
    watcher.expect([0, 1, 2])
    for rows in (np.flatnonzero(partitions == number) for number in (2, 0, 1)):
        events += watcher.update(Batch(table.take(rows), partitions[rows], np.arange(len(rows))))
    alone = of_kind(replayed(reference, log), *BREAKS)
    assert "are being repeated; an earlier record is repeated by about 50%" in alone[0].signals[0].description
    assert told(of_kind(events + watcher.finish(), *BREAKS)) == told(alone)


def test_state_stops_growing_after_four_weeks(reference):
    watcher, sizes = monitor(reference), []
    for week in range(3, 13):
        watcher.update(broken(shop(7 * week, 7 * week + 7), 7 * week + 1, 7 * week + 1.5, hundredfold))
        sizes.append(len(pack(watcher.breaker.state())))
    assert max(sizes[3:]) <= 1.02 * sizes[2]


@pytest.mark.parametrize("days", [1.5, 7])
def test_a_stream_that_follows_on_is_judged_from_its_first_hop(days):
    reference = streamdrift.fit(shop(0, days), time="ts", hop="1h")
    events = replayed(reference, broken(shop(days, days + 1), days, days + 1, lambda rows: rows.assign(score=np.nan)))
    assert lives(events)[0][:2] == ("score", pytest.approx(days + 1 / 24))
    assert not notices(events)


@pytest.mark.parametrize(("first_day", "why"), [(35, "ends too long before"), (7, "begins before")])
def test_a_stream_that_does_not_follow_on_warms_up_and_says_so(reference, first_day, why):
    watcher, log = monitor(reference), hundredfold(shop(first_day, first_day + 11, seed=1))
    log = broken(log, first_day + 9.5, first_day + 10, lambda rows: rows.assign(age=np.nan))
    events = watcher.update(log[during(log, 0, first_day + 7)])
    assert [why in message for message in notices(events)] == [True]
    assert not watcher.snapshot().breaks_ready
    events += watcher.update(log[during(log, first_day + 7)])
    assert watcher.snapshot().breaks_ready
    assert [life[0] for life in lives(events)] == ["age"]


def test_a_reference_of_format_1_warms_up_from_the_stream():
    watcher = monitor(streamdrift.load(fixtures.FORMATS / "reference-1-state-1" / "reference.sdref"))
    assert not watcher.snapshot().breaks_ready
    events = watcher.update(fixtures.records(fixtures.REFERENCE_ROWS, fixtures.ENDS_AT))
    assert ["holds no recent past" in message for message in notices(events)] == [True]
    assert (watcher.snapshot().breaks_ready, lives(events)) == (True, [])
    later = [record | {"app": None} for record in fixtures.records(fixtures.ENDS_AT, fixtures.ENDS_AT + 50)]
    assert [life[0] for life in lives(watcher.update(later))] == ["app"]


def test_a_stream_without_time_has_a_past_counted_in_records():
    log = shop(21, 26).drop(columns="ts")
    log.loc[2000:2999, "amount"] *= 100
    opened, closed = of_kind(
        replayed(streamdrift.fit(shop(0, 21).drop(columns="ts")), log), "break_opened", "break_closed"
    )
    assert (opened.signals[0].column, opened.details["since_row"], opened.time) == ("amount", 2000, None)
    assert "since row 2,000" in opened.signals[0].description
    assert 2000 < opened.row <= 2500 < 3000 < closed.row <= 4000


def slow(first_day, last_day):
    rng, hours = np.random.default_rng(first_day), np.arange(24 * first_day, 24 * last_day)
    level = 15 + 5 * np.sin(2 * np.pi * hours / 24) + rng.normal(size=len(hours))
    return pd.DataFrame({"ts": MONDAY + hours * HOUR, "amount": level.round(2)})


def test_on_a_slow_stream_breaks_look_more_often_than_incidents():
    reference = streamdrift.fit(slow(0, 28), time="ts")
    ((_, opened, closed, _),) = lives(replayed(reference, broken(slow(28, 35), 30, 31, hundredfold)))
    assert str(reference.hop) == "6h"
    assert 30 < opened <= 30 + 2 / 24 < 31 < closed < 32


def test_a_record_too_late_for_its_tick_still_counts_for_drift(week):
    reference = streamdrift.fit(shop(0, 21), time="ts", hop="6h")
    log = broken(week, 22.5, 23.5, hundredfold)
    delay = np.where((np.arange(len(log)) % 10 == 0) & (log.ts.dt.hour % 6 == 1), 2, 0) * HOUR
    delayed = to_table(log.iloc[np.argsort((log.ts + delay).to_numpy(), kind="stable")])
    whole, watcher = replayed(reference, delayed), monitor(reference)
    cut = [event for start in range(0, len(log), 50) for event in watcher.update(delayed.slice(start, 50))]
    assert whole[-1].details["rejected"] == 0
    assert decisions(whole) == decisions(replayed(reference, log)) != []
    assert told(cut + watcher.finish()) == told(whole) != []


def test_a_stream_that_begins_or_ends_within_an_hour_has_lost_nothing(reference, week):
    log = week[during(week, 22.74, 24.752)]
    stray = log.tail(1).assign(ts=MONDAY + 30 * DAY)
    assert not lives(replayed(reference, pd.concat([log, stray])))


def test_records_that_the_source_has_dropped_are_no_loss_of_volume(reference, week):
    before, after = (to_table(week[during(week, *days)]) for days in ((0, 22.5), (23, 26)))
    found = {}
    for kind in ("gap", "format"):
        watcher = monitor(reference)
        events = watcher.update(before) + watcher.update(
            Batch(pa.table({}), *np.zeros((2, 0), int), (), [Notice(kind, "")])
        )
        found[kind] = [life[0] for life in lives(events + watcher.update(after))]
    assert found == {"gap": [], "format": ["volume"]}


def test_a_reference_that_is_a_sample_of_the_traffic_opens_no_break(reference):
    log = broken(shop(21, 35, per_hour=600), 30.5, 31, lambda rows: rows.iloc[::8])
    events = replayed(reference, log)
    assert ["volume is far from the reference" in message for message in notices(events)] == [True]
    assert [(name, round(day, 1)) for name, day, *_ in lives(events)] == [("volume", 30.5)]


def test_after_weeks_of_silence_it_warms_up_again(reference, week):
    events = replayed(reference, pd.concat([week, hundredfold(shop(56, 60))]))
    assert [(life[0], life[3]) for life in lives(events)] == [("volume", "settled")]
    assert ["silent" in message for message in notices(events)] == [True]


def test_an_excluded_stretch_of_the_reference_teaches_no_outage(week):
    reference = streamdrift.fit(shop(0, 21), time="ts", hop="1h", exclude="2024-01-08..2024-01-19")
    assert [life[0] for life in lives(replayed(reference, broken(week, 22.5, 23, lambda rows: rows[::6])))] == [
        "volume"
    ]


@pytest.mark.parametrize("day", [2, 5], ids=["wednesday", "saturday"])
def test_minutes_of_a_fast_stream_are_past_enough_on_any_day(day):
    log = pd.DataFrame(stream(0, 1 / 48, per_hour=360_000, start_day=day + 0.5))
    second = (log.ts - log.ts[0]).dt.total_seconds()
    reference = streamdrift.fit(log[second < 1200], time="ts")
    log = log.assign(x0=log.x0.mask(second.between(1300, 1400), log.x0 * 100))[
        (second >= 1200) & ~second.between(1600, 1700)
    ]
    pages = of_kind(replayed(reference, log), "break_opened")
    assert [page.signals[0].column or page.signals[0].kind for page in pages] == ["x0", "volume"]
    assert pages[0].row <= 100 * (100 + 3 * reference.hop.size / 1e6)


def test_the_first_weekend_after_working_days_is_no_loss():
    assert not lives(replayed(streamdrift.fit(shop(0, 4), time="ts", hop="1h"), shop(4, 15)))


def without_age_on_sundays(log):
    return log.assign(age=log.age.mask(log.ts.dt.day_of_week == 6))


@pytest.mark.parametrize(("days", "first_day", "most"), [(21, 49, 0), (3, 3, 1)], ids=["stale", "short"])
def test_a_weekly_habit_that_the_past_lacked_does_not_page_every_week(days, first_day, most):
    reference = streamdrift.fit(without_age_on_sundays(shop(0, days)), time="ts", hop="1h")
    found = lives(replayed(reference, without_age_on_sundays(shop(first_day, first_day + 26))))
    assert [life[0] for life in found].count("age") <= most


def test_a_fault_in_the_reference_makes_no_sound_day_a_break():
    history = broken(shop(0, 21), 17.5, 18, lambda rows: rows.assign(score=np.nan))
    assert not lives(replayed(streamdrift.fit(history, time="ts", hop="1h"), shop(21, 40)))


def test_a_stray_time_at_the_junction_loses_no_past(week):
    history, log = shop(0, 21), broken(week, 21.5, 22, hundredfold)
    history.loc[len(history) - 1, "ts"] += 3 * DAY
    log.loc[0, "ts"] -= 3 * HOUR
    events = replayed(streamdrift.fit(history, time="ts", hop="1h"), log)
    assert ([life[0] for life in lives(events)], notices(events)) == (["amount"], [])


def test_an_outage_soon_after_the_start_is_no_sample(reference, week):
    log = broken(week, 21 + 1 / 24, 22, lambda rows: rows.iloc[:0])
    assert [life[0] for life in lives(replayed(reference, log))] == ["volume"]


def test_records_that_carry_only_a_date_are_counted_by_the_day():
    def dated(log):
        return log.assign(ts=log.ts.dt.floor("D"))

    reference = streamdrift.fit(dated(shop(0, 63, per_hour=10)), time="ts", hop="1d")
    log = broken(dated(shop(63, 84, per_hour=10)), 71, 74, lambda rows: rows[::10])
    assert [life[0] for life in lives(replayed(reference, log))] == ["volume"]


def test_common_values_weigh_as_often_as_they_come():
    counts = np.random.default_rng(0).geometric(0.2, 60_000).clip(max=30).astype(float)
    reference = streamdrift.fit({"n": counts[:50_000]}, hop="500rows")
    (page,) = of_kind(replayed(reference, {"n": np.r_[counts[50_000:55_000], 100 * counts[55_000:]]}), "break_opened")
    assert (
        f"100 times its usual size; median {100 * np.median(counts[55_000:55_500]):.0f} since row 5,000 "
        "(as of row 5,500), against about 4 in the 12,000 records before" in page.signals[0].description
    )
    assert lives_by_row(replayed(reference, {"n": np.r_[counts[50_000:55_000], 31 - counts[55_000:]]})) == [5500]


def lives_by_row(events):
    return [event.row for event in of_kind(events, "break_opened")]


def test_a_short_reference_that_ends_a_little_before_the_stream_says_so():
    events = replayed(streamdrift.fit(shop(0, 0.5), time="ts", hop="1h"), shop(0.7, 1))
    assert ["too short" in message for message in notices(events)] == [True]


def test_a_silence_of_weeks_on_a_fast_stream_ends_its_break():
    def minutes(first, last):
        return pd.DataFrame(stream(0, (last - first) / 1440, per_hour=36_000, start_day=first / 1440))

    reference = streamdrift.fit(minutes(0, 5), time="ts", hop="1s")
    events = replayed(reference, pd.concat([minutes(5, 6), minutes(43_200, 43_201)]))
    assert [(life[0], life[3]) for life in lives(events)] == [("volume", "settled")]
