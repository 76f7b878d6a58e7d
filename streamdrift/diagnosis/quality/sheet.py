"""Tallies: sums over records from which every metric follows. Those of different records add up in any order.

The same sheet counts what happened, from labels, and what is expected, from the chance of each label. The second is
confidence-based performance estimation (Kivimäki, Białek, Nurminen and Kuberski 2025).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.metrics import METRICS, Floats, Level

# A classifier's tallies begin with its records and those that are right. Three sums follow for each class: the records
# that are of it, those that are called so, and those that are both. The last is the number of records in these sums,
# which those of an older state may lack.
RECORDS, RIGHT, CLASSES = range(3)
# The sums of a loss without a bound: its records, its first, second and fourth power, and those once it is capped.
_MOMENTS = 7
BY_CLASS = ("precision", "recall", "f1")
_EPSILON = float(np.finfo(np.float64).eps)
# The area under the curve counts the pairs within one bin as ties. Memory bounds the bins, and the classes with any.
_BINS_OF_TWO, _BINS_OF_MORE, _MOST_RANKED = 256, 64, 32
# One absurd label must neither page nor hide a real fall, so a watched loss is winsorised at so many deviations.
_CAP_DEVIATIONS = 10

Groups = NDArray[np.intp]
Losses = tuple[Floats, Floats, Floats]


@dataclass(frozen=True)
class Sheet:
    """For a model of so many `classes`, or a regression with none.

    Of two classes, only the `positive` one is counted. `ranked` are the classes whose probabilities are binned at
    `edges` (classes, bins - 1). There are none if the model gives no probabilities. `cap` bounds a watched loss.
    """

    classes: int
    positive: int
    ranked: NDArray[np.int64]
    edges: NDArray[np.float32]
    cap: float

    @classmethod
    def fit(cls, classes: int, positive: int, predicted: Floats, given: Floats | None, truth: Floats) -> "Sheet":
        ranked, edges = np.zeros(0, np.int64), np.zeros((0, 0), np.float32)
        loss = np.zeros(0) if classes else errors_of(predicted, truth)
        if given is not None and (rows := ~np.isnan(given[:, 0])).any():
            commonest = np.sort(np.argsort(-given[rows].sum(axis=0), kind="stable")[:_MOST_RANKED])
            ranked, bins = (np.array([positive]), _BINS_OF_TWO) if classes == 2 else (commonest, _BINS_OF_MORE)
            edges = np.array([_edges(given[rows, each], bins) for each in ranked], np.float32)
            rows &= truth >= 0
            loss = _surprisal(given[rows, truth[rows].astype(np.intp)])
        return cls(classes, positive, ranked, edges, cap_of(loss))

    @cached_property
    def _counted(self) -> slice:
        return slice(self.positive, self.positive + 1) if self.classes == 2 else slice(0, self.classes)

    @cached_property
    def moments_at(self) -> int:
        return CLASSES + 3 * (self._counted.stop - self._counted.start) if self.classes else 0

    @cached_property
    def width(self) -> int:
        if self.classes and not len(self.ranked):
            return self.moments_at + 1
        return self.moments_at + _MOMENTS + 2 * (self.edges.size + len(self.edges)) + bool(self.classes)

    @property
    def _has_moments(self) -> bool:
        return not self.classes or len(self.ranked) > 0

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        if not self.classes:
            return "mae", "rmse"
        return "accuracy", "precision", "recall", "f1", *(("roc_auc", "log_loss") if len(self.ranked) else ())

    def of_classes(self, predicted: Floats, given: Floats | None, chances: Floats, groups: Groups, size: int) -> Floats:
        """The tallies of `size` groups of records. `chances` (records, classes) are those of the true class: a single
        1 for a label, none for a label that names no class, and NaN where they are not known.
        """
        known = ~np.isnan(predicted + chances[:, 0])
        if not known.all():
            predicted, chances, groups = predicted[known], chances[known], groups[known]
            given = None if given is None else given[known]
        sums, called = np.zeros((size, self.width)), predicted.astype(np.intp)
        right = np.where(called >= 0, chances[np.arange(len(called)), called], 0)
        sums[:, RECORDS], sums[:, RIGHT] = np.bincount(groups, None, size), np.bincount(groups, right, size)
        sums[:, -1] = sums[:, RECORDS]
        cells, shape = groups * (self.classes + 1) + called + 1, (size, self.classes + 1)
        by_call = [np.bincount(cells, each, np.prod(shape)).reshape(shape)[:, 1:] for each in (None, right)]
        parts = _added(chances[:, self._counted], groups, size), *(each[:, self._counted] for each in by_call)
        sums[:, CLASSES : self.moments_at] = np.hstack(parts)
        if given is not None and len(self.ranked):
            if not (scored := ~np.isnan(given[:, 0]) & (np.einsum("rc->r", chances) != 0)).all():
                given, chances, groups = given[scored], chances[scored], groups[scored]
            sums[:, self.moments_at : -1] = self._of_scores(given.astype(np.float32), chances, groups, size)
        return sums

    def _of_scores(self, given: NDArray[np.float32], chances: Floats, groups: Groups, size: int) -> Floats:
        loss, bins = _surprisal(given), self.edges.shape[1] + 1
        capped = np.minimum(loss, self.cap)
        powers = (np.einsum("rc,rc->r", chances, each) for each in (loss, loss * loss, capped, capped * capped))
        moments = np.zeros((size, _MOMENTS))
        moments[:, [0, 1, 2, 4, 5]] = np.column_stack([np.bincount(groups, each, size) for each in (None, *powers)])
        parts: list[NDArray[Any]] = [moments]
        for each, edges in zip(self.ranked.tolist(), self.edges, strict=True):
            cells = groups * bins + np.searchsorted(edges, given[:, each])
            sides = chances[:, each], 1 - chances[:, each]
            parts += [np.bincount(cells, side, size * bins).reshape(size, bins) for side in sides]
        return np.hstack(parts)

    def of_errors(self, errors: Floats, groups: Groups, size: int, shape: tuple[float, float] = (1, 1)) -> Floats:
        """From absolute errors, NaN where unknown. For expected ones, `shape` scales their second and fourth power."""
        known = ~np.isnan(errors)
        errors, groups = errors[known], groups[known]
        powers: list[Floats | None] = [None]
        for each in (errors, np.minimum(errors, self.cap)):
            powers += [each, shape[0] * (squares := each * each), shape[1] * squares * squares]
        return np.column_stack([np.bincount(groups, each, size) for each in powers]).astype(np.float64)

    def capped(self, sums: Floats) -> Floats:
        """The tallies as if no loss had passed the cap."""
        if not self._has_moments:
            return sums
        sums, at = sums.copy(), self.moments_at
        sums[..., at + 1 : at + 4] = sums[..., at + 4 : at + 7]
        return sums

    def capping(self, totals: Floats) -> "Sheet":
        """With a cap from these tallies, if the reference had no labels to give one."""
        if not self._has_moments or np.isfinite(self.cap):
            return self
        return replace(self, cap=_cap_at(*totals[self.moments_at :][:3]) or np.inf)

    def reach(self, totals: Floats) -> Floats:
        """The most that one record adds to each capped sum. It is 0 for the sums of a class that `totals` lack."""
        reach = np.ones(self.width)
        if self.classes:
            reach[CLASSES : self.moments_at] = np.tile(self._by_class(totals)[0] > 0, 3)
        if self._has_moments:
            cap = np.nan_to_num(self.capping(totals).cap, posinf=1)
            reach[self.moments_at + 1 : self.moments_at + 3] = cap, cap * cap
        return reach

    def losses(self, metric: str, sums: Floats) -> Losses:
        """For tallies (..., width): the loss, its variance by sampling, and the records that bear on it.

        The count is linear in the tallies. Without any record that bears on it, the loss is NaN.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            if metric == "accuracy":
                loss = 1 - sums[..., RIGHT] / (count := sums[..., RECORDS])
                return loss, loss * (1 - loss) / count, count
            if metric == "roc_auc":
                return self._area(sums)
            if metric in BY_CLASS:
                return self._of_each_class(metric, sums)
            count, first, second, fourth = (sums[..., self.moments_at + at] for at in range(4))
            mean, square = (second / count, fourth / count) if metric == "rmse" else (first / count, second / count)
            variance = np.maximum(square - mean * mean, 0) / np.maximum(count - 1, 1)
            if metric == "rmse":
                return np.sqrt(mean), variance / np.maximum(4 * mean, 1e-300), count
            return mean, variance, count

    def _by_class(self, sums: Floats) -> list[Floats]:
        step = (self.moments_at - CLASSES) // 3
        return [sums[..., start : start + step] for start in range(CLASSES, self.moments_at, step)]

    def _of_each_class(self, metric: str, sums: Floats) -> Losses:
        """Of more than two classes, the mean over those that occur or are predicted, as in scikit-learn's macro."""
        true, called, found = self._by_class(sums)
        among = called if metric == "precision" else true if metric == "recall" else true + called - found
        share = np.minimum(np.maximum(found / np.maximum(among, 1e-300), 0), 1)
        variance = share * (1 - share) / np.maximum(among, 1)
        if metric == "f1":
            # F1 is a function of Jaccard's index, which is a binomial share.
            share, variance = 2 * share / (1 + share), variance * 4 / (1 + share) ** 4
        if self.classes == 2:
            return np.where(among[..., 0] > 0, 1 - share[..., 0], np.nan), variance[..., 0], among[..., 0]
        loss, variance = _mean_loss(share, variance, weights := np.minimum(true + called, 1))
        if metric == "f1":
            # One error lowers the F1 of two classes. Which two is not counted, and they are taken to be independent.
            costs = weights * share / np.maximum(true + called, 1) / weights.sum(axis=-1, keepdims=True)
            missed, mistaken = (((side - found) * costs).sum(axis=-1) for side in (true, called))
            variance = variance + 2 * missed * mistaken / np.maximum((called - found).sum(axis=-1), 1)
        return loss, variance, called.sum(axis=-1)

    def _area(self, sums: Floats) -> Losses:
        """Each class against the rest, with the variance of DeLong, DeLong and Clarke-Pearson (1988)."""
        bins = sums[..., self.moments_at + _MOMENTS : -1].reshape(*sums.shape[:-1], len(self.ranked), 2, -1)
        counts = bins.sum(axis=-1)
        shares = bins / np.maximum(counts[..., None], 1e-300)
        below = shares.cumsum(axis=-1) - shares / 2
        area = (shares[..., 0, :] * below[..., 1, :]).sum(axis=-1)
        placements = np.stack([below[..., 1, :], 1 - below[..., 0, :]], axis=-2)
        spread = (shares * (placements - area[..., None, None]) ** 2).sum(axis=-1)
        variance = (spread / np.maximum(counts, 1)).sum(axis=-1)
        # A record enters the area of every class. This allowance for their covariance is ours, from repeated samples.
        variance *= 1 + 2 * (len(self.ranked) - 1) / (self.classes - 1) ** 2
        return *_mean_loss(area, variance, counts.min(axis=-1).clip(0, 1)), counts[..., 0].sum(axis=-1)

    def level(self, metric: str, sums: Floats) -> Level | None:
        loss, variance, count = map(float, self.losses(metric, sums))
        if not (count >= 1 and math.isfinite(loss + variance)):
            return None
        records = sums[RECORDS if metric == "accuracy" else -1 if metric in BY_CLASS else self.moments_at]
        loss = min(max(loss, 0), 1) if METRICS[metric].share else loss
        return Level(METRICS[metric], loss, max(variance, 0), count, max(float(records), count))

    def levels(self, sums: Floats) -> dict[str, Level]:
        """Of each metric that the tallies give."""
        return {metric: level for metric in self.metrics if (level := self.level(metric, sums))}

    def thinned(self, totals: Floats, records: float, draws: int) -> Floats:
        """The class sums of so many samples of `records` from `totals`, by a seeded Poisson bootstrap."""
        true, called, found = self._by_class(totals)
        means = np.maximum([true - found, called - found, found], 0) * records / called.sum()
        missed, mistaken, hits = np.random.default_rng(0).poisson(means[:, None], (3, draws, self.classes))
        sums = np.zeros((draws, self.moments_at))
        sums[:, CLASSES:] = np.hstack([missed + hits, mistaken + hits, hits])
        return sums

    def state(self) -> State:
        cap = self.cap if np.isfinite(self.cap) else None
        classes = {"classes": self.classes, "positive": self.positive, "ranked": self.ranked}
        return classes | {"edges": self.edges, "cap": cap}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Sheet":
        return cls(state["classes"], state["positive"], state["ranked"], state["edges"], state["cap"] or np.inf)


