"""The strength of every probe in every window."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed

# In the order of strength.c.
_CONSTANTS = ("share", "error", "floor", "continuity", "unit", "skew", "tolerance", "doubling", "lowest", "highest")
_LIMITS = ("between", "usual_rows", "plain_up", "plain_down", "up", "down")


class Strength:
    """`detection.drift.rules.Thresholds.strength`.

    `constants` are (probes,) and `limits` (windows, probes). A pool is its place, its members and its freedom.
    """

    def __init__(
        self,
        constants: Mapping[str, NDArray[Any]],
        limits: Mapping[str, NDArray[Any]],
        pools: Sequence[tuple[int, int, float]],
        min_effect: float,
    ) -> None:
        self._windows, self._probes = limits["between"].shape
        if not all(0 < members <= place < self._probes for place, members, _ in pools):
            raise ValueError("A pool has members that are not among the probes.")
        self._constants = np.zeros((len(_CONSTANTS), -(-self._probes // 16) * 16), np.float32)
        self._constants[:, : self._probes] = [constants[name] for name in _CONSTANTS]
        self._limits = np.zeros((self._windows, len(_LIMITS), self._constants.shape[1]), np.float32)
        self._limits[..., : self._probes] = np.stack([limits[name] for name in _LIMITS], axis=1)
        self._pools, self._min_effect = np.array(pools, np.float64), float(min_effect)

    def __call__(
        self, library: Library, running: NDArray[np.float64], starts: NDArray[np.intp], ends: NDArray[np.intp]
    ) -> NDArray[np.float32]:
        """From the arrays of `detection.drift.windows.Windows` to (looks, windows, probes)."""
        rows = packed(np.column_stack([ends, starts]), np.int64, len(ends), 1 + self._windows)
        if rows.size and not 0 <= rows.min() <= rows.max() < len(running):
            raise ValueError("A window starts or ends outside the running sums.")
        output = np.empty((len(ends), self._windows, self._probes), np.float32)
        library.call(
            "score_windows",
            packed(running, np.float64, len(running), 3 * self._probes),
            rows,
            len(ends),
            self._windows,
            self._probes,
            self._constants,
            self._limits,
            self._constants.shape[1],
            self._pools,
            len(self._pools),
            self._min_effect,
            output,
        )
        return output
