"""Arrow can lay the same values out in many ways, and can filter, sort and join only some. These are made ordinary."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdrift.core.errors import InputError
from streamdrift.tables.arrays import is_list, is_tensor, is_text, join, plain, to_text

_SIMPLE = frozenset(
    kind.id
    for kind in (
        *map(pa.type_for_alias, ["null", "bool", "float", "double", "string", "large_string", "binary"]),
        *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *map(pa.type_for_alias, ["large_binary", "date32", "date64", "time32[s]", "time64[us]"]),
        *(pa.timestamp("s"), pa.duration("s"), pa.decimal128(1), pa.decimal256(1)),
    )
)
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_DAY_SECONDS = 86_400
# As in PostgreSQL's and DuckDB's `epoch` of an interval.
_MONTH_DAYS = 30


def with_ordinary_layouts(table: pa.Table) -> pa.Table:
    """No views, runs, unions, intervals or extensions, at any depth. Tensors and dictionaries of text stay columns.

    Such dictionaries stay in structs too, whose members become columns.

    Examples
    --------
    >>> with_ordinary_layouts(pa.table({"tags": pa.array([["a"]], pa.list_view(pa.string_view()))})).schema.types
    [LargeListType(large_list<item: large_string>)]
    """
    if all(_is_ordinary(kind) or _is_coded_text(table, place, kind) for place, kind in enumerate(table.schema.types)):
        return table
    return pa.table(list(map(_column, table.column_names, table.columns)), table.column_names)


def _is_coded_text(table: pa.Table, place: int, kind: pa.DataType) -> bool:
    """Whether a column is as `_coded_text` would leave it, as those from Parquet are."""
    return kind == _CODED_TEXT and not any(chunk.dictionary.null_count for chunk in table.column(place).chunks)


def _is_ordinary(kind: pa.DataType) -> bool:
    if kind.id in _SIMPLE:
        return True
    if is_list(kind) or pa.types.is_struct(kind):
        return all(_is_ordinary(kind.field(place).type) for place in range(kind.num_fields))
    return pa.types.is_map(kind) and kind.key_type.id in _SIMPLE and _is_ordinary(kind.item_type)


def _column(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if _is_ordinary(kind) or (is_tensor(kind) and _is_ordinary(kind.value_type)):
        return column
    try:
        chunks = column.chunks or [pa.nulls(0, kind)]
        if is_tensor(kind):
            return _chunked([_tensors(chunk) for chunk in chunks])
        return _chunked([_member(chunk) for chunk in chunks])
    # pyarrow raises KeyError for a type that has no class in Python.
    except (pa.ArrowException, KeyError) as error:
        raise InputError(
            f'Column "{name}" has the type {kind}, which cannot be read. Drop it, or cast it to numbers or text.'
        ) from error


def _chunked(chunks: list[pa.Array]) -> pa.ChunkedArray:
    return pa.chunked_array(chunks if len({chunk.type for chunk in chunks}) == 1 else [join(chunks)])


def _member(array: pa.Array) -> pa.Array:
    """`_ordinary`, for what is or will be a column."""
    kind = array.type
    if pa.types.is_dictionary(kind) and (is_text(kind.value_type) or pa.types.is_string_view(kind.value_type)):
        return _coded_text(array)
    return _of_struct(array, _member) if pa.types.is_struct(kind) and not _is_ordinary(kind) else _ordinary(array)


def _of_struct(array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    members = [convert(array.field(place)) for place in range(array.type.num_fields)]
    absent = array.is_null() if array.null_count else None
    return pa.StructArray.from_arrays(members, [field.name for field in array.type], mask=absent)


def _coded_text(array: pa.Array) -> pa.Array:
    """Arrow cannot join dictionaries that hold a null, or whose words together outnumber a narrow code."""
    if array.dictionary.null_count:
        return _ordinary(array).dictionary_encode()
    return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), plain(array.dictionary))


def _tensors(array: pa.Array) -> pa.Array:
    storage = _ordinary(array.storage)
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(storage.type.value_type, array.type.shape), storage)


def _ordinary(array: pa.Array) -> pa.Array:
    kind = array.type
    if _is_ordinary(kind):
        return array
    if pa.types.is_dictionary(kind):
        return _ordinary(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(array.run_ends.to_numpy(), rows, "right")
        return _ordinary(array.values).take(runs)
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.bool8":
            return array.storage.cast(pa.bool_())
        return plain(array) if kind.extension_name == "arrow.uuid" else _ordinary(array.storage)
    if pa.types.is_struct(kind):
        return _of_struct(array, _ordinary)
    if pa.types.is_union(kind):
        return _of_union(array)
    if pa.types.is_interval(kind):
        return _of_interval(array)
    return _of_nested(array) if kind.num_fields else plain(array)


def _of_nested(array: pa.Array) -> pa.Array:
    kind, absent = array.type, array.is_null() if array.null_count else None
    if pa.types.is_fixed_size_list(kind):
        items = _ordinary(array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size))
        return pa.FixedSizeListArray.from_arrays(items, type=pa.list_(items.type, kind.list_size), mask=absent)
    if pa.types.is_map(kind):
        offsets = array.offsets.to_numpy()
        entries = array.values.slice(offsets[0], offsets[-1] - offsets[0])
        keys, items = _ordinary(entries.field(0)), _ordinary(entries.field(1))
        keys = keys if keys.type.id in _SIMPLE else to_text(keys)
        return pa.MapArray.from_arrays(offsets - offsets[0], keys, items, mask=absent)
    ends = pc.list_value_length(array).fill_null(0).to_numpy().cumsum(dtype=np.int64)
    return pa.LargeListArray.from_arrays(np.append(0, ends), _ordinary(array.flatten()), mask=absent)


def _of_union(array: pa.Array) -> pa.Array:
    """Each row's value, in the type that `join` finds for all of the members."""
    kind, rows = array.type, slice(array.offset, array.offset + len(array))
    members = [_ordinary(array.field(place)) for place in range(kind.num_fields)]
    starts = np.zeros(np.iinfo(np.int8).max + 1, np.int64)
    starts[kind.type_codes] = np.cumsum([0, *map(len, members[:-1])])
    # pyarrow's `type_codes` and `offsets` take no notice of a slice.
    buffers = [buffer or b"" for buffer in array.buffers()[1 : kind.num_buffers]]
    places = np.frombuffer(buffers[1], np.int32, rows.stop)[rows] if kind.mode == "dense" else np.arange(len(array))
    return join(members).take(starts[np.frombuffer(buffers[0], np.int8, rows.stop)[rows]] + places)


def _of_interval(array: pa.Array) -> pa.Array:
    """Seconds, which is what a duration is read as."""
    parts = [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")]
    if array.type != pa.month_day_nano_interval():
        parts = [("months", "i4")] if array.type.bit_width == 32 else [("days", "i4"), ("milliseconds", "i4")]
    seconds = {"months": _MONTH_DAYS * _DAY_SECONDS, "days": _DAY_SECONDS, "milliseconds": 1e-3, "nanoseconds": 1e-9}
    values = np.frombuffer(array.buffers()[1] or b"", parts, array.offset + len(array))[array.offset :]
    total = sum(values[name].astype(np.float64) * seconds[name] for name, _ in parts)
    return pa.array(total, mask=array.is_null().to_numpy(zero_copy_only=False))
