"""The single losses of a state before format 4, in the forms that no stored case has."""

import numpy as np
import pytest

from streamdrift.diagnosis.quality.earlier import first_labels_of, scorebook_of
from streamdrift.diagnosis.quality.sheet import Sheet

NONE = np.zeros(0)
TWO, REGRESSION = (Sheet.fit(classes, 1, NONE, None, NONE) for classes in (2, 0))


def test_the_losses_of_a_rare_class_give_its_precision_and_recall():
    said, truth = np.random.default_rng(0).random((2, 3000)) < [[0.1], [0.05]]
    rows = {"precision": np.flatnonzero(said), "recall": np.flatnonzero(truth)}
    losses = {metric: 1.0 * (said != truth)[own] for metric, own in rows.items()}
    book = scorebook_of(TWO, {"rows": rows, "losses": losses, "panes": {k: own // 500 for k, own in rows.items()}})
    found = {metric: level.loss for metric, level in TWO.levels(book.total).items()}
    assert book.index.tolist() == list(range(6))
    assert "accuracy" not in found
    assert [found[metric] for metric in losses] == pytest.approx([loss.mean() for loss in losses.values()])


@pytest.mark.parametrize(
    ("sheet", "usual", "names"),
    [
        (TWO, {"accuracy": [0.1, 1000, 0.09, 0]}, ["accuracy"]),
        (TWO, {"precision": [0.2, 100, 0.16, 0], "recall": [0.4, 100, 0.24, 0]}, ["precision", "recall"]),
        (REGRESSION, {"mean absolute error": [2.5, 1000, 4.0, 0]}, ["mae"]),
    ],
)
def test_first_labels_that_stood_in_for_the_reference_still_do(sheet, usual, names):
    tallies = first_labels_of(sheet, {"usual": usual, "losses": usual})
    assert [sheet.level(name, tallies).loss for name in names] == pytest.approx([each[0] for each in usual.values()])
    assert first_labels_of(sheet, {"usual": {}, "losses": usual}) is None
