"""The binomial test of a domain classifier, for records that resemble their neighbours.

Dependence spoils the plain test twice. A window holds fewer independent trials than records. And any stretch of a
stream has a mood that a classifier can learn, so that chance is better than one half. Both are measured on the
reference, cut into stretches as long as the window.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.domain_classifier import RUNS
from streamdrift.schema.frame import Frame

# Folds train on one another, which up to doubles the variance of their pooled accuracy.
_FOLD_OVERLAP = 2.0
_FEWEST_STRETCHES = 4
# The share of rows called current: half, as in the paper, and the few that a rare change would fill.
_CALLED = (0.5, 0.1, 0.01)


@dataclass(frozen=True)
class Stretches:
    """For each reference row, its stretch, and whether it lies in an odd run of that stretch."""

    index: NDArray[np.intp]
    odd: NDArray[np.bool_]
    hours: NDArray[np.int64]

    @classmethod
    def like(cls, current: Frame, reference: Frame, hours: NDArray[np.int64]) -> "Stretches":
        """`reference` must be in stream order."""
        if current.times is not None and reference.times is not None:
            start, span = float(current.times.min()), float(np.ptp(current.times)) + 1
            places = (reference.times - start) / span
        else:
            places = np.arange(len(reference)) / len(reference) * _records(reference) / _records(current)
        if np.ptp(places) < _FEWEST_STRETCHES:
            places = np.arange(len(reference)) / len(reference) * _FEWEST_STRETCHES
        _, index, sizes = np.unique(np.floor(places), return_inverse=True, return_counts=True)
        order = np.argsort(index, kind="stable")
        within = np.empty(len(index), np.intp)
        within[order] = np.arange(len(index)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return cls(index, within * np.minimum(RUNS, sizes[index]) // sizes[index] % 2 == 1, hours)

    def shared_variance(self, values: NDArray[np.float64]) -> float:
        """The share of variance that the records of a stretch have in common: zero on average for independent ones."""
        rest = values - (np.bincount(self.hours, values) / np.maximum(np.bincount(self.hours), 1))[self.hours]
        pairs = np.bincount(self.index, self.odd) @ np.bincount(self.index, ~self.odd)
        products = np.bincount(self.index, rest * self.odd) @ np.bincount(self.index, rest * ~self.odd)
        return float(products / pairs / values.var()) if pairs and values.var() else 0.0


def classifier_pvalue(
    logits: NDArray[np.float64],
    weights: NDArray[np.float64],
    references: int,
    bins: NDArray[np.uint8],
    stretches: Stretches | None,
) -> float:
    """Among the held-out rows that look most current, are more of them current than chance would have it?

    The first `references` rows are the reference. Without `stretches`, records are taken to be independent.
    """
    from scipy.special import betainc, ndtr, ndtri

    current = np.arange(len(logits)) >= references
    sizes = [weights[side].sum() ** 2 / (weights[side] ** 2).sum() for side in (~current, current)]
    mood = 0.0
    if stretches is not None:
        shares = (stretches.shared_variance(feature.astype(np.float64)) for feature in bins[:references].T)
        mood = np.sqrt(max(0.0, sum(shares)))
    order = np.argsort(-logits, kind="stable")
    cumulative = np.cumsum(weights[order]) / weights.sum()
    pvalues = []
    for share in _CALLED:
        called = logits >= logits[order[np.searchsorted(cumulative, share)]]
        rates = [np.average(called[side], weights=weights[side]) for side in (~current, current)]
        effects = [1.0, 1.0]
        if stretches is not None:
            shared = max(0.0, stretches.shared_variance(called[:references].astype(np.float64)))
            per_stretch = sizes[0] / (stretches.index.max() + 1)
            effects = [1 + shared * per_stretch, max(1 + shared * sizes[1], _run_effect(called[references:]))]
        pooled = min(np.mean(rates), 1 - 1e-9)
        # The rows called and the rows not called are the same evidence, which counts twice at an even split.
        trials = 4 * pooled / (1 - pooled) / (effects[0] / sizes[0] + effects[1] / sizes[1]) / _FOLD_OVERLAP
        trials = min(trials, len(logits) / _FOLD_OVERLAP)
        above = ndtr(ndtri(pooled) + np.array([-mood, mood]) / 2)
        successes = trials * rates[1] / sum(rates)
        better = rates[1] > rates[0]
        pvalues.append(betainc(successes, trials - successes + 1, above[1] / above.sum()) if better else 1.0)
    return float(min(1.0, min(pvalues) * len(_CALLED)))


def _records(frame: Frame) -> int:
    """How many records of the stream a sample was drawn from."""
    spans = (np.ptp(frame.offsets[frame.partitions == each]) + 1 for each in np.unique(frame.partitions))
    return max(len(frame), int(sum(spans)))


def _run_effect(called: NDArray[np.bool_]) -> float:
    """How much more the runs of a window differ than those of independent records would."""
    if called.all() or not called.any():
        return 1.0
    runs = np.arange(len(called)) * RUNS // len(called)
    means = np.bincount(runs, called) / np.bincount(runs)
    # Successive differences, so that a change that begins part-way counts once and not as dependence.
    return float(np.mean(np.diff(means) ** 2) / 2 * len(called) / RUNS / called.var())
