"""The explanations of a change in a column of numbers."""

import math
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa

from streamdrift.diagnosis.causes.cause import (
    Cause,
    Explanation,
    Struck,
    marked,
    roughly,
    sized,
)
from streamdrift.diagnosis.causes.conversions import Conversion
from streamdrift.diagnosis.causes.number_law import (
    INFINITE,
    LARGEST,
    MISSING,
    UNREADABLE,
    Cells,
    NumberLaw,
    is_plain,
    on_grid,
)
from streamdrift.diagnosis.causes.repairs import MODERATE, repairs
from streamdrift.diagnosis.causes.shape import Floats, quantiles
from streamdrift.diagnosis.causes.takeover import GONE, UNREAD, commonest, takeovers
from streamdrift.diagnosis.wording import number
from streamdrift.schema import Column, Field
from streamdrift.schema.numbers import parse_numbers

# Priors among all faults. The last is of a level and a spread that change, but moderately.
_ROUNDED, _CLIPPED, _STRETCHED = 0.01, 0.01, 0.003
# What programs write for "no value": minus one, nines, and the ends of integers.
_SENTINEL = re.compile(r"-1|-?99+(\.9+)?|255|65535|-?3276[78]|-?214748364[78]|4294967295")
# Bounds the work: so many conversions are costed in full.
_TRIED = 10
# Bounds the memory: so many lists of levels stay parsed.
_REMEMBERED = 64


