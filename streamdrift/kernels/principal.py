"""A table's columns on their principal components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.columns import Columns
from streamdrift.kernels.library import Library, address, packed

# As principal.c declares it.
_INDICATOR = np.dtype([("codes", np.uintp), ("level", np.int32), ("weight", np.float32)], align=True)
_STRIP = 32


class Projection:
    """`encoders.views.Scalars` and then `encoders.pca.Principal`, whose parameters these are."""

    def __init__(
        self,
        factors: NDArray[Any],
        clip: float,
        levels: Sequence[NDArray[Any]],
        weights: NDArray[Any],
        mean: NDArray[Any],
        axes: NDArray[Any],
        deviations: NDArray[Any],
    ) -> None:
        self._clip, self._counts = float(clip), [len(each) for each in levels]
        self._width, self._tested = len(factors) + sum(self._counts), len(deviations)
        self._factors, self._mean = packed(factors, np.float32, len(factors)), packed(mean, np.float32, self._width)
        self._axes = packed(axes, np.float32, self._tested, self._width)
        self._weights, self._unit = packed(deviations**-2, np.float32, self._tested), float(deviations[0]) ** 2
        self._indicators = np.zeros(sum(self._counts), _INDICATOR)
        self._indicators["level"] = np.concatenate([np.zeros(0, np.int32), *levels])
        self._indicators["weight"] = np.repeat(weights, self._counts)

    def __call__(
        self, library: Library, numbers: Columns, categories: Sequence[NDArray[np.int32]]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The values (rows, components) and the scores (rows, 1 or 2)."""
        rows, codes = numbers.rows, [packed(each, np.int32, numbers.rows) for each in categories]
        indicators = self._indicators.copy()
        if codes or self._counts:
            indicators["codes"] = np.repeat(np.array([address(each) for each in codes], np.uintp), self._counts)
        # An odd number of strips keeps the rows from sharing cache sets.
        stride = (-(-rows // _STRIP) | 1) * _STRIP
        output = np.empty((self._tested + 1 + (self._tested < self._width), stride), np.float32)
        library.call(
            "project",
            numbers.table,
            packed(self._factors, np.float32, len(numbers)),
            len(numbers),
            self._clip,
            indicators,
            self._width,
            self._mean,
            self._axes,
            self._weights,
            self._tested,
            self._unit,
            rows,
            output,
            stride,
        )
        return output[: self._tested, :rows].T, output[self._tested :, :rows].T
