import numpy as np
import pandas as pd
import pytest

import streamdrift
from tests.support import segmented
from tests.support.answering import answered, day, new_monitor, rerun, shop_days, shop_reference, the_incident, told
from tests.support.markets import markets, split
from tests.support.scored import scored
from tests.support.shop import broken, hundredfold, lives, of_kind

ACCEPT = {"action": "accept", "note": "prices are in cents now"}
FAULTS = {
    "scale": hundredfold,
    "missing": lambda rows: rows.assign(age=rows.age.mask(rows.index % 2 == 0)),
    "default": lambda rows: rows.assign(amount=9.99),
    "level": lambda rows: rows.assign(country=rows.country.replace("DE", "de-DE")),
    "volume": lambda rows: rows[::10],
}


def reasons(events):
    return [(name, reason) for name, _, _, reason in lives(events)]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_is_accepted_at_once_never_pages_again(fault):
    log = broken(shop_days(12), 22.62, 99, FAULTS[fault])
    [opened] = of_kind(answered(log[log.ts < day(23.2)]), "break_opened")
    assert [reason for _, reason in reasons(answered(log, (0, ACCEPT | {"time": opened.time})))] == ["accepted"]


def test_an_answer_is_an_event_with_its_note_and_what_it_accepted():
    monitor = new_monitor()
    log = broken(shop_days(), 22.5, 99, hundredfold)
    [opened] = of_kind(monitor.update(log[log.ts < day(22.7)]), "break_opened")
    target = opened.details["break"]
    answer, closed = monitor.answer(ACCEPT | {"target": target[:6], "given": "2026-01-02T03:04:05Z"})
    said = {"event": "answer", "action": "accept", "note": ACCEPT["note"], "given": "2026-01-02T03:04:05Z"}
    assert (
        answer.to_dict().items()
        >= (said | {"target": target, "column": "amount", "time": "2024-01-23T16:00:00Z"}).items()
    )
    assert (closed.details["break"], closed.details["reason"], closed.details["answer"]) == (
        target,
        "accepted",
        answer.id,
    )
    assert answer.row == closed.row == (log.ts < day(22) + np.timedelta64(16, "h")).sum()
    assert monitor.snapshot().breaks == ()


@pytest.mark.parametrize("hours", [4, 30, 60])
@pytest.mark.parametrize(
    ("column", "second"),
    [
        ("amount", hundredfold),
        ("amount", lambda rows: rows.assign(amount=np.nan)),
        ("score", lambda rows: rows.assign(score=rows.score + 5)),
    ],
)
def test_the_next_break_pages_and_recovers_also_in_the_accepted_column(hours, column, second):
    start = 22.5 + hours / 24
    log = broken(broken(shop_days(10), 22.5, 99, hundredfold), start, start + 0.25, second)
    first, again = lives(answered(log, (22.56, ACCEPT)))
    assert (first[0], first[3], again[0], again[3]) == ("amount", "accepted", column, "recovered")
    assert start < again[1] <= start + 0.13


@pytest.mark.parametrize("end", [23, 28])
def test_the_end_of_an_accepted_fault_is_no_break(end):
    log = broken(shop_days(12), 22.5, end, hundredfold)
    assert reasons(answered(log, (22.6, ACCEPT))) == [("amount", "accepted")]


@pytest.mark.usefixtures("worded")
def test_two_faults_of_one_column_can_be_accepted_in_turn():
    log = broken(broken(shop_days(12), 22.5, 99, hundredfold), 23, 99, hundredfold)
    steps = (22.6, ACCEPT), (23.2, ACCEPT)
    events = answered(log, *steps)
    assert reasons(events) == [("amount", "accepted")] * 2
    assert told(answered(log, *steps, restart=True)) == told(events) == told(rerun(log, events))


