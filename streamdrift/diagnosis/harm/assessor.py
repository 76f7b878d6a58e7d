"""The evidence on harm in one period, from its labels and from the model's outputs, with the doubts about each."""

from collections.abc import Collection
from dataclasses import replace

from streamdrift.core.results import Signal
from streamdrift.diagnosis.harm.findings import (
    HARMFUL,
    LIKELY_BENIGN,
    UNKNOWN,
    Finding,
    Period,
    Usual,
    judge,
    measure,
    reference_of,
    upheld,
    verdict_of,
)
from streamdrift.diagnosis.harm.study import Study
from streamdrift.diagnosis.harm.trial import Trial
from streamdrift.diagnosis.quality.gauge import Gauge, Stretch
from streamdrift.diagnosis.quality.metrics import METRICS, Z_95, rise_interval
from streamdrift.diagnosis.quality.spread import on_own_scale

_BROKEN = ("missing", "invalid", "unseen", "stuck")
# These say nothing against the values of the records that do arrive.
_OF_THE_FLOW = ("volume", "duplicates")


class Assessor:
    """`private` are the columns that the domain classifier cannot see.

    An `incident` also has its fall in performance. A break has paged already, so less evidence settles its harm.
    """

    def __init__(self, gauge: Gauge, timezone: str, private: Collection[str], *, incident: bool) -> None:
        self._gauge, self._timezone, self._private, self._incident = gauge, timezone, private, incident
        self._scoring, self._sheet, self.limits = gauge.scoring, gauge.sheet, gauge.measurer.limits
        task = gauge.scoring.baseline.task
        self._outputs = {field.name for field in (*task.scores, task.prediction) if field}

    @property
    def _usual(self) -> Usual:
        return Usual.of(self._scoring, self._gauge.norms, self.limits)

    def fall(self) -> list[Finding]:
        """Each metric since the losses rose, for as long as they stay high. The furthest past its limit is first."""
        onset = self._gauge.measurer.fall
        if onset is None or (stretch := self._gauge.measured(onset)) is None:
            return []
        return sorted(self._measure(stretch), key=self._excess, reverse=True)

    def latest(self) -> list[Finding]:
        """The same for the latest labels."""
        stretch = self._gauge.latest_measured()
        return sorted(self._measure(stretch), key=self._excess, reverse=True) if stretch else []

    def _excess(self, finding: Finding) -> float:
        now, usual = map(METRICS[finding.metric].shown, (finding.value, finding.reference))
        return (now - usual) / max(self.limits[finding.metric].rise(usual), 1e-300)

    def findings(
        self, trial: Trial, signals: Collection[Signal], study: Study | None, *, brief: bool = False
    ) -> list[Finding]:
        """`signals` are those of all that is open. If `brief`, estimates are left out where the labels outrank them."""
        since_pane, onset = trial.since.pane, self._gauge.measurer.fall
        stretch = self._gauge.measured(since_pane)
        labels = self._of_labels(since_pane, stretch) if stretch else []
        # Labels may be so late that a fall comes to light after a later change. It then stands until the period's come.
        if self._incident and onset is not None and (onset > since_pane or (trial.fell and not stretch)):
            labels = [each for each in self.fall() if each.verdict == HARMFUL] or labels
        if trial.verdict == HARMFUL and "labels" in (trial.told or ()):
            labels = upheld(labels)
        labels = self._doubted_alike(labels, trial, signals)
        settled = brief and verdict_of(labels, self.limits) != UNKNOWN
        others = [] if settled else self._estimates(since_pane, signals, study)
        if study is not None:
            others = self._of_top_records(trial, study, labelled=stretch is not None) + others
        if any(each.past for each in labels):
            others = [each.doubted("the labels so far show a loss beyond the limit") for each in others]
        elif stretch and not self._gauge.unlabelled(stretch):
            others = [self._checked(each, labels) for each in others]
        return labels + self._doubted_alike(others, trial, signals)

    def reason(self, findings: Collection[Finding], verdict: str, reason: str) -> str:
        """The `reason` that the findings gave for this verdict, with whatever they cannot say."""
        return reason

    def _doubted_alike(self, findings: list[Finding], trial: Trial, signals: Collection[Signal]) -> list[Finding]:
        if not any(each.verdict == LIKELY_BENIGN for each in findings):
            return findings
        doubt = self._doubt_of_all(trial, signals)
        return [each.doubted(doubt) for each in findings]

    def _doubt_of_all(self, trial: Trial, signals: Collection[Signal]) -> str | None:
        if any(each.column in self._outputs and each.kind in ("missing", "invalid") for each in signals):
            return "some records lack the model's output"
        # What has recovered need not be what did the harm, and a fault that is left may harm only on some days.
        whole = self._gauge.measured(trial.fault) if trial.fault < trial.since.pane else None
        if whole and any(each.past for each in self._measure(whole)):
            return "the loss since the last fault began is beyond the limit"
        return None

    def _of_top_records(self, trial: Trial, study: Study, *, labelled: bool) -> list[Finding]:
        """Their labels count until the period has doubled since they came, and for a window at least."""
        findings = measure("top_records", self._sheet, study.tallies(self._scoring), self._usual)
        if (later := self._gauge.now.row - study.labelled) > max(
            study.labelled - trial.since.row, self._gauge.window_rows
        ):
            return [each.doubted(f"{later:,} records have passed since", (HARMFUL, LIKELY_BENIGN)) for each in findings]
        return [each.doubted("the period's other labels do not clear it" if labelled else None) for each in findings]

    def _checked(self, finding: Finding, labels: Collection[Finding]) -> Finding:
        """An estimate of records whose labels are all in must not be ruled out by them."""
        own = (each for each in labels if finding.source == "estimate" and each.metric == finding.metric)
        refuted = any(not each.low <= finding.value <= each.high for each in own)
        return finding.doubted("the labels show otherwise" if refuted else None, (HARMFUL,))

    def _measure(self, stretch: Stretch) -> list[Finding]:
        # In a small segment chance alone passes the limit, so a segment's harm needs 99% too.
        usual = self._usual if self._incident or self._usual.segment else self._usual._replace(z=Z_95)
        findings = measure("labels", self._sheet, stretch.tallies, usual, self._period(stretch))
        if not self._gauge.is_stale(stretch):
            return findings
        return [each.doubted(self._unlabelled(stretch), (HARMFUL, LIKELY_BENIGN, UNKNOWN)) for each in findings]

    def _unlabelled(self, stretch: Stretch) -> str:
        return f"the {self._gauge.unlabelled(stretch):,} records since then have not been measured"

    def _of_labels(self, since_pane: int, stretch: Stretch) -> list[Finding]:
        findings = self._measure(stretch)
        if not any(each.verdict == LIKELY_BENIGN for each in findings):
            return findings
        # A long mild stretch must not dilute a harmful turn at its end.
        latest = self._gauge.measured(max(since_pane, stretch.end.pane - self._gauge.window))
        if latest and verdict_of(self._measure(latest), self.limits) == HARMFUL:
            return [each.doubted("the latest of them show harm") for each in findings]
        if not self._gauge.unlabelled(stretch):
            return findings
        return [each.doubted(self._doubt_of_labels(each.metric, stretch)) for each in findings]

    def _doubt_of_labels(self, metric: str, stretch: Stretch) -> str | None:
        """Labels clear the records after them only if they outnumber them, and as far as one day is like the next."""
        waiting, norms = self._gauge.unlabelled(stretch), self._gauge.norms
        level = self._sheet.level(metric, stretch.tallies)
        if waiting > stretch.rows or norms is None or level is None:
            return self._unlabelled(stretch)
        # Both stretches stray from the usual level, so their difference has twice the variance of one.
        wander = on_own_scale(level, 2 * norms.spread(metric, self._gauge.now.pane + 1 - stretch.end.pane).wander)
        widened = replace(level, variance=level.variance + wander * (waiting / (waiting + stretch.rows)) ** 2)
        if judge("labels", widened, self._usual).verdict != LIKELY_BENIGN:
            return self._unlabelled(stretch)
        before, after = (
            self._gauge.expected(stretch.start.pane, stretch.end.pane),
            self._gauge.expected(stretch.end.pane),
        )
        sides = before.tallies if before else self._gauge.expectation, after and after.tallies
        first, second = (None if side is None else self._sheet.level(metric, side) for side in sides)
        if first is None or second is None:
            return None
        low, high = rise_interval(second, first, Z_95)
        moved = abs(second.loss - first.loss) > self.limits[metric].rise(norms.usual[metric].loss) and low * high > 0
        return "the model's outputs have changed since then" if moved else None

    def _estimates(self, since_pane: int, signals: Collection[Signal], study: Study | None) -> list[Finding]:
        findings = self._estimate(self._gauge.latest_expected(since_pane), study)
        if verdict_of(findings, self.limits) != HARMFUL and since_pane <= self._gauge.now.pane - self._gauge.window:
            findings = self._estimate(self._gauge.expected(since_pane), study)
        return [each.doubted(self._doubt_of_estimate(each, signals, study)) for each in findings]

    def _estimate(self, stretch: Stretch | None, study: Study | None) -> list[Finding]:
        if stretch is None or self._gauge.expectation is None:
            return []
        usual, shifts, alike = self._usual, study.shifts if study else {}, study.alike if study else 1.0
        if not (self._scoring.calibrated and self._scoring.norms):
            expected = {metric: self._sheet.level(metric, self._gauge.expectation) for metric in self.limits}
            levels = {metric: level for metric, level in expected.items() if level}
            usual = Usual(levels, self.limits, f"{reference_of(self._scoring)} by the same estimate")
        judged = [metric for metric in self.limits if metric in usual.levels]
        estimates = (self._gauge.estimate(metric, stretch, shifts.get(metric, 0.0), alike) for metric in judged)
        return [judge("estimate", each, usual, self._period(stretch)) for each in estimates if each]

    def _doubt_of_estimate(self, finding: Finding, signals: Collection[Signal], study: Study | None) -> str | None:
        metric, task = METRICS[finding.metric], self._scoring.baseline.task
        if not self._scoring.calibrated:
            return "the reference has no labels to calibrate it"
        if task.classes and not task.scores:
            return "predicted classes alone do not show how sure the model is"
        if any(signal.kind in _BROKEN for signal in signals):
            return "an estimate says nothing of missing, invalid, stuck or new values"
        usual = metric.shown(finding.reference)
        allowed = self.limits[finding.metric].rise(usual)
        if not all(signal.kind in _OF_THE_FLOW for signal in signals):
            if study is None or any(signal.column in self._private for signal in signals):
                return "it is not known whether these records have their like in the reference"
            # Foreign records might all be wrong, or have twice the usual error, and half of the limit is left for them.
            if study.foreign * (1 if metric.share else usual) > allowed / 2:
                return f"about {study.foreign:.0%} of the records are unlike any in the reference, where it can mislead"
        if usual - metric.shown(finding.value) > allowed:
            return "a model can also grow surer because it is being fooled"
        return None

    def _period(self, stretch: Stretch) -> Period:
        return Period(stretch.start, stretch.end, self._timezone)
