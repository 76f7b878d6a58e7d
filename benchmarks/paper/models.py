"""The label classifier and the encoders of each image set, fitted once and kept beside the results."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from benchmarks.paper import data
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch
from streamdrift.encoders import fit_encoders, load_encoder
from streamdrift.encoders.neural.classifier import train_classifier
from streamdrift.encoders.neural.device import choose_device
from streamdrift.encoders.neural.resnet import resnet18
from streamdrift.schema import Schema
from streamdrift.settings.values import FitSettings, Limits, Runtime
from streamdrift.shifts import fgsm
from streamdrift.tables import tensor_array
from tests.support.schemas import infer_schema

REPRESENTATIONS = ("none", "pca", "srp", "uae", "tae", "bbsds")
DEFAULT = ("combined", "quality", "bbsds")

# As many rows as `fit` gives to its encoders.
_ENCODER_ROWS = 20_000
_CLASSIFIER_STEPS = 4000


@dataclass(frozen=True)
class Models:
    schema: Schema
    classifier: torch.nn.Module | None
    encoders: dict

    def encode(self, images, names=None):
        frame = self.schema.apply(Batch.of(_table(images))).frame
        return {name: self.encoders[name].encode(frame) for name in names or self.encoders}

    def attack(self, images, labels):
        return fgsm(self.classifier, images, labels, most=1.0 if images.shape[3] == 1 else 0.1)


def fit(setup, name):
    arrays = data.load(setup.data, name)
    images, labels = data.labelled(arrays, setup.scaled(data.train_rows(arrays, name)))
    network = train_classifier(images, labels, device=setup.device, steps=setup.steps(_CLASSIFIER_STEPS)).body
    table = _table(images[:_ENCODER_ROWS])
    schema = infer_schema(table, FitSettings(), Limits())
    settings = FitSettings(encoder=("default", *REPRESENTATIONS, "bbsdh"))
    encoders = fit_encoders(schema, schema.apply(Batch.of(table)).frame, settings, Runtime(setup.device, network))
    state = {
        "schema": schema.state(),
        "classifier": {key: value.cpu().numpy() for key, value in network.state_dict().items()},
        "classes": int(labels.max()) + 1,
        "encoders": [encoder.state() for encoder in encoders],
    }
    partial = path(setup, name).with_suffix(".partial")
    partial.write_bytes(pack(state))
    partial.replace(path(setup, name))
    images, labels = data.labelled(arrays, setup.scaled(data.other_rows(arrays, name)[::4]))
    return {"accuracy": float(np.mean(load(setup, name).encode(images, ["bbsdh"])["bbsdh"].classes == labels))}


def path(setup, name):
    return setup.results / f"{name}.model"


@functools.cache
def load(setup, name):
    state = unpack(path(setup, name).read_bytes())
    schema = Schema.from_state(state["schema"])
    network = resnet18(schema.fields[0].shape[2], state["classes"])
    network.load_state_dict({key: torch.tensor(value) for key, value in state["classifier"].items()})
    network.to(choose_device(setup.device)).eval()
    encoders = [load_encoder(each, schema, Runtime(setup.device, network)) for each in state["encoders"]]
    return Models(schema, network, {encoder.signal.encoder: encoder for encoder in encoders})


@functools.cache
def linear(setup, name):
    """PCA alone, which is quick enough to fit wherever it is needed."""
    arrays = data.load(setup.data, name)
    table = _table(data.labelled(arrays, setup.scaled(data.train_rows(arrays, name))[:_ENCODER_ROWS])[0])
    schema = infer_schema(table, FitSettings(), Limits())
    (encoder,) = fit_encoders(schema, schema.apply(Batch.of(table)).frame, FitSettings(encoder=("pca",)))
    return Models(schema, None, {"pca": encoder})


def _table(images):
    return pa.table({"image": tensor_array(images)})
