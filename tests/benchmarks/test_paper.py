import pytest

from benchmarks.paper import plan, rates


def test_a_stopped_run_resumes_with_every_whole_trial(tmp_path):
    plan.record(tmp_path, "digit", (0,), {"original": 0.5})
    with (tmp_path / "trials.jsonl").open("a") as file:
        file.write('\n{"kind": "digit", "arguments": [1], "res')
    plan.record(tmp_path, "digit", (2,), {"original": 0.25})
    assert plan.finished(tmp_path)["digit"] == {(0,): {"original": 0.5}, (2,): {"original": 0.25}}


def test_means_leave_out_the_largest_size_and_the_unshifted_trials(tmp_path):
    plan.record(tmp_path, "shift", ("mnist", 0, "ko", 1.0), {"ks/pca": [1, 1, 1, 1, 1, 1, 0.05, 0.01]})
    plan.record(tmp_path, "shift", ("mnist", 1, "ko", 1.0), {"ks/pca": [1, 1, 1, 1, 1, 0.01, 0.01, 0.01]})
    plan.record(tmp_path, "null", ("mnist", 0), {"ks/pca": [0.01] * 7})
    pvalues = rates.trials(plan.finished(tmp_path), "ks/pca")
    assert rates.by_size(pvalues).tolist() == [0, 0, 0, 0, 0, 0.5, 1, 1]
    assert rates.mean(pvalues) == pytest.approx(1.5 / 7)
