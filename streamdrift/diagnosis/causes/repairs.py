"""Which conversions are worth costing in full: all are undone at once, and ranked by what each value gains alone."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamdrift.diagnosis.causes.cause import Struck, last_stretches, scattered_parts
from streamdrift.diagnosis.causes.conversions import Conversion, conversions
from streamdrift.diagnosis.causes.number_law import LARGEST, ORDINARY_MOVE, Cells, NumberLaw, is_plain, on_grid
from streamdrift.diagnosis.causes.shape import Floats, median

# The priors of rounding after a conversion: to the usual digits, to more or to fewer.
_SAME_DIGITS, _MORE_DIGITS, _FEWER_DIGITS = 0.3, 0.02, 0.002
# Nature changes a level or a spread by up to so many times the usual spread.
MODERATE = 4


class Repair(NamedTuple):
    """`prior` is a cost. `undone` has all the records, of which only those that were `struck` need it."""

    prior: float
    conversion: Conversion
    undone: Cells
    struck: Struck


def repairs(law: NumberLaw, now: Floats) -> Iterator[Repair]:
    """Those that the values of `now` show, the most promising first. Some of the values must be plain."""
    plain = now[is_plain(now)]
    distinct, places = np.unique(now, return_inverse=True)
    # Whichever records it struck, their median lies between the smallest size and the largest.
    least, most = np.abs(plain).min(), np.abs(plain).max()
    tried = [
        each
        for each in conversions(law.values, plain, law.leeway)
        if each.factor is None or _reached(law, each.factor, min(max(each.factor * law.size, least), most))
    ]
    # The values are taken as they are, and as rounded after the conversion.
    ways, roundings = [law.cells(distinct)], [0.0]
    if grid := law.grid_of(plain[len(plain) // 2 :]):
        digits = _SAME_DIGITS if grid == law.grid else _MORE_DIGITS if grid < (law.grid or np.inf) else _FEWER_DIGITS
        ways, roundings = [*ways, law.cells(distinct, grid)], [0.0, -math.log(digits)]
    low, high, gains = _undone(law, distinct, ways, tried)
    if grid:
        gains[:, 1, ~on_grid(distinct, grid)] = -np.inf
    gains = gains.reshape(-1, len(distinct))[:, places]
    in_part = np.flatnonzero(np.outer([_is_large(law, each) for each in tried], [True, grid == law.grid][: len(ways)]))
    found = [*enumerate(last_stretches(gains)), *zip(in_part.tolist(), scattered_parts(gains[in_part]), strict=True)]
    priors = [rounding - math.log(each.prior) for each in tried for rounding in roundings]
    ranked = [(priors[at] - struck.gain, at, not struck.whole, struck) for at, struck in found if struck]
    for _, at, _, struck in sorted(ranked, key=lambda each: each[:3]):
        which, way = divmod(at, len(ways))
        if _shows(law, tried[which].factor, now[struck.rows]):
            yield Repair(priors[at], tried[which], Cells(low[which, way], high[which, way]).take(places), struck)


def _undone(
    law: NumberLaw, values: Floats, ways: list[Cells], tried: list[Conversion]
) -> tuple[Floats, Floats, Floats]:
    """(conversions, ways, values): the ends of each cell with the conversion undone, and the log odds of that."""
    cells = np.array(ways)
    ends = np.where(np.abs(values) <= LARGEST, np.clip([each.undo(cells) for each in tried], -LARGEST, LARGEST), cells)
    low, high = np.minimum(ends[:, :, 0], ends[:, :, 1]), np.maximum(ends[:, :, 0], ends[:, :, 1])
    gains, exact = np.empty_like(low), np.array([each.exact for each in tried])
    for lattice, chosen in ((True, exact), (False, ~exact)):
        chances = law.chances(Cells(low[chosen].ravel(), high[chosen].ravel()), lattice)
        gains[chosen] = chances.reshape(-1, *low.shape[1:])
    gains -= law.chances(ways[0])
    gains[is_plain(values) & ~(low < high)] = -np.inf
    return low, high, gains


def _is_large(law: NumberLaw, conversion: Conversion) -> bool:
    """Any odd record can be mended by some small conversion, so one in part of them must be a large factor.

    So is a sign, where the usual values have only one.
    """
    if conversion.kind == "sign":
        return bool(law.values[0] > 0 and conversion.undo(np.zeros(1)) == 0)
    return conversion.exact and not 1 / MODERATE < (conversion.factor or 1) < MODERATE


def _shows(law: NumberLaw, factor: float | None, struck: Floats) -> bool:
    """Whatever the digits say, the values must have reached a factor, and kept their sign."""
    values = struck[is_plain(struck)]
    if factor is None or not len(values):
        return len(values) > 0
    return not values.min() < 0 < law.values[0] and _reached(law, factor, median(np.sort(np.abs(values))))


def _reached(law: NumberLaw, factor: float, size: float) -> bool:
    """Whether values of this size have gone half of the way to a factor.

    Undoing it must also bring them near the usual range, which for a narrow column leaves only one factor.
    """
    span = math.log(law.magnitudes[-1]) - math.log(law.magnitudes[0])
    near = abs(np.log(size / factor / law.size)) <= 2 * span + ORDINARY_MOVE
    return bool(near and np.log(size / law.size) / np.log(factor) > 0.5)
