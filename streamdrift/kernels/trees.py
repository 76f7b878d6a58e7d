"""Boosted trees on features of one byte."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed

# scikit-learn's `min_hessian_to_split`, which its estimator does not let one choose.
_LEAST_CURVATURE = 1e-3


@dataclass(frozen=True)
class Trees:
    """`nodes` and `values` have a row for each tree, as trees.c lays them out."""

    library: Library
    features: int
    baseline: float
    nodes: NDArray[np.int32]
    values: NDArray[np.float64]

    def decision_function(self, bins: NDArray[np.uint8]) -> NDArray[np.float64]:
        """The log odds of each row."""
        shape, logits = (len(bins), self.features), np.full(len(bins), self.baseline)
        arrays = self.nodes, self.values
        self.library.call("add_leaves", packed(bins, np.uint8, *shape), *shape, *arrays, *self.values.shape, logits)
        return logits


def grow_trees(
    library: Library,
    bins: NDArray[np.uint8],
    labels: NDArray[np.bool_],
    weights: NDArray[np.float64],
    *,
    max_iter: int,
    learning_rate: float,
    max_leaf_nodes: int,
    max_features: float,
    min_samples_leaf: int,
    l2_regularization: float,
    random_state: int,
) -> Trees:
    """What scikit-learn's `HistGradientBoostingClassifier` fits with these arguments, and no early stopping."""
    (rows, features), room = bins.shape, 2 * max_leaf_nodes - 1
    # It chooses features with the second of two seeds.
    seed = np.random.RandomState(random_state).randint(2**32 - 1, size=2, dtype=np.uint64)[1]
    chosen = np.arange(features) < np.ceil(max_features * features)
    drawn = np.random.default_rng(seed).permuted(np.tile(chosen, (max_iter * room, 1)), axis=1)
    share = np.average(labels, weights=weights)
    baseline = float(np.log(share / (1 - share)))
    nodes, values = np.zeros((max_iter, room, 3), np.int32), np.zeros((max_iter, room))
    library.call(
        "grow_trees",
        packed(bins, np.uint8, rows, features),
        rows,
        features,
        packed(bins.max(axis=0), np.uint8, features),
        packed(labels, np.bool_, rows),
        packed(weights, np.float64, rows),
        packed(drawn, np.bool_, max_iter * room, features),
        max_iter,
        max_leaf_nodes,
        min_samples_leaf,
        np.array([baseline, learning_rate, l2_regularization, _LEAST_CURVATURE]),
        nodes,
        values,
    )
    feature, threshold, left = np.moveaxis(nodes, -1, 0)
    for each in np.unique(feature[left > 0]):
        # A value that no row had here goes with the nearer of those that some had.
        had, splits = np.flatnonzero(np.bincount(bins[:, each])), (feature == each) & (left > 0)
        threshold[splits] = (threshold[splits] + had[np.searchsorted(had, threshold[splits], "right")]) // 2
    return Trees(library, features, baseline, nodes, values)
