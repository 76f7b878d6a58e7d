"""What the replay of a reference taught: the law of each probe, and how probes share the budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.probes import Probes
from streamdrift.detection.drift.seasons import Seasons
from streamdrift.detection.drift.tails import Tails

# Signals share the budget by family, so that a noisy family cannot raise the thresholds of the others. The shares are
# priorities: any that add up to 1 keep the budget, as in weighted Bonferroni (Genovese, Roeder and Wasserman 2006).
_FAMILY = {"distribution": 0, "model": 0, "joint": 1}
_QUALITY = 2
FAMILY_SHARES = np.array([0.6, 0.25, 0.15])
# Probes overlap, so the effective number of tests may be this many times below their count. Not so for gaps and stuck
# values: most never occur in the reference, which therefore says nothing of their overlap.
_LARGEST_OVERLAP = np.array([5.0, 5.0, 1.0])


@dataclass(frozen=True)
class Calibration:
    """All that a decision needs from the reference.

    `between` is each probe's variance between windows beyond that of sampling, measured at `usual_rows`. They and
    `tails` have an axis for `windows`. `design_factor` is the root of the design effect within a pane (Kish 1965).

    A probe's surprisal is minus the log of its rate of crossings over its `weights`. The whole of a family passes a
    surprisal s at exp(-(s - offset) / slope) per look, and never less often than Bonferroni's bound has it for the
    least effective number of tests.
    """

    windows: tuple[int, ...]
    probes: Probes
    untested: Mapping[SignalName, str]
    seasons: Seasons
    totals: NDArray[np.float64]
    looks: int
    fill: float
    rows_per_look: float
    design_factor: NDArray[np.float32]
    between: NDArray[np.float32]
    usual_rows: NDArray[np.float32]
    tails: Tails
    offset: NDArray[np.float64]
    slope: NDArray[np.float64]

    def surprisal_for(self, rate: float) -> NDArray[np.float64]:
        """For each probe, the surprisal that keeps the whole monitor to `rate` false incidents a look."""
        family = self._families
        wanted = -np.log(rate * _shares(family))
        return np.maximum(self.offset + self.slope * wanted, self._bonferroni + wanted)[family]

    def rate_for(
        self, surprisal: NDArray[np.float64], chosen: NDArray[np.intp], *, fitted: bool = True
    ) -> NDArray[np.float64]:
        """The inverse of `surprisal_for`, for some probes. Unless `fitted`, it is by Bonferroni's bound alone."""
        family = self._families[chosen]
        logs = surprisal - self._bonferroni[family]
        if fitted:
            logs = np.minimum(logs, (surprisal - self.offset[family]) / self.slope[family])
        rate: NDArray[np.float64] = np.exp(-np.clip(logs, -50, 690)) / _shares(self._families)[family]
        return rate

    @cached_property
    def _families(self) -> NDArray[np.int64]:
        return families(self.probes)

    @property
    def _bonferroni(self) -> NDArray[np.float64]:
        bound: NDArray[np.float64] = np.log(2 * len(self.windows)) - np.log(_LARGEST_OVERLAP)
        return bound

    def state(self) -> State:
        return {
            "windows": self.windows,
            "probes": self.probes.state(),
            "untested": list(self.untested.items()),
            "seasons": self.seasons.state(),
            "totals": self.totals,
            "looks": self.looks,
            "fill": self.fill,
            "rows_per_look": self.rows_per_look,
            "clustering": self.design_factor,
            "wander": self.between,
            "usual_rows": self.usual_rows,
            "tails": self.tails.state(),
            "offset": self.offset,
            "slope": self.slope,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Calibration":
        return cls(
            tuple(state["windows"]),
            Probes.from_state(state["probes"]),
            {SignalName(*name): reason for name, reason in state["untested"]},
            Seasons.from_state(state["seasons"]),
            state["totals"],
            state["looks"],
            state["fill"],
            state["rows_per_look"],
            state["clustering"],
            state["wander"],
            state["usual_rows"],
            Tails.from_state(state["tails"]),
            state["offset"],
            state["slope"],
        )


def families(probes: Probes) -> NDArray[np.int64]:
    return np.array([_FAMILY.get(name.kind, _QUALITY) for name in probes.names], np.int64)[probes.signal]


def weights(probes: Probes) -> NDArray[np.float64]:
    """Each probe's part of its family's share: signals have equal parts. A probe that is not tested has almost none."""
    family = families(probes)
    parts: NDArray[np.float64] = probes.weight / np.bincount(family, probes.weight)[family]
    return np.maximum(parts, 1e-30)


def _shares(family: NDArray[np.int64]) -> NDArray[np.float64]:
    shares: NDArray[np.float64] = FAMILY_SHARES / FAMILY_SHARES[np.unique(family)].sum()
    return shares


def deflated(probes: Probes, z: Scores, design_factor: Scores) -> Scores:
    """Plain scores with Rao and Scott's (1992) correction for clustered records.

    It is made only on the side where the rarer outcome grows, as a burst makes it do.
    """
    return np.where((z > 0) == (probes.mean < 0.5), z / design_factor, z)
