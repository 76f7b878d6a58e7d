"""The records of a window, from most to least anomalous."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.display import shorten
from streamdrift.diagnosis.domain_classifier import Scored, score_out_of_fold
from streamdrift.diagnosis.features import Features, clock_columns, column_features, dimension_features, joint_features
from streamdrift.diagnosis.records import show_record
from streamdrift.diagnosis.season import Match, Season
from streamdrift.diagnosis.significance import Stretches, classifier_pvalue
from streamdrift.diagnosis.slices.mix import Mix
from streamdrift.encoders import Encoder
from streamdrift.schema import Field, Frame, Schema

FEWEST_ROWS = 20
MOST_ROWS = 5000
_LEVEL = 0.05
# Below this p-value of an encoder's summary, a search of every dimension is not worth its time.
_DECISIVE = 1e-6
_TYPICAL = 5
_PICTURES = 20
_SHOWN_COLUMNS = 60
_DRIVERS = 5
_TRAIT_ROWS = 20
_TRAIT_SURPRISE = 12.0


@dataclass(frozen=True)
class Ranking:
    """What a domain classifier found.

    `scores` has, for each row of `current`, the held-out probability that it is current rather than from the reference:
    about 0.5 for an ordinary record and near 1 for a foreign one. `reference_scores` has the same for the reference
    rows in `match`. Records are ordered by `anomaly`, which is `scores` with a second opinion on vectors and text.
    `accuracy` is balanced. `columns` are those that drive the top scores, with shares; None stands for several columns
    together. `blamed` has that column for each top row. `clusters` are those that have changed, as in the event.
    """

    fields: tuple[Field, ...]
    current: Frame
    scores: NDArray[np.float64]
    anomaly: NDArray[np.float64]
    match: Match
    reference_scores: NDArray[np.float64]
    accuracy: float
    pvalue: float
    columns: tuple[tuple[str | None, float], ...]
    blamed: dict[int, str | None]
    clusters: tuple[dict[str, Any], ...] = ()

    @property
    def significant(self) -> bool:
        return self.pvalue < _LEVEL

    @property
    def order(self) -> NDArray[np.intp]:
        """Rows of `current`, most anomalous first."""
        return np.argsort(-self.anomaly, kind="stable")

    @property
    def note(self) -> str:
        figures = f"accuracy {self.accuracy:.0%}" + (f", p = {self.pvalue:.2g}" if self.pvalue else "")
        if self.significant:
            return f"A classifier tells these records from the reference ({figures}).{self._common_trait()}"
        return (
            f"A classifier tells these records from the reference no better than chance allows ({figures}), "
            "so this ranking means little."
        )

    def _common_trait(self) -> str:
        """A level that nearly all top records share, such as one client, which often points at the cause."""
        top, best, trait = self.order[: min(_TRAIT_ROWS, len(self.scores) // 5)], _TRAIT_SURPRISE, ""
        for field in (each for each in self.fields if each.levels and each.role == "input" and not each.private):
            codes = self.current.columns[field.name].values
            counts = np.bincount(codes[top][codes[top] >= 0], minlength=1)
            level, count = int(counts.argmax()), int(counts.max())
            share = float(np.mean(codes == level))
            if count >= 0.9 * len(top) and share < 0.6 and (surprise := -count * np.log(share)) > best:
                named = f"{field.name} = {shorten(field.levels[level], 40)}"
                best, trait = surprise, f" {count} of the top {len(top)} have {named}, against {share:.0%} of all."
        return trait

    def to_dict(self, records: int = 20) -> dict[str, Any]:
        """Plain JSON, with the top `records` and a few of the most typical ones."""
        drivers = [name for name, _ in self.columns]
        fields = sorted(self.fields, key=lambda each: (each.name not in drivers, each.role == "input"))
        shown = {field.name for field in fields[:_SHOWN_COLUMNS]}
        for label in (field.name for field in fields if field.role == "label"):
            absent = self.current.columns[label].absent
            shown -= {label} if absent is not None and absent.all() else set()
        fields = [field for field in self.fields if field.name in shown]

        def show(rows: NDArray[np.intp]) -> list[dict[str, Any]]:
            return [
                {"score": round(float(self.anomaly[row]), 4), "column": self.blamed.get(row)}
                | show_record(fields, self.current, row, picture=place < _PICTURES)
                for place, row in enumerate(rows.tolist())
            ]

        order = self.order
        return {
            "accuracy": round(self.accuracy, 4),
            "pvalue": self.pvalue,
            "significant": self.significant,
            "note": self.note,
            "rows": [len(self.match.rows), len(self.current)],
            "columns": [{"column": name, "share": round(share, 3)} for name, share in self.columns],
            "records": show(order[:records]),
            "typical": show(order[records:][::-1][:_TYPICAL]),
            "clusters": list(self.clusters),
        }


def rank_records(
    schema: Schema,
    reference: Frame,
    current: Frame,
    encoders: Sequence[Encoder] = (),
    seed: int = 0,
    *,
    season: Season | None = None,
    suspects: Collection[str | None] = (),
    segments: Sequence[str] = (),
) -> Ranking | None:
    """Train a domain classifier on at most 5,000 records a side. None if a side has fewer than 20.

    With a `season`, the frames are stretches of one stream, in order: the reference is matched to the hours of
    `current`, columns that only tell the time are left out unless they are `suspects`, and the test allows for
    dependent neighbours. Without one, they are samples of independent records. Columns that only follow from the mix of
    one of the `segments` are left out too.
    """
    if min(len(reference), len(current)) < FEWEST_ROWS:
        return None
    rng = np.random.default_rng(seed)
    if len(current) > MOST_ROWS:
        current = current.take(np.sort(rng.permutation(len(current))[:MOST_ROWS]))
    match = (season or Season()).match(reference, current, min(MOST_ROWS, max(1000, 2 * len(current))), rng)
    if len(match.rows) < FEWEST_ROWS:
        match = Season().match(reference, current, MOST_ROWS, rng)
    frames, references = (reference.take(match.rows), current), len(match.rows)
    weights = np.concatenate([match.weights * len(current) / references, np.ones(len(current))])
    stretches = Stretches.like(current, frames[0], match.hours) if season else None
    without = clock_columns(schema.fields, reference) - set(suspects) if season else set()
    if segments:
        without |= Mix(schema, encoders, segments, *frames).followers()

    def attempt(features: Features) -> tuple[Scored, float]:
        scored = score_out_of_fold(features, weights, references, rng, ordered=season is not None)
        return scored, classifier_pvalue(scored.logits, weights, references, features.bins, stretches)

    features = column_features(schema.fields, encoders, frames, without)
    scored, pvalue = attempt(features)
    # Joint scores come second because they would take the blame from the column that broke. So do single
    # dimensions, since so many would crowd out their encoder's summary.
    joint = joint_features(schema.fields, () if any(suspects) else encoders, frames, without)
    if joint.columns or features.reduced:
        if pvalue * 2 >= (_DECISIVE if features.reduced else _LEVEL):
            more = features.beside(joint).beside(dimension_features(schema.fields, frames, features.reduced))
            if (second := attempt(more))[1] < pvalue:
                scored, pvalue = second
                if features.reduced and pvalue * 2 < _LEVEL:
                    # The witness reads the summary, which has just proved to miss the change.
                    features = replace(features, kernels={})
        pvalue = min(1.0, pvalue * 2)

    scores = 1 / (1 + np.exp(-scored.logits))
    right = (scored.logits > 0) == (np.arange(len(weights)) >= references)
    columns, blamed = _drivers(scored, references)
    return Ranking(
        tuple(schema.fields),
        current,
        scores[references:],
        1 / (1 + np.exp(-_with_witness(scored.logits[references:], features, dict(columns), match))),
        match,
        scores[:references],
        float(np.average(right, weights=weights)),
        pvalue,
        columns,
        blamed,
    )


def _with_witness(
    logits: NDArray[np.float64], features: Features, shares: dict[str | None, float], match: Match
) -> NDArray[np.float64]:
    """Trees split on one component at a time and miss a small new cluster, which MMD's witness function sees.

    Each field's witness counts as far as the trees blame that field.
    """
    total, weight = logits.copy(), 1.0
    for name in (name for name in features.kernels if name in shares):
        before, now = np.split(np.nan_to_num(features.kernels[name]), [len(match.rows)])
        # Less each record's own part in the mean, which is no evidence.
        witness = now @ (now.mean(axis=0) - np.average(before, 0, match.weights)) - (now**2).sum(axis=1) / len(now)
        if witness.std() > 0:
            total += shares[name] * (logits.mean() + (witness - witness.mean()) / witness.std() * logits.std())
            weight += shares[name]
    return total / weight


def _drivers(scored: Scored, references: int) -> tuple[tuple[tuple[str | None, float], ...], dict[int, str | None]]:
    totals = np.maximum(scored.blame.sum(axis=0), 0)
    if not totals.any():
        return (), {}
    shares = totals / totals.sum()
    best = [index for index in np.argsort(-shares, kind="stable")[:_DRIVERS] if shares[index] >= 0.05]
    blamed = zip(scored.explained.tolist(), scored.blame.argmax(axis=1).tolist(), strict=True)
    return (
        tuple((scored.columns[index], float(shares[index])) for index in best),
        {row - references: scored.columns[index] for row, index in blamed},
    )
