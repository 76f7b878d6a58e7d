"""The exact binomial test, for a domain classifier's held-out predictions."""

from scipy.special import bdtrc

from streamdrift.twosample.evidence import Evidence


def binomial_test(successes: int, trials: int, *, two_sided: bool = False) -> Evidence:
    """Whether more than half of the trials succeed. The statistic is the share that did.

    Assumes independent trials, half of them from each sample, that played no part in training.

    Examples
    --------
    >>> round(binomial_test(9, 10).pvalue, 4)
    0.0107
    """
    if not 0 <= successes <= trials or trials < 1:
        raise ValueError(f"{successes} successes in {trials} trials cannot be tested.")
    extreme = max(successes, trials - successes) if two_sided else successes
    tail = bdtrc(extreme - 1, trials, 0.5) if extreme else 1.0
    return Evidence(successes / trials, 2 * tail if two_sided else tail, (trials,))
