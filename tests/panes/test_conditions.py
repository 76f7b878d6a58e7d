"""A kind of signal is one line of a table."""

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.panes.conditions import CONDITIONS, Condition
from tests.support.streams import between, replayed, stream

NEGATIVE = Condition(lambda column: column.values < 0, "below zero", applies=lambda field: field.type == "number")


def orders(days, start_day=0, refunds_from=np.inf):
    columns = stream(1, days, start_day=start_day)
    refund = between(columns, refunds_from) & (np.arange(len(columns["ts"])) % 2 == 0)
    return pa.table(columns | {"x0": np.exp(columns["x0"]) * np.where(refund, -1, 1)})


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(CONDITIONS, "negative", NEGATIVE)


def said(signals):
    return [signal.description for signal in signals if (signal.column, signal.kind) == ("x0", "negative")]


def test_a_new_kind_opens_incidents_and_breaks_in_its_own_words(registered):
    reference = streamdrift.fit(orders(21), time="ts")
    assert {name.column for name in reference.names if name.kind == "negative"} == {"x0", "x1", "x2"}
    events = replayed(reference, orders(3, 21, refunds_from=23))
    for subject in ("incident_", "break_"):
        signals = [signal for event in events if event.event.startswith(subject) for signal in event.signals]
        sentence = said(signals)[0].replace("its sign seems flipped in some records; ", "")
        assert sentence.startswith("x0: below zero in 50% of records"), subject


def test_compare_tests_a_new_kind(registered):
    found = streamdrift.compare(orders(1), orders(1, 1, refunds_from=1))
    assert said(found.drifted) == ["x0: below zero in 50% of records in the second sample, against 0% in the first"]


def test_a_reference_keeps_the_kinds_that_it_was_fitted_with(monkeypatch):
    earlier, log = streamdrift.fit(orders(21), time="ts"), orders(3, 21, refunds_from=23)
    before = replayed(earlier, log)
    with monkeypatch.context() as release:
        release.setitem(CONDITIONS, "negative", NEGATIVE)
        assert replayed(streamdrift.Reference.from_bytes(earlier.to_bytes()), log) == before
        later = streamdrift.fit(orders(21), time="ts")
        assert replayed(streamdrift.Reference.from_bytes(later.to_bytes()), log) == replayed(later, log) != before
    with pytest.raises(streamdrift.InputError, match="a kind of signal from a newer streamdrift"):
        streamdrift.Reference.from_bytes(later.to_bytes())