def errors_of(predicted: Floats, truth: Floats) -> Floats:
    """Absolute, and small enough for their fourth power."""
    return np.asarray(np.abs(predicted.clip(-1e38, 1e38) - truth.clip(-1e38, 1e38)))


def _cap_at(count: float, total: float, squares: float) -> float:
    mean = total / max(count, 1)
    return float(mean + _CAP_DEVIATIONS * np.sqrt(max(squares / max(count, 1) - mean * mean, 0)))


def cap_of(losses: Floats) -> float:
    losses = losses[~np.isnan(losses)]
    return _cap_at(len(losses), losses.sum(), float(losses @ losses)) if len(losses) and np.ptp(losses) else np.inf


def _surprisal(probabilities: NDArray[np.floating]) -> Floats:
    return np.asarray(-np.log(np.maximum(probabilities, _EPSILON, dtype=np.float64)))


def _edges(probabilities: Floats, bins: int) -> Floats:
    """Quantiles in which the records of a class and all the others weigh the same, so a rare class has bins too."""
    ordered = np.sort(probabilities)
    weights = sum(side / max(side.sum(), 1e-300) for side in (ordered, 1 - ordered))
    running = np.cumsum(weights)
    return np.asarray(ordered[np.searchsorted(running, running[-1] * np.arange(1, bins) / bins)])


def _added(values: Floats, groups: Groups, size: int) -> Floats:
    width = values.shape[1]
    cells = groups[:, None] * width + np.arange(width)
    return np.bincount(cells.ravel(), values.ravel(), size * width).reshape(size, width).astype(np.float64)


def _mean_loss(shares: Floats, variances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """An expected class has the weight of its expected records, up to 1."""
    total = weights.sum(axis=-1)
    return 1 - (weights * shares).sum(axis=-1) / total, (weights**2 * variances).sum(axis=-1) / total**2
