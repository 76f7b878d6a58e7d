"""A classifier that tells current records from reference records, scored out of fold.

References
----------
Rabanser, Günnemann and Lipton (2019). Failing Loudly: An Empirical Study of Methods for Detecting Dataset Shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.features import Features

# Each sample is cut into this many runs of neighbours, dealt to the folds in turn. Neighbours then share a fold, and
# a change that fills only the end of the window still reaches every fold.
RUNS = 12
_FOLDS = 3
_ROUNDS = 24
_MOST_FEATURES = 40
_EXPLAINED = 100
_DONORS = 3


@dataclass(frozen=True)
class Scored:
    """`logits` are the log odds that a row is current, from a model that did not see it.

    `blame` has a row for each of the `explained` rows and a column for each of `columns`: how far the logit falls when
    that column is given the values of reference records.
    """

    logits: NDArray[np.float64]
    explained: NDArray[np.intp]
    columns: tuple[str | None, ...]
    blame: NDArray[np.float64]


def score_out_of_fold(
    features: Features, weights: NDArray[np.float64], references: int, rng: np.random.Generator, *, ordered: bool
) -> Scored:
    """The first `references` rows are the reference. Both sides should have the same total weight."""
    # Trees this small gain little from threads, and lose much when those compete with the stream for a core.
    with load_trees().limit(limits=1):
        rows = len(weights)
        current = np.arange(rows) >= references
        folds = np.concatenate([_folds(size, rng, ordered) for size in (references, rows - references)])
        logits = np.zeros(rows)
        models = []
        for fold in range(_FOLDS if features.columns else 0):
            train = folds != fold
            kept = _screen(features.bins[train], current[train], weights[train])
            model = _trees(int(np.count_nonzero(current & train)), int(rng.integers(2**31)))
            model.fit(features.bins[np.ix_(train, kept)], current[train], sample_weight=weights[train])
            logits[~train] = model.decision_function(features.bins[np.ix_(~train, kept)])
            models.append((model, kept))

        columns = tuple(dict.fromkeys(features.columns))
        explained = references + np.argsort(-logits[references:], kind="stable")[:_EXPLAINED]
        blame = np.zeros((len(explained), len(columns)))
        owners = np.array([columns.index(name) for name in features.columns], np.intp)
        for fold, (model, kept) in enumerate(models):
            here = folds[explained] == fold
            if here.any():
                donors = rng.integers(references, size=(_DONORS, np.count_nonzero(here)))
                bins = features.bins[:, kept]
                used, without = _without_each(model, bins[explained[here]], bins[donors], owners[kept])
                blame[np.ix_(here, used)] = logits[explained[here], None] - without
        return Scored(logits, explained, columns, blame)


@cache
def load_trees() -> Any:
    """Import scikit-learn, which takes seconds, and return the controller of its threads."""
    import sklearn.ensemble  # noqa: F401  A controller knows only the libraries that are loaded before it.
    from threadpoolctl import ThreadpoolController

    # OpenMP's limit is that of the calling thread alone.
    return ThreadpoolController().select(user_api="openmp")


def _folds(rows: int, rng: np.random.Generator, ordered: bool) -> NDArray[np.intp]:
    folds = (np.arange(rows) * RUNS // rows) % _FOLDS
    return folds if ordered else rng.permutation(folds)


def _trees(current_rows: int, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        max_iter=_ROUNDS,
        learning_rate=0.25,
        max_leaf_nodes=10,
        max_features=0.5,
        min_samples_leaf=int(np.clip(current_rows // 50, 4, 15)),
        l2_regularization=3.0,
        early_stopping=False,
        random_state=seed,
    )


def _screen(bins: NDArray[np.uint8], current: NDArray[np.bool_], weights: NDArray[np.float64]) -> NDArray[np.intp]:
    """The features whose best single split is best, so that a wide table costs little more than a narrow one."""
    if bins.shape[1] <= _MOST_FEATURES:
        return np.arange(bins.shape[1])
    signed = np.where(current, weights / weights[current].sum(), -weights / weights[~current].sum())
    gains = []
    for column in np.ascontiguousarray(bins.T):
        feature = column.astype(np.intp)
        below = np.cumsum(np.bincount(feature)) / len(feature)
        gains.append(np.max(np.cumsum(np.bincount(feature, signed)) ** 2 / (below * (1 - below) + 5 / len(feature))))
    return np.sort(np.argsort(gains, kind="stable")[-_MOST_FEATURES:])


def _without_each(
    model: Any, rows: NDArray[np.uint8], donors: NDArray[np.uint8], owners: NDArray[np.intp]
) -> tuple[Sequence[int], NDArray[np.float64]]:
    used = np.unique(owners)
    swapped = np.where((owners == used[:, None])[:, None, None, :], donors, rows)
    logits = model.decision_function(swapped.reshape(-1, rows.shape[1])).reshape(swapped.shape[:3])
    return used.tolist(), logits.mean(axis=1).T
