"""Words for the pair of numbers whose rank correlation moved most."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import Signal
from streamdrift.detection.drift.deviations import KS_PER_SHIFT
from streamdrift.detection.drift.probes import PAIRS
from streamdrift.detection.drift.rules import DEFAULT_MIN_EFFECT
from streamdrift.diagnosis.sentences.chance import FAIR, Change, Contrast
from streamdrift.diagnosis.sentences.periods import Period, worth
from streamdrift.diagnosis.wording import about
from streamdrift.schema import Schema

# For speed, the likeliest pairs are found among so many columns and rows, and only they are worked out in full.
_COLUMNS, _ROWS, _SUSPECTS = 200, 2000, 3
# Fisher's z of Spearman's correlation has this variance times 1 / (n - 3) (Fieller, Hartley and Pearson 1957).
_RANK_VARIANCE = 1.06
# That holds from about ten records on, and up to a correlation that is short of perfect.
_FEWEST, _HIGHEST = 10, 0.99


def moved_pair(schema: Schema, signal: Signal, contrast: Contrast) -> Change | None:
    fields = [each for each in schema.fields if each.type == "number" and each.role == "input" and not each.private]
    # PCA and its like see no drawn element, so none is their reason.
    fields = [each for each in fields if not each.drawn or signal.encoder == PAIRS.encoder]
    names, now, fairest = [each.name for each in fields[:_COLUMNS]], contrast.now, contrast.usuals[-1]
    if len(names) < 2 or min(len(now.sample), len(fairest.sample)) < _FEWEST:
        return None
    left, right = np.triu_indices(len(names), 1)
    new, old = (_correlations(each, names, np.arange(len(each.sample)) % _step(each) == 0) for each in (now, fairest))
    for suspect in np.argsort(-np.nan_to_num(np.abs(_z(new) - _z(old)))[left, right], kind="stable")[:_SUSPECTS]:
        if change := _change(contrast, [names[left[suspect]], names[right[suspect]]], len(left)):
            return change
    return None


def _change(contrast: Contrast, pair: list[str], tries: int) -> Change | None:
    (new, n), (expected, m) = (spearman(period, pair) for period in (contrast.now, contrast.usuals[-1]))
    if min(n, m) < _FEWEST:
        return None
    error = np.sqrt(_RANK_VARIANCE * (1 / (n - 3) + 1 / (m - 3)) + contrast.variation.of_pair(*pair))
    if not abs(_z(new) - _z(expected)) >= max(contrast.critical(tries) * error, DEFAULT_MIN_EFFECT / KS_PER_SHIFT):
        return None
    usual, old = contrast.usual, spearman(contrast.usual, pair)[0] if contrast.in_season else expected
    if not abs(old - expected) <= FAIR * abs(new - expected):
        usual, old = contrast.usuals[-1], expected
    digits = 2 if abs(new - old) > 0.02 else 4
    first, second = (f"{round(value, digits) + 0.0:.{digits}f}" for value in (new, old))
    said = f"the rank correlation of {pair[0]} and {pair[1]} is {about(first, contrast.now.whole)}"
    return Change(said, f"{about(second, usual.whole)} {usual.name}")


def _step(period: Period) -> int:
    return -(-len(period.sample) // _ROWS)


def _z(correlation: NDArray[np.float64] | float) -> NDArray[np.float64]:
    return np.asarray(np.arctanh(np.clip(correlation, -_HIGHEST, _HIGHEST)))


def spearman(period: Period, pair: list[str]) -> tuple[float, float]:
    """Among the records that have both values, and what those records are worth."""
    complete = ~(np.isnan(period.sample.columns[pair[0]].values) | np.isnan(period.sample.columns[pair[1]].values))
    return float(_correlations(period, pair, complete)[0, 1]), worth(period.weights_of(complete))


def _correlations(period: Period, names: list[str], rows: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Of weighted mid-ranks. A missing value has the middle rank, and a constant column gives NaN."""
    weights, ranks = period.weights_of(rows), np.zeros((len(names), np.count_nonzero(rows)))
    for into, name in zip(ranks, names, strict=True):
        present = ~np.isnan(values := period.sample.columns[name].values[rows])
        places = np.unique(values[present], return_inverse=True)[1]
        mass = np.bincount(places, weights[present])
        into[present] = (np.cumsum(mass) - mass / 2 - mass.sum() / 2)[places] * (len(mass) > 1)
    products = (ranks * weights) @ ranks.T
    correlations: NDArray[np.float64] = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    return correlations
