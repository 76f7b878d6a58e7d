"""Pieces of evidence on harm, and the verdict that they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamdrift.diagnosis.harm.metrics import ERROR, Level, rise_interval, shown, tolerance
from streamdrift.diagnosis.wording import number

HARMFUL, LIKELY_BENIGN, UNKNOWN = "harmful", "likely_benign", "unknown"

_WORDS = {
    "labels": "{metric} is {value} on {records} labelled records",
    "top_records": "{metric} is {value} on {records} of the most anomalous records",
    "estimate": "estimated {metric} is {value}",
    "perturbation": "{metric} is {value} on {records} perturbed reference records",
}
# An open incident is judged again and again, so harm needs more than the usual 95%.
_Z_HARM, _Z = 2.58, 1.96
_FEWEST = 10


@dataclass(frozen=True)
class Finding:
    """One metric against its value on the reference, with a 95% interval from `low` to `high`.

    `source` is labels, top_records, estimate or perturbation. `doubt` says why it does not count as benign.
    """

    source: str
    metric: str
    value: float
    low: float
    high: float
    reference: float
    records: int
    verdict: str
    doubt: str | None = None

    @property
    def description(self) -> str:
        value, low, high, reference = (
            number(each) if self.metric == ERROR else f"{each:.1%}"
            for each in (self.value, self.low, self.high, self.reference)
        )
        words = _WORDS[self.source].format(metric=self.metric, value=value, records=f"{self.records:,}")
        text = f"{words} (95% interval {low} to {high}), against {reference} on the reference"
        return text[0].upper() + text[1:] + (f", but {self.doubt}." if self.doubt else ".")

    def doubted(self, doubt: str | None) -> "Finding":
        return replace(self, verdict=UNKNOWN, doubt=doubt) if doubt and self.verdict == LIKELY_BENIGN else self

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "metric": self.metric,
            "value": self.value,
            "low": self.low,
            "high": self.high,
            "reference": self.reference,
            "records": self.records,
            "verdict": self.verdict,
            "description": self.description,
        }


def judge(source: str, metric: str, level: Level, usual: Level) -> Finding:
    """Harmful if the loss rose by the tolerance and beyond chance. Likely benign if it cannot have risen much more."""
    allowed = tolerance(metric, usual)
    ceiling = 1.5 * allowed
    if source == "top_records":
        # These are the worst few of a window, so the window as a whole loses less than they do.
        allowed = ceiling = 0.25 * usual.mean if metric == ERROR else 0.1
    rise, verdict = level.mean - usual.mean, UNKNOWN
    if level.count >= _FEWEST:
        if rise >= allowed and rise_interval(metric, level, usual, _Z_HARM)[0] > 0:
            verdict = HARMFUL
        elif rise <= allowed and rise_interval(metric, level, usual, _Z)[1] <= ceiling:
            verdict = LIKELY_BENIGN
    low, high = sorted(shown(metric, each) for each in level.interval(metric, _Z))
    value, reference = shown(metric, level.mean), shown(metric, usual.mean)
    return Finding(source, metric, value, low, high, reference, round(level.count), verdict)


def decide(findings: Sequence[Finding], metrics: Sequence[str]) -> tuple[str, str]:
    """The verdict and its reason. A source is benign only if it clears every one of `metrics`.

    Labels on the whole window outrank the rest. Between the top records and the estimate, harm wins, unless the
    labelled top records contradict the estimate: then nobody knows.
    """

    def of(source: str) -> tuple[str, str]:
        own = [each for each in findings if each.source == source]
        harmful = [each for each in own if each.verdict == HARMFUL]
        cleared = {each.metric for each in own if each.verdict == LIKELY_BENIGN}
        verdict = HARMFUL if harmful else LIKELY_BENIGN if own and cleared >= set(metrics) else UNKNOWN
        return verdict, " ".join(each.description for each in harmful or own)

    labels, top, estimate = of("labels"), of("top_records"), of("estimate")
    if labels[0] != UNKNOWN:
        return labels
    if top[0] == LIKELY_BENIGN and estimate[0] == HARMFUL:
        return UNKNOWN, f"The evidence disagrees. {estimate[1]} {top[1]}"
    for wanted in (HARMFUL, LIKELY_BENIGN):
        for verdict, reason in (top, estimate):
            if verdict == wanted:
                return verdict, reason
    reason = labels[1] or estimate[1] or top[1]
    return UNKNOWN, f"The evidence does not settle it. {reason}" if reason else "No labels have arrived to measure it."
