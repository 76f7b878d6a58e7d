"""Faults in one column as it was read. Each changes the marked rows and leaves the others as they are."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.errors import SettingsError
from streamdrift.schema import Field
from streamdrift.schema.durations import to_durations
from streamdrift.schema.images import array_shape, channels_last, read_image
from streamdrift.schema.numbers import parse_numbers
from streamdrift.schema.spelling import canonical
from streamdrift.schema.vectors import read_vector
from streamdrift.settings.values import Limits
from streamdrift.shifts.images import Images
from streamdrift.tables.arrays import flags, join, tensor_array

Marks = NDArray[np.bool_]
Change = Callable[[NDArray[Any]], NDArray[Any]]


def field_like(name: str, array: pa.Array) -> Field:
    """What a column holds as far as its shape shows, for a caller without a schema."""
    shape = array_shape(array)
    if image := channels_last(shape):
        first = np.asarray(array.drop_null()[0].as_py())
        return Field(name, "image", shape=image, precision="byte" if first.dtype.kind in "iu" else "single")
    return Field(name, "vector" if shape else "number", shape=shape)


def change_numbers(field: Field, array: pa.Array, marks: Marks, change: Change) -> pa.Array:
    """Numbers or vectors through `change`. Missing and invalid values stay."""
    column = read_vector(field, array) if field.type == "vector" else parse_numbers(array, field.notation, field.unit)
    rows = np.flatnonzero(marks if column.absent is None else marks & ~column.absent)
    with np.errstate(over="ignore", invalid="ignore"):
        changed = change(column.values[rows]).astype(column.values.dtype)
    if field.notation == "duration":
        lengths = column.values.astype(np.float64)
        lengths[rows] = changed
        return to_durations(lengths, field.unit or "s")
    if field.type != "vector":
        return _with(array, rows, pa.array(changed))
    values = column.values.copy()
    values[rows] = changed
    return tensor_array(values, column.absent)


def change_images(field: Field, array: pa.Array, marks: Marks, change: Callable[[Images], Images]) -> pa.Array:
    """Images through `change`, which sees values from 0 to 1. They keep the scale and the type that they came in."""
    if field.type != "image":
        raise SettingsError(f'--inject: "{field.name}" is not a column of images. Name one that is.')
    column = read_image(field, array, Limits())
    values = column.values.copy()
    white = 255.0 if values.dtype == np.uint8 or values.max(initial=0) > 16 else 1.0
    changed = change(values[marks].astype(np.float32) / np.float32(white)) * np.float32(white)
    values[marks] = changed.round() if values.dtype == np.uint8 else changed
    return tensor_array(values, column.absent)


def at_level(array: pa.Array, level: str) -> Marks:
    return flags(pc.equal(canonical(array), canonical(pa.array([level]))[0]))


def fill(array: pa.Array, marks: Marks, value: str | None) -> pa.Array:
    if value is None:
        return array.take(pa.array(np.arange(len(array)), mask=marks))
    return _with(array, np.flatnonzero(marks), pa.repeat(value, int(marks.sum())))


def shuffle(array: pa.Array, marks: Marks, rng: np.random.Generator) -> pa.Array:
    order = np.arange(len(array))
    order[marks] = rng.permutation(order[marks])
    return array.take(order)


def _with(array: pa.Array, rows: NDArray[np.intp], values: pa.Array) -> pa.Array:
    if not len(rows):
        return array
    order = np.arange(len(array))
    order[rows] = len(array) + np.arange(len(rows))
    return join([array, values]).take(order)
