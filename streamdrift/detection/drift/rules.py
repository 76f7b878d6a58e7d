"""From the sums over windows to the strength of each probe: 1 where it opens an incident."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.drift.calibration import Calibration, deflated, weights
from streamdrift.detection.drift.deviations import KS_PER_SHIFT, TINY, Deviations, Scorer, Scores, adjusted
from streamdrift.detection.drift.probes import Kind, Probes
from streamdrift.detection.drift.tails import Tails
from streamdrift.detection.drift.windows import Windows
from streamdrift.kernels import compiled
from streamdrift.kernels.strength import Strength
from streamdrift.panes.layout import Layout
from streamdrift.panes.panes import Panes

DEFAULT_MIN_EFFECT = 0.03
# Calibration aims below the budget, since a reference seldom holds the worst that its stream will do.
_AIM = 0.5
# An incident lasts at least four looks, so no budget can spend more than this a look.
_HIGHEST_RATE = 0.25
# A false incident lasts as long as its score's memory, and hides real ones. A score that remembers for more than this
# part of the budget crosses less often in proportion, up to a limit. The rule is ours.
_BRIEF, _MOST_SPARED = 0.04, 3
# A window tests the interval null (Hodges and Lehmann 1954) that the effect is below the minimum over this.
_NULL_BAND = 3
# A share's log odds are known to about 1 / sqrt(count), so this many records tell a doubling from noise by 3 to 1.
_KNOWN_COUNT = 20


class Rule(Protocol):
    """A way to decide. It holds no state of the stream. `gap_signals` has the signal of each of its `gaps`."""

    @property
    def gap_signals(self) -> NDArray[np.int64]: ...

    def gaps(self, sums: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """From sums (..., terms): how far each count that it tests is from the expected one, and the rows behind it."""

    def excuse(self, sums: NDArray[np.float64], gaps: NDArray[np.float64]) -> NDArray[np.float64]:
        """The sums as they would be if these gaps had been expected."""

    def terms(self, panes: Panes) -> NDArray[np.float64]:
        """What is added up over a window, (panes, terms). It begins with the three sums of every probe."""

    def strength(self, sums: NDArray[np.float64]) -> Scores:
        """From sums (looks, windows, terms) to (looks, windows, probes), with the sign of the deviation."""

    def strength_in(self, windows: Windows) -> Scores:
        """The same, for any number of looks."""

    def pvalues(
        self, sums: NDArray[np.float64], windows: NDArray[np.intp], chosen: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """From the sums of one look, the adjusted p-value of each chosen probe in its window."""

    def effects(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """From the sums of one look, (windows, signals)."""

    def stands_alone(self, probe: int) -> bool:
        """Whether the strength at this place comes from the probe's own sums, and not from those of several."""

    def parts(self, probe: int) -> NDArray[np.intp]:
        """The probes whose sums show what the strength at this place shows."""


def probe_sums(probes: Probes, sums: NDArray[np.float64]) -> NDArray[np.float64]:
    return sums[..., : 3 * len(probes)].reshape(*sums.shape[:-1], 3, len(probes))


