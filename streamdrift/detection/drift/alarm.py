"""One signal from the moment it crosses its threshold until its data has recovered."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State

# Closing is hysteresis of our own design. Its levels are strengths, where 1 opens an incident and noise is about 0.2.
# A slight change is over when no window reaches _FADED, and is back at STIRRING.
_FADED, STIRRING = 0.45, 0.7
# A window whose mean was _CLEAR has seen a recovery when it stays _DROP below that mean, and below _REMNANT of it.
_CLEAR, _DROP, _REMNANT = 0.7, 0.4, 0.55
# Recovery must last so many looks, a quarter of the alarm's age between them, and hold _TRAFFIC of their usual rows.
_LEAST_PATIENCE, _MOST_PATIENCE, _TRAFFIC = 4, 8, 0.75


@dataclass
class _View:
    """What one window length has seen, weighted by rows. The `quiet` sums are those since it last spoke."""

    strength: float = 0.0
    rows: float = 0.0
    quiet_strength: float = 0.0
    quiet_rows: float = 0.0
    quiet_looks: int = 0
    quiet_since: int = 0


@dataclass
class Alarm:
    """`probes` are those of the signal that have crossed, and `signs` the directions in which they did.

    `grace` is a number of looks that recovery must last, set when a recovery has proved short-lived.
    """

    views: list[_View]
    probes: list[int] = field(default_factory=list)
    signs: list[int] = field(default_factory=list)
    looks: int = 0
    faded_looks: int = 0
    grace: int = 0

    @classmethod
    def raised(cls, windows: int, grace: int) -> "Alarm":
        return cls([_View() for _ in range(windows)], grace=grace)

    def blame(self, probes: NDArray[np.intp], signs: NDArray[np.floating]) -> None:
        known = set(zip(self.probes, self.signs, strict=True))
        for probe, sign in sorted(set(zip(probes.tolist(), map(int, signs), strict=True)) - known):
            self.probes.append(probe)
            self.signs.append(sign)

    def recovered_at(
        self, own: NDArray[np.floating], windows: Sequence[int], pane: int, rows: int, usual_rows: float
    ) -> int | None:
        """Take the signal's strengths (windows, probes) at one look. If the change is over, return a pane free of it.

        Long windows remember a change for days, so they are overruled by any window that saw it clearly and no longer
        does. Patience grows with the alarm's age and is counted in rows too, so that a quiet night closes nothing.
        """
        self.looks += 1
        patience = max(_LEAST_PATIENCE, min(self.looks // 4, _MOST_PATIENCE), self.grace)
        strengths, strongest = own.take(self.probes, axis=1) * self.signs, float(np.abs(own).max())
        highest, averages = strengths.max(axis=1).tolist(), (strengths.sum(axis=1) / len(self.probes)).tolist()
        recovered = None
        for view, strength, window in zip(self.views, averages, windows, strict=True):
            if not view.quiet_looks:
                view.quiet_since = pane
            view.quiet_strength += strength * rows
            view.quiet_rows += rows
            view.quiet_looks += 1
            # A window that crossed by luck has not seen the change clearly, so its mean starts from some silence.
            mean = view.strength / (view.rows + usual_rows * max(1, window / 4))
            if mean < _CLEAR or strength >= STIRRING or strength >= min(_REMNANT * mean, mean - _DROP):
                view.strength += view.quiet_strength
                view.rows += view.quiet_rows
                view.quiet_strength, view.quiet_rows, view.quiet_looks = 0.0, 0.0, 0
                continue
            wait = max(patience, window // 3)
            if view.quiet_looks >= wait and view.quiet_rows >= _TRAFFIC * wait * usual_rows and recovered is None:
                # A change that has only become weaker still shows in the longest window that the quiet stretch fills.
                filled = bisect(windows, pane + window - view.quiet_since) - 1
                if highest[filled] < STIRRING and averages[filled] < _FADED:
                    recovered = min(view.quiet_since, pane + 1 - windows[0])
        self.faded_looks = 0 if max(strongest, *highest) >= STIRRING else self.faded_looks + 1
        if recovered is None and max(highest) < _FADED and self.faded_looks >= max(patience, _MOST_PATIENCE):
            return pane - windows[-1]
        return recovered

    def rewind(self, pane: int) -> None:
        for view in self.views:
            view.quiet_since = min(view.quiet_since, pane)

    def state(self) -> State:
        views = [
            {
                "strength": view.strength,
                "rows": view.rows,
                "quiet_strength": view.quiet_strength,
                "quiet_rows": view.quiet_rows,
                "quiet_looks": view.quiet_looks,
                "quiet_since": view.quiet_since,
            }
            for view in self.views
        ]
        return {
            "views": views,
            "probes": list(self.probes),
            "signs": list(self.signs),
            "looks": self.looks,
            "faded_looks": self.faded_looks,
            "grace": self.grace,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Alarm":
        views = [
            _View(v["strength"], v["rows"], v["quiet_strength"], v["quiet_rows"], v["quiet_looks"], v["quiet_since"])
            for v in state["views"]
        ]
        blamed = list(state["probes"]), list(state["signs"])
        return cls(views, *blamed, state["looks"], state["faded_looks"], state["grace"])
