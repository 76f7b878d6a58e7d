"""The Bonferroni correction."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def bonferroni(pvalues: ArrayLike, weights: ArrayLike | None = None) -> NDArray[np.float64]:
    """Adjusted p-values that bound the chance of any false rejection, under any dependence.

    Each test gets a part of the level in proportion to its weight, which must not depend on the outcome.

    Examples
    --------
    >>> bonferroni([0.01, 0.3, 0.5]).round(2).tolist()
    [0.03, 0.9, 1.0]
    """
    raw = np.asarray(pvalues, np.float64)
    parts = np.ones_like(raw) if weights is None else np.asarray(weights, np.float64)
    adjusted: NDArray[np.float64] = np.minimum(1.0, raw * parts.sum() / parts)
    return adjusted
