"""One value in the place of others: a gap, a default, or the last value before a feed froze."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.causes.cause import Cause, Explanation, Struck, marked
from streamdrift.diagnosis.causes.tally import tally

GONE, UNREAD = Cause("missing", "values gone missing"), Cause("unreadable", "values have become unreadable")

# Priors among all faults. An imputed value is a default that looks like any other value, such as the mean.
_GAP, _FROZEN, _DEFAULT, _IMPUTED = 0.15, 0.08, 0.08, 0.01
# Bounds the work.
_TRIED = 3


def commonest(values: NDArray[Any], chances: Callable[[NDArray[Any]], NDArray[np.float64]]) -> list[Any]:
    """The last value, and those that are furthest above their usual count, by Poisson's deviance."""
    distinct, _, counts = tally(values)
    excess = np.maximum(counts - 1, 0.5) * (np.log(counts / len(values)) - chances(distinct))
    return list(dict.fromkeys([*distinct[np.argsort(-excess, kind="stable")[:_TRIED]].tolist(), *values[-1:].tolist()]))


def _longest_run(usual: NDArray[Any], value: Any) -> int:
    """Of this value, or of any but the commonest. A run that the usual records hold too is no sign of a frozen feed."""
    distinct, _, counts = tally(usual)
    starts = np.flatnonzero(np.r_[True, usual[1:] != usual[:-1]])
    counted = (usual[starts] == value) | (usual[starts] != distinct[counts.argmax()])
    return int(np.diff(starts, append=len(usual))[counted].max(initial=0))


def _taken(marks: NDArray[np.bool_], gaps: NDArray[np.bool_]) -> Iterator[Struck]:
    """A last stretch may spare the `gaps` in it, and then pays for saying where they are."""
    yield from (struck for struck in marked(marks, 1) if not struck.whole or not gaps.any())
    for struck in marked(marks[~gaps], 0) if gaps.any() and marks.any() else ():
        rows = np.zeros(len(marks), np.bool_)
        rows[~gaps] = struck.rows
        places = math.log(math.comb(len(marks) - int(rows.argmax()), int(rows.sum())))
        yield struck._replace(rows=rows, cost=struck.cost + places)


def takeovers(
    values: NDArray[Any],
    value: Any,
    cost: Callable[[NDArray[Any]], float],
    shown: str | Cause,
    sentinel: float,
    usual: NDArray[Any],
    gaps: NDArray[np.bool_],
    *,
    imputed: bool,
) -> Iterator[Explanation]:
    """The repair is to leave its records out. `shown` is how the value is written, or for a gap the cause itself.

    `sentinel` is the chance that a default is this value. Otherwise one record stays, to pay for which value it is.
    Only a value that was seen among the `usual` ones can freeze, unless any may be `imputed`. It may spare the `gaps`.
    """
    seen = value in usual
    for struck in _taken(values == value, gaps & (values != value)):
        rest = ~struck.rows
        if isinstance(shown, Cause):
            yield Explanation(cost(values[rest]) + struck.cost - math.log(_GAP), shown)
            continue
        default, same = Cause("default", f"{shown} may be a default value"), f"always {shown}"
        if sentinel and not (seen and struck.whole):
            yield Explanation(cost(values[rest]) + struck.cost - math.log(_DEFAULT * sentinel), default, struck, same)
        rest[struck.rows.argmax()] = True
        lasting = struck.whole and struck.rows.sum() > _longest_run(usual, value)
        if not rest.all() and ((lasting and (seen or imputed)) or (imputed and not struck.whole)):
            frozen = Cause("frozen", f"may be frozen at {shown}")
            cause, prior = (frozen, _FROZEN) if struck.whole else (default, _IMPUTED)
            yield Explanation(cost(values[rest]) + struck.cost - math.log(prior), cause, struck, same)
