import re

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.errors import InputError, LimitError, ServiceError, SettingsError
from streamdrift.core.ports import Batch
from streamdrift.reference.fitting.fit import fit_reference
from streamdrift.settings.values import Decision, FitSettings, Runtime
from tests.support.streams import between, decisions, run, stream


def notes(columns, **options):
    return " ".join(streamdrift.fit(columns, time="ts", **options).notes)


def test_a_long_clean_reference_gets_no_warning():
    reference = streamdrift.fit(stream(0, 35), time="ts")
    assert (reference.notes, reference.season, reference.rows) == ((), "week", 35 * 960)


def test_a_short_reference_warns_and_still_works():
    reference = streamdrift.fit(stream(0, 3), time="ts")
    assert "too short to prove a budget of one false alarm in 30d" in reference.notes[0]
    assert "no weekend" in reference.notes[1]
    log = stream(0, 1, start_day=5)
    assert not run(reference, log)
    assert run(reference, log | {"x0": log["x0"] + 2})


def test_the_smallest_reference_still_sees_a_gross_fault():
    rng = np.random.default_rng(0)
    reference = streamdrift.fit({"x": rng.normal(size=60)})
    assert "too few to measure" in reference.notes[0]
    assert run(reference, {"x": rng.normal(50, size=200)})
    with pytest.raises(InputError, match="too few rows: 5"):
        streamdrift.fit({"x": rng.normal(size=5)})


def test_an_outage_is_named_and_a_quiet_night_is_not():
    columns = stream(0, 21)
    night = columns["ts"].astype("datetime64[h]").astype(int) % 24 < 6
    assert "outage" not in notes({name: values[~night] for name, values in columns.items()})
    found = notes({name: values[~between(columns, 9.5, 10)] for name, values in columns.items()})
    assert "no records from 2024-01-10T12:00:00Z to 2024-01-11T00:00:00Z" in found


@pytest.mark.parametrize(
    ("first", "last", "words"),
    [(9, 9.5, "is unusual from 2024-01-09T23"), (0, 7, "itself changes at about 2024-01-08T00")],
)
def test_a_fault_inside_is_named_and_can_be_left_out(first, last, words):
    columns, log = stream(0, 21), stream(0, 1, start_day=21)
    columns["x0"] += 2 * between(columns, first, last)
    log["x0"] += 0.7
    found = notes(columns)
    assert words in found
    for exclude in ("auto", re.search(r"--exclude (\S+)", found)[1]):
        reference = streamdrift.fit(columns, time="ts", exclude=exclude)
        assert reference.rows == pytest.approx((21 - last + first) * 960, abs=200)
        assert "--exclude" not in " ".join(reference.notes)
        assert "outage" not in " ".join(reference.notes)
        assert run(reference, log)


def test_rows_can_be_left_out_by_number():
    values = np.random.default_rng(0).normal(size=3000)
    assert streamdrift.fit({"x": values}, exclude=["..100", "2500.."]).rows == 2400
    with pytest.raises(SettingsError, match="there is no --time"):
        streamdrift.fit({"x": values}, exclude="2024-01-01..2024-01-02")


def test_stray_dates_do_not_stretch_the_reference():
    columns = stream(0, 7)
    columns["ts"][[5, 900]] = np.array(["1971-01-01", "2099-01-01"], "datetime64[us]")
    reference = streamdrift.fit(columns, time="ts")
    assert (str(reference.hop), reference.period[1].year, reference.rows) == ("1h", 2024, 7 * 960 - 2)


def test_a_twentieth_of_the_records_dated_1970_are_strays_too():
    columns = stream(0, 3)
    columns["ts"][::20] = 0
    assert streamdrift.fit(columns, time="ts").period[0].year == 2024


def test_a_log_too_large_to_hold_is_streamed_in_any_order_to_the_same_result(monkeypatch):
    table, log = pa.table(stream(0, 14)), stream(0, 2, start_day=14)
    log["x0"] += 0.6 * between(log, 15)
    held = streamdrift.fit(table, time="ts")
    monkeypatch.setattr("streamdrift.reference.fitting.log._SHELVED_BYTES", 0)
    starts = np.random.default_rng(0).permutation(np.arange(0, len(table), 700)).tolist()
    read = lambda: (Batch.of(table.slice(start, 700), start) for start in starts)  # noqa: E731
    streamed = fit_reference(read, FitSettings(time="ts"), Decision(), Runtime())
    assert np.array_equal(streamed.layout.cuts[:3], held.layout.cuts[:3])
    assert decisions(run(streamed, log)) == decisions(run(held, log)) != []


def test_levels_that_keep_being_new_are_normal():
    def draw(seed, rows):
        return {"shop": np.char.add("s", np.random.default_rng(seed).zipf(1.5, rows).astype(str))}

    for rows in (3000, 60_000):
        assert not run(streamdrift.fit(draw(0, rows), type={"shop": "category"}), draw(1, rows))


def test_a_budget_in_time_needs_a_time_column():
    with pytest.raises(SettingsError, match="needs event time"):
        streamdrift.fit({"x": np.random.default_rng(0).normal(size=500)}, false_alarm_every="30d")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "a.sdref"
    streamdrift.fit(stream(0, 7), time="ts", private="x1", window=["1h", "6h"], type={"x0": "number"}).save(path)
    return path


def test_a_saved_reference_is_the_fitted_one(saved):
    fitted = streamdrift.fit(stream(0, 7), time="ts", private="x1", window=["1h", "6h"], type={"x0": "number"})
    loaded, log = streamdrift.load(saved), stream(0, 1, start_day=7)
    log["x2"] += 1
    assert (loaded.id, loaded.settings, loaded.decision) == (fitted.id, fitted.settings, fitted.decision)
    assert run(loaded, log) == run(fitted, log) != []
    assert np.isnan(loaded.sample.columns["x1"].values).all()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-100], "damaged or cut short"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged or cut short"),
        (lambda data: data.replace(b"reference 8\n", b"reference 9\n", 1), "from a newer streamdrift"),
        (lambda data: b"x,y\n1,2\n", "not a reference"),
        (lambda data: b"", "not a reference"),
    ],
)
def test_a_bad_reference_file_is_refused_with_the_cause(saved, tmp_path, spoil, words):
    (tmp_path / "bad.sdref").write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(InputError, match=words):
        streamdrift.load(tmp_path / "bad.sdref")


def test_a_reference_over_the_limit_is_refused(saved):
    with pytest.raises(LimitError, match="reference_bytes"):
        streamdrift.load(saved, limit={"reference_bytes": 1000})


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.sdref").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ServiceError, match="No space left"):
        streamdrift.load(saved).save(tmp_path / "a.sdref")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
