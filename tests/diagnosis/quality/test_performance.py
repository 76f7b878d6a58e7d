"""The `performance` signal: under the budget on losses that depend on each other, and quick on a real fall."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import poisson

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.analyst import NoExplanations


def log(wrong, seed, first=0):
    """A model that is wrong on each record with this chance, which its outputs do not show."""
    rng, rows = np.random.default_rng(seed), first + np.arange(len(wrong))
    said = rng.random(len(wrong)) < 0.5
    return pd.DataFrame({"id": rows, "said": said, "y": said ^ (rng.random(len(wrong)) < wrong)})


def monitor_of(past, *, labelled=True, **options):
    options = {"id": "id", "prediction": "said", "label": "y", "hop": "250rows", "mute": "said"} | options
    past, options = (past, options) if labelled else (past.drop(columns="y"), options | {"label": None})
    return streamdrift.Monitor(streamdrift.fit(past, **options), executor=NoExplanations())


def alarms(monitor, table, step=250):
    """Whether the signal is part of an incident, after each step."""
    found = []
    for start in range(0, len(table), step):
        part = table[start : start + step]
        monitor.update(part.drop(columns="y"))
        monitor.add_labels(part[["id", "y"]])
        found.append(monitor.analyst.court.fall() is not None)
    return np.array(found)


def steady(error, rows, seed, first=0):
    return log(np.full(rows, error), seed, first)


@pytest.mark.parametrize("error", [0.005, 0.15])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_steady_model_raises_nothing(error, labelled):
    for seed in range(3):
        monitor = monitor_of(steady(error, 5000, seed), labelled=labelled)
        assert not alarms(monitor, steady(error, 50_000, 10 + seed), 2500).any()
        assert monitor.snapshot().incidents == 0


@pytest.mark.parametrize("labelled", [True, False])
def test_a_fall_opens_soon_stays_open_and_closes(labelled):
    monitor = monitor_of(steady(0.15, 5000, 4), labelled=labelled)
    before, during, after = np.split(alarms(monitor, log(np.repeat([0.15, 0.29, 0.15], 20_000), 5)), 3)
    assert not before.any()
    assert during[4:].all()
    # It closes as a column does, after at most eight quiet hops.
    assert not after[10:].any()
    assert monitor.snapshot().incidents == 1
    assert monitor.snapshot().quality[0].reference == pytest.approx(0.85, abs=0.015)


def test_a_better_model_and_a_fall_within_the_limit_are_no_incident():
    past = steady(0.15, 20_000, 0)
    assert not alarms(monitor_of(past), log(np.repeat([0.15, 0.02], 5000), 1), 1000).any()
    assert not alarms(monitor_of(past, harm="accuracy=0.2"), steady(0.25, 10_000, 1), 1000).any()
    assert alarms(monitor_of(past), steady(0.25, 10_000, 1), 1000).all()


@pytest.mark.parametrize("labelled", [True, False])
def test_a_regression_is_watched_by_its_error_and_one_outlier_is_no_fall(labelled):
    def errors(values, first=0):
        said = np.random.default_rng(first).normal(size=len(values))
        return pd.DataFrame({"id": first + np.arange(len(values)), "said": said, "y": said + values})

    rng = np.random.default_rng(6)
    monitor = monitor_of(errors(rng.normal(0, 100, 5000)), labelled=labelled, harm="mae,rmse")
    assert not alarms(monitor, errors(np.insert(rng.normal(0, 100, 4999), 3000, 1e9))).any()
    resumed = streamdrift.Monitor(monitor.reference, executor=NoExplanations(), harm="mae")
    resumed.restore(unpack(pack(monitor.state())))
    assert alarms(resumed, errors(rng.normal(0, 150, 3000), 5000))[-1]
    assert resumed.snapshot().incident.signals[0].description.startswith("model: mean absolute error is 1")


def moody(days, seed, first_day=0, fall=0.0):
    """Forty records an hour. Errors triple at night, and their odds wander from day to day."""
    rng, hours = np.random.default_rng(seed), np.arange(24 * first_day, 24 * (first_day + days))
    mood = lfilter([0.35 * np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=len(hours) + 50))[50:]
    wrong = np.where(hours % 24 < 6, 0.24, 0.08) * np.exp(mood) + fall
    table = log(np.repeat(wrong, 40), seed, 40 * hours[0])
    return table.assign(ts=pd.Timestamp("2024-01-01") + pd.to_timedelta(90 * table.id, "s"))


def test_seasonal_and_dependent_losses_keep_the_budget_and_a_fall_is_still_found():
    false, delays = 0, []
    for seed in range(3):
        monitor = monitor_of(moody(42, seed), time="ts", hop=None, false_alarm_every="30d")
        monitor.update(moody(45, 100 + seed, 42))
        false += monitor.snapshot().incidents
        delays.append(alarms(monitor, moody(2, 200 + seed, 87, fall=0.35), 40).tolist().index(True))
    # The signal aims at a quarter of the budget. A rule for independent losses opens about six in each of these runs.
    assert false <= poisson.ppf(0.99, 3 * 45 / 30 / 4)
    assert max(delays) <= 24


@pytest.mark.parametrize("metric", ["accuracy", "precision", "recall", "f1", "roc_auc", "log_loss"])
def test_a_fall_in_any_metric_is_found_and_named(metric):
    def scores(rows, seed, first, flip):
        rng = np.random.default_rng(seed)
        p = rng.beta(0.4, 0.6, rows)
        return pd.DataFrame(
            {"id": first + np.arange(rows), "p": p, "y": (rng.random(rows) < p) ^ (rng.random(rows) < flip)}
        )

    monitor = monitor_of(scores(10_000, 0, 0, 0), prediction=None, probabilities="p", mute="p", harm=metric)
    assert not alarms(monitor, scores(5000, 1, 0, 0), 1000).any()
    assert alarms(monitor, scores(2000, 2, 5000, 0.25), 1000).all()
    incident = monitor.snapshot().incident
    assert abs(incident.since_row - 5000) <= 250
    assert incident.signals[0].description.lower().startswith(f"model: {metric.replace('_', ' ')} is")
    assert 0 < incident.signals[0].effect < 1


def test_labels_that_come_newest_first_all_count():
    monitor, table = monitor_of(steady(0.1, 10_000, 0)), steady(0.3, 3250, 1)
    monitor.update(table.drop(columns="y"))
    for start in (*range(2750, -1, -250), 3000):
        monitor.add_labels(table[["id", "y"]][start : start + 250])
    assert monitor.snapshot().verdict == "harmful"
    assert monitor.analyst.court.gauge.measured(0).tallies[0] == len(table)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_backlog_with_gaps_in_its_labels_is_judged_as_if_its_panes_came_singly(labelled):
    table = log(np.repeat([0.1, 0.4, 0.1], [7000, 1000, 2000]), 5)
    labels = table[["id", "y"]].sample(frac=0.95, random_state=0)
    reference = monitor_of(steady(0.1, 5000, 4), labelled=labelled, hop="40rows").reference

    def run(step):
        monitor, events = streamdrift.Monitor(reference, executor=NoExplanations()), []
        monitor.add_labels(labels)
        for start in range(0, len(table), step):
            events += monitor.update(table[start : start + step].drop(columns="y"))
        told = [
            (each.event, each.id, each.details.get("reason"), [s.description for s in each.signals]) for each in events
        ]
        return told, monitor.snapshot().quality

    told, quality = run(len(table))
    assert {"incident_opened", "harm", "incident_closed"} <= {each[0] for each in told}
    assert (told, quality) == run(40)
