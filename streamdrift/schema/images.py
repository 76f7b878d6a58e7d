"""Images, as arrays or as the bytes of a file."""

import base64
import io
import json
import math
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.errors import require
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Column, if_any
from streamdrift.schema.spelling import matches, without_missing
from streamdrift.schema.vectors import BRACKETED, read_rows
from streamdrift.settings.values import Limits
from streamdrift.tables.arrays import is_bytes, is_list, is_tensor, is_text, plain

# PNG, JPEG, GIF and WebP in base64, bare or as a data URL.
BASE64_IMAGE = r"(?s)(?:data:image/[a-z+]+;base64,|iVBORw0KGg|/9j/|R0lGOD|UklGR).{20,}"

SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"II*\0", b"MM\0*", b"BM")
# Pillow reads many more, some of them by running other programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP")
_CHANNELS = (1, 3, 4)
_MODES = {1: "L", 2: "LA", 4: "RGBA"}
# Pillow unpacks pixels without the interpreter's lock. In a smaller file most of the work is Python's, on the header.
_LARGE_FILE_BYTES = 8192
# Each holds one image at its full size.
_MOST_THREADS = 4


def array_shape(array: pa.Array) -> tuple[int, ...]:
    """The shape of the first value of an array of tensors, nested lists or their text."""
    if is_tensor(array.type):
        return tuple(array.type.shape)
    present = array.drop_null()
    if not len(present):
        return ()
    value = present[0].as_py()
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return ()
    shape = []
    while isinstance(value, list) and value:
        shape.append(len(value))
        value = value[0]
    return tuple(shape)


def channels_last(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """(height, width, channels) for an array of this shape, or None if it cannot be an image."""
    if len(shape) == 2:
        return (*shape, 1)
    if len(shape) == 3:
        return (*shape[1:], shape[0]) if shape[0] in _CHANNELS and shape[2] not in _CHANNELS else shape
    return None


def read_image(field: Field, column: pa.Array, limits: Limits) -> Column:
    """Files are scaled to the field's shape. An array of another shape, or a file that cannot be read, is invalid."""
    array = plain(column)
    if is_text(array.type):
        array = without_missing(array)
    if is_bytes(array.type) or (is_text(array.type) and not matches(array, BRACKETED).any()):
        return _read_files(field, array, limits)
    found = read_rows(array, math.prod(field.shape), keep_bytes=field.precision == "byte")
    good = array if found.absent is None else array.filter(pa.array(~found.absent))
    shape = array_shape(good) if is_tensor(array.type) or is_list(array.type) or is_text(array.type) else ()
    if len(shape) > 1 and channels_last(shape) != field.shape and shape != field.shape:
        present = np.ones(len(array), bool) if found.missing is None else ~found.missing
        return Column(np.zeros((len(array), *field.shape), found.values.dtype), found.missing, if_any(present))
    if len(shape) == 3 and shape != field.shape:
        values = np.ascontiguousarray(found.values.reshape(-1, *shape).transpose(0, 2, 3, 1))
    else:
        values = found.values.reshape(-1, *field.shape)
    return Column(values, found.missing, found.invalid)


def _read_files(field: Field, array: pa.Array, limits: Limits) -> Column:
    values = np.zeros((len(array), *field.shape), np.uint8 if field.precision == "byte" else np.float32)
    missing, invalid = np.zeros(len(array), bool), np.zeros(len(array), bool)

    def read(row: int) -> None:
        if not (encoded := array[row].as_py()):
            missing[row] = True
        elif (pixels := _decoded(encoded, limits, field.shape)) is None:
            invalid[row] = True
        else:
            values[row] = pixels

    large = len(array) > 1 and array.nbytes > _LARGE_FILE_BYTES * len(array)
    threads = min(pa.cpu_count(), _MOST_THREADS) if large else 1
    with _QUIETLY, ThreadPoolExecutor(threads, "streamdrift-decode") as pool:
        list((pool.map if threads > 1 else map)(read, range(len(array))))
    return Column(values, if_any(missing), if_any(invalid))


def decode(content: bytes | str, limits: Limits, shape: tuple[int, ...] | None = None) -> NDArray[Any] | None:
    """(height, width, channels) bytes, or None for a file that is damaged or past the limit on pixels."""
    with _QUIETLY:
        return _decoded(content, limits, shape)


def _decoded(content: bytes | str, limits: Limits, shape: tuple[int, ...] | None) -> NDArray[Any] | None:
    pillow, operations = require("PIL.Image", "images"), require("PIL.ImageOps", "images")
    try:
        if isinstance(content, str):
            content = base64.b64decode(content.rpartition(",")[2])
        image = pillow.open(io.BytesIO(content), formats=_FORMATS)
        if limits.image_pixels is not None and image.width * image.height > limits.image_pixels:
            return None
        if shape:
            image.draft(None, (2 * max(shape), 2 * max(shape)))
        operations.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey at 255.
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        channels = shape[2] if shape else 1 if image.mode in ("1", "L", "LA", "F") else 3
        if image.mode != (mode := _MODES.get(channels, "RGB")):
            image = image.convert(mode)
        if shape and image.size != (shape[1], shape[0]):
            image = image.resize((shape[1], shape[0]), pillow.Resampling.BILINEAR)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, channels)
    except (OSError, ValueError, SyntaxError, TypeError, pillow.DecompressionBombError):
        return None


class _Quietly:
    """Hides Pillow's warnings while any thread is inside.

    The filters belong to the process, so two threads that each saved and restored them could leave them off for good.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._saved = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._saved.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._saved.close()


_QUIETLY = _Quietly()
