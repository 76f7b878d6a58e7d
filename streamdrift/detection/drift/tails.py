"""How often a probe's score reaches a given height in one window length, when nothing has changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri, stdtr, stdtrit

# Student's far tail stands for references whose variance came out absurdly low. No budget needs to allow for a rarer
# reference than this, so beyond it the tail goes on as a normal one.
_STUDENT_UNTIL = 1e-6


@dataclass(frozen=True)
class Tails:
    """Three answers, of which the most cautious counts. Rates are crossings per look.

    1. Records are independent, and the undamped score is normal.
    2. The damped score is `scale` times Student's t, whose `freedom` counts the reference's independent windows.
       Its tail is stretched by `skew`, as in Bernstein's inequality.
    3. Its square has the tail of the reference's own peaks: `rate` of them pass `level`, by excesses whose law is
       Lomax with `shape` and `reach`. That is an exponential whose mean is as uncertain as the peaks leave it.

    The first two give a chance per look, and `looks` of those make a crossing. The arrays of 3 have a first axis for
    the side, down and then up. All end with the probes.
    """

    looks: NDArray[Any]
    scale: NDArray[Any]
    freedom: NDArray[Any]
    skew: NDArray[Any]
    rate: NDArray[Any]
    level: NDArray[Any]
    shape: NDArray[Any]
    reach: NDArray[Any]

    def heights(self, rate: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The undamped score, and the damped ones by side, that are crossed at `rate`."""
        chance = np.clip(rate * self.looks, 1e-100, 0.1)
        squares = self.level + self.reach * ((self.rate / rate) ** (1 / self.shape) - 1)
        t = -stdtrit(self.freedom.astype(np.float64), np.maximum(chance, _STUDENT_UNTIL))
        t *= np.maximum(ndtri(chance) / ndtri(_STUDENT_UNTIL), 1)
        stretch = self.skew * t / 6
        student = self.scale * t * (stretch + np.sqrt(stretch**2 + 1))
        return -ndtri(chance), np.maximum(student, np.sqrt(np.maximum(squares, 1e-12)))

    def surprise(self, plain: NDArray[Any], damped: NDArray[Any]) -> NDArray[np.float64]:
        """Minus the log of the rate of crossing these scores, for tails that were narrowed to one side."""
        freedom, t = self.freedom.astype(np.float64), damped / (self.scale + 1e-9)
        t = t / np.sqrt(1 + self.skew * t / 3)
        student = np.log(stdtr(freedom, -t) + 1e-300)
        if (far := student < np.log(_STUDENT_UNTIL)).any():
            student[far] = log_ndtr(-t[far] * ndtri(_STUDENT_UNTIL) / stdtrit(freedom[far], _STUDENT_UNTIL))
        excess = np.maximum(damped**2 - self.level, 0) / self.reach
        peaks = np.log(self.rate.astype(np.float64) + 1e-300) - self.shape * np.log1p(excess)
        surprise: NDArray[np.float64] = -np.maximum(np.maximum(log_ndtr(-plain), student) - np.log(self.looks), peaks)
        return surprise
