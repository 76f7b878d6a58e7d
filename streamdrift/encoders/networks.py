"""The networks whose weights a reference holds: the two autoencoders, and a ResNet-18 trained on its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamdrift.core.errors import InputError, require
from streamdrift.core.ports import Progress, State
from streamdrift.encoders.stages import Array, ModelStep
from streamdrift.settings.values import Runtime

if TYPE_CHECKING:
    from torch import nn

    from streamdrift.encoders.neural.device import Batcher

_DESCRIPTIONS = {"uae": "an untrained {} autoencoder", "tae": "a trained {} autoencoder and its error"}


@dataclass(eq=False)
class Network(ModelStep):
    """`design` is uae, tae or resnet18, on flat records of `shape`. They are first moved by `centre` and `factor`."""

    design: str
    shape: Sequence[int]
    weights: Sequence[Array]
    centre: Array | None = None
    factor: float = 1.0

    def __post_init__(self) -> None:
        self.scores = int(self.design == "tae")

    @classmethod
    def autoencoder(
        cls, design: str, vectors: Array, shape: Sequence[int], seed: int, runtime: Runtime, progress: Progress
    ) -> "Network":
        from streamdrift.encoders.neural.autoencoders import Autoencoder
        from streamdrift.encoders.neural.device import choose_device
        from streamdrift.encoders.neural.training import seeded, train

        step = cls(design, shape, []).bind(runtime)
        if len(shape) == 1:
            step.centre = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
            step.factor = 1 / (float((vectors[:2000] - step.centre).std(dtype=np.float64)) or 1.0)
        with seeded(seed):
            network = Autoencoder(shape, decodes=design == "tae")
        if design == "tae":
            train(
                network,
                lambda batch: network(batch)[:, -1].mean(),
                [step._scaled(vectors)],
                choose_device(runtime.device),
                seed=seed,
                progress=progress,
                title="Training the autoencoder",
            )
        step.weights = _weights(network)
        return step

    @classmethod
    def classifier(cls, images: Array, labels: Array, seed: int, runtime: Runtime, progress: Progress) -> "Network":
        from streamdrift.encoders.neural.classifier import train_classifier

        network = train_classifier(images, labels, device=runtime.device, seed=seed, progress=progress)
        return cls("resnet18", images.shape[1:], _weights(network)).bind(runtime)

    @cached_property
    def batcher(self) -> "Batcher":
        from streamdrift.encoders.neural.autoencoders import Autoencoder
        from streamdrift.encoders.neural.classifier import Classifier
        from streamdrift.encoders.neural.device import Batcher, choose_device
        from streamdrift.encoders.neural.training import seeded

        try:
            tensors = map(require("torch", "torch").tensor, self.weights)
            with seeded(0):
                network = (
                    Classifier(self.shape, len(self.weights[-1]))
                    if self.design == "resnet18"
                    else Autoencoder(self.shape, decodes=self.design == "tae")
                )
            network.load_state_dict(dict(zip(network.state_dict(), tensors, strict=True)))
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(f"The weights of {self.design} in the reference are damaged. Fit again.") from error
        device = choose_device(self.runtime.device)
        return Batcher(network.eval().to(device), device, half=self.runtime.half, width=int(np.prod(self.shape)))

    def prepare(self) -> None:
        _ = self.batcher

    @property
    def torch_gpu(self) -> Any:
        return self.batcher.device if self.batcher.device.type == "cuda" else None

    def __call__(self, rows: Array) -> Array:
        return self.batcher.on_array(self._scaled(rows))

    def _scaled(self, rows: Array) -> Array:
        if self.centre is None:
            return rows.astype(np.float32, copy=False)
        # Bounded, so that a wild record shows as drift and is not set aside for overflowing.
        with np.errstate(over="ignore"):
            scaled: Array = np.subtract(rows, self.centre, dtype=np.float32)
            scaled *= np.float32(self.factor)
        return np.clip(scaled, -1e3, 1e3, out=scaled)

    def describe(self) -> str:
        layers = "dense" if len(self.shape) == 1 else "convolutional"
        return _DESCRIPTIONS.get(self.design, "a ResNet-18 trained on the labels").format(layers)

    def state(self) -> State:
        return {
            "stage": "network",
            "design": self.design,
            "shape": self.shape,
            "weights": self.weights,
            "centre": self.centre,
            "factor": self.factor,
        }


def _weights(network: "nn.Module") -> list[Array]:
    return [tensor.cpu().numpy().copy() for tensor in network.state_dict().values()]
