"""The paper's domain classifier: ResNet-18 learns to tell the samples apart, and is judged on held-out images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import Progress, no_progress
from streamdrift.twosample.binomial import binomial_test
from streamdrift.twosample.evidence import Evidence

LEAST_ROWS = 4


def resnet_test(
    first: NDArray[Any],
    second: NDArray[Any],
    *,
    device: str = "auto",
    seed: int = 0,
    steps: int = 1500,
    progress: Progress = no_progress,
) -> tuple[Evidence, NDArray[np.intp]]:
    """Images are (rows, height, width, channels) with white at 1. Equally many are drawn from each sample.

    Half of them train the network and decide when it stops, so the binomial test on the others is exact. Beside it
    come the held-out rows of the second sample, most anomalous first.
    """
    from streamdrift.encoders.neural.classifier import train_classifier
    from streamdrift.encoders.neural.device import Batcher, choose_device

    rng, half = np.random.default_rng(seed), min(len(first), len(second)) // 2
    a, b = (rng.permutation(len(side))[: 2 * half].reshape(2, half) for side in (first, second))
    train, held = (np.concatenate([first[a[part]], second[b[part]]], dtype=np.float32) for part in (0, 1))
    labels = np.repeat([0, 1], half)
    network = train_classifier(train, labels, device=device, seed=seed, steps=steps, progress=progress)
    logits = Batcher(network, choose_device(device), width=held[0].size).on_array(held)
    odds = logits[:, 1] - logits[:, 0]
    right = int(((odds > 0) == labels).sum())
    return binomial_test(right, 2 * half), b[1][np.argsort(-odds[half:], kind="stable")]
