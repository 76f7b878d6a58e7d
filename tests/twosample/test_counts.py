from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from streamdrift.twosample.binomial import binomial_test
from streamdrift.twosample.bonferroni import bonferroni
from streamdrift.twosample.chi2 import chi2_test
from streamdrift.twosample.fisher import rate_test
from streamdrift.twosample.unseen import unseen_test
from tests.support.trials import assert_level, assert_power


def zipf_counts(rng, rows, levels=300):
    return np.bincount(rng.zipf(1.3, rows) % levels, minlength=levels)


def every_split(first, second):
    """The second sample's counts under each way of splitting the pooled rows."""
    rows = np.repeat(np.arange(len(first)), np.add(first, second))
    return np.array([np.bincount(some, minlength=len(first)) for some in combinations(rows, sum(second))])


@pytest.mark.parametrize(
    "counts",
    [(0, 5, 0, 5), (0, 5, 5, 5), (3, 10, 7, 10), (1, 2000, 4, 30), (100, 2000, 400, 2000), (5000, 10**6, 5400, 10**6)],
)
def test_rates_agree_with_scipys_fisher_test(counts):
    a, n, b, m = counts
    assert rate_test(*counts).pvalue == pytest.approx(stats.fisher_exact([[a, n - a], [b, m - b]]).pvalue, rel=1e-5)
    assert rate_test(*counts).statistic == pytest.approx(b / m - a / n)


@pytest.mark.parametrize("successes", [0, 1, 20, 25, 33, 50])
def test_binomial_agrees_with_scipy(successes):
    greater = stats.binomtest(successes, 50, alternative="greater").pvalue
    assert binomial_test(successes, 50).pvalue == pytest.approx(greater)
    assert binomial_test(successes, 50, two_sided=True).pvalue == pytest.approx(stats.binomtest(successes, 50).pvalue)


def test_bonferroni_agrees_with_its_definition():
    assert bonferroni([0.01, 0.01, 0.9], weights=[2, 1, 1]) == pytest.approx([0.02, 0.04, 1])
    assert len(bonferroni([])) == 0


def test_a_full_table_gets_the_larger_of_scipys_two_pvalues_and_empty_levels_are_dropped():
    table = [[120, 60, 30, 45], [100, 75, 52, 20]]
    pearson, ratio = (stats.chi2_contingency(table, lambda_=power) for power in (1, 0))
    found = chi2_test([*table[0], 0], [*table[1], 0])
    assert found.statistic == pytest.approx(pearson.statistic)
    assert found.pvalue == pytest.approx(max(pearson.pvalue, ratio.pvalue))


def test_a_sparse_table_agrees_with_enumeration():
    first, second = [6, 2, 1, 0], [0, 1, 2, 3]
    totals = np.add(first, second)
    statistics = (every_split(first, second) ** 2 / totals).sum(axis=1)
    exact = np.mean(statistics >= (np.square(second) / totals).sum() - 1e-9)
    # A simulation that stops at 40 hits has a relative error of one over the root of 40.
    mean = np.mean([chi2_test(first, second, seed=seed).pvalue for seed in range(30)])
    assert mean == pytest.approx(exact, rel=4 / np.sqrt(40 * 30))


def test_unseen_agrees_with_enumeration():
    first, second = [7, 1, 1, 0, 0], [1, 0, 1, 3, 1]
    splits = every_split(first, second)
    exact = np.mean((splits * (splits == np.add(first, second))).sum(axis=1) >= 4)
    found = [unseen_test(first, second, seed=seed) for seed in range(30)]
    assert found[0].statistic == pytest.approx(4 / 6)
    assert np.mean([one.pvalue for one in found]) == pytest.approx(exact, rel=4 / np.sqrt(40 * 30))


@pytest.mark.parametrize("test", [chi2_test, unseen_test])
@pytest.mark.parametrize(("n", "m", "levels"), [(2000, 2000, 300), (2000, 100, 300), (20, 500, 300), (10, 10, 10)])
def test_level_holds_on_long_tailed_levels(test, n, m, levels):
    rng = np.random.default_rng(n + m)
    pvalues = [test(zipf_counts(rng, n, levels), zipf_counts(rng, m, levels), seed=k).pvalue for k in range(100)]
    assert_level(pvalues, 0.05)
    assert_level(pvalues, 0.3)


@pytest.mark.parametrize("test", [chi2_test, unseen_test])
def test_level_holds_when_most_levels_occur_once_or_twice(test):
    rng = np.random.default_rng(5)
    counts = rng.multinomial([6000, 2000], np.full(5000, 1 / 5000), (60, 2))
    assert_level([test(*pair).pvalue for pair in counts], 0.1)


def test_one_rare_row_in_a_small_sample_is_weak_evidence():
    first, second = [5000, 5000, 0], [10, 9, 1]
    assert stats.chi2_contingency([first, second]).pvalue < 1e-100
    assert chi2_test(first, second).pvalue > 20 / 10_020 / 2


@pytest.mark.parametrize("test", [chi2_test, unseen_test])
def test_a_new_level_is_found_beside_a_long_tail(test):
    rng = np.random.default_rng(6)
    pvalues = [test([*zipf_counts(rng, 2000), 0], [*zipf_counts(rng, 1800), 200]).pvalue for _ in range(30)]
    assert_power(pvalues, 1e-8, 0.99)


def test_ten_rows_of_one_class_are_enough():
    assert chi2_test([1] * 10, [10] + [0] * 9).pvalue < 0.01
