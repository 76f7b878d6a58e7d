import numpy as np
import pyarrow as pa
import pytest

from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.quality.join import LabelJoin, hash_ids


def keys(rows):
    return hash_ids(pa.array(np.asarray(rows)).cast(pa.string()))


def held(join):
    return sum(len(join.state()[shelf]["key"]) for shelf in ("records", "early"))


def add(join, rows, predicted=None):
    predicted = np.zeros(len(rows)) if predicted is None else predicted
    join.add_records(keys(rows), rows // 200, predicted, None, np.full(len(rows), np.nan))


def release(join, rows):
    return join.release(rows // 200 - 1, rows)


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
    outcomes = release(second, 1000)
    assert (outcomes.rows == rows).all()
    assert (outcomes.truth == 2 * outcomes.predicted).all()
    assert release(second, 1000) is None
    assert held(second) == 0


def test_memory_is_bounded_and_very_late_labels_still_find_a_sample():
    join, most = LabelJoin(capacity=500), 0
    for start in range(0, 400_000, 2000):
        add(join, np.arange(start, start + 2000))
        join.add_labels(keys(-1 - np.arange(start, start + 2000)), np.zeros(2000))
        most = max(most, held(join))
    assert most < 2 * 8 * 500
    join.add_labels(keys(np.arange(300_000, 350_000)), np.zeros(50_000))
    assert len(release(join, 400_000).rows) == pytest.approx(500 * np.log(2), rel=0.2)


def test_early_labels_are_not_scored_before_their_cohort_matures():
    rng, join, errors = np.random.default_rng(1), LabelJoin(), []
    truth = (rng.random(30_000) < 0.3).astype(float)
    predicted = np.where(truth * rng.random(30_000) > 0.6, 0.0, truth)
    arrival = np.arange(30_000) + np.where(truth, 0, 10_000)
    for start in range(0, 30_000, 500):
        add(join, np.arange(start, start + 500), predicted[start : start + 500])
        due = np.flatnonzero(arrival // 500 == start // 500)
        join.add_labels(keys(due), truth[due])
        if outcomes := release(join, start + 500):
            errors.append(np.mean(outcomes.predicted != outcomes.truth))
    # The positives alone, which come first, would show an error of 40%.
    assert len(errors) >= 35
    assert max(errors) < 0.2


def test_a_random_audit_of_a_tenth_is_scored():
    rng, join = np.random.default_rng(2), LabelJoin()
    add(join, np.arange(5000), rng.integers(2, size=5000) * 1.0)
    audited = np.flatnonzero(rng.random(5000) < 0.1)
    join.add_labels(keys(audited), np.zeros(len(audited)))
    assert release(join, 5000) is None
    add(join, np.arange(5000, 20_000))
    assert (release(join, 20_000).rows == audited).all()


def test_panes_are_released_in_order_however_their_records_were_read():
    join, panes = LabelJoin(scores=2), np.array([5, 5, 7, 3, 3, 5, 6])
    for part in (slice(0, 3), slice(3, 7)):
        rows = np.arange(7.0)[part]
        join.add_records(keys(rows), panes[part], rows, np.column_stack([rows, -rows]), rows)
    outcomes = join.release(5, 5)
    assert (outcomes.panes.tolist(), outcomes.rows.tolist()) == ([3, 3, 5, 5, 5], [3, 4, 0, 1, 5])
    assert (outcomes.given[:, 0] == outcomes.rows).all()
    assert join.release(7, 7).rows.tolist() == [6, 2]


def test_a_pane_whose_older_records_are_all_labelled_is_no_fault():
    join = LabelJoin()
    join.add_records(keys(range(1000)), np.zeros(1000, np.int64), np.zeros(1000), None, np.full(1000, np.nan))
    join.add_labels(keys(range(400)), np.zeros(400))
    assert len(join.release(0, 2100).rows) > 100


@pytest.mark.parametrize("scores", [10, 200])
def test_the_probabilities_of_many_classes_take_no_more_room(scores):
    join = LabelJoin(scores=scores, capacity=2000)
    for start in range(0, 100_000, 200):
        rows = np.arange(start, start + 200)
        join.add_records(keys(rows), rows // 200, 0.0 * rows, np.zeros((200, scores)), np.nan * rows)
        release(join, start + 200)
    assert join.state()["records"]["given"].size < 9 * 2000 * 10


@pytest.mark.parametrize("delay", [0, 1])
def test_many_looks_at_once_release_what_each_would(delay):
    rng, rows, looks = np.random.default_rng(0), np.arange(6000), np.arange(300)
    predicted, share = rng.random(len(rows)), rng.choice([0, 0.5, 0.9, 1], len(looks))[rows // 20]
    labelled = (rng.random(len(rows)) < share) & ((rows < 4000) | (predicted < 0.5))
    together, singly = LabelJoin(), LabelJoin()
    for join in (together, singly):
        for part in np.split(rows, 20):
            truth = np.where(labelled[part] & (not delay), 0.0, np.nan)
            join.add_records(keys(part), part // 20, predicted[part], None, truth)
            join.add_labels(keys(late := part[labelled[part] & bool(delay)]), np.zeros(len(late)))
    released, withheld = [], []
    for look in looks:
        outcomes = singly.release(look, 20 * look + 20)
        released += [(look, row) for row in outcomes.rows] if outcomes else []
        withheld += singly.withheld.tolist()
    outcomes = together.release(looks, 20 * looks + 20)
    assert list(zip(outcomes.looks, outcomes.rows, strict=True)) == released
    assert together.withheld.tolist() == withheld
    assert any(withheld)
    assert (outcomes.looks > outcomes.panes).any()
