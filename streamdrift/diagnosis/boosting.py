"""The model inside the domain classifier: a few small trees, boosted."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels import compiled
from streamdrift.kernels.trees import grow_trees

Logits = Callable[[NDArray[np.uint8]], NDArray[np.float64]]


def boost(bins: NDArray[np.uint8], current: NDArray[np.bool_], weights: NDArray[np.float64], seed: int) -> Logits:
    """A function that gives the log odds that rows are `current`."""
    settings: dict[str, Any] = {
        "max_iter": 24,
        "learning_rate": 0.25,
        "max_leaf_nodes": 10,
        "max_features": 0.5,
        "min_samples_leaf": int(np.clip(np.count_nonzero(current) // 50, 4, 15)),
        "l2_regularization": 3.0,
        "random_state": seed,
    }
    if library := compiled():
        return grow_trees(library, bins, current, weights, **settings).decision_function
    from sklearn.ensemble import HistGradientBoostingClassifier

    # Trees this small gain little from threads, and lose much when those compete with the stream for a core.
    alone = _threads().wrap(limits=1)
    model = HistGradientBoostingClassifier(early_stopping=False, **settings)
    alone(model.fit)(bins, current, sample_weight=weights)
    logits: Logits = alone(model.decision_function)
    return logits


@cache
def _threads() -> Any:
    """It knows only the libraries that are loaded before it. OpenMP's limit is that of the calling thread alone."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")
