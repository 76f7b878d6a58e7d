"""The evidence on harm in one segment: its own records, against what is usual for it."""

from collections.abc import Collection

from streamdrift.core.display import segment_name
from streamdrift.core.results import Signal
from streamdrift.diagnosis.harm.assessor import Assessor
from streamdrift.diagnosis.harm.findings import UNKNOWN, Finding, Usual
from streamdrift.diagnosis.harm.study import Study
from streamdrift.diagnosis.harm.trial import Trial
from streamdrift.diagnosis.quality.gauge import Stretch
from streamdrift.diagnosis.quality.metrics import METRICS
from streamdrift.diagnosis.quality.segment_board import SegmentBoard
from streamdrift.panes.cells import column_of


class SegmentAssessor(Assessor):
    """For a break where `column` has this `value`. It serves until the monitor's next look.

    A segment with no usual level of its own can be shown harmed, by doing worse than any of its peers might, but it
    cannot be cleared.
    """

    def __init__(self, board: SegmentBoard, column: str, value: str, timezone: str, private: Collection[str]) -> None:
        super().__init__(board.gauge(column, value), timezone, private, incident=False)
        self._name, norms = segment_name({column: value}), self._gauge.norms
        judged = [metric for metric in self.limits if metric in board.by_segment.metrics]
        self._unmeasured = " and ".join(METRICS[metric].spoken for metric in self.limits if metric not in judged)
        self._stranger, where = norms is None, "its records in the reference"
        levels = {metric: norms and norms.usual.get(metric) for metric in judged}
        if self._stranger and board.usual:
            place, where = column_of(board.by_segment.key(column, value)), "all records of the reference"
            levels = {metric: board.usual.of_a_stranger(metric, place) for metric in judged}
        known = {metric: level for metric, level in levels.items() if level}
        self._own = Usual(known, self.limits, where, segment=self._name)

    @property
    def _usual(self) -> Usual:
        return self._own

    def findings(
        self, trial: Trial, signals: Collection[Signal], study: Study | None, *, brief: bool = False
    ) -> list[Finding]:
        """A study is of the whole stream, and so is not heard."""
        doubt = "the reference has too few labels of this segment to show its own usual value"
        # Labels that clear a stranger do not count, and so outrank nothing.
        findings = super().findings(trial, signals, None, brief=brief and not self._stranger)
        return [each.doubted(doubt if self._stranger else None) for each in findings]

    def reason(self, findings: Collection[Finding], verdict: str, reason: str) -> str:
        if verdict == UNKNOWN and self._unmeasured:
            lack = f"Harm is judged by {self._unmeasured}, which segments such as {self._name} do not have."
            return f"{reason} {lack}" if findings else lack
        if findings:
            return reason
        if not self._own.levels:
            return f"The reference has too few labels to show what is usual for {self._name}."
        return f"Too few predictions for {self._name} in this period have their label yet."

    def _unlabelled(self, stretch: Stretch) -> str:
        return "its records since then have not been measured"
