"""Every type of Arrow and Polars, from a file and from memory, has its plain meaning or is refused with a remedy."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from streamdrift_connectors import batches, open_source

from streamdrift.core.errors import InputError
from streamdrift.service.reading import sorting
from streamdrift.service.reading.selected import Selected
from streamdrift.settings.values import FitSettings, ReadSettings
from streamdrift.tables import concat_tables, to_table
from tests.support.reading import Read, read

WORDS, LISTS = ["a", None, "longer than twelve bytes"], [["a", "b"], None, []]
BYTES, RECORDS = [b"ab", None, b"\xff\0"], [[{"k": "a"}], None, []]
KINDS = pa.array([0, 1, 0], pa.int8())
ARROW = {
    "string view": (pa.array(WORDS, pa.string_view()), WORDS),
    "binary view": (pa.array(BYTES, pa.binary_view()), BYTES),
    "fixed binary": (pa.array(BYTES, pa.binary(2)), BYTES),
    "list view": (pa.array(LISTS, pa.list_view(pa.string_view())), LISTS),
    "large list view": (pa.array(LISTS, pa.large_list_view(pa.string())), LISTS),
    "views in structs in lists": (pa.array(RECORDS, pa.list_(pa.struct({"k": pa.string_view()}))), RECORDS),
    "views in a fixed list": (pa.array([["a"], None, ["b"]], pa.list_(pa.string_view(), 1)), [["a"], None, ["b"]]),
    "views in a map": (pa.array([[("k", "a")], None, []], pa.map_(*[pa.string_view()] * 2)), ["a", None, None]),
    "runs": (pc.run_end_encode(pa.array(["a", "a", None])), ["a", "a", None]),
    "a null among the levels": (pa.array(WORDS).dictionary_encode("encode"), WORDS),
    "levels that are numbers": (pa.array([4, None, 7]).dictionary_encode(), [4, None, 7]),
    "sparse union": (pa.UnionArray.from_sparse(KINDS, [pa.array([1, 2, 3]), pa.array([*"abc"])]), ["1", "b", "3"]),
    "dense union": (
        pa.UnionArray.from_dense(KINDS, pa.array([0, 0, 1], pa.int32()), [pa.array([1, 2]), pa.array([0.5])]),
        [1, 0.5, 2],
    ),
    "interval": (pa.array([(1, 2, 0), None, (0, 0, 10**9)], pa.month_day_nano_interval()), [32 * 86_400, None, 1]),
    "booleans of a byte": (pa.array([1, None, 0], pa.int8()).cast(pa.bool8()), [True, None, False]),
    "uuid": (pa.array([bytes(16), None, None], pa.binary(16)).cast(pa.uuid()), [str(UUID(int=0)), None, None]),
    "half floats": (pa.array([1.5, None, 2]).cast(pa.float16()), [1.5, None, 2]),
}
POLARS = {
    "String": (pl.String, WORDS),
    "Binary": (pl.Binary, BYTES),
    "Categorical": (pl.Categorical, WORDS),
    "Enum": (pl.Enum(WORDS[::-2]), WORDS),
    "List": (pl.List(pl.String), LISTS),
    "List of categories": (pl.List(pl.Categorical), LISTS),
    "List of structs": (pl.List(pl.Struct({"k": pl.String})), RECORDS),
    "Decimal": (pl.Decimal(9, 2), [Decimal("0.30"), None, Decimal("7.00")]),
    "Datetime": (pl.Datetime("us"), [datetime(9999, 12, 31), None, datetime(1, 1, 1)]),
    "Null": (pl.Null, [None] * 3),
}
SHOPS = ["007", "7", "007"]
needs_wide_integers = pytest.mark.skipif(not hasattr(pl, "Int128"), reason="this Polars has no Int128")


def check(data, path, expected, monkeypatch):
    """The values are right when read, when selected by --where, and when sorted on disk as by --sort."""
    assert to_table(data)[1].to_pylist() == expected
    assert concat_tables([to_table(data[:1]), to_table(data[1:])])[1].to_pylist() == expected
    found = read(path)
    assert found.table[1].to_pylist() == expected
    selected = Selected(open_source(path), ReadSettings(where=("shop=007",)), FitSettings())
    assert Read(list(batches(selected))).table[1].to_pylist() == expected[::2]
    monkeypatch.setattr(sorting, "RUN_BYTES", 0)
    ordered = sorting.by_time((batch, batch.table["t"].to_numpy()) for batch in found.batches)
    assert Read(list(ordered)).table[1].to_pylist() == expected[::-1]


@pytest.mark.parametrize("name", ARROW)
def test_every_layout_of_arrow_has_its_plain_meaning(tmp_path, monkeypatch, name):
    values, expected = ARROW[name]
    table = pa.table({"shop": pa.array(SHOPS, pa.string_view()), "value": values, "t": [2, 1, 0]})
    with pa.ipc.new_file(tmp_path / "log.arrow", table.schema) as writer:
        writer.write_table(table)
    check(table, tmp_path / "log.arrow", expected, monkeypatch)


@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
@pytest.mark.parametrize("name", POLARS)
def test_what_polars_writes_is_read_selected_and_sorted(tmp_path, monkeypatch, name, writer):
    kind, values = POLARS[name]
    frame = pl.DataFrame({"shop": SHOPS, "value": pl.Series(values, dtype=kind), "t": [2, 1, 0]})
    getattr(frame, writer)(tmp_path / "log")
    check(frame, tmp_path / "log", values, monkeypatch)


@needs_wide_integers
def test_integers_of_128_bits_keep_every_digit():
    columns = {"small": [1, None], "long": [2**100 + 1, -3], "list": [[4], None], "user": [{"id": 5}, None]}
    kinds = [pl.Int128, pl.Int128, pl.List(pl.Int128), pl.Struct({"id": pl.Int128})]
    frame = pl.DataFrame(columns, dict(zip(columns, kinds, strict=True)))
    expected = {"small": [1, None], "long": [str(2**100 + 1), "-3"], "list": [[4], None], "user.id": [5, None]}
    for data in (frame, frame.lazy(), frame.to_dict()):
        assert to_table(data).to_pydict() == expected


@needs_wide_integers
@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_a_file_with_integers_of_128_bits_is_refused_with_the_remedy(tmp_path, writer):
    getattr(pl.DataFrame({"id": [1]}, {"id": pl.Int128}), writer)(tmp_path / "log")
    with pytest.raises(InputError, match=r"log uses .* cast Int128"):
        read(tmp_path / "log")


def test_objects_in_polars_are_read_as_values_and_not_as_addresses():
    assert to_table(pl.Series("id", [UUID(int=1)], pl.Object)).to_pydict() == {"id": [str(UUID(int=1))]}


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="with pandas 2, Arrow itself calls this file malformed")
def test_the_bins_that_pandas_cannot_read_back_are_refused(tmp_path):
    pyarrow.feather.write_feather(pd.DataFrame({"bin": pd.cut([1, 2, 3], 2)}), tmp_path / "log.arrow")
    with pytest.raises(InputError, match=r"log\.arrow.*as text"):
        read(tmp_path / "log.arrow")


def test_int96_times_keep_their_year(tmp_path):
    times = [datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime(1, 1, 1), datetime(2024, 3, 11, 9, 0, 0, 1), None]
    table = pa.table({"until": times, "plan": [{"until": time} for time in times]})
    pq.write_table(table, tmp_path / "log.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path / "log.parquet").table.to_pydict() == {"until": times, "plan.until": times}
