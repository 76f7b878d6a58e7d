"""Explanations, and the choice between them.

Each explanation is a two-part code for the same records (Rissanen 1978): which fault struck which of them, and then
the records with the fault undone, under the usual law. Its cost is minus the log of its prior times its likelihood, so
costs give posterior probabilities. "Nature did it" is one of the explanations.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from streamdrift.diagnosis.wording import number

# Odds of 20 to 1, where "strong" evidence begins (Kass and Raftery 1995).
_SURE = 20 / 21
# The prior of a fault that spares some records, beside one that strikes all from some moment on.
_IN_PART = 0.1


@dataclass(frozen=True)
class Cause:
    """`words` follow the column's name, and hold no share, count or time. `other` is a second column that it struck."""

    kind: str
    words: str
    other: str | None = None


class Explanation(NamedTuple):
    """One without a `cause` is nature's. `vaguely` is what it shares with rivals that the records may not tell from it.

    That of a `factor` is its rough size.
    """

    cost: float
    cause: Cause | None = None
    vaguely: Cause | None = None
    factor: float | None = None


class Struck(NamedTuple):
    """Some `rows`, what it costs to say which, and the `gain` that is left. If `whole`, none after the first is spared."""

    rows: NDArray[np.bool_]
    cost: float
    gain: float
    whole: bool


def strikes(gains: NDArray[np.float64], in_part: float = _IN_PART) -> Iterator[Struck]:
    """The likeliest last stretch of the records, and the likeliest scattered part, from the log odds of each."""
    count = len(gains)
    sizes = np.arange(1, count + 1)
    # Half of the prior is on a fault that was there from the first record.
    costs = np.where(sizes == count, math.log(2), math.log(2 * count))
    totals = np.cumsum(gains[::-1]) - costs
    best = int(totals.argmax())
    last = sizes >= count - best
    if np.isfinite(totals[best]):
        yield Struck(last, costs[best], totals[best], True)
    if in_part and count > 1:
        order = np.argsort(-gains, kind="stable")
        costs = math.log(count / in_part) + gammaln(count + 1) - gammaln(sizes + 1) - gammaln(count - sizes + 1)
        totals = np.cumsum(gains[order]) - costs
        best = int(totals[:-1].argmax())
        rows = np.isin(sizes - 1, order[: best + 1])
        if np.isfinite(totals[best]) and not rows[rows.argmax() :].all():
            yield Struck(rows, costs[best], totals[best], False)


def marked(marks: NDArray[np.bool_], in_part: float = _IN_PART) -> Iterator[Struck]:
    """`strikes`, for a fault that leaves a mark on each record, which outweighs any cost of saying where."""
    return strikes(np.where(marks, 2 * math.log(2 * len(marks) + 1), -np.inf), in_part)


def sized(factor: float, whole: bool = True) -> str:
    """
    Examples
    --------
    >>> sized(1 / 60), sized(1000, whole=False)
    ('about 1/60 of its usual size', 'about 1,000 times its usual size in some records')
    """
    size = f"{number(factor)} times" if factor > 1 else f"1/{number(1 / factor)} of"
    return f"about {size} its usual size" + " in some records" * (not whole)


def choose(explanations: Sequence[Explanation]) -> Cause | None:
    """The most that can be said with confidence: one cause, or else what the likely ones have in common."""
    chances = softmax([-each.cost for each in explanations])
    for causes in ([each.cause for each in explanations], [each.vaguely or each.cause for each in explanations]):
        totals: dict[Cause | None, float] = {}
        for cause, chance in zip(causes, chances, strict=True):
            totals[cause] = totals.get(cause, 0) + chance
        if totals[best := max(totals, key=totals.__getitem__)] >= _SURE:
            if best is None or best.words:
                return best
            among = [(chance, each) for chance, each in zip(chances, explanations, strict=True) if each.vaguely == best]
            return _roughly(among)
    return None


def _roughly(among: list[tuple[float, Explanation]]) -> Cause | None:
    """The likeliest of some explanations of one kind. A factor gets one digit, and no unit."""
    likeliest = max(among, key=lambda each: each[0])[1]
    if likeliest.factor is None or likeliest.cause is None:
        return likeliest.cause
    size = float(f"{max(likeliest.factor, 1 / likeliest.factor):.{1 + (1 / 3 < likeliest.factor < 3)}g}")
    whole = "in some records" not in likeliest.cause.words
    return Cause("factor", sized(size if likeliest.factor > 1 else 1 / size, whole))
