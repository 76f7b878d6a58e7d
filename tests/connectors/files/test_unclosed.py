"""What a writer leaves open costs one record, however the file grows and whenever the reader restarts."""

import csv
import io
import json
import random
from contextlib import closing

import pytest
from streamdrift_connectors import open_source
from streamdrift_connectors.files import csv_open_quotes, text
from streamdrift_connectors.files.listing import Part
from streamdrift_connectors.files.logfile import LogFile

from streamdrift.settings.values import Limits, ReadSettings
from tests.support.reading import read


def followed(path, content, cuts=(), settings=ReadSettings()):
    """The rows and the rejected payloads of a file that never ends. The reader restarts at every other cut."""
    found, file, written = [], None, 0
    path.write_bytes(b"")
    for turn, cut in enumerate([*sorted(cuts), len(content)]):
        with path.open("ab") as out:
            written += out.write(content[written:cut])
        if file is None or turn % 2:
            mark = file and (file.close() or json.loads(json.dumps(file.mark())))
            file = LogFile(Part(str(path), None, ()), settings, mark)
        found += iter(lambda file=file: file.read(False), None)
    file.close()
    rows = [
        {name: value for name, value in row.items() if value is not None}
        for each in found
        for row in each.table.to_pylist()
    ]
    return rows, [failure.payload for each in found for failure in each.failures]


def every_way(path, content):
    """The one result of reading the content whole, and as it grows in large and small steps."""
    content, rng = content.encode(), random.Random(0)
    expected = followed(path, content)
    for count in (3, 25):
        assert followed(path, content, rng.sample(range(len(content)), count)) == expected
    whole = read(path)
    assert (len(whole.rows), [each.payload for each in whole.rejected]) == (len(expected[0]), expected[1])
    return expected


def rows(start, stop):
    return "".join(f"2024-03-11T09:00:00Z,{n},shop\n" for n in range(start, stop))


HEADER = "ts,n,shop\n"
STRAY = '2024-03-11T09:00:00Z,-1,"sh'


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("broken", "before", "after"),
    [
        (STRAY, 5, 10),
        (STRAY, 0, 10),
        ('2024-03-11T09:00:00Z,"-1,shop', 5, 10),
        ('"2024-03-11T09:00:00Z,-1,shop', 5, 100),
        ('500,"Internal error', 5, 100),
    ],
    ids=["last cell", "first row", "middle cell", "first cell", "no row at all"],
)
def test_an_open_quote_costs_its_own_line(tmp_path, broken, before, after, end):
    content = f"{HEADER}{rows(0, before)}{broken}\n{rows(before, before + after)}".replace("\n", end)
    found, rejected = every_way(tmp_path / "log.csv", content)
    assert ([int(row["n"]) for row in found], rejected) == (list(range(before + after)), [broken.encode()])


@pytest.mark.parametrize(
    ("broken", "between"), [(STRAY, 30), ('2024-03-11T09:00:00Z,"-1,shop', 2)], ids=["many rows", "too few cells"]
)
def test_a_second_stray_quote_does_not_make_one_cell_of_the_rows_between(tmp_path, broken, between):
    closing_row = rows(between, between + 1).replace("shop", 'disk 5"')
    found, rejected = every_way(tmp_path / "log.csv", f"{HEADER}{rows(0, 2)}{broken}\n{rows(0, between)}{closing_row}")
    assert ([int(row["n"]) for row in found], rejected) == ([0, 1, *range(between + 1)], [broken.encode()])


def test_a_few_rows_between_two_quotes_are_one_cell_with_a_notice(tmp_path):
    found, rejected = every_way(tmp_path / "log.csv", f'{HEADER}{rows(0, 2)}{STRAY}\n{rows(2, 4).strip()}"\n')
    assert (found[-1]["shop"], rejected) == (f"sh\n{rows(2, 4).strip()}", [])
    assert "look like rows" in read(tmp_path / "log.csv").notices


def test_an_open_quote_in_the_only_column_is_given_up_too(tmp_path):
    content = 'word\na\n"b\n' + "c\n" * csv_open_quotes.MOST_LINES
    found, rejected = followed(tmp_path / "log.csv", content.encode())
    assert (len(found), rejected) == (1 + csv_open_quotes.MOST_LINES, [b'"b'])


@pytest.mark.parametrize(
    "cell",
    ["Dear Ann, Bo, and Cy\n" * 60, "1,2,3\n" * 60, "1,2\n" * 300, 'say "x"\n\n' * 50, "x = 1\n" * 10_050],
    ids=["prose", "a table as wide", "a long table", "quotes", "a long program"],
)
def test_a_cell_of_many_lines_stays_whole(tmp_path, cell):
    out = io.StringIO()
    csv.writer(out).writerow(["2024-03-11T09:00:00Z", 2, cell])
    found, rejected = every_way(tmp_path / "log.csv", HEADER + rows(0, 2) + out.getvalue() + rows(3, 5))
    assert ([row["shop"] for row in found], rejected) == (["shop", "shop", cell, "shop", "shop"], [])
    assert read(tmp_path / "log.csv").notices == ""


