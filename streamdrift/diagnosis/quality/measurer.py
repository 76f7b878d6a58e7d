"""What labels have shown: their way from the join into the scorebook, and the watch on their losses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
from streamdrift.panes.cells import Cells
from streamdrift.panes.recent import Closed
from streamdrift.schema import Frame

# Bounds the state.
_MOST_EXCUSED = 100


class _Matured(NamedTuple):
    """Each row of the `book` counts from the look at its pane in `looks`, and a pane may have several.

    The index of the `cells` is the place of their row, counted from the end.
    """

    looks: NDArray[np.int64]
    book: Scorebook
    cells: Cells | None

    def split(self, pane: int) -> tuple[Scorebook, Cells | None, "_Matured | None"]:
        """What counts at the look at this pane, with the cells under their panes, and the rest if there is any."""
        count, own, later = int(self.looks.searchsorted(pane, "right")), None, None
        if self.cells is not None:
            own, later = self.cells.split(count - len(self.looks))
            own = replace(own, index=self.book.index[own.index])
            # The rows of one look are in order already.
            own = own if self.looks[0] == self.looks[count - 1] else Cells.merge([own])
        rest = _Matured(self.looks[count:], self.book[count:], later) if count < len(self.looks) else None
        return self.book[:count], own, rest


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
        # The panes and the last rows of the looks that the join has yet to be asked about, and what it gave for others.
        self._unasked = np.zeros((2, 0), np.int64)
        self._asked = self._unasked[0]
        self._matured: _Matured | None = None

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

    def take(self, panes: ArrayLike, rows: ArrayLike) -> None:
        """The panes of the next looks, and the records up to the end of each. Until the last, nothing else arrives."""
        self._unasked = np.array([panes, rows], np.int64)

    def score(self, pane: int, *, final: bool = False) -> bool:
        """Measure what has matured at those looks, up to the one at this pane, and say whether there was any."""
        scored = self._enter_matured(pane)
        while self._unasked.size and self._unasked[0, 0] <= pane:
            # Each lesson changes how the next labels are tallied and watched.
            count = 1 if self._learning and self.join.has_labels else self._unasked.shape[1]
            (panes, rows), self._unasked = self._unasked[:, :count], self._unasked[:, count:]
            self._ask(panes, rows, final=final)
            scored |= self._enter_matured(pane)
        if self.by_segment:
            self.expected_cells.forget(pane + 1 - self.closed.reach, pane)
        return scored

    @property
    def due(self) -> list[int]:
        """The panes of some of the looks that wait. Before the first of them, `fall` stays as it is."""
        return [*self._unasked[0, :1].tolist(), *(self.watch.due if self.watch else ())]

    def withheld_from(self, labels: int) -> int | None:
        """Of the looks that the join was last asked about, the first at which it holds back so many labels."""
        found = self._asked[self.join.withheld >= labels]
        return int(found[0]) if len(found) else None

    @property
    def _learning(self) -> bool:
        return not (self.scoring.norms or self._lessons.done)

    def _ask(self, panes: NDArray[np.int64], rows: NDArray[np.int64], *, final: bool) -> None:
        self._asked = panes
        if (outcomes := self.join.release(panes, rows, final=final)) is None:
            return
        self._matured = looks, book, _ = self._tallied(outcomes)
        if self.watch and not self._learning and (tested := self._tested(book)).any():
            self.watch.take(book if tested.all() else book[tested], looks[tested])

    def _tested(self, book: Scorebook) -> NDArray[np.bool_]:
        tested = np.ones(len(book), np.bool_)
        for first, end in self._excused:
            tested &= (book.index < first) | (book.index >= end)
        return tested

    def _tallied(self, outcomes: Outcomes) -> _Matured:
        turns = (outcomes.panes[1:] != outcomes.panes[:-1]) | (outcomes.looks[1:] != outcomes.looks[:-1])
        groups = np.append(0, np.cumsum(turns))
        starts, held = np.append(0, np.flatnonzero(turns) + 1), self.closed.panes
        index, scoring, learnt = outcomes.panes[starts], self.scoring, self._lessons.norms
        scoring = replace(scoring, sheet=scoring.sheet.capping(learnt.totals)) if learnt else scoring
        tallies = scoring.measured(outcomes.predicted, outcomes.given, outcomes.truth, groups, len(index))
        # Of a pane that is no longer held, only the places of its labelled records are known.
        ends = np.minimum.reduceat(outcomes.rows, starts), np.maximum.reduceat(outcomes.rows, starts) + 1
        rows, places = np.column_stack(ends), np.searchsorted(held.index, index)
        known = np.flatnonzero(np.append(held.index, 2**62)[places] == index)
        rows[known, 1] = self.closed.ends[places[known]]
        rows[known, 0] = rows[known, 1] - held.rows[places[known]]
        cells = self.by_segment.measured(outcomes, groups, np.arange(-len(index), 0)) if self.by_segment else None
        return _Matured(outcomes.looks[starts], Scorebook(index, rows, tallies), cells)

    def _enter_matured(self, pane: int) -> bool:
        if self._matured is None or self._matured.looks[0] > pane:
            return False
        book, cells, self._matured = self._matured.split(pane)
        # The cells never reach further back than the book once did.
        oldest = int(self.book.index[:1].min(initial=book.index[0]))
        self._enter(book)
        if self._learning:
            self._learn(book)
        if cells is not None:
            self.measured_cells.add(cells)
            self.measured_cells.forget(max(oldest, int(self.book.index[0])), pane)
        if self.watch:
            self.watch.look(pane)
        return True

    def _enter(self, book: Scorebook) -> None:
        self.book = self.book.plus(book)[-self.closed.reach :]

    def _learn(self, book: Scorebook) -> None:
        """Watch these panes at once, by the norms of each lesson that they complete."""
        book = book[self._tested(book)]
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
        self._learn(book)
