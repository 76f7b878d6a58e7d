"""Arrow's many types, reduced to the few that the rest of streamdrift handles."""

import base64
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# From here on, a float64 no longer holds every integer.
EXACT_FLOATS = 2**53


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType)


def single(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as one array. It is copied only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array without dictionaries, views, decimals, durations or extensions other than tensors."""
    array = single(column)
    kind = array.type
    if pa.types.is_float16(kind):
        return array.cast(pa.float32())
    if is_number(kind) or is_text(kind) or is_tensor(kind):
        return array
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(array))
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
        return plain(array.storage)
    if pa.types.is_decimal(kind):
        # Arrow's direct cast turns 0.3 into 0.30000000000000004, and a float cannot hold a long id.
        text = array.cast(pa.string())
        return text if kind.scale <= 0 else text.cast(pa.float64())
    if pa.types.is_duration(kind):
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return pc.divide(array.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return array.cast(pa.large_binary())
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return pa.array(array.to_pylist(), pa.list_(kind.value_type))
    return array


def to_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value as a text file would hold it. Whole numbers have no decimals, and NaN is null.

    Examples
    --------
    >>> to_text(pa.array([3.0, 0.25, float("nan"), 1e15])).to_pylist()
    ['3', '0.25', None, '1000000000000000']
    """
    array = plain(column)
    kind = array.type
    if pa.types.is_floating(kind):
        numbers = array.to_numpy(zero_copy_only=False)
        whole = (np.abs(numbers) < 2.0**63) & (np.floor(numbers) == numbers)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(pa.array(whole), integers, pa.array(numbers, mask=np.isnan(numbers)).cast(pa.string()))
    if is_tensor(kind):
        return to_text(nested_lists(array))
    if not pa.types.is_nested(kind):
        try:
            return array.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return pa.array([spell(value) for value in array.to_pylist()], pa.string())


def spell(value: Any) -> str | None:
    """`to_text` for one Python value."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str):
        return value and value.encode(errors="replace").decode()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() and abs(value) < 2**63 else value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=spell, skipkeys=True)
    return str(value)


def join(arrays: Sequence[pa.Array]) -> pa.Array:
    """The arrays end to end. Where their types differ, the result has one that loses nothing, at worst text."""
    kinds = {array.type for array in arrays} - {pa.null()}
    if len(kinds) > 1:
        arrays = [pa.nulls(len(array)) if array.null_count == len(array) else plain(array) for array in arrays]
        kinds = {array.type for array in arrays} - {pa.null()}
    if len(kinds) > 1 and pa.float32() not in kinds and not any(map(is_text, kinds)):
        try:
            schemas = [pa.schema([("value", kind)]) for kind in kinds]
            wide = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            if not is_bytes(wide) or all(map(is_bytes, kinds)):
                return pa.concat_arrays([array.cast(wide) for array in arrays])
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
            pass
    if len(kinds) > 1:
        return pa.concat_arrays([to_text(array) for array in arrays])
    kind = kinds.pop() if kinds else pa.null()
    arrays = [array if array.type == kind else pa.nulls(len(array), kind) for array in arrays]
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


def tensor_array(values: NDArray[Any], absent: NDArray[np.bool_] | None = None) -> pa.Array:
    """One value for each row: a fixed-size list from a matrix, and a fixed-shape tensor from more dimensions."""
    flat = pa.array(np.ascontiguousarray(values).reshape(-1))
    mask = None if absent is None else pa.array(absent)
    lists = pa.FixedSizeListArray.from_arrays(flat, math.prod(values.shape[1:]), mask=mask)
    if values.ndim == 2:
        return lists
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, values.shape[1:]), lists)


def nested_lists(tensors: pa.Array) -> pa.Array:
    """A tensor array as lists of lists, without copying its values."""
    storage, shape = tensors.storage, tensors.type.shape
    size = math.prod(shape)
    values = storage.values.slice(storage.offset * size, len(storage) * size)
    for length in reversed(shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return pa.FixedSizeListArray.from_arrays(values, shape[0], mask=storage.is_null() if storage.null_count else None)


def flags(array: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """A boolean array for NumPy, false where it is null."""
    array = single(array)
    valid, values = array.buffers()
    return _bits(array, values) & _bits(array, valid) if array.null_count else _bits(array, values)


def _bits(array: pa.Array, bitmap: pa.Buffer | None) -> NDArray[np.bool_]:
    """Arrow's own conversion goes bit by bit."""
    skipped, start = divmod(array.offset, 8)
    packed = np.frombuffer(bitmap or b"", np.uint8)[skipped:]
    return np.unpackbits(packed, count=start + len(array), bitorder="little")[start:].view(np.bool_)


def filled(array: pa.Array, gap: float) -> NDArray[Any]:
    """Numbers for NumPy, with `gap` for each null. Without nulls they are not copied."""
    if not array.null_count:
        return np.asarray(array.to_numpy())
    valid, content = array.buffers()
    values = np.array(pa.Array.from_buffers(array.type, len(array), [None, content], 0, array.offset).to_numpy())
    values[np.flatnonzero(~_bits(array, valid))] = gap
    return values


def utf8(text: pa.Array) -> tuple[NDArray[np.integer], NDArray[np.uint8]]:
    """Where each value begins and the last one ends, and the bytes in which they do. A null may have bytes too."""
    if not len(text):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offsets, content = text.buffers()
    kind = np.int64 if pa.types.is_large_string(text.type) else np.int32
    edges: NDArray[Any] = np.frombuffer(offsets, kind, text.offset + len(text) + 1)[text.offset :]
    return edges - edges[0] if edges[0] else edges, np.frombuffer(content or b"", np.uint8)[edges[0] : edges[-1]]


def blank(array: pa.Array, where: NDArray[np.bool_]) -> pa.Array:
    """The array with nulls in these places."""
    return pc.if_else(pa.array(where), pa.nulls(1, array.type)[0], array) if where.any() else array
