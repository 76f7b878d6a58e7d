"""Tallies from a state of format 3 or before, which holds single losses of only the metrics that judged harm."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.scorebook import Scorebook
from streamdrift.diagnosis.quality.sheet import CLASSES, RECORDS, RIGHT, Sheet

_TRUE, _CALLED, _FOUND = range(CLASSES, CLASSES + 3)
_ERROR = "mean absolute error"
# It held so many of each metric.
_KEPT = 10_000


def scorebook_of(sheet: Sheet, watch: Mapping[str, Any]) -> Scorebook:
    book = Scorebook.empty(sheet.width)
    # Precision and recall share their hits, so both must reach equally far back.
    whole_from = max((panes.min() + 1 for panes in watch["panes"].values() if len(panes) >= _KEPT), default=-(2**62))
    for metric, loss in watch["losses"].items():
        if not len(loss):
            continue
        index, groups = np.unique(watch["panes"][metric], return_inverse=True)
        rows, tallies = np.tile([2**62, 0], (len(index), 1)), np.zeros((len(index), sheet.width))
        np.minimum.at(rows[:, 0], groups, watch["rows"][metric])
        np.maximum.at(rows[:, 1], groups, watch["rows"][metric] + 1)
        if metric == _ERROR:
            tallies = sheet.of_errors(loss, groups, len(index))
        else:
            among, hits = {"accuracy": (RECORDS, RIGHT), "precision": (_CALLED, _FOUND)}.get(metric, (_TRUE, None))
            tallies[:, among] = np.bincount(groups)
            if hits is not None:
                tallies[:, hits] = np.bincount(groups, 1 - loss)
        book = book.plus(Scorebook(index, rows, tallies))
    return book.since(whole_from) if len(watch["losses"]) > 1 else book


def first_labels_of(sheet: Sheet, watch: Mapping[str, Any]) -> Floats | None:
    """Those that stood in for a reference without labels. It holds the mean, count and variance of each loss."""
    if (usual := watch["usual"]).keys() != watch["losses"].keys():
        return None
    tallies = np.zeros(sheet.width)
    if _ERROR in usual:
        mean, count, variance, _ = usual[_ERROR]
        # The fourth power is that of a normal error.
        powers = mean, (square := variance + mean * mean), 3 * square * square
        tallies[:] = count * np.array([1, *powers, *powers])
    elif "accuracy" in usual:
        mean, count, *_ = usual["accuracy"]
        tallies[[RECORDS, RIGHT]] = count, count * (1 - mean)
    else:
        (precision, called), (recall, true) = ((1 - usual[name][0], usual[name][1]) for name in ("precision", "recall"))
        found = min(precision * called, recall * true)
        tallies[[_TRUE, _CALLED, _FOUND]] = (found / recall, found / precision, found) if found else (true, called, 0)
    return tallies
