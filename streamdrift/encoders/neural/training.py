"""One training loop, with progress and early stopping."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Progress, no_progress
from streamdrift.encoders.stages import Array

_BATCH_ROWS = 64
_STEPS_PER_CHECK = (25, 100)
_PATIENCE = 3
_LEAST_GAIN = 0.01


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Networks built inside start from the same weights each time, and the caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def train(
    network: nn.Module,
    loss: Callable[..., torch.Tensor],
    arrays: Sequence[Array],
    device: torch.device,
    *,
    seed: int = 0,
    steps: int = 1500,
    rate: float = 3e-3,
    progress: Progress = no_progress,
    title: str = "Training",
) -> int:
    """Lower the mean `loss(*batch)` with Adam, and return the number of steps taken.

    A tenth of the rows is held out. Training stops when their loss has not fallen by 1% in three checks, and the
    network is left in evaluation mode with the weights of the best check.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(arrays[0]))
    held, used = np.split(order, [min(1000, max(1, len(order) // 10))])
    period = int(np.clip(len(used) // _BATCH_ROWS, *_STEPS_PER_CHECK))

    def loss_on(rows: Array) -> torch.Tensor:
        return loss(*(torch.from_numpy(array[rows]).to(device) for array in arrays))

    network.to(device)
    optimiser = torch.optim.Adam(network.parameters(), rate, fused=True)
    best, kept, waited, step = math.inf, None, 0, 0
    while step < steps and waited < _PATIENCE:
        network.train()
        with torch.enable_grad():
            for _ in range(min(period, steps - step)):
                optimiser.zero_grad()
                loss_on(rng.choice(used, _BATCH_ROWS)).backward()  # type: ignore[no-untyped-call]
                optimiser.step()
                step += 1
                if step % 5 == 0:
                    progress(title, step, steps)
        # Running batch statistics trail the weights, which would make a good network look bad.
        samples = (torch.from_numpy(arrays[0][rng.choice(used, 2 * _BATCH_ROWS)]) for _ in range(4))
        torch.optim.swa_utils.update_bn(samples, network, device)
        network.eval()
        with torch.no_grad():
            batches = np.array_split(held, math.ceil(len(held) / (2 * _BATCH_ROWS)))
            checked = sum(float(loss_on(rows)) * len(rows) for rows in batches) / len(held)
        waited = 0 if checked < best * (1 - _LEAST_GAIN) else waited + 1
        if checked < best:
            best, kept = checked, copy.deepcopy(network.state_dict())
        if waited:
            optimiser.param_groups[0]["lr"] /= 2
    if kept is None:
        raise InputError(f"{title} gave no finite loss. Look for extreme values in the reference.")
    network.load_state_dict(kept)
    progress(title, steps, steps)
    return step
