"""How nature repeats values: the Dirichlet-multinomial law (Mosimann 1962).

An invoice brings one country fifty times, and a dry week has no rain. So the shares of a stretch of records are drawn
around the usual ones, the more loosely the more the usual records come in runs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp

# No stream keeps its shares better than a sample of so many records would, whatever its usual records show.
_STEADIEST = 100
# Multiples of the measured concentration, and their priors: a wilder day than any seen, and on to no runs at all.
_MULTIPLES = np.array([0.1, 0.3, 1, 10, 1000])
_PRIORS = np.log([0.02, 0.13, 0.45, 0.2, 0.2])


class Urn:
    """From the `usual` values in order of time, for stretches of so many `records`."""

    def __init__(self, usual: NDArray[Any], records: int) -> None:
        _, codes, counts = np.unique(usual, return_inverse=True, return_counts=True)
        # Two records of a stretch lie a third of it apart on average.
        lag = max(min(records, len(usual) // 2) // 3, 1)
        near = np.count_nonzero(codes[lag:] == codes[:-lag]) / max(len(usual) - lag, 1)
        anywhere = (counts * (counts - 1)).sum() / max(len(usual) * (len(usual) - 1), 1)
        # The intraclass correlation, by moments, is 1 / (1 + concentration).
        correlation = np.clip((near - anywhere) / max(1 - anywhere, 1 / len(usual)), 1 / _STEADIEST, 0.5)
        self._concentrations = (1 / correlation - 1) * _MULTIPLES

    def cost(self, chances: NDArray[np.float64], counts: NDArray[Any], priors: NDArray[np.float64]) -> float:
        """Of values that came `counts` times, under laws with these `chances` (laws, values) and log `priors`."""
        weights, tied = self._concentrations[:, None, None] * chances[:, counts > 1], counts[counts > 1]
        firsts = np.log(self._concentrations)[:, None] * len(counts) + np.log(chances).sum(axis=1)
        repeats = (gammaln(weights + tied) - gammaln(weights + 1)).sum(axis=2)
        whole = gammaln(self._concentrations + counts.sum()) - gammaln(self._concentrations)
        return -float(logsumexp(firsts + repeats + (_PRIORS - whole)[:, None] + priors))
