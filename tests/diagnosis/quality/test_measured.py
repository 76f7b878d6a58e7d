"""Measured quality beside scikit-learn, on the very records that each figure names."""

import json

import numpy as np
import pandas as pd
import pytest

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.diagnosis.quality.scoring import together
from streamdrift.settings.values import Harm
from tests.support.scored import true_quality

START = pd.Timestamp("2024-03-04", tz="UTC")
KINDS = {"two": {"probabilities": "p"}, "five": {"probabilities": "p_*"}, "regression": {"prediction": "said"}}


def records(kind, days, seed, first_day=0):
    """One a minute and a half."""
    rng, rows = np.random.default_rng(seed), np.arange(960 * first_day, 960 * (first_day + days))
    x = rng.normal(size=len(rows))
    table = pd.DataFrame({"id": rows, "ts": START + pd.to_timedelta(90 * rows, "s"), "x": x})
    if kind == "regression":
        return table.assign(said=3 * x, y=3 * x + rng.standard_t(8, len(rows)))
    if kind == "two":
        return table.assign(p=1 / (1 + np.exp(1 - 3 * x)), y=(2 * x - 1 + rng.logistic(size=len(rows)) > 0).astype(int))
    logits = 2 * rng.normal(size=(len(rows), 5)) + [1, 0, 0, 0, -2]
    given = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    y = np.array(list("abcde"))[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    return table.assign(y=y, **{f"p_{name}": given[:, k] for k, name in enumerate("abcde")})


def fitted(kind, days=14, **options):
    return streamdrift.fit(records(kind, days, 0), time="ts", id="id", label="y", **KINDS[kind], **options)


def near(metric, value):
    """The area under the curve is counted in bins, and all else in single precision."""
    return pytest.approx(value, abs=2e-3) if metric == "roc_auc" else pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_late_labels_give_the_figures_of_their_own_period_across_a_restart(kind):
    # More records than a reference's sample holds.
    reference, log = streamdrift.Reference.from_bytes(fitted(kind, 22).to_bytes()), records(kind, 4, 1, 22)
    first = streamdrift.Monitor(reference, executor=NoExplanations())
    first.update(log.drop(columns="y"))
    first.add_labels(log[["id", "y"]][:1500])
    monitor = streamdrift.Monitor(reference, executor=NoExplanations())
    monitor.restore(unpack(pack(first.state())))
    assert monitor.snapshot().quality == first.snapshot().quality
    monitor.add_labels(log[["id", "y"]][1500:2400])

    quality, usual = monitor.snapshot().quality, true_quality(records(kind, 22, 0))
    figure = quality[0].measured
    period = log[log.ts.between(figure.since_time, figure.time, "left")]
    assert (figure.time, len(period)) == (log.ts[2400], 960)
    assert (figure.since_row, figure.row) == (period.index[0], period.index[-1] + 1)
    assert [each.metric for each in quality] == list(usual)
    for each, true in zip(quality, true_quality(period).values(), strict=True):
        assert each.measured.value == near(each.metric, true)
        assert each.reference == near(each.metric, usual[each.metric])
        assert each.measured.low < true < each.measured.high
        assert each.measured.records == 960
        assert each.estimate.time > figure.time
    json.dumps(monitor.snapshot().to_dict(), allow_nan=False)


@pytest.mark.parametrize("kind", KINDS)
def test_the_variance_of_each_metric_is_that_of_repeated_samples(kind):
    reference, log = fitted(kind, 4), records(kind, 200, 1)
    scoring, frame = (
        reference.scoring,
        reference.schema.apply(streamdrift.Batch.of(streamdrift.tables.to_table(log))).frame,
    )
    tallies = scoring.labelled(frame, np.arange(len(frame)) // 480, 400)
    np.testing.assert_allclose(tallies.sum(axis=0), scoring.labelled(frame, *together(len(frame)))[0])
    for metric in scoring.sheet.metrics:
        loss, variance, _ = scoring.sheet.losses(metric, tallies)
        # A variance from 400 samples errs by 7%.
        assert variance.mean() == pytest.approx(loss.var(), rel=0.25), metric


def test_memory_is_flat_with_labels_that_come_and_that_never_do():
    reference, sizes = fitted("two", hop="10m", window="10m,1d"), []
    monitor = streamdrift.Monitor(reference, executor=NoExplanations())
    for day in range(14, 20):
        log = records("two", 1, day, day)
        monitor.update(log.drop(columns="y"))
        monitor.add_labels(log[["id", "y"]])
        sizes.append(len(pack(monitor.state()["analyst"])))
    assert sizes[-1] < 1.02 * sizes[2]


def test_an_audit_of_a_tenth_is_measured_over_a_longer_period():
    monitor, log = streamdrift.Monitor(fitted("two", hop="6h"), executor=NoExplanations()), records("two", 14, 1, 14)
    audited = np.random.default_rng(0).random(len(log)) < 0.1
    monitor.update(log.assign(y=log.y.where(audited)))
    accuracy = monitor.snapshot().quality[0].measured
    period = log[audited & log.ts.between(accuracy.since_time, accuracy.time, "left")]
    assert accuracy.records == len(period) > 800
    assert accuracy.value == pytest.approx(true_quality(period)["accuracy"])


@pytest.mark.parametrize(
    ("kind", "harm", "limits"),
    [
        ("two", None, {"accuracy": lambda usual: usual - 0.02}),
        ("two", "f1,recall=3%", {"f1": lambda usual: usual - 0.05, "recall": lambda usual: usual - 0.03}),
        ("five", {"log_loss": "20%"}, {"log_loss": lambda usual: usual * 1.2}),
        ("regression", None, {"mae": lambda usual: usual * 1.1}),
        ("regression", ["RMSE=0.5"], {"rmse": lambda usual: usual + 0.5}),
    ],
)
def test_users_name_the_metric_and_the_loss_that_matters(kind, harm, limits):
    kept = streamdrift.Reference.from_bytes(fitted(kind, 3, harm=harm).to_bytes()).quality
    assert {each.metric: each.limit for each in kept if each.limit} == {
        each.metric: pytest.approx(limits[each.metric](each.reference)) for each in kept if each.metric in limits
    }
    assert streamdrift.Monitor(fitted(kind, 3), harm=harm).snapshot().quality == kept


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"harm": "recal"}, 'did you mean "recall"'),
        ({"harm": "recall=5"}, "0.05 or 5% for five points"),
        ({"harm": "mae=-1"}, "10% of the reference's"),
        ({"harm": "mae=nan"}, "10% of the reference's"),
        ({"harm": "mae"}, "This model has: accuracy, precision"),
        ({"harm": "roc_auc", "probabilities": None, "prediction": "said"}, "needs --probabilities"),
        ({"harm": "f1", "probabilities": None}, "nothing to judge"),
    ],
)
def test_a_metric_that_cannot_judge_harm_is_refused(options, message):
    table = records("two", 1, 0).assign(said=lambda each: each.p > 0.5)
    with pytest.raises(streamdrift.SettingsError, match=message):
        streamdrift.fit(table, **{"id": "id", "label": "y", "probabilities": "p", **options})


