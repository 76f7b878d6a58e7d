"""The measured quality of the model, watched for a fall. This sees what no test of the inputs can.

Each metric is one probe, and is judged like a column: against its seasons, through the same windows, by thresholds
from the replay of the reference. Its panes are those whose labels have come.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Signal
from streamdrift.core.spans import Span
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.judge import Judge
from streamdrift.detection.drift.rules import Thresholds, probe_sums
from streamdrift.diagnosis.quality.metrics import Floats, Limit
from streamdrift.diagnosis.quality.norms import Norms, ratios
from streamdrift.diagnosis.quality.scorebook import Scorebook
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.panes.sampling import Sample
from streamdrift.panes.summariser import Summary
from streamdrift.schema import Schema

# The columns aim at half of the budget, which leaves room for the losses to aim at half as much again.
_BUDGET_SHARE = 0.5
_NO_COLUMNS = Schema(())


class _LossRule(Thresholds):
    """The sums of its panes are their terms. `rises` are the smallest that matter, in deviations of one record."""

    def __init__(self, norms: Norms, rises: Floats, budget_looks: float) -> None:
        super().__init__(norms.calibration, budget_looks / _BUDGET_SHARE, 0.0)
        self._rises = np.maximum(rises, 1e-9)

    def terms(self, panes: Panes) -> Floats:
        return panes.sums.astype(np.float64)

    def strength(self, sums: Floats) -> Scores:
        above, below, expected = np.moveaxis(probe_sums(self._probes, sums), -2, 0)
        worth = np.clip((above - expected) / np.maximum(below, 1) / self._rises, 0, 1e6)
        # As with a column's minimum effect: a large rise leaves the strength whole, and one near the limit cannot flap.
        return np.asarray(np.minimum(super().strength(sums), worth * np.maximum(worth, 1)), np.float32)


class PerformanceWatch:
    """`onset` is the pane at which a fall began, for as long as it lasts."""

    def __init__(self, norms: Norms, limits: Mapping[str, Limit], hop: Span, budget_looks: float) -> None:
        self._norms, calibration = norms, norms.calibration
        rises = [limits[name].rise(norms.usual[name].loss) if name in limits else np.inf for name in norms.watched]
        rule = _LossRule(norms, np.array(rises) / norms.deviations, budget_looks)
        # The terms of panes whose labels came after those of a later one. They count with the next.
        self._behind = np.zeros((3, len(norms.watched)))
        none = np.zeros(0, np.int64)
        blank = Summary(_panes(none, np.zeros((0, *self._behind.shape))), Sample(_NO_COLUMNS.empty(), none))
        self._closed = Closed(blank, calibration.windows[-1], 0)
        self._judge = Judge(calibration, rule, hop, np.isfinite(rises), self._closed)
        self.onset: int | None = None

    def add(self, book: Scorebook) -> None:
        norms, seen = self._norms, self._closed.panes.index
        above, below = ratios(norms.sheet, norms.watched, norms.influence, book.tallies)
        probes = norms.calibration.probes
        terms = np.stack([above, below, below * norms.calibration.seasons.expected(probes, book.index)], axis=1)
        terms *= probes.trimming(below.max(axis=1))[:, None, None]
        late = len(book.before(seen[-1] + 1)) if len(seen) else 0
        self._behind += terms[:late].sum(axis=0)
        if late == len(book):
            return
        terms[late], self._behind = terms[late] + self._behind, 0 * self._behind
        for verdict in self._judge.judge(_panes(book.index[late:], terms[late:]), 0):
            for place in verdict.joined.values():
                self.onset = int(self._closed.panes.index[place])
        self.onset = self.onset if self._judge.alarms else None

    def signal(self) -> Signal | None:
        """The evidence at the newest labelled pane, without a sentence."""
        return self._judge.signals([0])[0] if len(self._closed.panes) else None

    def rewind(self, pane: int) -> None:
        self._closed.rewind(pane)
        self._judge.rewind(pane)
        self.onset = None if self.onset is None else min(self.onset, pane)

    def state(self) -> State:
        judged = {"closed": self._closed.state(_NO_COLUMNS), "judge": self._judge.state()}
        return judged | {"behind": self._behind.copy(), "onset": self.onset}

    def restore(self, state: Mapping[str, Any]) -> None:
        """A fall ends if harm is no longer judged by its metric."""
        self._closed.restore(state["closed"], _NO_COLUMNS)
        self._judge.restore(state["judge"])
        self._behind, self.onset = state["behind"].copy(), state["onset"] if self._judge.alarms else None


def _panes(index: NDArray[np.int64], terms: Floats) -> Panes:
    rows, none = np.ceil(terms[:, 1].max(axis=1)).astype(np.int64), np.zeros((len(index), 0), np.float32)
    sums = terms.reshape(len(index), terms.shape[1] * terms.shape[2]).astype(np.float32)
    return Panes(index, np.maximum(rows, 1), sums, none.astype(np.float64), none, none, 0 * index)
