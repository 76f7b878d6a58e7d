import numpy as np
import pytest

import streamdrift
from streamdrift.packing import pack
from tests.support import segmented
from tests.support.answering import answered, day, new_monitor, shop_days, shop_reference
from tests.support.shop import broken, hundredfold, lives

MUTE, EXPECT = {"action": "mute", "column": "amount"}, {"action": "expect"}


@pytest.fixture(scope="module")
def running():
    monitor = new_monitor()
    monitor.update(broken(shop_days(2), 22.5, 99, hundredfold))
    return monitor


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("accept", "An answer is a mapping"),
        ({}, "The action is missing"),
        ({"action": "acept"}, 'did you mean "accept"'),
        ({"action": "accept", "taget": "x"}, 'accept has no "taget" .did you mean "target"'),
        (
            {"action": "accept", "target": "xyz"},
            'No open break or incident is "xyz". The open breaks are: [0-9a-f]{16}',
        ),
        ({"action": "accept", "target": ""}, "The id is empty"),
        ({"action": "accept", "target": 12}, "is text, and not int"),
        ({"action": "accept", "note": "x" * 1001}, "Shorten it to 1,000"),
        ({"action": "accept", "row": 5}, "placed by its time"),
        ({"action": "mark", "id": ""}, "cannot be the id"),
        ({"action": "mark", "id": "holidays"}, "cannot be the id"),
        ({"action": "undo"}, "undo needs the id"),
        ({"action": "undo", "target": "xyz"}, 'has the id "xyz". None stands'),
        ({"action": "mute", "for": "1h"}, "needs a column or a segment"),
        (MUTE, "needs either the end of its period or its length"),
        (MUTE | {"for": "1h", "until": "2024-02-01"}, "needs either the end"),
        (MUTE | {"for": "soon"}, "Write a positive length"),
        (MUTE | {"for": "0h"}, "Write a positive length"),
        (MUTE | {"for": "500rows"}, "windows are in time"),
        (MUTE | {"for": "4000000d"}, "after the year 9999"),
        (MUTE | {"since": "2024-01-02", "until": "2024-01-03"}, "The stream is past 2024-01-03"),
        (MUTE | {"for": "1h", "column": "amont"}, 'did you mean "amount"'),
        (MUTE | {"for": "1h", "kind": "missing"}, "muted by kind: volume"),
        (MUTE | {"for": "1h", "segment": "country=FR"}, "has no segments"),
        (EXPECT | {"since": "2024-02-02", "until": "2024-02-01"}, "Its end must come after its start"),
        (EXPECT | {"since": "2024-02-02", "until": "2024-02-02"}, "is not included"),
        (EXPECT | {"until": "2024-01-02"}, "begins at 2024-01-23"),
        (EXPECT | {"since": "tomorrow", "for": "1d"}, "Write it like 2024-03-11"),
        (EXPECT | {"since": "03/04/2024", "for": "1d"}, "the day or the month first"),
        (EXPECT | {"since": 100, "until": 200}, "windows are in time"),
        (EXPECT | {"holidays": "Atlantis"}, "no holidays are known"),
        (EXPECT | {"holidays": "DE-XX"}, "Its parts are: .*BY"),
        (EXPECT | {"holidays": "US", "for": "1d"}, "either the holidays of a country or a period"),
    ],
)
def test_a_wrong_answer_is_refused_and_changes_nothing(running, answer, message):
    before = pack(running.state())
    with pytest.raises(streamdrift.SettingsError, match=message):
        running.answer(answer)
    assert pack(running.state()) == before


@pytest.mark.parametrize(
    "answer", [EXPECT | {"for": "1h"}, EXPECT | {"holidays": "US"}, {"action": "mark", "since": "2024-01-01"}]
)
def test_times_need_event_time(answer):
    monitor = new_monitor(streamdrift.fit({"x": np.random.default_rng(0).normal(size=2000)}))
    with pytest.raises(streamdrift.SettingsError, match="event time"):
        monitor.answer(answer)


