"""The sums of a tick's sketch. The functions that these repeat are in `detection.breaks`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, changeable, packed

_CELLS, _POWERS = 4096, 320
# The doubles in a vector, at the most.
_WIDEST = 8


class Records(NamedTuple):
    """The `sizes` and `hashes` of a sketch as (columns, records), a weight for each, and the `bounds` of its ticks."""

    sizes: NDArray[np.float64]
    hashes: NDArray[np.uint32]
    weights: NDArray[np.float64]
    bounds: NDArray[np.int64]

    def checked(self) -> "Records":
        """The kernels take only such."""
        numbers, (columns, records), bounds = len(self.sizes), self.hashes.shape, self.bounds
        if numbers > columns or bounds[0] < 0 or bounds[-1] > records or (bounds[1:] < bounds[:-1]).any():
            raise ValueError("A kernel was given bounds beyond its records.")
        return Records(
            packed(self.sizes, np.float64, numbers, records),
            packed(self.hashes, np.uint32, columns, records),
            packed(self.weights, np.float64, records),
            packed(bounds, np.int64, len(bounds)),
        )


def find_sizes(library: Library, values: NDArray[np.float64], units: NDArray[np.float64]) -> NDArray[np.float64]:
    """`values.sizes`."""
    (columns, records), sizes = values.shape, np.empty(values.size + _WIDEST)
    own = packed(values, np.float64, columns, records)
    library.call("find_sizes", own, columns, records, packed(units, np.float64, columns), sizes)
    return sizes[: values.size].reshape(columns, records)


def add_numbers(
    library: Library,
    own: Records,
    values: NDArray[np.float64],
    deviations: tuple[NDArray[np.float64], NDArray[np.float64]],
    pairs: NDArray[np.int64],
    lines: NDArray[np.float64],
    powers: NDArray[np.float64],
    sums: NDArray[np.float64],
    places: Sequence[slice],
) -> None:
    """`measures.Measured._add_numbers`. `places` are those of sizes, scatter, precision, outside and pairs."""
    (columns, records), ticks = own.sizes.shape, len(own.bounds) - 1
    if pairs.size and (pairs.min() < 0 or pairs.max() >= columns):
        raise ValueError("A kernel was given pairs beyond its columns.")
    library.call(
        "add_numbers",
        packed(values, np.float64, columns, records),
        *(own.sizes, columns, records, own.weights, own.bounds, ticks),
        *(packed(each, np.float64, columns) for each in deviations),
        packed(pairs, np.int64, len(pairs), 2),
        packed(lines, np.float64, len(pairs), 2),
        len(pairs),
        packed(powers, np.float64, _POWERS),
        *_into(sums, ticks, places, [columns] * 4 + [len(pairs)]),
    )


def add_ties(
    library: Library,
    own: Records,
    equal: NDArray[np.integer],
    others: NDArray[np.integer],
    judged: NDArray[np.bool_],
    sums: NDArray[np.float64],
    places: Sequence[slice],
) -> NDArray[np.float32]:
    """`measures.Measured._add_ties`. `places` are those of ties, surprise, new values and lone gaps."""
    (columns, records), ticks = own.hashes.shape, len(own.bounds) - 1
    earlier, tied = max(equal.shape[1] - records, 0), np.empty((columns, records), np.float32)
    library.call(
        "add_ties",
        own.hashes,
        *(packed(each, np.int32, columns, earlier + records) for each in (equal, others)),
        earlier,
        packed(judged, np.bool_, columns, records),
        *(columns, records, own.weights, own.bounds, ticks, tied),
        *_into(sums, ticks, places, [columns] * 4),
    )
    return tied


def add_unfamiliar(
    library: Library,
    own: Records,
    tied: NDArray[np.float32],
    part: slice,
    known: tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float64]],
    sums: NDArray[np.float64],
    places: Sequence[slice],
) -> None:
    """`measures.Measured._add_unfamiliar`, for a `part` of the bounds. `places` are of outside, new and surprise."""
    (columns, records), numbers, bounds = own.hashes.shape, len(own.sizes), own.bounds[part]
    (counts, totals, ranges), ticks = known, len(bounds) - 1
    sums, probes, outside, new, surprise = _into(sums, ticks, places, (numbers, columns, columns))
    tied, excess = packed(tied, np.float32, columns, records), np.empty((columns, bounds[-1] - bounds[0]), np.float32)
    library.call(
        "add_unfamiliar",
        *(own.hashes, tied, columns, own.sizes, numbers, records, own.weights, bounds, ticks),
        packed(counts, np.float32, columns, _CELLS),
        packed(totals, np.float32, columns, 1),
        packed(ranges, np.float64, 2, numbers, 1),
        *(excess, sums, probes, outside, new),
    )
    # NumPy's logarithm of single floats is vectorised, and the C library's is not.
    np.log(excess, out=excess)
    library.call("add_surprise", tied, excess, columns, records, own.weights, bounds, ticks, sums, probes, surprise)


def finish_hashes(library: Library, words: NDArray[np.uint64], present: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """The end of `values.hashes_of`."""
    hashes, own = np.empty(words.shape, np.uint32), packed(words, np.uint64, *present.shape)
    library.call("finish_hashes", own, packed(present, np.bool_, *words.shape), hashes.size, hashes)
    return hashes


def _into(sums: NDArray[np.float64], ticks: int, places: Sequence[slice], counts: Sequence[int]) -> tuple[Any, ...]:
    """The sums, their probes, and the start of each of the `places`, at which so many probes will be written."""
    probes = sums.shape[2]
    found = [range(probes)[each] for each in places]
    if any(len(each) != count or each.step != 1 for each, count in zip(found, counts, strict=True)):
        raise ValueError("A kernel was given places that do not fit its columns.")
    return changeable(sums, np.float64, ticks, 2, probes), probes, *(each.start for each in found)
