"""What labels have shown: their way from the join into the scorebook, and the watch on their losses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.spans import Span, add_range
from streamdrift.diagnosis.quality import earlier
from streamdrift.diagnosis.quality.join import LabelJoin, Outcomes, Predictions, hash_ids
from streamdrift.diagnosis.quality.lessons import FEWEST_PANES, Learn, Lessons
from streamdrift.diagnosis.quality.metrics import Limit
from streamdrift.diagnosis.quality.norms import Norms
from streamdrift.diagnosis.quality.performance import PerformanceWatch
from streamdrift.diagnosis.quality.scorebook import Scorebook
from streamdrift.diagnosis.quality.scoring import Scoring
from streamdrift.diagnosis.quality.segment_book import SegmentBook
from streamdrift.diagnosis.quality.segment_scoring import SegmentScoring
from streamdrift.panes.panes import bounds_of
from streamdrift.panes.recent import Closed
from streamdrift.schema import Frame

# Bounds the state.
_MOST_EXCUSED = 100


class Measurer:
    """`book` has as many panes as `closed` reaches back. `watch` is None until the usual losses are known.

    Harm is judged by the metrics in `limits`, with one false alarm in `budget_looks`. With `by_segment`, each segment's
    tallies are in `measured_cells` and `expected_cells`.
    """

    def __init__(
        self,
        scoring: Scoring,
        limits: Mapping[str, Limit],
        closed: Closed,
        hop: Span,
        budget_looks: float,
        learn: Learn,
        by_segment: SegmentScoring | None = None,
    ) -> None:
        self.scoring, self.limits, self.closed, self.hop, self._budget = scoring, limits, closed, hop, budget_looks
        task, self.by_segment = scoring.baseline.task, by_segment
        columns, width = (len(by_segment.fields), by_segment.sheet.width) if by_segment else (0, 0)
        self.join = LabelJoin(scoring.baseline.coverage, len(task.classes) if task.scores else 0, segments=columns)
        self.measured_cells, self.expected_cells = SegmentBook(columns, width), SegmentBook(columns, width)
        self.book = Scorebook.empty(scoring.sheet.width)
        self._lessons = Lessons(scoring.sheet, limits, closed.reach, learn)
        self.watch = self._watch()
        # Ranges of panes that were expected. Their labels are measured, but neither tested nor learnt from.
        self._excused: list[tuple[int, int]] = []

    def excuse(self, first: int, end: int) -> None:
        add_range(self._excused, first, end)
        del self._excused[:-_MOST_EXCUSED]

    @property
    def norms(self) -> Norms | None:
        return self.scoring.norms or self._lessons.norms

    @property
    def fall(self) -> int | None:
        """The pane at which the losses rose, for as long as they stay high."""
        return self.watch.onset if self.watch else None

    def _watch(self) -> PerformanceWatch | None:
        return PerformanceWatch(self.norms, self.limits, self.hop, self._budget) if self.norms else None

    @property
    def has_labels(self) -> bool:
        """Whether any has found its record."""
        return bool(len(self.book)) or self.join.has_labels

    def read(self, frame: Frame) -> Predictions:
        """It changes nothing, so any thread or machine can do it."""
        keys = np.zeros(len(frame), np.uint64) if frame.ids is None else hash_ids(frame.ids)
        truth, segments = self.scoring.baseline.task.truth(frame), self.by_segment.keys(frame) if self.by_segment else 0
        return Predictions(keys, *self.scoring.outputs(frame), truth, segments)

    def observe(self, records: Predictions, panes: NDArray[np.int64]) -> None:
        self.join.add_records(records.keys, panes, records.predicted, records.given, records.truth, records.segments)

    def score(self, pane: int, rows: int, *, final: bool = False) -> bool:
        """Measure what has matured up to this pane, which ends after `rows` records, and say whether there was any."""
        if (outcomes := self.join.release(pane, rows, final=final)) is not None:
            self._enter(self._tallied(outcomes))
        if self.by_segment:
            self.expected_cells.forget(pane + 1 - self.closed.reach, pane)
            if outcomes is not None:
                self.measured_cells.add(self.by_segment.measured(outcomes))
                self.measured_cells.forget(int(self.book.index[0]), pane)
        return outcomes is not None

    def _tallied(self, outcomes: Outcomes) -> Scorebook:
        bounds = bounds_of(outcomes.panes)
        starts, held = bounds[:-1], self.closed.panes
        index, groups = outcomes.panes[starts], np.repeat(np.arange(len(starts)), np.diff(bounds))
        scoring, learnt = self.scoring, self._lessons.norms
        scoring = replace(scoring, sheet=scoring.sheet.capping(learnt.totals)) if learnt else scoring
        tallies = scoring.measured(outcomes.predicted, outcomes.given, outcomes.truth, groups, len(index))
        # Of a pane that is no longer held, only the places of its labelled records are known.
        ends = np.minimum.reduceat(outcomes.rows, starts), np.maximum.reduceat(outcomes.rows, starts) + 1
        rows, places = np.column_stack(ends), np.searchsorted(held.index, index)
        known = np.flatnonzero(np.append(held.index, 2**62)[places] == index)
        rows[known, 1] = self.closed.ends[places[known]]
        rows[known, 0] = rows[known, 1] - held.rows[places[known]]
        return Scorebook(index, rows, tallies)

    def _enter(self, book: Scorebook) -> None:
        self.book = self.book.plus(book)[-self.closed.reach :]
        for first, end in self._excused:
            book = book[(book.index < first) | (book.index >= end)]
        while len(book):
            wanted = None if self.scoring.norms else self._lessons.wanted(book)
            part, book = (book[:wanted], book[wanted:]) if wanted else (book, book[:0])
            fallen = self.fall is not None
            if self.watch:
                self.watch.add(part)
            if self.fall is not None:
                self._lessons.forget(self.fall)
            elif not self.scoring.norms and not fallen:
                self._lessons.add(part)
                if wanted:
                    self._lessons.learn()
                    self.watch = self._watch()

    def rewind(self, pane: int) -> None:
        self.join.rewind(pane)
        self.book = self.book.before(pane)
        self._lessons.forget(pane)
        self.measured_cells.rewind(pane)
        self.expected_cells.rewind(pane)
        if self.watch:
            self.watch.rewind(pane)

    def state(self) -> State:
        watched: State = {"performance": self.watch and self.watch.state(), "lessons": self._lessons.state()}
        cells = self.by_segment and {"measured": self.measured_cells.state(), "expected": self.expected_cells.state()}
        watched["excused"] = self._excused[:]
        return {"join": self.join.state(), "book": self.book.state(), **watched, "segments": cells}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.join.restore(state["join"])
        self._excused = [(first, end) for first, end in state["excused"]]
        if cells := state["segments"]:
            self.measured_cells.restore(cells["measured"])
            self.expected_cells.restore(cells["expected"])
        if "watch" in state:
            return self._take_over(state["watch"])
        self.book = Scorebook.from_state(state["book"])
        self._lessons.restore(state["lessons"])
        self.watch = self._watch()
        if self.watch and state["performance"]:
            self.watch.restore(state["performance"])

    def _take_over(self, watch: Mapping[str, Any]) -> None:
        book, first = (
            earlier.scorebook_of(self.scoring.sheet, watch),
            earlier.first_labels_of(self.scoring.sheet, watch),
        )
        if first is not None and not self.scoring.norms:
            # They were taken for independent, which panes that are all alike are too.
            panes = max(round(first.max() * len(book) / max(book.total.max(), 1)), FEWEST_PANES)
            before = (book.index[0] if len(book) else 0) - panes + np.arange(panes)
            self._lessons.add(Scorebook(before, np.zeros((panes, 2), np.int64), np.tile(first / panes, (panes, 1))))
            self._lessons.learn()
            self.watch = self._watch()
        self._enter(book)
