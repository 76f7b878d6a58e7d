import numpy as np
import pytest
from scipy import stats

from streamdrift.twosample.ks import ks_test
from streamdrift.twosample.mean import mean_test
from streamdrift.twosample.tail import tail_test
from tests.support.trials import assert_level, assert_power


def test_a_single_cut_is_a_one_sided_fisher_test():
    first, second = [0] * 190 + [1] * 10, [0] * 40 + [1] * 10
    expected = stats.fisher_exact([[10, 40], [10, 190]], alternative="greater").pvalue
    assert tail_test(first, second).pvalue == pytest.approx(expected)
    assert tail_test(second, first).pvalue > 0.99
    assert tail_test([3] * 50, [3] * 50).pvalue == 1


@pytest.mark.parametrize(("n", "m"), [(500, 10), (60, 60)])
def test_tail_level_holds_with_ties(n, m):
    rng = np.random.default_rng(n)
    assert_level([tail_test(rng.poisson(9, (n, 2)), rng.poisson(9, (m, 2))).pvalue for _ in range(600)], 0.05)


def test_the_tail_sees_a_few_foreign_rows_that_ks_misses():
    rng = np.random.default_rng(1)
    pairs = [(rng.normal(size=2000), np.append(rng.normal(size=195), rng.normal(6, size=5))) for _ in range(60)]
    assert_power([tail_test(*pair).pvalue for pair in pairs], 0.01, 0.95)
    assert_level([ks_test(*pair).pvalue for pair in pairs], 0.05)


@pytest.mark.parametrize("hits", [6, 10, 30])
def test_the_mean_of_indicators_follows_the_hypergeometric_tail(hits):
    first, second = np.arange(3000) < 40, np.arange(100) < hits
    exact = 2 * stats.hypergeom.sf(hits - 1, 3100, 40 + hits, 100)
    assert exact <= mean_test(first, second).pvalue <= 2 * exact


def test_the_mean_of_skewed_values_is_near_the_permutation_pvalue_and_not_below_it():
    rng = np.random.default_rng(2)
    first, second = rng.beta(1, 4, 600), rng.beta(1.3, 4, 300)
    second -= 0.013
    sums = rng.permuted(np.tile(np.concatenate([first, second]), (10_000, 1)), axis=1)[:, :300].sum(axis=1)
    simulated = 2 * np.mean(sums >= second.sum())
    # Some 150 simulated sums lie beyond the observed one, which gives a relative error of 8%.
    assert 0.75 * simulated < mean_test(first, second).pvalue < 2 * simulated


def test_means_far_apart_or_equal_give_proper_pvalues():
    assert 0 < mean_test(np.zeros(300), np.ones(200)).pvalue < 1e-100
    assert mean_test(np.zeros(3), np.ones(2)).pvalue > 0.1
    assert mean_test([2, 2], [2, 2]).pvalue == mean_test([1, 3], [3, 1]).pvalue == 1
