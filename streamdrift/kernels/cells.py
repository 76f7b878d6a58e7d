"""The loops over the cells of segments, which are many and hold few records each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, changeable, packed

_CHANNELS = 9


def add_contrasts(
    library: Library,
    totals: NDArray[np.float32],
    seats: NDArray[np.intp],
    cells: tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any] | None],
    norms: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    means: NDArray[np.bool_],
) -> NDArray[np.float64]:
    """`detection.breaks.segments.gaps.add_gaps`."""
    (_, room, probes), (sums, most, heard, apart), count = totals.shape, cells, len(seats)
    if min(listed := seats.tolist()) < 0 or max(listed) >= room:
        raise ValueError("A kernel was given seats beyond its totals.")
    common = np.empty(probes)
    library.call(
        "add_contrasts",
        packed(seats, np.int64, count),
        count,
        room,
        probes,
        packed(sums, np.float64, count, 2, probes),
        packed(most, np.float64, room),
        packed(heard, np.bool_, probes),
        0 if apart is None else packed(apart, np.bool_, room, probes),
        *_norms(norms, room, probes),
        packed(means, np.bool_, probes),
        changeable(totals, np.float32, 3, room, probes),
        common,
    )
    return common


def screen_contrasts(
    library: Library,
    ring: NDArray[np.float32],
    end: int,
    windows: NDArray[np.int64],
    limits: tuple[NDArray[np.float32], NDArray[np.float64], float],
    means: NDArray[np.bool_],
    floor: NDArray[np.float64],
    norms: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
) -> NDArray[np.int64]:
    """`detection.breaks.segments.contrasts.Contrasts._reaching`. The dispersion is that of every window."""
    (places, _, room, probes), (bounds, least, part), count = ring.shape, limits, len(windows)
    reached = np.empty(1 + bounds.size, np.int64)
    library.call(
        "screen_contrasts",
        *(packed(ring, np.float32, places, 3, room, probes), places, end, room, probes),
        *(packed(windows, np.int64, count), count),
        *(packed(bounds, np.float32, count, room, probes), packed(least, np.float64, 2, count, probes), float(part)),
        packed(means, np.bool_, probes),
        packed(floor, np.float64, probes),
        packed(norms[0], np.float64, room, probes),
        packed(norms[1], np.float32, count, room, probes),
        packed(norms[2], np.float64, room, probes),
        reached,
    )
    return reached[1 : 1 + reached[0]]


def suspect_traffic(
    library: Library,
    ring: NDArray[np.float64],
    end: int,
    windows: NDArray[np.int64],
    least: NDArray[np.float64],
    dispersion: NDArray[np.float32],
    loss: float,
) -> bool:
    """`detection.breaks.segments.traffic.Traffic.suspect`."""
    (places, _, room), count, suspect = ring.shape, len(windows), np.zeros(1, np.bool_)
    library.call(
        "suspect_traffic",
        *(packed(ring, np.float64, places, _CHANNELS, room), places, end, _CHANNELS, room),
        *(packed(windows, np.int64, count), count, packed(least, np.float64, count)),
        *(packed(dispersion, np.float32, count, room), float(loss), suspect),
    )
    return bool(suspect[0])


def add_levels(
    library: Library,
    ring: NDArray[np.float32],
    places: NDArray[np.int64],
    sound: NDArray[np.bool_],
    sums: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """`detection.breaks.segments.gaps.add_levels`."""
    (_, _, room, probes), weighed = ring.shape, np.zeros(sound.shape, np.bool_)
    library.call("add_levels", *_windows(ring, places, sound), changeable(sums, np.float64, 2, room, probes), weighed)
    return weighed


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
    room, probes = ring.shape[2:]
    sums, peaks = np.zeros((2, room, probes)), np.zeros((2, 2, room, probes))
    library.call(
        "learn_contrasts",
        *_windows(ring, places, sound),
        packed(means, np.bool_, probes),
        packed(floor, np.float64, probes),
        *_norms(norms, room, probes),
        packed(cap, np.float32, room, probes),
        sums,
        peaks,
    )
    return sums, peaks


def _windows(ring: NDArray[np.float32], places: NDArray[np.int64], sound: NDArray[np.bool_]) -> tuple[Any, ...]:
    (depth, _, room, probes), windows = ring.shape, len(sound)
    if places.size and (places.min() < 0 or places.max() >= depth):
        raise ValueError("A kernel was given windows beyond its ticks.")
    between = *packed(places, np.int64, 2, windows), windows, packed(sound, np.bool_, windows, probes)
    return packed(ring, np.float32, depth, 3, room, probes), room, probes, *between


def _norms(norms: tuple[NDArray[Any], ...], *shape: int) -> list[NDArray[Any]]:
    return [
        packed(norms[0], np.float64, *shape),
        packed(norms[1], np.float32, *shape),
        packed(norms[2], np.float64, *shape),
    ]
