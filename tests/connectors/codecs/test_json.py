import json
import math
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from streamdrift_connectors.codecs.json import JsonDecoder
from streamdrift_connectors.files import json_syntax, text

from streamdrift.core.errors import LimitError
from streamdrift.schema.spelling import canonical
from streamdrift.settings.values import Limits
from tests.support.reading import read

OBJECTS = [
    {"user": {"age": 31, "city": "Köln"}, "amount": 1.5, "note": 'a "}" and a \\'},
    {"user": {"age": 45}, "amount": 2},
    {"user": None, "amount": None, "note": "[,]"},
]
EXPECTED = [
    {"user.age": 31, "user.city": "Köln", "amount": 1.5, "note": 'a "}" and a \\'},
    {"user.age": 45, "user.city": None, "amount": 2, "note": None},
    {"user.age": None, "user.city": None, "amount": None, "note": "[,]"},
]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in OBJECTS)
COLUMNS = {name: [row[name] for row in EXPECTED] for name in EXPECTED[0]}
TWINS = {
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "lines.log": LINES,
    "blank-lines.jsonl": "\n" + LINES.replace("\n", "\r\n \r\n"),
    "comment.jsonl": "// exported by hand\n" + LINES,
    "unended.jsonl": LINES.rstrip(),
    "nan.jsonl": LINES.replace('"amount": null', '"amount": NaN'),
    "quoted-number.jsonl": LINES.replace("1.5", '"1.5"'),
    "mark.jsonl": LINES.encode("utf-8-sig"),
    "utf16.jsonl": LINES.encode("utf-16"),
    "cp1252.jsonl": LINES.encode("cp1252"),
    "array.json": json.dumps(OBJECTS),
    "array.jsonl": json.dumps(OBJECTS),
    "indented.json": json.dumps(OBJECTS, indent=2),
    "end-to-end.json": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "wrapped.json": json.dumps({"count": 3, "data": OBJECTS}, indent=1),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "split.json": json.dumps({"columns": list(COLUMNS), "data": [list(row.values()) for row in EXPECTED]}),
}


@pytest.fixture(params=["as installed", "without the kernel"])
def either_way(request, monkeypatch):
    if request.param == "without the kernel":
        monkeypatch.setattr("streamdrift_connectors.codecs.json.compiled", lambda: None)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("block", [16, text.BLOCK_BYTES])
@pytest.mark.parametrize("name", TWINS)
def test_an_ordinary_file_reads_as_its_clean_twin(tmp_path, monkeypatch, name, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    (tmp_path / name).write_bytes(TWINS[name].encode() if isinstance(TWINS[name], str) else TWINS[name])
    found = read(tmp_path / name)
    assert found.records() == EXPECTED
    assert not found.rejected


@pytest.mark.parametrize("content", [LINES[:-9], json.dumps(OBJECTS)[:-9]])
def test_a_last_record_cut_short_is_the_only_one_lost(tmp_path, content):
    (tmp_path / "log.json").write_bytes(content.encode())
    found = read(tmp_path / "log.json")
    assert found.offsets == [0, 1]
    assert [(each.offset, each.reason) for each in found.rejected] == [(2, "malformed")]


def test_a_broken_first_line_does_not_hide_the_format(tmp_path):
    (tmp_path / "log").write_text('ount": 1}\n' + LINES)
    assert read(tmp_path / "log").offsets == [1, 2, 3]


GOOD = [b'{"n": %d}' % n for n in range(40)]


@pytest.mark.parametrize(
    "bad",
    [[b""], [b"[1]"], [b"\xff\xfe"], [b'{"n": 1}{"n": 2}'], [b'{"n": 1}\n{"n": 2}'], [b'{"n":', b"1}"], [b"null"]],
)
@pytest.mark.usefixtures("either_way")
def test_a_bad_message_never_shifts_the_others(bad):
    decoded = JsonDecoder().decode([*GOOD, *bad, b'{"n": 99}'])
    assert decoded.table["n"].to_pylist() == [*range(40), 99]
    assert decoded.kept.tolist() == [*range(40), 40 + len(bad)]
    assert [failure.payload for failure in decoded.failures] == bad


@pytest.mark.usefixtures("either_way")
def test_two_faults_that_cancel_in_the_count_are_both_found():
    decoded = JsonDecoder().decode([*GOOD, b'{"n": 1}\n{"n":', b"2}"])
    assert [failure.place for failure in decoded.failures] == [40, 41]


@pytest.mark.usefixtures("either_way")
def test_long_integers_and_times_keep_their_spelling():
    decoder = JsonDecoder()
    decoder.decode([b'{"n": 0.5, "at": "x"}'] * 20)
    decoded = decoder.decode([b'{"n": 9007199254740993, "at": "2024-03-11T09:00:00+02:00"}'] * 20)
    assert decoded.table.to_pylist()[0] == {"n": 9007199254740993, "at": "2024-03-11T09:00:00+02:00"}
    assert decoder.decode([b'{"n": 123456789012345678901234567890}']).table["n"][0].as_py().endswith("67890")
    assert decoder.decode([b'{"n": -Infinity}']).table["n"][0].as_py() == -math.inf


@pytest.mark.parametrize(
    ("limits", "payload", "option"),
    [
        (Limits(record_bytes=50), b'{"n": "%s"}' % (b"x" * 50), "record_bytes"),
        (Limits(nesting=3), b'{"a": {"b": {"c": {"d": 1}}}}', "nesting"),
        (Limits(), b'{"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nesting"),
        (Limits(columns=3), b'{"a": 1, "b": 2, "c": 3, "d": 4}', "columns"),
    ],
    ids=["size", "nesting", "recursion", "columns"],
)
@pytest.mark.usefixtures("either_way")
def test_a_record_past_a_limit_is_rejected_alone(limits, payload, option):
    decoded = JsonDecoder(limits).decode([*GOOD, payload])
    assert decoded.table["n"].to_pylist() == list(range(40))
    assert [(failure.place, failure.reason) for failure in decoded.failures] == [(40, "too_large")]
    assert f"--limit {option}" in decoded.failures[0].detail


def test_an_array_element_past_the_limit_stops_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    (tmp_path / "log.json").write_text(json.dumps([{"a": "x" * 10_000}]))
    with pytest.raises(LimitError, match=r"log\.json.*record_bytes"):
        read(tmp_path / "log.json", limits=Limits(record_bytes=100))


SCALARS = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text('a1"\\\né ', max_size=4)
VALUES = SCALARS | st.dictionaries(st.sampled_from("xy"), SCALARS, max_size=2)
MESSAGES = st.dictionaries(st.sampled_from("abc"), VALUES).map(lambda row: json.dumps(row).encode())


def meaning(decoded):
    columns = {name: canonical(decoded.table[name]).to_pylist() for name in decoded.table.column_names}

    def value(spelling):
        # Arrow and Python write the exponent of one float in different ways.
        return float(spelling) if re.fullmatch(r"-?\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)", spelling) else spelling

    rows = range(len(decoded.kept))
    return [{name: value(found[row]) for name, found in columns.items() if found[row] is not None} for row in rows]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.lists(MESSAGES | st.binary(max_size=4), min_size=1, max_size=3), min_size=1, max_size=3))
