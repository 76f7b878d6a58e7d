"""Lists of numbers, as Arrow lists, tensors or text such as "[0.1, 0.2]"."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Column, if_any
from streamdrift.schema.numbers import parse_numbers
from streamdrift.schema.spelling import matches, without_missing
from streamdrift.tables.arrays import blank, flags, is_list, is_tensor, is_text, plain, to_text

BRACKETED = r"(?s)[\[({].*[\])}]"


def as_lists(column: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
    """One flat list for each row, null where the value is no list, and which rows are missing."""
    array = plain(column)
    if is_tensor(array.type):
        array = array.storage
    if is_list(array.type):
        while is_list(array.type.value_type):
            array = _merge_level(array)
        return array, flags(array.is_null())
    text = without_missing(to_text(array))
    inner = pc.replace_substring_regex(blank(text, ~matches(text, BRACKETED)), r"[\[\](){},;]", " ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(inner)), flags(text.is_null())


def lengths(lists: pa.Array) -> NDArray[np.int64]:
    found: NDArray[np.int64] = pc.list_value_length(lists).cast(pa.int64()).fill_null(0).to_numpy()
    return found


def _merge_level(lists: pa.Array) -> pa.Array:
    inner = lists.flatten()
    ends = np.concatenate([[0], lengths(inner).cumsum()])[np.concatenate([[0], lengths(lists).cumsum()])]
    return pa.LargeListArray.from_arrays(pa.array(ends), inner.flatten(), mask=lists.is_null())


def read_rows(array: pa.Array, size: int, *, keep_bytes: bool = False) -> Column:
    """(rows, size) values. A list of another length, or with anything but finite numbers in it, is invalid."""
    lists, missing = as_lists(array)
    good = lengths(lists) == size
    items = (lists if good.all() else lists.filter(pa.array(good))).flatten()
    if keep_bytes and is_text(items.type) and pc.all(pc.ascii_is_decimal(items)).as_py():
        items = items.cast(pa.float64()).cast(pa.int64(), safe=False)
    found: NDArray[Any]
    if keep_bytes and not items.null_count and pa.types.is_integer(items.type) and _fits_a_byte(items):
        found = items.to_numpy().astype(np.uint8, copy=False).reshape(-1, size)
    else:
        with np.errstate(over="ignore"):
            found = parse_numbers(items).values.astype(np.float32, copy=False).reshape(-1, size)
        if not (finite := np.isfinite(found).all(axis=1)).all():
            good[good], found = finite, found[finite]
    if good.all():
        return Column(found)
    values = np.zeros((len(good), size), np.uint8 if keep_bytes and not len(found) else found.dtype)
    values[good] = found
    return Column(values, if_any(missing), if_any(~good & ~missing))


def _fits_a_byte(items: pa.Array) -> bool:
    values = items.to_numpy()
    return bool(values.dtype == np.uint8 or (values.min(initial=0) >= 0 and values.max(initial=0) <= 255))


def read_vector(field: Field, array: pa.Array) -> Column:
    return read_rows(array, math.prod(field.shape))
