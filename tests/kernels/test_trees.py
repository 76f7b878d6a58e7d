import numpy as np
import pytest

from streamdrift.diagnosis.boosting import boost


@pytest.mark.parametrize(
    ("rows", "levels", "shift"),
    [
        (1500, [250, 250, 40, 3, 2], 0.3),
        (900, [250, 7, 7], 0),
        (400, [5], 1),
        (26, [250, 250, 2, 1], 0.5),
        (300, [250] * 40, 0.1),
    ],
    ids=["mixed", "no change", "apart", "few rows", "wide"],
)
@pytest.mark.parametrize("even", [True, False], ids=["ties", "weighted"])
def test_the_kernel_grows_the_trees_of_scikit_learn(both, rows, levels, shift, even):
    rng, current = np.random.default_rng(rows), np.arange(rows) >= 0.6 * rows
    bins = rng.integers(levels, size=(rows, len(levels)))
    bins[current & (rng.random(rows) < shift), 0] = levels[0] + 3
    if even:
        # A mirror image of a feature splits as well as it does, but for the order of rounding.
        bins, levels = np.column_stack([bins, bins[:, 0].max() - bins[:, 0]]), [*levels, levels[0]]
    weights = np.where(current, 1, 2 / 3 if even else rng.uniform(0.1, 1.2, rows))
    # Values that the training rows lack, too.
    unseen = rng.integers(np.add(levels, 5), size=(500, len(levels))).astype(np.uint8)
    expected, found = both("grow_trees", lambda: boost(bins.astype(np.uint8), current, weights, rows)(unseen))
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-6)
