"""The measured quality of the model, watched for a fall. This sees what no test of the inputs can.

Each metric is judged like a column: against its seasons, through the same windows, and by thresholds from
the replay of the reference. Its panes are those whose labels have come.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Signal
from streamdrift.core.spans import Span
from streamdrift.detection.drift.alarms import Verdict
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.judge import Judge
from streamdrift.detection.drift.rules import Thresholds, probe_sums
from streamdrift.diagnosis.quality.metrics import Floats, Limit
from streamdrift.diagnosis.quality.norms import Law, Norms, ratio_of
from streamdrift.diagnosis.quality.scorebook import Scorebook
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.panes.sampling import Sample
from streamdrift.panes.summariser import Summary
from streamdrift.schema import Schema

_NO_COLUMNS = Schema(())
# Thresholds count every look and window beyond them as an alarm, though those of a single probe come together. Without
# this allowance the losses of six real models used an eighth of the budget, and with it a little over a quarter.
_CROSSINGS_PER_ALARM = 4


class _LossRule(Thresholds):
    """The sums of its panes are their terms. `rise` is the smallest that matters, in the metric's own units."""

    def __init__(self, law: Law, rise: float, budget_looks: float) -> None:
        super().__init__(law.calibration, budget_looks / _CROSSINGS_PER_ALARM, 0.0)
        self._rise = max(rise / law.deviation, 1e-9)

    def terms(self, panes: Panes) -> Floats:
        return panes.sums.astype(np.float64)

    def strength(self, sums: Floats) -> Scores:
        above, below, expected = np.moveaxis(probe_sums(self._probes, sums), -2, 0)
        worth = np.clip((above - expected) / np.maximum(below, 1) / self._rise, 0, 1e6)
        # As with a column's minimum effect: a large rise leaves the strength whole, and one near the limit cannot flap.
        return np.asarray(np.minimum(super().strength(sums), worth * np.maximum(worth, 1)), np.float32)


class _MetricWatch:
    def __init__(self, norms: Norms, metric: str, limit: Limit, hop: Span, budget_looks: float) -> None:
        self._sheet, self._metric, self._law = norms.sheet, metric, norms.laws[metric]
        usual = self._sheet.losses(metric, self._sheet.capped(norms.totals))[0]
        rule = _LossRule(self._law, limit.rise(float(usual)), budget_looks)
        none, calibration = np.zeros(0, np.int64), self._law.calibration
        blank = Summary(_panes(none, np.zeros((0, 3))), Sample(_NO_COLUMNS.empty(), none))
        self._closed = Closed(blank, calibration.windows[-1], 0)
        self._judge = Judge(calibration, rule, hop, np.ones(1, np.bool_), self._closed)
        # The terms of panes whose labels came after those of a later one. They count with the next.
        self._behind = np.zeros(3)
        self.onset: int | None = None
        # The looks that the newest panes wait for, and how many of those panes no verdict has covered yet.
        self._looks, self._undecided = none, 0
        self._verdicts: Iterator[Verdict] = iter(())

    def take(self, book: Scorebook, looks: NDArray[np.int64]) -> None:
        calibration, seen = self._law.calibration, self._closed.panes.index
        above, below = ratio_of(self._sheet, self._metric, self._law.influence, book.tallies)
        terms = np.hstack([above, below, below * calibration.seasons.expected(calibration.probes, book.index)])
        terms *= calibration.probes.trimming(below)
        timely = book.index > np.maximum.accumulate(np.append(seen[-1] if len(seen) else -(2**62), book.index[:-1]))
        sums = np.zeros((np.count_nonzero(timely) + 1, 3))
        sums[0] = self._behind
        np.add.at(sums, np.cumsum(timely) - timely, terms)
        self._behind, self._looks, self._undecided = sums[-1].copy(), looks[timely], len(sums) - 1
        if self._undecided:
            self._verdicts = self._judge.judge(_panes(book.index[timely], sums[:-1]), 0)

    def look(self, pane: int) -> None:
        self._looks = self._looks[self._looks.searchsorted(pane, "right") :]
        while self._undecided > len(self._looks):
            verdict = next(self._verdicts)
            self._undecided -= len(verdict.places)
            for place in verdict.joined.values():
                self.onset = int(self._closed.panes.index[place])
            self.onset = self.onset if self._judge.alarms else None

    @property
    def due(self) -> list[int]:
        return [int(self._looks[-self._undecided])] if self._undecided else []

    def signal(self) -> Signal | None:
        seen = len(self._closed.panes) - len(self._looks)
        return self._judge.signals([0], seen - 1)[0] if seen else None

    def accept(self) -> None:
        self._judge.accept()
        self.onset = None

    def unlearn(self, first: int, end: int) -> None:
        if len(self._closed.panes) and first <= self._closed.panes.index[-1]:
            self._judge.unlearn(first, end)
        self.onset = self.onset if self._judge.alarms else None

    def rewind(self, pane: int) -> None:
        self._closed.rewind(pane)
        self._judge.rewind(pane)
        self.onset = None if self.onset is None else min(self.onset, pane)

    def state(self) -> State:
        judged = {"closed": self._closed.state(_NO_COLUMNS), "judge": self._judge.state()}
        return {"metric": self._metric, **judged, "behind": self._behind.copy(), "onset": self.onset}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._closed.restore(state["closed"], _NO_COLUMNS)
        self._judge.restore(state["judge"])
        self._behind, self.onset = state["behind"].copy(), state["onset"]


