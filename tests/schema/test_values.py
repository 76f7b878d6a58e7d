"""One value has one meaning, however it is written and whatever stands beside it."""

import json
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch
from streamdrift.schema import ABSENT, UNSEEN, Schema, concat
from streamdrift.schema.numbers import parse_numbers
from streamdrift.settings.values import FitSettings
from streamdrift.tables import rows_to_table
from tests.support.reading import batch_of
from tests.support.schemas import infer_schema


def fitted(values, **options):
    return infer_schema(pa.table({"x": values}), FitSettings(**options))


def column(schema, values):
    return schema.apply(batch_of(x=values)).frame.columns["x"]


def shown(schema, values):
    return [record["x"] for record in schema.records(schema.apply(batch_of(x=values)).frame)]


NUMBERS = {
    " 3 ": 3,
    "+3.0": 3,
    "3.": 3,
    ".5": 0.5,
    "1e3": 1000,
    "007": 7,
    "\N{MINUS SIGN}2": -2,
    "2-": -2,
    "(2.5)": -2.5,
    "1,234,567.5": 1234567.5,
    "12,34,567": 1234567,
    "1'234": 1234,
    "1 234": 1234,
    "7.1%": 0.071,
    "-$4": -4,
    "4 EUR": 4,
    "\uff11\uff12.5": 12.5,
    "inf": math.inf,
    "-Infinity": -math.inf,
    '="12"': 12,
    "TRUE": 1,
}


@pytest.mark.parametrize("spelling", NUMBERS)
def test_a_number_is_read_alone_and_beside_a_word(spelling):
    for values in ([spelling], [spelling, "oops"]):
        assert parse_numbers(pa.array(values)).values[0] == NUMBERS[spelling]


@pytest.mark.parametrize(
    "gap", [None, "", " ", "NA", "N/A", "n/a", "NaN", "-nan(ind)", "null", "None", "?", "-", "#N/A", "\\N"]
)
def test_a_gap_among_numbers_is_missing_and_not_invalid(gap):
    for number in ("1.5", "$1.50"):
        found = parse_numbers(pa.array([number, gap]))
        assert (found.values[0], found.missing.tolist(), found.invalid) == (1.5, [False, True], None)


@pytest.mark.parametrize("word", ["error", "1,5", "1.2.3", "0x1F", "#DIV/0!", "12 apples"])
def test_a_word_among_numbers_is_invalid_and_keeps_its_spelling(word):
    found = parse_numbers(pa.array(["1.5", word, None]))
    assert (found.invalid.tolist(), found.missing.tolist()) == ([False, True, False], [False, False, True])
    assert found.text.to_pylist() == [None, word, None]


def test_clean_numbers_are_not_copied():
    values = np.random.default_rng(0).normal(size=100).astype(np.float32)
    assert np.shares_memory(column(fitted(values), values).values, values)


def test_single_and_double_precision_agree_on_repeated_values():
    prices = [0.1, 19.99, 4.35] * 10
    for first, second in ((np.float32, np.float64), (np.float64, np.float32)):
        schema = fitted(np.array(prices, first))
        expected = column(schema, np.array(prices, first)).values
        for same in (np.array(prices, second), list(map(str, prices))):
            assert np.array_equal(column(schema, same).values, expected)


def test_a_level_is_the_same_in_every_type():
    schema = fitted(["3"] * 9 + ["1.50"] * 8 + ["0"] * 7, type={"x": "category"})
    for same in ([3], [3.0], ["3.0"], [" 3"], pa.array(["3"]).dictionary_encode(), pa.array([3], pa.decimal128(5, 2))):
        assert column(schema, same).values.tolist() == [0]
    assert column(schema, [1.5, -0.0, math.nan, 4.0]).values.tolist() == [1, 2, ABSENT, UNSEEN]
    assert column(schema, [False]).values.tolist() == [2]


def test_leading_zeros_and_trailing_digits_tell_levels_apart():
    schema = fitted(["007", "3.10", "3.1", "beta"] * 5)
    assert shown(schema, ["007", "3.10", "3.1"]) == ["007", "3.10", "3.1"]
    assert column(schema, ["7"]).values.tolist() == [UNSEEN]


def test_integers_past_the_floats_stay_apart():
    schema = fitted([2**53 + 1] * 11 + [2**53 + 2] * 10 + [2**53 + 3] * 9)
    assert column(schema, [str(2**53 + 3), str(2**53 + 1), str(2**53)]).values.tolist() == [2, 0, UNSEEN]


def test_na_is_a_country_among_countries_and_a_gap_among_words():
    assert shown(fitted(["DE", "NA", "FR"]), ["NA", "", "N/A"]) == ["NA", None, None]
    assert column(fitted(["DE", "FR"]), ["NA"]).values.tolist() == [UNSEEN]
    assert shown(fitted(["clerk", "NA", "none"]), ["NA", "None", "none"]) == [None, None, "none"]
    assert shown(fitted(["None", "Mild", "Severe"]), ["None", "NULL"]) == ["None", None]


