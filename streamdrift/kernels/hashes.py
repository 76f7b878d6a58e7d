"""Hashes of text, and of the numbers in records."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed
from streamdrift.kernels.text import checked


def hash_text(library: Library, edges: NDArray[np.integer], content: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """`schema.fingerprints.of_text`."""
    hashes = np.empty(len(edges) - 1, np.uint64)
    library.call("hash_text", *checked(edges, content), hashes)
    return hashes


def hash_numbers(
    library: Library,
    hashes: NDArray[np.uint64],
    values: NDArray[np.floating],
    absent: NDArray[np.bool_] | None,
    *,
    single: bool,
) -> NDArray[np.uint64]:
    """One step of `schema.fingerprints.of_records`, for a column of numbers. It may write over `hashes`."""
    rows = len(hashes)
    hashes, values = packed(hashes, np.uint64, rows), packed(values, np.float32 if single else np.float64, rows)
    marks = np.zeros(0, np.bool_) if absent is None else packed(absent, np.bool_, rows)
    library.call("hash_numbers", values, int(single), marks, len(marks), rows, hashes)
    return hashes
