"""One signal from the moment it crosses its threshold until its data has recovered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State

_VIEWS, _QUIET = ("strength", "rows", "quiet_strength", "quiet_rows"), ("quiet_looks", "quiet_since")
# An alarm older than this seldom gains a probe, so only one look in `_BLAME_EVERY` seeks one.
_OLD, _BLAME_EVERY = 16, 4


@dataclass
class Alarm:
    """`probes` are those of the signal that have crossed, and `signs` the directions in which they did.

    `views` (4, windows) is what each window has seen, as an `Outlook` works it out: the sums of strength, weighted by
    rows, and of rows, up to the look at which it last showed the change, and then since. `quiet` (2, windows) has the
    number of those later looks, and the pane of their first.

    `grace` is a number of looks that recovery must last, set when a recovery has proved short-lived.
    """

    views: NDArray[np.float64]
    quiet: NDArray[np.int64]
    probes: list[int] = field(default_factory=list)
    signs: list[int] = field(default_factory=list)
    looks: int = 0
    faded_looks: int = 0
    grace: int = 0

    @classmethod
    def raised(cls, windows: int, grace: int) -> "Alarm":
        return cls(np.zeros((len(_VIEWS), windows)), np.zeros((len(_QUIET), windows), np.int64), grace=grace)

    def blame(self, own: NDArray[np.floating]) -> None:
        """Take the signal's strengths (windows, probes) at one look."""
        windows, probes = np.nonzero(np.abs(own) >= 1)
        crossed = zip(probes.tolist(), map(int, np.sign(own[windows, probes]).tolist()), strict=True)
        for probe, sign in sorted(set(crossed) - set(zip(self.probes, self.signs, strict=True))):
            self.probes.append(probe)
            self.signs.append(sign)

    def rewind(self, pane: int) -> None:
        self.quiet[1] = np.minimum(self.quiet[1], pane)

    def state(self) -> State:
        views = zip(*self.views.tolist(), *self.quiet.tolist(), strict=True)
        return {
            "views": [dict(zip(_VIEWS + _QUIET, view, strict=True)) for view in views],
            "probes": list(self.probes),
            "signs": list(self.signs),
            "looks": self.looks,
            "faded_looks": self.faded_looks,
            "grace": self.grace,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Alarm":
        views, quiet = ([[view[key] for view in state["views"]] for key in keys] for keys in (_VIEWS, _QUIET))
        counts = state["looks"], state["faded_looks"], state["grace"]
        return cls(
            np.array(views, np.float64), np.array(quiet, np.int64), list(state["probes"]), list(state["signs"]), *counts
        )


def blamed(alarms: Mapping[int, Alarm], bounds: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The probes of these signals' alarms, numbered among all, and their signs. A signal's begin at its bound."""
    firsts = bounds[list(alarms)].tolist()
    probes = [first + probe for first, alarm in zip(firsts, alarms.values(), strict=True) for probe in alarm.probes]
    return np.array(probes, np.intp), np.array([sign for alarm in alarms.values() for sign in alarm.signs], np.intp)


def seeks_probes(ages: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether an alarm does at the look that follows so many."""
    seeks: NDArray[np.bool_] = (ages <= _OLD) | (ages % _BLAME_EVERY == 0)
    return seeks
