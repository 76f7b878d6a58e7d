"""The containers that Python users hold their data in."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.errors import InputError
from streamdrift.settings.values import Limits
from streamdrift.tables.arrays import tensor_array
from streamdrift.tables.flat import check_columns, flatten, from_columns, unique_names
from streamdrift.tables.polars import from_polars
from streamdrift.tables.rows import columns_of, from_torch, rows_to_table


def to_table(data: Any, limits: Limits = Limits()) -> pa.Table:
    """A flat Arrow table from pandas, Polars, Arrow, NumPy, torch, a list of dicts or a dict of columns.

    An array of one or two dimensions gives the columns x0, x1 and so on, and one of three or four gives "image". In a
    dict of columns, a matrix is one vector column. A dict that holds a single value is one record.

    Examples
    --------
    >>> to_table(np.zeros((5, 2))).column_names
    ['x0', 'x1']
    >>> to_table({"amount": 9.5, "user": {"age": 31}}).to_pylist()
    [{'amount': 9.5, 'user.age': 31}]
    """
    if isinstance(data, pa.Table):
        return flatten(data, limits)
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "collect"):
        data = data.collect()
    if library in ("pandas", "polars") and hasattr(data, "to_frame"):
        data = data.to_frame(data.name or "x0")
    if hasattr(data, "iloc"):
        return _from_columns(_pandas_columns(data), limits)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return flatten(pa.table(data if pa.types.is_struct(data.type) else {"x0": data}), limits)
    if library == "polars":
        return _from_columns([(column.name, column) for column in data.get_columns()], limits)
    if hasattr(data, "__arrow_c_stream__"):
        return flatten(pa.table(data), limits)
    if isinstance(data, Mapping):
        if all(_is_column(value) for value in data.values()):
            return _from_columns([(str(name), value) for name, value in data.items()], limits)
        return rows_to_table([data], limits)
    if hasattr(data, "detach"):
        data = from_torch(data)
    if hasattr(data, "toarray"):
        data = data.toarray()
    if isinstance(data, np.ndarray):
        return _from_columns(_array_columns(data, limits), limits)
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return _from_items(list(data), limits)
    raise InputError(
        f"A {type(data).__name__} cannot be read as records. "
        "Give a pandas, Polars or Arrow table, a NumPy array, a list of dicts or a dict of columns."
    )


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0


def _from_items(items: list[Any], limits: Limits) -> pa.Table:
    if not items or any(isinstance(item, Mapping) for item in items):
        return rows_to_table(items, limits)
    if hasattr(items[0], "_asdict"):
        return rows_to_table([item._asdict() for item in items], limits)
    if hasattr(items[0], "columns"):
        raise InputError("These are several tables. Join them into one, or give a monitor one at a time.")
    if hasattr(items[0], "getbands") or np.ndim(items[0]) > 1:
        return _from_columns([("image", items)], limits)
    if not all(map(_is_column, items)):
        return _from_columns([("x0", items)], limits)
    if len(widths := set(map(len, items))) > 1:
        raise InputError(f"The rows hold from {min(widths)} to {max(widths)} values. Give rows of one length.")
    return _from_columns([(f"x{n}", list(values)) for n, values in enumerate(zip(*items, strict=True))], limits)


def _array_columns(array: NDArray[Any], limits: Limits) -> list[tuple[str, Any]]:
    if array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    if not 1 <= array.ndim <= 4:
        raise InputError(
            f"An array of shape {array.shape} cannot be read as records. "
            "Give (rows,), (rows, columns), (rows, height, width) or (rows, height, width, channels)."
        )
    if array.ndim != 2:
        return [("x0" if array.ndim == 1 else "image", array)]
    check_columns(array.shape[1], limits)
    by_column = array.T if np.ma.isMaskedArray(array) else np.ascontiguousarray(array.T)
    return [(f"x{place}", values) for place, values in enumerate(by_column)]


def _pandas_columns(frame: Any) -> list[tuple[str, Any]]:
    def name(label: Any) -> str:
        return ".".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)

    columns = [(name(label), values) for label, values in frame.items()]
    taken = {label for label, _ in columns}
    # An index with a name, or of times, is data. Any other only numbers the rows.
    for level, label in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        label = "index" if label is None and values.dtype.kind == "M" else label
        if label is not None and name(label) not in taken:
            columns.append((name(label), values))
    return columns


def _from_columns(columns: list[tuple[str, Any]], limits: Limits) -> pa.Table:
    check_columns(len(columns), limits)
    rows = len(columns[0][1]) if columns else 0
    arrays: list[tuple[str, pa.Array]] = []
    for name, (_, values) in zip(unique_names(name for name, _ in columns), columns, strict=True):
        if len(values) != rows:
            raise InputError(
                f'Column "{name}" has {len(values):,} values and "{columns[0][0]}" has {rows:,}. '
                "Give columns of one length, or a list of dicts."
            )
        arrays.extend(_convert(name, values, limits))
    return flatten(from_columns(arrays, rows), limits)


def _convert(name: str, values: Any, limits: Limits) -> Iterator[tuple[str, pa.Array]]:
    if hasattr(values, "detach"):
        values = from_torch(values)
    if hasattr(values, "to_arrow"):
        values = from_polars(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        yield name, values
        return
    if isinstance(values, np.ndarray):
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder())
        if values.ndim > 1 and values.dtype.kind in "biuf" and all(values.shape[1:]):
            yield name, tensor_array(values.astype(np.uint8) if values.dtype.kind == "b" else values)
            return
    dtype = getattr(values, "dtype", np.dtype(object))
    if str(dtype).startswith(("period", "interval")):
        values = values.astype(str)
    if str(dtype) != "object":
        try:
            yield name, pa.array(values)
            return
        except (pa.ArrowException, TypeError):
            pass
    yield from columns_of(name, list(values), limits)
