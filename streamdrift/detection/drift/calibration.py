"""What the replay of a reference taught: the law of each probe, and how probes share the budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.detection.drift.deviations import Scores
from streamdrift.detection.drift.probes import Probes
from streamdrift.detection.drift.seasons import Seasons
from streamdrift.detection.drift.tails import Tails

# Signals share the budget by family, so that a noisy family cannot raise the thresholds of the others.
_FAMILY = {"distribution": 0, "model": 0, "joint": 1}
_QUALITY = 2
FAMILY_SHARES = np.array([0.6, 0.25, 0.15])
# What overlap between probes may give back of a plain Bonferroni correction. Gaps and stuck values get nothing back:
# most never occur in the reference, which therefore says nothing of their overlap.
_LARGEST_REFUND = np.log([5.0, 5.0, 1.0])


@dataclass(frozen=True)
class Calibration:
    """All that a decision needs from the reference. `wander`, `usual_rows` and `tails` have an axis for `windows`.

    A probe's surprise is minus the log of its rate of crossings, divided by its `weights`. The whole of a family
    passes a surprise s at exp(-(s - offset) / slope) per look, and never less often than Bonferroni's bound, less the
    largest refund, would have it.
    """

    windows: tuple[int, ...]
    probes: Probes
    untested: Mapping[SignalName, str]
    seasons: Seasons
    totals: NDArray[np.float64]
    looks: int
    fill: float
    rows_per_look: float
    clustering: NDArray[np.float32]
    wander: NDArray[np.float32]
    usual_rows: NDArray[np.float32]
    tails: Tails
    offset: NDArray[np.float64]
    slope: NDArray[np.float64]

    def surprise_for(self, rate: float) -> NDArray[np.float64]:
        """For each probe, the surprise that keeps the whole monitor to `rate` false incidents a look."""
        family = families(self.probes)
        wanted = -np.log(rate * _shares(family))
        return np.maximum(self.offset + self.slope * wanted, self._bonferroni + wanted)[family]

    def rate_for(
        self, surprise: NDArray[np.float64], chosen: NDArray[np.intp], *, fitted: bool = True
    ) -> NDArray[np.float64]:
        """The inverse of `surprise_for`, for some probes. Unless `fitted`, it is by Bonferroni's bound alone."""
        everyone = families(self.probes)
        family = everyone[chosen]
        logs = surprise - self._bonferroni[family]
        if fitted:
            logs = np.minimum(logs, (surprise - self.offset[family]) / self.slope[family])
        rate: NDArray[np.float64] = np.exp(-np.clip(logs, -50, 690)) / _shares(everyone)[family]
        return rate

    @property
    def _bonferroni(self) -> NDArray[np.float64]:
        bound: NDArray[np.float64] = np.log(2 * len(self.windows)) - _LARGEST_REFUND
        return bound

    def state(self) -> State:
        return dict(vars(self)) | {
            "probes": self.probes.state(),
            "untested": list(self.untested.items()),
            "seasons": self.seasons.state(),
            "tails": vars(self.tails),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Calibration":
        parts = {
            "windows": tuple(state["windows"]),
            "probes": Probes.from_state(state["probes"]),
            "untested": {SignalName(*name): reason for name, reason in state["untested"]},
            "seasons": Seasons.from_state(state["seasons"]),
            "tails": Tails(**state["tails"]),
        }
        return cls(**{**state, **parts})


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


def declustered(probes: Probes, z: Scores, clustering: Scores) -> Scores:
    """Plain scores with the clustering taken out on the side where the rarer outcome grows, as a burst makes it do."""
    return np.where((z > 0) == (probes.mean < 0.5), z / clustering, z)
