import csv
import io

import pytest

from streamdrift.core.errors import InputError
from streamdrift.diagnosis.export import read_labels, to_csv


def record(offset=7, **values):
    return {"score": 0.9, "id": "a", "partition": 0, "offset": offset, "time": None, "values": values}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("text", ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\t=1", "\r=1", "x;=1", 'x","=1', "x\n=1"])
def test_no_cell_is_a_formula_whatever_the_separator(text, separator):
    exported = to_csv([record(**{text: text}) | {"id": text}])
    cells = [cell for row in csv.reader(io.StringIO(exported, newline=""), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_numbers_and_plain_text_are_unchanged():
    row = next(csv.DictReader(io.StringIO(to_csv([record(delay=-4, name="a-b", score=3)]))))
    assert (row["delay"], row["name"], row["score"], row["score_"]) == ("-4", "a-b", "0.9", "3")


@pytest.mark.parametrize("separator", [",", ";"])
def test_labels_come_back_from_a_spreadsheet(separator):
    rows = list(csv.reader(io.StringIO(to_csv([record(7), record(8)]))))
    rows[2][0] = " cat"
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows(rows)
    assert read_labels("\ufeff" + saved.getvalue()) == {(0, 8): "cat"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column"),
        ("true_label,partition,offset\n,0,1\n", "no labels"),
        ("true_label,partition,offset\ncat,0,1E+09\n", "Line 2"),
        ("true_label,partition,offset\ncat\n", "Line 2"),
    ],
)
def test_a_spoilt_file_says_what_is_wrong(text, message):
    with pytest.raises(InputError, match=message):
        read_labels(text)
