"""Windows against their band, and ties among near records."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed


def make_terms(library: Library, sums: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """`detection.breaks.steps.terms_of`."""
    ticks, _, probes = sums.shape
    terms, own = np.empty((ticks, 4, probes)), packed(sums, np.float64, ticks, 2, probes)
    library.call("make_terms", own, packed(edges, np.float64, ticks, 2, probes), ticks, probes, terms)
    return terms


def scan_windows(
    library: Library,
    terms: NDArray[np.float64],
    looks: range,
    windows: NDArray[np.int64],
    kinds: tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.bool_]],
    clear_from: NDArray[np.int64],
    usual_records: NDArray[np.float64],
    levels: NDArray[np.float64],
    ignored: NDArray[np.bool_] | None,
) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float64]]:
    """`detection.breaks.steps.scan`, with a row for each high step, in no order.

    The `kinds` of probes are shares, counts and those that only rise.
    """
    probes, found = len(clear_from), np.zeros(1, np.int64)
    room, peaks = len(looks) * len(windows) * probes, np.empty((2, len(windows), probes), np.float32)
    places, figures = np.empty((room, 3), np.int64), np.empty((room, 5))
    library.call(
        "scan_windows",
        packed(terms, np.float64, len(looks) + 2 * int(windows[-1]) - 1, 4, probes),
        len(looks),
        looks.start,
        probes,
        packed(windows, np.int64, len(windows)),
        len(windows),
        *[packed(each, np.bool_, probes) for each in kinds],
        packed(clear_from, np.int64, probes),
        packed(usual_records, np.float64, probes),
        packed(levels, np.float64, *peaks.shape),
        0 if ignored is None else packed(ignored, np.bool_, len(looks), probes),
        peaks,
        places,
        figures,
        found,
    )
    return peaks, places[: found[0]], figures[: found[0]]


def count_ties(
    library: Library, hashes: NDArray[np.uint32], ticks: NDArray[np.int64], near: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """`detection.breaks.measures.ties`."""
    columns, records = hashes.shape
    equal, others = np.empty((2, columns, records), np.int32)
    arrays = packed(hashes, np.uint32, columns, records), packed(ticks, np.int64, records)
    library.call("count_ties", arrays[0], columns, records, arrays[1], near, equal, others)
    return equal, others
