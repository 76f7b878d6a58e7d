"""Pictures of parts, a network that sorts them, and a camera that is knocked askew."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from rich.console import Console

from streamdrift.core.errors import require
from streamdrift.demo.tour import Story, step

_SIDE = 16
_PARTS = ("washer", "cross", "pin", "bar")
_REFERENCE_ROWS, _STREAM_ROWS, _BREAKS = 6000, 3000, 2000


def parts(angles: NDArray[np.float64], rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """One picture for each angle of the camera, in degrees, and the part that it shows."""
    rows = len(angles)
    kinds = rng.integers(len(_PARTS), size=rows)
    turn = np.radians(angles + rng.normal(0, 4, rows))[:, None, None]
    down, across = np.indices((_SIDE, _SIDE))[:, None] - (_SIDE - 1) / 2 + rng.uniform(-1, 1, (2, rows, 1, 1))
    x, y = np.abs(np.cos(turn) * across + np.sin(turn) * down), np.abs(np.cos(turn) * down - np.sin(turn) * across)
    size = rng.uniform(4, 6, (rows, 1, 1))
    pin, bar = np.maximum(x - 1, y - size), np.maximum(y - 1, x - size)
    outside = np.choose(kinds[:, None, None], [np.abs(np.hypot(x, y) - size + 1) - 1, np.minimum(pin, bar), pin, bar])
    light = 30 + rng.uniform(150, 210, (rows, 1, 1)) * np.clip(0.5 - outside, 0, 1) + rng.normal(0, 6, outside.shape)
    return light.clip(0, 255).astype(np.uint8)[..., None], kinds


def _train(pictures: NDArray[np.uint8], kinds: NDArray[np.int64]) -> Any:
    import torch
    from torch import nn

    inputs, truth = torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255, torch.from_numpy(kinds)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(1, 8, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 7 * 7, len(_PARTS)))
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for rows in torch.randint(len(truth), (150, 64)):
            optimiser.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(network(inputs[rows]), truth[rows]))
            optimiser.step()
    return network.eval()


def story(console: Console) -> Story:
    torch = require("torch", "torch")

    def logged(angles: NDArray[np.float64], first_id: int) -> pa.Table:
        pictures, kinds = parts(angles, rng)
        with torch.inference_mode():
            said = network(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
        columns = {"part_id": first_id + np.arange(len(kinds)), "sorted_as": np.take(_PARTS, said)}
        image = pa.FixedShapeTensorArray.from_numpy_ndarray(pictures.reshape(len(kinds), _SIDE, _SIDE, 1))
        return pa.table(columns | {"image": image, "part": np.take(_PARTS, kinds)})

    rng = np.random.default_rng(0)
    step(console, "Training a network that sorts washers, crosses, pins and bars")
    network = _train(*parts(np.zeros(2000), rng))
    reference = logged(np.zeros(_REFERENCE_ROWS), 0)
    accuracy = np.mean(reference["part"].to_numpy() == reference["sorted_as"].to_numpy())
    console.print(f"Accuracy on later pictures: {accuracy:.1%}")
    broken = (np.arange(_STREAM_ROWS) >= _BREAKS) & (rng.random(_STREAM_ROWS) < 0.5)
    options = {"id": "part_id", "prediction": "sorted_as", "label": "part"}
    return Story(
        name="parts",
        reference=reference,
        stream=logged(np.where(broken, 55.0, 0.0), _REFERENCE_ROWS),
        options=options | {"encoder": ["tae", "bbsds"], "model": network},
        broken=broken,
        plot=f"From picture {_BREAKS:,} on, one of the two cameras is turned by 55 degrees.",
    )
