"""The reference, replayed through the monitor's windows in its own order.

docs/benchmarks/false-alarms.md measures each correction that is made here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, digamma

from streamdrift.core.ports import Progress, no_progress
from streamdrift.core.shelf import Shelf
from streamdrift.core.spans import Span
from streamdrift.detection.drift.calibration import FAMILY_SHARES, Calibration, deflated, families, weights
from streamdrift.detection.drift.choice import added_up, choose_probes
from streamdrift.detection.drift.deviations import Deviations, Scorer, adjusted
from streamdrift.detection.drift.probes import Kind, Probes
from streamdrift.detection.drift.tails import Tails
from streamdrift.panes.layout import Layout
from streamdrift.reference.calibration.pages import Pages
from streamdrift.reference.calibration.peaks import Peaks, fit_tails
from streamdrift.reference.calibration.running import Ratios, Running

# A signal looks independent while its design effect stays below this, give or take a standard error. Its variance then
# has independence for a prior, with so many degrees of freedom: the reference holds too few long windows to measure it.
_INDEPENDENT, _PRIOR_FREEDOM = 1.3, 40.0
# With this skew, Bernstein's bound follows the tail of a squared normal variable.
_SQUARE_SKEW = 2.0
# A family's tail is fitted to so many excesses of episodes that lie a 64th of the reference apart. Each is winsorised
# where 1 in 400 would lie if the laws were right, so that one fault in the reference does not deafen its family.
_EXCESSES, _STRETCHES, _LARGEST_EXCESS = 8, 64, 6.0
# The chance that a cell of independent records is taken for one with bursts, in a window of one length.
_CHANCE_BURST = 0.01
# The reference is cut into so many batches to find the error of its mean. A hole of a batch's length is closed up.
_BATCHES = 8
# Fewer windows than this, side by side, leave Student's law no variance.
_FEWEST_WINDOWS = 4
# For speed: the windows scored in one window's length, the single panes scored, the peaks of a window that may become
# episodes and their least surprisal, and the values held at once.
_STEPS, _SINGLES, _CANDIDATES, _LEAST_SURPRISAL, _CHUNK_VALUES = 8, 1500, 200, -20, 30_000


class Episode(NamedTuple):
    """A stretch of the reference, as places among its panes, and how surprising the rest of the reference finds it."""

    first: int
    last: int
    probe: int
    surprise: float


class _Scored(NamedTuple):
    """Of some windows: the mean squares of the plain and of the adjusted scores, `between` and the usual rows."""

    effects: NDArray[np.float64]
    squares: NDArray[np.float64]
    between: NDArray[np.float32]
    usual_rows: NDArray[np.float32]


# For each block of probes, the plain and the adjusted scores (windows, probes).
_Scores = Shelf[int, tuple[NDArray[np.float32], NDArray[np.float32]]]


def calibrate(
    layout: Layout, pages: Pages, windows: Sequence[int], hop: Span, timezone: str, progress: Progress = no_progress
) -> tuple[Calibration, list[Episode], Running]:
    """Also returns the most surprising episodes, and the running sums of the probes' terms, for a review."""
    panes, totals = pages.outline(), added_up(page.sums for page in pages)
    probes, untested = choose_probes(layout, pages, panes.rows, totals)
    ratios = (probes.ratios(layout, page) for page in pages)
    calibration, episodes, running = calibrate_ratios(probes, panes.index, ratios, windows, hop, timezone, progress)
    rows = float(panes.rows.mean())
    return replace(calibration, untested=untested, totals=totals, rows_per_look=rows), episodes, running