@pytest.mark.parametrize(
    ("before", "cell"),
    [
        ([7], json.dumps([n / 8 for n in range(768)], indent=1)),
        (["a"], json.dumps({f"k{n}": n for n in range(150)}, indent=1)),
        ([7], "52.5,13.4\n" * 30),
        ([7], "roses are red, violets blue\n" * 120),
        ([7, 0.5], "see:\n" + "1,2.5,ok\n" * 15),
        (["2024-03-11"], "2024-03-11 09:00:00,123 ERROR\n" * 20),
    ],
    ids=["a vector", "an object", "points", "verse", "a pasted table", "a log"],
)
def test_a_cell_stays_whole_though_its_lines_are_as_wide_as_a_narrow_table(tmp_path, before, cell):
    out = io.StringIO()
    csv.writer(out).writerows([[*"ab"[: len(before)], "cell"], *[[*before, cell]] * 3])
    found, rejected = every_way(tmp_path / "log.csv", out.getvalue())
    assert ([row["cell"] for row in found], rejected) == ([cell] * 3, [])


def record(n):
    return {"n": n, "shop": "a {b}, c", "items": [{"n": -1}, {"n": -2}], "user": {"n": 5}}


LAYOUTS = {
    "array": ("[", ", ", None),
    "array by lines": ("[\n  ", ",\n  ", None),
    "indented array": ("[\n", ",\n", 2),
    "end to end": ("", "\n", 2),
}
FAULTS = {
    "open string": lambda whole: whole[: whole.index("b}")],
    "lost quote": lambda whole: whole.replace('c"', "c"),
    "open object": lambda whole: whole[:-1],
    "no value": lambda whole: whole[: whole.index('"a {')],
    "open key": lambda whole: whole[: whole.index('n"') + 1],
    "a brace too many": lambda whole: "}",
    "a word": lambda whole: "restarted",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_json_value_spoils_no_other(tmp_path, layout, fault):
    opening, comma, indent = LAYOUTS[layout]
    values = [json.dumps(record(n), indent=indent) for n in range(8)]
    values.insert(3, FAULTS[fault](values[0]))
    found, rejected = every_way(tmp_path / "log.json", opening + comma.join(values))
    assert [row["n"] for row in found] == list(range(8))
    assert rejected


@pytest.mark.parametrize(("comma", "after"), [("\n", 2), (",\n", 100)])
def test_a_json_list_that_is_cut_short_does_not_take_the_next_records_for_items(tmp_path, comma, after):
    values = [json.dumps({"n": n, "v": [1, 2]}, indent=1) for n in range(2 + after)]
    values.insert(2, '{\n "n": -1,\n "v": [\n  1')
    found, rejected = every_way(tmp_path / "log.json", "[\n" + comma.join(values))
    assert ([row["n"] for row in found], len(rejected)) == (list(range(2 + after)), 1)


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_objects_inside_a_sound_record_are_never_taken_for_records(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    found, rejected = every_way(tmp_path / "log.json", json.dumps(list(map(record, range(4))), indent=indent))
    assert ([row["n"] for row in found], rejected) == ([0, 1, 2, 3], [])


def test_a_long_list_of_objects_without_indentation_stays_in_its_record(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    path = tmp_path / "log.json"
    path.write_text(json.dumps([{"n": n, "items": [{"n": -1}] * 400} for n in range(3)], indent=0))
    found = read(path)
    assert (found.table["n"].to_pylist(), list(found.rejected)) == ([0, 1, 2], [])


def test_arrays_may_follow_each_other(tmp_path):
    found, rejected = every_way(tmp_path / "log.json", '[{"n": 0}, {"n": 1}]\n[{"n": 2}, {"n": 3}]\n[{"n": 4}]\n')
    assert ([row["n"] for row in found], rejected) == ([0, 1, 2, 3, 4], [])


def test_objects_on_one_line_are_records_even_if_it_never_ends(tmp_path):
    content = '{"n": 0}\n{"n": 1},\n{"n": 2}{"n": 3} oops\n{"n": "\n' + "".join(f'{{"n": {n}}}' for n in range(4, 30))
    found, rejected = every_way(tmp_path / "log.jsonl", content)
    assert ([row["n"] for row in found], rejected) == (list(range(30)), [b"oops", b'{"n": "'])


def test_a_line_without_an_end_is_told_once_it_passes_the_limit(tmp_path):
    (tmp_path / "log.csv").write_text(HEADER + rows(0, 2) + "x" * 500)
    settings = ReadSettings(limits=Limits(record_bytes=100))
    with closing(open_source(tmp_path / "log.csv", settings, follow=True)) as source:
        source.open(None)
        notices = [notice.message for _ in range(4) for notice in source.read(0).notices]
    assert ["no end after 100 bytes" in notice for notice in notices] == [True]
