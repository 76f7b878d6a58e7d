"""The measures of a model's quality. Each is the mean of a loss over the records that it applies to."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ERROR = "mean absolute error"
_STRETCHES = 10


def losses(metric: str, predicted: Floats, truth: Floats, rare: int | None) -> Floats:
    """Each record's loss, or NaN if it does not count towards the metric. Precision and recall are of class `rare`."""
    if metric == ERROR:
        return np.abs(predicted - truth)
    counts = ~np.isnan(predicted + truth)
    if metric != "accuracy":
        counts &= (predicted if metric == "precision" else truth) == rare
    return np.where(counts, predicted != truth, np.nan)


@dataclass(frozen=True)
class Level:
    """A mean loss over `count` records. `between` is its variance between stretches beyond that of sampling."""

    mean: float
    count: float
    variance: float
    between: float = 0.0

    @classmethod
    def of(cls, loss: Floats) -> "Level | None":
        loss = loss[~np.isnan(loss)]
        return cls(float(loss.mean()), len(loss), float(loss.var())) if len(loss) else None

    @classmethod
    def usual(cls, loss: Floats) -> "Level | None":
        """The level of a reference, from its losses in stream order."""
        level, loss = cls.of(loss), loss[~np.isnan(loss)]
        if level is None or len(loss) < 20 * _STRETCHES:
            return level
        spread = np.var([stretch.mean() for stretch in np.array_split(loss, _STRETCHES)], ddof=1)
        # Twice the chance variance, which ten stretches of independent records exceed one time in thirty.
        between = max(0.0, float(spread) - 2 * level.variance * _STRETCHES / len(loss))
        return cls(level.mean, level.count, level.variance, between)

    def interval(self, metric: str, z: float) -> tuple[float, float]:
        """Wilson's for a share, and the normal one for an error."""
        if metric == ERROR:
            half = z * math.sqrt(self.variance / max(1, self.count - 1))
            return max(0.0, self.mean - half), self.mean + half
        pull = z * z / self.count
        centre = (self.mean + pull / 2) / (1 + pull)
        half = math.sqrt(pull * self.mean * (1 - self.mean) + pull * pull / 4) / (1 + pull)
        return max(0.0, centre - half), min(1.0, centre + half)

    def state(self) -> list[float]:
        return [self.mean, self.count, self.variance, self.between]


def rise_interval(metric: str, level: Level, usual: Level, z: float) -> tuple[float, float]:
    """Bounds on how far the loss has risen, by Newcombe's method."""
    (low, high), (usual_low, usual_high) = level.interval(metric, z), usual.interval(metric, z)
    rise = level.mean - usual.mean
    return (
        rise - math.hypot(level.mean - low, usual_high - usual.mean),
        rise + math.hypot(high - level.mean, usual.mean - usual_low),
    )


def rise_z(metric: str, level: Level, usual: Level) -> float:
    """The rise in standard errors, allowing for the reference's own error and for its variance between stretches."""
    if metric == ERROR:
        variance = max(level.variance, usual.variance) / level.count + usual.variance / usual.count + usual.between
        return (level.mean - usual.mean) / math.sqrt(max(variance, 1e-300))
    # The arcsine keeps the far tail honest when errors are rare.
    rise = 2 * (math.asin(math.sqrt(level.mean)) - math.asin(math.sqrt(usual.mean)))
    return rise / math.sqrt(1 / level.count + 1 / usual.count + usual.between / max(usual.variance, 1e-12))


def tolerance(metric: str, usual: Level) -> float:
    """The rise in loss from which a shift is harmful."""
    return {"accuracy": 0.02, ERROR: 0.1 * usual.mean}.get(metric, 0.05)


def shown(metric: str, loss: float) -> float:
    """A loss as users read the metric."""
    return loss if metric == ERROR else 1 - loss
