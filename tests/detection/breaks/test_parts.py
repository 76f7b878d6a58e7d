"""The parts of the detector against slow and obvious versions."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streamdrift
from streamdrift.detection.breaks.measures import NEAR_TICKS, repeats, ties
from streamdrift.detection.breaks.probes import Measure
from streamdrift.detection.breaks.steps import REACH, WINDOWS, divergence, find_steps
from streamdrift.detection.breaks.values import precisions, sizes
from streamdrift.panes.summariser import Summary
from streamdrift.schema import fingerprints
from streamdrift.tables import to_table
from tests.support.shop import shop
from tests.support.streams import monitor, stream


def test_precision_is_the_place_of_the_last_digit():
    rng = np.random.default_rng(0)
    written = [
        Decimal(int(n)).scaleb(int(p))
        for n, p in zip(rng.integers(1, 10**6, 3000), rng.integers(-12, 12, 3000), strict=True)
    ]
    written += [Decimal(1).scaleb(power) for power in range(-20, 20)]
    expected = [each.normalize().as_tuple().exponent for each in written]
    assert precisions(-np.array(written, np.float64)).tolist() == expected


def test_sizes_are_the_arcsinh():
    values = np.array([[-1e140, -3, -1e-5, 0, 0.5, 7, 1e9, np.nan]])
    np.testing.assert_allclose(sizes(values, np.array([2.0])), np.arcsinh(values / 2), atol=1e-15)


def test_ties_and_repeats_are_counted_among_near_ticks():
    rng = np.random.default_rng(0)
    ticks, hashes = np.sort(rng.choice([3, 4, 5, 7, 20, 21], 80)), rng.integers(0, 30, (3, 80)).astype(np.uint32)
    equal, others = ties(hashes, ticks)
    for column, record in zip(*np.nonzero(hashes), strict=True):
        near = hashes[column, (ticks <= ticks[record]) & (ticks >= ticks[record] - NEAR_TICKS)]
        assert (equal[column, record], others[column, record]) == (
            (near == hashes[column, record]).sum() - 1,
            (near > 0).sum() - 1,
        )
    seen = [((hashes[0, :at] == key) & (ticks[:at] >= ticks[at] - 2)).any() for at, key in enumerate(hashes[0])]
    assert repeats(hashes[0].astype(np.uint64), ticks, 2).tolist() == seen


def test_text_hashes_depend_on_the_whole_text_alone():
    words = [
        "",
        "a",
        "a\0",
        "é",
        "12345678",
        "123456789",
        "12345678" * 2,
        "87654321" + "12345678",
        "12345678" + "87654321",
    ]
    hashes = fingerprints.of_text(pa.array(words)).tolist()
    assert len(set(hashes)) == len(words)
    assert fingerprints.of_text(pa.array(["x", *words[::-1], None])[1:]).tolist() == [*hashes[::-1], hashes[0]]


def test_a_sketch_is_the_same_from_any_split_and_counts_every_copy(reference):
    log, summariser = shop(21, 21.5, per_hour=900), monitor(reference).summariser
    log = log.iloc[np.random.default_rng(0).integers(len(log), size=2 * len(log))]
    frame = reference.schema.apply(streamdrift.Batch.of(to_table(log))).frame

    def ticks(cuts):
        parts = (summariser.encode(frame.take(rows))[:2] for rows in np.array_split(np.arange(len(log)), cuts))
        summaries = [summariser.summarise(*part, part[0].times // reference.hop.size) for part in parts]
        return Summary.merge(summaries[::-1], 0).ticks

    whole, split = ticks(1), ticks(7)
    for name in ("keys", "ticks", "copies"):
        assert getattr(whole.sketch, name).tolist() == getattr(split.sketch, name).tolist()
    assert (whole.sums == split.sums).all()
    assert max(Counter(whole.sketch.ticks.tolist()).values()) == whole.most
    copies = Counter(log.score)
    assert whole.sketch.copies.tolist() == [copies[value] for value in whole.sketch.frame.columns["score"].values]


def test_deviances_are_likelihood_ratios(reference):
    design = reference.breaks.design
    probes = np.array(
        [design.measures.tolist().index(each) for each in (Measure.MISSING, Measure.RECORDS, Measure.SIZE)]
    )
    laws = (
        lambda p: stats.binom.logpmf(30, 100, p) / 100,
        lambda m: stats.poisson.logpmf(4, m),
        lambda m: stats.norm.logpdf(1, m),
    )
    seen, usual = np.array([0.3, 4, 1]), np.array([0.1, 9, -0.5])
    expected = [2 * (law(one) - law(other)) for law, one, other in zip(laws, seen, usual, strict=True)]
    assert divergence(design, probes, seen, usual) == pytest.approx(expected)


def test_a_step_is_measured_from_the_band_or_from_the_level_before_it(reference):
    design, rng = reference.breaks.design, np.random.default_rng(0)
    probe, looks = design.places[Measure.SIZE].start, 30
    terms, means = np.zeros((REACH + looks, 4, len(design.probes))), np.cumsum(rng.normal(size=REACH + looks)) / 2
    terms[:, :, probe] = 10 * np.column_stack([means, np.ones(len(means)), *np.full((len(means), 2), [-0.2, 0.3]).T])
    steps, expected = find_steps(design, terms, looks, REACH, np.zeros(len(design.probes), np.int64)), {}
    for end in range(REACH + 1, REACH + looks + 1):
        for place, window in enumerate(WINDOWS):
            edges = [-0.2, 0.3, *(means[end - window - length : end - window].mean() for length in (window, 24))]
            now = means[end - window : end].mean()
            if distance := max(min(edges) - now, now - max(edges), 0):
                expected[end - 1, place] = pytest.approx(distance)
    assert len(expected) > 10
    assert dict(zip(zip(steps.look, steps.window, strict=True), steps.distance, strict=True)) == expected


@pytest.mark.parametrize("rho", [0, 0.9])
def test_the_budget_holds_from_a_reference_of_a_week(rho):
    pages, seeds, days = 0, range(6), 60
    for seed in seeds:
        watcher = monitor(streamdrift.fit(stream(seed, 7, rho=rho), time="ts", hop="1h", false_alarm_every="10d"))
        watcher.update(stream(seed, days, start_day=7, rho=rho))
        pages += watcher.snapshot().breaks_total
    budget = len(seeds) * days / 10
    assert stats.poisson.cdf(budget, 1.5 * budget) < 0.01
    assert pages <= budget
