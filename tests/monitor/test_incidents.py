import json

import numpy as np
import pytest

import streamdrift
from streamdrift.core.errors import SettingsError
from tests.support.streams import between, day_of, monitor, run, stream


def log(days):
    return stream(1, days, start_day=21)


def some(columns, share):
    return np.random.default_rng(5).random(len(columns["ts"])) < share


def spoiled(values, where, word):
    return np.where(where, word, values.astype(str))


FAULTS = {
    ("x0", "distribution"): lambda c, on: {"x0": c["x0"] + 1.5 * on},
    ("colour", "distribution"): lambda c, on: {"colour": np.where(on & some(c, 0.5), "blue", c["colour"])},
    ("x0", "missing"): lambda c, on: {"x0": np.where(on & some(c, 0.1), np.nan, c["x0"])},
    ("x0", "invalid"): lambda c, on: {"x0": spoiled(c["x0"], on & some(c, 0.1), "#REF")},
    ("colour", "unseen"): lambda c, on: {"colour": spoiled(c["colour"], on & some(c, 0.1), "pink")},
    ("x0", "stuck"): lambda c, on: {"x0": np.where(on, 0.1, c["x0"])},
    (None, "joint"): lambda c, on: {"x1": np.where(on, 0.9 * c["x0"] + 0.19**0.5 * c["x1"], c["x1"])},
}


@pytest.mark.parametrize(("column", "kind"), FAULTS)
def test_a_lasting_fault_is_one_incident_that_closes_soon_after_it(reference, column, kind):
    columns = log(9)
    events = run(reference, columns | FAULTS[column, kind](columns, between(columns, 23, 28)))
    assert [event.event for event in events if event.event != "incident_updated"] == [
        "incident_opened",
        "incident_closed",
    ]
    told = next(e for e in events if (column, kind) in {(signal.column, signal.kind) for signal in e.signals})
    assert 23 < day_of(told) <= 23.3
    assert 28 < day_of(events[-1]) < 29
    assert events[-1].details["reason"] == "recovered"
    assert {signal.column for event in events for signal in event.signals} <= {column, None}
    for signal in told.signals:
        assert 0 < signal.pvalue < 1e-4
        assert 0 < signal.effect <= 1
    assert json.loads(json.dumps(told.to_dict(), allow_nan=False))["faults"] == 1


def test_far_values_are_reported_within_a_few_hops_however_noisy_the_column():
    def wandering(days, start_day):
        return stream(2, days, start_day=start_day, rho=0.999)

    columns = wandering(2, 21)
    columns["x0"][between(columns, 22) & some(columns, 0.05)] = 9999
    events = run(streamdrift.fit(wandering(21, 0), time="ts", false_alarm_every="300d"), columns)
    assert 22 < day_of(next(event for event in events if "x0" in {s.column for s in event.signals})) <= 22.25


def test_an_incident_says_when_the_change_began(reference):
    columns = log(6)
    columns["x0"] += 0.35 * between(columns, 24)
    opened = run(reference, columns)[0]
    assert day_of(opened) > 24.15
    assert opened.details["since_row"] == pytest.approx(3 * 960, abs=120)


def test_a_second_fault_shows_inside_a_long_incident(reference):
    columns = log(6)
    columns["x0"] += 2 * between(columns, 22)
    columns["x1"] += 2 * between(columns, 22)
    columns["x2"][between(columns, 25)] = np.nan
    events = run(reference, columns)
    second = next(event for event in events if "x2" in {signal.column for signal in event.signals})
    assert (second.event, second.incident, second.details["faults"]) == ("incident_updated", events[0].incident, 2)
    assert day_of(second) < 25.1
    assert {event.details["faults"] for event in events if day_of(event) < 25} == {1}


def test_a_fault_that_shows_only_by_day_stops_reopening(reference):
    columns = log(9)
    columns["x0"] += 3 * (columns["ts"].astype("datetime64[h]").astype(int) % 24 < 6)
    assert 1 <= sum(event.event == "incident_opened" for event in run(reference, columns)) <= 2


def test_a_muted_column_opens_nothing_even_through_a_joint_signal(reference):
    columns = log(2)
    columns["x0"] = 5 * columns["x1"] + 9
    assert run(reference, columns)
    watcher = monitor(reference, mute="x0")
    assert not watcher.update(columns)
    assert {signal.reason for signal in watcher.snapshot().signals if signal.column == "x0"} == {"muted"}
    with pytest.raises(SettingsError, match='did you mean "colour"'):
        monitor(reference, mute="color")


def test_no_pvalue_is_shown_before_a_test_or_for_a_column_without_values(reference):
    watcher = monitor(reference)
    assert all(signal.pvalue is None and signal.reason for signal in watcher.snapshot().signals)
    columns = log(0.5)
    del columns["x2"]
    watcher.update(columns)
    signals = {signal.kind: signal for signal in watcher.snapshot().signals if signal.column == "x2"}
    assert signals["distribution"].pvalue is None
    assert signals["missing"].effect == pytest.approx(1, abs=0.01)


def test_a_constant_column_that_takes_another_value_is_reported():
    rng = np.random.default_rng(0)
    reference = streamdrift.fit({"x": rng.normal(size=3000), "rate": np.full(3000, 0.25), "zone": ["a"] * 3000})
    same = {"x": rng.normal(size=200), "rate": np.full(200, 0.25), "zone": ["a"] * 200}
    assert not run(reference, same)
    assert run(reference, same | {"rate": np.full(200, 0.26)})[0].signals[0].column == "rate"
    assert run(reference, same | {"zone": ["b"] * 200})[0].signals[0].kind == "unseen"


def test_a_small_spread_on_a_large_value_is_not_rounded_away():
    rng = np.random.default_rng(0)
    reference = streamdrift.fit({"x": 1e9 + rng.normal(size=3000)}, type={"x": "number"})
    assert not run(reference, {"x": 1e9 + rng.normal(size=300)})
    assert run(reference, {"x": 1e9 + rng.normal(1, size=300)})
