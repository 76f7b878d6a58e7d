"""What the windows may show once an incident has been accepted: anything from the reference to the accepted level.

It is the interval null of Hodges and Lehmann (1954), with one end at no change. So a return to the reference opens no
incident, and a change beyond the accepted one does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.drift.rules import Rule

Floats = NDArray[np.float64]


class Accepted:
    """For each window, the band has the least and the most that each of a rule's gaps may be, for one record.

    The gaps that are being learnt are not tested. Their range is taken over so many `panes`, which must span the
    longest season, since a changed column may have any.
    """

    def __init__(self, rule: Rule, windows: Sequence[int], panes: int) -> None:
        self._rule, self._windows, self._panes = rule, np.array(windows), panes
        self._band = np.zeros((2, len(windows), len(rule.gap_signals)))
        self._range = np.full_like(self._band, np.nan)
        self._learning = np.zeros(len(rule.gap_signals), np.bool_)
        self._since = 0

    def take(self, sums: Floats, signals: Sequence[int], since: int) -> None:
        """Accept the longest window of these `sums`, and learn the `signals` from the pane `since` on."""
        gaps, rows = self._rule.gaps(sums[-1])
        _widen(self._band, gaps / np.maximum(rows, 1))
        self._learning |= np.isin(self._rule.gap_signals, signals)
        self._since = since

    @property
    def learnt_at(self) -> int | None:
        """The pane from whose look on nothing is being learnt any more, or None if nothing is."""
        return self._since + self._panes - 1 if self._learning.any() else None

    def learn(self, sums: Floats, panes: NDArray[np.int64]) -> None:
        """From the sums (looks, windows, terms) of the looks at these panes."""
        if (last := self.learnt_at) is None:
            return
        looks = int(np.searchsorted(panes, last)) + 1
        gaps, rows = self._rule.gaps(sums[:looks])
        within = self._learning & (rows >= 1) & (panes[:looks, None] + 1 - self._windows >= self._since)[..., None]
        each = np.where(within, gaps / np.maximum(rows, 1), np.nan)
        _widen(self._range, np.fmin.reduce(each))
        _widen(self._range, np.fmax.reduce(each))
        if looks <= len(panes):
            self._finish()

    def _finish(self) -> None:
        low, high = self._range
        # A longer window has been seen too seldom, and lies within what its parts have shown.
        for window in range(1, len(self._windows)):
            seldom = np.isnan(low[window]) | (2 * self._windows[window] > self._panes)
            np.copyto(self._range[:, window], self._range[:, window - 1], where=seldom)
        # Thresholds know only how the reference varied, so the range is added again on either side.
        _widen(self._band, 2 * low - high)
        _widen(self._band, 2 * high - low)
        # When the change is taken back, a window holds only some hours of it.
        for window, panes in enumerate(self._windows.tolist()):
            for edge in self._range[:, window]:
                _widen(self._band[:, window:], edge * (panes / self._windows[window:])[:, None])
        self._range[...], self._learning[...] = np.nan, False

    def postpone(self, pane: int) -> None:
        """Nothing is learnt from the panes before this one."""
        self._since = pane

    def rewind(self, pane: int) -> None:
        self._since = min(self._since, pane)

    def excuse(self, sums: Floats) -> Floats:
        """The sums (..., windows, terms), without the part of their gaps that is accepted."""
        gaps, rows = self._rule.gaps(sums)
        return self._rule.excuse(
            sums, np.where(self._learning, gaps, gaps.clip(self._band[0] * rows, self._band[1] * rows))
        )

    def excuse_panes(self, terms: Floats) -> Floats:
        """The same for (panes, ..., terms), each by as much as they are together."""
        gaps, rows = self._rule.gaps(terms)
        together = gaps.sum(axis=0) / np.maximum(rows.sum(axis=0), 1)
        return self._rule.excuse(terms, rows * together.clip(*self._band[:, -1]))

    def state(self) -> State:
        held = {"band": self._band.copy(), "range": self._range.copy(), "learning": self._learning.copy()}
        return held | {"since": self._since}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Every rule's gaps begin with those of the probes, which a change of rule therefore keeps."""
        shared, self._since = min(len(self._learning), len(state["learning"])), state["since"]
        for own, name in ((self._band, "band"), (self._range, "range"), (self._learning, "learning")):
            own[..., :shared] = state[name][..., :shared]


def _widen(bounds: Floats, values: Floats) -> None:
    np.fmin(bounds[0], values, out=bounds[0])
    np.fmax(bounds[1], values, out=bounds[1])
