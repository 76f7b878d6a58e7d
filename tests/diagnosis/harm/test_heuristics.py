from types import SimpleNamespace

import numpy as np
import pytest

from streamdrift import stress_test
from streamdrift.core.errors import InputError, SettingsError
from streamdrift.settings.values import Decision, FitSettings
from tests.support.scored import accuracy, framed, scored


def reference_of(table, **settings):
    schema, sample = framed(table, **settings)
    return SimpleNamespace(schema=schema, sample=sample, settings=FitSettings(**settings), decision=Decision())


TABLE = scored(8000, 0)
MODELS = {
    "classes": lambda table: table["x"].to_numpy() > 0,
    "names": lambda table: np.where(table["x"].to_numpy() > 0, "1", "0"),
    "score": lambda table: table["x"].to_numpy(),
    "logits": lambda table: np.outer(table["x"].to_numpy(), [-1, 1]),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_perturbation_is_measured_on_the_reference(model):
    reference = reference_of(TABLE, label="y")
    turned = stress_test(reference, "scale:column=x,by=-1", model)
    assert turned["verdict"] == "harmful"
    assert turned["evidence"][0]["value"] == pytest.approx(1 - accuracy(TABLE))
    assert stress_test(reference, "scale:column=other,by=100", model)["verdict"] == "likely_benign"


@pytest.mark.torch
def test_a_torch_model_sees_perturbed_images():
    import pyarrow as pa
    import torch

    class Side(torch.nn.Module):
        def forward(self, images):
            return torch.stack([images[:, 0, :4].sum((1, 2)), images[:, 0, 4:].sum((1, 2))], 1)

    y = np.arange(300) % 2
    images = np.random.default_rng(0).integers(50, size=(300, 8, 8, 1), dtype=np.uint8)
    images[y == 0, :4] += 100
    images[y == 1, 4:] += 100
    reference = reference_of({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(images), "y": y}, label="y")
    (finding,) = stress_test(reference, "rotate:column=image,by=180", Side())["evidence"]
    assert (finding["reference"], finding["value"]) == (1, 0)


@pytest.mark.parametrize(
    ("settings", "model", "error", "message"),
    [
        ({}, MODELS["score"], SettingsError, "--label"),
        ({"label": "y"}, None, SettingsError, "--model"),
        ({"label": "y", "private": ("other",)}, MODELS["score"], SettingsError, "--private"),
        ({"label": "y"}, lambda table: table["nothing"], InputError, "The model failed"),
        ({"label": "y"}, lambda table: [1], InputError, "one row for each"),
    ],
)
def test_a_stress_test_says_what_it_lacks(settings, model, error, message):
    with pytest.raises(error, match=message):
        stress_test(reference_of(TABLE, **settings), "scale:column=x,by=2", model)