class PerformanceWatch:
    """The columns aim at half of the budget. The metrics in `limits` share the other half equally."""

    def __init__(self, norms: Norms, limits: Mapping[str, Limit], hop: Span, budget_looks: float) -> None:
        self._watches = {
            metric: _MetricWatch(norms, metric, limit, hop, budget_looks * len(limits))
            for metric, limit in limits.items()
            if metric in norms.laws
        }

    @property
    def onset(self) -> int | None:
        """The pane at which a fall began, for as long as it lasts."""
        return min((each.onset for each in self._watches.values() if each.onset is not None), default=None)

    def take(self, book: Scorebook, looks: NDArray[np.int64]) -> None:
        """Each of these panes counts from the `look` at its pane in `looks`, which ascend. No earlier one waits."""
        for each in self._watches.values():
            each.take(book, looks)

    def look(self, pane: int) -> None:
        """Take the looks up to this pane."""
        for each in self._watches.values():
            each.look(pane)

    @property
    def due(self) -> list[int]:
        """Some of the looks that wait. Before the first of them, `onset` stays as it is."""
        return [pane for each in self._watches.values() for pane in each.due]

    def add(self, book: Scorebook) -> None:
        """These panes count at once."""
        self.take(book, np.zeros(len(book), np.int64))
        self.look(0)

    def signal(self) -> Signal | None:
        """The strongest evidence at the newest labelled pane, without a sentence."""
        found = (signal for each in self._watches.values() if (signal := each.signal()))
        strongest = min(found, key=lambda signal: signal.pvalue or 2, default=None)
        if strongest is None or strongest.pvalue is None:
            return strongest
        return replace(strongest, pvalue=min(strongest.pvalue * len(self._watches), 1.0))

    def accept(self) -> None:
        """The losses as they now are become normal."""
        for each in self._watches.values():
            each.accept()

    def unlearn(self, first: int, end: int) -> None:
        """These panes have turned out to be expected."""
        for each in self._watches.values():
            each.unlearn(first, end)

    def rewind(self, pane: int) -> None:
        for each in self._watches.values():
            each.rewind(pane)

    def state(self) -> list[State]:
        return [each.state() for each in self._watches.values()]

    def restore(self, state: Sequence[Mapping[str, Any]]) -> None:
        """A fall ends if harm is no longer judged by its metric."""
        for each in state:
            if each["metric"] in self._watches:
                self._watches[each["metric"]].restore(each)


def _panes(index: NDArray[np.int64], terms: Floats) -> Panes:
    rows, none = np.maximum(np.ceil(terms[:, 1]).astype(np.int64), 1), np.zeros((len(index), 0), np.float32)
    return Panes(index, rows, terms.astype(np.float32), none.astype(np.float64), none, none, 0 * index)