def test_a_choice_of_harm_is_written_as_it_was_given():
    assert list(map(str, (Harm("f1"), Harm("mae", 0.07, True), Harm("mae", 2.5)))) == ["f1", "mae=7%", "mae=2.5"]


def test_large_values_keep_their_small_errors():
    past, log = (records("regression", 2, seed, 2 * seed).eval("said = said + 1.7e9\ny = y + 1.7e9") for seed in (0, 1))
    monitor = streamdrift.Monitor(streamdrift.fit(past, time="ts", id="id", prediction="said", label="y"))
    monitor.update(log)
    mae = monitor.snapshot().quality[0].measured
    assert mae.value == pytest.approx(true_quality(log[mae.since_row : mae.row])["mae"], rel=1e-5)


@pytest.mark.parametrize("kind", ["two", "five"])
def test_private_classes_are_measured_only_from_labels_that_come_apart(kind):
    monitor, log = streamdrift.Monitor(fitted(kind, 3, private="y")), records(kind, 3, 1, 3)
    monitor.update(log)
    assert {(each.reference, each.measured) for each in monitor.snapshot().quality} == {(None, None)}
    monitor.add_labels(log[["id", "y"]])
    accuracy = monitor.snapshot().quality[0].measured
    assert accuracy.value == pytest.approx(true_quality(log[accuracy.since_row : accuracy.row])["accuracy"])
