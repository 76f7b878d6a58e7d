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
    """`band` (2, windows, gaps) has the least and the most that each of a rule's gaps may be, for one record.

    The gaps that are `learning` are not tested, and their band takes in what the windows show for `panes` panes. The
    changed column may have any season, so those must span the longest one.
    """

    def __init__(self, rule: Rule, windows: Sequence[int], panes: int) -> None:
        self._rule, self._windows, self._panes = rule, np.array(windows), panes
        self._band = np.zeros((2, len(windows), len(rule.gap_signals)))
        self._learning = np.zeros(len(rule.gap_signals), np.bool_)
        self._since = self._until = 0

    def take(self, sums: Floats, signals: Sequence[int], since: int) -> None:
        """Accept the longest window of these `sums`, and learn the `signals` from the pane `since` on."""
        gaps, rows = self._rule.gaps(sums[-1])
        self._widen(np.broadcast_to(gaps / np.maximum(rows, 1), self._band.shape[1:]))
        self._learning |= np.isin(self._rule.gap_signals, signals)
        self._since, self._until = since, max(self._until, since + self._panes)

    def _widen(self, ratios: Floats) -> None:
        np.minimum(self._band[0], ratios, out=self._band[0])
        np.maximum(self._band[1], ratios, out=self._band[1])

    def learn(self, sums: Floats, pane: int) -> None:
        """From the sums (windows, terms) of the look at this pane."""
        if not self._learning.any():
            return
        gaps, rows = self._rule.gaps(sums)
        self._widen(gaps / np.maximum(rows, 1) * self._learning * (pane + 1 - self._windows >= self._since)[:, None])
        if pane + 1 >= self._until:
            # A longer window has been seen too seldom, and lies within what its parts have shown.
            seen = max(int(np.searchsorted(self._windows, self._panes // 2, "right")), 1)
            own = self._band[:, seen - 1 :, self._learning]
            own[0], own[1] = own[0].min(axis=0), own[1].max(axis=0)
            self._band[:, seen - 1 :, self._learning], self._learning = own, np.zeros_like(self._learning)

    def postpone(self, pane: int) -> None:
        """Nothing is learnt from the panes before this one."""
        self._since, self._until = pane, pane + self._panes

    def rewind(self, pane: int) -> None:
        self._since, self._until = min(self._since, pane), min(self._until, pane + self._panes)

    def excuse(self, sums: Floats) -> Floats:
        """The sums (windows, terms) of one look, without the part of their gaps that is accepted."""
        gaps, rows = self._rule.gaps(sums)
        return self._rule.excuse(sums, np.where(self._learning, gaps, gaps.clip(*self._band * rows)))

    def excuse_panes(self, terms: Floats) -> Floats:
        """The same for (panes, terms), each by as much as they are together."""
        gaps, rows = self._rule.gaps(terms)
        return self._rule.excuse(
            terms, rows * (gaps.sum(axis=0) / np.maximum(rows.sum(axis=0), 1)).clip(*self._band[:, -1])
        )

    def state(self) -> State:
        return {"band": self._band.copy(), "learning": self._learning.copy(), "panes": [self._since, self._until]}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Every rule's gaps begin with those of the probes, which a change of rule therefore keeps."""
        shared = min(len(self._learning), len(state["learning"]))
        self._band[..., :shared], self._learning[:shared] = state["band"][..., :shared], state["learning"][:shared]
        self._since, self._until = state["panes"]
