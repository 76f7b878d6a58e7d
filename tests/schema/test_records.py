"""What a program hands to a monitor is one record, a column, or refused."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Batch
from streamdrift.schema.records import table_for
from streamdrift.tables import to_table
from tests.support.schemas import infer_schema

RNG = np.random.default_rng(0)
MATRIX, IMAGES = RNG.normal(size=(40, 3)), RNG.integers(0, 256, (40, 6, 6), np.uint8)
COLOUR = RNG.integers(0, 256, (40, 3, 6, 6), np.uint8)
FRAME = pd.DataFrame({"a": MATRIX[:, 0], "b": RNG.choice(["u", "v"], 40)})


@pytest.mark.parametrize(
    ("data", "given", "rows"),
    [
        (MATRIX, MATRIX[0], 1),
        (MATRIX, MATRIX[0].tolist(), 1),
        (MATRIX, tuple(MATRIX[0]), 1),
        (MATRIX, pa.array(MATRIX[0]), 1),
        (MATRIX, pd.Series(MATRIX[0]), 1),
        (MATRIX, MATRIX[:3], 3),
        (MATRIX, MATRIX[:1].tolist(), 1),
        (MATRIX, [], 0),
        (pd.DataFrame(MATRIX), MATRIX[0], 1),
        (pd.DataFrame(MATRIX), pd.DataFrame(MATRIX).iloc[0], 1),
        (pd.DataFrame(MATRIX), MATRIX[:3], 3),
        (MATRIX[:, 0], MATRIX[:3, 0], 3),
        (MATRIX[:, 0], MATRIX[0, 0], 1),
        ({"a": MATRIX[:, 0]}, MATRIX[:3, 0], 3),
        ({"a": MATRIX[:, 0]}, FRAME["a"][:3], 3),
        (FRAME, FRAME.iloc[0], 1),
        (FRAME, namedtuple("Row", "a b")(*FRAME.iloc[0]), 1),
        (FRAME, FRAME.to_records(index=False)[0], 1),
        ({"e": MATRIX}, {"e": MATRIX[0]}, 1),
        ({"e": MATRIX}, MATRIX[0], 1),
        ({"e": MATRIX}, {"e": MATRIX[:3]}, 3),
        ({"e": MATRIX}, MATRIX[:3], 3),
        (IMAGES, IMAGES[0], 1),
        (IMAGES, IMAGES[:6], 6),
        (COLOUR, COLOUR[0], 1),
        (COLOUR, COLOUR[:3], 3),
    ],
)
def test_records_are_those_that_the_reference_began_with(data, given, rows):
    table = to_table(data)
    schema = infer_schema(table)
    found, expected = (schema.apply(Batch.of(each)).frame for each in (table_for(schema, given), table.slice(0, rows)))
    assert len(found) == rows
    for name, column in expected.columns.items():
        assert np.array_equal(found.columns[name].values, column.values)


@pytest.mark.parametrize(
    ("data", "given", "advice"),
    [
        (MATRIX, MATRIX[:5, 0], "one record of 3 values"),
        (MATRIX, MATRIX[0][:, None], "one record of 3 values"),
        (FRAME, [0.5, "u"], "a dict of column names"),
        (FRAME, [[0.5, "u"]], "a dict of column names"),
        ({"e": MATRIX}, MATRIX[0, :2], r"e \(3\)"),
    ],
)
def test_an_array_that_fits_no_record_is_refused(data, given, advice):
    with pytest.raises(InputError, match=advice):
        table_for(infer_schema(to_table(data)), given)


@pytest.mark.parametrize(
    ("data", "given", "rows"),
    [
        (pd.DataFrame(MATRIX), pd.DataFrame(MATRIX)[1][:5], 5),
        ({"e": MATRIX, "a": MATRIX[:, 0]}, {"e": pd.Series([np.nan, MATRIX[1], MATRIX[2]]), "a": MATRIX[:3, 0]}, 3),
    ],
)
def test_a_column_is_no_record_though_it_has_about_the_length_of_one(data, given, rows):
    assert table_for(infer_schema(to_table(data)), given).num_rows == rows
