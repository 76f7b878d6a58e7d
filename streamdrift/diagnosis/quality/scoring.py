"""All that a reference knows of its model, and the way from records to their tallies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import State
from streamdrift.core.results import Quality
from streamdrift.diagnosis.quality.baseline import FEWEST_LABELS, Baseline
from streamdrift.diagnosis.quality.direct_loss import DirectLoss
from streamdrift.diagnosis.quality.metrics import METRICS, Floats, Limit
from streamdrift.diagnosis.quality.norms import Norms
from streamdrift.diagnosis.quality.sheet import Groups, Sheet, errors_of
from streamdrift.schema import Field, Frame
from streamdrift.settings.values import Harm

NO_OUTPUTS = "The model's outputs are not known. Name them with --probabilities or --prediction when fitting."
# A bound on the chances held at once.
_PART_VALUES = 2_000_000


@dataclass(frozen=True)
class Scoring:
    """`errors` are a regression's expected ones. `expectation` is the reference's expected tallies.

    `norms` need labels in the reference, and come from all of its records once it has been counted. Unless
    `whole`, they and the expectation come from its sample.
    """

    baseline: Baseline
    sheet: Sheet
    errors: DirectLoss | None = None
    expectation: Floats | None = None
    norms: Norms | None = None
    whole: bool = True

    @classmethod
    def fit(cls, baseline: Baseline, fields: Sequence[Field], sample: Frame) -> "Scoring":
        task = baseline.task
        predicted, truth = task.predicted(sample), task.truth(sample)
        given, positive = task.probabilities(sample) if task.scores else None, 0 if baseline.rare == 0 else 1
        sheet = Sheet.fit(len(task.classes), positive, predicted, given, truth)
        labelled = not task.classes and np.count_nonzero(~np.isnan(predicted + truth)) >= FEWEST_LABELS
        return cls(baseline, sheet, DirectLoss.fit(fields, sample, errors_of(predicted, truth)) if labelled else None)

    @property
    def calibrated(self) -> bool:
        """Whether labels stand behind the estimates."""
        return self.errors is not None or self.baseline.prior is not None

    @property
    def expected_width(self) -> int:
        """0 if nothing can be estimated."""
        return self.sheet.width if self.calibrated or self.baseline.task.scores else 0

    def limits(self, chosen: Sequence[Harm] | None) -> dict[str, Limit]:
        """The metrics that harm is judged by. Raises SettingsError for one that this model does not have."""
        if not chosen:
            rare = self.baseline.rare is not None
            names = ("precision", "recall") if rare else ("accuracy",) if self.sheet.classes else ("mae",)
            return {name: METRICS[name].limit for name in names}
        limits = {}
        for name, loss, percent in chosen:
            if name not in self.sheet.metrics:
                needs = ", which needs --probabilities" if self.sheet.classes and name not in ("mae", "rmse") else ""
                raise SettingsError(f"--harm names {name}{needs}. This model has: {', '.join(self.sheet.metrics)}.")
            limits[name] = METRICS[name].limit if loss is None else Limit(loss, percent and not METRICS[name].share)
        return limits

    def usual_quality(self, norms: Norms | None, limits: Mapping[str, Limit]) -> tuple[Quality, ...]:
        """Each metric's usual value and limit, as far as they are known."""
        found = []
        for name in self.sheet.metrics:
            if norms is None or name not in norms.usual:
                found.append(Quality(name))
                continue
            metric, loss = METRICS[name], norms.usual[name].loss
            limit = max(metric.shown(loss + limits[name].rise(loss)), 0.0) if name in limits else None
            found.append(Quality(name, metric.shown(loss), limit))
        return tuple(found)

    def outputs(self, frame: Frame) -> tuple[Floats, Floats | None]:
        """What the model predicted, and its probabilities if it gives any."""
        task = self.baseline.task
        return task.predicted(frame), task.probabilities(frame) if task.scores else None

    def expected(self, frame: Frame, groups: Groups, size: int, *, held_out: bool = False) -> Floats:
        """The tallies to expect of `size` groups of these records. Those of the reference are to be `held_out`."""
        if not self.expected_width:
            return np.zeros((size, 0))
        predicted, given = self.outputs(frame)
        if self.errors is not None:
            errors = np.where(np.isnan(predicted), np.nan, self.errors(frame, held_out=held_out))
            return self.sheet.of_errors(errors, groups, size, self.errors.shape)
        return self._in_parts(predicted, given, lambda _, *own: self.baseline.chances(*own), groups, size)

    def measured(self, predicted: Floats, given: Floats | None, truth: Floats, groups: Groups, size: int) -> Floats:
        """The tallies of the labelled ones among these records."""
        if not self.sheet.classes:
            return self.sheet.of_errors(errors_of(predicted, truth), groups, size)

        def certain(rows: slice, *_: object) -> Floats:
            return np.where(np.isnan(truth[rows, None]), np.nan, truth[rows, None] == np.arange(self.sheet.classes))

        return self._in_parts(predicted, given, certain, groups, size)

    def labelled(self, frame: Frame, groups: Groups, size: int) -> Floats:
        """The tallies of the records that carry their label."""
        return self.measured(*self.outputs(frame), self.baseline.task.truth(frame), groups, size)

    def _in_parts(
        self,
        predicted: Floats,
        given: Floats | None,
        chances: Callable[[slice, Floats, Floats | None], Floats],
        groups: Groups,
        size: int,
    ) -> Floats:
        sums, step = np.zeros((size, self.sheet.width)), max(_PART_VALUES // self.sheet.classes, 1)
        for rows in (slice(start, start + step) for start in range(0, len(groups), step)):
            own = predicted[rows], None if given is None else given[rows]
            sums += self.sheet.of_classes(*own, chances(rows, *own), groups[rows], size)
        return sums

    def state(self) -> State:
        """Without the baseline."""
        parts = {"sheet": self.sheet.state(), "errors": self.errors and self.errors.state()}
        return parts | {"expectation": self.expectation, "norms": self.norms and self.norms.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], baseline: Baseline) -> "Scoring":
        sheet, errors = Sheet.from_state(state["sheet"]), state["errors"] and DirectLoss.from_state(state["errors"])
        norms = state["norms"] and Norms.from_state(state["norms"], sheet)
        return cls(baseline, sheet, errors, state["expectation"], norms)


def limits_for(scoring: Scoring | None, chosen: Sequence[Harm] | None) -> dict[str, Limit]:
    if scoring is None and chosen:
        raise SettingsError(f"--harm has nothing to judge. {NO_OUTPUTS}")
    return scoring.limits(chosen) if scoring else {}


def together(records: int) -> tuple[NDArray[np.intp], int]:
    """The groups, and their number, that put so many records in one."""
    return np.zeros(records, np.intp), 1
