"""The loops over the cells of segments, which are many and hold few records each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed


def add_contrasts(
    library: Library,
    totals: NDArray[np.float32],
    seats: NDArray[np.intp],
    cells: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    norms: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    means: NDArray[np.bool_],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`detection.breaks.segments.gaps.add_gaps`."""
    (_, room, probes), (sums, records, peers), count = totals.shape, cells, len(seats)
    if packed(totals, np.float32, 3, room, probes) is not totals or seats.min() < 0 or seats.max() >= room:
        raise ValueError("A kernel was given totals that it cannot add to.")
    common, said = np.zeros((2, probes))
    library.call(
        "add_contrasts",
        packed(seats, np.int64, count),
        count,
        room,
        probes,
        packed(sums, np.float64, count, 2, probes),
        packed(records, np.float64, count, probes),
        packed(peers, np.bool_, count, probes),
        *_norms(norms, room, probes),
        packed(means, np.bool_, probes),
        totals,
        common,
        said,
    )
    return common, said


def learn_contrasts(
    library: Library,
    ring: NDArray[np.float32],
    places: NDArray[np.int64],
    sound: NDArray[np.bool_],
    means: NDArray[np.bool_],
    floor: NDArray[np.float64],
    norms: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    cap: NDArray[Any],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`detection.breaks.segments.gaps.squared_gaps`."""
    (depth, _, room, probes), windows = ring.shape, len(sound)
    if places.size and (places.min() < 0 or places.max() >= depth):
        raise ValueError("A kernel was given windows beyond its ticks.")
    sums, peaks = np.zeros((2, room, probes)), np.zeros((2, 2, room, probes))
    library.call(
        "learn_contrasts",
        packed(ring, np.float32, depth, 3, room, probes),
        room,
        probes,
        *packed(places, np.int64, 2, windows),
        windows,
        packed(sound, np.bool_, windows, probes),
        packed(means, np.bool_, probes),
        packed(floor, np.float64, probes),
        *_norms(norms, room, probes),
        packed(cap, np.float32, room, probes),
        sums,
        peaks,
    )
    return sums, peaks


def _norms(norms: tuple[NDArray[Any], ...], *shape: int) -> list[NDArray[Any]]:
    return [packed(each, kind, *shape) for each, kind in zip(norms, (np.float64, np.float32, np.float64), strict=True)]
