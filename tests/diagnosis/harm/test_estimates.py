import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binomtest
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import precision_score, recall_score

from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.quality.baseline import Baseline
from streamdrift.diagnosis.harm.confidence import Curve
from streamdrift.diagnosis.harm.findings import Finding, decide
from streamdrift.diagnosis.quality.metrics import Level
from tests.support.scored import accuracy, framed, scored


def fitted(reference, *others, **settings):
    settings = settings or {"probabilities": ("p",), "label": "y"}
    schema, sample, *frames = framed(reference, *others, **settings)
    state = Baseline.fit(schema.fields, sample, settings.get("threshold")).state()
    return Baseline.from_state(unpack(pack(state)), schema.fields), *frames


def estimate(baseline, frame):
    return baseline.estimate(baseline.tally(frame).sum(axis=0))


def test_the_curve_and_the_interval_agree_with_other_libraries():
    rng = np.random.default_rng(0)
    said = rng.random(500).round(2)
    happened, grid = rng.random(500) < said**2, np.linspace(-0.1, 1.1, 97)
    expected = IsotonicRegression(out_of_bounds="clip").fit(said, happened).predict(grid)
    assert Curve.fit(said, happened)(grid) == pytest.approx(expected)
    wilson = binomtest(3, 50).proportion_ci(method="wilson")
    assert Level(0.06, 50, 0).interval("accuracy", 1.959964) == pytest.approx(tuple(wilson))


def test_the_interval_covers_the_accuracy_under_covariate_shift():
    covered = 0
    for seed in range(20):
        current = scored(2000, 100 + seed, spread=1.5)
        (finding,) = estimate(*fitted(scored(4000, seed), current))
        covered += finding.low <= accuracy(current) <= finding.high
        assert finding.verdict == "harmful"
    assert covered >= 16


def test_a_shift_that_the_model_ignores_is_benign_only_with_calibration():
    reference, current = scored(20_000, 0), scored(5000, 1, other=1)
    assert estimate(*fitted(reference, current))[0].verdict == "likely_benign"
    (uncalibrated,) = estimate(*fitted(reference, current, probabilities=("p",), ignore=("y",)))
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
    baseline, frame = fitted(reference, current)
    assert accuracy(reference) - accuracy(current) < 0.005
    findings = baseline.measure("labels", baseline.task.predicted(frame), baseline.task.truth(frame), baseline.usual)
    truth, called = current["y"].to_numpy(), current["p"].to_numpy() >= 0.5
    assert {each.metric: each.value for each in findings} == pytest.approx(
        {"precision": precision_score(truth, called), "recall": recall_score(truth, called)}
    )
    assert decide(findings, baseline.metrics)[0] == "harmful"
    assert decide(estimate(baseline, frame), baseline.metrics)[0] != "likely_benign"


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
    baseline, frame = fitted(*sides, label="y", **outputs)
    assert 1 - baseline.usual["accuracy"].mean == pytest.approx(np.mean(sides[0]["y"] == sides[0]["said"]))
    shares = {each["class"]: each["share"] for each in baseline.class_shares(frame)}
    assert shares == pytest.approx({"owl": 0.7, "cat": 0.25, "dog": 0.05}, abs=0.025)


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("no", "yes"), ("ok", "fraud"), (-1, 1)])
@pytest.mark.parametrize("outputs", [{"probabilities": ("p",)}, {"prediction": "x"}])
def test_two_classes_in_any_spelling(names, outputs):
    table = scored(1000, 0)
    renamed = table.drop_columns("y").append_column("y", pa.array([names[y] for y in table["y"].to_pylist()]))
    (baseline,) = fitted(renamed, label="y", **outputs)
    assert 1 - baseline.usual["accuracy"].mean == pytest.approx(accuracy(table))
    assert baseline.task.parse(pa.array([str(names[1]).upper() if names[1] is True else str(names[1]), None]))[0] == 1


def test_broken_probabilities_count_for_nothing():
    current = {"p": [None, float("nan"), float("inf"), 0.9], "y": [1] * 4}
    baseline, frame = fitted(scored(1000, 0), current)
    assert baseline.tally(frame)[:, 0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        ({}, "unknown"),
        ({"estimate": "likely_benign"}, "likely_benign"),
        ({"estimate": "likely_benign", "top_records": "harmful"}, "harmful"),
        ({"estimate": "harmful", "top_records": "likely_benign"}, "unknown"),
        ({"estimate": "likely_benign", "labels": "harmful"}, "harmful"),
        ({"estimate": "harmful", "labels": "likely_benign"}, "likely_benign"),
        ({"estimate": "harmful", "labels": "unknown"}, "harmful"),
    ],
)
def test_the_order_of_evidence(evidence, verdict):
    findings = [Finding(source, "accuracy", 0.8, 0.7, 0.9, 0.9, 50, said) for source, said in evidence.items()]
    assert decide(findings, ["accuracy"])[0] == verdict


def test_benign_needs_both_precision_and_recall():
    precision = Finding("labels", "precision", 0.9, 0.88, 0.92, 0.9, 500, "likely_benign")
    assert decide([precision], ["precision", "recall"])[0] == "unknown"