def test_composed_and_decomposed_letters_are_one_level():
    assert column(fitted(["Köln"]), ["Ko\u0308ln"]).values.tolist() == [0]


def test_typographic_marks_and_invisible_padding_make_no_new_level():
    written = ["St. John\u2019s", "St.\u00a0John's\u200b", "St. John's\0"]
    assert column(fitted(["St. John's"]), written).values.tolist() == [0, 0, 0]


@pytest.mark.parametrize("written", [[True, False], ["TRUE", "False"], ["yes", "no"], ["Y", "N"], ["t", "f"]])
def test_truth_values_agree_across_spellings(written):
    schema = fitted(written)
    assert shown(schema, ["true", "NO", "1", "0.0", "NA", "maybe"]) == [True, False, True, False, None, "maybe"]
    assert column(schema, [True, False, None]).values.tolist() == [1, 0, ABSENT]


def test_zeros_and_ones_meet_truth_values():
    schema = fitted([0, 0, 1] * 10)
    for same in ([False, True], ["FALSE", "TRUE"]):
        assert column(schema, same).values.tolist() == [0, 1]


def test_a_column_that_vanishes_appears_or_changes_type_is_reported_and_the_others_are_read():
    schema = infer_schema(pa.table({"a": [1.5], "b": ["x"], "c": [2.5], "d": [3.5]}))
    frame, rejected, notices = schema.apply(batch_of(c=["word"] * 300, D=[4.5] * 300, e=[1] * 300))
    assert frame.columns["a"].missing.all()
    assert frame.columns["b"].missing.all()
    assert frame.columns["c"].invalid.all()
    assert (frame.columns["d"].values == 4.5).all()
    assert not rejected
    reported = {(notice.kind, notice.message.split('"')[1]) for notice in notices}
    assert reported == {("missing_column", "a"), ("missing_column", "b"), ("changed_type", "c"), ("new_column", "e")}


def test_private_values_are_in_nothing_that_is_stored_or_shown():
    table = pa.table({"who": ["ann@example.org"] * 2, "illness": ["gout", "flu"], "pay": ["91.5", "7"], "n": [1.5, 2]})
    schema = infer_schema(table, FitSettings(id="who", private=("who", "illness", "pay")))
    frame = schema.apply(Batch.of(table.set_column(1, "illness", [["gout", "mumps"]]))).frame
    assert frame.columns["illness"].values[0] >= 0
    assert frame.columns["pay"].values[0] == 91.5
    stored = schema.to_table(schema.redact(frame)).to_pylist()
    everything = repr([schema.state(), stored, schema.records(frame), frame.columns["illness"].text])
    assert not any(secret in everything for secret in ("ann@", "gout", "flu", "mumps", "91.5"))


MIXED = infer_schema(
    rows_to_table([{"t": 0, "id": 1, "n": 0.5, "c": "3", "b": True, "v": [1, 2], "s": "a b"}, {"t": 1, "c": "NA"}]),
    FitSettings(time="t", id="id", type={"c": "category", "s": "text"}),
)
SCALAR = st.sampled_from([None, True, False, 0, 3, 3.0, 2**60 + 1, 0.1, math.nan, math.inf, "3", "03", "NA", "", "x"])
RECORD = st.fixed_dictionaries(
    {"t": st.sampled_from([5, 1.7e9, 1_700_000_000_123, "2024-03-11", "2024-03-11T09:00:00+02:00", "never", None])},
    optional={"v": SCALAR | st.lists(SCALAR, max_size=3), **dict.fromkeys(["id", "n", "c", "b", "s"], SCALAR)},
)


def contents(frame):
    masks = [[None if m is None else m.tolist() for m in (c.missing, c.invalid)] for c in frame.columns.values()]
    values = [np.nan_to_num(each.values, nan=-9).tolist() for each in frame.columns.values()]
    return MIXED.records(frame), masks, values, frame.offsets.tolist(), frame.times.tolist(), frame.ids.to_pylist()


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(st.lists(RECORD, min_size=1, max_size=8))
def test_records_mean_the_same_alone_as_together_and_after_storage(records):
    together = MIXED.apply(Batch.of(rows_to_table(records)))
    alone = [MIXED.apply(Batch.of(rows_to_table([record]), place)) for place, record in enumerate(records)]
    assert contents(concat(each.frame for each in alone)) == contents(together.frame)
    assert len(together.frame) + len(together.rejected) == len(records)

    stored = unpack(pack({"schema": MIXED.state(), "frame": MIXED.to_table(together.frame)}))
    assert Schema.from_state(stored["schema"]) == MIXED
    assert contents(MIXED.from_table(stored["frame"])) == contents(together.frame)
    json.dumps(MIXED.records(together.frame), allow_nan=False)
