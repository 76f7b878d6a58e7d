import numpy as np
import pytest

from streamdrift.encoders import fit_encoders
from streamdrift.settings.values import FitSettings, Runtime
from tests.support.encoders import encode, fitted, images, reloaded
from tests.support.frames import frame_of
from tests.support.needs import module

torch = module("torch", "torch")
pytestmark = pytest.mark.torch


def test_the_autoencoder_learns_shows_progress_and_stops_early():
    rng = np.random.default_rng(0)
    schema, train = frame_of(images(rng, 300))
    reports, random_state = [], torch.get_rng_state()
    (encoder,) = fit_encoders(
        schema, train, FitSettings(encoder=("tae",)), Runtime("cpu"), lambda *a: reports.append(a)
    )
    steps = [done for title, done, _ in reports if title == "Training the autoencoder"]
    assert steps == sorted(steps)
    assert 25 < steps[-2] < steps[-1] / 2
    assert torch.equal(torch.get_rng_state(), random_state)
    usual = images(rng, 100)
    errors = encode(encoder, usual).scores[:, 0]
    assert errors.mean() < 0.3 * (usual["image"] / 255).var(axis=0).mean()
    assert encode(encoder, images(rng, 100, shifted=True)).scores.min() > errors.max()


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 30, 3), (100, 64, 4)])
def test_autoencoders_take_images_of_any_shape(shape, monkeypatch):
    from streamdrift.encoders.neural.training import train

    monkeypatch.setitem(train.__kwdefaults__, "steps", 1)
    columns = {"image": np.random.default_rng(0).random((5, *shape), np.float32)}
    encoders = fitted(columns, "uae", "tae")[1].values()
    assert [np.isfinite(encode(encoder, columns).values).all() for encoder in encoders] == [True, True]


def test_resnet18_has_the_published_size():
    from streamdrift.encoders.neural.resnet import resnet18

    assert sum(parameter.numel() for parameter in resnet18(3, 1000).parameters()) == 11_689_512


def test_resnet18_is_trained_on_the_labels_and_kept_in_the_reference(monkeypatch):
    from streamdrift.encoders.neural.classifier import train_classifier

    def labelled(rows):
        pixels = np.concatenate([images(rng, rows, lying)["image"] for lying in (False, True)])
        return {"image": pixels, "lying": np.repeat([0, 1], rows)}

    monkeypatch.setitem(train_classifier.__kwdefaults__, "steps", 8)
    rng = np.random.default_rng(0)
    schema, encoders = fitted(labelled(100), "bbsdh", model="resnet18", frame_options={"roles": {"lying": "label"}})
    new = labelled(50)
    assert np.mean(encode(reloaded(encoders["bbsdh"], schema), new).classes == new["lying"]) > 0.9
