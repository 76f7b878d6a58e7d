"""One value in the place of others: a gap, a default, or the last value before a feed froze."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.causes.cause import Cause, Explanation, marked

GONE, UNREAD = Cause("missing", "values gone missing"), Cause("unreadable", "values have become unreadable")

# Priors among all faults. An imputed value is a default that looks like any other value, such as the mean.
_GAP, _FROZEN, _DEFAULT, _IMPUTED = 0.15, 0.08, 0.08, 0.01
# Bounds the work.
_TRIED = 3


def commonest(values: NDArray[Any], chances: NDArray[np.float64]) -> list[Any]:
    """The last value, and those that are furthest above their usual count, by Poisson's deviance."""
    distinct, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    excess = np.maximum(counts - 1, 0.5) * (np.log(counts / len(values)) - chances[firsts])
    return list(dict.fromkeys([*distinct[np.argsort(-excess, kind="stable")[:_TRIED]].tolist(), *values[-1:].tolist()]))


def takeovers(
    values: NDArray[Any],
    value: Any,
    cost: Callable[[NDArray[Any]], float],
    shown: str | Cause,
    sentinel: float,
    *,
    imputed: bool,
) -> Iterator[Explanation]:
    """The repair is to leave its records out. `shown` is how the value is written, or for a gap the cause itself.

    `sentinel` is the chance that a default is this value. Otherwise one record stays, to pay for which value it is.
    """
    for struck in marked(values == value, 1):
        rest = ~struck.rows
        if isinstance(shown, Cause):
            yield Explanation(cost(values[rest]) + struck.cost - math.log(_GAP), shown)
            continue
        default, same = Cause("default", f"{shown} may be a default value"), Cause(f"always {shown}", "")
        if sentinel:
            yield Explanation(cost(values[rest]) + struck.cost - math.log(_DEFAULT * sentinel), default, same)
        rest[struck.rows.argmax()] = True
        if not rest.all() and (struck.whole or imputed):
            cause, prior = (Cause("frozen", f"frozen at {shown}"), _FROZEN) if struck.whole else (default, _IMPUTED)
            yield Explanation(cost(values[rest]) + struck.cost - math.log(prior), cause, same)
