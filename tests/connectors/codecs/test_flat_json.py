import json

import numpy as np
import pyarrow as pa
import pytest
from streamdrift_connectors.codecs.flat_json import FlatReader

KINDS = {"a b": pa.float64(), "class": pa.int64(), "é": pa.string(), "on": pa.bool_(), "gone": pa.null()}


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
    table = FlatReader(layout).read([json.dumps(record).encode() for record in records])
    assert table.equals(pa.Table.from_pylist(records, layout))


@pytest.mark.parametrize(
    "payload",
    [
        *(b'{"new": 1}', b'{"a b": "1"}', b'{"a b": true}', b'{"a b": NaN}', b'{"a b": 1e999}', b'{"class": 1.5}'),
        *(b'{"class": 9223372036854775808}', b'{"gone": 1}', b'{"\xc3\xa9": "\xff"}', b"{}{}", b"", b"[]"),
    ],
)
def test_any_other_message_is_left_to_the_slower_readers(payload):
    assert FlatReader(pa.schema(KINDS)).read([b"{}", payload]) is None


@pytest.mark.parametrize("layout", [{'say "hi"': pa.string()}, {"list": pa.list_(pa.float64())}, {}])
def test_a_layout_that_it_cannot_serve_is_declined(layout):
    assert FlatReader(pa.schema(layout)).read([b"{}"]) is None


@pytest.mark.parametrize("odd", [{}, {"x": None, "n": None}, {"x": -0.0, "n": -(2**63)}])
@pytest.mark.parametrize("place", [0, 700, 1299])
@pytest.mark.parametrize("more", [{}, {"shop": "s"}])
def test_one_odd_record_among_whole_ones_keeps_its_row(odd, place, more):
    records = [{"x": n / 7, **more, "n": 2**60 + n} for n in range(1300)]
    layout, records[place] = pa.Table.from_pylist(records).schema, odd
    table = FlatReader(layout).read([json.dumps(record).encode() for record in records])
    assert table.equals(pa.Table.from_pylist(records, layout))


def test_only_a_message_that_is_too_long_by_itself_is_declined():
    reader, payloads = FlatReader(pa.schema({"n": pa.int64()})), [b'{"n": 1}'] * 600
    assert reader.read(payloads, 8).num_rows == 600
    assert reader.read([*payloads, b'{"n": 10}'], 8) is None
