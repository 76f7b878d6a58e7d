import json
import math
import random
import struct
from decimal import Decimal, localcontext

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from streamdrift_connectors.codecs import json as codec
from streamdrift_connectors.codecs.base import TooManyCells

from streamdrift.kernels.objects import FLOAT, INTEGER, Tree
from streamdrift.settings.values import Limits
from tests.kernels import fuzz

KEYS = st.sampled_from(["a", "b", "a.b"]) | st.text(max_size=3)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=20)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, max_examples=50)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), max_size=6), st.sampled_from([None, 1]), st.booleans())
def test_any_records_give_the_table_that_python_makes_of_them(library, records, indent, escaped):
    texts = (json.dumps(record, indent=indent, ensure_ascii=escaped) for record in records)
    fuzz.check(library, [text.encode(errors="surrogatepass") for text in texts])


def test_odd_and_damaged_batches_give_what_python_gives(library):
    first = 1000 * len(library.copy)
    fuzz.run(library, range(first, first + 40))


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
    edges = ["0", "-0.0", "0e0", "0.0000000000000000", "5e-324", "2e-324", "1.7976931348623157e308", "1e22", "1e-22"]
    short = [f"{rng.uniform(-1, 1) * 10**size:.{places}f}" for size in range(9) for places in range(1, 9)]
    texts = [*edges, *short, *(text for _ in range(20_000) for text in hard_numbers(rng))]
    with Tree(library, None, None, None, 2**24) as tree:
        assert list(tree.add_messages([f'{{"x":{text}}}'.encode() for text in texts])) == []
        found = zip(texts, tree.values(tree.nodes()[1], INTEGER | FLOAT).to_pylist(), strict=True)
    assert [text for text, value in found if struct.pack("d", value) != struct.pack("d", float(text))] == []


def test_what_services_write_is_not_left_to_python(library):
    messages = [
        b'{"user":{"age":31,"city":"K\xc3\xb6ln"},"x":1.5,"tags":["a"],"lines":[{"n":1}]}',
        b' { "x" : 2 ,\r\n\t"user" : { "city" : "\\ud83d\\ude00\\n" } }\n',
        b'{"user":null,"tags":[],"new":{"k\\u00e9y":[[1,2.5],null]}}',
        b'{"x":NaN,"user":{"age":"old"},"id":123456789012345678901234567890,"tags":[1,"a"]}',
        b'{"x":-Infinity,"user":7,"note":"cut \\ud83d"}',
        b"{}",
    ]
    assert fuzz.declined(library, messages) == []
    fuzz.check(library, messages)


def test_anything_else_is_declined_and_leaves_no_trace(library):
    odd = [
        *(b'{"x":%s}' % value for value in b"01 -01 1. .5 +1 - 1e 1e+ 0x1 1_0 -NaN nan 1e99999 nul tru falsy".split()),
        *(b'{"x":%s}' % value for value in (b"[1,]", b"[1 2]", b"[", b"1/", b"0." + b"1" * 65, b"[" * 64 + b"]" * 64)),
        *(b'{"s":"%s"}' % text for text in rb"\ \x \u12 \u12g4 \ud800\u12".split()),
        *(b'{"s":"%s"}' % text for text in (b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xc0\x80", b"\t", b"\0", b"\\\0")),
        *(b'{"x":1,"x":2}', b'{"x":1,"\\u0078":2}', b'{"\\ud800":1}', b'{"s":"\xc3\xa9","x":NaN}', b'{"x":1,}'),
        *(b'{"x" 1}', b'{"x":1', b'{"x', b"{", b"", b"{}{}", b"{}\n{}", b"{}\0", b"[]", b"{,}"),
        b'{"s":"gone","l":[["gone"],["too"]],"new":{"inner":[1]},',
    ]
    sound = b'{"x":1,"s":"kept","l":[["kept"]]}'
    with Tree(library, None, None, None, 2**24) as tree:
        assert list(tree.add_messages([each for message in odd for each in (sound, message)] + [sound])) == odd
        table = codec.table_of(tree, tree.nodes()[0], Limits(), json.loads)
    assert table.equals(pa.Table.from_pylist([json.loads(sound)] * (len(odd) + 1)))


def test_only_the_declined_messages_of_a_batch_are_parsed_by_python(library, monkeypatch):
    monkeypatch.setattr(codec, "compiled", lambda: library)
    parsed, parse = [], codec._parsed
    monkeypatch.setattr(codec, "_parsed", lambda text, encoding: (parsed.append(text), parse(text, encoding))[1])
    sound, odd = [b'{"n":%d}' % n for n in range(500)], [b'{"n":', b'{"n":1,"n":-2}', b'{"n":-3},']
    decoder, messages = codec.JsonDecoder(), [*sound, *odd, *sound]
    for decoded in (decoder.decode(messages), decoder.decode_lines(b"\n".join(messages))):
        assert decoded.table["n"].to_pylist() == [*range(500), -2, -3, *range(500)]
        assert [failure.place for failure in decoded.failures] == [500]
    assert parsed == odd * 2


@pytest.mark.parametrize(
    ("limits", "within", "beyond"),
    [
        ((7, None, None, 999), b'{"x":1}', b'{"x":10}'),
        ((None, 2, None, 999), b'{"x":[1]}', b'{"x":[{}]}'),
        ((None, None, 2, 999), b'{"x":1,"y":1}', b'{"z":1}'),
        ((None, None, None, 999), b'{"x":[0]}', b'{"x":[%s0]}' % (b"0," * 999)),
    ],
)
def test_a_record_may_reach_a_limit_and_not_pass_it(library, limits, within, beyond):
    with Tree(library, *limits) as tree:
        assert list(tree.add_messages([within, beyond, within])) == [beyond]
        assert list(tree.add_lines(b"\n".join([within, beyond, within]), codec.RECORD_LINE)) == [beyond]
        assert len(tree) == 4


@pytest.mark.parametrize(
    "block",
    [
        b'{"a":1}\n{"a":1}\nx\n' * 400,
        b'{"a":[{%s}]}\n' % b",".join(b'"k%d":1' % key for key in range(50)) + b'{"a":[{},{},{}]}\n' * 300,
    ],
    ids=["rejections", "keys in lists"],
)
def test_what_is_far_larger_than_its_text_is_read_in_smaller_batches(library, monkeypatch, block):
    monkeypatch.setattr(codec, "compiled", lambda: library)
    with pytest.raises(TooManyCells):
        codec.JsonDecoder(max_cells=30_000).decode_lines(block)


def test_a_closed_tree_refuses_to_be_read(library):
    with Tree(library, None, None, None, 999) as tree:
        assert tree.add_line(b'{"s":"text"}')
        node = tree.nodes()[1]
    with pytest.raises(ValueError, match="with"):
        tree.values(node, node.kinds)
