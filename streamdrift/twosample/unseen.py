"""A permutation test for levels that only the second sample has."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdrift.twosample.counting import log_choose, monte_carlo_pvalue
from streamdrift.twosample.evidence import Evidence, check_sizes

_MOST_SIMULATED_LEVELS = 300
_TILTS = np.geomspace(1e-4, 50, 200)


def unseen_test(first: ArrayLike, second: ArrayLike, *, seed: int = 0) -> Evidence:
    """Whether the second sample has too many rows at levels that the first lacks. The statistic is their share.

    The first sample has no such rows by definition, so comparing two rates would flag every column with a long tail.
    The null here is a random split of the pooled rows, in which rare levels land on one side by chance. Assumes
    independent rows.

    Examples
    --------
    >>> unseen_test([90, 8, 1, 1, 0, 0], [89, 9, 0, 0, 1, 1]).pvalue > 0.05
    True
    >>> unseen_test([90, 10, 0], [70, 10, 20]).pvalue < 1e-5
    True
    """
    before, after = np.asarray(first, np.int64), np.asarray(second, np.int64)
    n, m = check_sizes(before.sum(), after.sum())
    unseen = int(after[before == 0].sum())
    if not unseen:
        return Evidence(0.0, 1.0, (n, m))
    totals = before + after
    bound = _chernoff_bound(totals[(totals > 0) & (totals <= m)], unseen, n, m)
    several = totals > 1
    if several.sum() > _MOST_SIMULATED_LEVELS:
        return Evidence(unseen / m, bound, (n, m))

    # Levels with a single row are unseen whenever they fall in the second sample, so one cell serves for all.
    cells = np.append(totals[several], totals[~several].sum())

    def unseen_rows(splits: NDArray[np.int64]) -> NDArray[np.float64]:
        whole = splits == cells
        whole[:, -1] = True
        rows: NDArray[np.float64] = (splits * whole).sum(axis=1, dtype=np.float64)
        return rows

    observed = np.append(after[several], after[~several].sum())
    return Evidence(unseen / m, monte_carlo_pvalue(unseen_rows, cells, observed, bound, seed), (n, m))


def _chernoff_bound(totals: NDArray[np.int64], unseen: int, n: int, m: int) -> float:
    """Whether levels fall wholly in the second sample is negatively associated, so they count as independent."""
    sizes, levels = np.unique(totals, return_counts=True)
    log_inside = log_choose(m, sizes) - log_choose(n + m, sizes)
    log_moments = np.logaddexp(np.log1p(-np.exp(log_inside)), log_inside + _TILTS[:, None] * sizes) @ levels
    return float(np.exp(min(0.0, (log_moments - _TILTS * unseen).min())))
