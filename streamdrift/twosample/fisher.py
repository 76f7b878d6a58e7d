"""Fisher's exact test of two rates."""

from streamdrift.twosample.counting import hypergeometric
from streamdrift.twosample.evidence import Evidence, check_sizes


def rate_test(first_hits: int, first_rows: int, second_hits: int, second_rows: int) -> Evidence:
    """Whether two rates differ, in either direction. The statistic is the second rate less the first.

    Exact at any size, for independent rows.

    Examples
    --------
    >>> round(rate_test(0, 100, 6, 100).pvalue, 3)
    0.029
    """
    n, m = check_sizes(first_rows, second_rows)
    counts, chances = hypergeometric(first_hits + second_hits, n, m)
    observed = chances[counts == second_hits].sum()
    # The margin keeps equally likely tables together in spite of rounding in the log-gamma function.
    likelier = chances > observed * (1 + 1e-6)
    return Evidence(second_hits / m - first_hits / n, chances[~likelier].sum() / chances.sum(), (n, m))
