"""The shares of the true classes in a window without labels, if only those shares changed (label shift).

References
----------
Saerens, Latinne and Decaestecker (2002) for EM; Alexandari, Kundaje and Shrikumar (2020) for calibrating it first.
"""

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.quality.metrics import Floats

_TEMPERATURES = np.geomspace(0.25, 8, 16)


def fit_scaling(probabilities: Floats, truth: NDArray[np.intp]) -> tuple[float, Floats]:
    """A temperature, and a weight for each class, that make the probabilities calibrated."""
    shares = (np.bincount(truth, minlength=probabilities.shape[1]) + 0.5) / (len(truth) + probabilities.shape[1] / 2)
    fits = []
    for temperature in _TEMPERATURES:
        sharpened, weights = scaled(probabilities, temperature, np.ones(len(shares))), np.ones(len(shares))
        for _ in range(30):
            weights = shares / (sharpened.T @ (1 / (sharpened @ weights)) / len(truth))
        likelihood = np.log(sharpened[np.arange(len(truth)), truth] * weights[truth] / (sharpened @ weights)).sum()
        fits.append((likelihood, float(temperature), weights))
    return max(fits, key=lambda fit: fit[0])[1:]


def scaled(probabilities: Floats, temperature: float, weights: Floats) -> Floats:
    raised = np.maximum(probabilities, 1e-9) ** (1 / temperature) * weights
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))


def estimate_shares(posteriors: Floats, prior: Floats) -> Floats:
    """The class shares that make the records likeliest. `posteriors` must be calibrated where the shares are `prior`.

    Examples
    --------
    >>> posteriors = np.array([[0.9, 0.1]] * 26 + [[0.1, 0.9]] * 74)
    >>> estimate_shares(posteriors, np.array([0.5, 0.5])).round(2).tolist()
    [0.2, 0.8]
    """
    ratios, shares = posteriors / np.maximum(prior, 1e-12), prior
    for _ in range(500):
        previous, shares = shares, shares * (ratios.T @ (1 / np.maximum(ratios @ shares, 1e-300))) / len(ratios)
        if np.abs(shares - previous).max() < 1e-6:
            break
    return shares
