"""The paper's first heuristic, by hand: the model's accuracy on an explanation's records once someone labelled them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamdrift.core.errors import InputError
from streamdrift.diagnosis.export import read_labels
from streamdrift.diagnosis.harm.baseline import Baseline
from streamdrift.diagnosis.harm.findings import decide


def judge_labelled(baseline: Baseline | None, records: Sequence[Mapping[str, Any]], text: str) -> dict[str, Any]:
    """The details of a harm event, from an exported file with its labels filled in.

    `records` are those of the incident's explanations. Raises InputError if nothing can be judged.
    """
    if baseline is None:
        raise InputError("The model's outputs are not known. Fit the reference with --probabilities or --prediction.")
    labels, task = read_labels(text), baseline.task
    known = {(each["partition"], each["offset"]): each["predicted"] for each in records if "predicted" in each}
    places = [place for place in labels if place in known]
    if not places:
        raise InputError("None of the labelled records is among this incident's. Name the incident that was exported.")
    predicted = task.parse(
        pa.array([None if known[place] is None else str(known[place]) for place in places], "string")
    )
    truth = task.parse(pa.array([labels[place] for place in places]))
    findings = baseline.measure("top_records", predicted, truth, baseline.usual)
    verdict, reason = decide(findings, baseline.metrics)
    if not baseline.usual:
        rows = ~np.isnan(predicted + truth)
        error = np.mean(predicted[rows] != truth[rows] if task.classes else np.abs(predicted - truth)[rows])
        measured = f"Accuracy is {1 - error:.1%}" if task.classes else f"The mean absolute error is {error:.3g}"
        reason = f"{measured} on {rows.sum()} records, but the reference has no labels to compare that with."
    return {"verdict": verdict, "reason": reason, "evidence": [each.to_dict() for each in findings], "class_shares": []}
