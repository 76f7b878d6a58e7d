import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import binomtest
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import precision_score, recall_score

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.diagnosis.harm.assessor import Assessor
from streamdrift.diagnosis.harm.findings import decide
from streamdrift.diagnosis.harm.trial import Trial
from streamdrift.diagnosis.quality.baseline import Baseline
from streamdrift.diagnosis.quality.isotonic import Curve
from streamdrift.diagnosis.quality.metrics import METRICS, Level
from streamdrift.diagnosis.quality.scoring import Scoring, together
from streamdrift.incidents.ledger import Place
from tests.support.scored import accuracy, framed, scored, true_quality


def fitted(reference, *others, **settings):
    settings = settings or {"probabilities": ("p",), "label": "y"}
    schema, sample, *frames = framed(reference, *others, **settings)
    state = Baseline.fit(schema.fields, sample, settings.get("threshold")).state()
    return Scoring.fit(Baseline.from_state(unpack(pack(state)), schema.fields), schema.fields, sample), sample, *frames


def measured(scoring, frame, metric="accuracy"):
    return scoring.sheet.level(metric, scoring.labelled(frame, *together(len(frame)))[0]).shown()[0]


def findings(reference, current, **options):
    """The evidence on a whole stream, as for a fault that leaves the values of its records alone."""
    options = {"probabilities": "p", "label": "y", "hop": "500rows", "encoder": "none"} | options
    monitor = streamdrift.Monitor(streamdrift.fit(reference, **options), executor=NoExplanations())
    monitor.update(current)
    assessor = Assessor(monitor.analyst.court.gauge, "UTC", (), incident=True)
    return assessor.findings(Trial.of(Place(0, 0, None), 0), (), None), assessor.limits


def test_the_curve_and_the_interval_agree_with_other_libraries():
    rng = np.random.default_rng(0)
    said = rng.random(500).round(2)
    happened, grid = rng.random(500) < said**2, np.linspace(-0.1, 1.1, 97)
    expected = IsotonicRegression(out_of_bounds="clip").fit(said, happened).predict(grid)
    assert Curve.fit(said, happened)(grid) == pytest.approx(expected)
    wilson = binomtest(3, 50).proportion_ci(method="wilson")
    assert Level(METRICS["accuracy"], 0.06, 0.06 * 0.94 / 50, 50, 50).interval(1.959964) == pytest.approx(tuple(wilson))


def test_the_interval_covers_the_accuracy_under_covariate_shift():
    covered = 0
    for seed in range(20):
        current = scored(2000, 100 + seed, spread=1.5)
        (finding,), _ = findings(scored(8000, seed), current.drop_columns("y"))
        covered += finding.low <= accuracy(current[finding.period.start.row :]) <= finding.high
        assert finding.verdict == "harmful"
    assert covered >= 16


def test_a_shift_that_the_model_ignores_is_benign_only_with_calibration():
    reference, current = scored(20_000, 0), scored(5000, 1, other=1).drop_columns("y")
    assert findings(reference, current)[0][0].verdict == "likely_benign"
    (uncalibrated,), _ = findings(reference, current, label=None, ignore="y")
    assert uncalibrated.verdict == "unknown"
    assert "no labels" in uncalibrated.description


