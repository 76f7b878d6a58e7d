"""The two loops of the search for a cause: the chance of each number, and of many under each of nature's moves."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdrift.kernels.library import Library, packed

_KNOTS, _SPREADS, _TEXTURES, _URNS = 561, 6, 4, 5
# The fields of `Law` in laws.c, in its order, with the length of each.
_LAW = {"least": 1, "unit": 1, "knots": _KNOTS, "shape": 2 + _KNOTS, "anywhere": _KNOTS, "specials": 4, "fixed": 4}
_LAW |= {"grids": 12, "weights": 13, "spreads": _SPREADS, "novelties": _TEXTURES - 1, "concentrations": _URNS}


class Law:
    """A `diagnosis.causes.number_law.NumberLaw` whose usual values are `ascending`, as C reads it.

    A shape is its centre, its scale and then its table.
    """

    def __init__(self, library: Library, ascending: NDArray[np.float64], **parts: ArrayLike) -> None:
        fields = [packed(np.atleast_1d(parts[name]), np.float64, length) for name, length in _LAW.items()]
        self._library, self._law = library, np.concatenate([*fields, [len(ascending)], ascending], dtype=np.float64)

    def chances(self, low: NDArray[np.float64], high: NDArray[np.float64], lattice: bool) -> NDArray[np.float64]:
        """`NumberLaw.chances`."""
        ends, found = packed(np.array([low, high]), np.float64, 2, len(low)), np.empty(len(low))
        self._library.call("number_chances", self._law, ends, len(low), int(lattice), found)
        return found

    def likelihoods(
        self,
        low: NDArray[np.float64],
        high: NDArray[np.float64],
        counts: NDArray[np.intp],
        shifts: NDArray[np.float64],
        own_shape: NDArray[np.float64],
        priors: NDArray[np.float64],
        most: int,
    ) -> NDArray[np.float64]:
        """`NumberLaw._likelihoods`."""
        laws = len(shifts) * _SPREADS + 1
        priors = packed(priors, np.float64, _TEXTURES, laws)
        # The last texture may be ruled out, and is then not ranked.
        found = np.empty((min(most, (_TEXTURES - 1 + bool(priors[-1, 0] > -np.inf)) * laws), _URNS))
        self._library.call(
            "number_likelihoods",
            self._law,
            packed(np.array([low, high]), np.float64, 2, len(counts)),
            packed(counts, np.int64, len(counts)),
            len(counts),
            packed(shifts, np.float64, len(shifts)),
            len(shifts),
            packed(own_shape, np.float64, 2 + _KNOTS),
            priors,
            len(found),
            found,
        )
        return found.T
