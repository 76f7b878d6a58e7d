"""What breaks learn from the past, once in an epoch. The functions that these repeat are in `detection.breaks`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, changeable, packed

_DAYS, _PEAKS, _CELLS, _RANGE_DAYS = 29, 7, 4096, 28


class Slots(NamedTuple):
    """The arrays of a `past.Past`, which `checked` has found to fit each other."""

    subject_of: NDArray[np.int64]
    era: NDArray[np.int32]
    days: NDArray[np.int64]
    sums: NDArray[np.float32]
    eras: NDArray[np.int32]
    own: NDArray[np.float32]
    daily: NDArray[np.float64]
    mixed: NDArray[np.bool_]

    def checked(self) -> "Slots":
        slots, probes, subjects = self.sizes
        return Slots(
            _places(self.subject_of, subjects),
            changeable(self.era, np.int32, subjects),
            changeable(self.days, np.int64, _DAYS),
            changeable(self.sums, np.float32, slots, _DAYS, 2, probes),
            changeable(self.eras, np.int32, slots, _DAYS, subjects),
            changeable(self.own, np.float32, slots, _DAYS, 2, probes),
            changeable(self.daily, np.float64, _DAYS, 2, probes),
            changeable(self.mixed, np.bool_, _DAYS),
        )

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The slots of a day, the probes and the subjects."""
        return len(self.sums), len(self.subject_of), len(self.era)


def add_slots(
    library: Library, past: Slots, slots: NDArray[np.int64], sums: NDArray[np.float64], eras: NDArray[np.int32]
) -> None:
    """`past.Past._add`."""
    ticks, (_, probes, subjects) = len(slots), past.sizes
    own = packed(sums, np.float64, ticks, 2, probes), packed(eras, np.int32, ticks, subjects)
    held = past.subject_of, past.era, past.sums, past.eras
    library.call("add_slots", packed(slots, np.int64, ticks), *own, ticks, *past.sizes, *held)


def refresh_days(library: Library, past: Slots, rows: list[int]) -> None:
    """`past.Past._refresh`."""
    held = past.subject_of, past.era, past.sums, past.eras, past.own, past.daily, past.mixed
    library.call("refresh_days", np.array(rows, np.int64), len(rows), *past.sizes, *held)


def find_band(
    library: Library,
    past: Slots,
    first: int,
    end: int,
    kinds: tuple[NDArray[np.bool_], NDArray[np.bool_]],
    prior: NDArray[np.float64],
    *,
    seasonal: bool,
) -> NDArray[np.float64]:
    """`past.Past._band`. The `kinds` of probes are shares and counts."""
    slots, probes, _ = past.sizes
    band, held = np.empty((end - first, 2, probes)), (past.days, past.own, past.sums, past.daily, past.mixed, past.era)
    shares, counts = packed(kinds[0], np.bool_, probes), packed(kinds[1], np.bool_, probes)
    of_probes = past.subject_of, shares, counts, packed(prior, np.float64, probes)
    library.call("find_band", first, len(band), slots, seasonal, probes, *held, *of_probes, band)
    return band


class Gauges(NamedTuple):
    """Of a `clustering.Clustering`: the `places` of its gauges, and for every probe whether it is one of the `shares`
    and its `pool`, of which there are so many `pools`.
    """

    places: NDArray[np.int64]
    shares: NDArray[np.bool_]
    pool: NDArray[np.int64]
    pools: int
    windows: NDArray[np.int64]

    def checked(self) -> "Gauges":
        probes = len(self.pool)
        of_probes = packed(self.shares, np.bool_, probes), _places(self.pool, self.pools)
        windows = _places(self.windows - 1, 2**31) + 1
        return Gauges(_places(self.places, probes), *of_probes, self.pools, windows)


def square_residuals(
    library: Library, gauges: Gauges, terms: NDArray[np.float64], sound: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """`clustering.Clustering._squares`."""
    (places, shares, pool, pools, windows), (ticks, probes) = gauges, (len(terms), len(gauges.pool))
    own = packed(terms, np.float64, ticks, 4, probes), packed(sound, np.bool_, ticks, probes), ticks, probes
    sums = np.zeros((1 + len(windows), pools))
    library.call("square_residuals", *own, places, len(places), shares, pool, pools, windows, len(windows), sums)
    return sums


def count_exposure(
    library: Library, terms: NDArray[np.float64], sums: NDArray[np.float64], sound: NDArray[np.bool_], *, timed: bool
) -> tuple[NDArray[np.float64], int]:
    """`bad_days.exposure`."""
    (ticks, probes), scored = sound.shape, np.zeros(1, np.int64)
    own = packed(terms, np.float64, ticks, 4, probes), packed(sums, np.float64, ticks, 2, probes)
    counts = np.zeros((2, probes))
    library.call("count_exposure", *own, packed(sound, np.bool_, ticks, probes), ticks, probes, timed, counts, scored)
    return counts, int(scored[0])


def count_values(
    library: Library,
    sizes: NDArray[np.float64],
    hashes: NDArray[np.uint32],
    kept: NDArray[np.bool_],
    fading: float,
    day: int,
    counts: NDArray[np.float32],
    extremes: NDArray[np.float32],
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """`known.Known._count`."""
    (columns, records), numbers = hashes.shape, len(sizes)
    totals, ranges = np.empty((columns, 1), np.float32), np.empty((2, numbers, 1))
    library.call(
        "count_values",
        packed(hashes, np.uint32, columns, records),
        columns,
        packed(sizes, np.float64, numbers, records),
        numbers,
        records,
        packed(kept, np.bool_, columns, records),
        float(fading),
        day,
        changeable(counts, np.float32, columns, _CELLS),
        changeable(extremes, np.float32, _RANGE_DAYS, 2, numbers),
        totals,
        ranges,
    )
    return totals, ranges


def keep_peaks(
    library: Library,
    peaks: list[NDArray[np.float32]],
    day: int,
    expired: int,
    held: NDArray[np.float32],
    days: NDArray[np.int32],
) -> None:
    """`bad_days.BadDays._keep`."""
    shape = held.shape[1:]
    new = packed(np.array(peaks, np.float32).reshape(-1, *shape), np.float32, len(peaks), *shape)
    into = changeable(held, np.float32, _PEAKS, *shape), changeable(days, np.int32, _PEAKS, *shape)
    library.call("keep_peaks", new, len(new), held.size // _PEAKS, day, expired, *into)


def find_levels(
    library: Library,
    peaks: NDArray[np.float32],
    noise: NDArray[np.float32],
    ticks: NDArray[np.float64],
    rarity: NDArray[np.float64],
    natural: NDArray[np.bool_],
    inflation: float,
) -> NDArray[np.float64]:
    """`bad_days.BadDays._return_levels`."""
    windows, probes = noise.shape
    levels = np.empty((2, windows, probes))
    library.call(
        "find_levels",
        packed(peaks, np.float32, _PEAKS, 2, windows, probes),
        windows,
        probes,
        packed(noise, np.float32, windows, probes),
        packed(ticks, np.float64, probes),
        packed(rarity, np.float64, probes),
        packed(natural, np.bool_, probes),
        np.array([inflation], np.float64),
        levels,
    )
    return levels


def _places(places: NDArray[np.int64], among: int) -> NDArray[np.int64]:
    if places.min(initial=0) < 0 or places.max(initial=-1) >= among:
        raise ValueError("A kernel was given places beyond its array.")
    return packed(places, np.int64, len(places))
