"""How nature repeats values: the Dirichlet-multinomial law (Mosimann 1962).

An invoice brings one country fifty times, and a dry week has no rain. So the shares of a stretch of records are drawn
around the usual ones, the more loosely the more the usual records come in runs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from streamdrift.diagnosis.causes.tally import tally

# No stream keeps its shares better than a sample of so many records would, whatever its usual records show.
_STEADIEST = 100
# Multiples of the measured concentration, and their priors: a wilder day than any seen, and on to no runs at all.
_MULTIPLES = np.array([0.1, 0.3, 1, 10, 1000])
_PRIORS = np.log([0.02, 0.13, 0.45, 0.2, 0.2])


class Urn:
    """From the `usual` values in order of time, for stretches of so many `records`."""

    def __init__(self, usual: NDArray[Any], records: int) -> None:
        _, codes, counts = tally(usual)
        # Two records of a stretch lie a third of it apart on average.
        lag = max(min(records, len(usual) // 2) // 3, 1)
        near = np.count_nonzero(codes[lag:] == codes[:-lag]) / max(len(usual) - lag, 1)
        anywhere = (counts * (counts - 1)).sum() / max(len(usual) * (len(usual) - 1), 1)
        # The intraclass correlation, by moments, is 1 / (1 + concentration).
        correlation = min(max((near - anywhere) / max(1 - anywhere, 1 / len(usual)), 1 / _STEADIEST), 0.5)
        self.concentrations: NDArray[np.float64] = (1 / correlation - 1) * _MULTIPLES

    def likelihoods(self, chances: NDArray[np.float64], counts: NDArray[Any]) -> NDArray[np.float64]:
        """(concentrations, laws): of values that came `counts` times, under laws with these `chances` (laws, values).

        They are logarithms, and lack the terms that all laws share.
        """
        weights, tied = self.concentrations[:, None, None] * chances[:, counts > 1], counts[counts > 1]
        return np.asarray(np.log(chances).sum(axis=1) + (gammaln(weights + tied) - gammaln(weights + 1)).sum(axis=2))

    def cost(self, likelihoods: NDArray[np.float64], counts: NDArray[Any]) -> float:
        """Of those values under any of the laws, whose priors are in the `likelihoods`."""
        whole = gammaln(self.concentrations + counts.sum()) - gammaln(self.concentrations)
        terms = likelihoods + (np.log(self.concentrations) * len(counts) + _PRIORS - whole)[:, None]
        return -float(np.log(np.exp(terms - (most := terms.max())).sum()) + most)
