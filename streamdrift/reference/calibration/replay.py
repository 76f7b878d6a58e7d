"""The reference, replayed through the monitor's windows in its own order."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import Progress, no_progress
from streamdrift.core.spans import Span
from streamdrift.detection.drift.calibration import FAMILY_SHARES, Calibration, deflated, families, weights
from streamdrift.detection.drift.choice import choose_probes
from streamdrift.detection.drift.deviations import Deviations, Scorer, adjusted, running_sums
from streamdrift.detection.drift.probes import Kind, Probes
from streamdrift.detection.drift.seasons import fit_seasons
from streamdrift.detection.drift.tails import Tails
from streamdrift.panes.layout import Layout
from streamdrift.panes.panes import Panes
from streamdrift.reference.calibration.peaks import fit_tails, squares_skew
from streamdrift.reference.calibration.plateau import Plateau

_STRETCHES, _CLUSTERS = 64, 8
_CHUNK_VALUES = 30_000


class Episode(NamedTuple):
    """A stretch of the reference, as places among its panes, and how surprising the rest of the reference finds it."""

    first: int
    last: int
    probe: int
    surprise: float


def calibrate(
    layout: Layout, panes: Panes, windows: Sequence[int], hop: Span, timezone: str, progress: Progress = no_progress
) -> tuple[Calibration, list[Episode], NDArray[np.float64]]:
    """Also returns the most surprising episodes, and the running sums of the probes' terms, for a review."""
    probes, untested = choose_probes(layout, panes)
    above, below = probes.ratios(layout, panes)
    seasons, held_out = fit_seasons(probes, panes.index, above, below, hop, timezone)
    held_out *= below
    running = running_sums(np.stack([above, below, held_out], axis=1))
    del above, below, held_out
    # A long hole, such as a stretch that was left out, is closed up.
    steps = np.diff(panes.index, prepend=panes.index[0] - 1)
    index = np.cumsum(np.where(steps > max(len(panes) // 8, 64), 1, steps))
    span, family, log_weights = int(index[-1]), families(probes), np.log(weights(probes))
    fitted, episodes = [], []
    single = np.arange(0, len(panes), max(1, len(panes) // 1500))
    plain, _, wander, _ = _scores(probes, running, single, single + 1, 0.0)
    clustering = _clustering(probes, plain, running[-1, 1] / len(panes))
    squared, most_wander = np.isin(probes.kind, (Kind.SPREAD, Kind.PAIR, Kind.POOL)), wander + 1e-30
    plateau = Plateau(probes, _mean_squares(plain), span)
    # Encoders were calibrated without their training records. With all records, the same wander scores higher.
    thinned = np.array([name.encoder not in (None, "pairs") for name in probes.names])[probes.signal]
    thinning = np.where(thinned, np.clip(running[-1, 1] / (running[-1, 1].max() + 1e-9), 0.5, 1), 1)
    eighth = max(span // 8, 1)
    mean_wander = _scores(probes, running, *_windows(index, eighth)[:2], eighth / span)[2] * eighth / span
    for done, window in enumerate(windows):
        progress("Calibrating", done, len(windows))
        # A window too long for the reference takes the law of the longest that fits, which wanders at least as much.
        window = min(window, max(span // 4, 1))
        starts, ends, stride = _windows(index, window)
        plain, scores, wander, usual_rows = _scores(probes, running, starts, ends, window / span)
        effects = _mean_squares(plain)
        scores *= thinning ** (-np.clip(effects - 1, 0, 1) / 2)
        most_wander = np.maximum(most_wander, wander)
        skew = squared * squares_skew(effects, wander / most_wander)
        lent, freedom = plateau.lend(window, effects)
        lent = (lent + 1e-9) / (effects + 1e-9) * _mean_squares(scores)
        tails, peaks = fit_tails(deflated(probes, plain, clustering), scores, window, stride, lent, freedom, skew)
        # The wander of the reference's own mean is missing from its windows once, and adds to a later window's once.
        wander += 2 * np.maximum(mean_wander - wander * window / span, 0)
        fitted.append((wander, usual_rows, tails))
        surprise = peaks.surprise + log_weights
        # The first half of the peaks are downward.
        surprise[: len(surprise) // 2, probes.upward] = -np.inf
        for number in range(len(FAMILY_SHARES)):
            own = np.where(family == number, surprise, -np.inf).ravel()
            for flat in np.argsort(-own)[:200].tolist():
                if own[flat] > -20:
                    place = peaks.place.flat[flat]
                    episodes.append(Episode(int(starts[place]), int(ends[place]) - 1, flat % len(probes), own[flat]))
    progress("Calibrating", len(windows), len(windows))
    clusters = [
        _separate([episode for episode in episodes if family[episode.probe] == number], len(panes))
        for number in range(len(FAMILY_SHARES))
    ]
    offset, slope = np.array([_extrapolate(found, len(panes)) for found in clusters]).T
    wanders, usual, laws = zip(*fitted, strict=True)
    stacked = {name: np.stack([vars(law)[name] for law in laws], axis=-2).astype(np.float32) for name in vars(laws[0])}
    calibration = Calibration(
        tuple(windows),
        probes,
        untested,
        seasons,
        panes.sums.sum(axis=0, dtype=np.float64),
        len(panes),
        len(panes) / span,
        float(panes.rows.mean()),
        clustering,
        np.stack(wanders),
        np.stack(usual),
        Tails(**stacked),
        offset.copy(),
        slope.copy(),
    )
    return calibration, [episode for found in clusters for episode in found], running


def _windows(index: NDArray[np.int64], window: int) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """Where full windows of the reference start and end, and the looks from one to the next."""
    stride = max(1, window // 8)
    ends = np.flatnonzero(index >= window)[::stride] + 1
    return np.searchsorted(index, index[ends - 1] - window, "right"), ends, stride


def _scores(
    probes: Probes, running: NDArray[np.float64], starts: NDArray[np.intp], ends: NDArray[np.intp], share: float
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """The plain and damped scores of these windows as a later one would show them, the wander and the usual rows."""
    size, plain, rows = np.empty((3, len(ends), len(probes)), np.float32)
    step, score = max(1, _CHUNK_VALUES // len(probes)), Scorer(probes, own_error=False)
    for first in range(0, len(ends), step):
        part = slice(first, first + step)
        size[part], plain[part], rows[part], _ = score(running[ends[part]] - running[starts[part]])
    # A window that is `share` of the reference pulls the mean toward itself. A later one does not, and instead adds the
    # mean's error to its own: for sampling noise the `Scorer` allows for that, and for wander it is done here.
    never = (probes.mean < probes.floor) & (probes.kind <= Kind.FLAT)
    size[:, never], plain[:, never] = size[:, never].clip(0), plain[:, never].clip(0)
    size /= np.sqrt(1 - min(share, 0.5))
    plain /= np.sqrt(1 - min(share, 0.5))
    usual_rows = np.median(rows[:: max(1, len(rows) // 256)], axis=0).astype(np.float32)
    thin = np.maximum(usual_rows / np.maximum(rows, 1), 1)
    # Where the continuity correction leaves no score, the size is all sampling noise.
    excess = size**2 * (1 - 1 / np.maximum(plain**2, 1e-12))
    excess[np.abs(plain) < 1e-3] = 0
    noise = np.median(size**2 / np.maximum(plain**2, 1e-12), axis=0)
    excess = np.maximum(excess, -4 * noise)
    wander = ((excess / thin).sum(axis=0) / np.maximum((rows > 0).sum(axis=0), 1)).clip(0).astype(np.float32)
    scores = np.empty_like(plain)
    for first in range(0, len(ends), step):
        part = slice(first, first + step)
        found = Deviations(size[part], plain[part], rows[part], rows[part])
        scores[part] = adjusted(found, wander, usual_rows)
    return plain, scores, (wander * (1 + share)).astype(np.float32), usual_rows


def _mean_squares(scores: NDArray[np.float32]) -> NDArray[np.float64]:
    squares: NDArray[np.float64] = (scores**2).mean(axis=0, dtype=np.float64)
    return squares


def _clustering(probes: Probes, plain: NDArray[np.float32], rows: NDArray[np.float64]) -> NDArray[np.float32]:
    """The root of the design effect within a pane, measured on a signal's common values and lent to its rare ones.

    A rare level may not have been hit by a burst of similar records in the reference, but it will be.
    """
    counted = np.isin(probes.kind, (Kind.CUT, Kind.LEVEL))
    expected = np.minimum(probes.mean, 1 - probes.mean) * rows
    # The fourth moment agrees with the second for a normal score, and gives rare, large bursts their due.
    spread = np.sqrt(np.maximum(_mean_squares(plain), np.sqrt(_mean_squares(plain**2) / 3)))
    clustering, of_column = np.ones(len(probes), np.float32), {}
    for name, (first, end) in zip(probes.names, pairwise(probes.bounds.tolist()), strict=True):
        own = first + np.flatnonzero(counted[first:end])
        if len(own):
            common = own[expected[own] >= expected[own].max() / 2]
            clustering[own] = of_column[name.column] = max(1.0, float(np.median(spread[common])))
        elif name.kind == "unseen":
            clustering[first:end] = of_column.get(name.column, 1.0)
    return clustering


def _separate(episodes: list[Episode], looks: int) -> list[Episode]:
    """The strongest episodes that would have been separate incidents, strongest first."""
    apart = max(1, looks // _STRETCHES)
    kept: list[Episode] = []
    for episode in sorted(episodes, key=lambda episode: -episode.surprise):
        if all(episode.first > other.last + apart or episode.last < other.first - apart for other in kept):
            kept.append(episode)
            if len(kept) > _CLUSTERS:
                break
    return kept


def _extrapolate(clusters: list[Episode], looks: int) -> tuple[float, float]:
    """The offset and slope of an exponential tail through the strongest clusters.

    The slope is 1 if the probes' own laws are right, and is drawn toward that. One wild episode counts for little.
    """
    if len(clusters) < 3:
        return -np.inf, 1.0
    surprise = np.array([cluster.surprise for cluster in clusters])
    excess = np.minimum(surprise[:-1] - surprise[-1], 6)
    slope = max(1.0, float(excess.sum() + _CLUSTERS) / (len(excess) + _CLUSTERS))
    # The line goes through the middle of the clusters, where the j-th strongest is passed j times in the reference.
    ranks = np.arange(1, len(surprise) + 1) - 0.4
    return float(np.median(surprise + slope * np.log(ranks / looks))), slope
