from collections import namedtuple
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdrift.core.errors import InputError, LimitError
from streamdrift.core.ports import Batch
from streamdrift.settings.values import Limits
from streamdrift.tables import concat_tables, to_table
from tests.support.schemas import infer_schema

COLUMNS = {"amount": [1.5, None, 3.0], "shop": ["a", "b", None], "paid": [True, False, None]}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
CONTAINERS = {
    "dict of lists": lambda: COLUMNS,
    "list of dicts": lambda: ROWS,
    "generator": lambda: iter(ROWS),
    "named tuples": lambda: [namedtuple("Row", COLUMNS)(**row) for row in ROWS],
    "arrow table": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "pandas": lambda: pd.DataFrame(COLUMNS, index=[7, 3, 5]),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype({"shop": "category"}),
    "pandas records": lambda: pd.DataFrame(COLUMNS).to_dict("records"),
    "pandas mixed": lambda: pd.DataFrame(COLUMNS | {"amount": [1.5, "N/A", np.int64(3)], "shop": ["a", "b", pd.NA]}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars lazy categories": lambda: pl.LazyFrame(COLUMNS).cast({"shop": pl.Categorical}),
}


def meaning(data):
    table = to_table(data)
    schema = infer_schema(table)
    return schema.records(schema.apply(Batch.of(table)).frame)


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_records(name):
    assert meaning(CONTAINERS[name]()) == ROWS


def test_arrays_are_named_by_their_dimensions():
    assert to_table(np.array([4, 5])).to_pydict() == {"x0": [4, 5]}
    assert to_table([[1, "a"], [2, "b"]]).to_pydict() == {"x0": [1, 2], "x1": ["a", "b"]}
    assert to_table(np.ma.array([[1, 2]], mask=[[0, 1]])).to_pydict() == {"x0": [1], "x1": [None]}
    assert to_table(np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")])).to_pylist() == [{"a": 1, "b": 2.5}]
    assert infer_schema(to_table(np.zeros((2, 5, 6)))).field("image").shape == (5, 6, 1)
    assert infer_schema(to_table({"e": np.zeros((2, 5))})).field("e").shape == (5,)


@pytest.mark.torch
def test_a_tensor_with_gradients_is_read():
    import torch

    assert to_table(torch.ones(1, 2, dtype=torch.bfloat16, requires_grad=True)).to_pydict() == {"x0": [1], "x1": [1]}


def test_cells_may_hold_arrays_and_objects():
    frame = pd.DataFrame({"e": [np.array([1.0, 2.0]), np.nan], "user": [{"age": 3}, None]})
    assert meaning(frame) == [{"e": [1, 2], "user.age": 3}, {"e": None, "user.age": None}]


def test_a_time_index_is_a_column_and_repeated_names_are_told_apart():
    frame = pd.DataFrame([[1, 2]], columns=["a", "a"], index=pd.DatetimeIndex(["2024-03-11"], name="ts"))
    assert to_table(frame).to_pylist() == [{"a": 1, "a_2": 2, "ts": datetime(2024, 3, 11)}]


def test_records_without_keys_are_still_counted():
    assert to_table([{}, {}]).num_rows == 2
    assert to_table([]).num_rows == 0


def test_tables_of_other_columns_and_types_join_without_loss():
    tables = [pa.table({"a": [2**60 + 1], "b": [1]}), pa.table({"a": [0.5], "b": [0.5], "c": [True]})]
    assert concat_tables(tables).to_pydict() == {"a": [str(2**60 + 1), "0.5"], "b": [1, 0.5], "c": [None, True]}


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (3, InputError, "int cannot be read"),
        ({"a": [1], "b": [1, 2]}, InputError, "one length"),
        ([{"a": 1}, 2], InputError, "record is a int"),
        (np.zeros((1,) * 5), InputError, "shape"),
        (np.zeros((1, 4)), LimitError, "--limit columns"),
        ([{"a": {"b": {"c": 1}}}], LimitError, "--limit nesting"),
    ],
)
def test_what_cannot_be_records_is_refused(data, error, message):
    with pytest.raises(error, match=message):
        to_table(data, Limits(columns=3, nesting=2))


@pytest.mark.parametrize("kind", [pa.record_batch, pa.table, pd.DataFrame])
def test_several_tables_are_not_taken_for_images(kind):
    with pytest.raises(InputError, match="several tables"):
        to_table(kind({"x": [1.0, 2.0], "y": [3.0, 4.0]}) for _ in range(3))
