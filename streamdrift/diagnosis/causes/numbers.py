"""The explanations of a change in a column of numbers."""

import math
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.causes.cause import Cause, Explanation, Struck, marked, roughly, sized, strikes
from streamdrift.diagnosis.causes.conversions import Conversion, conversions
from streamdrift.diagnosis.causes.number_law import (
    INFINITE,
    LARGEST,
    MISSING,
    ORDINARY_MOVE,
    UNREADABLE,
    Cells,
    Floats,
    NumberLaw,
    is_plain,
)
from streamdrift.diagnosis.causes.takeover import GONE, UNREAD, commonest, takeovers
from streamdrift.diagnosis.wording import number
from streamdrift.schema import Column, Field
from streamdrift.schema.categories import spelled
from streamdrift.schema.numbers import parse_numbers

# Priors among all faults, and of rounding after a conversion: to the usual digits, to more or to fewer.
_ROUNDED, _CLIPPED, _SAME_DIGITS, _MORE_DIGITS, _FEWER_DIGITS = 0.01, 0.01, 0.3, 0.02, 0.002
# A level and a spread that change by up to so many times the usual spread, and the prior of one such change.
_MODERATE, _STRETCHED = 4, 0.003
# What programs write for "no value": minus one, nines, and the ends of integers.
_SENTINEL = re.compile(r"-1|-?99+(\.9+)?|255|65535|-?3276[78]|-?214748364[78]|4294967295")
# Bounds the work: so many conversions are costed in full.
_TRIED = 10


