"""The notes of `fit` are true of streams that pause: offices, and daily, weekly or monthly batches."""

import numpy as np
import pandas as pd
import pytest

import streamdrift
from tests.support.streams import run


def office(weeks, closed=(5, 6), start="2024-01-01", zone=None):
    times = pd.date_range(start, periods=weeks * 7 * 96, freq="15min", tz=zone)
    return times[~times.day_of_week.isin(closed) & (times.hour >= 9) & (times.hour < 17)].repeat(3)


def batches(count, every, rows):
    return pd.date_range("2020-01-01", periods=count, freq=every).repeat(rows)


def records(times, seed=0):
    return pd.DataFrame({"ts": times, "x": np.random.default_rng(seed).normal(size=len(times))})


def notes(times, **options):
    return streamdrift.fit(records(times), time="ts", **options).notes


LONG_ENOUGH = {
    "office": office(12),
    "office across a change of the clocks": office(14, zone="America/New_York"),
    "weekends only": office(16, closed=range(5)),
    "working days": batches(40, "B", 200),
    "weekly": batches(32, "W", 300),
    "twice a month": batches(60, "SMS", 40),
    "monthly": batches(32, "MS", 500),
    "monthly, a record a second": batches(32, "MS", 500) + pd.to_timedelta(np.tile(np.arange(500), 32), "s"),
}


@pytest.mark.parametrize("name", LONG_ENOUGH)
def test_a_long_reference_that_pauses_in_a_rhythm_gets_no_note(name):
    reference = streamdrift.fit(records(LONG_ENOUGH[name]), time="ts")
    assert reference.notes == ()
    assert reference.season == ("none" if "month" in name or name == "weekly" else "week")


@pytest.mark.parametrize(
    ("times", "options", "words"),
    [
        (office(2), {}, ["(11 days) is too short"]),
        (office(2, closed=[6]), {}, ["(12 days) is too short"]),
        (office(2, closed=[4, 5], start="2024-01-07")[: 7 * 96], {}, ["(8 days) is too short"]),
        (office(2, zone="Australia/Sydney")[: 8 * 96], {}, ["(9 days) is too short"]),
        (office(1, start="2024-01-03"), {}, ["(6 days) is too short", "some days of the week only once"]),
        (office(1, ()).append(office(1, (), "2024-06-03")), {}, ["(13 days, less its gaps) is too short"]),
        (office(6, ()), {"hop": "5h"}, ["not a whole number of hops of 5h"]),
        (batches(12, "MS", 500), {}, ["records in only 12 hops"]),
        (office(8)[office(8).normalize() != "2024-02-14"], {}, ["holiday or an outage: no records from 2024-02-13T"]),
    ],
)
def test_only_what_is_lacking_is_noted(times, options, words):
    for note, expected in zip(notes(times, **options), words, strict=True):
        assert expected in note


def test_an_office_has_its_mondays_allowed_for():
    log = records(office(10))
    log["x"] += 1.0 * (log.ts.dt.day_of_week == 0)
    reference, week = streamdrift.fit(log[log.ts < "2024-03-04"], time="ts"), log[log.ts >= "2024-03-04"]
    assert not run(reference, week)
    assert run(reference, week.assign(x=week.x + 1.0 * (week.ts.dt.day == 5)))
