"""Every copy of the kernels against the NumPy code that it repeats."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import streamdrift
from streamdrift import kernels
from streamdrift.core.ports import Batch
from streamdrift.detection.drift.probes import Kind
from streamdrift.detection.drift.windows import Windows
from streamdrift.panes.grid import CUTS
from streamdrift.settings.values import Decision
from tests.support.encoders import vectors
from tests.support.frames import frame_of
from tests.support.streams import between, decisions, run, stream

ROWS = 3000
# Stretches of one row, of less and more than a vector, and of less and more than each kernel's chunk.
BOUNDS = np.array([0, 1, 4, 21, 277, 534, 1047, 1048, ROWS])


def table(numbers, seed, rows=ROWS, *, spoiled=False):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=rows)
    columns = {f"x{place}": rng.normal(size=rows) + shared * (place % 3) for place in range(numbers)}
    columns["x0"] = columns["x0"].astype(np.float32)
    columns["far"] = 1e9 + rng.normal(size=rows)
    columns["far single"] = (1e4 + rng.normal(size=rows)).astype(np.float32)
    columns["whole"] = rng.poisson(30, rows).astype(float)
    columns["gappy"] = np.where(rng.random(rows) < 0.2, np.nan, shared)
    columns["colour"] = rng.choice(["red", "green", "blue", None], rows).tolist()
    columns["flag"] = rng.random(rows) < 0.3
    if spoiled:
        columns["x0"][::7], columns["far"][4:277] = np.nan, np.nan
        columns["whole"][[0, 30, 600, 601]] = np.inf, -np.inf, 1e300, -1e300
        columns["colour"][5:900:3] = ["purple"] * len(range(5, 900, 3))
    return pa.table(columns)


@cache
def fitted(numbers, **options):
    return streamdrift.fit(table(numbers, 0, 6000), hop="200rows", **options)


def frame_for(reference, numbers, **options):
    return reference.schema.apply(Batch.of(table(numbers, 1, **options))).frame


@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_floats_are_counted_as_plain_comparison_counts_them(library, data):
    cuts = np.sort(data.draw(arrays(np.float32, CUTS, elements=st.floats(width=32, allow_nan=False))))
    anything = st.floats(width=32) | st.sampled_from(cuts.tolist())
    values = data.draw(arrays(np.float32, st.integers(1, 600), elements=anything))
    counts = np.empty((1, CUTS + 1))
    columns = kernels.Columns([values], [0.0], len(values))
    low, high = kernels.count_grid(library, columns, cuts[None], np.array([0, len(values)]), counts)
    assert counts[0].tolist() == [*(values[:, None] <= cuts).sum(axis=0), np.count_nonzero(~np.isnan(values))]
    present = values[~np.isnan(values)]
    extremes = [present.min(), present.max()] if len(present) else [np.nan, np.nan]
    assert np.array_equal([low[0, 0], high[0, 0]], extremes, equal_nan=True)


@pytest.mark.parametrize("spoiled", [False, True])
@pytest.mark.parametrize("numbers", [1, 28, 29, 70])
def test_a_pane_has_the_same_counts_and_nearly_the_same_pairs(both, numbers, spoiled):
    reference = fitted(numbers)
    layout, frame = reference.layout, frame_for(reference, numbers, spoiled=spoiled)
    assert np.count_nonzero(layout.centres) == 2
    encoded = [encoder.encode(frame) for encoder in reference.encoders]
    expected, found = both("add_pairs", lambda: layout.count(frame, encoded, BOUNDS))
    influences = np.arange(layout.pairs_at, layout.pairs_at + len(layout.pairs))
    assert np.array_equal(np.delete(found[0], influences, 1), np.delete(expected[0], influences, 1))
    assert found[0][:, influences] == pytest.approx(expected[0][:, influences], abs=0.005, rel=1e-4)
    assert np.array_equal(found[1:], expected[1:], equal_nan=True)


@pytest.mark.parametrize("numbers", [1, 28, 300])
@pytest.mark.parametrize("rows", [0, 1, 33, ROWS])
def test_records_have_the_same_components_and_distances(both, numbers, rows):
    reference = fitted(numbers)
    frame = frame_for(reference, numbers, spoiled=True).take(slice(0, rows))
    expected, found = both("project", lambda: reference.encoders[0].encode(frame))
    assert (found.values.shape, found.scores.shape) == (expected.values.shape, expected.scores.shape)
    assert found.values == pytest.approx(expected.values, abs=1e-4)
    assert found.scores == pytest.approx(expected.scores, abs=1e-4, rel=1e-4)


def test_a_record_is_rounded_in_the_same_way_wherever_it_stands(both):
    reference = fitted(28)
    frame = frame_for(reference, 28).take(np.full(777, 5))
    _, found = both("project", lambda: reference.encoders[0].encode(frame))
    assert len(np.unique(np.hstack([found.values, found.scores]), axis=0)) == 1


@pytest.mark.parametrize(("options", "lacking"), [({}, Kind.FEATURE), ({"test": "mmd", "encoder": "pca"}, Kind.PAIR)])
@pytest.mark.parametrize("min_effect", [0.0, 0.03, 0.3])
@pytest.mark.parametrize("scale", [0, 0.01, 1, 1e5])
def test_every_kind_of_probe_has_the_same_strength(both, min_effect, scale, options, lacking):
    reference = fitted(3, **options)
    assert set(reference.calibration.probes.kind) == set(Kind) - {lacking}
    frame, windows = frame_for(reference, 3, spoiled=True), len(reference.calibration.windows)
    summariser = streamdrift.Monitor(reference).summariser
    panes = summariser.summarise(*summariser.encode(frame)[:2], np.arange(ROWS) // 200).panes
    rule = reference.rule(Decision(min_effect=min_effect).over(reference.decision))
    sums = rule.terms(panes)[:, None] * scale * np.arange(1, windows + 1)[:, None]
    expected, found = both("score_windows", lambda: rule.strength(sums))
    assert np.abs(expected).max() > 1 or scale < 1
    assert found == pytest.approx(expected, abs=2e-3, rel=2e-3)


@pytest.mark.parametrize("places", [range(9, 10), range(3, 20)])
def test_windows_of_running_sums_have_the_same_strength(both, places):
    reference = fitted(3)
    summariser, rule = streamdrift.Monitor(reference).summariser, reference.rule(reference.decision)
    encoded = summariser.encode(frame_for(reference, 3, spoiled=True))[:2]
    panes = summariser.summarise(*encoded, np.cumsum([1, 1, 1, 5] * 5)[np.arange(ROWS) * 20 // ROWS]).panes
    windows = Windows.over(rule.terms(panes), panes.index, np.array(reference.calibration.windows), places)
    expected, found = both("score_windows", lambda: rule.strength_in(windows))
    assert len(expected) == len(places)
    assert np.abs(expected).max() > 1
    assert found == pytest.approx(expected, abs=2e-3, rel=2e-3)


def test_cells_and_directions_have_the_same_strength(both):
    rng = np.random.default_rng(0)
    reference = streamdrift.fit(vectors(rng, 1500))
    summariser, frame = streamdrift.Monitor(reference).summariser, frame_of(vectors(rng, 100, shifted=True))[1]
    panes = summariser.summarise(*summariser.encode(frame)[:2], np.arange(100) // 25).panes
    rule = reference.rule(reference.decision)
    sums = rule.terms(panes)[:, None] * np.arange(1, len(reference.calibration.windows) + 1)[:, None]
    expected, found = both("score_windows", lambda: rule.strength(sums))
    assert expected[..., reference.calibration.probes.pools[-1]].min() > 0
    assert found == pytest.approx(expected, abs=2e-3, rel=2e-3)


def test_a_stream_has_the_same_incidents(both):
    reference = streamdrift.fit(stream(0, 28), time="ts")
    live = stream(1, 14, start_day=28)
    live["x0"] = live["x0"] + 1.5 * between(live, 30, 32)
    live["x1"] = np.where(between(live, 37, 38), np.nan, live["x1"])
    expected, found = both("score_windows", lambda: decisions(run(reference, live)))
    assert len(expected) >= 4
    assert found == expected
