"""The quality of images, measured on the GPU that a model already uses. A few numbers come back for each image."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from streamdrift.core.ports import State
from streamdrift.encoders.neural.device import Batcher
from streamdrift.encoders.pixels import Quality
from streamdrift.encoders.stages import Array, ModelStep

# NumPy adds up to 128 values in eight running sums, and halves any more.
_LEAF, _LANES = 128, 8


class DeviceQuality(ModelStep):
    """Stands in for `step` on images of `shape`, and rounds as it does.

    A reference may hold cuts among values that differ only by rounding, as the brightness of normalised images does.
    """

    def __init__(self, step: Quality, shape: tuple[int, ...], device: torch.device) -> None:
        self._step, means = step, cache(partial(_Mean, device=device))
        self._batcher = Batcher(partial(_measures, step.white, means), device, width=math.prod(shape))

    def prepare(self) -> None:
        """There is nothing to load."""

    def __call__(self, rows: Array) -> Array:
        return self._batcher.on_array(rows)

    def state(self) -> State:
        return self._step.state()


def _measures(white: float, means: Callable[[int], "_Mean"], images: torch.Tensor) -> torch.Tensor:
    def mean(parts: torch.Tensor, start: int = 1) -> torch.Tensor:
        flat = parts.flatten(start)
        return means(flat.shape[-1])(flat)

    planes = _over(images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format), white)
    flat, across = planes.flatten(1), planes.diff(dim=3)
    contrast, grain = _root(mean((flat - mean(flat)[:, None]).square_())), mean(_root(across.diff(dim=2).abs_()))
    sharpness = mean(across.abs_()), mean(planes.diff(dim=2).abs_())
    shares = (_over((flat == end).sum(1).float(), flat.shape[1]) for end in flat.aminmax(dim=1, keepdim=True))
    return torch.column_stack([mean(planes, 2), contrast, *sharpness, grain, *shares])


def _over(values: torch.Tensor, divisor: float) -> torch.Tensor:
    """Given a plain number, CUDA would multiply by its inverse, which rounds in another way."""
    return values / values.new_full((), divisor)


def _root(values: torch.Tensor) -> torch.Tensor:
    """In single precision, the last bit depends on the library that torch calls."""
    return values.double().sqrt_().float()


class _Mean:
    """The mean over a last axis of `count` values, added in the order of NumPy's pairwise sum.

    Its tree is filled up with zeros until all leaves are as long and as deep, so that each step is one operation.
    """

    def __init__(self, count: int, device: torch.device) -> None:
        sizes = np.array([count])
        while sizes.max() > _LEAF:
            firsts = np.where(sizes > _LEAF, sizes // (2 * _LANES) * _LANES, sizes)
            sizes = np.column_stack([firsts, sizes - firsts]).ravel()
        # Only the last leaf can have values left over, which are added one by one after its running sums.
        whole = sizes // _LANES * _LANES
        within = np.arange(max(whole.max(), _LANES)).reshape(-1, _LANES, 1)
        places = np.where(within < whole, np.cumsum(sizes) - sizes + within, count)
        self._count, self._last = count, int(np.argmax(sizes - whole))
        self._places, self._shape = torch.from_numpy(places.ravel()).to(device), places.shape

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        padded = torch.nn.functional.pad(values, (0, 1))
        sums, *later = torch.unflatten(padded.index_select(-1, self._places), -1, self._shape).unbind(-3)
        for step in later:
            sums += step
        while sums.shape[-2] > 1:
            sums = sums[..., ::2, :] + sums[..., 1::2, :]
        sums = sums[..., 0, :]
        for place in range(self._count // _LANES * _LANES, self._count):
            sums[..., self._last] += values[..., place]
        while sums.shape[-1] > 1:
            sums = sums[..., ::2] + sums[..., 1::2]
        return _over(sums[..., 0], max(1, self._count))
