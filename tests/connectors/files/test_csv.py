import csv
import io

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from streamdrift_connectors.files import text

from streamdrift.core.errors import InputError, LimitError, SettingsError
from streamdrift.settings.values import Limits
from tests.support.reading import read

HEADER = ["shop", "amount", "note", "items"]
ROWS = [
    ["Köln", "1234.5", "two\nlines", "3"],
    ["Zürich", "0.25", 'a "quoted"; word, too', "15"],
    ["Köln", "-7.75", "", "1"],
    ["Besançon", "19.9", "plain", "200"],
]
EXPECTED = [
    {"shop": "Köln", "amount": 1234.5, "note": "two\nlines", "items": 3},
    {"shop": "Zürich", "amount": 0.25, "note": 'a "quoted"; word, too', "items": 15},
    {"shop": "Köln", "amount": -7.75, "note": None, "items": 1},
    {"shop": "Besançon", "amount": 19.9, "note": "plain", "items": 200},
]


def written(rows, delimiter=",", end="\n", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\r\n", **options).writerows(rows)
    return out.getvalue().replace("\r\n", end)


def amounts(*spellings):
    return [HEADER, *([row[0], spelling, *row[2:]] for row, spelling in zip(ROWS, spellings, strict=True))]


TABLE = [HEADER, *ROWS]
CLEAN = written(TABLE)
TWINS = {
    "commas": CLEAN,
    "semicolons": written(TABLE, ";"),
    "tabs": written(TABLE, "\t"),
    "bars": written(TABLE, "|"),
    "all quoted": written(TABLE, quoting=csv.QUOTE_ALL),
    "windows line ends": written(TABLE, end="\r\n"),
    "old mac line ends": written(TABLE, end="\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": written(TABLE, "\t", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "excel's separator line": "sep=;\n" + written(TABLE, ";"),
    "decimal commas": written(amounts("1234,5", "0,25", "-7,75", "19,9"), ";"),
    "quoted decimal commas": written(amounts("1234,5", "0,25", "-7,75", "19,9")),
    "thousands with points": written(amounts("1.234,50", "0,25", "-7,75", "19,90"), ";"),
    "thousands with spaces": written(amounts("1\u00a0234,50 €", "0,25 €", "-7,75 €", "19,90 €"), ";"),
    "thousands with commas": written(amounts("1,234.50", "0.25", "-7.75", "19.90")),
    "accountants' dollars": written(amounts("$1,234.50", "$0.25", "($7.75)", "$19.90")),
    "title rows": "Orders, by shop\nExported 2024-03-11\n\n" + CLEAN,
    "padded title rows": "Orders,,,\nExported:,2024-03-11,,\n,,,\n" + CLEAN,
    "comments above": "# made by the nightly job\n# do not edit\n" + CLEAN,
    "blank rows": written([[], HEADER, [], *ROWS[:2], [""] * 4, ["  "], *ROWS[2:], [], [""] * 4]),
    "a row of units": written([HEADER, ["", "EUR", "", "pieces"], *ROWS]),
    "zero bytes as padding": CLEAN.replace("Zürich", "Zürich\0\0"),
    "a total row": written([*TABLE, ["Total", "1246.9", "", "219"]]),
    "remarks below": written([*TABLE, [""] * 4, ["Source: the shop system", "", "", ""]]),
    "a repeated header": written([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "padded header": written([[f" {name} " for name in HEADER], *ROWS]),
    "a delimiter ends each line": written([[*row, ""] for row in TABLE]),
    "a delimiter ends each row": written([HEADER, *([*row, ""] for row in ROWS)]),
    "an empty first column": written([["", *row] for row in TABLE]),
    "one row with empty cells to spare": written([HEADER, [*ROWS[0], "", ""], *ROWS[1:]]),
    "spaces after delimiters": "\n".join(", ".join(written([[cell or " "]]).strip() for cell in r) for r in TABLE),
}


@pytest.fixture
def read_csv(tmp_path):
    def run(content, **options):
        (tmp_path / "log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / "log.csv", **options)

    return run


@pytest.mark.parametrize("name", TWINS)
def test_an_ordinary_file_reads_as_its_clean_twin(read_csv, name):
    found = read_csv(TWINS[name])
    assert found.records() == EXPECTED
    assert not found.rejected


def test_skipped_rows_are_reported(read_csv):
    assert "2 title rows" in read_csv(TWINS["title rows"]).notices
    assert "totals were skipped" in read_csv(TWINS["a total row"]).notices
    assert read_csv(CLEAN).notices == ""


def test_a_shop_named_total_is_a_record(read_csv):
    assert len(read_csv("brand,litres\nTotal,40\nShell,31\nTotal,12\n").rows) == 3


def test_repeated_and_empty_names_are_told_apart(read_csv):
    assert read_csv(",a,a,a_2\n0,1,2,3\n").rows == [{"column_1": "0", "a": "1", "a_3": "2", "a_2": "3"}]


def test_row_names_as_r_writes_them_do_not_shift_the_columns(read_csv):
    assert read_csv('"a","b"\n"1",5,6\n"2",7,8\n').table.select(["a", "b"]).to_pydict() == {
        "a": ["5", "7"],
        "b": ["6", "8"],
    }


def test_a_file_without_a_header_keeps_its_first_row(read_csv):
    found = read_csv("39,clerk,0.5\n50,cook,1.5\n")
    assert found.table.to_pydict() == {"x0": ["39", "50"], "x1": ["clerk", "cook"], "x2": ["0.5", "1.5"]}
    assert "--header-row" in found.notices


def test_empty_cells_above_the_levels_of_an_index_begin_a_header(read_csv):
    assert read_csv(",,a\n0,0,1.5\n0,1,2.5\n1,0,3.5\n").table.column_names == ["column_1", "column_2", "a"]
    assert read_csv(",,Sales\nshop,day,a\n0,1,2.5\n1,0,3.5\n").table.column_names == ["shop", "day", "a"]
    assert read_csv(",,Sales\nshop,2023,2024\nx,1,2.5\ny,0,3.5\n").table.column_names == ["shop", "2023", "2024"]


@pytest.mark.parametrize("header", ["0,1,2", "region,2023,2024"])
def test_numbers_in_a_run_are_names(read_csv, header):
    assert read_csv(f"{header}\n{'7' if header[0] == '0' else 'north'},5,6\n").table.column_names == header.split(",")


def test_options_settle_what_detection_cannot(read_csv):
    assert read_csv("x,y\nshop,n\na,1\n", header_row=2).rows == [{"shop": "a", "n": "1"}]
    assert read_csv("a,b\nc,d\n", header_row=0).table.to_pydict() == {"x0": ["a", "c"], "x1": ["b", "d"]}
    assert read_csv("a:b\n1:2\n", delimiter=":").rows == [{"a": "1", "b": "2"}]
    assert read_csv("city\nМосква\n".encode("koi8-r"), encoding="koi8-r").rows == [{"city": "Москва"}]  # noqa: RUF001


@pytest.mark.parametrize("options", [{"delimiter": "::"}, {"encoding": "klingon"}, {"format": "xls"}])
def test_a_wrong_option_is_named(read_csv, options):
    with pytest.raises(SettingsError, match=next(iter(options.values()))):
        read_csv(CLEAN, **options)


@pytest.mark.parametrize(("mark", "comma", "point"), [(",", 1.234, 1234), (".", 1234, 1.234)])
def test_a_number_that_reads_both_ways_needs_the_option(read_csv, mark, comma, point):
    content = f"shop;n\na;1{mark}234\nb;17\n"
    with pytest.raises(InputError, match=rf'"9\{mark}999".*--decimal'):
        read_csv(content)
    assert read_csv(content, decimal=",").records()[0]["n"] == comma
    assert read_csv(content, decimal=".").records()[0]["n"] == point


def test_another_column_can_show_the_decimal_mark(read_csv):
    assert read_csv("n;price\n1.234;2,5\n17;3\n").records()[0] == {"n": 1234, "price": 2.5}


def test_one_column_of_decimal_commas_is_one_column(read_csv):
    assert read_csv("price\n2,5\n3\n4,75\n").records() == [{"price": 2.5}, {"price": 3}, {"price": 4.75}]


def test_lists_in_cells_do_not_pass_for_the_delimiter(read_csv):
    assert read_csv("tags,n\nx;y,1\nx;z,2\ny;z,3\n").table.column_names == ["tags", "n"]


def test_broken_rows_are_set_aside_with_their_place(read_csv):
    found = read_csv('a,b,c\n1,2,\n4,5,6,7\n8,"9,10\n11,5" disk,13\nnoise\n14,"x",16\n17,18')
    assert found.table["a"].to_pylist() == ["1", "11", "14"]
    assert found.table["b"].to_pylist() == ["2", '5" disk', "x"]
    assert [(each.offset, each.reason, each.payload) for each in found.rejected] == [
        (1, "malformed", b"4,5,6,7"),
        (2, "malformed", b'8,"9,10'),
        (4, "malformed", b"noise"),
        (6, "malformed", b"17,18"),
    ]


def test_a_writer_may_leave_out_empty_cells_at_the_end(read_csv):
    found = read_csv("a,b,c\n1,2,3\n4,5\n6,7,8\n")
    assert found.table["c"].to_pylist() == ["3", None, "8"]
    assert "short" in found.notices


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n", "\ufeff"])
def test_an_empty_file_is_reported_as_such(read_csv, content):
    with pytest.raises(InputError, match="no records"):
        read_csv(content).schema()


def test_files_with_columns_in_another_order_case_or_without_a_header_are_one_log(tmp_path):
    (tmp_path / "part-1.csv").write_text("shop,Order Total\na,1.5\n")
    (tmp_path / "part-2.csv").write_text("ORDER_TOTAL;Shop\n2,5;b\n")
    (tmp_path / "part-10.csv").write_text("3,5;c\n4,5;d\n")
    assert read(tmp_path).records() == [{"shop": s, "Order Total": n + 1.5} for n, s in enumerate("abcd")]


@pytest.mark.parametrize("block", [64, text.BLOCK_BYTES])
def test_a_row_past_the_limit_is_rejected_and_the_rest_is_read(read_csv, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    found = read_csv("a,b\n1,2\n3," + "x" * 5000 + "\n5,6\n", limits=Limits(record_bytes=200))
    assert found.table["a"].to_pylist() == ["1", "5"]
    assert [(each.reason, each.offset) for each in found.rejected] == [("too_large", 1)]


def test_too_many_columns_are_refused(read_csv):
    with pytest.raises(LimitError, match="--limit columns"):
        read_csv(CLEAN, limits=Limits(columns=3))


CELLS = st.text('ab é,;|\t"\n', max_size=6).map("c{}".format)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;|\t"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    block=st.integers(8, 200),
)
@example(rows=[["c", "c", 'c";\n']], delimiter=",", end="\n", encoding="utf-8", block=8)
def test_any_table_comes_back_as_written_wherever_blocks_end(tmp_path_factory, rows, delimiter, end, encoding, block):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(written([["x", "y", "z"], *rows], delimiter, end).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        assert [list(row.values()) for row in read(path).rows] == rows


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(noise=st.text('ab1,,"\n\n\r ', max_size=60), block=st.integers(16, 64))
def test_damage_reads_the_same_wherever_blocks_end(tmp_path_factory, noise, block):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes(f"x,y,z\n1,2,\n1,2,3\n{noise}\n4,5,6\n".encode())
    whole = read(path, delimiter=",", header_row=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        cut = read(path, delimiter=",", header_row=1)
    assert (cut.rows, cut.rejected) == (whole.rows, whole.rejected)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "cells",
    [["192.168.100.200", "172.116.200.101"], [*["10.100.200.101"] * 9, "10.0.0.1"], [*["1.100.200"] * 9, "1.2.3"]],
    ids=["addresses", "mostly long addresses", "versions"],
)
def test_addresses_and_versions_keep_their_dots(read_csv, cells, delimiter):
    found = read_csv(written([["code", "price"], *([cell, "2,5"] for cell in cells)], delimiter))
    assert found.table.to_pydict() == {"code": cells, "price": ["2.5"] * len(cells)}


def test_groups_of_three_alone_do_not_make_a_comma_of_the_decimal_mark(read_csv):
    assert read_csv('build,weight\n"1.100.200",1.250\n').rows == [{"build": "1.100.200", "weight": "1.250"}]
    assert read_csv('people,shop\n"1.034.567",a\n').records()[0]["people"] == 1_034_567
    assert read_csv("people;shop\n1.234.567;a\n").records()[0]["people"] == 1_234_567


@pytest.mark.parametrize("form", [" € ({}) ", "({} €)", "({}) €", "{}- €", "-R$ {}", " €  -{} ", "{} CR", "{}\u2212"])
def test_accounting_forms_keep_their_signs_around_a_decimal_point(read_csv, form):
    found = read_csv(written([["shop", "amount"], ["a", form.format("1.234,50")], ["b", form.format("7,25")]], ";"))
    assert found.table["amount"].to_pylist() == [form.format("1234.50"), form.format("7.25")]
