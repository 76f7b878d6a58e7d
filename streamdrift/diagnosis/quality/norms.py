"""What is usual for the model: its losses over a whole reference, and how they vary."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamdrift.core.ports import State
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.diagnosis.quality.metrics import Floats, Level
from streamdrift.diagnosis.quality.sheet import Sheet
from streamdrift.diagnosis.quality.spread import Spread


@dataclass(frozen=True)
class Norms:
    """`totals` are the measured tallies, and `spreads` has for each metric one for each of the calibration's windows.

    The `calibration` has a probe for each metric in `watched`. A row of `influence` turns capped tallies into the sum
    of that metric's influence function (Hampel 1974), in units of its `deviations`, which are those of one record.
    """

    sheet: Sheet
    totals: Floats
    spreads: Mapping[str, tuple[Spread, ...]]
    watched: tuple[str, ...]
    influence: Floats
    deviations: Floats
    calibration: Calibration

    @cached_property
    def usual(self) -> dict[str, Level]:
        return self.sheet.levels(self.totals)

    def spread(self, metric: str, panes: int) -> Spread:
        """That of the longest window that is no longer than so many panes."""
        at = int(np.searchsorted(self.calibration.windows, panes, "right")) - 1
        return self.spreads[metric][max(at, 0)]

    def state(self) -> State:
        def spelled(each: Spread) -> list[float]:
            return [each.bias, each.sampling, each.between, each.freedom, each.wander]

        spreads = np.array([[spelled(each) for each in self.spreads[metric]] for metric in self.sheet.metrics])
        linear = {"watched": self.watched, "influence": self.influence, "deviations": self.deviations}
        return {"totals": self.totals, "spreads": spreads, **linear, "calibration": self.calibration.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], sheet: Sheet) -> "Norms":
        by_metric = zip(sheet.metrics, state["spreads"].tolist(), strict=True)
        spreads = {metric: tuple(Spread(*each) for each in own) for metric, own in by_metric}
        linear = tuple(state["watched"]), state["influence"], state["deviations"]
        return cls(sheet, state["totals"], spreads, *linear, Calibration.from_state(state["calibration"]))


def ratios(sheet: Sheet, watched: tuple[str, ...], influence: Floats, tallies: Floats) -> tuple[Floats, Floats]:
    """For panes: the sum of each watched metric's influence, and the records that bear on it."""
    counts = np.column_stack([sheet.losses(metric, tallies)[2] for metric in watched])
    return sheet.capped(tallies) @ influence.T, counts
