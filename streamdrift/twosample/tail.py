"""An exact test for a surplus of high scores, which KS is slow to see."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdrift.twosample.counting import hypergeometric
from streamdrift.twosample.evidence import Evidence, check_sizes

_SHARES = (0.3, 0.1, 0.03, 0.01, 0.002)


def tail_test(first: ArrayLike, second: ArrayLike) -> Evidence:
    """Whether the second sample holds too many of the highest scores, in any column.

    The pooled scores are cut at their top 30%, 10%, 3%, 1% and 0.2%. Each cut gets a one-sided Fisher test, and
    Bonferroni joins them. The statistic is the largest surplus in the share above a cut. Assumes independent rows
    without NaN; ties are allowed.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> tail_test(rng.normal(size=5000), np.append(rng.normal(size=95), [6] * 5)).pvalue < 1e-4
    True
    """
    a, b = np.asarray(first), np.asarray(second)
    n, m = check_sizes(len(a), len(b))
    pooled = np.concatenate([a.reshape(n, -1), b.reshape(m, -1)])
    if np.isnan(pooled).any():
        raise ValueError("The tail test cannot order NaN. Leave those rows out.")
    pvalues, surplus = [], 0.0
    for scores in pooled.T:
        ordered = np.sort(scores)
        tops = {_top_count(ordered, max(1, round(share * (n + m)))) for share in _SHARES}
        # A cut so high that it could never give evidence would only use up part of the level.
        for top in (top for top in tops if top and _upper_tail(min(top, m), top, n, m) < 0.01):
            hits = int((scores[n:] >= ordered[-top]).sum())
            pvalues.append(_upper_tail(hits, top, n, m))
            surplus = max(surplus, hits / m - (top - hits) / n)
    return Evidence(surplus, len(pvalues) * min(pvalues) if pvalues else 1.0, (n, m))


def _top_count(ordered: NDArray[Any], wanted: int) -> int:
    """The count nearest to `wanted` that splits no tie."""
    edges = (len(ordered) - int(ordered.searchsorted(ordered[-wanted], side)) for side in ("left", "right"))
    return min((edge for edge in edges if 0 < edge < len(ordered)), key=lambda edge: abs(edge - wanted), default=0)


@lru_cache(maxsize=4096)
def _upper_tail(hits: int, top: int, n: int, m: int) -> float:
    counts, chances = hypergeometric(top, n, m)
    return float(chances[counts >= hits].sum())
