"""The rule of Failing Loudly: KS per dimension and chi-squared, with Bonferroni's correction, at one level per look."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, kolmogorov, ndtr, ndtri

from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.deviations import Deviations, Scorer, Scores
from streamdrift.detection.drift.probes import Kind
from streamdrift.detection.drift.rules import MinimumEffect, excuse_probes, probe_gaps, probe_sums, signal_effects
from streamdrift.detection.drift.windows import Windows
from streamdrift.panes.grid import CUTS
from streamdrift.panes.layout import Layout
from streamdrift.panes.panes import Panes

# Chi-squared is anti-conservative on cells that expect fewer rows than this, so they are pooled: Cochran's rule.
_FEWEST_EXPECTED = 5


class PaperRule:
    """Takes records to be independent and knows no season.

    A dimension's KS test stands in the place of its first probe, and chi-squared in that of a category's pool. Gaps,
    stuck values, pairs, MMD, and an encoder's cells and the upper tail of its scores keep their probes.
    """

    def __init__(self, layout: Layout, calibration: Calibration, alpha: float, min_effect: float) -> None:
        self._layout, self._probes, self._totals = layout, calibration.probes, calibration.totals
        self._score, self._minimum = Scorer(self._probes), MinimumEffect(self._probes, min_effect)
        probes = self._probes
        gridded = np.flatnonzero(np.isin(probes.kind, (Kind.CUT, Kind.FAR, Kind.LOCATION, Kind.SPREAD)))
        self._dimensions, firsts = np.unique(probes.dimension[gridded], return_index=True)
        self._gridded, self._ks = gridded, gridded[firsts]
        self._chi2 = [pool for pool in probes.pools.tolist() if probes.kind[pool - 1] == Kind.LEVEL]
        tested = probes.weight > 0
        scores = np.array([dimension.part == "scores" for dimension in layout.dimensions], np.bool_)
        tested[gridded] = scores[probes.dimension[gridded]] & (probes.kind[gridded] == Kind.CUT)
        tested[gridded] &= probes.mean[gridded] > 0.9
        tested[self._ks] = True
        for pool in self._chi2:
            tested[pool - probes.members[pool] : pool] = False
        self._tested = tested
        # An encoder's cells count as one test together, so that they take little from the paper's own.
        sharing = np.where(probes.overlapping, np.bincount(probes.signal, probes.overlapping)[probes.signal], 1)
        tests = np.maximum(np.bincount(probes.signal, tested / sharing)[probes.signal], 1) * sharing
        self._multiplicity = tests * len(probes.names) * len(calibration.windows)
        self._scale = (tested / -ndtri(alpha / self._multiplicity / 2)).astype(np.float32)
        # Each grid and each set of cells ends with its total.
        sizes = [CUTS + 1] * len(layout.dimensions) + [cells.size + 1 for cells in layout.cells]
        self._total_of = np.repeat(np.cumsum(sizes, dtype=np.intp) - 1, sizes)
        places = {name: place for place, name in enumerate(probes.names)}
        names = [each.signal for each in layout.dimensions] + [each.signal for each in layout.cells]
        signals = np.array([places.get(name, -1) for name in names], np.int64)
        self.gap_signals = np.concatenate([probes.signal, np.repeat(signals, sizes)])

    def gaps(self, sums: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        (gaps, rows), counts = probe_gaps(self._probes, sums), sums[..., 3 * len(self._probes) :]
        totals = counts[..., self._total_of]
        shares = self._totals[: len(self._total_of)] / np.maximum(self._totals[self._total_of], 1)
        return np.concatenate([gaps, counts - totals * shares], axis=-1), np.concatenate([rows, totals], axis=-1)

    def excuse(self, sums: NDArray[np.float64], gaps: NDArray[np.float64]) -> NDArray[np.float64]:
        excused = excuse_probes(self._probes, sums, gaps)
        excused[..., 3 * len(self._probes) :] -= gaps[..., len(self._probes) :]
        return excused

    def terms(self, panes: Panes) -> NDArray[np.float64]:
        probes = self._probes
        above, below = probes.ratios(self._layout, panes)
        expected = np.where(probes.kind <= Kind.FLAT, np.clip(probes.mean, probes.floor, 1 - probes.floor), probes.mean)
        return np.hstack([above, below, below * expected, panes.sums[:, : self._layout.gaps_at]])

    def strength(self, sums: NDArray[np.float64]) -> Scores:
        found = self._tests(sums)
        return self._minimum.signed(found, np.abs(found.z) * self._scale)

    def strength_in(self, windows: Windows) -> Scores:
        return np.concatenate([self.strength(sums) for _, sums in windows.parts()])

    def pvalues(
        self, sums: NDArray[np.float64], windows: NDArray[np.intp], chosen: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        z = self._tests(sums).z[windows, chosen].astype(np.float64)
        z = np.where(self._probes.upward[chosen], np.maximum(z, 0), np.abs(z)) * self._tested[chosen]
        pvalues: NDArray[np.float64] = np.clip(2 * ndtr(-z) * self._multiplicity[chosen], 1e-300, 1.0)
        return pvalues

    def effects(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        effects = signal_effects(self._probes, probe_sums(self._probes, sums))
        np.maximum.at(effects.T, self._probes.signal[self._ks], self._distances(sums)[0].T)
        return effects

    def stands_alone(self, probe: int) -> bool:
        return bool(self._probes.kind[probe] != Kind.POOL and probe not in self._ks)

    def parts(self, probe: int) -> NDArray[np.intp]:
        if probe not in self._ks:
            return self._probes.parts(probe)
        return self._gridded.compress(self._probes.dimension[self._gridded] == self._probes.dimension[probe])

    def _tests(self, sums: NDArray[np.float64]) -> Deviations:
        """Every test as the normal score that has its two-sided p-value."""
        probes = self._probes
        found = self._score(probe_sums(probes, sums))
        distance, rows = self._distances(sums)
        statistic = distance * np.sqrt(rows)
        found.z[..., self._ks] = _score(kolmogorov(statistic), 2 * statistic)
        found.effect[..., self._ks], found.size[..., self._ks] = distance, 0
        counts = sums[..., 3 * len(probes) :]
        for pool in self._chi2:
            cells = probes.above[pool - probes.members[pool] : pool]
            statistic, freedom = _chi_squared(self._totals[cells], counts[..., cells])
            found.z[..., pool] = _score(chdtrc(freedom, statistic), np.sqrt(statistic))
        return found

    def _distances(self, sums: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each dimension's KS distance on its grid, and the effective rows nm / (n + m)."""
        window = self._layout.grids(sums[..., 3 * len(self._probes) :])[..., self._dimensions, :]
        reference = self._layout.grids(self._totals)[self._dimensions]
        n, m = reference[:, -1], window[..., -1]
        gaps = np.abs(window / np.maximum(m, 1)[..., None] - reference / n[:, None]).max(axis=-1)
        return gaps * (m > 0), n * m / (n + m)