def probe_gaps(probes: Probes, sums: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    above, below, expected = np.moveaxis(probe_sums(probes, sums), -2, 0)
    return above - expected, below


def excuse_probes(probes: Probes, sums: NDArray[np.float64], gaps: NDArray[np.float64]) -> NDArray[np.float64]:
    excused = sums.copy()
    excused[..., 2 * len(probes) : 3 * len(probes)] += gaps[..., : len(probes)]
    return excused


class Thresholds:
    """One false incident in `budget_looks` looks, over all signals and windows. A rule, but for its terms."""

    def __init__(self, calibration: Calibration, budget_looks: float, min_effect: float) -> None:
        self._calibration, self._probes = calibration, calibration.probes
        self._score, self._minimum = Scorer(self._probes), MinimumEffect(self._probes, min_effect)
        memory = calibration.looks / (calibration.tails.freedom + 1)
        self._weights = weights(self._probes) / np.clip(memory / (_BRIEF * budget_looks), 1, _MOST_SPARED)
        rate = self._weights * np.exp(-calibration.surprisal_for(min(_AIM / budget_looks, _HIGHEST_RATE)))
        plain, sides = calibration.tails.heights(rate)
        signs = np.array([-1.0, 1.0])[:, None, None]
        per_score = deflated(self._probes, signs, calibration.design_factor) / plain
        self._plain_down, self._plain_up = per_score.astype(np.float32)
        self._down, self._up = (1 / sides).astype(np.float32)
        limits = {"between": calibration.between, "usual_rows": calibration.usual_rows}
        limits |= {"plain_up": self._plain_up, "plain_down": self._plain_down, "up": self._up, "down": self._down}
        self._kernel = Strength(self._score.constants | self._minimum.constants, limits, self._score.pools, min_effect)
        self.gap_signals = self._probes.signal

    def gaps(self, sums: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return probe_gaps(self._probes, sums)

    def excuse(self, sums: NDArray[np.float64], gaps: NDArray[np.float64]) -> NDArray[np.float64]:
        return excuse_probes(self._probes, sums, gaps)

    def strength(self, sums: NDArray[np.float64]) -> Scores:
        if library := compiled():
            windows = Windows.of(sums)
            strength = self._kernel(library, windows.running, windows.starts, windows.ends)
            return strength.reshape(*sums.shape[:-1], len(self._probes))
        found = self._minimum.beyond_tolerance(self._score(probe_sums(self._probes, sums)))
        z = adjusted(found, self._calibration.between, self._calibration.usual_rows)
        plain = np.maximum(found.z * self._plain_up, found.z * self._plain_down)
        strength = np.minimum(plain, np.maximum(z * self._up, -z * self._down))
        return self._minimum.signed(found, strength)

    def strength_in(self, windows: Windows) -> Scores:
        return np.concatenate([self.strength(sums) for _, sums in windows.parts()])

    def pvalues(
        self, sums: NDArray[np.float64], windows: NDArray[np.intp], chosen: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        calibration, at = self._calibration, (windows, chosen)
        found = self._minimum.beyond_tolerance(self._score(probe_sums(self._probes, sums)))
        z = adjusted(found, calibration.between, calibration.usual_rows)[at].astype(np.float64)
        side = (z > 0).astype(np.intp)
        laws = (law[at] if law.ndim == 2 else law[side, windows, chosen] for law in vars(calibration.tails).values())
        plain = deflated(self._probes, found.z, calibration.design_factor)[at].astype(np.float64)
        surprisal = Tails(*laws).surprisal(np.abs(plain), np.abs(z))
        rates = calibration.rate_for(surprisal + np.log(self._weights[at]), chosen)
        return np.where(self._probes.upward[chosen] & (z <= 0), 1.0, np.minimum(rates, 1.0))

    def effects(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        return signal_effects(self._probes, probe_sums(self._probes, sums))

    def stands_alone(self, probe: int) -> bool:
        return bool(self._probes.kind[probe] != Kind.POOL)

    def parts(self, probe: int) -> NDArray[np.intp]:
        return self._probes.parts(probe)


class BudgetRule(Thresholds):
    """For the probes of a layout."""

    def __init__(self, layout: Layout, calibration: Calibration, budget_looks: float, min_effect: float) -> None:
        super().__init__(calibration, budget_looks, min_effect)
        self._layout = layout

    def strength_in(self, windows: Windows) -> Scores:
        if library := compiled():
            return self._kernel(library, windows.running, windows.starts, windows.ends)
        return super().strength_in(windows)

    def terms(self, panes: Panes) -> NDArray[np.float64]:
        terms = np.empty((len(panes), 3, len(self._probes)))
        _, below = self._probes.ratios(self._layout, panes, terms[:, :2])
        np.multiply(below, self._calibration.seasons.expected(self._probes, panes.index), out=terms[:, 2])
        return terms.reshape(len(panes), 3 * len(self._probes))


class MinimumEffect:
    """Keeps a change that is significant but trifling from opening an incident."""

    def __init__(self, probes: Probes, effect: float) -> None:
        self._effect = effect
        # At the median, log odds move 4 times as far as a share.
        per_effect = np.where(probes.kind <= Kind.FLAT, 4.0, 1 / KS_PER_SHIFT)
        tolerance = effect / _NULL_BAND * per_effect * (probes.kind != Kind.POOL)
        self._tolerance = tolerance.astype(np.float32)
        # However rare a share is, it matters if it has doubled, provided that the reference knows it well.
        known = (probes.kind <= Kind.GAP) & (np.minimum(probes.mean, 1 - probes.mean) * probes.rows >= _KNOWN_COUNT)
        self._doubling = (known / np.log(2)).astype(np.float32)
        self._highest = np.where(probes.weight > 0, np.inf, 0).astype(np.float32)
        self._lowest = np.where(probes.upward, 0, -self._highest)

    @property
    def constants(self) -> dict[str, NDArray[np.float32]]:
        limits = {"lowest": self._lowest, "highest": self._highest}
        return {"tolerance": self._tolerance, "doubling": self._doubling, **limits}

    def beyond_tolerance(self, found: Deviations) -> Deviations:
        """Test against a band around no change, so that a trifling change does not use up the budget."""
        kept = np.maximum(1 - self._tolerance / (np.abs(found.size) + TINY), 0)
        return Deviations(found.size * kept, found.z * kept, found.rows, found.effect)

    def signed(self, found: Deviations, strength: Scores) -> Scores:
        """Hold back a strength whose effect is too small, and give it the sign of a deviation that is tested for."""
        if self._effect:
            worth = np.maximum(found.effect / self._effect, np.abs(found.size) * self._doubling)
            # A large effect leaves the strength whole, and one near the minimum cannot flap.
            strength = np.minimum(strength, worth * np.maximum(worth, 1))
        return np.minimum(np.maximum(np.copysign(strength, found.z), self._lowest), self._highest)


def signal_effects(probes: Probes, sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """The largest gap in a share, half the sum of the gaps for levels, and half the change for a correlation."""
    gaps = np.abs(sums[..., 0, :] - sums[..., 2, :]) / np.maximum(sums[..., 1, :], 1)
    starts, kind = probes.bounds[:-1], probes.kind
    direct = ((kind <= Kind.FLAT) & (kind != Kind.FAR)) + 0.5 * (kind == Kind.PAIR)
    levels = np.add.reduceat(gaps * ((kind == Kind.LEVEL) & ~probes.overlapping), starts, axis=-1) / 2
    features = np.add.reduceat(gaps**2 / probes.variance * (kind == Kind.FEATURE), starts, axis=-1)
    features = KS_PER_SHIFT * np.sqrt(features / np.maximum(np.add.reduceat(1 * (kind == Kind.FEATURE), starts), 1))
    effects: NDArray[np.float64] = np.maximum.reduceat(gaps * direct, starts, axis=-1)
    return np.minimum(np.maximum(effects, np.maximum(levels, features)), 1.0)
