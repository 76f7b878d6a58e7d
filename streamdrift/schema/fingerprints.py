"""Hashes of values and of whole records. They depend on nothing but the content, so every reader gets the same."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.kernels import compiled
from streamdrift.kernels.hashes import hash_numbers, hash_text
from streamdrift.kernels.images import hash_arrays
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import UNSEEN, Column, Frame
from streamdrift.tables.arrays import is_text, utf8

_ODD = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_VALUES = 2**16
# Of a record's hash. The other bits of a word are left for its tick, so that one sort orders by both.
KEY_BITS = 44


def scrambled(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014), in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def of_text(text: pa.Array) -> NDArray[np.uint64]:
    """Eight bytes at a time. A null counts as the empty string."""
    text = text if is_text(text.type) else text.cast(pa.large_string())
    edges, content = utf8(text.fill_null("") if text.null_count else text)
    if library := compiled():
        return hash_text(library, edges, content)
    padded = np.concatenate([content, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    lengths = np.diff(edges)
    counts = lengths // 8 + 1
    ends = np.cumsum(counts)
    within = np.arange(counts.sum()) - np.repeat(ends - counts, counts)
    words = word_at[np.repeat(edges[:-1], counts) + 8 * within]
    words[ends - 1] &= (np.uint64(1) << (8 * (lengths % 8)).astype(np.uint64)) - np.uint64(1)
    words[ends - 1] |= np.uint64(1) << (8 * (lengths % 8)).astype(np.uint64)
    words += (within + 1).astype(np.uint64) * _ODD
    return np.add.reduceat(scrambled(words), ends - counts) if len(text) else words


def of_values(field: Field, column: Column) -> NDArray[np.uint64]:
    """Equal for equal values, and for all absent ones. They are not scrambled."""
    words: NDArray[np.uint64]
    values = column.values
    if field.type == "text":
        return np.zeros(len(values), np.uint64) if column.text is None else of_text(column.text)
    if field.shape:
        width = int(np.prod(field.shape))
        return of_arrays(values.reshape(len(values), width), _weights(width))
    if field.type == "number":
        # Adding zero makes the two zeros one.
        if field.precision == "single":
            words = np.add(values, 0, dtype=np.float32).view(np.uint32).astype(np.uint64)
        else:
            words = np.add(values, 0, dtype=np.float64).view(np.uint64)
            # A round number has nothing in its low bits, and multiplying carries bits only upward.
            words ^= words >> np.uint64(32)
        if (absent := column.absent) is not None:
            words[np.flatnonzero(absent)] = _ODD
        return np.asarray(words)
    codes: NDArray[np.uint64] = values.astype(np.int64).view(np.uint64)
    if column.text is not None and len(unseen := np.flatnonzero(values == UNSEEN)):
        codes[unseen] = of_text(column.text.take(unseen))
    return codes


@lru_cache(maxsize=8)
def _weights(width: int) -> NDArray[np.uint64]:
    return scrambled(np.arange(1, width + 1, dtype=np.uint64) * _ODD) | np.uint64(1)


def of_arrays(rows: NDArray[np.generic], weights: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The bits of each row's values in single precision, times odd `weights`, summed."""
    if library := compiled():
        return hash_arrays(library, rows, weights)
    words, step = np.empty(len(rows), np.uint64), max(1, _BLOCK_VALUES // rows.shape[1])
    for start in range(0, len(rows), step):
        block = np.ascontiguousarray(rows[start : start + step], np.float32).view(np.uint32)
        words[start : start + step] = np.einsum("ij,j->i", block, weights)
    return words


def of_records(frame: Frame, fields: Sequence[Field], *, timed: bool) -> NDArray[np.uint64]:
    """From the id, these fields and, if `timed`, the event time.

    Records with gaps may agree for want of values, so without an id those always take their time too.
    """
    words = np.zeros(len(frame), np.uint64) if frame.ids is None else of_text(frame.ids)
    for field in fields:
        column = frame.columns[field.name]
        if field.type == "number" and (library := compiled()):
            words = hash_numbers(library, words, column.values, column.absent, single=field.precision == "single")
        else:
            words *= _ODD
            words += of_values(field, column)
    if frame.times is not None:
        gaps = [gap for field in fields if (gap := frame.columns[field.name].absent) is not None]
        if timed or (gaps and frame.ids is None):
            words += scrambled(frame.times.astype(np.uint64)) * (timed or np.logical_or.reduce(gaps))
    return scrambled(words) >> np.uint64(64 - KEY_BITS)
