"""Whether any two columns move together differently, which no column shows alone."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streamdrift.comparison.findings import Finding
from streamdrift.core.results import SignalName
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Frame
from streamdrift.twosample.mean import mean_test

PAIRS = SignalName(None, "joint", "pairs")

_LEVELS = 3
_MOST_TERMS = 1000
_SUSPECTS = 5


def scalar_inputs(fields: Sequence[Field]) -> list[Field]:
    return [each for each in fields if each.role == "input" and each.type in ("number", "category", "boolean")]


def pairs_finding(fields: Sequence[Field], first: Frame, second: Frame, min_effect: float = 0.0) -> Finding:
    """Each pair's product of pooled ranks gets a test of its mean, and Bonferroni joins them.

    A category takes part through its commonest levels. The effect is half the change in the pair's rank correlation.
    It is that of the likeliest pair, of those that reach `min_effect` if any does.
    """
    terms = [(number, term) for number, field in enumerate(fields) for term in _terms(field, first, second)]
    terms = [(number, term) for number, term in terms if term.any()][:_MOST_TERMS]
    owners = np.array([number for number, _ in terms])
    left, right = np.nonzero(owners[:, None] < owners)
    if not len(left):
        return Finding(PAIRS, reason="fewer than two columns vary")
    pooled, n, m = np.stack([term for _, term in terms]), len(first), len(second)
    before, after = pooled[:, :n] @ pooled[:, :n].T, pooled[:, n:] @ pooled[:, n:].T
    squares = np.square(pooled)
    variance = squares @ squares.T / (n + m) - np.square((before + after) / (n + m))
    change = np.abs(after / m - before / n)
    # Only the likeliest pairs need the careful test. Leaving out the others can only raise the p-value.
    suspects = np.argsort(-(change / np.sqrt(np.maximum(variance, 1e-9)))[left, right])[:_SUSPECTS]
    found = []
    for i, j in zip(left[suspects], right[suspects], strict=True):
        product = pooled[i] * pooled[j]
        found.append((mean_test(product[:n], product[n:]).pvalue, float(change[i, j])))
    pvalue, size = min([each for each in found if each[1] / 2 >= min_effect] or found)
    return Finding(PAIRS, min(1.0, pvalue * len(left)), min(1.0, size / 2))


def _terms(field: Field, first: Frame, second: Frame) -> Iterator[NDArray[np.float32]]:
    """Standardised over the pooled rows, and zero where a value is absent."""
    values = np.concatenate([first.columns[field.name].values, second.columns[field.name].values])
    if field.type == "number":
        present = ~np.isnan(values)
        _, places, counts = np.unique(values[present], return_inverse=True, return_counts=True)
        yield _standardised((np.cumsum(counts) - counts / 2)[places], present)
        return
    present = values >= 0
    counts = np.bincount(values[present])
    for level in np.argsort(-counts, kind="stable")[: min(_LEVELS, max(0, np.count_nonzero(counts) - 1))]:
        yield _standardised((values[present] == level).astype(np.float64), present)


def _standardised(values: NDArray[np.float64], present: NDArray[np.bool_]) -> NDArray[np.float32]:
    term = np.zeros(len(present), np.float32)
    if len(values) and values.min() < values.max():
        term[present] = (values - values.mean()) / values.std()
    return term
