from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from streamdrift.twosample.ks import ks_distances, ks_pvalue, ks_test
from tests.support.trials import assert_level, assert_power


@pytest.mark.parametrize("sizes", [(1, 1), (1, 7), (5, 4), (30, 30), (17, 200), (3000, 10), (999, 1500), (4000, 4000)])
@pytest.mark.parametrize("shift", [0, 0.2, 1])
def test_small_or_equal_samples_get_scipys_exact_pvalue(sizes, shift):
    rng = np.random.default_rng(sum(sizes))
    first, second = rng.normal(size=sizes[0]), rng.normal(shift, size=sizes[1])
    expected = stats.ks_2samp(first, second, method="exact")
    found = ks_test(first, second)
    assert found.statistic == pytest.approx(expected.statistic)
    assert found.pvalue == pytest.approx(expected.pvalue, rel=1e-7, abs=1e-300)
    assert found.sizes == sizes


@pytest.mark.parametrize("shift", [0, 0.1, 0.2])
def test_large_unequal_samples_err_a_little_on_the_safe_side(shift):
    rng = np.random.default_rng(1)
    first, second = rng.normal(size=1201), rng.normal(shift, size=2900)
    exact = stats.ks_2samp(first, second, method="exact").pvalue
    assert exact <= ks_test(first, second).pvalue <= 1.2 * exact


def test_every_pvalue_of_a_tiny_design_matches_enumeration():
    places = np.arange(11)
    distances = np.array([ks_distances(list(some), np.delete(places, some))[0] for some in combinations(places, 4)])
    for distance in np.unique(distances):
        assert ks_pvalue(distance, 4, 7) == pytest.approx(np.mean(distances >= distance))


def test_distances_agree_with_scipy_in_every_dimension_with_ties_and_infinities():
    rng = np.random.default_rng(2)
    first, second = rng.poisson(2, (3000, 400)).astype(np.float32), rng.poisson(2.2, (70, 400)).astype(np.float64)
    first[:50, 0], second[:9, 0], second[:9, 1] = np.inf, np.inf, -np.inf
    before = first.copy()
    assert ks_distances(first, second) == pytest.approx(stats.ks_2samp(first, second, method="asymp").statistic)
    assert (first == before).all()


def test_constant_dimensions_cost_no_power():
    rng = np.random.default_rng(3)
    first, second = rng.normal(size=(50, 2)), rng.normal(1, size=(60, 2))
    expected = 2 * stats.ks_2samp(first, second).pvalue.min()
    assert ks_test(*(np.pad(x, ((0, 0), (0, 30))) for x in (first, second))).pvalue == pytest.approx(expected)


def test_level_holds_with_ties_and_a_shift_in_one_dimension_is_found():
    rng = np.random.default_rng(4)
    assert_level([ks_test(*rng.normal(size=(2, 80, 5)).round(1)).pvalue for _ in range(1000)], 0.05)
    shifted = [ks_test(rng.normal(size=(80, 5)), rng.normal([0, 0, 0, 0, 1], size=(80, 5))).pvalue for _ in range(100)]
    assert_power(shifted, 0.05, 0.95)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [([], [1], "0 and 1 values"), ([1, np.nan], [1], "NaN"), ([[1, 2]], [[1, 2, 3]], "shapes")],
)
def test_unusable_samples_are_refused(first, second, message):
    with pytest.raises(ValueError, match=message):
        ks_test(first, second)


def test_overwhelming_evidence_is_not_a_pvalue_of_zero():
    assert 0 < ks_test(np.zeros(5000), np.ones(4000)).pvalue < 1e-300
