"""A classifier that tells current records from reference records, scored out of fold.

References
----------
Rabanser, Günnemann and Lipton (2019). Failing Loudly: An Empirical Study of Methods for Detecting Dataset Shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.boosting import Logits, boost
from streamdrift.diagnosis.features import Features

# Each sample is cut into this many runs of neighbours, dealt to the folds in turn. Neighbours then share a fold, and
# a change that fills only the end of the window still reaches every fold.
RUNS = 12
_FOLDS = 3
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
    rows = len(weights)
    current = np.arange(rows) >= references
    folds = np.concatenate([_folds(size, rng, ordered) for size in (references, rows - references)])
    logits = np.zeros(rows)
    models = []
    for fold in range(_FOLDS if features.columns else 0):
        train = folds != fold
        kept = _screen(features.bins[train], current[train], weights[train])
        model = boost(features.bins[train][:, kept], current[train], weights[train], int(rng.integers(2**31)))
        logits[~train] = model(features.bins[~train][:, kept])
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


def _folds(rows: int, rng: np.random.Generator, ordered: bool) -> NDArray[np.intp]:
    folds = (np.arange(rows) * RUNS // rows) % _FOLDS
    return folds if ordered else rng.permutation(folds)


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
    model: Logits, rows: NDArray[np.uint8], donors: NDArray[np.uint8], owners: NDArray[np.intp]
) -> tuple[Sequence[int], NDArray[np.float64]]:
    used = np.unique(owners)
    swapped = np.where((owners == used[:, None])[:, None, None, :], donors, rows)
    logits = model(swapped.reshape(-1, rows.shape[1])).reshape(swapped.shape[:3])
    return used.tolist(), logits.mean(axis=1).T
