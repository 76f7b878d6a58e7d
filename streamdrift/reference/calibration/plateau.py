"""Lending the certainty of short windows to long ones, where dependence dies out before them."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.probes import Probes

# A window length is well measured when the reference holds this many of it.
_AMPLE = 32
_LENT_FREEDOM = 40.0


class Plateau:
    """A reference holds few long windows, so their variance is poorly known and a threshold for them would be huge.

    But if a signal's design effect, the variance of its plain scores, has stopped growing with the window while it was
    still well measured, and the longer windows agree with that, they borrow the design effect and degrees of freedom.
    Windows are given shortest first, after the design effects of single panes.
    """

    def __init__(self, probes: Probes, single: NDArray[np.float64], panes: int) -> None:
        self._probes, self._panes = probes, panes
        self._known = {1: single}
        self._trust = self._below(single, np.ones(len(probes)), 1.3, 1.7)

    def lend(self, window: int, effects: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The design effects that this window borrows, and their degrees of freedom."""
        if window * _AMPLE <= self._panes:
            if earlier := [length for length in self._known if 4 * length <= window]:
                self._trust = self._below(effects, self._known[max(earlier)], 1.25, 1.6)
            self._known[window] = effects
            return effects, np.zeros(len(effects))
        anchor = self._known[max(self._known)]
        noise = np.sqrt(window / self._panes)
        self._trust = np.minimum(self._trust, self._below(effects, anchor, 1 + 1.5 * noise, 1 + 3.5 * noise))
        alike = effects <= (1 + 5 * noise) * np.maximum(anchor, 1)
        return anchor, min(_LENT_FREEDOM, self._panes) * self._trust * alike

    def _below(
        self, now: NDArray[np.float64], before: NDArray[np.float64], full: float, none: float
    ) -> NDArray[np.float64]:
        """1 where the signal's design effects have grown by less than `full`, falling to 0 at `none`."""
        probes = self._probes
        growth = np.bincount(probes.signal, probes.weight * now / np.maximum(before, 1))
        trust: NDArray[np.float64] = np.clip((none - growth[probes.signal]) / (none - full), 0, 1)
        return trust
