"""One fault is one page, for as long as it lasts."""

import numpy as np
import pytest
from scipy.signal import lfilter

import streamdrift
from streamdrift.monitor import breaker, describer
from tests.support.shop import broken, during, hundredfold, lives, of_kind, shop
from tests.support.streams import monitor, replayed

CHANGES = {
    "amount": hundredfold,
    "age": lambda rows: rows.assign(age=np.nan),
    "items": lambda rows: rows.assign(items=7.0),
    "score": lambda rows: rows.assign(score=rows.score + 2),
    "country": lambda rows: rows.assign(country=rows.country.str.lower()),
    "volume": lambda rows: rows.iloc[::8],
}


def test_hours_closed_days_and_growth_are_drift_and_no_break(reference):
    events = replayed(reference, shop(21, 111))
    assert of_kind(events, "incident_opened")
    # A quarter of the budget of three is aimed at, which three or more pass once in 25 runs.
    assert len(lives(events)) <= 2


def test_columns_that_break_together_are_one_break_and_a_later_fault_is_another(reference, week):
    log = broken(week, 22.5, 24, lambda rows: CHANGES["age"](hundredfold(rows)))
    events = replayed(reference, broken(log, 23, 23.5, CHANGES["country"]))
    first, second = of_kind(events, "break_opened")
    assert {signal.column for signal in first.signals} - {None} == {"amount", "age"}
    assert {signal.column for signal in second.signals} == {"country"}
    assert [event.details["break"] for event in of_kind(events, "break_closed")] == [
        second.details["break"],
        first.details["break"],
    ]
    assert events[-1].details["breaks"] == 2


@pytest.mark.parametrize("hours", [3, 24])
@pytest.mark.parametrize("name", CHANGES)
def test_a_fault_that_recurs_pages_each_time(reference, name, hours):
    log, starts = shop(21, 49), [day + 0.625 for day in (22, 24, 28, 30, 35, 37, 42, 44)]
    for start in starts:
        log = broken(log, start, start + hours / 24, CHANGES[name])
    found = [life for life in lives(replayed(reference, log)) if life[0] == name]
    assert len(found) == len(starts)
    assert all(start < life[1] <= start + 3 / 24 for start, life in zip(starts, found, strict=True))


@pytest.mark.parametrize("days", [3, 10, 42])
@pytest.mark.parametrize("name", CHANGES)
def test_a_lasting_fault_settles_and_its_end_is_no_break_but_its_return_is(reference, name, days):
    again = 22.5 + days // 7 * 7 + 14
    log = broken(broken(shop(21, again + 2), 22.5, 22.5 + days, CHANGES[name]), again, again + 0.5, CHANGES[name])
    first, second = (life for life in lives(replayed(reference, log)) if life[0] in (name, "joint"))
    assert first[2:] == (24.5, "settled")
    assert again < second[1] < again + 0.2


def test_the_snapshot_lists_the_open_breaks(reference, week):
    watcher, log = monitor(reference), broken(week, 22.5, 23.5, hundredfold)
    assert (watcher.snapshot().breaks_ready, watcher.snapshot().breaks) == (True, ())
    (page,) = of_kind(watcher.update(log[during(log, 0, 23)]), "break_opened")
    (found,) = watcher.snapshot().breaks
    assert (found.id, found.column, found.kind, found.time) == (
        page.details["break"],
        "amount",
        "distribution",
        page.time,
    )
    assert page.to_dict().items() >= {"incident": None, "segment": None}.items()
    watcher.update(log[during(log, 23)])
    assert (watcher.snapshot().breaks, watcher.snapshot().breaks_total) == ((), 1)


def test_within_one_look_the_incident_comes_first(reference, week):
    events = of_kind(replayed(reference, broken(week, 22.5, 23.5, CHANGES["age"])), "incident_opened", "break_opened")
    assert [event.event for event in events[:2]] == ["incident_opened", "break_opened"]
    assert (events[0].row, events[0].time) == (events[1].row, events[1].time)


def test_a_muted_column_opens_no_break_and_muting_closes_one(reference, week):
    log = broken(week, 22.5, 23.5, hundredfold)
    assert not lives(replayed(reference, log, mute="amount"))
    watcher, muted = monitor(reference), monitor(reference, mute="amount")
    watcher.update(log[during(log, 0, 23)])
    (closed,) = of_kind(muted.restore(watcher.state()), "break_closed")
    assert closed.details["reason"] == "muted"
    assert not of_kind(muted.update(log[during(log, 23)]), "break_opened", "break_closed")


