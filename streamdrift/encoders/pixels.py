"""Images without a model: their pixels at a bounded size, and measures of their quality."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamdrift.core.ports import State
from streamdrift.encoders.stages import Array, Encoded, Head, Step, quantise
from streamdrift.kernels import compiled
from streamdrift.kernels.images import add_blocks, measure_quality

_LONGEST_SIDE = 48
# The most values that NumPy adds in one pairwise sum. Before 2.3 it took a buffer of them at a time.
_LONGEST_SUM = math.inf if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else 8192


def white_of(images: Array) -> float:
    """The value of a white pixel: 255 for bytes, and for floats that are clearly on that scale."""
    return 255.0 if images.dtype == np.uint8 or 16 < np.nanmax(images[:1000], initial=0) <= 255 else 1.0


def shrunk_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    height, width, channels = shape
    return height // math.ceil(height / _LONGEST_SIDE), width // math.ceil(width / _LONGEST_SIDE), channels


def sums_pairwise(shape: Sequence[int]) -> bool:
    """Whether NumPy adds such an image in the order that the kernel and the GPU keep, and so rounds as they do."""
    return math.prod(shape) <= _LONGEST_SUM


def block_sums(images: Array, bands: int, blocks: int) -> Array:
    """(rows, bands, blocks, channels). Pixels that fill no block are left out."""
    if images.dtype == np.uint8 and (library := compiled()):
        return add_blocks(library, images, bands, blocks)
    down, across = images.shape[1] // bands, images.shape[2] // blocks
    lines = images[:, : bands * down, : blocks * across].reshape(len(images), bands, down, -1)
    sums: Array = lines.sum(axis=2, dtype=np.float32).reshape(len(images), bands, blocks, across, -1).sum(axis=3)
    return sums


@dataclass(eq=False)
class Pixels(Step):
    """Each image as one vector, with white at 1. A side over 48 pixels is first shrunk by averaging blocks."""

    white: float

    def __call__(self, rows: Array) -> Array:
        height, width, _ = shrunk_shape(rows.shape[1:])
        down, across = rows.shape[1] // height, rows.shape[2] // width
        if down * across > 1:
            rows = block_sums(rows, height, width)
        pixels: Array = np.divide(rows.reshape(len(rows), -1), self.white * down * across, dtype=np.float32)
        return pixels

    def describe(self) -> str:
        return "pixels"

    def state(self) -> State:
        return {"stage": "pixels", "white": self.white}


@dataclass(eq=False)
class Quality(Step):
    """What a camera, a codec or a resize changes, at full size.

    Each channel's brightness, then contrast, sharpness across and down, fine noise, and the shares of pixels at the
    image's darkest and brightest value.
    """

    white: float

    def __call__(self, rows: Array) -> Array:
        if sums_pairwise(rows.shape[1:]) and (library := compiled()):
            return measure_quality(library, rows, self.white)
        planes = np.array(rows.transpose(0, 3, 1, 2), np.float32, order="C")
        planes /= np.float32(self.white)
        flat = planes.reshape(len(rows), -1)
        across, down = np.diff(planes, axis=3), np.diff(planes, axis=2)
        # The mixed difference cancels smooth shading, and its root favours faint grain over a few strong edges.
        grain = np.sqrt(np.abs(np.diff(across, axis=2)))
        extremes = (flat == flat.min(axis=1, keepdims=True), flat == flat.max(axis=1, keepdims=True))
        means = [_mean(part) for part in (np.abs(across), np.abs(down), grain, *extremes)]
        return np.column_stack([planes.mean(axis=(2, 3)), flat.std(axis=1), *means])

    def describe(self) -> str:
        return "brightness, contrast, sharpness, noise and clipping"

    def state(self) -> State:
        return {"stage": "quality", "white": self.white}


def _mean(parts: Array) -> Array:
    """Per image, and zero where an image is too thin to have any."""
    means: Array = parts.reshape(len(parts), -1).sum(axis=1, dtype=np.float32) / max(1, parts[0].size)
    return means


@dataclass(eq=False)
class Standardised(Head):
    """A few unrelated measures in units of their deviations. The score is their Mahalanobis distance."""

    mean: Array
    deviations: Array
    whitening: Array

    @classmethod
    def fit(cls, vectors: Array) -> "Standardised":
        mean, deviations = vectors.mean(axis=0, dtype=np.float64), vectors.std(axis=0, dtype=np.float64).clip(1e-4)
        units = (vectors - mean) / deviations
        variances, axes = np.linalg.eigh(units.T @ units / len(units))
        return cls(mean, deviations, axes / np.sqrt(variances.clip(0) + 1e-3))

    def __call__(self, vectors: Array) -> Encoded:
        units = (vectors - self.mean) / self.deviations
        distances = np.linalg.norm(units @ self.whitening, axis=1, keepdims=True)
        return Encoded(quantise(units, 1.0), quantise(distances, 1.0))

    def state(self) -> State:
        return {"stage": "standardised", "mean": self.mean, "deviations": self.deviations, "whitening": self.whitening}
