"""The kernels of segments against the NumPy code that they repeat."""

import numpy as np

from streamdrift.detection.breaks.segments.gaps import Counted, Usual, add_gaps, squared_gaps
from tests.support.segmented import fitted

SEATS = 7


def ring_and_norms(design):
    """Of 9 ticks in which some segments have no records, and some no share."""
    rng, shape = np.random.default_rng(1), (SEATS, len(design.probes))
    usual = Usual(
        rng.beta(0.5, 4, shape).clip(1e-4), rng.uniform(1, 3, shape).astype(np.float32), rng.random(shape) / 20
    )
    ring, commons = np.zeros((10, 3, *shape), np.float32), []
    for tick in range(9):
        seats, below = rng.permutation(SEATS)[:5], rng.poisson(4, (5, shape[1]))
        sums = np.stack([rng.binomial(below, usual.level[seats]), below], axis=1).astype(float)
        ring[tick + 1], cells = ring[tick], Counted(sums, np.minimum(below, 6.0), rng.random(below.shape) < 0.9)
        commons.append(add_gaps(ring[tick + 1], seats, cells, usual, ~design.shares))
    return ring, np.array(commons), usual


def test_gaps_are_added_alike(both):
    design = fitted().breaks.design
    expected, found = both("add_contrasts", lambda: ring_and_norms(design))
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-9)


def test_gaps_are_squared_alike(both):
    design = fitted().breaks.design
    (ring, _, usual), places = ring_and_norms(design), np.array([[0, 3, 6], [3, 6, 9]])
    sound = np.random.default_rng(2).random((3, len(design.probes))) < 0.8
    floor, cap = np.where(design.shares, 1e-4, -np.inf), 2 * usual.dispersion
    expected, found = both("learn_contrasts", lambda: squared_gaps(design, ring, places, sound, floor, usual, cap))
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(found[1][0], expected[1][0], rtol=1e-6, atol=1e-6)
    telling = expected[1][0] > 1e-6
    assert telling.mean() > 0.3
    np.testing.assert_allclose(found[1][1][telling], expected[1][1][telling], rtol=1e-6)
