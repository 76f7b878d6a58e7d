"""The work that a replay spares a source changes nothing that the schema makes of the records."""

import contextlib
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from streamdrift_connectors import batches
from streamdrift_connectors.files import columnar
from streamdrift_connectors.memory import MemorySource

import streamdrift
from streamdrift.core.ports import Batch
from streamdrift.schema import concat
from streamdrift.service.reading import sources
from streamdrift.service.reading.in_order import in_order
from streamdrift.settings.values import ReadSettings
from streamdrift.tables import to_table

ROWS = 3000


def log(*new):
    rng, rows = np.random.default_rng(0), np.arange(ROWS)
    plans = pa.array(rng.choice(["free", "pro", None, *new], ROWS).tolist())
    return pa.table(
        {
            "note": [f"note {row % 7}" for row in rows],
            "t": np.datetime_as_string((1_700_000_000 + 60 * rows).astype("datetime64[s]"), timezone="UTC"),
            "x": rng.normal(size=ROWS),
            "plan": plans,
            "user": pa.StructArray.from_arrays([plans[::-1]], ["plan"], mask=pa.array(rows % 11 == 0)),
            "empty": pa.array([*new, *[None] * (ROWS - len(new))], pa.string()),
        }
    )


@cache
def reference():
    return streamdrift.fit(log(), time="t", ignore="note", encoder="none")


def applied(read):
    schema = reference().schema
    found = [schema.apply(batch) for batch in read]
    table = schema.to_table(concat(each.frame for each in found))
    return table, {notice for each in found for notice in each.notices}, [r for each in found for r in each.rejected]


def read_back(path, whole=False, **settings):
    return list(batches(sources.records_for(reference(), [str(path)], ReadSettings(**settings), whole=whole)))


@pytest.mark.parametrize(
    ("written", "coded"),
    [
        ({}, True),
        ({"row_group_size": 1100}, True),
        ({"row_group_size": 100}, False),
        ({"use_dictionary": False}, False),
        ({"use_dictionary": False, "column_encoding": {"plan": "DELTA_BYTE_ARRAY"}}, False),
    ],
)
def test_categories_stay_the_dictionaries_that_a_file_holds(tmp_path, monkeypatch, written, coded):
    monkeypatch.setattr(columnar, "BATCH_ROWS", 700)
    table = log("trial", " pro ", "N/A")
    pq.write_table(table, path := tmp_path / "log.parquet", **written)
    read = read_back(path)
    assert {pa.types.is_dictionary(b.table[name].type) for b in read for name in ("plan", "user.plan")} == {coded}
    assert applied(read) == applied([Batch.of(to_table(table))])
    assert [notice.kind for notice in applied(read)[1]] == ["filled_column"]


def test_a_restart_within_a_group_of_dictionaries_loses_no_record(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "BATCH_ROWS", 700)
    pq.write_table(log(), path := tmp_path / "log.parquet", row_group_size=1100)
    read, position = [], None
    while not read or read[-1] is not None:
        with contextlib.closing(sources.records_for(reference(), [str(path)], ReadSettings(), whole=False)) as source:
            source.open(position)
            read.append(source.read(1.0))
            position = source.position()
    assert applied(read[:-1]) == applied([Batch.of(to_table(log()))])


def test_an_ignored_column_is_read_only_for_dead_letters_or_a_condition(tmp_path):
    pq.write_table(log(), path := tmp_path / "log.parquet")
    [spared], [whole], [chosen] = read_back(path), read_back(path, whole=True), read_back(path, where=("Note=note 3",))
    assert spared.table.column_names == whole.table.column_names
    assert (spared.table["note"].null_count, whole.table["note"].null_count) == (ROWS, 0)
    assert chosen.offsets.tolist() == list(range(3, ROWS, 7))


def test_times_are_handed_on_as_read_but_for_a_batch_with_a_dead_letter():
    table, schema = to_table(log()), reference().schema
    times = table["t"].to_pylist()
    table = table.set_column(1, "t", pa.array([*times[:1500], "soon", *times[1501:]]))

    def ordered(**options):
        with contextlib.closing(MemorySource(table, 1000)) as source:
            source.open(None)
            return list(in_order(source, schema.clock, **options))

    stamped = ordered(stamp=schema.time_is_spare)
    assert [pa.types.is_timestamp(batch.table["t"].type) for batch in stamped] == [True, False, True]
    assert applied(stamped) == applied(ordered())
    assert b'"soon"' in applied(stamped)[2][0].payload
