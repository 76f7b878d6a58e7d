import contextlib
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from streamdrift_connectors import batches, open_source
from streamdrift_connectors.memory import MemorySource

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.spans import SECOND, to_micros
from streamdrift.service.reading import in_order, sorting
from streamdrift.service.reading.selected import Selected
from streamdrift.settings.values import FitSettings, ReadSettings
from tests.support.reading import Read
from tests.support.schemas import infer_schema
from tests.support.sources import SourceSuite

START, ROWS = 1_700_000_000, 6000
SCHEMA = infer_schema(pa.table({"t": [START], "x": [0.5]}), FitSettings(time="t"))
ORDERS = {
    "shuffled": np.random.default_rng(1).permutation(ROWS),
    "newest first": np.arange(ROWS)[::-1],
    "grouped by key": np.argsort(np.arange(ROWS) % 3, kind="stable"),
}


def log(order):
    return pa.table({"t": START + order // 2, "x": order + 0.5})


def read_in_order(source, **options):
    with contextlib.closing(source):
        source.open(None)
        return Read(list(in_order.in_order(source, SCHEMA.clock, **options)))


def ordered(table, batch_rows=500, **options):
    return read_in_order(MemorySource(table, batch_rows), **options)


class TestSelected(SourceSuite):
    @pytest.fixture
    def make_source(self):
        options = ReadSettings(since="1970-01-01"), FitSettings(time="n")
        return lambda records: lambda: Selected(MemorySource(records, 90), *options)


def test_a_log_in_order_comes_as_it_is_also_past_the_look_ahead(monkeypatch):
    monkeypatch.setattr(in_order, "LOOK_AHEAD_BYTES", 5000)
    found = ordered(table := log(np.arange(ROWS)), 90)
    assert (found.table.to_pydict(), found.offsets) == (table.to_pydict(), list(range(ROWS)))


@pytest.mark.parametrize("run_bytes", [20_000, sorting.RUN_BYTES])
@pytest.mark.parametrize("name", ORDERS)
def test_a_log_out_of_order_is_sorted_and_keeps_its_offsets(monkeypatch, name, run_bytes):
    monkeypatch.setattr(sorting, "RUN_BYTES", run_bytes)
    found = ordered(log(ORDERS[name]))
    assert found.table["t"].to_pylist() == (START + np.arange(ROWS) // 2).tolist()
    assert sorted(found.offsets) == list(range(ROWS))
    assert np.array_equal(ORDERS[name][found.offsets] + 0.5, found.table["x"])
    assert "was sorted" in found.notices


def test_disorder_within_the_lateness_and_a_few_stray_times_are_left_alone():
    times = START + np.arange(ROWS) + np.random.default_rng(2).integers(0, 30, ROWS)
    times[[100, 2000]], times[3000:3010] = (START + 10**6, 0), 4_100_000_000
    found = ordered(pa.table({"t": times}), lateness_micros=30 * SECOND)
    assert (found.offsets, found.notices) == (list(range(ROWS)), "")


def test_disorder_that_shows_late_is_refused_by_name_unless_it_can_be_previewed(monkeypatch, tmp_path):
    monkeypatch.setattr(in_order, "LOOK_AHEAD_BYTES", 1000)
    table, expected = log(ORDERS["grouped by key"]), sorted(log(np.arange(ROWS))["t"].to_pylist())
    with pytest.raises(InputError, match=r'not in order of "t".*--sort'):
        ordered(table)
    assert ordered(table, sort=True).table["t"].to_pylist() == expected
    pq.write_table(table, tmp_path / "log.parquet", row_group_size=500)
    assert read_in_order(open_source(tmp_path / "log.parquet")).table["t"].to_pylist() == expected


@pytest.mark.parametrize("wrong", [5, 700])
def test_a_clock_that_was_ahead_for_a_while_is_left_to_the_monitor_when_it_shows_late(monkeypatch, wrong):
    monkeypatch.setattr(in_order, "LOOK_AHEAD_BYTES", 1000)
    order = np.arange(ROWS)
    order[1000 : 1000 + wrong] += 10**6
    assert ordered(log(order)).offsets == list(range(ROWS))


def test_batches_that_are_each_in_order_are_sorted_if_one_goes_back():
    def read(order):
        return ordered(log(order))

    assert read(np.arange(ROWS)).notices == ""
    swapped = read(np.roll(np.arange(ROWS), 500))
    assert "was sorted" in swapped.notices
    assert swapped.table["t"].to_pylist() == (START + np.arange(ROWS) // 2).tolist()


def test_sorting_passes_on_what_was_rejected(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"t": 9}\nbroken\n{"t": "never"}\n{"t": 2}\n')
    found = read_in_order(open_source(tmp_path / "log.jsonl"), sort=True)
    assert (found.offsets, [each.offset for each in found.rejected]) == ([2, 3, 0], [1])


DAYS = [datetime(2024, 2, 1) + timedelta(days=n) for n in range(20)]
LOCAL = pa.table({"t": [f"{day:%d/%m/%Y}" for day in DAYS], "x": [0.5] * 20})


def test_a_log_may_write_its_dates_in_another_way_than_the_reference():
    assert ordered(LOCAL, 3).frame(SCHEMA).times.tolist() == list(map(to_micros, DAYS))
    with pytest.raises(InputError, match="--time-format"):
        ordered(LOCAL.slice(0, 10))
    with pytest.raises(InputError, match='lacks the time column "t"'):
        ordered(LOCAL.select(["x"]))


def selected(data, time=None, **options):
    return Read(list(batches(Selected(MemorySource(data, 3), ReadSettings(**options), FitSettings(time=time))))).offsets


def test_since_is_inclusive_and_until_is_not_even_if_the_first_dates_are_ambiguous():
    assert selected(LOCAL, "t", since="2024-02-03", until="2024-02-06") == [2, 3, 4]


def test_a_record_without_a_time_is_left_for_the_schema_to_reject():
    assert selected({"t": ["2024-01-01", None, "2024-03-01"]}, "t", since="2024-02-01") == [1, 2]


def test_where_compares_meanings():
    data = {"model": ["a", "b", "c", "a", None], "Version": [3.0, 3.0, 3.0, 1.5, 3.0]}
    assert selected(data, where=("model=a", "model=b", "version=3")) == [0, 1]
    assert selected(data, where=("version=1.50",)) == [3]
    assert selected(data, where=("model=",)) == [4]


@pytest.mark.parametrize(
    ("time", "options", "message"),
    [
        (None, {"since": "2024-01-01"}, "--time"),
        ("ts", {"since": "2024-01-01"}, 'no column "ts"'),
        ("t", {"since": "2024-02-01", "until": "2024-01-01"}, "not before"),
        (None, {"where": ("model=a",)}, '--where.*no column "model"'),
    ],
)
def test_a_selection_that_cannot_work_is_named(time, options, message):
    with pytest.raises(SettingsError, match=message):
        selected(LOCAL, time, **options)
