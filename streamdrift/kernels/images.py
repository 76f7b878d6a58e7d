"""The loops that read every pixel: fingerprints, shrinking, quality and edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed

# CELLS and WINDOW_ROW of images.c.
_MOST_CELLS, _WINDOW_ROW = 6, 16


def _bytes_or_floats(array: NDArray[Any]) -> NDArray[Any]:
    return packed(array, np.uint8 if array.dtype == np.uint8 else np.float32, *array.shape)


def hash_arrays(library: Library, rows: NDArray[Any], weights: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """`schema.fingerprints.of_arrays`."""
    (count, width), words = rows.shape, np.zeros(len(rows), np.uint64)
    name = "hash_bytes" if rows.dtype == np.uint8 else "hash_floats"
    library.call(name, _bytes_or_floats(rows), count, width, packed(weights, np.uint64, width), words)
    return words


def add_blocks(library: Library, images: NDArray[np.uint8], bands: int, blocks: int) -> NDArray[np.float32]:
    """`encoders.pixels.block_sums`."""
    rows, height, width, channels = images.shape
    if not (0 < bands <= height and 0 < blocks <= width):
        raise ValueError(f"A kernel was asked for {bands} by {blocks} blocks of {height} by {width} pixels.")
    sums = np.empty((rows, bands, blocks, channels), np.float32)
    library.call("add_blocks", packed(images, np.uint8, *images.shape), *images.shape, bands, blocks, sums)
    return sums


def measure_quality(library: Library, images: NDArray[Any], white: float) -> NDArray[np.float32]:
    """`encoders.pixels.Quality`."""
    rows, height, width, channels = images.shape
    measures, are_bytes = np.empty((rows, channels + 6), np.float32), int(images.dtype == np.uint8)
    sizes = rows, height, width, channels
    library.call("measure_quality", _bytes_or_floats(images), are_bytes, *sizes, float(white), measures)
    return measures


def pool_edges(
    library: Library,
    images: NDArray[Any],
    contrast: float,
    fine: Sequence[NDArray[np.float64]],
    coarse: Sequence[NDArray[np.float64]],
) -> NDArray[np.float64]:
    """`encoders.edges.Edges.pooled`."""
    rows, height, width, channels = images.shape
    grids: list[Any] = []
    for windows in (fine, coarse):
        cells = max(each.shape[1] for each in windows)
        if cells > _MOST_CELLS:
            raise ValueError(f"A kernel was given {cells} cells along a side, and has room for {_MOST_CELLS}.")
        both = np.zeros((height + width, _WINDOW_ROW))
        for into, each in zip((both[:height], both[height:]), windows, strict=True):
            into[:, : each.shape[1]] = packed(each, np.float64, len(into), min(cells, len(into)))
        grids += [both, cells]
    greys, colours = (down.shape[1] * across.shape[1] for down, across in (fine, coarse))
    pooled = np.empty((rows, 9 * greys + (channels > 1) * channels * colours))
    floats = packed(images, np.float32, *images.shape)
    library.call("pool_edges", floats, rows, height, width, channels, float(contrast), *grids, pooled)
    return pooled
