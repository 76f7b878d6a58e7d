"""What `fit` holds, counted in bytes. Its bounds are made small, so that a small log reaches them."""

import gc
import tempfile
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core import shelf
from streamdrift.core.packing import unpack
from streamdrift.core.ports import Batch
from streamdrift.core.spans import Span
from streamdrift.reference.calibration import pages, running
from streamdrift.reference.fitting import census, past
from streamdrift.reference.fitting.fit import fit_reference
from streamdrift.schema import Survey, counts
from streamdrift.schema.profile import CHUNK, Profile
from streamdrift.settings.values import Decision, FitSettings, Runtime

BATCH, HOUR_SECONDS = 1000, 3600


def records(start, rows, per_hour, columns=3):
    rng, places = np.random.default_rng(start), np.arange(start, start + rows)
    numbers = {f"x{place}": rng.standard_normal(rows) for place in range(columns)}
    times = pa.array(1_700_000_000 + places * HOUR_SECONDS // per_hour, pa.timestamp("s"))
    return pa.table({**numbers, "shop": rng.choice(list("abcde"), rows), "ts": times})


@pytest.fixture
def small_bounds(monkeypatch):
    monkeypatch.setattr(shelf, "HELD_BYTES", 0)
    monkeypatch.setattr(pages, "_PAGE_VALUES", 2**16)
    monkeypatch.setattr(running, "_BLOCK_VALUES", 2**15)
    monkeypatch.setattr(past, "_PAGE_TICKS", 32)
    monkeypatch.setattr(past, "_WAITING_BYTES", 2**17)


def peak_bytes(hours, per_hour):
    starts = np.random.default_rng(0).permutation(np.arange(0, hours * per_hour, BATCH)).tolist()
    read = lambda: (Batch.of(records(start, BATCH, per_hour, 10), start) for start in starts)  # noqa: E731
    settings = FitSettings(time="ts", hop=Span(HOUR_SECONDS * 10**6, True))
    tracemalloc.start()
    try:
        assert fit_reference(read, settings, Decision(), Runtime()).rows == hours * per_hour
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_ten_times_the_period_or_the_rate_takes_hardly_more_memory(small_bounds, monkeypatch):
    monkeypatch.setattr(census, "_SAMPLE_BYTES", 2**16)
    monkeypatch.setattr("streamdrift.detection.breaks.choice._MOST_ROWS", 32)
    # The first fit also imports.
    streamdrift.fit(records(0, BATCH, 25), time="ts")
    usual, longer, busier = peak_bytes(125, 32), peak_bytes(1250, 32), peak_bytes(125, 320)
    assert max(longer, busier) < 1.3 * usual


def leaves(state):
    if isinstance(state, dict | list):
        return [leaf for each in (state.values() if isinstance(state, dict) else state) for leaf in leaves(each)]
    return [state.to_pandas().astype(str).to_numpy() if isinstance(state, pa.Table) else state]


def test_pages_and_blocks_change_nothing_in_the_reference(monkeypatch):
    # Three weeks of silence lie between two of the pages.
    table = pa.concat_tables([records(0, 3000, 20), records(13_000, 3000, 20)])

    def fitted(values, ticks):
        monkeypatch.setattr(pages, "_PAGE_VALUES", values)
        monkeypatch.setattr(running, "_BLOCK_VALUES", values)
        monkeypatch.setattr(past, "_PAGE_TICKS_WITH_SEGMENTS", ticks)
        content = streamdrift.fit(table, time="ts", segment="shop", hop="1h").to_bytes()
        return leaves(unpack(content[content.index(b"\n") + 1 : -16]))

    for whole, cut in zip(fitted(2**30, 2**30), fitted(2**12, 7), strict=True):
        np.testing.assert_equal(cut, whole)


def test_the_counts_of_varied_columns_are_not_held(small_bounds):
    values, before = np.random.default_rng(0).integers(10**9, size=(10, 3 * CHUNK)), pa.total_allocated_bytes()
    survey = Survey(FitSettings(), store=shelf.Shelf())
    survey.add(Batch.of(pa.table({f"x{place}": column for place, column in enumerate(values)})))
    assert len(survey.schema().fields) == 10
    # Only the first chunk of each column stays.
    assert pa.total_allocated_bytes() - before < values.nbytes / 2


def test_no_temporary_file_waits_for_a_collection(small_bounds, monkeypatch):
    files, temporary = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: files.append(temporary(**options)) or files[-1])
    table = records(0, 3000, 100).append_column("user", pa.array(map("user {}".format, range(3000))))
    gc.disable()
    try:
        streamdrift.fit(table, time="ts", encoder="none", hop="1h")
        assert {file.closed for file in files} == {True}
    finally:
        gc.enable()


def test_whole_numbers_and_their_text_are_counted_together(monkeypatch):
    monkeypatch.setattr(counts, "_MAX_PARTS", 1)
    values, profile = np.random.default_rng(0).integers(5000, size=(4, CHUNK)), Profile(False, shelf.Shelf())
    for chunk, kind in zip(values, (pa.int64(), pa.int64(), pa.string(), pa.int16()), strict=True):
        profile.add(pa.array(chunk).cast(kind))
    profile.finish()
    found = zip(profile.values.to_pylist(), profile.counts.tolist(), strict=True)
    assert list(found) == list(Counter(map(str, values.ravel().tolist())).items())


@pytest.mark.parametrize("private", [(), ("user",)])
def test_no_private_value_is_put_in_a_temporary_file(small_bounds, monkeypatch, tmp_path, private):
    paths = (tmp_path / str(number) for number in range(100))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: next(paths).open("w+b", buffering=0))
    users = [f"secret number {number} of many" for number in range(3000)]
    table = records(0, 3000, 100).append_column("user", pa.array(users))
    streamdrift.fit(table, time="ts", private=private, encoder="none", hop="1h")
    assert any(b"secret number" in path.read_bytes() for path in tmp_path.iterdir()) == (not private)