class Numbers:
    """One column of numbers, or the lengths of texts."""

    def __init__(self, field: Field, usual: Column, now: Column) -> None:
        self.field, self.now, self._usual = field, self.read(field, now), self.read(field, usual)
        single = np.float32 in (usual.values.dtype, now.values.dtype)
        self._law = NumberLaw(self._usual, len(self.now), 3e-7 if single else 1e-11)
        self._beyond = Cause("default", f"values have become {'infinite' if np.isinf(now.values).any() else 'huge'}")

    @staticmethod
    def read(field: Field, column: Column) -> Floats:
        """The values of any column, as this one would have read them."""
        if field.type not in ("category", "boolean"):
            return _numbers(column)
        values: Floats = _spelt((*field.levels, None))[np.maximum(column.values, -1)]
        if column.text is not None and len(rows := np.flatnonzero(column.values < 0)):
            texts = column.text.take(rows).cast(pa.string()).dictionary_encode(null_encoding="encode")
            values[rows] = _spelt(tuple(texts.dictionary.to_pylist()))[texts.indices.to_numpy()]
        return values

    @cached_property
    def untouched(self) -> float:
        return self.cost(self.now)

    def chances(self, values: Floats) -> Floats:
        return self._law.chances(self._law.cells(values))

    def sizes(self, values: Floats) -> Floats:
        """`chances` that are blind to digits: those of lying within a tenth of the usual size of each value."""
        return self._law.chances(self._law.cells(values, self._law.size / 5), lattice=False)

    def cost(self, values: Floats) -> float:
        """The lesser of their costs as exact values, and as rounded ones whose digits may be more than usual."""
        law = self._law
        grid, cost = law.grid_of(values), law.cost(law.cells(values))
        if 0 < grid < (law.grid or grid):
            return min(cost, law.cost(law.cells(values, grid)))
        return cost

    def explanations(self) -> Iterator[Explanation]:
        yield Explanation(self.untouched)
        gaps = {MISSING: GONE, UNREADABLE: UNREAD, INFINITE: self._beyond}
        for value in commonest(self.now, self.chances):
            shown = number(value, 7)
            sentinel = 0.3 if value == 0 else 0.1 if _SENTINEL.fullmatch(f"{value:.10g}") else 0
            yield from takeovers(
                self.now,
                value,
                self.cost,
                gaps.get(value) or shown,
                sentinel,
                self._usual,
                self.now == MISSING,
                imputed=True,
            )
        yield from self.clipped()
        if is_plain(self.now).any():
            yield from self._stretched()
            yield from self._rounded()
            yield from self._converted()

    def clipped(self) -> Iterator[Explanation]:
        """From some record on, all that lay beyond a bound lie on it. Half as many as is usual must be found there."""
        law, known = self._law, self.now[np.abs(self.now) <= LARGEST]
        if not len(later := known[len(known) // 2 :]) or later.min() == later.max():
            return
        for side, bound in ((-1, later.min()), (1, later.max())):
            beyond = (side * self.now > side * bound) & (np.abs(self.now) <= LARGEST)
            usual = np.mean((side * self._usual >= side * bound) & (np.abs(self._usual) <= LARGEST))
            for struck in marked(~beyond, 0):
                if (at := struck.rows & (self.now == bound)).sum() > max(usual * struck.rows.sum() / 2, 1):
                    ends = np.sort([bound - side * abs(bound) * 1e-6, side * LARGEST])
                    cells = law.cells(self.now).where(at, Cells(*ends))
                    # One record pays for the bound.
                    paid = -self.chances(np.array([bound]))[0] if bound else 0
                    words = f"seems clipped at a {'minimum' if side < 0 else 'maximum'} of {number(bound, 7)}"
                    cause = Cause("clipped", words)
                    if self.field.type == "text":
                        cause = Cause("truncated", f"truncated to {number(bound, 7)} characters")
                    yield Explanation(law.cost(cells) + paid + struck.cost - math.log(_CLIPPED), cause, struck)

    def _stretched(self) -> Iterator[Explanation]:
        """No cause: another level and spread on the plain scale, where the law knows only logarithms.

        It must be moderate, unless the values have left their grid. Then only a repair that restores it can do better.
        """
        law, plain = self._law, is_plain(self.now)
        (low, old, high), (below, new, above) = (
            quantiles(each, [0.1, 0.5, 0.9]) for each in (law.values, np.sort(self.now[plain]))
        )
        slope = (above - below) / (high - low)
        moderate = 1 / MODERATE < slope < MODERATE and abs(new - old) < MODERATE / 2 * (high - low)
        grid, usual = law.grid_of(self.now), law.grid
        if moderate or (usual and not grid and 0 < slope < np.inf):
            cells = law.cells(self.now, min(grid, usual))
            undone = Cells(*((end - new) / slope + old for end in cells))
            yield Explanation(law.cost(cells.where(plain, undone)) - math.log(_STRETCHED))

    def _rounded(self) -> Iterator[Explanation]:
        law, plain = self._law, self.now[is_plain(self.now)]
        grid = law.grid_of(plain[len(plain) // 2 :])
        if self.now.min() == self.now.max() or not grid or on_grid(law.values, grid).mean() > 0.5:
            return
        for struck in marked(on_grid(self.now, grid), 0):
            cost = law.cost(law.cells(self.now).where(struck.rows, law.cells(self.now, grid)))
            words = "rounded to " + ("whole numbers" if grid == 1 else f"multiples of {number(grid)}")
            yield Explanation(cost + struck.cost - math.log(_ROUNDED), Cause("rounded", words), struck)

    def _converted(self) -> Iterator[Explanation]:
        law, sound = self._law, self._law.cells(self.now)
        for prior, conversion, undone, struck in islice(repairs(law, self.now), _TRIED):
            cost = law.cost(sound.where(struck.rows, undone), conversion.exact) + prior + struck.cost
            yield _explained(cost, conversion, struck)


def _numbers(column: Column) -> Floats:
    values = np.asarray(column.values, np.float64)
    values = np.where(np.isnan(values), MISSING, np.where(np.abs(values) > LARGEST, INFINITE, values))
    return values if column.invalid is None else np.where(column.invalid, UNREADABLE, values)


@lru_cache(_REMEMBERED)
def _spelt(names: tuple[str | None, ...]) -> Floats:
    """Levels as numbers. Every search asks about the same ones, and a word takes long to be found no number."""
    return _numbers(parse_numbers(pa.array(names, pa.string())))


def _explained(cost: float, conversion: Conversion, struck: Struck) -> Explanation:
    if (factor := conversion.factor) is None:
        words = conversion.words + " in some records" * (not struck.whole)
        return Explanation(cost, Cause(conversion.kind, words), struck, conversion.words)
    if not conversion.exact:
        factor = roughly(factor, 2)
    words = "; ".join(filter(None, (sized([factor], struck.whole), conversion.words)))
    return Explanation(cost, Cause("factor", words), struck, factor=factor)