class Numbers:
    """One column of numbers, or the lengths of texts."""

    def __init__(self, field: Field, usual: Column, now: Column) -> None:
        self.field, self.now, self._usual = field, self.read(field, now), self.read(field, usual)
        single = np.float32 in (usual.values.dtype, now.values.dtype)
        self._law = NumberLaw(self._usual, len(self.now), 3e-7 if single else 1e-11)
        self._size = np.median(np.abs(self._law.values))
        self._beyond = Cause("default", f"values have become {'infinite' if np.isinf(now.values).any() else 'huge'}")

    @staticmethod
    def read(field: Field, column: Column) -> Floats:
        """The values of any column, as this one would have read them."""
        if field.type in ("category", "boolean"):
            column = parse_numbers(spelled(field, column))
        values = np.asarray(column.values, np.float64)
        values = np.where(np.isnan(values), MISSING, np.where(np.abs(values) > LARGEST, INFINITE, values))
        return values if column.invalid is None else np.where(column.invalid, UNREADABLE, values)

    def chances(self, values: Floats) -> Floats:
        return self._law.chances(self._law.cells(values))

    def sizes(self, values: Floats) -> Floats:
        """`chances` that are blind to digits: those of lying within a tenth of the usual size of each value."""
        return self._law.chances(self._law.cells(values, float(self._size) / 5), lattice=False)

    def cost(self, values: Floats) -> float:
        """The lesser of their costs as exact values, and as rounded ones whose digits may be more than usual."""
        law = self._law
        grid, cost = law.grid_of(values), law.cost(law.cells(values))
        if 0 < grid < (law.grid_of(law.values) or grid):
            return min(cost, law.cost(law.cells(values, grid)))
        return cost

    def explanations(self) -> Iterator[Explanation]:
        yield Explanation(self.cost(self.now))
        gaps = {MISSING: GONE, UNREADABLE: UNREAD, INFINITE: self._beyond}
        for value in commonest(self.now, self.chances(self.now)):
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
        if len(np.unique(later := known[len(known) // 2 :])) < 2:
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
            np.quantile(each, [0.1, 0.5, 0.9]) for each in (law.values, self.now[plain])
        )
        slope = (above - below) / (high - low)
        moderate = 1 / _MODERATE < slope < _MODERATE and abs(new - old) < _MODERATE / 2 * (high - low)
        grid, usual = law.grid_of(self.now), law.grid_of(law.values)
        if moderate or (usual and not grid and 0 < slope < np.inf):
            cells = law.cells(self.now, min(grid, usual))
            undone = Cells(*((end - new) / slope + old for end in cells))
            yield Explanation(law.cost(cells.where(plain, undone)) - math.log(_STRETCHED))

    def _rounded(self) -> Iterator[Explanation]:
        law, plain = self._law, self.now[is_plain(self.now)]
        grid = law.grid_of(plain[len(plain) // 2 :])
        if len(np.unique(self.now)) < 2 or not grid or _on(law.values, grid).mean() > 0.5:
            return
        for struck in marked(_on(self.now, grid), 0):
            cost = law.cost(law.cells(self.now).where(struck.rows, law.cells(self.now, grid)))
            words = "rounded to " + ("whole numbers" if grid == 1 else f"multiples of {number(grid)}")
            yield Explanation(cost + struck.cost - math.log(_ROUNDED), Cause("rounded", words), struck)

    def _shows(self, factor: float | None, struck: Struck) -> bool:
        """Whatever the digits say, the values must have gone half of the way to a factor, and kept their sign.

        Undoing it must also bring them near the usual range, which for a narrow column leaves only one factor.
        """
        values = self.now[struck.rows & is_plain(self.now)]
        if factor is None or not len(values):
            return len(values) > 0
        if values.min() < 0 < self._law.values.min():
            return False
        size, usual = np.median(np.abs(values)), np.log(np.abs(self._law.values))
        near = abs(np.log(size / factor / self._size)) <= 2 * np.ptp(usual) + ORDINARY_MOVE
        return bool(near and np.log(size / self._size) / np.log(factor) > 0.5)

    def _converted(self) -> Iterator[Explanation]:
        law, plain = self._law, self.now[is_plain(self.now)]
        sound, grid = law.cells(self.now), law.grid_of(plain[len(plain) // 2 :])
        before, tried = law.chances(sound), list[tuple[float, Conversion, Cells, Struck]]()
        ways = [(sound, 0.0, np.zeros(len(before)))]
        usual = law.grid_of(law.values)
        if grid:
            digits = _SAME_DIGITS if grid == usual else _MORE_DIGITS if grid < (usual or np.inf) else _FEWER_DIGITS
            ways.append((law.cells(self.now, grid), -math.log(digits), np.where(_on(self.now, grid), 0, -np.inf)))
        for conversion in conversions(law.values, plain, law.leeway):
            for cells, rounding, possible in ways:
                ends = np.clip([conversion.undo(end) for end in cells], -LARGEST, LARGEST)
                undone = cells.where(np.abs(self.now) <= LARGEST, Cells(ends.min(axis=0), ends.max(axis=0)))
                gains = law.chances(undone, conversion.exact) - before + possible
                gains[is_plain(self.now) & ~(undone.low < undone.high)] = -np.inf
                prior = -math.log(conversion.prior) + rounding
                # Any odd record can be mended by some small conversion, so one in part of them must be a large factor.
                large = conversion.exact and not 1 / _MODERATE < (conversion.factor or 1) < _MODERATE
                # So is a sign, where the usual values have only one.
                large |= conversion.kind == "sign" and law.values.min() > 0 and bool(conversion.undo(np.zeros(1)) == 0)
                found = strikes(gains) if large and (cells is sound or grid == usual) else strikes(gains, 0)
                tried += [(prior, conversion, undone, struck) for struck in found]
        tried.sort(key=lambda each: each[0] - each[3].gain)
        shown = (each for each in tried if self._shows(each[1].factor, each[3]))
        for prior, conversion, undone, struck in islice(shown, _TRIED):
            cost = law.cost(sound.where(struck.rows, undone), conversion.exact) + prior + struck.cost
            yield _explained(cost, conversion, struck)


def _on(values: Floats, grid: float) -> NDArray[np.bool_]:
    steps = values / grid
    return np.asarray(np.abs(steps - np.rint(steps)) <= np.minimum(np.abs(steps) * 3e-7, 0.01))


def _explained(cost: float, conversion: Conversion, struck: Struck) -> Explanation:
    if (factor := conversion.factor) is None:
        words = conversion.words + " in some records" * (not struck.whole)
        return Explanation(cost, Cause(conversion.kind, words), struck, conversion.words)
    if not conversion.exact:
        factor = roughly(factor, 2)
    words = "; ".join(filter(None, (sized([factor], struck.whole), conversion.words)))
    return Explanation(cost, Cause("factor", words), struck, factor=factor)
