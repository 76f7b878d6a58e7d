"""The Benjamini-Hochberg correction."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def benjamini_hochberg(pvalues: ArrayLike) -> NDArray[np.float64]:
    """Adjusted p-values that bound the expected share of false rejections among all rejections.

    Assumes that the tests are independent or positively dependent.

    Examples
    --------
    >>> benjamini_hochberg([0.01, 0.02, 0.5]).round(2).tolist()
    [0.03, 0.03, 0.5]
    """
    raw = np.asarray(pvalues, np.float64)
    falling = np.argsort(raw)[::-1]
    adjusted = np.empty_like(raw)
    adjusted[falling] = np.minimum.accumulate(raw[falling] * len(raw) / np.arange(len(raw), 0, -1))
    return adjusted
