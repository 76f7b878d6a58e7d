"""Bounds for counts of rejections, derived from the number of trials."""

import numpy as np
from scipy import stats

# A correct test fails one such check in ten thousand seeds.
RISK = 1e-4


def assert_level(pvalues, alpha):
    """No more rejections than a test of level `alpha` gives by chance."""
    rejections = int(np.sum(np.asarray(pvalues) <= alpha))
    most = stats.binom.isf(RISK, len(pvalues), alpha)
    assert rejections <= most, f"{rejections} of {len(pvalues)} trials rejected at {alpha}; chance allows {most:.0f}"


def assert_power(pvalues, alpha, power):
    """No fewer rejections than a test with this `power` gives by chance."""
    rejections = int(np.sum(np.asarray(pvalues) <= alpha))
    least = stats.binom.ppf(RISK, len(pvalues), power)
    assert 0 < least <= rejections, f"{rejections} of {len(pvalues)} trials rejected at {alpha}; expected {least:.0f}"
