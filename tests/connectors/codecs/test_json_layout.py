import json

import numpy as np
import pyarrow as pa
import pytest
from streamdrift_connectors.codecs.json_layout import LayoutReader

from streamdrift.settings.values import Limits

KINDS = {"a b": pa.float64(), "class": pa.int64(), "é": pa.string(), "on": pa.bool_(), "gone": pa.null()}
EXAMPLES = {pa.float64(): 0.5, pa.int64(): 1, pa.string(): "", pa.bool_(): True, pa.null(): None}


def reader_of(layout, record_bytes=None):
    reader = LayoutReader(Limits(record_bytes=record_bytes))
    reader.learn([{key.name: EXAMPLES[key.type] for key in layout}])
    return reader


@pytest.mark.parametrize("more_floats", [0, 3])
def test_the_table_is_the_one_that_arrow_builds_from_the_same_records(more_floats):
    rng, layout = np.random.default_rng(0), pa.schema(KINDS | {f"x{n}": pa.float64() for n in range(more_floats)})
    records = []
    for n in range(1300):
        values = [rng.normal() if n % 2 else n, 2**60 + n, f"s\n{n}", n % 3 == 0, None, *rng.normal(size=more_floats)]
        pairs = [
            (name, None if rng.random() < 0.1 else value) for name, value in zip(layout.names, values, strict=True)
        ]
        records.append({name: value for name, value in pairs[:: 1 if n % 5 else -1] if rng.random() < 0.9})
    table = reader_of(layout).read([json.dumps(record).encode() for record in records])
    assert table.equals(pa.Table.from_pylist(records, layout))


@pytest.mark.parametrize(
    "payload",
    [
        *(b'{"new": 1}', b'{"a b": "1"}', b'{"a b": true}', b'{"a b": 1e999}', b'{"class": 1.5}'),
        *(b'{"class": 9223372036854775808}', b'{"gone": 1}', b'{"\xc3\xa9": "\xff"}', b"{}{}", b"", b"[]"),
    ],
)
def test_any_other_message_is_left_to_the_slower_readers(payload):
    assert reader_of(pa.schema(KINDS)).read([b"{}", payload]) is None


@pytest.mark.parametrize("record", [{'say "hi"': "a"}, {"list": [0.5]}, {"user": {"age": 31}}])
def test_a_layout_that_msgspec_cannot_serve_is_read_by_arrow(record):
    reader, payloads = LayoutReader(Limits()), [json.dumps(record).encode()]
    assert reader.read(payloads) is None
    reader.learn([record])
    assert reader.read(payloads).equals(pa.Table.from_pylist([record]).flatten())


@pytest.mark.parametrize("odd", [{}, {"x": None, "n": None}, {"x": -0.0, "n": -(2**63)}])
@pytest.mark.parametrize("place", [0, 700, 1299])
@pytest.mark.parametrize("more", [{}, {"shop": "s"}])
def test_one_odd_record_among_whole_ones_keeps_its_row(odd, place, more):
    records = [{"x": n / 7, **more, "n": 2**60 + n} for n in range(1300)]
    layout, records[place] = pa.Table.from_pylist(records).schema, odd
    table = reader_of(layout).read([json.dumps(record).encode() for record in records])
    assert table.equals(pa.Table.from_pylist(records, layout))


def test_only_a_message_that_is_too_long_by_itself_is_declined():
    reader, payloads = reader_of(pa.schema({"n": pa.int64()}), 8), [b'{"n": 1}'] * 600
    assert reader.read(payloads).num_rows == 600
    assert reader.read([*payloads, b'{"n": 10}']) is None
