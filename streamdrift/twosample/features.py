"""MMD through random kernel features (Rahimi and Recht, 2007): a permutation test of two mean vectors."""

import numpy as np
from numpy.typing import ArrayLike

from streamdrift.twosample.evidence import Evidence, check_sizes

_SPLITS_AT_ONCE = 100
_ENOUGH_HITS = 20


def feature_test(first: ArrayLike, second: ArrayLike, *, permutations: int = 1000, seed: int = 0) -> Evidence:
    """Whether the means of two samples of features, (rows, features), lie further apart than in random splits.

    The statistic is their squared distance. Assumes independent, finite rows. Time grows in step with the rows, and
    permuting stops early once the p-value is plainly large (Besag and Clifford, 1991).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> feature_test(rng.normal(0, 1, (500, 8)), rng.normal(1, 1, (50, 8)), permutations=999).pvalue
    0.001
    """
    from scipy.sparse import csr_array

    a, b = np.asarray(first), np.asarray(second)
    n, m = check_sizes(len(a), len(b))
    pooled = np.concatenate([a, b] if m <= n else [b, a], dtype=np.float64)
    if not np.isfinite(pooled).all():
        raise ValueError("MMD needs finite values. Leave out the rows with NaN or infinity.")
    pooled -= pooled.mean(axis=0)
    few = min(n, m)
    observed = float(np.square(pooled[-few:].sum(axis=0)).sum())
    statistic = observed * ((n + m) / (n * m)) ** 2
    rng, features, hits = np.random.default_rng(seed), pooled.astype(np.float32), np.zeros(0, np.bool_)
    while (count := min(_SPLITS_AT_ONCE, permutations - len(hits))) > 0:
        rows = np.concatenate([rng.choice(n + m, few, replace=False, shuffle=False) for _ in range(count)])
        splits = csr_array((np.ones(len(rows), np.float32), rows, np.arange(count + 1) * few), (count, n + m))
        # Splits that tie with the observed one must count, though rounding may put them just below it.
        hits = np.concatenate([hits, np.square(splits @ features).sum(axis=1) >= observed * (1 - 1e-3) - 1e-9])
        if hits.sum() >= _ENOUGH_HITS:
            return Evidence(statistic, _ENOUGH_HITS / (int(np.flatnonzero(hits)[_ENOUGH_HITS - 1]) + 1), (n, m))
    return Evidence(statistic, (int(hits.sum()) + 1) / (permutations + 1), (n, m))
