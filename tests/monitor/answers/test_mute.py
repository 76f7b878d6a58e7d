import numpy as np
import pytest

import streamdrift
from tests.support import segmented
from tests.support.answering import answered, day, last_answer, new_monitor, rerun, shop_days, told
from tests.support.scored import scored
from tests.support.shop import broken, hundredfold, lives, of_kind


def mute(until, **what):
    return {"action": "mute", "until": day(until), **(what or {"column": "amount"})}


def no_age(rows):
    return rows.assign(age=np.nan)


def columns_told(events, *kinds):
    return {signal.column for event in of_kind(events, *kinds) for signal in event.signals}


def test_a_fault_that_ends_with_its_mute_never_pages_and_is_not_learnt():
    log = broken(broken(shop_days(), 22.25, 22.75, hundredfold), 23.5, 23.75, hundredfold)
    [(name, opened, _, reason)] = lives(answered(log, (22.1, mute(22.75))))
    assert (name, reason) == ("amount", "recovered")
    assert 23.5 < opened < 23.6


def test_a_mute_closes_the_break_and_one_that_outlasts_it_pages_again_with_its_true_onset():
    log = broken(shop_days(), 22.25, 23.5, hundredfold)
    events = answered(log, (22.5, mute(23)))
    first, again = lives(events)
    assert (first[3], again[3]) == ("muted", "recovered")
    assert again[1] == pytest.approx(23 + 1 / 24)
    assert {each.details["since_time"] for each in of_kind(events, "break_opened")} == {"2024-01-23T06:00:00Z"}
    assert of_kind(events, "break_closed")[0].details["answer"] == of_kind(events, "answer")[0].id
    assert told(answered(log, (22.5, mute(23)), restart=True)) == told(events) == told(rerun(log, events))


def test_undoing_a_mute_pages_at_once():
    monitor, log = new_monitor(), broken(shop_days(2), 22.5, 99, hundredfold)
    monitor.answer({"action": "mute", "column": "AMOUNT", "for": "7d", "note": "being fixed"})
    assert not of_kind(monitor.update(log), "break_opened")
    [standing] = monitor.snapshot().answers
    assert (standing.action, standing.column, standing.note) == ("mute", "amount", "being fixed")
    undone, opened = monitor.answer({"action": "undo", "target": standing.id[:5]})
    assert (undone.details["target"], opened.event, opened.signals[0].column) == (standing.id, "break_opened", "amount")
    assert monitor.snapshot().answers == ()


def test_another_column_pages_during_a_mute_even_if_it_broke_together_with_the_muted_one():
    log = broken(shop_days(), 22.25, 22.75, lambda rows: no_age(hundredfold(rows)))
    events = answered(log, (22.1, mute(24)))
    assert [name for name, *_ in lives(events)] == ["age"]
    assert columns_told(events, "break_opened", "break_updated") <= {"age", None}


def test_a_length_counts_from_when_it_was_given_unless_the_stream_is_far_behind():
    log = shop_days(1)
    for given, expected in ((day(22.1), day(22.1)), (day(400), log.ts.iloc[-1]), (None, log.ts.iloc[-1])):
        monitor = new_monitor()
        monitor.update(log)
        monitor.answer({"action": "mute", "column": "amount", "for": "2h", "given": given})
        assert abs(monitor.snapshot().answers[0].until - expected - np.timedelta64(2, "h")) < np.timedelta64(20, "m")


def test_volume_is_muted_by_its_kind():
    log = broken(shop_days(), 22.5, 22.9, lambda rows: rows[::20])
    assert [name for name, *_ in lives(answered(log))] == ["volume"]
    events = answered(log, (22, mute(23, column="volume")))
    assert (lives(events), events[0].details["kind"]) == ([], "volume")


def test_a_mute_closes_an_incident_and_its_records_open_none_afterwards():
    def rows(count, seed, shift=0):
        rng = np.random.default_rng(seed)
        return {"x": rng.normal(shift, size=count), "y": rng.normal(size=count)}

    monitor = new_monitor(streamdrift.fit(rows(10_000, 0), hop="100rows"))
    monitor.update(rows(500, 1, 3))
    events = monitor.answer({"action": "mute", "column": "x", "for": "1000rows"})
    assert {each.event: each.details.get("reason") for each in events[1:]} == dict.fromkeys(
        ("incident_closed", "break_closed"), "muted"
    )
    assert monitor.update(rows(1000, 2, 3)) + monitor.update(rows(5000, 3)) == []
    assert monitor.snapshot().answers == ()
    assert columns_told(monitor.update(rows(500, 4, 3)), "incident_opened") >= {"x"}


@pytest.mark.parametrize("pace", segmented.HOPS)
def test_a_muted_segment_is_silent_and_the_others_are_not(pace):
    log, reference = segmented.stream()[1], segmented.fitted(pace)
    log = segmented.scaled(log, segmented.during(log, "m0"))
    log = segmented.scaled(log, segmented.during(log, "m4", start=day(15.8), hours=8), "x1")
    steps = [(15, mute(17, segment="market=m0"))]
    events = answered(log, *steps, reference=reference)
    assert segmented.pages(events) == [({"market": "m4"}, "x1")]
    assert told(answered(log, *steps, reference=reference, restart=True)) == told(events)


@pytest.mark.usefixtures("worded")
def test_a_fault_that_spreads_from_a_muted_segment_pages():
    log = segmented.stream()[1]
    spread = segmented.during(log, "m3", hours=30) | segmented.during(log, start=day(16), hours=12)
    steps = [(15.7, mute(18, segment={"market": "m3"}, column="x*"))]
    events = answered(segmented.scaled(log, spread), *steps, reference=segmented.fitted())
    assert segmented.pages(events) == [({"market": "m3"}, "x0"), (None, "x0")]
    assert lives(events)[0][3] == "muted"


def test_a_mute_can_be_undone_after_a_restart():
    log = broken(shop_days(), 22.5, 23.2, hundredfold)
    [(_, opened, _, _)] = lives(answered(log, (22, mute(30)), (22.9, last_answer), restart=True))
    assert opened == pytest.approx(22.875)


def test_a_fall_in_performance_is_muted_by_its_kind():
    monitor = new_monitor(streamdrift.fit(scored(20_000, 0), probabilities="p", label="y", id="id", hop="200rows"))
    monitor.update(scored(2000, 1, flip=0.3))
    [closed] = of_kind(
        monitor.answer({"action": "mute", "column": "performance", "for": "2000rows"}), "incident_closed"
    )
    assert closed.details["reason"] == "muted"
    successor = new_monitor(monitor.reference)
    assert successor.restore(monitor.state()) == []
    [opened] = of_kind(successor.update(scored(4000, 2, first=2000, flip=0.3)), "incident_opened")
    assert opened.row == 4200
