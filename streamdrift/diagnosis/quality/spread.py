"""How far estimates stray from what labels then show, learnt by replaying the reference in its own order.

An estimate errs by sampling, and by all that the model's inputs do not tell of a day. The second does not shrink with
more records, so it is a random effect, with the prediction interval of Higgins, Thompson and Spiegelhalter (2009).
Both are taken on a scale that steadies the variance: the arcsine of a share, and the logarithm of any other loss.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from streamdrift.diagnosis.quality.metrics import METRICS, Floats, Level, Metric
from streamdrift.diagnosis.quality.sheet import Sheet

# The fewest with which Student's law has a variance.
_FEWEST_FREEDOM = 3.0


def steadied(metric: Metric, loss: Floats, variance: Floats, count: Floats) -> tuple[Floats, Floats]:
    """A loss and its variance on the steady scale, by the delta method."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if not metric.share:
            return np.log(loss), variance / loss**2
        loss = np.clip(loss, 0, 1)
        return np.arcsin(np.sqrt(loss)), np.where(variance > 0, variance / (loss * (1 - loss)), 1 / count) / 4


@dataclass(frozen=True)
class Estimate(Level):
    """The loss to expect of some records. Its `variance` is on the steady scale, with so many degrees of `freedom`."""

    freedom: float

    def interval(self, z: float) -> tuple[float, float]:
        half = float(stdtrit(self.freedom, ndtr(z))) * math.sqrt(self.variance)
        return moved(self.metric, self.loss, -half), moved(self.metric, self.loss, half)


class Spread(NamedTuple):
    """Of one metric over one length of window, on the steady scale.

    `bias` is the mean of measured less expected. The variance of that is `sampling` times the metric's own, which is
    less than all of it since the predictions are known, and `between`. `wander` is the variance between windows of
    the measured loss itself, beyond sampling.
    """

    bias: float = 0.0
    sampling: float = 1.0
    between: float = 0.0
    freedom: float = math.inf
    wander: float = 0.0

    @classmethod
    def fit(cls, sheet: Sheet, name: str, measured: Floats, expected: Floats, independent: float) -> "Spread | None":
        """From the tallies of windows that slide over a reference which is `independent` times as long as one."""
        metric, (loss, variance, count) = METRICS[name], sheet.losses(name, measured)
        seen, noise = steadied(metric, loss, variance, count)
        loss, variance, records = sheet.losses(name, expected)
        said, own = steadied(metric, loss, variance, records)
        with np.errstate(invalid="ignore", divide="ignore"):
            own = own * np.maximum(expected[:, 0] / measured[:, 0], 1)
        usable = np.isfinite(seen + noise) & (count >= 1)
        if (independent := independent * usable.mean()) <= _FEWEST_FREEDOM:
            return None
        # The finite population correction: a window pulls the reference's mean toward itself.
        short = 1 - 1 / independent
        wander = max(float(seen[usable].var() / short - noise[usable].mean()), 0)
        if (usable := usable & np.isfinite(said + own) & (records >= 1)).sum() < 2:
            return cls(wander=wander)
        errors, own_variance = (seen - said)[usable], max(float(own[usable].mean()), 1e-300)
        # Each half is held against the other's mean, so that a level which creeps counts as it will in the stream.
        early, late = np.array_split(errors, 2)
        total = float(np.mean(np.r_[early - late.mean(), late - early.mean()] ** 2))
        between = max(total - own_variance, 0)
        # The squares of a moving sum have half again as many degrees of freedom (Bayley and Hammersley 1946).
        freedom = max(1.5 * independent - 1, _FEWEST_FREEDOM)
        return cls(float(errors.mean()), min(total / own_variance, 1), between, freedom, wander)

    def around(self, expected: Level, calibration: float = 0.0, shift: float = 0.0) -> Estimate:
        """`calibration` is the variance of the labels that the expectation was learnt from, and `shift` corrects it."""
        variance = self.sampling * on_steady_scale(expected)[1] + self.between + calibration
        loss = moved(expected.metric, expected.loss, self.bias + shift)
        return Estimate(expected.metric, loss, variance, expected.count, expected.records, self.freedom)


def with_tail(level: Level, usual: Level | None) -> Level:
    """For a few records. A loss without a bound gets Student's interval on the logarithm, and varies as much as usual.

    They often lack its long tail, and then have both too low a mean and too low a variance.
    """
    if level.metric.share or level.loss <= 0:
        return level
    least = usual.variance * usual.count / usual.loss**2 / level.count if usual and usual.loss > 0 else 0.0
    variance = max(level.variance / level.loss**2, least)
    return Estimate(level.metric, level.loss, variance, level.count, level.records, max(level.count - 1, 1))


def on_steady_scale(level: Level) -> tuple[float, float]:
    """`steadied`, of one level. Both are 0 for a loss that is always 0."""
    loss, variance = level.loss, level.variance
    if not level.metric.share:
        steady = variance / (loss * loss) if loss > 0 and loss * loss else math.inf
        return (math.log(loss), steady) if math.isfinite(steady) else (0.0, 0.0)
    if variance > 0 and not 0 < loss < 1:
        return 0.0, 0.0
    return math.asin(math.sqrt(loss)), (variance / (loss * (1 - loss)) if variance > 0 else 1 / level.count) / 4


def on_own_scale(level: Level, variance: float) -> float:
    """A variance on the steady scale, as one of the loss at this level."""
    return variance * level.loss * (4 * (1 - level.loss) if level.metric.share else level.loss)


def moved(metric: Metric, loss: float, step: float) -> float:
    if not metric.share:
        return loss * math.exp(min(step, 50))
    return math.sin(min(max(math.asin(math.sqrt(loss)) + step, 0), math.pi / 2)) ** 2