def calibrate_ratios(
    probes: Probes,
    panes: NDArray[np.int64],
    ratios: Iterable[Ratios],
    windows: Sequence[int],
    hop: Span,
    timezone: str,
    progress: Progress = no_progress,
) -> tuple[Calibration, list[Episode], Running]:
    """`ratios` are the sums above and below in each of the `panes`, for one stretch of them after the other.

    What only a layout knows is left empty in the calibration.
    """
    running, index, scores = Running(probes, panes, ratios, hop, timezone), closed_up(panes), _Scores()
    span, family, log_weights = int(index[-1]), families(probes), np.log(weights(probes))
    single = np.arange(0, len(panes), max(1, len(panes) // _SINGLES))
    effects, _, most_between, _ = _scored(running, single, single + 1, 0.0)
    design_factor = _design_factor(probes, effects, running.at(np.array([-1]))[0, 1])
    # The variance of the reference's own mean, by overlapping batch means (Meketon and Schmeiser 1984).
    batch = max(span // _BATCHES, 1)
    of_mean = _scored(running, *full_windows(index, batch)[:2], batch / span).between * batch / span
    squared, independent = np.isin(probes.kind, (Kind.SPREAD, Kind.PAIR, Kind.POOL)), np.ones(len(probes), np.bool_)
    fitted, episodes = [], []
    for done, window in enumerate(windows):
        progress("Calibrating", done, len(windows))
        # A window too long for the reference takes the law of the longest that fits, whose level varies as much.
        window = min(window, max(span // _FEWEST_WINDOWS, 1))
        (starts, ends, stride), share = full_windows(index, window), window / span
        effects, squares, between, usual_rows = _scored(running, starts, ends, share, scores)
        effects += 1e-9
        of_signal = np.bincount(probes.signal, probes.weight * effects)[probes.signal]
        independent &= of_signal < _INDEPENDENT + np.sqrt(2 * share)
        prior = squares / effects, min(_PRIOR_FREEDOM, span) * independent
        # When a column's level moves, a probe of squares or products moves as its square, with a tail that few
        # references show. That holds for the part of its variance that is due to the level and not yet averaged away.
        most_between = np.maximum(most_between, between + 1e-30)
        skew = squared * _SQUARE_SKEW * np.sqrt(_heterogeneity(effects) * between / most_between)
        tails, peaks = _tails(running, scores, design_factor, window, stride, prior, skew)
        lent = _lent_to_cells(probes, between, effects, 1 / share)
        # The error of the mean is missing from the reference's windows once, and adds to a later window's once.
        fitted.append((lent + 2 * np.maximum(of_mean - between * share, 0), usual_rows, tails))
        surprise = peaks.surprise + log_weights
        # The first half of the peaks are downward.
        surprise[: len(surprise) // 2, probes.upward] = -np.inf
        for number in range(len(FAMILY_SHARES)):
            own = np.where(family == number, surprise, -np.inf).ravel()
            for flat in np.argsort(-own)[:_CANDIDATES].tolist():
                if own[flat] > _LEAST_SURPRISAL:
                    place = peaks.place.flat[flat]
                    episodes.append(Episode(int(starts[place]), int(ends[place]) - 1, flat % len(probes), own[flat]))
    progress("Calibrating", len(windows), len(windows))
    clusters = [
        _separate([episode for episode in episodes if family[episode.probe] == number], len(panes))
        for number in range(len(FAMILY_SHARES))
    ]
    offset, slope = np.array([_extrapolate(found, len(panes)) for found in clusters]).T
    betweens, usual, laws = zip(*fitted, strict=True)
    stacked = {name: np.stack([vars(law)[name] for law in laws], axis=-2).astype(np.float32) for name in vars(laws[0])}
    calibration = Calibration(
        tuple(windows),
        probes,
        {},
        running.seasons,
        np.zeros(0),
        len(panes),
        len(panes) / span,
        0.0,
        design_factor,
        np.stack(betweens),
        np.stack(usual),
        Tails(**stacked),
        offset.copy(),
        slope.copy(),
    )
    return calibration, [episode for found in clusters for episode in found], running


def closed_up(panes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The panes numbered from 1, without the long holes between them."""
    steps = np.diff(panes, prepend=panes[0] - 1)
    return np.cumsum(np.where(steps > max(len(panes) // _BATCHES, _STRETCHES), 1, steps))


def full_windows(index: NDArray[np.int64], window: int) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """Where full windows of the reference start and end, and the looks from one to the next."""
    stride = max(1, window // _STEPS)
    ends = np.flatnonzero(index >= window)[::stride] + 1
    return np.searchsorted(index, index[ends - 1] - window, "right"), ends, stride


def _scored(
    running: Running, starts: NDArray[np.intp], ends: NDArray[np.intp], share: float, kept: _Scores | None = None
) -> _Scored:
    found = []
    for block, (probes, sums) in enumerate(running):
        plain, scores, between, usual_rows = _scores(probes, sums, starts, ends, share)
        found.append((_mean_squares(plain), _mean_squares(scores), between, usual_rows))
        if kept is not None:
            kept[block] = plain, scores
    return _Scored(*_side_by_side(found))


def _tails(
    running: Running,
    scores: _Scores,
    design_factor: NDArray[np.float32],
    window: int,
    stride: int,
    prior: tuple[NDArray[np.float64], NDArray[np.floating]],
    skew: NDArray[np.float64],
) -> tuple[Tails, Peaks]:
    found = []
    for block, (part, probes) in enumerate(running.blocks):
        plain, own = scores.pop(block)
        plain = deflated(probes, plain, design_factor[part])
        found.append(fit_tails(plain, own, window, stride, (prior[0][part], prior[1][part]), skew[part]))
    laws = _side_by_side(vars(tails).values() for tails, _ in found)
    return Tails(*laws), Peaks(*_side_by_side(peaks for _, peaks in found))


def _side_by_side(blocks: Iterable[Iterable[NDArray[Any]]]) -> list[NDArray[Any]]:
    """The arrays of each block of probes, as those of all."""
    return [np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True)]


def _scores(
    probes: Probes, running: NDArray[np.float64], starts: NDArray[np.intp], ends: NDArray[np.intp], share: float
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """The plain and adjusted scores of these windows as a later one would show them, `between` and the usual rows."""
    size, plain, rows = np.empty((3, len(ends), len(probes)), np.float32)
    step, score = max(1, _CHUNK_VALUES // len(probes)), Scorer(probes, own_error=False)
    for first in range(0, len(ends), step):
        part = slice(first, first + step)
        size[part], plain[part], rows[part], _ = score(running[ends[part]] - running[starts[part]])
    # A share that the reference has never seen is expected at its floor. Falling short of that is no variance.
    never = (probes.mean < probes.floor) & (probes.kind <= Kind.FLAT)
    size[:, never], plain[:, never] = size[:, never].clip(0), plain[:, never].clip(0)
    # The finite population correction: a window that is `share` of the reference pulls the mean toward itself. A later
    # one instead adds the mean's error to its own. `Scorer` allows for that in sampling, and the end in `between`.
    # Only a reference of a single pane has a share above a half.
    size /= np.sqrt(1 - min(share, 0.5))
    plain /= np.sqrt(1 - min(share, 0.5))
    usual_rows = _medians(rows)
    variance = _mean_squares(size / np.sqrt(np.maximum(usual_rows / np.maximum(rows, 1), 1)))
    filled = np.maximum((rows > 0).mean(axis=0), 1e-9)
    between = (variance / filled * _heterogeneity(_mean_squares(plain) / filled)).astype(np.float32)
    scores = np.empty_like(plain)
    for first in range(0, len(ends), step):
        part = slice(first, first + step)
        found = Deviations(size[part], plain[part], rows[part], rows[part])
        scores[part] = adjusted(found, between, usual_rows)
    return plain, scores, between * np.float32(1 + share), usual_rows


def _medians(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each column. Sorting them is several times faster than NumPy's own way."""
    ordered = rows.T.copy()
    ordered.sort()
    return (ordered[:, (len(rows) - 1) // 2] + ordered[:, len(rows) // 2]) / 2


def _mean_squares(scores: NDArray[np.floating]) -> NDArray[np.float64]:
    squares: NDArray[np.float64] = (scores**2).mean(axis=0, dtype=np.float64)
    return squares


def _heterogeneity(effects: NDArray[np.float64]) -> NDArray[np.float64]:
    """I² (Higgins and Thompson 2002): the part of a variance that is not sampling's, from the design effect."""
    return 1 - 1 / np.maximum(effects, 1)


def _lent_to_cells(
    probes: Probes, between: NDArray[np.float32], effects: NDArray[np.float64], windows: float
) -> NDArray[np.float32]:
    """`between`, with an encoder's cells taken to vary as those of them do that plainly vary by more than sampling.

    A topic that had no burst in the reference may have one as well as those that did. `windows` fit in it side by side.
    """
    lent = between.copy()
    for signal in np.unique(probes.signal[probes.overlapping]).tolist():
        cells = probes.overlapping & (probes.signal == signal)
        if (bursty := cells & (effects > chdtri(windows, _CHANCE_BURST / cells.sum()) / windows)).any():
            lent[cells] = np.maximum(between[cells], np.median(between[bursty]))
    return lent


def _design_factor(probes: Probes, effects: NDArray[np.float64], rows: NDArray[np.float64]) -> NDArray[np.float32]:
    """The root of the design effect within a pane. That of a signal's common values stands for its rare ones too.

    A rare level may not have been hit by a burst of similar records in the reference, but it will be.
    """
    counted = np.isin(probes.kind, (Kind.CUT, Kind.LEVEL))
    expected = np.minimum(probes.mean, 1 - probes.mean) * rows
    factors, of_column = np.ones(len(probes), np.float32), {}
    for name, (first, end) in zip(probes.names, pairwise(probes.bounds.tolist()), strict=True):
        own = first + np.flatnonzero(counted[first:end])
        if len(own):
            common = own[expected[own] >= expected[own].max() / 2]
            factors[own] = of_column[name.column] = max(1.0, float(np.median(effects[common]))) ** 0.5
        elif name.kind == "unseen":
            factors[first:end] = of_column.get(name.column, 1.0)
    return factors


def _separate(episodes: list[Episode], looks: int) -> list[Episode]:
    """Runs declustering: the strongest episodes that would have been separate incidents, strongest first."""
    apart = max(1, looks // _STRETCHES)
    kept: list[Episode] = []
    for episode in sorted(episodes, key=lambda episode: -episode.surprise):
        if all(episode.first > other.last + apart or episode.last < other.first - apart for other in kept):
            kept.append(episode)
            if len(kept) > _EXCESSES:
                break
    return kept


def _extrapolate(clusters: list[Episode], looks: int) -> tuple[float, float]:
    """The offset and slope of an exponential tail through the strongest clusters: peaks over threshold once more.

    The slope is their mean excess. It is 1 if the probes' own laws are right, and that prior is worth a full sample.
    """
    # A median needs three to outvote a wild one.
    if len(clusters) < 3:
        return -np.inf, 1.0
    surprise = np.array([cluster.surprise for cluster in clusters])
    excess = np.minimum(surprise[:-1] - surprise[-1], _LARGEST_EXCESS)
    slope = max(1.0, float(excess.sum() + _EXCESSES) / (len(excess) + _EXCESSES))
    # Clusters form a Poisson process, so the log of the number expected above the j-th strongest has a mean of ψ(j).
    log_rates = digamma(np.arange(1, len(surprise) + 1)) - np.log(looks)
    return float(np.median(surprise + slope * log_rates)), slope