def test_the_budget_and_the_least_effect_decide_on_a_slight_step(reference, week):
    log = broken(week, 22.5, 23.5, lambda rows: rows.assign(score=rows.score + 0.5))
    ((name, usual, *_),), ((_, strict, *_),) = (
        lives(replayed(reference, log, false_alarm_every=budget)) for budget in ("30d", "30000000d")
    )
    assert (name, usual < strict) == ("score", True)
    assert not lives(replayed(reference, log, min_effect=0.4))


@pytest.mark.parametrize("failing", ["describe_break", "example_records"])
def test_an_error_in_wording_a_break_costs_no_alert(reference, week, monkeypatch, caplog, failing):
    monkeypatch.setattr(breaker, failing, lambda *parts: 1 / 0)
    events = replayed(reference, broken(week, 22.5, 23.5, hundredfold))
    assert [life[0] for life in lives(events)] == ["amount"]
    assert "division by zero" in caplog.text


def test_an_error_in_wording_an_incident_costs_no_alert(reference, week, monkeypatch):
    monkeypatch.setattr(describer.Sentences, "describe", lambda *parts: 1 / 0)
    opened = of_kind(replayed(reference, broken(week, 22.5, 23.5, hundredfold)), "incident_opened")[0]
    assert {signal.description for signal in opened.signals} == {None}
    assert "amount" in {signal.column for signal in opened.signals}


def test_a_break_stays_open_until_the_last_of_its_columns_is_back(reference, week):
    log = broken(week, 22.5, 24, lambda rows: rows.assign(country=rows.country.mask(np.arange(len(rows)) % 10 == 0)))
    ((_, _, closed, reason),) = lives(replayed(reference, broken(log, 22.5, 22.75, hundredfold)))
    assert (24 < closed < 24.5, reason) == (True, "recovered")


@pytest.mark.parametrize(
    ("settling", "later"),
    [(hundredfold, lambda rows: rows.assign(amount=np.nan)), (CHANGES["volume"], lambda rows: rows.iloc[:0])],
    ids=["gaps", "outage"],
)
def test_a_new_norm_that_is_being_learnt_can_still_be_lost(reference, settling, later):
    first, second = lives(replayed(reference, broken(broken(shop(21, 27), 21.5, 27, settling), 24.5, 25, later)))
    assert (first[3], 24.5 < second[1] < 24.7) == ("settled", True)


def test_an_outage_pages_soon_after_a_settled_one_has_ended(reference):
    log = shop(21, 32)
    found = lives(replayed(reference, log[~during(log, 21.5, 24.5) & ~during(log, 25.5, 25.9)]))
    assert [(life[0], round(life[1], 1)) for life in found] == [("volume", 21.5), ("volume", 25.5)]


def test_a_surge_that_begins_at_night_is_a_break(reference, week):
    log = broken(week, 22.2, 23.2, lambda rows: shop(22.2, 23.2, seed=5, per_hour=360))
    assert [life[0] for life in lives(replayed(reference, log))] == ["volume"]


def test_a_constant_that_comes_alive_pages_once():
    log = shop(0, 70)
    log["rate"] = 5 + during(log, 22) * lfilter([0.03], [1, -0.999], np.random.default_rng(0).normal(size=len(log)))
    reference = streamdrift.fit(log[during(log, 0, 21)], time="ts", hop="1h")
    found = [life for life in lives(replayed(reference, log[during(log, 21)])) if life[0] == "rate"]
    # One for the change, and the budget of two for the seven weeks after it.
    assert 1 <= len(found) <= 3


def test_gaps_that_settle_do_not_cut_short_the_rest_of_a_constant_that_came_alive():
    log = shop(0, 33)
    log["rate"] = 5 + during(log, 22) * np.random.default_rng(0).normal(size=len(log))
    log.loc[during(log, 24.5) & (log.index % 2 == 0), "rate"] = np.nan
    # The column's first week goes from day 24 to day 32, so nothing is yet known of how far its values may move.
    log.loc[during(log, 30, 30.25), "rate"] *= 100
    reference = streamdrift.fit(log[during(log, 0, 21)], time="ts", hop="1h")
    found = [life for life in lives(replayed(reference, log[during(log, 21)])) if life[0] == "rate"]
    assert [(int(opened), reason) for _, opened, _, reason in found] == [(22, "settled"), (24, "settled")]


@pytest.mark.parametrize(("every", "times"), [(7, 8), (1, 35)], ids=["weekly", "daily"])
def test_a_fault_at_the_same_hours_never_becomes_a_season(reference, every, times):
    log, starts = (
        shop(21, 23.5 + every * (times - 1)),
        [22.5 + every * n for n in range(times) if (22 + every * n) % 7 != 5],
    )
    for start in starts:
        log = broken(log, start, start + 0.25, hundredfold)
    opened = [life[1] for life in lives(replayed(reference, log)) if life[0] == "amount"]
    assert opened == pytest.approx(starts, abs=3 / 24)
