"""How the model did on the reference, and what its confidence meant there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamdrift.core.ports import State
from streamdrift.diagnosis.harm import confidence
from streamdrift.diagnosis.harm.class_shares import estimate_shares, fit_scaling, scaled
from streamdrift.diagnosis.harm.confidence import Curve
from streamdrift.diagnosis.harm.findings import Finding, judge
from streamdrift.diagnosis.harm.metrics import ERROR, Floats, Level, losses
from streamdrift.diagnosis.harm.task import Task
from streamdrift.schema import Field, Frame

RARE_BELOW = 0.1
_FEWEST_LABELS = 100
_SHOWN_CLASSES = 20
_SCALING_CELLS = 200_000


@dataclass(frozen=True)
class Baseline:
    """`rare` is the class judged by precision and recall. `usual` is empty, and `curve` None, without labels.

    `expected` sums the tallies of the reference, and `coverage` is the share of it that has labels. `scaling`
    calibrates the probabilities of more than two classes. Without any, `confusion` gives P(label | prediction).
    """

    task: Task
    rare: int | None
    usual: Mapping[str, Level]
    coverage: float
    expected: Floats | None = None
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
        labelled = np.count_nonzero(known) >= _FEWEST_LABELS
        rare = None
        if len(task.classes) == 2:
            seen = truth[known] if labelled else predicted
            counts = [np.count_nonzero(seen == code) for code in (0, 1)]
            rare = int(np.argmin(counts)) if min(counts) < RARE_BELOW * sum(counts) else None
        baseline = cls(task, rare, {}, float(known.mean()))
        if labelled:
            levels = {metric: Level.usual(losses(metric, predicted, truth, rare)) for metric in baseline.metrics}
            baseline = replace(baseline, usual={metric: level for metric, level in levels.items() if level})
            baseline = baseline._calibrated(sample, predicted, truth) if task.classes else baseline
        return replace(baseline, expected=baseline.tally(sample).sum(axis=0)) if task.scores else baseline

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
        if np.count_nonzero(rows & (truth >= 0)) < _FEWEST_LABELS:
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

    @property
    def metrics(self) -> tuple[str, ...]:
        return (ERROR,) if not self.task.classes else ("accuracy",) if self.rare is None else ("precision", "recall")

    def tally(self, frame: Frame) -> Floats:
        """What each record is expected to add to the metrics. Needs the model's scores."""
        given, predicted = self.task.probabilities(frame), self.task.predicted(frame)
        if len(self.task.classes) == 2:
            positive = self.curve(given[:, 1]) if self.curve else given[:, 1]
            right = np.where(predicted == 1, positive, 1 - positive)
        else:
            right = self.curve(_said(given, predicted)) if self.curve else _said(given, predicted)
        return confidence.tally(predicted, right, self.rare)

    def correction(self, reference: Frame, weights: Floats, scores: Floats) -> tuple[Floats, float]:
        """See `confidence.correction`."""
        predicted, truth = self.task.predicted(reference), self.task.truth(reference)
        actual = confidence.tally(predicted, np.where(np.isnan(truth), np.nan, predicted == truth), self.rare)
        return confidence.correction(self.tally(reference), actual, weights, scores)

    def estimate(self, sums: Floats, correction: Floats | None = None, alike: float = 1.0) -> list[Finding]:
        """The metrics of a window from its summed tallies, with what `correction` gave if that is known."""
        if self.expected is None:
            return []
        sums = sums if correction is None else sums + correction * sums[confidence.RECORDS]
        findings = []
        for metric in self.metrics:
            level, usual = confidence.level(metric, sums), confidence.level(metric, self.expected)
            if level is None or usual is None:
                continue
            # An estimate is no surer than the labels that calibrated it.
            labels = alike * (self.usual[metric].count if metric in self.usual else usual.count)
            finding = judge("estimate", metric, level, replace(usual, count=labels))
            low, high = replace(level, count=1 / (1 / level.count + 1 / labels)).interval(metric, 1.96)
            finding = replace(finding, low=1 - high, high=1 - low, records=round(sums[confidence.RECORDS]))
            findings.append(finding.doubted(None if self.curve else "the reference has no labels to calibrate it"))
        return findings

    def measure(self, source: str, predicted: Floats, truth: Floats, usual: Mapping[str, Level]) -> list[Finding]:
        levels = {metric: Level.of(losses(metric, predicted, truth, self.rare)) for metric in usual}
        return [judge(source, metric, level, usual[metric]) for metric, level in levels.items() if level]

    def class_shares(self, frame: Frame) -> list[dict[str, Any]]:
        """The classes whose estimated share moved most. Empty without labels in the reference."""
        if self.prior is None:
            return []
        if self.confusion is not None:
            predicted = self.task.predicted(frame)
            posteriors = self.confusion[predicted[predicted >= 0].astype(np.intp)]
        else:
            given = self.task.probabilities(frame)
            posteriors = given[~np.isnan(given[:, 0])]
            if self.scaling is not None:
                posteriors = scaled(posteriors, *self.scaling)
            elif self.curve is not None:
                posteriors = np.column_stack([1 - self.curve(posteriors[:, 1]), self.curve(posteriors[:, 1])])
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
            "usual": {metric: level.state() for metric, level in self.usual.items()},
            "coverage": self.coverage,
            "expected": self.expected,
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
            {metric: Level(*level) for metric, level in state["usual"].items()},
            state["coverage"],
            state["expected"],
            state["curve"] and Curve(*state["curve"]),
            state["prior"],
            state["scaling"] and tuple(state["scaling"]),
            state["confusion"],
        )


def _said(given: Floats, predicted: Floats) -> Floats:
    """The probability of the predicted class."""
    chosen = given[np.arange(len(given)), np.nan_to_num(predicted).clip(0).astype(np.intp)]
    return np.asarray(np.where(predicted >= 0, chosen, np.nan))
