import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from streamdrift.twosample.features import feature_test
from streamdrift.twosample.mmd import mmd_test
from tests.support.trials import assert_level, assert_power


def obvious(first, second, bandwidth):
    def mean_kernel(distances):
        return np.exp(-((distances / bandwidth) ** 2)).mean()

    return mean_kernel(pdist(first)) + mean_kernel(pdist(second)) - 2 * mean_kernel(cdist(first, second))


@pytest.mark.parametrize("sizes", [(2, 2), (40, 7), (7, 40), (2300, 600)])
def test_the_statistic_is_the_unbiased_estimate(sizes):
    rng = np.random.default_rng(0)
    first, second = rng.normal(1e6, 1, (sizes[0], 4)), rng.normal(1e6 + 0.3, 1, (sizes[1], 4))
    found = mmd_test(first, second, bandwidth=2.5, permutations=5)
    assert found.statistic == pytest.approx(obvious(first, second, 2.5), abs=1e-6)


def test_the_default_bandwidth_is_the_pooled_median():
    first, second = np.random.default_rng(1).normal(size=(2, 31, 3))
    median = np.median(pdist(np.concatenate([first, second])))
    assert mmd_test(first, second).statistic == pytest.approx(obvious(first, second, median), abs=1e-6)


@pytest.mark.parametrize("second", [[0.9, 1.4, 2.0, 0.2], [1.0, 1.0, 1.0, 0.0]])
def test_the_pvalue_agrees_with_enumeration_also_with_ties(second):
    pooled = np.array([0.0, 0.0, 1.0, -0.5, 0.0, 0.0, *second])[:, None]
    every = np.array([obvious(np.delete(pooled, s, 0), pooled[list(s)], 1) for s in combinations(range(10), 4)])
    exact = np.mean(every >= obvious(pooled[:6], pooled[6:], 1) - 1e-12)
    found = mmd_test(pooled[:6], pooled[6:], bandwidth=1, permutations=10_000).pvalue
    assert found == pytest.approx(exact, abs=4 * np.sqrt(exact / 10_000))


def test_level_and_power():
    rng = np.random.default_rng(2)

    def trial(scale, seed):
        return mmd_test(rng.normal(size=(60, 4)), rng.normal(0, scale, (30, 4)), permutations=39, seed=seed).pvalue

    null = [trial(1, seed) for seed in range(400)]
    assert_level(null, 0.05)
    assert_power(null, 0.5, 0.5)
    assert_power([trial(2.5, seed) for seed in range(50)], 0.05, 0.95)


def test_the_pvalue_is_never_zero_and_constant_or_mostly_zero_data_works():
    assert mmd_test(np.zeros(50), np.ones(50), permutations=99).pvalue == 0.01
    assert mmd_test(np.ones(50), np.ones(30)).pvalue == 1
    assert mmd_test(np.zeros(200), np.arange(200) < 30, permutations=99).pvalue == 0.01


def test_one_vast_value_does_not_hide_a_shift():
    first, second = np.random.default_rng(3).normal(size=(2, 100, 2))
    first[0] = 1e30
    assert mmd_test(first, second + 1, permutations=99).pvalue == 0.01


def test_memory_is_far_below_that_of_the_kernel_matrix():
    first, second = np.random.default_rng(4).normal(size=(2, 4000, 8))
    tracemalloc.start()
    mmd_test(first, second, permutations=20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 * 4 / 5


@pytest.mark.parametrize(("first", "message"), [([1.0], "needs 2"), ([1, np.nan], "finite"), ([1, np.inf], "finite")])
def test_unusable_samples_are_refused(first, message):
    with pytest.raises(ValueError, match=message):
        mmd_test(first, [1, 2, 3])


@pytest.mark.torch
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_torch_device_gives_the_same_answer(device):
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    first, second = np.random.default_rng(5).normal(size=(2, 700, 5))
    expected, found = (
        mmd_test(first, second, permutations=200),
        mmd_test(first, second, permutations=200, device=device),
    )
    assert found.statistic == pytest.approx(expected.statistic, abs=1e-7)
    assert found.pvalue == pytest.approx(expected.pvalue, abs=0.006)


def test_the_feature_test_agrees_with_enumeration_whichever_sample_is_smaller():
    pooled = np.random.default_rng(6).normal(size=(10, 3))
    pooled[6:] += 0.7

    def distance(rows):
        return np.square(pooled[list(rows)].mean(axis=0) - np.delete(pooled, rows, 0).mean(axis=0)).sum()

    exact = np.mean([distance(rows) >= distance(range(6, 10)) - 1e-12 for rows in combinations(range(10), 4)])
    for pair in ((pooled[:6], pooled[6:]), (pooled[6:], pooled[:6])):
        found = [feature_test(*pair, seed=seed) for seed in range(30)]
        assert found[0].statistic == pytest.approx(distance(range(6, 10)))
        # A simulation that stops at 20 hits has a relative error of one over the root of 20.
        assert np.mean([each.pvalue for each in found]) == pytest.approx(exact, rel=4 / np.sqrt(20 * 30))
    assert feature_test(np.ones((9, 2)), np.ones((4, 2))).pvalue == 1
