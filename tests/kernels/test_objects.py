import json
import math
import random
import struct
import tracemalloc
from decimal import Decimal, localcontext

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from streamdrift_connectors.codecs.json import JsonDecoder

from streamdrift.kernels.objects import ObjectScanner

KINDS = {
    "x": pa.float64(),
    "x1": pa.float64(),
    "": pa.int64(),
    "a rather long key": pa.int64(),
    "sévère": pa.string(),
    "note": pa.string(),
    "exactly7": pa.bool_(),
    "gone": pa.null(),
}
LAYOUT = pa.schema(KINDS)
VALUES = {
    pa.float64(): st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53), 2**53),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.string(): st.text(max_size=20),
    pa.bool_(): st.booleans(),
    pa.null(): st.none(),
}
RECORDS = st.fixed_dictionaries({}, optional={name: VALUES[kind] | st.none() for name, kind in KINDS.items()})


def written(record, gap="", escaped=False):
    pairs = (
        f'{gap}"{name}"{gap}:{gap}{json.dumps(value, ensure_ascii=escaped)}{gap}' for name, value in record.items()
    )
    return f"{{{','.join(pairs) or gap}}}".encode()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(
    st.lists(RECORDS, min_size=1, max_size=30),
    st.sampled_from(["", " ", "\t "]),
    st.booleans(),
    st.sampled_from([b"", b"\r"]),
)
def test_the_table_is_the_one_that_arrow_builds_from_the_same_records(library, records, gap, escaped, ending):
    lines = [written(record, gap, escaped) + ending for record in records]
    table = ObjectScanner(library, LAYOUT).read(lines, len(lines))
    table.validate(full=True)
    assert table.equals(pa.Table.from_pylist(records, LAYOUT))


def hard_numbers(rng):
    """Of every length and size, and on both sides of the point halfway between two doubles."""
    digits = str(rng.randrange(10 ** rng.randint(1, 25)))
    yield f"{digits}e{rng.randint(-350, 280)}"
    yield f"-0.{'0' * rng.randint(0, 12)}{digits}"
    yield f"{digits}.{rng.randrange(10 ** rng.randint(1, 12))}E{rng.randint(-30, 30):+}"
    low = math.ldexp(1 + rng.random(), rng.choice([rng.randint(-40, 63), rng.randint(49, 63)]))
    with localcontext(prec=200):
        half = (Decimal(low) + Decimal(math.nextafter(low, math.inf))) / 2
    for places in (15, 16, 17, 18, 19, 60):
        yield f"{half:.{places}e}"
    yield repr(low)


def test_every_number_gets_the_bits_that_python_gives_it(library):
    rng = random.Random(0)
    edges = ["0", "-0.0", "0e0", "0.0000000000000000", "5e-324", "2e-324", "1.7976931348623157e308", "9" * 19, "9" * 20]
    texts = [*edges, *(text for _ in range(20_000) for text in hard_numbers(rng))]
    scanner, lines = ObjectScanner(library, pa.schema({"x": pa.float64()})), [f'{{"x":{t}}}'.encode() for t in texts]
    parts = (lines[start : start + 60] for start in range(0, len(lines), 60))
    found = zip(
        texts, (value for part in parts for value in scanner.read(part, len(part))["x"].to_pylist()), strict=True
    )
    assert [text for text, value in found if struct.pack("d", value) != struct.pack("d", float(text))] == []


@pytest.mark.parametrize(
    "line",
    [
        *(b'{"x":%s}' % value for value in b"-0 01 -01 1. .5 +1 - 1e 1e+ 0x1 1_0 NaN 1e999 1e99999 nul true".split()),
        *(b'{"":%s}' % value for value in b'1.0 1e2 9223372036854775808 -9223372036854775809 "1" 1/'.split()),
        *(b'{"note":"%s"}' % text for text in rb"\ \x \u12 \u12g4 \ud800 \udc00\udc00 \ud800\u0041".split()),
        *(b'{"note":"%s"}' % text for text in (b"\xff", b"\xc3", b"\xed\xa0\x80", b"\t", b"\0", b"\\\0")),
        *(b'{"":18446744073709551617}', b'{"x":0.%s}' % (b"1" * 65), b'{"note":"\xc3","s\xc3\xa9v\xc3\xa8re":"\xa9"}'),
        *(b'{"x":1,"x":2}', b'{"x2":1}', b'{"a rather long kez":1}', b'{"\\u0078":1}', b'{"x":[1]}', b'{"gone":0}'),
        *(b'{"exactly7":1}', b'{"exactly7":tru}', b'{"x":1,}', b'{"x" 1}', b'{"x":1', b'{"x', b"{", b"", b"{}{}"),
        *(b"{}\n{}", b"{}\n", b'{"x":\n1}', b"[]"),
    ],
)
def test_anything_else_is_left_to_a_full_parser(library, line):
    scanner = ObjectScanner(library, LAYOUT)
    assert scanner.read([b"{}", b"{}"], 2).num_rows == 2
    assert scanner.read([b"{}", line], 2) is None
    assert scanner.read([line, b"{}"], 2) is None


