import numpy as np
import pyarrow as pa
import pytest

from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.quality.join import LabelJoin, Outcomes, hash_ids
from streamdrift.diagnosis.quality.metrics import ERROR, Level
from streamdrift.diagnosis.quality.performance import PerformanceWatch


def keys(rows):
    return hash_ids(pa.array(np.asarray(rows)).cast(pa.string()))


def held(join):
    return sum(len(join.state()[shelf]["key"]) for shelf in ("records", "early"))


def add(join, rows, predicted=None):
    predicted = np.zeros(len(rows)) if predicted is None else predicted
    join.add_records(keys(rows), predicted, np.full(len(rows), np.nan))


def test_keys_are_distinct_and_do_not_depend_on_the_batch():
    ids = pa.array(["ab", "ba", None, "é", *map(str, range(200_000))])
    hashed = hash_ids(ids)
    assert len(np.unique(hashed)) == len(ids)
    assert hashed[2] == 0
    assert (hash_ids(ids[1:9]) == hashed[1:9]).all()


@pytest.mark.parametrize("labels_first", [False, True])
def test_each_label_meets_its_record_once_across_a_restart(labels_first):
    rows, order = np.arange(1000), np.random.default_rng(0).permutation(1000)
    steps = [lambda join: add(join, rows, rows * 1.0), lambda join: join.add_labels(keys(order), order * 2.0)]
    first, second = LabelJoin(), LabelJoin()
    steps[labels_first](first)
    second.restore(unpack(pack(first.state())))
    steps[not labels_first](second)
    outcomes = second.release(1000)
    assert (outcomes.rows == rows).all()
    assert (outcomes.truth == 2 * outcomes.predicted).all()
    assert second.release(1000) is None
    assert held(second) == 0


def test_memory_is_bounded_and_very_late_labels_still_find_a_sample():
    join, most = LabelJoin(capacity=500), 0
    for start in range(0, 400_000, 2000):
        add(join, np.arange(start, start + 2000))
        join.add_labels(keys(-1 - np.arange(start, start + 2000)), np.zeros(2000))
        most = max(most, held(join))
    assert most < 2 * 8 * 500
    join.add_labels(keys(np.arange(300_000, 350_000)), np.zeros(50_000))
    assert len(join.release(400_000).rows) == pytest.approx(500 * np.log(2), rel=0.2)


def test_early_labels_are_not_scored_before_their_cohort_matures():
    rng, join, errors = np.random.default_rng(1), LabelJoin(), []
    truth = (rng.random(30_000) < 0.3).astype(float)
    predicted = np.where(truth * rng.random(30_000) > 0.6, 0.0, truth)
    arrival = np.arange(30_000) + np.where(truth, 0, 10_000)
    for start in range(0, 30_000, 500):
        add(join, np.arange(start, start + 500), predicted[start : start + 500])
        due = np.flatnonzero(arrival // 500 == start // 500)
        join.add_labels(keys(due), truth[due])
        if outcomes := join.release(start + 500):
            errors.append(np.mean(outcomes.predicted != outcomes.truth))
    # The positives alone, which come first, would show an error of 40%.
    assert len(errors) >= 35
    assert max(errors) < 0.2


def test_a_random_audit_of_a_tenth_is_scored():
    rng, join = np.random.default_rng(2), LabelJoin()
    add(join, np.arange(5000), rng.integers(2, size=5000) * 1.0)
    audited = np.flatnonzero(rng.random(5000) < 0.1)
    join.add_labels(keys(audited), np.zeros(len(audited)))
    assert join.release(5000) is None
    add(join, np.arange(5000, 20_000))
    assert (join.release(20_000).rows == audited).all()


def feed(watch, losses, step=250):
    active = []
    for loss in np.split(np.asarray(losses, float), len(losses) // step):
        watch.add(Outcomes(np.arange(step), np.zeros(step), loss))
        active.append(watch.signal() is not None)
    return np.array(active)


def accuracy_watch(rng, error, labelled=True):
    usual = {"accuracy": Level.usual((rng.random(5000) < error) * 1.0)} if labelled else {}
    return PerformanceWatch(("accuracy",), None, usual)


@pytest.mark.parametrize("error", [0.005, 0.15])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_steady_model_raises_nothing(error, labelled):
    rng = np.random.default_rng(3)
    assert not any(feed(accuracy_watch(rng, error, labelled), rng.random(50_000) < error).any() for _ in range(5))


@pytest.mark.parametrize("labelled", [True, False])
def test_a_fall_opens_soon_stays_open_and_closes(labelled):
    rng = np.random.default_rng(4)
    error = np.repeat([0.15, 0.29, 0.15], 20_000)
    before, during, after = np.split(feed(accuracy_watch(rng, 0.15, labelled), rng.random(60_000) < error), 3)
    assert not before.any()
    assert during[4:].all()
    assert not after[6:].any()


def test_a_better_model_is_no_incident():
    rng = np.random.default_rng(5)
    assert not feed(accuracy_watch(rng, 0.15), rng.random(10_000) < np.repeat([0.15, 0.02], 5000)).any()


def test_a_regression_is_watched_by_its_error_and_one_outlier_is_no_fall():
    rng = np.random.default_rng(6)
    watch = PerformanceWatch((ERROR,), None, {ERROR: Level.usual(np.abs(rng.normal(0, 100, 5000)))})
    assert not feed(watch, np.insert(rng.normal(0, 100, 4999), 3000, 1e9)).any()
    resumed = PerformanceWatch((ERROR,), None, {})
    resumed.restore(unpack(pack(watch.state())))
    assert feed(resumed, rng.normal(0, 150, 3000))[-1]
    assert resumed.signal().description.startswith("model: mean absolute error is 1")
