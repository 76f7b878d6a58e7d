"""A segment's break is judged on that segment's records.

Most tests change only labels and announce the breaks themselves, so that nothing rests on when one is found.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import streamdrift
from streamdrift import Signal
from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.incidents.ledger import Place

START, HOUR, PER_HOUR, PAST = pd.Timestamp("2024-03-04", tz="UTC"), pd.Timedelta(hours=1), 400, 24 * 8
SHARES = {"US": 0.6, "DE": 0.365, "FR": 0.03, "LU": 0.005}


def records(first, end):
    rng, rows = np.random.default_rng(PAST + first), np.arange(PER_HOUR * (PAST + first), PER_HOUR * (PAST + end))
    x, country = rng.normal(0, 12, len(rows)), rng.choice(list(SHARES), len(rows), p=list(SHARES.values()))
    table = {"id": rows, "ts": START + pd.to_timedelta(9 * rows, "s"), "country": country, "x": x}
    return pd.DataFrame(table | {"p": 1 / (1 + np.exp(-x)), "y": (x + rng.logistic(size=len(rows)) > 0).astype(int)})


def spoilt(log, *countries):
    return log.assign(y=log.y ^ (log.country.isin(countries) & (log.id % 4 == 0)))


def at(hour):
    return START + (PAST + hour) * HOUR


@pytest.fixture(scope="module")
def reference():
    past = records(-PAST, 0)
    return streamdrift.fit(past, time="ts", id="id", probabilities="p", label="y", hop="1h", segment="country")


class Trials:
    def __init__(self, reference, **options):
        self._make = lambda: streamdrift.Monitor(reference, executor=NoExplanations(), mute="country", **options)
        self.monitor, self.events, self.hour, self._ids = self._make(), [], 0, {}

    def run(self, end, change=lambda log: log):
        self.events += self.monitor.update(change(records(self.hour, end))) + self.monitor.advance(at(end))
        self.hour = end

    def tell(self, fault, country, kind="distribution"):
        """That a break has opened, or has moved."""
        ledger, now = self.monitor.breaker.ledger, Place(0, self.hour * PER_HOUR, at(self.hour).to_pydatetime())
        # The detector's own faults have numbers near zero.
        ledger.join(key := 10**6 + fault, now, now, [Signal("x", kind)], country and {"country": country})
        event = ledger.tell(key, now, ledger.known[key])
        self._ids[fault] = event.details["break"]
        self.events += self.monitor._decider.heed_breaks([event])

    def restart(self):
        self.monitor, state = self._make(), unpack(pack(self.monitor.state()))
        self.monitor.restore(state)

    def said(self, fault):
        own = (each.details for each in self.events if each.event == "harm")
        return [each for each in own if each.get("break") == self._ids[fault]][-1]


def test_a_fault_that_ruins_a_small_segment_is_harmful_though_the_stream_is_well(reference):
    trials = Trials(reference)
    for fault, country in enumerate((None, "FR", "DE"), 1):
        trials.tell(fault, country)
    trials.run(24, lambda log: spoilt(log, "FR"))
    assert [trials.said(fault)["verdict"] for fault in (1, 2, 3)] == ["likely_benign", "harmful", "likely_benign"]
    said, log, past = trials.said(2), spoilt(records(0, 24), "FR"), records(-PAST, 0)
    labels = said["evidence"][0]
    own, usual = log[(log.country == "FR") & (log.ts < labels["time"])], past[past.country == "FR"]
    right = [((rows.p >= 0.5) == rows.y).mean() for rows in (own, usual)]
    assert [labels["value"], labels["reference"], labels["records"]] == pytest.approx([*right, len(own)])
    assert said["reason"].startswith(f"Accuracy for country=FR is {right[0]:.1%} on {len(own)} labelled records from")
    assert said["reason"].endswith(f"against {right[1]:.1%} on its records in the reference.")


def test_the_labels_of_other_segments_clear_nothing(reference):
    trials = Trials(reference)
    trials.tell(1, "DE")
    trials.run(6, lambda log: log.assign(y=log.y.mask(log.country == "DE")))
    assert trials.said(1)["verdict"] == "unknown"
    trials.run(40)
    assert trials.said(1)["verdict"] == "likely_benign"
    trials.run(90, lambda log: log.assign(y=log.y.mask(log.country == "DE")))
    assert trials.said(1)["verdict"] == "unknown"
    assert "its records since then have not been measured" in trials.said(1)["reason"]


@pytest.mark.parametrize(("harmed", "verdict"), [("NEW", "harmful"), ("none", "unknown")])
def test_a_new_segment_is_held_against_its_peers_and_never_cleared(reference, harmed, verdict):
    trials = Trials(reference)
    trials.tell(1, "NEW")
    trials.run(24, lambda log: spoilt(log.replace({"country": {"DE": "NEW"}}), harmed))
    assert trials.said(1)["verdict"] == verdict
    assert "for country=NEW" in trials.said(1)["reason"]
    assert "on all records of the reference" in trials.said(1)["reason"]


def test_a_metric_that_segments_lack_leaves_the_verdict_unknown(reference):
    trials = Trials(reference, harm="accuracy,roc_auc")
    trials.tell(1, "US")
    trials.run(12)
    assert trials.said(1)["verdict"] == "unknown"
    assert trials.said(1)["reason"].endswith("judged by ROC AUC, which segments such as country=US do not have.")


def test_a_break_that_spreads_is_judged_on_all_records_unless_it_harms_where_it_began(reference):
    trials = Trials(reference)
    trials.tell(1, "FR")
    trials.tell(2, "DE")
    trials.run(12, lambda log: spoilt(log, "FR"))
    trials.tell(1, None)
    trials.tell(2, None)
    trials.restart()
    trials.run(36, lambda log: spoilt(log, "FR"))
    assert (trials.said(1)["verdict"], trials.said(2)["verdict"]) == ("harmful", "likely_benign")
    assert trials.said(1)["reason"].startswith("Accuracy for country=FR is")
    assert trials.said(2)["reason"].startswith("Accuracy is")


@pytest.mark.parametrize(
    ("second", "harmed", "begun"),
    [
        ("LU", "none", [0, 0]),
        ("US", "none", [12, 0]),
        ("US", "DE", [0, 0]),
        ("DE", "DE", [0, 12]),
        (None, "DE", [12, 12]),
    ],
)
def test_a_further_break_restarts_only_the_periods_that_it_bears_on(reference, second, harmed, begun):
    trials = Trials(reference)
    trials.tell(1, None)
    trials.tell(2, "DE")
    trials.run(12, lambda log: spoilt(log, harmed))
    trials.restart()
    trials.tell(3, second)
    trials.run(26, lambda log: spoilt(log, harmed))
    assert [trials.said(fault)["since_row"] / PER_HOUR for fault in (1, 2)] == begun


@pytest.mark.parametrize(("country", "verdict"), [("LU", "likely_benign"), ("DE", "unknown")])
def test_the_signals_of_a_tiny_segment_cast_no_doubt_on_the_whole_stream(reference, country, verdict):
    trials = Trials(reference)
    trials.tell(1, None, "duplicates")
    trials.tell(2, country, "missing")
    trials.run(24, lambda log: log.drop(columns="y"))
    assert (trials.said(1)["verdict"], trials.said(2)["verdict"]) == (verdict, "unknown")


@pytest.mark.parametrize(("spoils", "verdict"), [("x", "harmful"), ("spare", "likely_benign")])
def test_a_real_models_break_in_a_small_segment_is_judged_on_late_labels_across_a_restart(spoils, verdict):
    past, log = (
        each.assign(spare=np.random.default_rng([1, len(each)]).normal(size=len(each)))
        for each in (records(-PAST, 0), records(0, 36))
    )
    trained = records(100, 110)
    model = LogisticRegression().fit(trained[["x"]], trained.y)
    faulty = (log.country == "FR") & (log.ts >= at(6))
    log.loc[faulty, spoils] += 40
    past, log = (each.assign(p=model.predict_proba(each[["x"]])[:, 1]) for each in (past, log))
    reference = streamdrift.fit(past, time="ts", id="id", probabilities="p", label="y", hop="1h", segment="country")
    monitor, events = streamdrift.Monitor(reference, executor=NoExplanations()), []
    for hour in range(0, 36, 3):
        events += monitor.update(log[log.ts.between(at(hour), at(hour + 3), "left")].drop(columns="y"))
        events += monitor.add_labels(log[log.ts.between(at(hour - 3), at(hour), "left")][["id", "y"]])
        if hour == 18:
            monitor, state = streamdrift.Monitor(reference, executor=NoExplanations()), unpack(pack(monitor.state()))
            monitor.restore(state)
    (found,), worst = monitor.snapshot().breaks, monitor.snapshot().segments[0]
    assert (found.segment, found.verdict, worst.breaks) == ({"country": "FR"}, verdict, (found.id,))
    assert sum(each.event == "break_opened" for each in events) == 1
    measured = worst.quality[0].measured
    own = log[(log.country == "FR") & log.ts.between(measured.since_time, measured.time, "left")]
    assert (measured.value, measured.records) == pytest.approx((model.score(own[["x"]], own.y), len(own)))


def test_a_silent_segment_is_said_once_to_have_no_evidence(reference):
    trials = Trials(reference)
    trials.run(24, lambda log: log[log.country != "DE"].drop(columns="y"))
    (found,) = trials.monitor.snapshot().breaks
    said = [each.details["verdict"] for each in trials.events if each.event == "harm" and "break" in each.details]
    assert (found.segment, found.kind, said) == ({"country": "DE"}, "volume", ["unknown"])