def test_a_message_of_two_lines_cannot_stand_in_for_an_empty_one(library):
    assert ObjectScanner(library, LAYOUT).read([b"{}\n{}", b""], 2) is None


def test_a_line_may_be_as_long_as_the_limit_and_no_longer(library):
    scanner = ObjectScanner(library, LAYOUT)
    assert scanner.read([b'{"x":1}'] * 9, 9, 7).num_rows == 9
    assert scanner.read([b'{"x":1}', b'{"x":10}'], 2, 7) is None


@pytest.mark.parametrize("slow", [b'{"x":1.2345678901234567e-15}', b'{"note":"%s"}' % (b"a" * 2000)])
def test_what_a_full_parser_reads_faster_is_left_to_it_unless_it_is_rare(library, slow):
    scanner = ObjectScanner(library, LAYOUT)
    assert scanner.read([slow] * 1000, 1000) is None
    assert scanner.read([slow, *[b'{"x":0.00012345678901234567,"x1":1.5e+08}'] * 99] * 100, 10_000)


def test_a_table_holds_no_more_memory_than_it_reports(library):
    scanner = ObjectScanner(library, pa.schema({"x": pa.float64()} | {f"on{n}": pa.bool_() for n in range(50)}))
    tracemalloc.start()
    try:
        table = scanner.read([b'{"x":1}'] * 5000, 5000)
        assert tracemalloc.get_traced_memory()[0] < 2 * table.nbytes
    finally:
        tracemalloc.stop()


def test_of_damaged_lines_it_takes_only_those_that_python_reads_alike(library):
    rng, scanner, taken = random.Random(0), ObjectScanner(library, LAYOUT), 0
    whole = written(dict(zip(KINDS, [-1.25e-7, 30, 0, -41, 'é😀"\n', "ab", True, None], strict=True)), escaped=True)
    for _ in range(20_000):
        line = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(line) + 1)
            line[place : place + rng.randint(0, 3)] = rng.choices(whole + b"\0\r\xff {}+E", k=rng.randint(0, 2))
        if table := scanner.read([bytes(line)], 1):
            taken += 1
            record = json.loads(line.decode())
            record |= {name: float(record[name]) for name in ("x", "x1") if record.get(name) is not None}
            assert table.to_pylist() == [dict.fromkeys(KINDS) | record], line
    assert taken > 500


@pytest.mark.parametrize("layout", [{'say "hi"': pa.string()}, {"a\nb": pa.int64()}, {"v": pa.list_(pa.int64())}, {}])
def test_a_layout_that_it_cannot_serve_is_refused(library, layout):
    assert not ObjectScanner.serves(pa.schema(layout))
    with pytest.raises(ValueError, match="layout"):
        ObjectScanner(library, pa.schema(layout))


@pytest.mark.parametrize("odd", [b"{}", b'{"n": 1', b'{"n": 0.5}', b'{"x": 9007199254740993}', b'{"new": 1}', b" {}"])
def test_messages_and_lines_are_decoded_as_they_are_without_the_kernel(both, odd):
    plain = [json.dumps({"x": n / 7, "n": n, "shop": f"é{n % 5}", "on": n % 3 == 0}).encode() for n in range(400)]

    def decoded():
        messages, lines = JsonDecoder(), JsonDecoder()
        for batch in (plain, [*plain, odd, *plain], plain):
            block = b"\n".join(batch)
            for each in (messages.decode(batch), lines.decode_lines(block), lines.decode_lines(block + b"\n")):
                yield each.table, each.kept.tolist(), each.failures

    expected, found = both("read_objects", lambda: list(decoded()))
    assert found == expected
