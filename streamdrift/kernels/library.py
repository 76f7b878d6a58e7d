"""Finding the compiled kernels that this processor can run, and calling them."""

import contextlib
import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamdrift.kernels.build import COPIES, FOLDER, file_name

_BYTES: Any = ctypes.c_char * 0


class Library:
    """One copy of the kernels. Raises OSError if it cannot be loaded."""

    def __init__(self, copy: str, folder: Path = FOLDER) -> None:
        self.copy, self._functions = copy, ctypes.CDLL(str(folder / file_name(copy)))

    def widest_lanes(self) -> int:
        return int(self._functions.widest_lanes())

    def call(self, name: str, *arguments: NDArray[Any] | int | float) -> None:
        """An array goes as the address of its first element, an int as int64_t, and a float as float."""
        if getattr(self._functions, name)(*map(_for_c, arguments)):
            raise MemoryError


def _for_c(argument: NDArray[Any] | int | float) -> Any:
    if isinstance(argument, np.ndarray):
        try:
            # Several times quicker than asking for the address, but only for an array that is contiguous and writable.
            return _BYTES.from_buffer(argument)
        except (TypeError, ValueError):
            return ctypes.c_void_p(address(argument))
    return ctypes.c_float(argument) if isinstance(argument, float) else ctypes.c_int64(argument)


def runnable(folder: Path = FOLDER) -> list[Library]:
    """The copies that were built and that this processor can run, the fastest last."""
    found: list[Library] = []
    with contextlib.suppress(OSError):
        found.append(Library("portable", folder))
        for lanes, copy in COPIES.items():
            if 4 < lanes <= found[0].widest_lanes():
                found.append(Library(copy, folder))
    return found


@cache
def _fastest() -> Library | None:
    return None if os.environ.get("STREAMDRIFT_KERNELS") == "off" else [None, *runnable()][-1]


def compiled() -> Library | None:
    """None if no kernels were built, or with STREAMDRIFT_KERNELS=off."""
    return _fastest()


def address(array: NDArray[Any]) -> int:
    place: int = array.__array_interface__["data"][0]
    return place


def packed(array: NDArray[Any], dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    """The array as C expects it, copied only if need be. Raises ValueError for another shape."""
    if array.shape != shape:
        raise ValueError(f"A kernel was given an array of shape {array.shape} in place of {shape}.")
    usable = array.dtype == dtype and (flags := array.flags).c_contiguous and flags.aligned
    return array if usable else np.array(array, dtype, order="C")


def changeable(array: NDArray[Any], dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    """An array that C is to write to. Raises ValueError if a copy would be needed."""
    if packed(array, dtype, *shape) is not array or not array.flags.writeable:
        raise ValueError("A kernel was given an array that it cannot write to.")
    return array
