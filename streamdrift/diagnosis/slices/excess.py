"""Where more records are marked than before.

A fault strikes some part of a slice's records, and marks them. The others are marked as often as that slice's were
before, so high values that a level always has are no excess.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.slices.counts import TINY, bartlett, difference, log_likelihood, rise
from streamdrift.diagnosis.slices.levels import Levels
from streamdrift.diagnosis.slices.marks import Marks, marks_of
from streamdrift.diagnosis.slices.search import MOST

# The parts that a fault may strike, among which the likeliest is sought.
_STRUCK = 1 / (1 + np.exp(np.linspace(-9, 9, 145)))
# A cell says what a fault does to its values if so many records of the slice were due in it: Cochran's (1954) rule.
_FEWEST_DUE = 5
_BANDS = 8
_ZEROS = _BANDS + 1
# A slice has a past of its own if a G-test at 5% tells it from the others'. This is half of that test's critical value.
_UNLIKE = 1.92


class Excess:
    """A `search.Question`. The first `usual` records are those of the usual period, and all are in stream order."""

    def __init__(self, marks: Marks, usual: int) -> None:
        self._cells, self._marked, places = marks.cells, marks.marked, np.arange(len(marks.marked))
        self._now, self._valued = places >= usual, marks.cells.codes >= 0
        self.kinds = 2 * self._now + marks.marked.astype(np.intp)
        self._totals = self._counts(np.ones_like(self._now))
        # A fault may begin and end within its period. Only what lies between its first and last mark is a witness.
        first, last = np.flatnonzero(self._now & marks.marked)[[0, -1]]
        self._witness = self._valued & (~self._now | ((places >= first) & (places <= last)))

    def without(self, records: NDArray[np.bool_]) -> "Excess | None":
        """The same question about the other records, with the marks that show their change best, if they have one."""
        cells = self._cells._replace(codes=np.where(records, -1, self._cells.codes), stark=None)
        usual = int(np.count_nonzero(~self._now))
        return next((Excess(marks, usual) for marks in marks_of([cells], usual)), None)

    def _counts(self, chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.bincount(self.kinds[chosen], minlength=4)[:, None].astype(np.float64)

    def _unlike(self, counts: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each slice has a past of its own. The records outside it then have one too."""
        others = self._totals[:2] - counts[:2]
        return difference(counts[1], counts[0] + counts[1], others[1], others[0] + others[1]) > _UNLIKE

    def _usual(self, counts: NDArray[np.float64], unlike: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
        """The unmarked and marked records of each slice's past. One that is new, or like the rest, takes all."""
        return np.where(self._unlike(counts) if unlike is None else unlike, counts[:2], self._totals[:2])

    def promise(self, counts: NDArray[np.float64]) -> NDArray[np.float64]:
        unlike, others = self._unlike(counts), self._totals - counts
        return rise(*_struck(counts, self._usual(counts, unlike)), *_struck(others, self._usual(others, unlike)))

    def share(self, inside: NDArray[np.bool_]) -> float:
        counts = np.hstack([self._counts(each & self._valued) for each in (inside, ~inside)])
        own, others = _struck(counts, self._usual(counts))[0]
        return float(own / max(own + others, TINY))

    def began_late(self, inside: NDArray[np.bool_]) -> bool:
        """Whether the first quarter of the slice's records has under a quarter of its due of the marks."""
        marked = self._marked[inside & self._now & self._valued]
        due = marked.sum() / 4
        return bool(due >= _FEWEST_DUE and marked[: len(marked) // 4].sum() < due / 4)

    def evidence(self, inside: NDArray[np.bool_], outside: NDArray[np.bool_]) -> float:
        """Against one fault that strikes both alike, as far as their values let it show."""
        counts = np.hstack([self._counts(each & self._witness) for each in (inside, outside)])
        struck, exposed = _struck(counts, usual := self._usual(counts))
        parts, reach = struck / np.maximum(exposed, TINY), self._reach(inside & self._witness, outside & self._witness)
        # Were the two as large, the slice would still have to hold most of the affected records.
        if not exposed.all() or parts[1] * MOST >= parts[0] * reach * (1 - MOST):
            return 0.0
        likelihood = _profile(np.outer(_STRUCK, [1, reach]), counts[2:], usual)
        apart = _profile(parts[None], counts[2:], usual)
        both = self._now & self._witness & (inside | outside)
        return float(apart[0] - likelihood.max()) / bartlett(inside[both], self._marked[both])

    @cached_property
    def _bands(self) -> NDArray[np.intp]:
        """Levels as they are, and numbers in a few bands that were about equally full. Zeros have their own."""
        cells = self._cells
        if not cells.ordered:
            return np.maximum(cells.codes, 0)
        counts = np.bincount(cells.codes[self._valued & ~self._now], minlength=cells.size)
        bands = np.asarray((np.cumsum(counts) - counts / 2) / counts.sum() * _BANDS, np.intp)[cells.codes]
        return bands if cells.zero is None else np.where(cells.zero, _ZEROS, bands)

    def _reach(self, inside: NDArray[np.bool_], outside: NDArray[np.bool_]) -> float:
        """How much of the slice's fault would show outside it, if it went by the value alone.

        A factor leaves zeros as they are, and a level that is respelt is only where it always was. So each value
        outside is taken to be as liable as the same value inside, and one that the slice lacks as its least liable.
        Zeros that it lacks are taken not to be liable at all.
        """
        if self._cells.condition:
            return 1.0
        size, plain = int(self._bands.max()) + 1, ~self._marked
        sides = inside & ~self._now, inside & self._now, outside & ~self._now
        was, now, others = (np.bincount(self._bands[each & plain], minlength=size) for each in sides)
        due = was * sides[1].sum() / max(sides[0].sum(), 1)
        if was.sum() < _FEWEST_DUE or not others.any():
            return float(others.any())
        lost = 1 - now / np.maximum(due, TINY)
        known = was >= min(_FEWEST_DUE, was.max())
        least = lost[known].min() if self._cells.ordered or known.sum() > 1 else 0
        unknown = np.where(self._cells.ordered & (np.arange(size) == _ZEROS), 0, max(least, 0))
        outer = others @ np.where(known, lost, unknown) / others.sum()
        return float(np.clip(outer / max(1 - now.sum() / max(due.sum(), TINY), TINY), 0, 1))

    def mirrors(self, column: Levels, inside: NDArray[np.bool_]) -> bool:
        """Whether the column follows from the broken one, and the affected records only came into the slice with it.

        The broken one must have told most of it before, by Goodman and Kruskal's (1954) tau less what chance gives.
        """
        counts, totals = self._counts(inside), self._totals
        grown = counts[2:].sum() - counts[:2].sum() / totals[:2].sum() * totals[2:].sum()
        struck = _struck(counts, self._usual(counts))[0][0]
        if self._cells.condition or grown < struck * (1 - counts[:2].sum() / totals[:2].sum()) / 2:
            return False
        past = self._valued & ~self._now
        cells, levels = (np.unique(each[past], return_inverse=True)[1] for each in (self._cells.codes, column.codes))
        pairs, together = np.unique(cells * len(levels) + levels, return_counts=True)
        unexplained = len(cells) - (together**2 / np.bincount(cells)[pairs // len(levels)]).sum()
        spread = len(cells) - (np.bincount(levels) ** 2).sum() / len(cells)
        return bool(unexplained * (len(cells) - 1) < spread * (len(cells) - cells.max() - 1) / 2)


def _struck(counts: NDArray[np.float64], usual: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The records of each slice that were struck, and those that could have been seen to be."""
    exposed = (counts[2] + counts[3]) * usual[0] / np.maximum(usual[0] + usual[1], TINY)
    return np.maximum(exposed - counts[2], 0), exposed


def _profile(struck: NDArray[np.float64], now: NDArray[np.float64], usual: NDArray[np.float64]) -> NDArray[np.float64]:
    """The log likelihood of each row of `struck` (rows, sides), with each side's usual share at its likeliest.

    That share is the root of a quadratic, as for any ratio of two proportions (Miettinen and Nurminen 1985).
    """
    kept, records, earlier = np.maximum(1 - struck, 1e-9), now.sum(axis=0), usual.sum(axis=0)
    a, b, c = kept * (records + earlier), kept * (records + usual[0]) + now[0] + earlier, now[0] + usual[0]
    plain = 2 * c / (b + np.sqrt(np.maximum(b * b - 4 * a * c, 0)))
    both = log_likelihood(now[0], records, kept * plain) + log_likelihood(usual[0], earlier, plain)
    return np.asarray(both.sum(axis=1))