def rare(rows, seed, distance=5.0):
    """One record in 200 is positive, and lies `distance` from the rest."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.005
    x = rng.normal(size=rows) + distance * y
    return pa.table({"x": x, "p": 1 / (1 + 199 * np.exp(12.5 - 5 * x)), "y": y})


def test_rare_positives_are_judged_by_precision_and_recall():
    reference, current = rare(20_000, 0), rare(20_000, 1, distance=2.5)
    assert accuracy(reference) - accuracy(current) < 0.005
    found, metrics = findings(reference, current)
    truth, called = current["y"].to_numpy(), current["p"].to_numpy() >= 0.5
    assert {each.metric: each.value for each in found if each.source == "labels"} == pytest.approx(
        {"precision": precision_score(truth, called), "recall": recall_score(truth, called)}
    )
    assert decide(found, metrics)[0] == "harmful"
    assert decide(*findings(reference, current.drop_columns("y")))[0] != "likely_benign"


def three_classes(rows, seed, shares):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, rows, p=shares)
    logits = 4 * (2 * np.eye(3)[y] + rng.normal(size=(rows, 3)))
    p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    names = np.array(["owl", "cat", "dog"])
    return {"y": names[y], "said": names[p.argmax(axis=1)], "vector": list(p)} | {
        f"{style}{name}": p[:, k] for k in range(3) for style, name in (("p_", names[k]), ("out", k + 1))
    }


@pytest.mark.parametrize(
    "outputs",
    [{"probabilities": ("p_*",)}, {"probabilities": ("out*",)}, {"probabilities": ("vector",)}, {"prediction": "said"}],
)
def test_class_shares_are_recovered_however_the_outputs_are_named(outputs):
    sides = three_classes(5000, 0, [1 / 3] * 3), three_classes(5000, 1, [0.7, 0.25, 0.05])
    scoring, sample, frame = fitted(*sides, label="y", **outputs)
    assert measured(scoring, sample) == pytest.approx(np.mean(sides[0]["y"] == sides[0]["said"]))
    shares = {each["class"]: each["share"] for each in scoring.baseline.class_shares(frame)}
    assert shares == pytest.approx({"owl": 0.7, "cat": 0.25, "dog": 0.05}, abs=0.025)


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("no", "yes"), ("ok", "fraud"), (-1, 1)])
@pytest.mark.parametrize("outputs", [{"probabilities": ("p",)}, {"prediction": "x"}])
def test_two_classes_in_any_spelling(names, outputs):
    table = scored(1000, 0)
    renamed = table.drop_columns("y").append_column("y", pa.array([names[y] for y in table["y"].to_pylist()]))
    scoring, sample = fitted(renamed, label="y", **outputs)
    assert measured(scoring, sample) == pytest.approx(accuracy(table))
    spelling = str(names[1]).upper() if names[1] is True else str(names[1])
    assert scoring.baseline.task.parse(pa.array([spelling, None]))[0] == 1


def test_broken_probabilities_count_for_nothing():
    current = {"p": [None, float("nan"), float("inf"), 0.9], "y": [1] * 4}
    scoring, _, frame = fitted(scored(1000, 0), current)
    for tally in (scoring.expected, scoring.labelled):
        assert tally(frame, np.arange(4), 4).any(axis=1).tolist() == [False, False, False, True]


def prices(rows, seed, size=1.0):
    """The error grows with `size`, and is four times as large in one region."""
    rng = np.random.default_rng(seed)
    x, region = rng.lognormal(0, 0.5, rows) * size, rng.choice(["north", "south", "west"], rows)
    y = 10 * x + rng.normal(size=rows) * x * np.where(region == "west", 4, 1)
    return {"x": x, "region": region, "noise": rng.normal(size=rows), "said": 10 * x, "y": y}


def table_of(kind, rows, seed, *, shifted=False):
    if kind == "two":
        return scored(rows, seed, spread=1.5 if shifted else 3).select(["x", "p", "y"]).to_pydict()
    if kind == "regression":
        return prices(rows, seed, 1.5 if shifted else 1)
    table = three_classes(rows * 4, seed, [0.5, 0.3, 0.2])
    # Records are picked by what the model sees, so that the chance of a label given that stays as it was.
    top = np.max(table["vector"], axis=1)
    rows = np.flatnonzero((top < 0.999) | (np.arange(len(top)) % 2 == 0) | (not shifted))[:rows]
    return {name: table[name][rows] for name in ("y", "p_owl", "p_cat", "p_dog")}


KINDS = {"two": {"probabilities": "p"}, "three": {"probabilities": "p_*"}, "regression": {"prediction": "said"}}


@pytest.mark.parametrize("kind", KINDS)
def test_every_metric_is_estimated_under_covariate_shift_with_an_honest_interval(kind):
    reference = streamdrift.fit(table_of(kind, 30_000, 0), label="y", hop="1000rows", **KINDS[kind])
    stream, found = pd.DataFrame(table_of(kind, 60_000, 1, shifted=True)), []
    monitor = streamdrift.Monitor(
        reference, executor=NoExplanations(), on_look=lambda look: found.append(look.quality())
    )
    monitor.update(stream.drop(columns="y"))
    truths = [true_quality(stream[each[0].estimate.since_row : each[0].estimate.row]) for each in found]
    assert [each.metric for each in found[0]] == list(truths[0])
    for at, usual in enumerate(reference.quality):
        true = np.array([each[usual.metric] for each in truths])
        value, low, high = np.array([[*each[at].estimate.to_dict().values()][:3] for each in found]).T
        assert np.abs(value - true).mean() < np.abs(usual.reference - true).mean() / 2, usual.metric
        # Of 60 intervals that cover 95%, fewer than 50 do so once in 5,000 times.
        assert np.count_nonzero((low <= true) & (true <= high)) >= 50, usual.metric
        assert np.mean(high - low) < 2 * 4 * true.std(), usual.metric
        assert all(each[at].measured is None for each in found)


def test_a_regression_estimate_uses_neither_the_label_nor_a_private_column():
    def used(**options):
        reference = streamdrift.fit(prices(5000, 0), prediction="said", label="y", **options)
        halves = streamdrift.Reference.from_bytes(reference.to_bytes()).scoring.errors.halves
        return {each.column for half in halves for each in half.features}

    assert used() == {"x", "region", "said", "noise"}
    assert used(private="region") == {"x", "said", "noise"}


def test_without_labels_in_the_reference_no_interval_is_claimed():
    monitor = streamdrift.Monitor(streamdrift.fit(scored(3000, 0).drop_columns("y"), id="id", probabilities="p"))
    monitor.update(scored(2000, 1).drop_columns("y"))
    assert {(each.reference, each.estimate) for each in monitor.snapshot().quality} == {(None, None)}
