import pickle

import numpy as np
import pytest
from river import base, drift, naive_bayes

from streamdrift import SettingsError
from streamdrift.integrations.river import DriftDetector, MultivariateDriftDetector


def detections(detector, stream):
    rows = []
    for row, value in enumerate(stream):
        detector.update(value)
        if detector.drift_detected:
            assert not detector.warning_detected
            rows.append(row)
    return rows


def errors(rng, *rates):
    return (rng.random(2000 * len(rates)) < np.repeat(rates, 2000)).tolist()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_each_change_is_reported_once_and_becomes_the_new_normal(rng):
    stream = np.concatenate([rng.normal(0, 1, 2000), rng.normal(2, 1, 2000), rng.normal(2, 4, 2000)])
    first, second = detections(DriftDetector(), stream)
    assert 2000 <= first < 2100
    assert 4000 <= second < 4200


@pytest.mark.parametrize("draw", [lambda rng: rng.lognormal(size=20_000), lambda rng: errors(rng, *[0.1] * 10)])
def test_a_steady_stream_is_silent(rng, draw):
    assert detections(DriftDetector(false_alarm_every=10_000_000), draw(rng)) == []


def test_a_model_that_improves_is_no_drift_but_sets_the_bar(rng):
    stream = errors(rng, 0.4, 0.05, 0.4)
    assert [row // 2000 for row in detections(DriftDetector(), stream)] == [2]
    assert [row // 2000 for row in detections(DriftDetector(direction="down"), stream)] == [1]
    assert [row // 2000 for row in detections(DriftDetector(direction="both"), stream)] == [1, 2]


def test_errors_after_a_flawless_reference_are_drift(rng):
    assert [row // 100 for row in detections(DriftDetector(), errors(rng, 0, 0.5))] == [20]


def test_a_gradual_change_warns_first(rng):
    detector, warned = DriftDetector(), []
    for value in rng.normal(size=5000) + np.clip(np.arange(5000) - 1500, 0, None) / 1000:
        detector.update(value)
        if detector.drift_detected:
            break
        warned.append(detector.warning_detected)
    assert detector.drift_detected
    assert detector.learning
    assert np.mean(warned[-50:]) >= 0.5 > 0.1 > np.mean(warned[:1500])


@pytest.mark.parametrize("train_in_background", [False, True])
def test_a_retraining_classifier_recovers_from_a_flipped_concept(rng, train_in_background):
    points = rng.normal(size=(4000, 2))
    labels = (points.sum(axis=1) + 0.3 * rng.normal(size=4000) > 0) ^ (np.arange(4000) >= 2500)

    def late_accuracy(model):
        right = []
        for (a, b), label in zip(points.tolist(), labels.tolist(), strict=True):
            right.append(model.predict_one({"a": a, "b": b}) == label)
            model.learn_one({"a": a, "b": b}, label)
        return np.mean(right[-1000:])

    retraining = drift.DriftRetrainingClassifier(naive_bayes.GaussianNB(), DriftDetector(), train_in_background)
    assert late_accuracy(retraining) > 0.85
    assert late_accuracy(naive_bayes.GaussianNB()) < 0.3


def test_dicts_show_a_broken_correlation_and_name_a_broken_feature(rng):
    def records(rows, sign=1, shops=("north", "south")):
        for x, noise in rng.normal(size=(rows, 2)).tolist():
            gaps = {"coupon": 5.0 * noise} if rng.random() < 0.5 else {}
            yield {0: x, "y": sign * x + 0.2 * rng.normal(), "shop": str(rng.choice(shops)), **gaps}

    detector = MultivariateDriftDetector()
    assert detections(detector, records(2000)) == []
    assert len(detections(detector, records(2000, -1))) == 1
    assert detector.signals[0].kind == "joint"
    assert len(detections(detector, records(300, -1, ("north", "south", "web")))) == 1
    assert "shop" in [signal.column for signal in detector.signals]


def test_options_reach_the_fit(rng):
    stream = [{"x": rng.normal(), "y": rng.normal(5 * (row > 1200))} for row in range(1400)]
    assert detections(MultivariateDriftDetector(), stream)
    assert not detections(MultivariateDriftDetector(options={"ignore": ["y"]}), stream)


@pytest.mark.parametrize("cut", [500, 1510, 2010])
def test_a_pickled_detector_goes_on_and_a_clone_starts_over(rng, cut):
    stream, detector = errors(rng, 0.1, 0.4), DriftDetector(hop_rows=20)
    expected = detections(detector.clone(), stream)
    detections(detector, stream[:cut])
    assert [cut + row for row in detections(pickle.loads(pickle.dumps(detector)), stream[cut:])] == expected != []
    assert isinstance(clone := detector.clone(), base.DriftDetector)
    assert (clone.learning, clone.hop_rows) == (True, 20)


def test_a_detector_pickled_by_an_earlier_release_keeps_its_signals(rng):
    detector = DriftDetector(hop_rows=20)
    assert detections(detector, errors(rng, 0.1, 0.4))
    saved = pickle.dumps(detector, protocol=2)
    earlier = saved.replace(b"cstreamdrift.core.results\n", b"cstreamdrift.results\n")
    assert earlier != saved
    assert pickle.loads(earlier).signals == detector.signals


@pytest.mark.parametrize(
    ("kind", "own"),
    [(DriftDetector, "direction _booleans _mean _tested _latest"), (MultivariateDriftDetector, "options")],
)
def test_a_pickle_has_the_attributes_of_those_that_users_hold(kind, own):
    """pickle stores attributes by name, so one that is renamed or added needs a step in `__setstate__`."""
    shared = "reference_rows hop_rows false_alarm_every _options _waiting _monitor _signals _strength"
    assert set(kind().__getstate__()) == {*shared.split(), *own.split(), "_drift_detected", "_warning_detected"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DriftDetector(reference_rows=5), "at least 30"),
        (lambda: DriftDetector(direction="left"), "Choose from"),
        (lambda: MultivariateDriftDetector(options={"ignor": "x"}), "ignor"),
        (lambda: MultivariateDriftDetector(options={"time": "t"}), "counts records"),
        (lambda: MultivariateDriftDetector(options={"harm": "recal"}), "recall"),
        (lambda: MultivariateDriftDetector().update(True), "use DriftDetector"),
    ],
)
def test_wrong_use_is_explained_at_once(make, message):
    with pytest.raises(SettingsError, match=message):
        make()


def test_features_that_are_left_out_are_named_and_so_is_one_that_fills(caplog):
    detector, rng = MultivariateDriftDetector(reference_rows=50, hop_rows=10), np.random.default_rng(0)
    for row in range(60):
        detector.update({"x": rng.normal(), "row": row, "coupon": None if row < 50 else "SPRING"})
    assert detector.left_out == {"row": "looks like a counter", "coupon": "has no values"}
    assert "Left out: row (looks like a counter), coupon (has no values)." in caplog.text
    assert '"coupon" was empty in the reference and now has values' in caplog.text