def test_an_id_accepts_one_break_and_none_accepts_all():
    log = broken(broken(shop_days(), 22.2, 99, hundredfold), 22.6, 99, FAULTS["missing"])

    def second(monitor):
        return ACCEPT | {"target": monitor.snapshot().breaks[1].id}

    assert reasons(answered(log, (22.9, second))) == [("amount", "settled"), ("age", "accepted")]
    assert reasons(answered(log, (22.9, ACCEPT))) == [("amount", "accepted"), ("age", "accepted")]


def test_a_replica_that_began_later_accepts_its_own_break_of_that_name():
    log = broken(broken(shop_days(), 22.2, 99, hundredfold), 22.6, 99, FAULTS["missing"])
    events = answered(log, (22.9, lambda monitor: ACCEPT | {"target": monitor.snapshot().breaks[0].id}))
    theirs = rerun(log[500:], events)
    assert {each.details["break"] for each in of_kind(theirs, "break_opened")}.isdisjoint(
        each.details["break"] for each in of_kind(events, "break_opened")
    )
    assert reasons(theirs) == [("amount", "accepted"), ("age", "settled")]


def test_an_answer_that_a_replica_hears_of_late_accepts_nothing_that_began_since():
    monitor = new_monitor()
    monitor.update(broken(shop_days(3), 23.5, 99, hundredfold))
    [notice] = monitor.answer(ACCEPT | {"time": day(22.5)})
    assert notice.details["kind"] == "answer"
    assert "No break is open" in notice.details["message"]
    assert len(monitor.snapshot().breaks) == 1


@pytest.mark.parametrize("pace", segmented.HOPS)
def test_a_break_accepted_in_one_segment_pages_again_only_for_another(pace):
    log, reference = segmented.stream()[1], segmented.fitted(pace)
    log = segmented.scaled(log, segmented.during(log, "m3", hours=999))
    steps = [(15.6, ACCEPT)]
    assert reasons(answered(log, *steps, reference=reference)) == [("x0", "accepted")]
    log = segmented.scaled(log, segmented.during(log, "m5", start=day(16.2), hours=12))
    events = answered(log, *steps, reference=reference)
    assert segmented.pages(events) == [({"market": "m3"}, "x0"), ({"market": "m5"}, "x0")]
    assert [reason for _, reason in reasons(events)] == ["accepted", "recovered"]
    assert told(answered(log, *steps, reference=reference, restart=True)) == told(events)


def test_a_fault_that_spreads_from_the_segment_where_it_was_accepted_pages():
    log = segmented.stream()[1]
    spread = segmented.during(log, "m3", hours=999) | segmented.during(log, start=day(16.2), hours=999)
    events = answered(segmented.scaled(log, spread), (15.6, ACCEPT), reference=segmented.fitted())
    assert segmented.pages(events) == [({"market": "m3"}, "x0"), (None, "x0")]


def incidents(events):
    return [(each.event, each.details.get("reason")) for each in of_kind(events, "incident_opened", "incident_closed")]


def seasonal(first, last, seed):
    rng = np.random.default_rng(seed)
    days = np.sort(rng.uniform(first, last, int((last - first) * 24 * 60)))
    values = {"x": np.sin(2 * np.pi * days) + rng.normal(size=len(days)), "y": rng.normal(size=len(days))}
    return pd.DataFrame({"ts": day(0) + pd.to_timedelta(days, "D"), **values})


ACCEPTED = [("incident_opened", None), ("incident_closed", "accepted")]


@pytest.fixture(scope="module")
def steady():
    return streamdrift.fit(seasonal(0, 21, 0), time="ts", hop="1h")


@pytest.mark.parametrize("change", [lambda x: x + 1, lambda x: x * 100, lambda x: x.mask(x.index % 3 == 0)])
def test_an_accepted_incident_stays_closed_also_when_its_change_is_taken_back(steady, change):
    log = broken(seasonal(21, 50, 1), 22, 42, lambda rows: rows.assign(x=change(rows.x)))
    assert incidents(answered(log, (22.3, the_incident), reference=steady)) == ACCEPTED


