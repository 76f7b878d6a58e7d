"""Pearson's chi-squared test of homogeneity, valid with empty and rare cells."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtrc, rel_entr

from streamdrift.twosample.counting import monte_carlo_pvalue
from streamdrift.twosample.evidence import Evidence, check_sizes
from streamdrift.twosample.fisher import rate_test
from streamdrift.twosample.method import Method

_LEAST_EXPECTED = 5
_MOST_SIMULATED_LEVELS = 200
_LEVELS_TRIED_ALONE = 3


def chi2_test(first: ArrayLike, second: ArrayLike, *, seed: int = 0) -> Evidence:
    """Whether two rows of counts, one count for each level, come from one distribution.

    Assumes independent rows. Levels that neither sample has are dropped. Two levels get Fisher's exact test. If every
    expected count is at least 5, the p-value comes from the chi-squared law, and otherwise from simulated tables with
    the same margins.

    Examples
    --------
    >>> chi2_test([50, 30, 20, 0], [20, 30, 50, 0]).pvalue < 1e-5
    True
    """
    table = np.array([first, second], np.int64)
    table = table[:, table.any(axis=0)]
    n, m = check_sizes(*table.sum(axis=1))
    totals = table.sum(axis=0)
    statistic = float(_pearson(table[1:], totals, m)[0])
    least_total = _LEAST_EXPECTED * (n + m) / min(n, m)
    if len(totals) <= 2 or totals.min() >= least_total:
        return Evidence(statistic, _dense_pvalue(table), (n, m))

    # Pooling can hide a rare level that became common, so the likeliest such levels are also tested alone.
    suspects = np.argsort(-((table[1] - totals * m / (n + m)) ** 2) / totals)[:_LEVELS_TRIED_ALONE]
    alone = len(totals) * min(rate_test(table[0, level], n, table[1, level], m).pvalue for level in suspects)
    bound = 2 * min(alone, _dense_pvalue(_pooled(table, least_total)))
    if len(totals) > _MOST_SIMULATED_LEVELS:
        common = totals >= least_total
        if common.sum() > _MOST_SIMULATED_LEVELS:
            return Evidence(statistic, bound, (n, m))
        table = _pooled(table, np.sort(totals)[-_MOST_SIMULATED_LEVELS] + 1)
        totals = table.sum(axis=0)
    pvalue = monte_carlo_pvalue(lambda splits: _pearson(splits, totals, m), totals, table[1], bound, seed)
    return Evidence(statistic, pvalue, (n, m))


def _pearson(seconds: NDArray[np.int64], totals: NDArray[np.int64], m: int) -> NDArray[np.float64]:
    share = m / totals.sum()
    statistics: NDArray[np.float64] = ((seconds - totals * share) ** 2 / totals).sum(axis=1) / (share * (1 - share))
    return statistics


def _pooled(table: NDArray[np.int64], least_total: float) -> NDArray[np.int64]:
    """Rare levels joined into one. The choice looks at the totals alone, which say nothing about a difference."""
    totals = table.sum(axis=0)
    rare = totals < least_total
    if not rare.any():
        return table
    if totals[rare].sum() < least_total and not rare.all():
        rare |= totals == totals[~rare].min()
    return np.column_stack([table[:, ~rare], table[:, rare].sum(axis=1)])


def _dense_pvalue(table: NDArray[np.int64]) -> float:
    (n, m), totals = table.sum(axis=1), table.sum(axis=0)
    if len(totals) <= 2:
        return rate_test(table[0, 0], n, table[1, 0], m).pvalue
    # Far in the tail Pearson's statistic overstates a surplus in a small cell, and the likelihood ratio a deficit.
    likelihood_ratio = max(0.0, 2 * rel_entr(table, np.outer([n, m], totals / (n + m))).sum())
    return float(chdtrc(len(totals) - 1, min(_pearson(table[1:], totals, m)[0], likelihood_ratio)))


METHOD = Method("Chi-squared", chi2_test, ("counts",), on_streams=True)
