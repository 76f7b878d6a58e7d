"""All the evidence on harm that one monitor gathers, from its labels and from the model's confidence."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Notice, State
from streamdrift.core.results import Signal
from streamdrift.diagnosis.harm.baseline import Baseline
from streamdrift.diagnosis.harm.findings import Finding
from streamdrift.diagnosis.harm.join import Keys, LabelJoin, find, hash_ids
from streamdrift.diagnosis.harm.metrics import Floats, tolerance
from streamdrift.diagnosis.harm.performance import PerformanceWatch
from streamdrift.diagnosis.harm.task import OTHER
from streamdrift.diagnosis.ranking import Ranking
from streamdrift.schema import Frame, Schema

_FOREIGN_FROM = 0.85
_BROKEN = ("missing", "invalid", "unseen", "stuck")
_WITHHELD_NOTICE = 1000
_EARLIER_TOP = 200


@dataclass
class Study:
    """What a ranking adds to the evidence. `keys`, `predicted` and `truth` are those of its top records.

    `foreign` is the share of the window that has no like in the reference, where calibration says nothing.
    """

    keys: Keys
    predicted: Floats
    truth: Floats
    foreign: float
    correction: Floats | None = None
    alike: float = 1.0
    class_shares: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, baseline: Baseline, reference: Frame, ranking: Ranking, records: int) -> "Study":
        top = ranking.current.take(ranking.order[:records])
        keys = np.zeros(len(top), np.uint64) if top.ids is None else hash_ids(top.ids)
        weights, scores = ranking.match.weights, ranking.reference_scores
        foreign = np.mean(ranking.scores > _FOREIGN_FROM) - np.average(scores > _FOREIGN_FROM, weights=weights)
        matched = reference.take(ranking.match.rows)
        correction, alike = baseline.correction(matched, weights, scores) if baseline.curve else (None, 1.0)
        task, shares = baseline.task, baseline.class_shares(ranking.current)
        return cls(keys, task.predicted(top), task.truth(top), max(0.0, float(foreign)), correction, alike, shares)

    def state(self) -> State:
        top = {"keys": self.keys, "predicted": self.predicted, "truth": self.truth.copy()}
        window = {"foreign": self.foreign, "correction": self.correction, "alike": self.alike}
        return top | window | {"class_shares": self.class_shares}

    @classmethod
    def from_state(cls, state: State) -> "Study":
        top = state["keys"], state["predicted"], state["truth"].copy()
        return cls(*top, state["foreign"], state["correction"], state["alike"], state["class_shares"])


class Assessor:
    """The schema's id joins labels to records. Without one, only labels inside the records count."""

    def __init__(self, baseline: Baseline, schema: Schema, label_column: str | None) -> None:
        self.baseline = baseline
        self.watch = PerformanceWatch(baseline.metrics, baseline.rare, baseline.usual)
        self.join = LabelJoin(baseline.coverage)
        self._schema, self._id, self._label = schema, schema.id, label_column
        self._notices: dict[str, Notice | None] = {}

    def observe(self, frame: Frame) -> None:
        keys = np.zeros(len(frame), np.uint64) if frame.ids is None else hash_ids(frame.ids)
        self.join.add_records(keys, self.baseline.task.predicted(frame), self.baseline.task.truth(frame))

    def add_labels(self, table: pa.Table, study: Study | None) -> None:
        """Raises InputError if the id or the label cannot be found."""
        ids, labels = (table[name].combine_chunks() for name in self._columns(table.column_names))
        keys, truth = hash_ids(self._schema.read_ids(ids)), self.baseline.task.parse(labels)
        classes = self.baseline.task.classes
        unread = np.count_nonzero(truth == OTHER if classes else np.isnan(truth)) - (
            0 if classes else labels.null_count
        )
        if unread > len(truth) / 2 and unread >= 10:
            kind = f"name none of the model's {len(classes)} classes, and count as its errors"
            remedy = "Spell them as in the reference, or fit one with --label."
            self._notice("labels", f"Most labels {kind if classes else 'are not numbers'}. {remedy}")
        self.join.add_labels(keys, truth)
        if study is not None:
            places = find(study.keys, keys[~np.isnan(truth)])
            study.truth[places >= 0] = truth[~np.isnan(truth)][places[places >= 0]]

    def adopt(self, study: Study, earlier: Study | None) -> Study:
        """A new study, with the labels that have come already, and the top records that someone may be labelling."""
        study.truth = np.where(np.isnan(study.truth), self.join.earlier_label(study.keys), study.truth)
        if earlier is not None:
            places = find(study.keys, earlier.keys)
            study.truth = np.where(np.isnan(study.truth), np.append(earlier.truth, np.nan)[places], study.truth)
            others = np.flatnonzero((earlier.keys != 0) & (find(earlier.keys, study.keys) < 0))[:_EARLIER_TOP]
            for name in ("keys", "predicted", "truth"):
                setattr(study, name, np.concatenate([getattr(study, name), getattr(earlier, name)[others]]))
        return study

    def _columns(self, names: list[str]) -> tuple[str, str]:
        if self._id is None:
            raise InputError("Labels are joined by id, but the reference has none. Fit it again with --id COLUMN.")
        if self._id not in names:
            raise InputError(f'The labels have no column "{self._id}". Give each label the id of its record there.')
        others = [name for name in names if name != self._id and not name.startswith("@")]
        for label in (self._label, "label", "true_label", others[0] if len(others) == 1 else None):
            if label is not None and label in others:
                return self._id, label
        raise InputError(f'The labels have no column "{self._label or "label"}". Put each true label under that name.')

    def score(self, rows: int, *, final: bool = False) -> bool:
        """Measure what has matured among the first `rows` records, and say whether there was any."""
        outcomes = self.join.release(rows, final=final)
        if self.join.withheld >= (1 if final else _WITHHELD_NOTICE):
            self._notice(
                "labels_withheld",
                "Labels so far cover some predictions far more than others, so they would misjudge the model. "
                "They are held back until the rest arrive.",
            )
        if outcomes is not None:
            self.watch.add(outcomes)
        return outcomes is not None

    def findings(
        self, since_row: int, sums: Floats | None, study: Study | None, signals: Collection[Signal], hidden: bool
    ) -> list[Finding]:
        """`sums` are the incident's tallies. `hidden` says that a column changed which the classifier cannot see."""
        findings = self.watch.findings(since_row)
        if study is not None:
            findings += self.baseline.measure("top_records", study.predicted, study.truth, self.watch.usual)
        adjustment = (study.correction, study.alike) if study else (None, 1.0)
        for finding in [] if sums is None else self.baseline.estimate(sums, *adjustment):
            findings.append(finding.doubted(self._doubt(finding, study, signals, hidden)))
        return findings

    def _doubt(self, finding: Finding, study: Study | None, signals: Collection[Signal], hidden: bool) -> str | None:
        if any(signal.kind in _BROKEN for signal in signals):
            return "confidence says nothing of missing, invalid, stuck or new values"
        if study is None or hidden:
            return "it is not known whether these records have their like in the reference"
        usual = self.baseline.usual.get(finding.metric)
        allowed = tolerance(finding.metric, usual) if usual else 0.0
        if study.foreign > allowed / 2:
            return f"{study.foreign:.0%} of the records are unlike any in the reference, where confidence can mislead"
        if finding.value - finding.reference > allowed:
            return "a model can also grow surer because it is being fooled"
        return None

    def _notice(self, kind: str, message: str) -> None:
        self._notices.setdefault(kind, Notice(kind, message))

    def take_notices(self) -> list[Notice]:
        """Each kind of notice once."""
        fresh = [notice for notice in self._notices.values() if notice is not None]
        self._notices = dict.fromkeys(self._notices)
        return fresh

    def state(self) -> State:
        return {"join": self.join.state(), "watch": self.watch.state(), "notices": list(self._notices)}

    def restore(self, state: State) -> None:
        self.join.restore(state["join"])
        self.watch.restore(state["watch"])
        self._notices = dict.fromkeys(state["notices"])
