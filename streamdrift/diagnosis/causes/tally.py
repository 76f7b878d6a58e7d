"""The distinct values among some numbers or names."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def tally(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp], NDArray[np.intp]]:
    """As `numpy.unique` gives them, with the place of each value among them and their counts.

    NumPy would sort every name by Python's comparisons, and here only the distinct ones are.
    """
    if values.dtype != object:
        return np.unique(values, return_inverse=True, return_counts=True)
    names = values.tolist()
    ranks = {name: rank for rank, name in enumerate(sorted({*names}))}
    places = np.fromiter(map(ranks.__getitem__, names), np.intp, len(names))
    return np.array([*ranks], object), places, np.bincount(places)
