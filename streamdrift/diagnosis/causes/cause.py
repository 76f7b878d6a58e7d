"""Explanations, and the choice between them.

Each explanation is a two-part code for the same records (Rissanen 1978): which fault struck which of them, and then
the records with the fault undone, under the usual law. Its cost is minus the log of its prior times its likelihood, so
costs give posterior probabilities. "Nature did it" is one of the explanations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from streamdrift.diagnosis.wording import number

# Odds of 20 to 1, where "strong" evidence begins (Kass and Raftery 1995).
_SURE = 20 / 21
# The prior of a fault that spares some records, beside one that strikes all from some moment on.
_IN_PART = 0.1
# A rival factor that is so likely, and so many times another, makes the size a range.
_LIKELY, _APART = 0.1, 1.5


@dataclass(frozen=True)
class Cause:
    """`words` follow the column's name, and hold no share, count or time.

    `other` is a second column that it struck. `since` is the time of its first record, if some sound ones came before.
    """

    kind: str
    words: str
    other: str | None = None
    since: int | None = field(default=None, compare=False)


class Struck(NamedTuple):
    """Some `rows`, what it costs to say which, and the `gain` that is left. If `whole`, they are a last stretch."""

    rows: NDArray[np.bool_]
    cost: float
    gain: float
    whole: bool


class Explanation(NamedTuple):
    """One without a `cause` is nature's. Those of one `family` tell the same story, and differ in a detail.

    So do those whose `factor` is the same within a factor of two.
    """

    cost: float
    cause: Cause | None = None
    struck: Struck | None = None
    family: str | None = None
    factor: float | None = None


def last_stretches(gains: NDArray[np.float64]) -> list[Struck | None]:
    """For each fault (faults, records), the likeliest last stretch of the records, from the log odds of each."""
    count = gains.shape[1]
    # Half of the prior is on a fault that was there from the first record.
    costs = np.full(count, math.log(2 * count))
    costs[-1] = math.log(2)
    totals = gains[:, ::-1].cumsum(axis=1) - costs
    best = totals.argmax(axis=1)
    found = zip(np.arange(count) >= count - 1 - best[:, None], costs[best], totals.max(axis=1), strict=True)
    return [Struck(rows, cost, gain, True) if math.isfinite(gain) else None for rows, cost, gain in found]


def scattered_parts(gains: NDArray[np.float64], prior: float = _IN_PART) -> list[Struck | None]:
    """The same for the likeliest part of the records, unless that is a last stretch."""
    if (count := gains.shape[1]) < 2:
        return [None] * len(gains)
    factorials = gammaln(np.arange(2, count + 1))
    costs = math.log(count / prior) + gammaln(count + 1) - factorials - factorials[::-1]
    descending = -np.sort(-gains, axis=1)
    totals = descending[:, :-1].cumsum(axis=1) - costs
    best = totals.argmax(axis=1)
    # Of the records that gain as much as the last one taken, the earliest are taken.
    least = descending[np.arange(len(gains)), best, None]
    above, tied = gains > least, gains == least
    parts = above | (tied & (tied.cumsum(axis=1) <= (best + 1 - above.sum(axis=1))[:, None]))
    found = zip(parts, costs[best], totals.max(axis=1), parts.argmax(axis=1) < count - 1 - best, strict=True)
    return [
        Struck(rows, cost, gain, False) if apart and math.isfinite(gain) else None for rows, cost, gain, apart in found
    ]


def marked(marks: NDArray[np.bool_], in_part: float = _IN_PART) -> list[Struck]:
    """Both, for a fault that leaves a mark on each record, which outweighs any cost of saying where.

    `in_part` is the prior of a scattered part.
    """
    if not (marks[-1] or (in_part and marks.any())):
        return []
    gains = np.where(marks, 2 * math.log(2 * len(marks) + 1), -np.inf)[None]
    return [each for each in (*last_stretches(gains), *(scattered_parts(gains, in_part) if in_part else ())) if each]


def sized(factors: Sequence[float], whole: bool = True) -> str:
    """One factor, or the least and the greatest that it may be.

    Examples
    --------
    >>> sized([1 / 60]), sized([60, 100], whole=False)
    ('about 1/60 of its usual size', 'about 60 to 100 times its usual size in some records')
    """
    size = " to ".join(number(each) if each > 1 else f"1/{number(1 / each)}" for each in factors)
    return f"about {size} {'times' if factors[0] > 1 else 'of'} its usual size" + " in some records" * (not whole)


def roughly(factor: float, digits: int) -> float:
    """With so many digits, or with so many below the line."""
    return float(f"{factor:.{digits}g}") if factor > 1 else 1 / float(f"{1 / factor:.{digits}g}")


def _akin(one: Explanation, other: Explanation) -> bool:
    if one.factor and other.factor:
        return 0.5 < one.factor / other.factor < 2 and (one.factor > 1) == (other.factor > 1)
    return one.family is not None and one.family == other.family


def choose(explanations: Sequence[Explanation], times: NDArray[np.int64] | None) -> Cause | None:
    """The most that can be said with confidence: one cause, or else the likeliest of one family.

    A factor that has rivals is given roughly, and without a guess at the units.
    """
    costs = np.array([each.cost for each in explanations])
    chances = np.exp(costs.min() - costs)
    chances /= chances.sum()
    best = explanations[int(chances.argmax())]
    if (cause := best.cause) is None:
        return None
    if chances[[each.cause == cause for each in explanations]].sum() < _SURE:
        if chances[[_akin(best, each) for each in explanations]].sum() < _SURE:
            return None
        if best.factor and best.struck:
            likely = np.flatnonzero(chances >= min(_LIKELY, chances.max())).tolist()
            factors = sorted(explanations[at].factor or best.factor for at in likely)
            ends = factors[:: len(factors) - 1] if factors[-1] > _APART * factors[0] else [best.factor]
            rough = {roughly(each, 2 if 1 / 3 < each < 3 else 1) for each in ends}
            cause = Cause("factor", sized(sorted(rough), best.struck.whole))
    if times is not None and best.struck and best.struck.whole and (first := best.struck.rows.argmax()):
        return replace(cause, since=int(times[first]))
    return cause
