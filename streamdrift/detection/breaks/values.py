"""The values of a sketch, in the forms that probes read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.detection.breaks.probes import Design
from streamdrift.kernels.measures import find_sizes, finish_hashes
from streamdrift.panes.ticks import Sketch
from streamdrift.schema import Frame, Schema, fingerprints

# Single precision holds six digits.
_DIGITS = 6
# Its square is still finite.
_LARGEST = 1e150
_ZEROS = np.zeros(10**_DIGITS + 1, np.int8)
for _power in range(1, _DIGITS + 1):
    _ZEROS[:: 10**_power] = _power
_LEAST_POWER = -160
POWERS: NDArray[Any] = 10.0 ** -np.arange(_LEAST_POWER, -_LEAST_POWER)


def exactly(values: NDArray[Any]) -> NDArray[np.float64]:
    """Rounded to multiples of 2 ** -16. Sums of those are exact, and so the same however a stream is batched."""
    rounded: NDArray[np.float64] = np.rint(np.multiply(values, 65536.0, dtype=np.float64)) / 65536
    return rounded


def numbers_of(frame: Frame, columns: Sequence[str]) -> NDArray[np.float64]:
    """(columns, records), with infinities made finite."""
    values = np.array([frame.columns[name].values for name in columns], np.float64).reshape(len(columns), len(frame))
    return np.clip(values, -_LARGEST, _LARGEST, out=values)


def sizes(values: NDArray[np.float64], unit: NDArray[np.float64]) -> NDArray[np.float64]:
    """The inverse hyperbolic sine (Burbidge, Magee and Robb 1988). NumPy's own is several times slower."""
    scaled = np.minimum(np.abs(values) / np.maximum(unit, 1 / _LARGEST)[:, None], _LARGEST)
    scaled += np.sqrt(scaled * scaled + 1)
    return np.copysign(np.log(scaled, out=scaled), values, out=scaled)


def precisions(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The power of ten of each value's last significant digit. Zero has none.

    Examples
    --------
    >>> precisions(np.array([1200, 7, -0.25, 0])).tolist()
    [2.0, 0.0, -2.0, nan]
    """
    size = np.minimum(np.abs(values), _LARGEST)
    unknown = ~(size > 1 / _LARGEST)
    size[unknown] = 1
    last: NDArray[np.float64] = np.floor(np.log(size) / np.log(10) + 1e-9) - (_DIGITS - 1)
    digits = size * POWERS.take((last - _LEAST_POWER).astype(np.intp)) + 0.5
    last += _ZEROS.take(digits.astype(np.intp), mode="clip")
    last[unknown] = np.nan
    return last


def sizes_of(frame: Frame, design: Design) -> NDArray[np.float64]:
    values, unit = numbers_of(frame, design.numbers.columns), design.numbers.unit
    return find_sizes(library, values, unit) if (library := kernels.compiled()) else sizes(values, unit)


def hashes_of(sketch: Sketch, schema: Schema, design: Design) -> NDArray[np.uint32]:
    fields = {field.name: field for field in schema.fields}
    words = np.empty((len(design.valued), len(sketch)), np.uint64)
    present = np.ones(words.shape, np.bool_)
    for row, name in enumerate(design.valued):
        column = sketch.frame.columns[name]
        words[row] = fingerprints.of_values(fields[name], column)
        if (absent := column.absent) is not None:
            present[row] = ~absent
    if library := kernels.compiled():
        return finish_hashes(library, words, present)
    return (fingerprints.scrambled(words).astype(np.uint32) | np.uint32(2**31)) * present


@dataclass(frozen=True)
class Values:
    """A sketch with its numbers' `sizes` and the `hashes` of its values, as (columns, records). 0 is an absent one."""

    sketch: Sketch
    sizes: NDArray[np.float64]
    hashes: NDArray[np.uint32]

    @classmethod
    def of(cls, sketch: Sketch, schema: Schema, design: Design) -> "Values":
        return cls(sketch, sizes_of(sketch.frame, design), hashes_of(sketch, schema, design))

    def part(self, first: int, end: int) -> slice:
        return slice(*self.sketch.ticks.searchsorted((first, end)).tolist())
