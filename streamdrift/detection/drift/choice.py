"""Choosing the probes that a reference can support."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from streamdrift.core.results import SignalName
from streamdrift.detection.drift.probes import PAIRS, RULE_OF_THREE, Derived, Kind, Probes
from streamdrift.panes.conditions import CONDITIONS
from streamdrift.panes.grid import CUTS
from streamdrift.panes.layout import Cells, Dimension, Layout
from streamdrift.panes.panes import Panes

# Cuts lie about 1 apart in log odds, so that a change in a tail has one near it. An encoder's many values get fewer.
_TAIL = np.array([0.001, 0.003, 0.01, 0.03, 0.08, 0.18, 0.33])
_QUANTILES = {
    "column": np.r_[_TAIL, 0.5, 1 - _TAIL],
    "values": np.array([0.02, 0.16, 0.5, 0.84, 0.98]),
    "scores": np.r_[0.1, 0.5, 1 - _TAIL],
}
# A tail that the reference visits on fewer occasions than this says nothing about how often it will be visited.
# A reference of few panes needs a third of its stretches.
_OCCASIONS, _STRETCHES = 10, 64
# A far value or a flat pane is expected this often at least, so that it takes a few such panes to open an incident.
_PANE_FLOOR = 0.01
# A cell that held fewer records than this may have done so by luck, which the deviance does not allow for. With three
# records added, it is about as cautious as Fisher's exact test.
_SPARSE = 30
# Fewer values than this cannot show a decile.
_FEWEST_ROWS = 10
# Priorities within a signal, which cannot break the budget: for a number, its cuts together, its far values and its
# moments; for a category, its levels against their pool; and an encoder's scores against its other dimensions.
_CUTS_WEIGHT, _FAR_WEIGHT, _MOMENTS = 0.5, 0.05, ((Kind.LOCATION, 0.35), (Kind.SPREAD, 0.1))
_LEVELS_WEIGHT, _SCORES_WEIGHT = 0.7, 4.0
# A pane's weight is trimmed to so many times this quantile of the reference's rows, which spares a daily rush.
_TRIM, _BUSY = 1.5, 0.8
# Normal scores end at the quantile 0.5 / _SCORE_ROWS, and their squares at _LARGEST_SQUARE: both are winsorised.
_SCORE_ROWS, _LARGEST_SQUARE = 2000, 9
# The outermost cells score this much further. Without it a gross fault saturates its column's mean score, and a joint
# signal is named before the column. They lie far outside the reference, so the value hardly bears on false alarms.
_BEYOND = 1.5
# One record moves a pair's sum by about this much at most, which is many deviations if the correlation is near 1.
_PAIR_REACH = 3.0


@dataclass(frozen=True)
class _Probe:
    kind: Kind
    above: int
    below: int
    weight: float
    upward: bool = False
    variance: float = 1.0
    members: int = 0
    dimension: int = -1
    skew: float = 0.0


def choose_probes(
    layout: Layout, pages: Iterable[Panes], rows: NDArray[np.int64], totals: NDArray[np.float64]
) -> tuple[Probes, dict[SignalName, str]]:
    """The probes, and the reason for each signal that cannot be tested.

    `pages` give the reference's panes in order, as often as asked. They have so many `rows`, and add up to `totals`.
    """
    grids = layout.grids(totals)
    shares = np.diff(grids, prepend=0) / np.maximum(grids[:, -1:], 1)
    cell_scores = _normal_scores(shares, grids[:, -1])
    cell_scores = np.stack([cell_scores, np.minimum(cell_scores**2, _LARGEST_SQUARE)])
    derived = Derived(-np.diff(cell_scores, append=0), _flat_rows(layout, totals, shares))
    places = derived.places(layout)
    centred = cell_scores - (shares * cell_scores).sum(axis=2, keepdims=True)
    variances = (shares * centred**2).sum(axis=2) + 1e-12
    skews = np.abs((shares * centred**3).sum(axis=2)) / variances**1.5
    supported = _supported(layout, pages, len(rows))

    chosen: dict[SignalName, list[_Probe]] = defaultdict(list)
    untested = {}
    for place, dimension in enumerate(layout.dimensions):
        if grids[place, -1] < _FEWEST_ROWS:
            untested[dimension.signal] = "the reference has too few values of it"
            continue
        total = place * (CUTS + 1) + CUTS
        cuts = _cuts(grids[place], supported[place], _QUANTILES[dimension.part])
        boost = _SCORES_WEIGHT if dimension.part == "scores" else 1.0
        probes = [_Probe(Kind.CUT, total - CUTS + cut, total, boost * _CUTS_WEIGHT / len(cuts)) for cut in cuts]
        for moment, (kind, weight) in enumerate(_MOMENTS if len(cuts) > 2 else ()):
            at, variance, skew = places[kind.name.lower()] + place, variances[moment, place], skews[moment, place]
            probes.append(_Probe(kind, at, total, boost * weight, variance=variance, skew=skew))
        if dimension.part == "column" or not probes:
            probes.append(_Probe(Kind.FAR, places["far"] + place, places["filled"] + place, _FAR_WEIGHT, True))
        chosen[dimension.signal] += [replace(probe, dimension=place) for probe in probes]
    for cells, at in zip(layout.cells, layout.cells_at, strict=True):
        counts, total = totals[at : at + cells.size], at + cells.size
        if totals[total] >= _FEWEST_ROWS and cells.size > 1:
            chosen[cells.signal] += _levels(counts[:-1], at, total)
        else:
            untested[cells.signal] = "the reference has too few values of it"
        if cells.encoder < 0:
            among = layout.totals_at.get(str(cells.signal.column), places["rows"])
            chosen[SignalName(cells.signal.column, "unseen")].append(_Probe(Kind.GAP, total - 1, among, 1, True))
    # MMD, directions and cells each weigh half as much as a signal's dimensions, and together no more than they do.
    further = Counter([each.signal for each in layout.features] + [each.signal for each in layout.unions])
    parts = {
        name: max(1.0, sum(probe.weight for probe in chosen.get(name, ()))) / max(count, 2)
        for name, count in further.items()
    }
    for unions, at in zip(layout.unions, layout.unions_at, strict=True):
        if totals[at + len(unions.outer)] >= _FEWEST_ROWS:
            total, weight = at + len(unions.outer), parts[unions.signal] / len(unions.outer)
            listed = enumerate(unions.outer.tolist(), at)
            chosen[unions.signal] += [_Probe(Kind.LEVEL, place, total, weight, outer) for place, outer in listed]
    for features, at in zip(layout.features, layout.features_at, strict=True):
        total, probes, weight = at + len(features.variance), chosen[features.signal], parts[features.signal]
        probes += [_Probe(Kind.FEATURE, at + k, total, 0, False, v) for k, v in enumerate(features.variance.tolist())]
        # Two equal directions of length 1 add 2 / unit to a sum whose deviation is the root of 2 / freedom.
        skew = (2 * features.freedom) ** 0.5 / features.unit if features.unit else 0.0
        probes.append(
            _Probe(Kind.POOL, total, total, weight, True, features.freedom, len(features.variance), skew=skew)
        )
    for pair, variance in enumerate(layout.pairs.variance.tolist()):
        at, skew = layout.pairs_at + pair, _PAIR_REACH / variance**0.5
        chosen[PAIRS].append(
            _Probe(Kind.PAIR, at, at + len(layout.pairs), 1, False, variance, dimension=pair, skew=skew)
        )
    for at, name in enumerate(layout.conditions, layout.gaps_at):
        among = layout.totals_at.get(str(name.column), places["rows"])
        chosen[name].append(_Probe(Kind.GAP, at, among, 1, CONDITIONS[name.kind].rises_only))
    owners: list[Dimension | Cells] = [*layout.dimensions[: layout.own_dimensions], *layout.cells]
    for place, owner in enumerate(owners):
        if owner.encoder < 0 and np.isfinite(derived.flat_rows[place]):
            probe = _Probe(Kind.FLAT, places["flat"] + place, places["telling"] + place, 1, True)
            chosen[SignalName(owner.signal.column, "stuck")].append(probe)
    order = {column: place for place, column in enumerate(layout.columns)}
    names = sorted(chosen, key=lambda name: order.get(name.column or "", len(order)))
    probes_ = _assemble({name: chosen[name] for name in names}, derived, layout, pages, trimmed_rows(rows))
    return probes_, {name: reason for name, reason in untested.items() if name not in chosen}


def _supported(layout: Layout, pages: Iterable[Panes], panes: int) -> NDArray[np.bool_]:
    """The cuts that have had values on each side on enough occasions."""
    starts = np.unique(np.linspace(0, panes, _STRETCHES, endpoint=False).astype(int))
    visited, done = np.zeros((len(starts), 2, len(layout.dimensions), CUTS + 1), np.bool_), 0
    for page in pages:
        stretches = np.searchsorted(starts, np.arange(done, done := done + len(page)), "right") - 1
        for stretch in np.unique(stretches).tolist():
            grids = layout.grids(page.sums)[stretches == stretch]
            visited[stretch] |= np.stack([(grids > 0).any(axis=0), (grids < grids[:, :, -1:]).any(axis=0)])
    return np.asarray(visited.sum(axis=0).min(axis=0) >= min(_OCCASIONS, len(starts) // 3 + 1))


def _assemble(
    chosen: dict[SignalName, list[_Probe]], derived: Derived, layout: Layout, pages: Iterable[Panes], most_rows: float
) -> Probes:
    listed = [probe for probes in chosen.values() for probe in probes]
    arrays = {name: np.array([getattr(probe, name) for probe in listed]) for name in _Probe.__dataclass_fields__}
    signal = np.repeat(np.arange(len(chosen)), [len(probes) for probes in chosen.values()])
    arrays["weight"] = arrays["weight"] / np.bincount(signal, arrays["weight"])[signal]
    arrays["variance"] = np.maximum(arrays["variance"], 1e-12)
    blank = np.zeros(len(listed))
    probes = Probes(
        tuple(chosen),
        derived,
        most_rows,
        signal,
        mean=blank,
        floor=blank,
        rows=blank,
        **arrays,
    )
    above, below = added_up(np.stack(probes.ratios(layout, page), axis=1) for page in pages)
    mean, rows = above / np.maximum(below, 1), np.maximum(below, 1)
    by_pane = np.isin(probes.kind, (Kind.FAR, Kind.FLAT))
    # Jeffreys's estimate of a share that was never seen.
    floor = np.where(by_pane, _PANE_FLOOR, 0.5 / (rows + 1))
    sparse = probes.overlapping & probes.upward & (above < _SPARSE)
    floor = np.where(sparse, np.minimum((above + RULE_OF_THREE) / rows, 0.5), floor)
    # A share of panes is tested against its floor, which is a choice and so has no error of its own.
    return replace(probes, mean=mean, floor=floor, rows=np.where(by_pane, 1e15, rows))


def added_up(pages: Iterable[NDArray[np.floating]]) -> NDArray[np.float64]:
    """The sum of their rows. They are added one by one, so that it is the same however they were cut into pages."""
    found = np.zeros(())
    for page in pages:
        found = np.concatenate([np.broadcast_to(found, page[:1].shape), page]).sum(axis=0)
    return found


def trimmed_rows(rows: NDArray[np.number]) -> float:
    """The most records that a pane counts for, from those of the reference's panes."""
    return _TRIM * float(np.quantile(rows, _BUSY))


