"""Raw p-values, and how they share one error rate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import Signal, SignalName
from streamdrift.twosample.bonferroni import bonferroni

if TYPE_CHECKING:
    from streamdrift.diagnosis.sentences import Sentences

DEFAULT_ALPHA = 0.05
# However many columns there are, the signals of whole records and of the model keep this share of the level.
JOINT_SHARE = 1 / 3
_DESCRIBED = 50


@dataclass(frozen=True)
class Finding:
    """The evidence on one signal before any correction, or the `reason` why there is none.

    A finding is `degenerate` if every split of the pooled rows gives a p-value of 1, as when no value is missing. It
    cannot raise a false alarm, so it takes no part of the level (Tarone, 1990).
    """

    name: SignalName
    pvalue: float | None = None
    effect: float | None = None
    reason: str | None = None
    degenerate: bool = False


def global_pvalue(parts: Iterable[tuple[float, float]]) -> float:
    """One p-value from pairs of a weight and a p-value, by weighted Bonferroni."""
    weights, pvalues = zip(*parts, strict=True)
    return float(bonferroni(pvalues, weights).min())


def total_variation(first: NDArray[Any], second: NDArray[Any]) -> float:
    return float(np.abs(first / first.sum() - second / second.sum()).sum() / 2)


def adjusted(findings: Sequence[Finding], correction: str = "bonferroni") -> tuple[Signal, ...]:
    """Every finding as a signal, strongest first and untested last."""
    open_ones = [each for each in findings if each.pvalue is not None and not each.degenerate]
    raw = np.array([each.pvalue for each in open_ones], np.float64)
    if correction == "bh":
        from scipy.stats import false_discovery_control

        corrected = false_discovery_control(raw, method="bh")
    else:
        joint = np.array([each.name.encoder is not None for each in open_ones], np.bool_)
        boost = max(1.0, JOINT_SHARE / (1 - JOINT_SHARE) * (~joint).sum() / max(1, joint.sum()))
        corrected = bonferroni(raw, np.where(joint, boost, 1.0))
    pvalues = dict(zip((each.name for each in open_ones), corrected.tolist(), strict=True))
    signals = (Signal(*each.name, pvalues.get(each.name, each.pvalue), each.effect, each.reason) for each in findings)
    return tuple(sorted(signals, key=lambda each: (each.pvalue or 2.0, -(each.effect or 0.0))))


def fails(signal: Signal, alpha: float, min_effect: float) -> bool:
    """Whether a change is both beyond chance and large enough."""
    return signal.pvalue is not None and signal.pvalue <= alpha and (signal.effect or 0.0) >= min_effect


def described(signals: Sequence[Signal], sentences: "Sentences", alpha: float, min_effect: float) -> tuple[Signal, ...]:
    """The signals that fail come first, and get a sentence."""
    failing = [each for each in signals if fails(each, alpha, min_effect)]
    told = [replace(each, description=sentences.describe(each)) for each in failing[:_DESCRIBED]]
    return (*told, *failing[_DESCRIBED:], *(each for each in signals if not fails(each, alpha, min_effect)))
