"""The way from records to the tallies of their segments, on a sheet narrow enough for a thousand of them."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.quality.join import Outcomes
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.scoring import Reading, Scoring, tallied
from streamdrift.diagnosis.quality.sheet import Groups, Sheet
from streamdrift.panes.cells import Cells, Integers, key_in
from streamdrift.panes.segments import key_of, keys_of
from streamdrift.schema import Field, Frame, Schema
from streamdrift.schema.categories import MAX_LEVELS


class SegmentScoring:
    """`fields` are the columns of `--segment`.

    Its `sheet` has no bins of probabilities. Of more than two classes it counts only whether a record is right, so
    `metrics` are fewer than those of the whole stream. Of those, all but RMSE are `shown` and estimated: it rests on
    the few largest errors, and no interval of it held on small segments.
    """

    def __init__(self, scoring: Scoring, fields: Sequence[Field]) -> None:
        self.scoring, self.fields, whole = scoring, tuple(fields), scoring.sheet
        self.sheet = Sheet(2, whole.positive, whole.ranked[:0], whole.edges[:0], np.inf) if whole.classes else whole
        self.metrics = self.sheet.metrics if whole.classes in (0, 2) else ("accuracy",)
        self.shown = tuple(metric for metric in self.metrics if metric != "rmse")
        self._places = {field.name: place for place, field in enumerate(fields)}
        self.key = lru_cache(2 * MAX_LEVELS * len(fields))(self._key)

    def _key(self, column: str, value: str | None) -> int:
        place = self._places[column]
        return int(key_in(place, key_of(self.fields[place], value)))

    def keys(self, frame: Frame) -> NDArray[np.int64]:
        """(records, columns)"""
        return np.column_stack([keys_of(frame.columns[field.name]) for field in self.fields])

    def expected(self, frame: Frame, groups: Groups, index: Integers) -> tuple[Floats, Cells]:
        """What `Scoring.expected` gives for the panes at `index`, and their cells, from one reading of the records.

        A segment has a cell wherever it has records, even if nothing can be expected of them.
        """
        sums, parts = np.zeros((len(index), self.scoring.expected_width)), []
        for part in self.scoring.foreseen(frame):
            sums += tallied(self.scoring.sheet, [part], groups, len(index))
            parts.append(self._narrowed(part))
        return sums, Cells.count(index, groups, self.keys(frame), partial(tallied, self.sheet, parts))

    def measured(self, outcomes: Outcomes, groups: Groups, index: Integers) -> Cells:
        """`groups` are the places of the outcomes in `index`."""
        parts = self._known(outcomes.predicted, outcomes.truth)
        return Cells.count(index, groups, outcomes.segments, partial(tallied, self.sheet, parts))

    def of_reference(self, frame: Frame, panes: Integers) -> Cells:
        """The measured tallies, and beside them the expected ones of the same records."""
        task = self.scoring.baseline.task
        frame, panes = frame.take(rows := np.flatnonzero(~np.isnan(task.truth(frame)))), panes[rows]
        measured = self._known(task.predicted(frame), task.truth(frame))
        expected = list(map(self._narrowed, self.scoring.foreseen(frame, held_out=True) if len(frame) else ()))
        index, groups = np.unique(panes, return_inverse=True)

        def both(cells: Groups, size: int) -> Floats:
            return np.hstack([tallied(self.sheet, side, cells, size) for side in (measured, expected)])

        return Cells.count(index, groups, self.keys(frame), both)

    def _known(self, predicted: Floats, truth: Floats) -> list[Reading]:
        if self.scoring.sheet.classes <= 2:
            return list(self.scoring.known(predicted, None, truth))
        return [_right_or_wrong(slice(None), predicted, ((predicted == truth) & (truth >= 0)).astype(np.float64))]

    def _narrowed(self, part: Reading) -> Reading:
        if self.scoring.sheet.classes <= 2:
            return part._replace(given=None)
        called = np.nan_to_num(part.predicted).astype(np.intp)
        return _right_or_wrong(part.rows, part.predicted, part.outcome[np.arange(len(called)), called] * (called >= 0))


def scoring_by(columns: Sequence[str], schema: Schema, scoring: Scoring | None) -> SegmentScoring | None:
    return SegmentScoring(scoring, [schema.field(column) for column in columns]) if scoring and columns else None


def _right_or_wrong(rows: slice, predicted: Floats, right: Floats) -> Reading:
    """As a model of two classes that always calls the second."""
    return Reading(rows, predicted * 0 + 1, None, np.column_stack([1 - right, right]))
