"""The terms of the closed panes, and their sums less what has been accepted."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.accepted import Accepted
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.rules import Rule, probe_sums
from streamdrift.detection.drift.windows import Windows
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.panes.tape import Tape


class Terms:
    """What the `rule` adds up, for each of the `closed` panes. `accepted` is None until an incident has been."""

    def __init__(self, calibration: Calibration, rule: Rule, closed: Closed) -> None:
        self.calibration, self.rule, self.closed = calibration, rule, closed
        self.accepted: Accepted | None = None
        self._windows, self._tape = np.array(calibration.windows), Tape(rule.terms(closed.panes))

    def add(self, panes: Panes, rows_before: int) -> range:
        """Close these panes, and give their places."""
        self._tape.drop(self.closed.forget())
        self._tape.add(self.rule.terms(self.closed.add(panes, rows_before)))
        return range(len(self.closed.panes) - len(panes), len(self.closed.panes))

    def renew(self) -> None:
        """After the closed panes have been rewound or restored."""
        self._tape = Tape(self.rule.terms(self.closed.panes))

    def windows(self, places: range) -> Windows:
        return Windows.over(self._tape.rows, self.closed.panes.index, self._windows, places)

    def learn(self, windows: Windows, panes: NDArray[np.int64]) -> None:
        """Show the looks at these panes to what is being accepted."""
        if self.accepted and self.accepted.learnt_at is not None:
            for looks, sums in windows.parts():
                self.accepted.learn(sums, panes[looks])

    def strength_in(self, windows: Windows) -> Scores:
        if self.accepted is None:
            return self.rule.strength_in(windows)
        return np.concatenate([self.rule.strength(self.accepted.excuse(sums)) for _, sums in windows.parts()])

    def together(self, start: int, end: int) -> NDArray[np.float64]:
        """(panes, 3, probes), of the panes at these places, excused as one stretch."""
        return self._excused(self._tape.rows[start:end])

    def singly(self, start: int, end: int) -> NDArray[np.float64]:
        """The same, with each pane excused by itself."""
        sums: NDArray[np.float64] = self._excused(self._tape.rows[None, start:end])[0]
        return sums

    def _excused(self, terms: NDArray[np.float64]) -> NDArray[np.float64]:
        return probe_sums(self.calibration.probes, self.accepted.excuse_panes(terms) if self.accepted else terms)
