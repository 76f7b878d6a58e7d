"""The measured quality of the model, watched for a fall. This sees what no test of the inputs can.

River's ADWIN (Bifet and Gavaldà, 2007) finds where the losses last changed. The losses since then are compared with
the reference's.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import Signal
from streamdrift.diagnosis.harm.findings import HARMFUL, Finding, judge
from streamdrift.diagnosis.harm.join import Outcomes
from streamdrift.diagnosis.harm.metrics import ERROR, Floats, Level, losses, rise_z, tolerance

_KEPT = 10_000
_BLOCKS = 1000
_FEWEST = 20
_OUTLIER = 10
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
        # How many of the latest losses are tested: not those of a fall that has ended.
        self._in_play = dict.fromkeys(metrics, 0)
        self._fallen: dict[str, tuple[float, Level]] = {}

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
            self._in_play[metric] += int(counted.sum())
            if metric in self.usual and len(loss) >= _FEWEST:
                self._test(metric)

    def _test(self, metric: str) -> None:
        usual, fallen = self.usual[metric], metric in self._fallen
        raw = self._losses[metric][-max(_FEWEST, self._in_play[metric]) :]
        # One absurd label must neither page nor hide a real fall behind its variance.
        loss = (
            np.minimum(raw, usual.mean + _OUTLIER * math.sqrt(usual.variance))
            if metric == ERROR and usual.variance
            else raw
        )
        # Most of the time no recent stretch is even close, and river, which is slow to import, is not needed.
        excess = np.cumsum(loss[::-1] - usual.mean) / np.sqrt(np.arange(1, len(loss) + 1))
        if not fallen and excess[_FEWEST - 1 :].max() <= 3 * math.sqrt(usual.variance):
            return
        length = max(_FEWEST, _stable_length(loss))
        level, measured = (
            Level(float(each[-length:].mean()), length, float(each[-length:].var())) for each in (loss, raw)
        )
        z, (least_z, least) = rise_z(metric, level, usual), (_Z_CLOSE, 0.5) if fallen else (_Z_OPEN, 1.0)
        if z >= least_z and level.mean - usual.mean >= least * tolerance(metric, usual):
            self._fallen[metric] = z, measured
        elif fallen:
            del self._fallen[metric]
            self._in_play[metric] = length

    def signal(self) -> Signal | None:
        """The metric that has fallen furthest, while any has."""
        if not self._fallen:
            return None
        metric = max(self._fallen, key=lambda each: self._fallen[each][0])
        (z, level), usual = self._fallen[metric], self.usual[metric]
        pvalue = min(1.0, len(self._losses) * math.erfc(z / math.sqrt(2)) / 2)
        effect = (level.mean - usual.mean) / (level.mean if metric == ERROR else 1)
        words = judge("labels", metric, level, usual).description.rstrip(".")
        description = f"model: {words[0].lower()}{words[1:]}"
        return Signal(None, "performance", None, pvalue, effect, None, f"{level.count:.0f}rows", description)

    def findings(self, since_row: int) -> list[Finding]:
        """Each metric from `since_row` on, or since its fall if it has fallen."""
        findings = []
        for metric, usual in self.usual.items():
            if metric in self._fallen:
                findings.append(replace(judge("labels", metric, self._fallen[metric][1], usual), verdict=HARMFUL))
            elif level := Level.of(self._losses[metric][self._rows[metric] >= since_row]):
                findings.append(judge("labels", metric, level, usual))
        return findings

    def state(self) -> State:
        return {
            "rows": dict(self._rows),
            "losses": dict(self._losses),
            "in_play": dict(self._in_play),
            "usual": {metric: level.state() for metric, level in self.usual.items()},
            "fallen": {metric: [z, *level.state()] for metric, (z, level) in self._fallen.items()},
        }

    def restore(self, state: State) -> None:
        self._rows, self._losses, self._in_play = dict(state["rows"]), dict(state["losses"]), dict(state["in_play"])
        self.usual = {metric: Level(*level) for metric, level in state["usual"].items()}
        self._fallen = {metric: (z, Level(*level)) for metric, (z, *level) in state["fallen"].items()}


def _stable_length(loss: Floats) -> int:
    """How many of the latest losses follow the last change that ADWIN finds.

    The detector is run afresh on the kept losses, since its own state could only be saved by pickle.
    """
    from river.drift import ADWIN

    size = -(-len(loss) // _BLOCKS)
    blocks = loss[len(loss) % size :].reshape(-1, size).mean(axis=1)
    # ADWIN's bound has a term for values that span 0 to 1. Scaled up, blocks are judged by their variance alone.
    blocks = blocks * 3 / max(float(blocks.std()), 1e-12)
    detector, alarms = ADWIN(clock=4), []
    for index, block in enumerate(blocks.tolist(), 1):
        detector.update(block)
        if detector.drift_detected:
            alarms.append(index)
    # Its window still holds some of the old losses when it alarms, so the change is placed at the likeliest split.
    start = 0
    for alarm in alarms:
        stretch = blocks[start : None if alarm == alarms[-1] else alarm]
        before = np.arange(1, len(stretch))
        contrast = np.cumsum(stretch - stretch.mean())[:-1] ** 2 / (before * (len(stretch) - before))
        start += 1 + int(contrast[: alarm - start].argmax())
    return (len(blocks) - start) * size
