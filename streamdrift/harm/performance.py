"""The measured quality of the model, watched for a fall. This sees what no test of the inputs can.

River's ADWIN (Bifet and Gavaldà, 2007) finds where the losses last changed. The losses since then are compared with
the reference's.
"""

import math
from collections.abc import Mapping
from dataclasses import astuple, replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.harm.findings import HARMFUL, Finding, judge
from streamdrift.harm.join import Outcomes
from streamdrift.harm.metrics import ERROR, Floats, Level, losses, rise_z, tolerance
from streamdrift.ports import State
from streamdrift.results import Signal

_KEPT = 10_000
_BLOCKS = 1000
_FEWEST = 20
_Z_OPEN, _Z_CLOSE = 4.5, 2.0
# Without labels in the reference, this many of the first ones stand in for it.
_LEARNED = {"precision": 100, "recall": 100}
_LEARNED_OTHERWISE = 1000


class PerformanceWatch:
    """`usual` holds the level of each metric, from the reference or else from the first labels."""

    def __init__(self, metrics: tuple[str, ...], rare: int | None, usual: Mapping[str, Level]) -> None:
        self.usual = dict(usual)
        self._rare = rare
        self._rows: dict[str, NDArray[np.int64]] = {metric: np.empty(0, np.int64) for metric in metrics}
        self._losses: dict[str, Floats] = {metric: np.empty(0) for metric in metrics}
        self._fallen: dict[str, Level] = {}

    def add(self, outcomes: Outcomes) -> None:
        for metric in self._losses:
            loss = losses(metric, outcomes.predicted, outcomes.truth, self._rare)
            counted = ~np.isnan(loss)
            if not counted.any():
                continue
            rows = np.concatenate([self._rows[metric], outcomes.rows[counted]])
            loss = np.concatenate([self._losses[metric], loss[counted]])
            first = _LEARNED.get(metric, _LEARNED_OTHERWISE)
            if metric not in self.usual and len(loss) >= first and (usual := Level.usual(loss[:first])):
                self.usual[metric], rows, loss = usual, rows[first:], loss[first:]
            self._rows[metric], self._losses[metric] = rows[-_KEPT:].copy(), loss[-_KEPT:].copy()
            if metric in self.usual and len(loss) >= _FEWEST:
                self._test(metric)

    def _test(self, metric: str) -> None:
        loss, usual, fallen = self._losses[metric], self.usual[metric], metric in self._fallen
        # Most of the time no recent stretch is even close, and river, which is slow to import, is not needed.
        counts = np.arange(1, len(loss) + 1)
        excess = np.cumsum(loss[::-1] - usual.mean) / np.sqrt(counts)
        if not fallen and excess[_FEWEST - 1 :].max() <= 3 * math.sqrt(usual.variance):
            return
        level = Level.of(loss[-max(_FEWEST, _stable_length(loss)) :])
        self._fallen.pop(metric, None)
        if level is not None:
            z, least = (_Z_CLOSE, 0.5) if fallen else (_Z_OPEN, 1.0)
            if rise_z(metric, level, usual) >= z and level.mean - usual.mean >= least * tolerance(metric, usual):
                self._fallen[metric] = level

    def signal(self) -> Signal | None:
        """The metric that has fallen furthest, while any has."""
        if not self._fallen:
            return None
        metric = max(self._fallen, key=lambda each: rise_z(each, self._fallen[each], self.usual[each]))
        level, usual = self._fallen[metric], self.usual[metric]
        pvalue = min(1.0, len(self._losses) * math.erfc(rise_z(metric, level, usual) / math.sqrt(2)) / 2)
        effect = (level.mean - usual.mean) / (level.mean if metric == ERROR else 1)
        words = judge("labels", metric, level, usual).description.rstrip(".")
        description = f"model: {words[0].lower()}{words[1:]}"
        return Signal(None, "performance", None, pvalue, effect, None, f"{level.count:.0f}rows", description)

    def findings(self, since_row: int) -> list[Finding]:
        """Each metric from `since_row` on, or since its fall if it has fallen."""
        findings = []
        for metric, usual in self.usual.items():
            if metric in self._fallen:
                findings.append(replace(judge("labels", metric, self._fallen[metric], usual), verdict=HARMFUL))
            elif level := Level.of(self._losses[metric][self._rows[metric] >= since_row]):
                findings.append(judge("labels", metric, level, usual))
        return findings

    def state(self) -> State:
        levels = {"usual": self.usual, "fallen": self._fallen}
        plain = {name: {metric: astuple(level) for metric, level in each.items()} for name, each in levels.items()}
        return {"rows": dict(self._rows), "losses": dict(self._losses), **plain}

    def restore(self, state: State) -> None:
        self._rows, self._losses = dict(state["rows"]), dict(state["losses"])
        self.usual = {metric: Level(*level) for metric, level in state["usual"].items()}
        self._fallen = {metric: Level(*level) for metric, level in state["fallen"].items()}


def _stable_length(loss: Floats) -> int:
    """How many of the latest losses follow the last change that ADWIN finds.

    The detector is run afresh on the kept losses, since its own state could only be saved by pickle.
    """
    from river.drift import ADWIN

    size = -(-len(loss) // _BLOCKS)
    # ADWIN's bound has a term for values that span 0 to 1. Scaled up, blocks are judged by their variance alone.
    blocks = loss[len(loss) % size :].reshape(-1, size).mean(axis=1)
    blocks = blocks * 3 / max(float(blocks.std()), 1e-12)
    detector, start = ADWIN(clock=4), 0
    for index, block in enumerate(blocks.tolist(), 1):
        detector.update(block)
        if detector.drift_detected:
            start = index - int(detector.width)
    return (len(blocks) - start) * size