@example([[json.dumps({"a": "é1"}, ensure_ascii=False).encode(), b'{"a": "e1"}']])
def test_a_message_means_the_same_alone_as_in_any_batch(rounds):
    decoder = JsonDecoder()
    for messages in rounds:
        alone = [JsonDecoder().decode([message]) for message in messages]
        together = decoder.decode(messages * 20)
        assert meaning(together) == [row for each in alone for row in meaning(each)] * 20
        assert together.kept.tolist() == [place for place, each in enumerate(alone * 20) if len(each.kept)]
        assert together.records == 20 * len(messages)


@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
@pytest.mark.usefixtures("either_way")
def test_records_with_a_few_of_many_keys_come_in_tables_of_bounded_size(tmp_path, monkeypatch, name):
    monkeypatch.setattr(json_syntax, "MAX_CELLS", 100_000)
    rows = [{"n": n, f"word{n % 300}": 1} for n in range(1500)]
    (tmp_path / name).write_text("\n".join(map(json.dumps, rows)) if name == "log.jsonl" else json.dumps(rows))
    found = read(tmp_path / name)
    assert found.table["n"].to_pylist() == list(range(1500))
    assert max(batch.table.num_rows * batch.table.num_columns for batch in found.batches) <= 100_000


@pytest.mark.parametrize("more", [{}, {"user": {"age": 31}}])
@pytest.mark.parametrize("odd", [b'{"n": 7, "x": NaN}', b'{"n": 7, "x": "high"}', b'{"n": 7, "x": 0.5}'])
def test_a_few_bad_messages_among_many_are_set_aside_as_each_would_be_alone(more, odd):
    bad = [b'{"n": ', b"", b"[1]", b"null", b'{"n": 1}\n{"n": 2}', b'{"n":\n', b"1}", b"\xff", b"[" * 5000, b" " * 9000]
    limits = Limits(record_bytes=8000)
    decoder = JsonDecoder(limits)
    for first_bad in (None, 0, 500, None, 990):
        payloads = [json.dumps({"n": n, "x": n / 7, **more}).encode() for n in range(1000)]
        payloads[707] = odd
        if first_bad is not None:
            payloads[first_bad : first_bad + len(bad)] = bad
        alone, decoded = [JsonDecoder(limits).decode([payload]) for payload in payloads], decoder.decode(payloads)
        failures = [failure._replace(place=place) for place, each in enumerate(alone) for failure in each.failures]
        assert list(decoded.failures) == failures
        assert len(failures) == (0 if first_bad is None else len(bad))
        assert decoded.kept.tolist() == [place for place, each in enumerate(alone) if len(each.kept)]
        assert decoded.table["n"].to_pylist() == [7 if place == 707 else place for place in decoded.kept]
