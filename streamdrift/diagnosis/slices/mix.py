"""Whether a change only follows from the mix of segments: Kitagawa's (1955) decomposition.

The usual records are standardised directly, which is to weight each segment as it is weighted now. The change in a
share is then one part that the mix made, and one that came about within the segments.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from streamdrift.core.results import SignalName
from streamdrift.detection.drift.rules import DEFAULT_MIN_EFFECT
from streamdrift.diagnosis.season import Season
from streamdrift.diagnosis.sentences.chance import ALPHA
from streamdrift.diagnosis.slices.counts import TINY, by_run, difference, dispersion
from streamdrift.diagnosis.slices.levels import Levels
from streamdrift.diagnosis.slices.measures import Cells, measures
from streamdrift.encoders import Encoder
from streamdrift.panes.conditions import kinds_for
from streamdrift.schema import Frame, Schema, concat

# Bounds the work: rarer levels of a column are one cell.
_MOST_CELLS = 64


class _Parts(NamedTuple):
    """The `size` of the largest change, as Cohen's h, and whether the mix made most of it."""

    size: float
    by_mix: bool
    within: bool


class Mix:
    """The records `now` against the `usual` ones, both in stream order. `segments` are the names of columns.

    A segment that is new has no past, and is held against all the usual records.
    """

    def __init__(
        self, schema: Schema, encoders: Sequence[Encoder], segments: Sequence[str], usual: Frame, now: Frame
    ) -> None:
        self._schema, self._encoders, self._segments = schema, encoders, segments
        self._frame, self._usual = concat([usual, now]), len(usual)
        self._comparable = bool(len(usual) and len(now))

    @cached_property
    def _moved(self) -> dict[str, Levels]:
        """The segment columns whose mix has changed, which it must have by at least as much as what follows from it."""
        found = {}
        for name in self._segments if self._comparable else ():
            levels = Levels.of(self._schema.field(name), self._frame)
            sides = np.split(levels.codes, [self._usual])
            was, now = (np.bincount(each, minlength=len(levels.names) + 1) / len(each) for each in sides)
            if np.abs(now - was).sum() / 2 >= DEFAULT_MIN_EFFECT:
                found[name] = levels
        return found

    def follows(self, signal: SignalName) -> str | None:
        """The segment column whose mix explains the signal, if nothing has changed within its segments."""
        if signal.column in self._segments or not self._moved:
            return None
        measured = list(self._measures(signal))
        for name, levels in self._moved.items():
            parts = [self._parts(cells, levels, ALPHA / len(measured)) for cells in measured]
            if parts and max(parts).by_mix and not any(each.within for each in parts):
                return name
        return None

    def changed_within(self, signal: SignalName, segment: str, alpha: float) -> bool:
        if not self._comparable:
            return False
        levels, measured = Levels.of(self._schema.field(segment), self._frame), list(self._measures(signal))
        return any(self._parts(cells, levels, alpha / len(measured)).within for cells in measured)

    def followers(self) -> set[str]:
        """The columns whose values have moved with the mix alone, and whose gaps have not moved otherwise."""
        found = set()
        for field in self._schema.fields if self._moved else ():
            own = [each.signal for each in self._encoders if each.signal.column == field.name]
            names = own or [SignalName(field.name, "distribution")]
            names += [SignalName(field.name, kind) for kind in kinds_for(field)]
            segment = next(filter(None, map(self.follows, names)), None)
            if segment and not any(self.changed_within(name, segment, ALPHA) for name in names):
                found.add(field.name)
        return found

    def _measures(self, signal: SignalName) -> Iterator[Cells]:
        return measures(self._schema, self._encoders, signal, self._frame, self._usual)

    def _parts(self, cells: Cells, levels: Levels, alpha: float) -> _Parts:
        valued, later = cells.codes >= 0, np.arange(len(cells.codes)) >= self._usual
        if not (valued & later).any() or not (valued & ~later).any():
            return _Parts(0, False, False)
        codes, size = _fewer(cells)
        segments = np.unique(levels.codes[valued], return_inverse=True)[1]
        places = (later[valued] * (count := int(segments.max()) + 1) + segments) * size + codes[valued]
        table = np.bincount(places, minlength=2 * count * size).reshape(2, count, size).astype(np.float64)
        runs = by_run(codes[valued & ~later], size)
        (m, n), among = table.sum(axis=2, keepdims=True), runs.sum(axis=1)
        (was, hits), runs = (table.cumsum(axis=2), runs.cumsum(axis=1)) if cells.ordered else (table, runs)
        overall, usual, weights = hits.sum(axis=0) / n.sum(), was.sum(axis=0) / m.sum(), n / n.sum()
        was, m = np.where(m > 0, was, was.sum(axis=0)), np.where(m > 0, m, m.sum())
        standard, inflation = (weights * was / m).sum(axis=0), dispersion(runs, among)
        # In all segments together, as by Cochran (1954), and in each alone, since opposite changes would cancel.
        pooled = (was + hits) / (m + n)
        variance = (weights**2 * pooled * (1 - pooled) * (1 / m + 1 / np.maximum(n, 1))).sum(axis=0) * inflation
        # Yates's correction.
        gap = np.maximum(np.abs(overall - standard) - 0.5 / n.sum(), 0)
        together = gap > -ndtri(alpha / 4 / size) * np.sqrt(np.maximum(variance, TINY))
        alone = difference(hits, n, was, m) / inflation > np.log(2 * was.size / alpha)
        within = (together & (_angle(overall, standard) >= 2 * DEFAULT_MIN_EFFECT)).any()
        within |= (alone & (_angle(hits / np.maximum(n, 1), was / m) >= 2 * DEFAULT_MIN_EFFECT)).any()
        at = int(_angle(overall, usual).round(9).argmax())
        made, left = abs(standard[at] - usual[at]), abs(overall[at] - standard[at])
        by_mix = made > left and _angle(standard, usual)[at] >= 2 * DEFAULT_MIN_EFFECT
        return _Parts(float(_angle(overall, usual)[at]), bool(by_mix), bool(within))


def usual_for(season: Season, reference: Frame, now: Frame) -> Frame:
    """The reference's records at the same hours, since a column that follows the hour has not changed either."""
    return reference.take(season.match(reference, now, len(reference), np.random.default_rng(0)).rows)


def _fewer(cells: Cells) -> tuple[NDArray[np.intp], int]:
    if cells.ordered or cells.size <= _MOST_CELLS:
        return cells.codes, cells.size
    counts = np.bincount(cells.codes[cells.codes >= 0], minlength=cells.size)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.minimum(ranks, _MOST_CELLS)[cells.codes], _MOST_CELLS + 1


def _angle(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """Cohen's h, without its sign."""
    return np.asarray(2 * np.abs(np.subtract(*np.arcsin(np.sqrt(np.clip([first, second], 0, 1))))))