def _score(pvalue: NDArray[np.float64], far: NDArray[np.float64]) -> NDArray[np.float64]:
    """`far` keeps strengths in order where the p-value underflows, which it does at a score of 37.1."""
    return np.where(pvalue > 1e-300, -ndtri(np.maximum(pvalue, 1e-300) / 2), np.maximum(far, 37.1))


def _chi_squared(
    reference: NDArray[np.float64], window: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Pearson's statistic for two rows of counts, and its degrees of freedom."""
    n, m = reference.sum(), np.maximum(window.sum(axis=-1, keepdims=True), 1e-9)
    both, smaller = reference + window, np.minimum(n, m) / (n + m)
    rare = both * smaller < _FEWEST_EXPECTED
    both = np.concatenate([both * ~rare, (both * rare).sum(axis=-1, keepdims=True)], axis=-1)
    window = np.concatenate([window * ~rare, (window * rare).sum(axis=-1, keepdims=True)], axis=-1)
    used = both * smaller >= _FEWEST_EXPECTED
    expected = both * m / (n + m)
    terms = (window - expected) ** 2 / np.maximum(expected * n / (n + m), 1e-300)
    # The cells that are left out still vary, so the others are then not tied to a fixed total.
    freedom = used.sum(axis=-1) - ((both * ~used).sum(axis=-1) == 0)
    return (terms * used).sum(axis=-1), np.maximum(freedom, 1)
