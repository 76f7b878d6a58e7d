"""What is usual for the model: its losses over a whole reference, and how they vary."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamdrift.core.ports import State
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.diagnosis.quality.metrics import Floats, Level
from streamdrift.diagnosis.quality.sheet import BY_CLASS, Sheet
from streamdrift.diagnosis.quality.spread import Spread

# With so many samples, their mean errs by a sixth of the error of one.
_DRAWS = 36


@dataclass(frozen=True)
class Law:
    """How one metric behaves while nothing is wrong: a `calibration` with a single probe.

    `influence` turns capped tallies into the sum of the metric's influence function (Hampel 1974), in units of
    `deviation`, which is that of one record.
    """

    influence: Floats
    deviation: float
    calibration: Calibration

    def state(self) -> State:
        return {"influence": self.influence, "deviation": self.deviation, "calibration": self.calibration.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Law":
        return cls(state["influence"], state["deviation"], Calibration.from_state(state["calibration"]))


@dataclass(frozen=True)
class Norms:
    """`totals` are the measured tallies. Each metric that they give has a law, and a spread for each of `windows`."""

    sheet: Sheet
    totals: Floats
    windows: tuple[int, ...]
    spreads: Mapping[str, tuple[Spread, ...]]
    laws: Mapping[str, Law]

    @cached_property
    def usual(self) -> dict[str, Level]:
        return self.sheet.levels(self.totals)

    def like(self, level: Level) -> Level | None:
        """The usual level for as few records, where that differs: a mean over classes falls as the rare ones thin out.

        Its variance is that of such samples.
        """
        name = level.metric.name
        if self.sheet.classes <= 2 or name not in BY_CLASS or level.count >= self.usual[name].count:
            return None
        losses = self.sheet.losses(name, self.sheet.thinned(self.totals, level.count, _DRAWS))[0]
        losses = losses[np.isfinite(losses)]
        return replace(self.usual[name], loss=float(losses.mean()), variance=float(losses.var()))

    def spread(self, metric: str, panes: int) -> Spread:
        """That of the longest window that is no longer than so many panes."""
        return self.spreads[metric][max(bisect(self.windows, panes) - 1, 0)]

    def state(self) -> State:
        def spelled(each: Spread) -> list[float]:
            return [each.bias, each.sampling, each.between, each.freedom, each.wander]

        metrics = [
            {"metric": metric, "spreads": np.array(list(map(spelled, self.spreads[metric]))), "law": law.state()}
            for metric, law in self.laws.items()
        ]
        return {"totals": self.totals, "windows": self.windows, "metrics": metrics}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], sheet: Sheet) -> "Norms":
        metrics = {each["metric"]: each for each in state["metrics"]}
        spreads = {name: tuple(Spread(*row) for row in each["spreads"].tolist()) for name, each in metrics.items()}
        laws = {name: Law.from_state(each["law"]) for name, each in metrics.items()}
        return cls(sheet, state["totals"], tuple(state["windows"]), spreads, laws)


def ratio_of(sheet: Sheet, metric: str, influence: Floats, tallies: Floats) -> Floats:
    """(2, panes, 1): the sum of the metric's influence in each pane, and the records that bear on it."""
    return np.stack([sheet.capped(tallies) @ influence, sheet.losses(metric, tallies)[2]])[:, :, None]
