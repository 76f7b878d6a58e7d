"""The loop that reads every character of a text."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed


def add_ngrams(
    library: Library,
    characters: NDArray[np.uint32],
    sizes: NDArray[np.int64],
    lengths: Sequence[int],
    multiplier: int,
    rarity: NDArray[np.float64],
    bucket_bits: int,
    width: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`encoders.ngrams.Ngrams.sums`, for texts of these `sizes`. `width` is a power of two."""
    edges = np.r_[0, np.cumsum(sizes, dtype=np.int64)]
    sums, rarities = np.zeros((len(sizes), width)), np.empty(len(sizes))
    library.call(
        "add_ngrams",
        packed(characters, np.uint32, int(edges[-1])),
        edges,
        len(sizes),
        np.array(lengths, np.int64),
        len(lengths),
        multiplier,
        packed(rarity, np.float64, 2**bucket_bits),
        bucket_bits,
        width.bit_length() - 1,
        sums,
        rarities,
    )
    return sums, rarities
