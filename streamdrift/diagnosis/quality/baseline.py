"""What the model's outputs meant on the reference: the chance of each true class, given them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.class_shares import estimate_shares, fit_scaling, scaled
from streamdrift.diagnosis.quality.isotonic import Curve
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.task import Task
from streamdrift.schema import Field, Frame

RARE_BELOW = 0.1
FEWEST_LABELS = 100
_SHOWN_CLASSES = 20
_SCALING_CELLS = 200_000


@dataclass(frozen=True)
class Baseline:
    """`rare` is the class judged by precision and recall, and `coverage` the share of the reference that has labels.

    The rest needs labels. `curve` calibrates the chance of being right, and `scaling` the probabilities of more than
    two classes. Without probabilities, `confusion` gives P(label | prediction).
    """

    task: Task
    rare: int | None
    coverage: float
    curve: Curve | None = None
    prior: Floats | None = None
    scaling: tuple[float, Floats] | None = None
    confusion: Floats | None = None

    @classmethod
    def fit(cls, fields: Sequence[Field], sample: Frame, threshold: float | None) -> "Baseline | None":
        task = Task.infer(fields, sample, threshold)
        if task is None:
            return None
        predicted, truth = task.predicted(sample), task.truth(sample)
        known = ~np.isnan(predicted + truth)
        labelled = np.count_nonzero(known) >= FEWEST_LABELS
        rare = None
        if len(task.classes) == 2:
            seen = truth[known] if labelled else predicted
            counts = [np.count_nonzero(seen == code) for code in (0, 1)]
            rare = int(np.argmin(counts)) if min(counts) < RARE_BELOW * sum(counts) else None
        baseline = cls(task, rare, float(known.mean()))
        return baseline._calibrated(sample, predicted, truth) if labelled and task.classes else baseline

    def _calibrated(self, sample: Frame, predicted: Floats, truth: Floats) -> "Baseline":
        width = len(self.task.classes)
        if not self.task.scores:
            rows = (predicted >= 0) & (truth >= 0)
            counts = np.full((width, width), 0.1 / width)
            np.add.at(counts, (predicted[rows].astype(np.intp), truth[rows].astype(np.intp)), 1)
            return replace(
                self, confusion=counts / counts.sum(axis=1)[:, None], prior=counts.sum(axis=0) / counts.sum()
            )
        given = self.task.probabilities(sample)
        rows = ~np.isnan(predicted + truth + given[:, 0])
        if np.count_nonzero(rows & (truth >= 0)) < FEWEST_LABELS:
            return self
        given, predicted, truth = given[rows], predicted[rows], truth[rows]
        if width == 2:
            return replace(
                self, curve=Curve.fit(given[:, 1], truth == 1), prior=np.bincount(truth == 1, None, 2) / len(truth)
            )
        curve = Curve.fit(_said(given, predicted), predicted == truth)
        step = 1 + given.size // _SCALING_CELLS
        scaling = fit_scaling(given[truth >= 0][::step], truth[truth >= 0][::step].astype(np.intp))
        return replace(self, curve=curve, scaling=scaling, prior=scaled(given, *scaling).mean(axis=0))

    def chances(self, predicted: Floats, given: Floats | None) -> Floats:
        """The chance of each true class, (records, classes). Without labels in the reference, they are the model's."""
        if given is None:
            assert self.confusion is not None
            return np.where(predicted[:, None] >= 0, self.confusion[np.nan_to_num(predicted).astype(np.intp)], np.nan)
        if self.curve is None:
            return given
        if self.scaling is None:
            second = self.curve(given[:, 1])
            return np.column_stack([1 - second, second])
        # The other classes share the chance of being wrong in proportion.
        chances, right = scaled(given, *self.scaling), self.curve(_said(given, predicted))
        called = np.arange(len(given)), np.nan_to_num(predicted).clip(0).astype(np.intp)
        chances[called] = 0
        chances *= ((1 - right) / np.maximum(chances.sum(axis=1), 1e-300))[:, None]
        chances[called] = right
        return chances

    def class_shares(self, frame: Frame) -> list[dict[str, Any]]:
        """The classes whose estimated share moved most. Empty without labels in the reference."""
        if self.prior is None:
            return []
        given = self.task.probabilities(frame) if self.task.scores else None
        if given is not None and self.scaling is not None:
            posteriors = scaled(given, *self.scaling)
        else:
            posteriors = self.chances(self.task.predicted(frame), given)
        posteriors = posteriors[~np.isnan(posteriors[:, 0])]
        if not len(posteriors):
            return []
        shares, prior = estimate_shares(posteriors, self.prior).round(5).tolist(), self.prior.round(5).tolist()
        moved = np.sort(np.argsort(-np.abs(np.subtract(shares, prior)), kind="stable")[:_SHOWN_CLASSES])
        return [{"class": self.task.spell(k), "share": shares[k], "reference": prior[k]} for k in moved]

    def state(self) -> State:
        """A checkpoint knows its baseline by a hash of this, so the order of the keys is part of the format."""
        return {
            "task": self.task.state(),
            "rare": self.rare,
            "coverage": self.coverage,
            "curve": self.curve and [self.curve.said, self.curve.so],
            "prior": self.prior,
            "scaling": self.scaling,
            "confusion": self.confusion,
        }

    @classmethod
    def from_state(cls, state: State, fields: Sequence[Field]) -> "Baseline":
        return cls(
            Task.from_state(state["task"], fields),
            state["rare"],
            state["coverage"],
            state["curve"] and Curve(*state["curve"]),
            state["prior"],
            state["scaling"] and tuple(state["scaling"]),
            state["confusion"],
        )


def _said(given: Floats, predicted: Floats) -> Floats:
    """The probability of the predicted class."""
    chosen = given[np.arange(len(given)), np.nan_to_num(predicted).clip(0).astype(np.intp)]
    return np.asarray(np.where(predicted >= 0, chosen, np.nan))
