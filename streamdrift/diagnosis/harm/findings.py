"""Pieces of evidence on harm, and the verdict that they add up to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from streamdrift.core.spans import iso
from streamdrift.diagnosis.quality.metrics import FEWEST_RECORDS, METRICS, Floats, Level, Limit, Metric, rise_interval
from streamdrift.diagnosis.quality.norms import Norms
from streamdrift.diagnosis.quality.scoring import Scoring
from streamdrift.diagnosis.quality.sheet import Sheet
from streamdrift.diagnosis.quality.spread import Estimate, with_tail
from streamdrift.diagnosis.wording import about, moment, number
from streamdrift.incidents.ledger import Place

HARMFUL, LIKELY_BENIGN, UNKNOWN = "harmful", "likely_benign", "unknown"
FIRST_LABELS = "the stream's first labels"

_WORDS = {
    "labels": "{metric} is {value} on {records} labelled records",
    "top_records": "{metric} is {value} on {records} of the most anomalous records",
    "estimate": "estimated {metric} is {value}",
    "perturbation": "{metric} is {value} on {records} perturbed reference records",
}
# A loss is cleared by its one-sided 95% bound. Harm that pages needs 99%, since an incident is judged again and again.
_Z_BOUND, _Z_PAGE = 1.645, 2.58
# A loss is cleared if it is within the limit, and cannot lie beyond it by more than half.
_CEILING = 1.5
# The top records are the worst few of a window, so the window as a whole loses less than they do.
_TOP_LIMITS = {True: Limit(0.1), False: Limit(0.25, relative=True)}


class Period(NamedTuple):
    start: Place
    end: Place
    timezone: str

    def __str__(self) -> str:
        """By rows unless both times are known."""
        start, end = (self.start.time, self.end.time) if self.start.time and self.end.time else (None, None)
        return f"from {moment(start, self.start.row, self.timezone)} to {moment(end, self.end.row, self.timezone)}"


class Usual(NamedTuple):
    """The `levels` that others are held against, the `limits` of those that judge harm, and `where` they come from.

    Harm must be beyond chance by `z` standard errors. `segment` names the records, unless they are all.
    """

    levels: Mapping[str, Level]
    limits: Mapping[str, Limit]
    where: str = "the reference"
    z: float = _Z_PAGE
    norms: Norms | None = None
    segment: str | None = None

    @classmethod
    def of(cls, scoring: Scoring, norms: Norms | None, limits: Mapping[str, Limit]) -> "Usual":
        where = FIRST_LABELS if scoring.norms is None else reference_of(scoring)
        return cls(norms.usual if norms else {}, limits, where, norms=norms)


def reference_of(scoring: Scoring) -> str:
    return "the reference" if scoring.whole else "a sample of the reference"


@dataclass(frozen=True)
class Finding:
    """One metric against its usual value, with a 95% interval from `low` to `high`.

    `source` is labels, top_records, estimate or perturbation. `past` says that the value itself is beyond the limit,
    and `doubt` why the finding does not count.
    """

    source: str
    metric: str
    value: float
    low: float
    high: float
    reference: float
    records: int
    verdict: str
    past: bool = False
    doubt: str | None = None
    period: Period | None = None
    where: str = "the reference"
    # Whether `reference` is counted from all its records. The losses of the first labels are capped.
    exact: bool = True
    segment: str | None = None

    @property
    def clause(self) -> str:
        metric = METRICS[self.metric]
        value, low, high, reference = (
            written(metric, each) for each in (self.value, self.low, self.high, self.reference)
        )
        binned = self.metric == "roc_auc"
        value, reference = about(value, exact=not binned), about(reference, exact=self.exact and not binned)
        spoken = f"{metric.spoken} for {self.segment}" if self.segment else metric.spoken
        words = _WORDS[self.source].format(metric=spoken, value=value, records=f"{self.records:,}")
        period = f" {self.period}" if self.period else ""
        return f"{words}{period} (95% interval {low} to {high}), against {reference} on {self.where}"

    @property
    def description(self) -> str:
        text = self.clause
        return text[0].upper() + text[1:] + (f", but {self.doubt}." if self.doubt else ".")

    def doubted(self, doubt: str | None, verdicts: Collection[str] = (LIKELY_BENIGN,)) -> "Finding":
        """With a `doubt`, none of these verdicts stands."""
        return replace(self, verdict=UNKNOWN, doubt=doubt) if doubt and self.verdict in verdicts else self

    def to_dict(self) -> dict[str, Any]:
        start, end = self.period[:2] if self.period else (None, None)
        return {
            "source": self.source,
            "metric": METRICS[self.metric].spoken,
            "value": self.value,
            "low": self.low,
            "high": self.high,
            "reference": self.reference,
            "records": self.records,
            "verdict": self.verdict,
            "description": self.description,
            "since_row": start and start.row,
            "since_time": start and start.time and iso(start.time),
            "row": end and end.row,
            "time": end and end.time and iso(end.time),
        }


def written(metric: Metric, value: float) -> str:
    return f"{value:.3f}" if metric.name == "roc_auc" else f"{value:.1%}" if metric.share else number(value)


def judge(source: str, level: Level, usual: Usual, period: Period | None = None) -> Finding:
    """Harmful if the loss rose by the limit and beyond chance. Likely benign if it cannot have risen much more."""
    metric, before = level.metric, usual.levels[level.metric.name]
    where, exact = usual.where, metric.share or usual.where != FIRST_LABELS
    if usual.segment and not isinstance(level, Estimate):
        level = with_tail(level, before)
    if usual.norms and (like := usual.norms.like(level)):
        if not isinstance(level, Estimate):
            level = replace(level, variance=max(level.variance, like.variance))
        before, where, exact = replace(before, loss=like.loss), f"as many records of {where}", False
    allowed = usual.limits[metric.name].rise(before.loss)
    ceiling = _CEILING * allowed
    if source == "top_records":
        allowed = ceiling = max(allowed, _TOP_LIMITS[metric.share].rise(before.loss))
    rise, verdict = level.loss - before.loss, UNKNOWN
    if level.count >= FEWEST_RECORDS:
        if rise >= allowed and rise_interval(level, before, usual.z)[0] > 0:
            verdict = HARMFUL
        elif rise <= allowed and rise_interval(_cautious(level, before), before, _Z_BOUND)[1] <= ceiling:
            verdict = LIKELY_BENIGN
    figures = *level.shown(), metric.shown(before.loss), round(level.records)
    return Finding(source, metric.name, *figures, verdict, rise > allowed, None, period, where, exact, usual.segment)


def _cautious(level: Level, usual: Level) -> Level:
    """A few records may lack the long tail of a loss, and then have both too low a mean and too low a variance."""
    if level.metric.share or isinstance(level, Estimate):
        return level
    return replace(level, variance=max(level.variance, usual.variance * usual.count / level.count))


def upheld(findings: Sequence[Finding]) -> list[Finding]:
    """Harm that labels have shown stands for as long as their loss is beyond the limit."""
    return [
        replace(each, verdict=HARMFUL) if each.source == "labels" and each.past and not each.doubt else each
        for each in findings
    ]


def measure(source: str, sheet: Sheet, tallies: Floats, usual: Usual, period: Period | None = None) -> list[Finding]:
    """Each metric that harm is judged by, as far as these tallies and the usual ones give it."""
    levels = (sheet.level(metric, tallies) for metric in usual.limits if metric in usual.levels)
    return [judge(source, level, usual, period) for level in levels if level]


def verdict_of(findings: Sequence[Finding], metrics: Collection[str]) -> str:
    """Benign only if the findings clear every one of `metrics`."""
    if any(each.verdict == HARMFUL for each in findings):
        return HARMFUL
    cleared = {each.metric for each in findings if each.verdict == LIKELY_BENIGN}
    return LIKELY_BENIGN if cleared >= set(metrics) else UNKNOWN


def weigh(findings: Sequence[Finding], metrics: Collection[str]) -> tuple[str, str | None]:
    """The verdict, and the source that settles it. That is `both` where the evidence disagrees.

    Labels on the whole window outrank the rest. Between the top records and the estimate, harm wins, unless the
    labelled top records contradict the estimate: then nobody knows.
    """

    def of(source: str) -> str:
        return verdict_of([each for each in findings if each.source == source], metrics)

    if (labels := of("labels")) != UNKNOWN:
        return labels, "labels"
    top, estimate = of("top_records"), of("estimate")
    if top == LIKELY_BENIGN and estimate == HARMFUL:
        return UNKNOWN, "both"
    for wanted in (HARMFUL, LIKELY_BENIGN):
        if wanted in (top, estimate):
            return wanted, "top_records" if top == wanted else "estimate"
    return UNKNOWN, None


def decide(findings: Sequence[Finding], metrics: Collection[str]) -> tuple[str, str]:
    """The verdict and its reason."""

    def of(source: str) -> str:
        own = [each for each in findings if each.source == source]
        harmful = [each for each in own if each.verdict == HARMFUL]
        return " ".join(each.description for each in harmful or own)

    verdict, source = weigh(findings, metrics)
    if source == "both":
        return verdict, f"The evidence disagrees. {of('estimate')} {of('top_records')}"
    if source:
        return verdict, of(source)
    if reason := of("labels") or of("estimate") or of("top_records"):
        return verdict, f"The evidence does not settle it. {reason}"
    return verdict, "No prediction of this period has its label yet."
