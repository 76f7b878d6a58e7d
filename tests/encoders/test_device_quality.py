"""What a GPU measures of images, in the same torch code on the CPU."""

import numpy as np
import pytest

import streamdrift
from streamdrift.encoders.model import Model
from streamdrift.encoders.pixels import Quality, sums_pairwise
from streamdrift.kernels import library
from tests.support.encoders import images
from tests.support.needs import module

pytestmark = pytest.mark.torch
torch = module("torch", "torch")


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 9, 3), (7, 1, 2), (1, 257, 1), (28, 28, 1), (33, 32, 4), (131, 97, 3)]
)
def test_torch_measures_quality_as_numpy_does_to_the_last_bit(shape, monkeypatch):
    from streamdrift.encoders.neural.quality import DeviceQuality

    if not sums_pairwise(shape):
        pytest.skip("this NumPy adds in another order, and so does the work itself")
    monkeypatch.setattr(library, "_fastest", lambda: None)
    pixels = np.random.default_rng(0).integers(0, 256, (9, *shape), np.uint8)
    pixels[0] = 77
    for step, rows in ((Quality(255.0), pixels), (Quality(1.0), pixels / np.float32(50) - 2)):
        np.testing.assert_array_equal(DeviceQuality(step, shape, torch.device("cpu"))(rows), step(rows), strict=True)


def test_a_monitor_measures_quality_where_its_model_runs_and_gives_the_same_events(monkeypatch):
    rng = np.random.default_rng(0)
    reference = streamdrift.fit(images(rng, 600), model=lambda batch: batch[:, 0, 0, :3], device="cpu")
    stream = {"image": np.concatenate([images(rng, 100)["image"], images(rng, 50, shifted=True)["image"]])}
    on_host = streamdrift.Monitor(reference)
    monkeypatch.setattr(Model, "torch_gpu", torch.device("cpu"))
    on_device = streamdrift.Monitor(reference)
    steps = [
        {type(step).__name__ for e in each.summariser.encoders for step in e.steps} for each in (on_host, on_device)
    ]
    assert steps[0] ^ steps[1] == {"Quality", "DeviceQuality"}
    expected, found = (each.update(stream)[0] for each in (on_host, on_device))
    assert "quality" in {signal.encoder for signal in expected.signals}
    assert found == expected
