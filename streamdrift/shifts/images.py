"""The paper's shifts of images, on arrays of shape (rows, height, width, channels) with values from 0 to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import require

Images = NDArray[np.float32]

_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class Warp:
    """The largest rotation and shear in degrees, translation and zoom as shares of the size, and the flips allowed."""

    rotation: float = 0
    translation: float = 0
    shear: float = 0
    zoom: float = 0
    flip_across: bool = False
    flip_down: bool = False


WARPS = {
    "small": Warp(10, 0.05, 0.1, 0.1),
    "medium": Warp(40, 0.2, 0.2, 0.2, flip_across=True),
    "large": Warp(90, 0.4, 0.3, 0.4, flip_across=True, flip_down=True),
}

# Standard deviations on the scale from 0 to 255.
NOISES = {"small": 1.0, "medium": 10.0, "large": 100.0}


def add_noise(images: Images, deviation: float, rng: np.random.Generator) -> Images:
    """Gaussian noise on each value, clipped. `deviation` is on the scale from 0 to 255."""
    return np.clip(images + rng.standard_normal(images.shape, np.float32) * np.float32(deviation / 255), 0, 1)


def warp(images: Images, limits: Warp, rng: np.random.Generator) -> Images:
    """Each image under an affine map of its own, with every parameter drawn uniformly within `limits`."""
    rows = len(images)
    angle, shear = (np.radians(rng.uniform(-most, most, rows)) for most in (limits.rotation, limits.shear))
    zoom = rng.uniform(1 - limits.zoom, 1 + limits.zoom, (rows, 1, 2))
    shift = rng.uniform(-limits.translation, limits.translation, (rows, 2, 1)) * np.array(images.shape[1:3])[:, None]
    flips = np.where((rng.random((rows, 1, 2)) < 0.5) & [limits.flip_down, limits.flip_across], -1, 1)
    shearing = _matrices(np.ones(rows), -np.sin(shear), np.zeros(rows), np.cos(shear))
    turn = _rotations(angle)
    return _resampled(images, turn @ shearing * zoom * flips, turn @ shift)


def rotate(images: Images, degrees: float) -> Images:
    """Every image turned anticlockwise about its centre."""
    return _resampled(images, _rotations(np.full(len(images), -np.radians(degrees))), np.zeros((len(images), 2, 1)))


def fgsm(model: Any, images: Images, labels: NDArray[Any], most: float, steps: int = 100) -> Images:
    """The fast gradient sign attack (Goodfellow et al., 2015), with the smallest step that fools the model.

    `model` is a torch module in evaluation mode, from (rows, channels, height, width) to logits. The step is sought in
    `steps` even parts up to `most`. An image that is already misclassified, or that no step fools, stays as it is.
    """
    torch = require("torch", "torch")
    device = next(iter(model.parameters()), torch.empty(0)).device
    attacked = images.copy()
    block = max(1, 16 * _BLOCK_VALUES // max(1, int(np.prod(images.shape[1:]))))
    for start in range(0, len(images), block):
        inputs = torch.tensor(images[start : start + block], device=device).permute(0, 3, 1, 2).requires_grad_()
        truth = torch.tensor(labels[start : start + block], device=device).long()
        logits = model(inputs)
        # In double precision, since the loss of a confident prediction is flat in single precision.
        loss = torch.nn.functional.cross_entropy(logits.double(), truth, reduction="sum")
        signs = torch.autograd.grad(loss, inputs)[0].sign()
        with torch.no_grad():
            result, left = inputs.detach().clone(), torch.nonzero(logits.argmax(1) == truth)[:, 0]
            for step in np.linspace(0, most, steps + 1)[1:]:
                if not len(left):
                    break
                trial = (inputs[left] + step * signs[left]).clamp(0, 1)
                fooled = model(trial).argmax(1) != truth[left]
                result[left[fooled]] = trial[fooled]
                left = left[~fooled]
        attacked[start : start + block] = result.permute(0, 2, 3, 1).cpu().numpy()
    return attacked


def _matrices(*entries: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack(entries, axis=1).reshape(-1, 2, 2)


def _rotations(angle: NDArray[np.float64]) -> NDArray[np.float64]:
    return _matrices(np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle))


def _resampled(images: Images, matrices: NDArray[np.float64], shifts: NDArray[np.float64]) -> Images:
    """Bilinear, with the nearest pixel beyond the border. The maps lead from a pixel of the result to its source."""
    rows, height, width, channels = images.shape
    last = np.array([[height - 1], [width - 1]])
    grid = np.indices((height, width)).reshape(2, -1) - last / 2
    result, block = np.empty_like(images), max(1, _BLOCK_VALUES // (height * width))
    for start in range(0, rows, block):
        some = slice(start, start + block)
        places = np.clip(matrices[some] @ grid + shifts[some] + last / 2, 0, last)
        low = places.astype(np.intp)
        high, part = np.minimum(low + 1, last), (places - low).astype(np.float32)[..., None]
        pixels, base = images[some].reshape(-1, channels), np.arange(len(places))[:, None] * height * width
        lines = []
        for line in (base + low[:, 0] * width, base + high[:, 0] * width):
            left = pixels.take(line + low[:, 1], axis=0)
            lines.append(left + part[:, 1] * (pixels.take(line + high[:, 1], axis=0) - left))
        result[some] = (lines[0] + part[:, 0] * (lines[1] - lines[0])).reshape(-1, height, width, channels)
    return result
