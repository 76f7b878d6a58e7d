"""The kernels of segments against the NumPy code that they repeat."""

import numpy as np
import pytest

from streamdrift.core.spans import HOUR, Span
from streamdrift.detection.breaks.past import Calendar
from streamdrift.detection.breaks.segments.contrasts import Contrasts
from streamdrift.detection.breaks.segments.gaps import Counted, Usual, add_gaps, add_levels, squared_gaps
from streamdrift.detection.breaks.segments.traffic import Traffic
from streamdrift.detection.breaks.steps import WINDOWS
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
        apart = rng.random(shape) < 0.1 if tick % 2 else None
        ring[tick + 1], cells = ring[tick], Counted(sums, rng.uniform(3, 9, SEATS), rng.random(shape[1]) < 0.9, apart)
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


def test_levels_are_added_alike(both):
    design = fitted().breaks.design
    ring, sound = ring_and_norms(design)[0], np.random.default_rng(2).random((3, len(design.probes))) < 0.8

    def added():
        sums = np.ones((2, *ring.shape[2:]))
        return add_levels(ring, np.array([[0, 1, 8], [1, 2, 9]]), sound, sums), sums

    expected, found = both("add_levels", added)
    assert np.array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-12)


@pytest.mark.parametrize("part", [0.5, 1])
def test_the_same_windows_reach_their_limits(both, part):
    design, rng = fitted().breaks.design, np.random.default_rng(3)
    contrasts, (ring, _, usual) = Contrasts(design, -5), ring_and_norms(design)
    contrasts.widen(SEATS)
    contrasts.norms.sums[0], contrasts.norms.sums[1] = 200 * usual.level, 200
    contrasts.norms.summarise()
    for totals in ring:
        contrasts.totals.open()[...] = totals * ~design.counts
    least = rng.uniform(0.5, 2, (2, len(WINDOWS), len(design.probes)))
    expected, found = both("screen_contrasts", lambda: contrasts.reaching(contrasts.bounds(least.min(0)), least, part))
    assert len(expected.z) > 20
    assert np.array_equal([found.seats, *found.steps, found.z], [expected.seats, *expected.steps, expected.z])


def test_the_same_traffic_is_suspect(both):
    def suspected():
        rng, traffic = np.random.default_rng(0), Traffic(Calendar(Span(HOUR, True), "UTC"), 0, -9)
        traffic.widen(3)
        for _ in range(100):
            traffic.totals.open()[...] += rng.poisson(6, traffic.totals.ring.shape[1:])
            yield traffic.suspect(rng.uniform(1, 3, len(WINDOWS)))

    expected, found = both("suspect_traffic", lambda: list(suspected()))
    assert 0 < sum(expected) < len(expected)
    assert found == expected
