import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import streamdrift
from streamdrift.core.ports import Batch
from streamdrift.panes.grid import CUTS, FAR_ABOVE, FAR_BELOW, count_below, fit_cuts
from streamdrift.panes.pairs import Pairs
from streamdrift.panes.summariser import Summary
from tests.support.streams import monitor, stream

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.pareto(1.1, n),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.05),
    "whole numbers": lambda rng, n: rng.poisson(4, n).astype(float),
}


@pytest.mark.parametrize("rows_per_pane", [7, 500])
def test_counts_are_those_of_plain_comparison(rows_per_pane):
    rng = np.random.default_rng(0)
    values = np.array([draw(rng, 4 * rows_per_pane) for draw in SHAPES.values()], np.float32)
    cuts = np.array([fit_cuts(row) for row in values])
    values[0, ::5], values[1, 3], values[2, 2], values[3, :rows_per_pane] = np.nan, np.inf, -np.inf, np.nan
    bounds = np.arange(5) * rows_per_pane
    counts, low, high = count_below(values.copy(), cuts, bounds)
    panes = values.reshape(4, 4, -1).transpose(1, 0, 2)
    assert np.array_equal(counts[..., :CUTS], (panes[..., None] <= cuts[:, None]).sum(axis=2))
    assert np.array_equal(counts[..., CUTS], (~np.isnan(panes)).sum(axis=2))
    assert np.array_equal(low, np.fmin.reduce(panes, axis=2), equal_nan=True)
    assert np.array_equal(high, np.fmax.reduce(panes, axis=2), equal_nan=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("factor", [1.0, 1.1, 3.0])
def test_the_grid_misses_the_exact_ks_distance_by_one_cell_at_most(shape, factor):
    rng = np.random.default_rng(1)
    first, second = SHAPES[shape](rng, 20_000).astype("f4"), (factor * SHAPES[shape](rng, 3000)).astype("f4")
    cuts = fit_cuts(first)[None]
    shares = [count_below(x[None].copy(), cuts, np.array([0, len(x)]))[0][0, 0] / len(x) for x in (first, second)]
    error = stats.ks_2samp(first, second).statistic - np.abs(shares[0] - shares[1]).max()
    largest_cell = np.diff(shares[0]).max()
    assert -1e-12 <= error <= (0.021 if shape in ("normal", "heavy") else largest_cell)
    if factor == 1 and shape == "whole numbers":
        assert error < 0.002


def test_a_frequent_value_keeps_its_cell_under_other_rounding():
    values = np.random.default_rng(2).choice([0.1, 0.2, 0.7], 1000).astype(np.float32)
    cuts = fit_cuts(values)
    for nudged in (np.nextafter(values, 1), np.nextafter(values, 0)):
        assert np.array_equal(cuts.searchsorted(nudged), cuts.searchsorted(values))


@pytest.mark.parametrize("values", [[], [np.nan], [5.0] * 9, [0.0] * 9, [-3e38, 3e38], [np.inf, 1.0]])
def test_odd_columns_get_finite_ascending_cuts(values):
    cuts = fit_cuts(np.array(values, np.float32))
    assert np.isfinite(cuts).all()
    assert (np.diff(cuts.astype(float)) >= 0).all()
    assert cuts[FAR_BELOW] < cuts[FAR_ABOVE]


@pytest.mark.parametrize("columns", [3, 40])
def test_pair_sums_are_the_same_by_row_and_by_matrix(columns):
    rng = np.random.default_rng(3)
    values = (rng.normal(size=(columns, 3000)) + rng.normal(size=3000)).astype(np.float32)
    values[1, ::9] = np.nan
    pairs = Pairs.fit(values)
    assert pairs.correlation == pytest.approx(0.5, abs=0.08)
    whole, by_row = pairs.count(values, np.array([0, 3000]))[0], pairs.count(values, np.arange(3001)).sum(axis=0)
    assert whole == pytest.approx(by_row, abs=0.05)
    assert whole[: len(pairs)] == pytest.approx(0, abs=0.05)


@pytest.fixture(scope="module")
def summariser():
    return monitor(streamdrift.fit(stream(0, 3), time="ts")).summariser


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32 - 1), parts=st.integers(2, 6))
def test_summaries_of_any_split_merge_to_that_of_the_whole(summariser, seed, parts):
    def summarise(frame):
        frame, encoded, _ = summariser.encode(frame)
        return summariser.summarise(frame, encoded, frame.times // 3_600_000_000)

    rng = np.random.default_rng(seed)
    frame = summariser.schema.apply(Batch.of(pa.table(stream(seed, 0.15, per_hour=900)))).frame
    pieces = [summarise(frame.take(rows)) for rows in np.array_split(rng.permutation(len(frame)), parts)]
    whole, merged = summarise(frame), Summary.merge(pieces, summariser.per_pane)
    for name, expected in vars(whole.panes).items():
        np.testing.assert_allclose(vars(merged.panes)[name], expected, atol=1e-2, rtol=0)
    assert sorted(merged.sample.frame.offsets) == sorted(whole.sample.frame.offsets)
    assert np.bincount(whole.sample.panes - whole.panes.index[0]).max() == summariser.per_pane
