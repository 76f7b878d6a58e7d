"""Hashes of text."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed


def hash_text(library: Library, edges: NDArray[np.integer], content: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """`schema.fingerprints.of_text` of the values that lie between the `edges` in `content`."""
    if edges[0] < 0 or edges[-1] > len(content) or (edges[1:] < edges[:-1]).any():
        raise ValueError(f"A kernel was asked for text outside the {len(content)} bytes that it was given.")
    hashes = np.empty(len(edges) - 1, np.uint64)
    library.call(
        "hash_text", packed(content, np.uint8, len(content)), packed(edges, np.int64, len(edges)), len(hashes), hashes
    )
    return hashes