@pytest.mark.parametrize(("column", "by"), [("x", 1), ("x", -2), ("y", 0.4)])
def test_a_change_beyond_the_accepted_one_opens_an_incident_that_begins_with_it(steady, column, by):
    log = broken(seasonal(21, 40, 2), 22, 99, lambda rows: rows.assign(x=rows.x + 1))
    log = broken(log, 33, 35, lambda rows: rows.assign(**{column: rows[column] + by}))
    events = answered(log, (22.3, the_incident), reference=steady)
    assert incidents(events) == [*ACCEPTED, ("incident_opened", None), ("incident_closed", "recovered")]
    again = of_kind(events, "incident_opened")[1]
    assert column in [each.column for each in again.signals]
    assert abs(np.datetime64(again.details["since_time"][:-1]) - day(33).to_datetime64()) <= np.timedelta64(3, "h")
    assert told(answered(log, (22.3, the_incident), reference=steady, restart=True)) == told(events)
    assert told(rerun(log, events, steady)) == told(events)


def test_an_incident_of_the_papers_rule_can_be_accepted():
    def rows(count, seed, shift):
        rng = np.random.default_rng(seed)
        return {
            "x": rng.normal(shift, size=count),
            "c": rng.choice(["a", "b"], count, p=[0.5 + shift / 5, 0.5 - shift / 5]),
        }

    monitor = new_monitor(streamdrift.fit(rows(20_000, 0, 0), hop="200rows", alpha=0.001))
    monitor.update(rows(1000, 1, 1))
    assert incidents(monitor.answer(the_incident(monitor)) + monitor.update(rows(40_000, 2, 1))) == ACCEPTED[1:]
    assert incidents(monitor.update(rows(2000, 3, 2))) == ACCEPTED[:1]


def test_an_accepted_fall_in_performance_stays_closed_until_it_falls_further():
    reference = streamdrift.fit(scored(20_000, 0), probabilities="p", label="y", id="id", hop="200rows")
    monitor = new_monitor(reference)
    [opened] = of_kind(monitor.update(scored(4000, 1, flip=0.15)), "incident_opened")
    assert [each.kind for each in opened.signals] == ["performance"]
    events = monitor.answer(the_incident(monitor)) + monitor.update(scored(30_000, 2, first=4000, flip=0.15))
    assert incidents(events) == ACCEPTED[1:]
    assert incidents(monitor.update(scored(4000, 3, first=34_000, flip=0.45))) == ACCEPTED[:1]


def test_accepting_every_break_leaves_the_incident_and_says_how_to_accept_it():
    monitor = new_monitor(shop_reference())
    monitor.update(broken(shop_days(2), 22.5, 99, hundredfold))
    monitor.answer(ACCEPT)
    incident = monitor.snapshot().incident
    with pytest.raises(
        streamdrift.SettingsError, match=f"No break is open. To accept the open incident, give {incident.id}"
    ):
        monitor.answer(ACCEPT)


def test_without_time_a_late_answer_accepts_nothing_that_began_after_its_row():
    rng = np.random.default_rng(0)
    monitor = new_monitor(streamdrift.fit({"x": rng.normal(size=10_000)}, hop="100rows"))
    monitor.update({"x": np.r_[rng.normal(size=2000), rng.normal(5, size=300)]})
    assert [each.event for each in monitor.answer(ACCEPT | {"row": 1000})] == ["notice"]


@pytest.mark.parametrize("end", [99, 22])
def test_segments_do_not_page_for_how_an_accepted_fault_of_all_has_changed_their_differences(end):
    history, log = split(markets(np.random.default_rng(0), 27, 100, 4), 14)
    reference = streamdrift.fit(history, time="ts", hop="1h", segment="market")
    log = broken(log, 15.4, end, lambda rows: rows.assign(x0=(rows.x0**2).round(2)))
    assert reasons(answered(log, (15.6, ACCEPT), reference=reference)) == [("x0", "accepted")]
