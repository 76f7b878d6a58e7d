"""What an image shows, without a model: histograms of oriented gradients (Dalal and Triggs, 2005), and a thumbnail."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from streamdrift.core.ports import State
from streamdrift.encoders.stages import Array, Step
from streamdrift.kernels import compiled
from streamdrift.kernels.images import pool_edges

# These five were chosen by how often an image's nearest neighbours share its class: docs/benchmarks/content.md.
# Cells along a side.
_FINE, _COARSE = 6, 4
# The deviation of a cell's Gaussian window, in cells. Windows overlap, so a small move changes little.
_WINDOW = 0.45
# Beside the gradients, each thumbnail then has about half their spread in a photograph.
_BRIGHTNESS, _COLOUR = 0.2, 0.4

# Few enough to stay in the processor's cache.
_PIXELS_AT_ONCE = 2**16


@dataclass(eq=False)
class Edges(Step):
    """From the vectors of `Pixels`, which have this `shape`: in each cell of a grid, how strong the edges in each of
    eight directions are, and then the brightness and the colour of each cell.

    Images of one kind lie closer in these than in their pixels. `contrast` is the unit of a pixel.
    """

    shape: Sequence[int]
    contrast: float

    def __post_init__(self) -> None:
        self._fine, self._coarse = ([_windows(side, cells) for side in self.shape[:2]] for cells in (_FINE, _COARSE))

    @classmethod
    def fit(cls, pixels: Array, shape: Sequence[int]) -> "Edges":
        return cls(tuple(shape), float(pixels.std(dtype=np.float64)) or 1.0)

    def __call__(self, rows: Array) -> Array:
        cells = math.prod(windows.shape[1] for windows in self._fine)
        with np.errstate(over="ignore", invalid="ignore"):
            pooled = self.pooled(rows.reshape(-1, *self.shape))
            edges, grey, colours = np.split(pooled, [8 * cells, 9 * cells], axis=1)
            # The root keeps a few strong edges from drowning the faint ones (Arandjelović and Zisserman, 2012).
            return np.hstack([np.sqrt(edges), _BRIGHTNESS * grey, _COLOUR * colours], dtype=np.float32)

    def pooled(self, images: Array) -> Array:
        """For each image, the cells of the eight directions, of the grey, and of each colour if it has several."""
        if library := compiled():
            return pool_edges(library, images, self.contrast, self._fine, self._coarse)
        size = max(1, _PIXELS_AT_ONCE // math.prod(self.shape[:2]))
        return np.concatenate([self._of(images[start : start + size]) for start in range(0, len(images), size)])

    def _of(self, images: Array) -> Array:
        # (channels, height, width, images), since NumPy is slow on short last axes.
        planes = np.divide(images.transpose(3, 1, 2, 0), self.contrast, dtype=np.float32, order="C")
        grey = planes.mean(axis=0)
        parts = [_pooled(part, self._fine) for part in chain(_directions(grey), [grey])]
        if len(planes) > 1:
            parts += [_pooled(plane - grey, self._coarse) for plane in planes]
        return np.ascontiguousarray(np.concatenate(parts).T)

    def describe(self) -> str:
        return "the directions of edges and a thumbnail"

    def state(self) -> State:
        return {"stage": "edges", "shape": self.shape, "contrast": self.contrast}


def _windows(pixels: int, cells: int) -> Array:
    """(pixels, cells), with each cell's weights adding up to 1."""
    cells = min(cells, pixels)
    offsets = (np.arange(pixels)[:, None] + 0.5) * cells / pixels - (np.arange(cells) + 0.5)
    weights: Array = np.exp(-0.5 * (offsets / _WINDOW) ** 2)
    weights /= weights.sum(axis=0)
    return weights


def _pooled(plane: Array, windows: Sequence[Array]) -> Array:
    """In double precision, so that an image that repeats gets the same single-precision result in any batch."""
    bands = windows[0].T @ plane.reshape(len(plane), -1).astype(np.float64)
    return np.asarray(windows[1].T @ bands.reshape(-1, *plane.shape[1:])).reshape(-1, plane.shape[2])


def _directions(grey: Array) -> Iterator[Array]:
    """Sobel's gradient, split between the nearest axis and the nearest diagonal. Only the positive parts count.

    Each overwrites the last.
    """
    padded = np.pad(grey / 8, ((1, 1), (1, 1), (0, 0)), "edge")
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    x = across[2:] + across[:-2] + 2 * across[1:-1]
    y = down[:, 2:] + down[:, :-2] + 2 * down[:, 1:-1]
    part, zero = np.empty_like(x), np.zeros_like(x)
    for _ in range(4):
        np.subtract(x, np.abs(y, out=part), out=part)
        yield np.maximum(part, zero, out=part)
        np.multiply(np.minimum(x, y, out=part), math.sqrt(2), out=part)
        yield np.maximum(part, zero, out=part)
        x, y = y, np.negative(x, out=x)
