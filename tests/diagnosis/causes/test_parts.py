import math
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit

from streamdrift.diagnosis.causes.cause import last_stretches, scattered_parts
from streamdrift.diagnosis.causes.shape import KNOTS, Shape, median, quantiles
from streamdrift.diagnosis.causes.tally import tally


@pytest.mark.parametrize("rows", [1, 2, 7, 400])
def test_a_shape_is_its_kernels_and_a_cauchy_tail(rows):
    sizes = np.sort(np.r_[np.random.default_rng(rows).standard_t(2, rows - 1), 1e4])
    shares = (np.arange(64) + 0.5) / 64
    assert median(sizes) == np.median(sizes)
    assert (quantiles(sizes, shares) == np.quantile(sizes, shares)).all()
    shape = Shape(sizes, 0.1)
    points = (np.quantile(sizes, shares) - shape.centre) / shape.scale
    kernels = expit((KNOTS[:, None] - points) / (1.06 * min(rows, 256) ** -0.2 / 1.81)).mean(axis=1)
    np.testing.assert_allclose(shape.table, 0.98 * kernels + 0.02 * (0.5 + np.arctan(KNOTS) / np.pi), rtol=1e-12)


def test_the_records_struck_are_the_best_of_all_that_could_be():
    count = 7
    faults = np.random.default_rng(0).choice([-np.inf, -3, 0.5, 4, 9], (60, count))
    parts = [part for size in range(1, count) for part in combinations(range(count), size)]
    for gains, last, scattered in zip(faults, last_stretches(faults), scattered_parts(faults, 0.1), strict=True):
        totals = [gains[first:].sum() - math.log(2 * count if first else 2) for first in range(count)]
        assert (last.gain if last else -np.inf) == pytest.approx(max(totals))
        assert not last or last.rows.tolist() == [row >= np.argmax(totals) for row in range(count)]
        totals = [gains[[*part]].sum() - math.log(count / 0.1 * math.comb(count, len(part))) for part in parts]
        best = parts[np.argmax(totals)]
        wanted = best if best[0] < count - len(best) and max(totals) > -np.inf else None
        assert (scattered and tuple(np.flatnonzero(scattered.rows))) == wanted


def test_names_are_tallied_as_numpy_does():
    names = np.array(["b", "", "é", "b", " missing", "B", "b"], object)
    for found, expected in zip(tally(names), np.unique(names, return_inverse=True, return_counts=True), strict=True):
        assert found.tolist() == expected.tolist()
