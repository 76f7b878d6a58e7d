import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from streamdrift_connectors.files import columnar, wide

from streamdrift.settings.values import Limits

ROWS = 12_000


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    monkeypatch.setattr(wide, "_WHOLE_BYTES", 2**21)
    monkeypatch.setattr(wide, "_BLOCK_BYTES", 2**19)
    monkeypatch.setattr(wide, "_PROBED_COLUMNS", 4)
    monkeypatch.setattr(columnar, "BATCH_ROWS", 500)


def written(path, **more):
    numbers = {f"x{place}": each for place, each in enumerate(np.random.default_rng(0).random((40, ROWS)))}
    table = pa.table({"a": [{"b": row} for row in range(ROWS)], "tags": [["t"], None] * (ROWS // 2), **numbers, **more})
    pq.write_table(table, path, row_group_size=7000)
    return pq.read_table(path)


def tables(path, skip=0, *, frugal):
    with path.open("rb") as file:
        yield from columnar.parquet_tables(file, skip, Limits(), None, frugal=frugal)


def test_blocks_of_columns_give_the_same_rows_in_less_memory(tmp_path):
    table, before = written(path := tmp_path / "wide.parquet"), pa.total_allocated_bytes()
    whole, frugal = (max(pa.total_allocated_bytes() - before for _ in tables(path, frugal=f)) for f in (False, True))
    assert frugal < whole / 4
    for skip in (0, 1234, 8000):
        assert pa.concat_tables(tables(path, skip, frugal=True)) == table.slice(skip)


def test_a_name_that_also_picks_a_member_of_a_struct_is_read_rightly(tmp_path):
    table = written(path := tmp_path / "wide.parquet", **{"a.b": np.ones(ROWS)})
    assert pa.concat_tables(tables(path, frugal=True)) == table
