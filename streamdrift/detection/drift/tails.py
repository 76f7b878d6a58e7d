"""How often a probe's score reaches a given height in one window length, when nothing has changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri, stdtr, stdtrit

from streamdrift.core.ports import State

# Student's far tail stands for references whose variance came out absurdly low. No budget needs to allow for a rarer
# reference than this, so beyond it the tail goes on as a normal one. This splice is ours.
_STUDENT_UNTIL = 1e-6
# A budget of very few looks must still leave a threshold in the tail.
_LARGEST_CHANCE = 0.1


@dataclass(frozen=True)
class Tails:
    """Three laws, of which the most cautious counts. Rates are crossings per look.

    1. Normal, for the plain score. It assumes independent records.
    2. The adjusted score is `scale` times Student's t: the prediction interval of a normal random effect (Higgins,
       Thompson and Spiegelhalter 2009). `freedom` counts the reference's independent windows. `skew` stretches the
       tail as in Bernstein's inequality.
    3. Peaks over threshold (Davison and Smith 1990), for its square: `rate` peaks pass `threshold`, by excesses whose
       law is Lomax with `shape` and `spread`. It assumes that the reference's peaks are like those to come.

    The first two give a chance per look, and a crossing is a cluster of `cluster_size` such looks: one over the
    extremal index. `fit` sets it to 1, and files of earlier versions hold more. The arrays of 3 have a first axis for
    the side, down and then up. All end with the probes.
    """

    cluster_size: NDArray[Any]
    scale: NDArray[Any]
    freedom: NDArray[Any]
    skew: NDArray[Any]
    rate: NDArray[Any]
    threshold: NDArray[Any]
    shape: NDArray[Any]
    spread: NDArray[Any]

    def heights(self, rate: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The plain score, and the adjusted ones by side, that are crossed at `rate`."""
        chance = np.clip(rate * self.cluster_size, 1e-100, _LARGEST_CHANCE)
        squares = self.threshold + self.spread * ((self.rate / rate) ** (1 / self.shape) - 1)
        t = -stdtrit(self.freedom.astype(np.float64), np.maximum(chance, _STUDENT_UNTIL))
        t *= np.maximum(ndtri(chance) / ndtri(_STUDENT_UNTIL), 1)
        # The root of x² / (1 + skew x / 3) = t².
        stretch = self.skew * t / 6
        student = self.scale * t * (stretch + np.sqrt(stretch**2 + 1))
        return -ndtri(chance), np.maximum(student, np.sqrt(np.maximum(squares, 1e-12)))

    def surprisal(self, plain: NDArray[Any], adjusted: NDArray[Any]) -> NDArray[np.float64]:
        """Minus the log of the rate of crossing these scores, for tails that were narrowed to one side."""
        freedom, t = self.freedom.astype(np.float64), adjusted / (self.scale + 1e-9)
        t = t / np.sqrt(1 + self.skew * t / 3)
        student = np.log(stdtr(freedom, -t) + 1e-300)
        if (far := student < np.log(_STUDENT_UNTIL)).any():
            student[far] = log_ndtr(-t[far] * ndtri(_STUDENT_UNTIL) / stdtrit(freedom[far], _STUDENT_UNTIL))
        excess = np.maximum(adjusted**2 - self.threshold, 0) / self.spread
        peaks = np.log(self.rate.astype(np.float64) + 1e-300) - self.shape * np.log1p(excess)
        crossings = np.maximum(log_ndtr(-plain), student) - np.log(self.cluster_size)
        surprisal: NDArray[np.float64] = -np.maximum(crossings, peaks)
        return surprisal

    def state(self) -> State:
        return {
            "looks": self.cluster_size,
            "scale": self.scale,
            "freedom": self.freedom,
            "skew": self.skew,
            "rate": self.rate,
            "level": self.threshold,
            "shape": self.shape,
            "reach": self.spread,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Tails":
        student = state["scale"], state["freedom"], state["skew"]
        return cls(state["looks"], *student, state["rate"], state["level"], state["shape"], state["reach"])
