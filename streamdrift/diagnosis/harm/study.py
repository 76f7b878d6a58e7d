"""What a ranking of records adds to the evidence on harm."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.join import Keys, LabelJoin, find, hash_ids
from streamdrift.diagnosis.quality.labels import Labels
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.scoring import Scoring, together
from streamdrift.diagnosis.quality.spread import on_steady_scale
from streamdrift.diagnosis.ranking import Ranking
from streamdrift.schema import Frame

_FOREIGN_FROM = 0.85
_EARLIER_TOP = 200
# Density ratios are truncated here, and records are weighted in so many groups of like ratio.
_MOST_ODDS, _STRATA = 30.0, 32


@dataclass
class Study:
    """`keys`, `predicted` and `truth` are those of its top records, whose last label came at the row `labelled`.

    `foreign` is the share of the window that has no like in the reference, where calibration says nothing. `shifts`
    correct the estimate of each metric, and `alike` is the effective share of the reference that they rest on.
    """

    keys: Keys
    predicted: Floats
    truth: Floats
    foreign: float
    shifts: dict[str, float] = field(default_factory=dict)
    alike: float = 1.0
    class_shares: list[dict[str, Any]] = field(default_factory=list)
    labelled: int = 0
    _tallies: Floats | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, scoring: Scoring, reference: Frame, ranking: Ranking, records: int) -> "Study":
        top = ranking.current.take(ranking.order[:records])
        keys = np.zeros(len(top), np.uint64) if top.ids is None else hash_ids(top.ids)
        weights, scores = ranking.match.weights, ranking.reference_scores
        foreign = np.mean(ranking.scores > _FOREIGN_FROM) - np.average(scores > _FOREIGN_FROM, weights=weights)
        ratios = weights * np.minimum(scores / np.maximum(1 - scores, 1e-9), _MOST_ODDS)
        shifts, alike = _shifts(scoring, reference.take(ranking.match.rows), ratios)
        task, shares = scoring.baseline.task, scoring.baseline.class_shares(ranking.current)
        return cls(keys, task.predicted(top), task.truth(top), max(0.0, float(foreign)), shifts, alike, shares)

    def tallies(self, scoring: Scoring) -> Floats:
        """Those of the top records that have their label."""
        if self._tallies is None:
            self._tallies = scoring.measured(self.predicted, None, self.truth, *together(len(self.truth)))[0]
        return self._tallies

    def add_labels(self, labels: Labels, row: int) -> None:
        known, self._tallies = ~np.isnan(labels.truth), None
        places = find(self.keys, labels.keys[known])
        self.truth[places >= 0] = labels.truth[known][places[places >= 0]]
        self.labelled = row if (places >= 0).any() else self.labelled

    def adopt(self, join: LabelJoin, earlier: "Study | None", row: int) -> "Study":
        """Take the labels that have come already, and the earlier top records, which someone may be labelling."""
        self.truth = np.where(np.isnan(self.truth), join.earlier_label(self.keys), self.truth)
        self.labelled, self._tallies = row, None
        if earlier is not None:
            known = np.append(earlier.truth, np.nan)[find(self.keys, earlier.keys)]
            self.labelled = row if (np.isnan(known) & ~np.isnan(self.truth)).any() else earlier.labelled
            self.truth = np.where(np.isnan(self.truth), known, self.truth)
            others = np.flatnonzero((earlier.keys != 0) & (find(earlier.keys, self.keys) < 0))[:_EARLIER_TOP]
            for name in ("keys", "predicted", "truth"):
                setattr(self, name, np.concatenate([getattr(self, name), getattr(earlier, name)[others]]))
        return self

    def state(self) -> State:
        top = {"keys": self.keys, "predicted": self.predicted, "truth": self.truth.copy()}
        window = {"foreign": self.foreign, "shifts": list(self.shifts.items()), "alike": self.alike}
        return top | window | {"class_shares": self.class_shares, "labelled": self.labelled}

    @classmethod
    def from_state(cls, state: State) -> "Study":
        top = state["keys"], state["predicted"], state["truth"].copy()
        return cls(
            *top, state["foreign"], dict(state["shifts"]), state["alike"], state["class_shares"], state["labelled"]
        )


def _shifts(scoring: Scoring, reference: Frame, ratios: Floats) -> tuple[dict[str, float], float]:
    """How much more the estimate errs on reference records like the window's than on all, by importance weighting
    (Shimodaira 2000). Each shift is shrunk by its own noise, so it vanishes where the plain estimate is as good.
    """
    rows = np.flatnonzero(~np.isnan(scoring.baseline.task.truth(reference)))
    if not scoring.calibrated or not ratios[rows].any():
        return {}, 1.0
    reference, ratios = reference.take(rows), ratios[rows] / ratios[rows].mean()
    groups = np.ceil(_STRATA * np.sqrt(ratios / ratios.max())).astype(np.intp)
    weights = np.bincount(groups, ratios, _STRATA + 1) / np.bincount(groups, None, _STRATA + 1).clip(1)
    sides = [
        tally(reference, groups, _STRATA + 1) for tally in (scoring.labelled, partial(scoring.expected, held_out=True))
    ]
    shifts, alike = {}, float(1 / np.mean(ratios * ratios))
    for metric in scoring.sheet.metrics:
        levels = [
            scoring.sheet.level(metric, each @ side) for each in (weights, np.ones(_STRATA + 1)) for side in sides
        ]
        if all(levels):
            (seen, noise), (said, _), (seen_in_all, _), (said_of_all, _) = map(on_steady_scale, filter(None, levels))
            shift = (seen - said) - (seen_in_all - said_of_all)
            shifts[metric] = shift**3 / max(shift**2 + noise / alike, 1e-300)
    return shifts, alike