def _normal_scores(shares: NDArray[np.float64], rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """The normal score of the middle of each cell."""
    least = 0.5 / np.clip(rows, 2, _SCORE_ROWS)[:, None]
    scores: NDArray[np.float64] = ndtri(np.clip(np.cumsum(shares, axis=1) - shares / 2, least, 1 - least))
    scores[:, 0] -= _BEYOND
    scores[:, -1] += _BEYOND
    return scores


def _cuts(grid: NDArray[np.float64], supported: NDArray[np.bool_], quantiles: NDArray[np.float64]) -> list[int]:
    """The supported cuts nearest to `quantiles` on the logit scale. Of those with equal counts, the first stands."""
    usable = np.flatnonzero(supported[:CUTS])
    if not len(usable):
        # A constant, or nearly: any move off its value shows at the cuts on either side of it.
        middle = int(np.searchsorted(grid, grid[-1] / 2))
        return [cut for cut in (middle - 1, middle) if 0 <= cut < CUTS]
    logits = np.log(grid[usable] / (grid[-1] - grid[usable]))
    nearest = np.abs(logits - np.log(quantiles / (1 - quantiles))[:, None]).argmin(axis=1)
    return list(usable[np.unique(nearest)].tolist())


def _levels(counts: NDArray[np.float64], at: int, total: int) -> list[_Probe]:
    if len(counts) <= 2:
        rarest = int(counts.argmin())
        return [_Probe(Kind.LEVEL, at + rarest, total, 1, dimension=rarest)]
    weight = _LEVELS_WEIGHT / len(counts)
    probes = [_Probe(Kind.LEVEL, at + cell, total, weight, dimension=cell) for cell in range(len(counts))]
    return [*probes, _Probe(Kind.POOL, total, total, 1 - _LEVELS_WEIGHT, True, len(counts) - 1, len(counts))]


def _flat_rows(layout: Layout, totals: NDArray[np.float64], shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """The rows from which independent records would all be equal less than once in a hundred panes."""
    commonest = list(shares[: layout.own_dimensions].max(axis=1))
    for cells, at in zip(layout.cells, layout.cells_at, strict=True):
        commonest.append(totals[at : at + cells.size].max() / max(totals[at + cells.size], 1))
    share = np.array(commonest)
    varies = (share > 0) & (share < 1)
    return np.where(varies, 1 + np.ceil(np.log(_PANE_FLOOR) / np.log(np.where(varies, share, 0.5))), np.inf)
