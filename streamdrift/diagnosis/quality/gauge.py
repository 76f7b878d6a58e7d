"""A monitor's readings of its model: each metric over any recent period, measured or estimated."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import numpy as np

from streamdrift.core.results import Figure, Quality
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.diagnosis.quality.baseline import FEWEST_LABELS
from streamdrift.diagnosis.quality.join import FEWEST_SCORED
from streamdrift.diagnosis.quality.lessons import AMPLE_LABELS
from streamdrift.diagnosis.quality.measurer import Measurer
from streamdrift.diagnosis.quality.metrics import Floats, Level
from streamdrift.diagnosis.quality.norms import Norms
from streamdrift.diagnosis.quality.scoring import Scoring
from streamdrift.diagnosis.quality.spread import Estimate, Spread, on_steady_scale
from streamdrift.incidents.ledger import Place


class Stretch(NamedTuple):
    """The tallies of some panes. `start` and `end` are where the first and the one after the last begin."""

    tallies: Floats
    start: Place
    end: Place

    @property
    def rows(self) -> int:
        return self.end.row - self.start.row

    @property
    def panes(self) -> int:
        return self.end.pane - self.start.pane


def choose_window(scoring: Scoring, calibration: Calibration) -> int:
    """The one that comes nearest to holding ample records, and enough of a rare class."""
    prior, rare = scoring.baseline.prior, scoring.baseline.rare
    wanted = AMPLE_LABELS if prior is None or rare is None else max(AMPLE_LABELS, FEWEST_LABELS / (prior[rare] + 1e-9))
    rows_per_pane = calibration.rows_per_look * calibration.fill
    return min(calibration.windows, key=lambda panes: abs(np.log(panes * rows_per_pane / wanted)))


class Gauge:
    """`now` is the end of the newest tested pane. The latest figures are of `window` panes, or about `window_rows`.

    `time_of` gives the start of a pane, which with windows by count is known only while the pane is held.
    """

    def __init__(
        self, measurer: Measurer, window: int, window_rows: float, time_of: Callable[[int], datetime | None]
    ) -> None:
        self.measurer, self.window, self.window_rows, self.time_of = measurer, window, window_rows, time_of
        self.scoring, self.sheet, self._closed = measurer.scoring, measurer.scoring.sheet, measurer.closed
        self.now = Place(-(2**62), 0, None)

    @property
    def norms(self) -> Norms | None:
        return self.measurer.norms

    @property
    def expectation(self) -> Floats | None:
        """The tallies that were expected of the reference."""
        return self.scoring.expectation

    @property
    def _longest_gap(self) -> float:
        """A window of records, and twice the unlabelled ones that pass while an audit's labels gather to be scored."""
        return self.window_rows + 2 * FEWEST_SCORED * max(1 / self.measurer.book.labelled_share - 1, 0)

    def measured(self, since_pane: int) -> Stretch | None:
        """The panes from this one on whose labels have come, but none from before a window without any."""
        book = self.measurer.book
        if (first := int(book.index.searchsorted(since_pane))) == len(book):
            return None
        if len(holes := (book.gaps[first:] > self._longest_gap).nonzero()[0]):
            first += int(holes[-1]) + 1
        start = self._place(book.index[first], book.rows[first, 0])
        return Stretch(book.tallies[first:].sum(axis=0), start, self._place(book.index[-1] + 1, book.rows[-1, 1]))

    def latest_measured(self) -> Stretch | None:
        """With as many labels as a window usually has records, if only some records get one."""
        if not len(book := self.measurer.book):
            return None
        share = book.labelled_share
        panes = round(self.window / share) if share < 0.5 else self.window
        return self.measured(int(book.index[-1]) + 1 - panes)

    def expected(self, since_pane: int, end_pane: int | None = None) -> Stretch | None:
        """Those of these panes that are still held."""
        held, after = self._closed.panes, self.now.pane + 1
        wanted = max(since_pane, after - self._closed.reach), after if end_pane is None else min(end_pane, after)
        first, end = held.index.searchsorted(wanted).tolist()
        if first >= end or not self.scoring.expected_width:
            return None
        start = self._place(held.index[first], self._closed.ends[first] - held.rows[first])
        last = self._place(held.index[end - 1] + 1, self._closed.ends[end - 1])
        return Stretch(held.tallies[first:end].sum(axis=0), start, last)

    def latest_expected(self, since_pane: int = -(2**62)) -> Stretch | None:
        return self.expected(max(since_pane, self.now.pane + 1 - self.window))

    def _place(self, pane: np.integer, row: np.integer) -> Place:
        known = self.measurer.hop.timed or pane > self.now.pane + 1 - self._closed.reach
        return Place(int(pane), int(row), self.time_of(int(pane)) if known else None)

    def unlabelled(self, stretch: Stretch) -> int:
        """The records that have passed since a measured stretch."""
        return max(self.now.row - stretch.end.row, 0)

    def is_stale(self, stretch: Stretch) -> bool:
        """Whether labels have stopped: a window of records has waited twice as long as nearly all labels take."""
        waiting = self.unlabelled(stretch)
        return waiting > self.window_rows and waiting > self._longest_gap + 2 * self.measurer.join.delay

    def estimate(self, metric: str, stretch: Stretch, shift: float = 0.0, alike: float = 1.0) -> Estimate | None:
        """`shift` corrects it, on the steady scale, and `alike` is the share of the reference that bears on it."""
        if (level := self.sheet.level(metric, stretch.tallies)) is None:
            return None
        norms = self.scoring.norms if self.scoring.calibrated else None
        if norms is None or metric not in norms.usual:
            return Spread().around(level)
        # An estimate is no surer than the labels that calibrated it.
        return norms.spread(metric, stretch.panes).around(level, on_steady_scale(norms.usual[metric])[1] / alike, shift)

    def quality(self) -> tuple[Quality, ...]:
        """Without labels behind it, an estimate has no honest interval, and is left out."""
        measured, expected = self.latest_measured(), self.latest_expected() if self.scoring.calibrated else None
        return tuple(
            Quality(
                usual.metric,
                usual.reference,
                usual.limit,
                measured and figure_of(self.sheet.level(usual.metric, measured.tallies), measured),
                expected and figure_of(self.estimate(usual.metric, expected), expected),
            )
            for usual in self.scoring.usual_quality(self.measurer.norms, self.measurer.limits)
        )


def figure_of(level: Level | None, stretch: Stretch) -> Figure | None:
    start, end = stretch.start, stretch.end
    return Figure(*level.shown(), round(level.records), start.row, start.time, end.row, end.time) if level else None
