"""The question asked of each encoder: do the two samples differ in its representation?"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.comparison.findings import Finding, either
from streamdrift.core.ports import Progress, no_progress
from streamdrift.core.results import SignalName
from streamdrift.encoders.base import Encoded
from streamdrift.twosample import chi2_test, feature_test, ks_test, mmd_test, tail_test

# Permutation tests draw at most this many rows from each sample.
MMD_ROWS = 20_000


@dataclass(frozen=True)
class Plan:
    """`tests` as named by the user, or none for all that suit an encoder. `device` is for the exact MMD."""

    tests: Collection[str] = ()
    permutations: int = 1000
    seed: int = 0
    device: str | None = None
    progress: Progress = no_progress


def permutations_for(alpha: float, encoders: int) -> int:
    """Enough for the smallest p-value to be significant after the correction, within reason."""
    return min(20_000, max(1000, round(20 * (encoders + 1) / alpha)))


def encoded_finding(name: SignalName, first: Encoded, second: Encoded, plan: Plan) -> Finding:
    """The effect is the largest KS distance in any dimension, or the total variation distance of the classes."""
    values = _complete(first.values, second.values)
    scores = _complete(first.scores, second.scores)
    features = _complete(first.features, second.features)
    parts, effects = [], []
    if first.classes is not None and second.classes is not None:
        a, b = (np.bincount(each[each >= 0], minlength=first.class_count) for each in (first.classes, second.classes))
        if a.any() and b.any() and (not plan.tests or "chi2" in plan.tests or first.values is None):
            parts.append((1.0, chi2_test(a, b, seed=plan.seed).pvalue))
            effects.append(float(np.abs(a / a.sum() - b / b.sum()).sum() / 2))
    if main := values or scores:
        ks = ks_test(*main)
        effects.append(ks.statistic)
        if "ks" in plan.tests or (values and not plan.tests):
            parts.append((1.0, ks.pvalue))
        if "mmd" in plan.tests:
            mmd = mmd_test(
                *_thinned(main, plan.seed),
                permutations=plan.permutations,
                seed=plan.seed,
                device=plan.device,
                progress=plan.progress,
            )
            parts.append((1.0, mmd.pvalue))
    if scores and not plan.tests:
        ks, tail = ks_test(*scores), tail_test(*scores)
        parts += [(1.0, ks.pvalue), (1.0, tail.pvalue)]
        effects.append(ks.statistic)
    if features and not plan.tests:
        evidence = feature_test(*_thinned(features, plan.seed), permutations=plan.permutations, seed=plan.seed)
        parts.append((1.0, evidence.pvalue))
        effects = effects or [min(1.0, evidence.statistic**0.5)]
    if parts:
        return Finding(name, either(parts), max(effects))
    return Finding(name, reason="--test names no test for this encoder" if effects else "too few rows with its input")


def _complete(first: NDArray[Any] | None, second: NDArray[Any] | None) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The rows of both samples that have this part, if each has two."""
    if first is None or second is None or not first.shape[1]:
        return None
    a, b = (part if (kept := np.isfinite(part).all(axis=1)).all() else part[kept] for part in (first, second))
    return (a, b) if min(len(a), len(b)) >= 2 else None


def _thinned(samples: tuple[NDArray[Any], NDArray[Any]], seed: int) -> list[NDArray[Any]]:
    rng = np.random.default_rng(seed)
    return [rows if len(rows) <= MMD_ROWS else rows[rng.permutation(len(rows))[:MMD_ROWS]] for rows in samples]
