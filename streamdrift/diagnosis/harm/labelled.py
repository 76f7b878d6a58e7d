"""The paper's first heuristic, by hand: the model's accuracy on an explanation's records once someone labelled them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamdrift.core.errors import InputError
from streamdrift.diagnosis.export import read_labels
from streamdrift.diagnosis.harm.findings import Usual, decide, measure
from streamdrift.diagnosis.quality.scoring import NO_OUTPUTS, Scoring, together
from streamdrift.settings.values import Harm


def judge_labelled(
    scoring: Scoring | None, harm: Sequence[Harm] | None, records: Sequence[Mapping[str, Any]], text: str
) -> dict[str, Any]:
    """The details of a harm event, from an exported file with its labels filled in.

    `records` are those of the incident's explanations. Raises InputError if nothing can be judged.
    """
    if scoring is None:
        raise InputError(NO_OUTPUTS)
    labels, task = read_labels(text), scoring.baseline.task
    known = {(each["partition"], each["offset"]): each["predicted"] for each in records if "predicted" in each}
    places = [place for place in labels if place in known]
    if not places:
        raise InputError("None of the labelled records is among this incident's. Name the incident that was exported.")
    predicted = task.parse(
        pa.array([None if known[place] is None else str(known[place]) for place in places], "string")
    )
    truth = task.parse(pa.array([labels[place] for place in places]))
    usual = Usual.of(scoring, scoring.norms, scoring.limits(harm))
    tallies = scoring.measured(predicted, None, truth, *together(len(truth)))[0]
    findings = measure("top_records", scoring.sheet, tallies, usual)
    verdict, reason = decide(findings, usual.limits)
    if not findings:
        rows = ~np.isnan(predicted + truth)
        error = np.mean(predicted[rows] != truth[rows] if task.classes else np.abs(predicted - truth)[rows])
        measured = f"Accuracy is {1 - error:.1%}" if task.classes else f"The mean absolute error is {error:.3g}"
        lack = "they cannot show the metric that harm is judged by"
        lack = lack if usual.levels else "the reference has no labels to compare that with"
        reason = f"{measured} on {rows.sum()} records, but {lack}."
    return {"verdict": verdict, "reason": reason, "evidence": [each.to_dict() for each in findings], "class_shares": []}
