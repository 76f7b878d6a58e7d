"""The kernels of breaks against the NumPy code that they repeat."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.spans import DAY, HOUR, MINUTE, Span
from streamdrift.detection.breaks.bad_days import BadDays, exposure
from streamdrift.detection.breaks.clustering import Clustering
from streamdrift.detection.breaks.known import Known
from streamdrift.detection.breaks.measures import Measured, ties
from streamdrift.detection.breaks.past import Calendar, Past
from streamdrift.detection.breaks.probes import Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.steps import REACH, WINDOWS, scan, terms_of
from streamdrift.detection.breaks.values import Values
from streamdrift.kernels.measures import Records

# Sums are rounded to such multiples, and may fall on either side of one.
GRAIN = 2**-16


def table(seed, rows):
    rng = np.random.default_rng(seed)
    level = rng.lognormal(size=rows)
    columns = {
        "ts": np.sort(rng.integers(0, 3 * DAY, rows)).astype("datetime64[us]"),
        "price": (level * 100).round(2),
        "tax": (level * rng.normal(20, 1, rows)).astype(np.float32),
        "whole": rng.poisson(1, rows) * 10.0 ** rng.integers(0, 8, rows),
        "gappy": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
        "colour": rng.choice(["red", "green", "blue", None], rows).tolist(),
    }
    if seed:
        columns["price"][-400::40] = np.inf, -np.inf, 1e300, 1e-300, 1e-149, 999999.7, 1e22, 0.001, -0.0, np.nan
        columns["colour"][-99::3] = ["purple"] * 33
    return pa.table(columns)


@cache
def fitted():
    return streamdrift.fit(table(0, 1500), time="ts", hop="1h")


def design_with_cells():
    design = fitted().breaks.design
    cells = [design.probes[0]._replace(measure=each) for each in (Measure.REGION, Measure.REGION, Measure.SHELL)]
    return replace(design, probes=(*cells, *design.probes))


def terms_for(design, ticks, rng):
    below = rng.poisson(rng.choice([0.5, 3, 40], len(design.probes)), (ticks, len(design.probes)))
    above = np.where(design.shares, rng.binomial(below, 0.3), rng.poisson(below * 0.3))
    return np.stack([above, below, below * 0.25, below * 0.375], axis=1)


def assert_alike(found, expected, **tolerance):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, **tolerance)


@pytest.mark.parametrize("records", [1, 700])
def test_ties_among_near_records(both, records):
    rng = np.random.default_rng(0)
    ticks = np.sort(rng.choice([*range(60), 62, 65, 2**40], records))
    hashes = rng.integers(0, [[2], [40], [2**32]], (3, records)).astype(np.uint32)
    hashes[1] <<= 20
    expected, found = both("count_ties", lambda: ties(hashes, ticks))
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("copied", [False, True])
def test_a_sketch_has_the_same_sums(both, copied):
    reference, rows = fitted(), np.random.default_rng(0).integers(2000, size=2000) if copied else np.arange(2000)
    schema, design, summariser = reference.schema, reference.breaks.design, streamdrift.Monitor(reference).summariser
    frame = schema.apply(streamdrift.Batch.of(table(1, 2000))).frame.take(np.sort(rows))
    ticks = summariser.summarise(*summariser.encode(frame)[:2], frame.times // HOUR).ticks

    def measure():
        recent, known, sums = Recent(schema, design, 0, 0), Known(design), []
        for day, first in zip((0, 1, 200), (0, 24, 48), strict=True):
            own = ticks.between(first, first + 24)
            values = Values.of(own.sketch, schema, design)
            measured = Measured(design, own, values, recent)
            sums += [measured.sums(known, first, first + 5), measured.sums(known, first + 5, first + 25)]
            recent.add_values(values)
            kept = np.ones(values.hashes.shape, np.bool_)
            kept[0, ::2], kept[1] = False, day > 0
            known.add(values.sizes, values.hashes, kept, day)
        return np.concatenate(sums), values.sizes, values.hashes, known.state()["extremes"], *known.tables

    expected, found = both("add_surprise", measure)
    for each in (Measure.PAIR, Measure.OUTSIDE, Measure.NEW, Measure.SURPRISE, Measure.ALONE):
        assert expected[0][:, 0, design.places[each]].any()
    np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=GRAIN)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-14, atol=1e-15)
    assert_alike(found[2:], expected[2:], rtol=1e-6)


def test_bounds_beyond_the_records_are_refused():
    with pytest.raises(ValueError, match="bounds beyond"):
        Records(np.zeros((1, 3)), np.zeros((1, 3), np.uint32), np.ones(3), np.array([0, 5, 3])).checked()


@pytest.mark.parametrize("tick", [Span(20 * MINUTE, True), Span(6 * HOUR, True), Span(2 * DAY, True), Span(9, False)])
@pytest.mark.parametrize("start", [0, -500])
def test_the_past_has_the_same_sums_and_band(both, tick, start):
    design, calendar = design_with_cells(), Calendar(tick, "UTC")

    def learn():
        rng, past, bands, length = np.random.default_rng(0), Past(design, calendar), [], min(calendar.ticks_a_day, 24)
        for step in range(36):
            # A clock is put back now and then.
            slots = calendar.slot_of(start + step * length + np.arange(length) - (step % 5 == 4) * length // 2)
            eras = (rng.random((length, len(design.subjects))) < 0.1).astype(np.int32)
            past.add(slots, terms_for(design, length, rng)[:, :2] / 8, eras)
            if step == 20:
                past.enter([0], [1])
            bands.append(past.band(slots + len(set(slots)), rng.uniform(1, 9, len(design.probes))))
        return np.concatenate(bands), past.overall(0), *past.state().values()

    expected, found = both("find_band", learn)
    assert_alike(found, expected, rtol=1e-6)


@pytest.mark.parametrize("shrunk", [False, True])
def test_bad_days_and_clustering_are_learnt_alike(both, shrunk):
    design = design_with_cells()

    def learn():
        rng, clustering, learnt = np.random.default_rng(0), Clustering(design), []
        bad_days = BadDays(design, rng.uniform(8, 14, len(design.probes)), 720, shrunk=shrunk)
        for day in (*range(12), 185):
            terms, shape = terms_for(design, 23, rng), (day % 3, 2, len(WINDOWS), len(design.probes))
            sound = rng.random(terms[:, 0].shape) < np.linspace(-0.1, 1, 23)[:, None]
            exposed, scored = exposure(design, terms, terms[:, :2], sound)
            bad_days.add(list(rng.poisson(3, shape).astype(np.float32)), *exposed, day)
            clustering.add(terms, sound, day)
            learnt += [exposed, scored, bad_days.levels, clustering.effects]
        return *learnt, *bad_days.state().values(), clustering.state()["sums"]

    expected, found = both("find_levels", learn)
    assert_alike(found, expected, rtol=1e-6)


def test_terms_are_the_same(both):
    rng = np.random.default_rng(0)
    sums, edges = rng.normal(size=(2, 5, 2, 7))
    edges[1:3, :, 2] = np.nan
    expected, found = both("make_terms", lambda: terms_of(sums, edges))
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("looks", [range(100, 101), range(100, 124)])
@pytest.mark.parametrize("ignoring", [False, True])
def test_windows_have_the_same_peaks_and_high_steps(both, looks, ignoring):
    design, rng = design_with_cells(), np.random.default_rng(0)
    probes, terms = len(design.probes), terms_for(design, REACH + len(looks), rng)
    norms = rng.integers(60, 100, probes), rng.uniform(0, 9, probes), rng.uniform(-0.1, 0.5, (2, len(WINDOWS), probes))
    ignored = rng.random((len(looks), probes)) < 0.2 if ignoring else None
    expected, found = both("scan_windows", lambda: scan(design, terms, looks, *norms, ignored))
    assert 3 < len(expected.beyond) < np.count_nonzero(expected.peaks) * len(looks)
    np.testing.assert_allclose(found.peaks, expected.peaks, rtol=1e-6)
    assert_alike((*found.high, found.beyond), (*expected.high, expected.beyond), rtol=1e-9)
