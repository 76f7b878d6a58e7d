"""The statistics of counts that the searches share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The recent past of a break is so many ticks.
RUNS = 24
TINY = 1e-12


def log_likelihood(hits: Any, among: Any, chance: Any = None) -> NDArray[np.float64]:
    """Binomial, by default at its maximum."""
    chance = np.minimum(np.maximum(hits / np.maximum(among, TINY) if chance is None else chance, TINY), 1 - TINY)
    return np.asarray(hits * np.log(chance) + (among - hits) * np.log(1 - chance))


def difference(hits: Any, among: Any, usual_hits: Any, usual_among: Any) -> NDArray[np.float64]:
    """The log likelihood ratio of a 2 by 2 table, which is half its G."""
    apart = log_likelihood(hits, among) + log_likelihood(usual_hits, usual_among)
    return np.asarray(np.maximum(apart - log_likelihood(hits + usual_hits, among + usual_among), 0))


def rise(hits: Any, among: Any, usual_hits: Any, usual_among: Any) -> NDArray[np.float64]:
    """The `difference`, or 0 if the first share is not the larger."""
    return np.where(hits * usual_among > usual_hits * among, difference(hits, among, usual_hits, usual_among), 0)


def by_run(codes: NDArray[Any], size: int) -> NDArray[np.float64]:
    """(runs, size): how often each code comes in equal stretches of records that are in stream order."""
    runs = min(RUNS, max(len(codes), 1))
    places = np.arange(len(codes)) * runs // max(len(codes), 1) * size + codes
    return np.bincount(places, minlength=runs * size).reshape(runs, size).astype(np.float64)


def dispersion(hits: NDArray[np.float64], among: NDArray[np.float64]) -> NDArray[np.float64]:
    """Pearson's chi-squared over its degrees of freedom (McCullagh and Nelder 1989), of `hits` (runs, shares)."""
    share = hits.sum(axis=0) / max(among.sum(), 1)
    squares = ((hits - among[:, None] * share) ** 2 / np.maximum(among, 1)[:, None]).sum(axis=0)
    return np.asarray(np.maximum(squares / np.maximum(share * (1 - share), TINY) / max(len(among) - 1, 1), 1))


def bartlett(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    """How many records are worth one in a test of whether two series are related: Bartlett's (1935) formula.

    It sums the products of their autocorrelations, here for as long as both are positive. The lines of an invoice
    share a country and a fate, and count as one.
    """
    centred = np.array([first, second], np.float64)
    centred -= centred.mean(axis=1, keepdims=True)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(first))) ** 2)[:, : len(first)]
    correlations = covariances[:, 1:] / np.maximum(covariances[:, :1], TINY)
    positive = np.logical_and.accumulate((correlations > 1e-9).all(axis=0))
    return float(1 + 2 * correlations.prod(axis=0)[positive].sum())
