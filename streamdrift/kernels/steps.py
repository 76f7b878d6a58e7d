"""The two loops of breaks: windows against their band, and ties among near records."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed


def beyond_band(
    library: Library,
    terms: NDArray[np.float64],
    looks: int,
    windows: NDArray[np.int64],
    upward: NDArray[np.bool_],
    counts: NDArray[np.bool_],
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """`detection.breaks.steps.beyond_band`."""
    probes, found = len(upward), np.zeros(1, np.int64)
    room = 2 * looks * len(windows) * probes
    places, figures = np.empty((3, room), np.int64), np.empty((3, room))
    library.call(
        "find_steps",
        packed(terms, np.float64, looks + 2 * int(windows[-1]) - 1, 4, probes),
        looks,
        probes,
        packed(windows, np.int64, len(windows)),
        len(windows),
        packed(upward + 2 * counts, np.int64, probes),
        room,
        places,
        figures,
        found,
    )
    return places[:, : found[0]], figures[:, : found[0]]


def count_ties(
    library: Library, hashes: NDArray[np.uint32], ticks: NDArray[np.int64], near: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """`detection.breaks.measures.ties`."""
    columns, records = hashes.shape
    equal, others = np.empty((2, columns, records), np.int32)
    arrays = packed(hashes, np.uint32, columns, records), packed(ticks, np.int64, records)
    library.call("count_ties", arrays[0], columns, records, arrays[1], near, equal, others)
    return equal, others
