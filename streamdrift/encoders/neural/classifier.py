"""Training an image classifier, for labels or for telling two samples apart."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from streamdrift.core.ports import Progress, no_progress
from streamdrift.encoders.neural.device import choose_device
from streamdrift.encoders.neural.resnet import resnet18
from streamdrift.encoders.neural.training import seeded, train
from streamdrift.encoders.stages import Array


class Classifier(nn.Module):
    """ResNet-18 on images of `shape` (height, width, channels), flat or not, with white at 1."""

    def __init__(self, shape: Sequence[int], classes: int) -> None:
        super().__init__()
        self.shape, self.body = tuple(shape), resnet18(shape[2], classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.body(images.reshape(-1, *self.shape).permute(0, 3, 1, 2))
        return logits


def train_classifier(
    images: Array,
    labels: Array,
    *,
    device: str = "auto",
    seed: int = 0,
    steps: int = 1500,
    progress: Progress = no_progress,
) -> Classifier:
    """A ResNet-18 trained on (rows, height, width, channels) with white at 1, and labels that count from 0."""
    with seeded(seed):
        network = Classifier(images.shape[1:], max(2, int(labels.max()) + 1))
    train(
        network,
        lambda batch, truth: nn.functional.cross_entropy(network(batch), truth),
        [images.astype(np.float32, copy=False), labels.astype(np.int64)],
        choose_device(device),
        seed=seed,
        steps=steps,
        rate=1e-3,
        progress=progress,
        title="Training ResNet-18",
    )
    return network
