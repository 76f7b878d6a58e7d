"""Columns of text, whose values lie between their `edges` in one array of bytes."""

import numpy as np
from numpy.typing import NDArray

from streamdrift.kernels.library import Library, packed

# As times.c has them: a value in another form, an instant, and a time on the wall clock.
UNREAD, ZONED, WALL = range(3)


def read_times(
    library: Library, edges: NDArray[np.integer], content: NDArray[np.uint8]
) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """The microseconds and the form of each value. It reads those like 2024-03-11T09:00:00.25+01:00."""
    times, forms = np.empty(len(edges) - 1, np.int64), np.empty(len(edges) - 1, np.uint8)
    library.call("read_times", *checked(edges, content), times, forms)
    return times, forms


def checked(edges: NDArray[np.integer], content: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.int64], int]:
    """The arguments by which a kernel takes such a column."""
    if edges[0] < 0 or edges[-1] > len(content) or (edges[1:] < edges[:-1]).any():
        raise ValueError(f"A kernel was asked for text outside the {len(content)} bytes that it was given.")
    return packed(content, np.uint8, len(content)), packed(edges, np.int64, len(edges)), len(edges) - 1