@pytest.mark.parametrize(("segment", "message"), [("m1", "COLUMN=VALUE"), ("markt=m1", 'did you mean "market"')])
def test_a_segment_is_a_value_of_a_segment_column(segment, message):
    with pytest.raises(streamdrift.SettingsError, match=message):
        new_monitor(segmented.fitted()).answer({"action": "mute", "segment": segment, "for": "1h"})


def test_a_time_without_a_zone_is_in_the_references():
    monitor = new_monitor(shop_reference(timezone="Europe/Berlin"))
    [event] = monitor.answer(EXPECT | {"since": "2024-07-01", "for": "1d"})
    assert (event.details["since"], event.details["until"]) == ("2024-06-30T22:00:00Z", "2024-07-01T22:00:00Z")


def test_an_answer_that_is_delivered_twice_is_taken_once_and_the_same_words_are_another():
    monitor, words = new_monitor(), {"action": "mark", "note": "v1"}
    [first] = monitor.answer(words)
    assert monitor.answer(first) == monitor.answer(words | {"id": first.id}) == []
    assert monitor.answer(words)[0].id != first.id


def test_an_answer_written_with_a_time_waits_for_it_also_through_a_restart():
    log = broken(shop_days(3), 22.5, 99, hundredfold)
    early = {"action": "accept", "time": "2024-01-23 18:00"}
    monitor = new_monitor()
    assert (monitor.answer(early), len(monitor.waiting_answers)) == ([], 1)
    [(_, _, closed, reason)] = lives(answered(log, (21.5, early), restart=True))
    assert (day(closed), reason) == (day(22.75), "accepted")


def test_answers_that_stand_outlast_a_new_reference():
    monitor = new_monitor()
    monitor.update(shop_days(1))
    monitor.answer(MUTE | {"for": "3d"})
    successor = new_monitor(shop_reference(timezone="Europe/Berlin"))
    successor.restore(monitor.state())
    assert successor.snapshot().answers == monitor.snapshot().answers
    log = broken(shop_days(3), 22.5, 23, hundredfold)
    assert lives(successor.update(log[log.ts >= day(22)])) == []


def test_an_answer_that_waits_can_be_undone():
    monitor, late = new_monitor(), EXPECT | {"for": "5d", "id": "late", "time": day(22)}
    monitor.answer(late)
    monitor.answer({"action": "undo", "target": "late"})
    assert (monitor.answer(late), monitor.waiting_answers) == ([], ())
    assert len(lives(monitor.update(broken(shop_days(3), 22.5, 23, hundredfold)))) == 1


@pytest.mark.parametrize("timed", [True, False])
def test_a_period_in_other_units_than_a_new_references_is_dropped_with_a_notice(timed):
    untimed = streamdrift.fit(shop_days(3).drop(columns="ts"))
    first, second = (shop_reference(), untimed) if timed else (untimed, shop_reference())
    monitor, successor = new_monitor(first), new_monitor(second)
    monitor.answer(EXPECT | ({"holidays": "US"} if timed else {"for": "100rows"}))
    [notice] = successor.restore(monitor.state())
    assert "no longer stands" in notice.details["message"]
    events = successor.update(broken(shop_days(3), 22.5, 23, hundredfold))
    assert "break_opened" in {each.event for each in events}


def test_a_segment_is_found_in_any_case_and_one_that_was_never_seen_gets_a_notice():
    monitor = new_monitor(segmented.fitted())
    [muted] = monitor.answer({"action": "mute", "segment": "market=M3", "for": "1h"})
    assert muted.details["segment"] == {"market": "m3"}
    muted, notice = monitor.answer({"action": "mute", "segment": "market=m100", "for": "1h"})
    assert muted.details["segment"] == {"market": "m100"}
    assert 'market=m100, which has had no records (did you mean "m10"?)' in notice.details["message"]
