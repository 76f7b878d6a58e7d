"""A stand-in for a GPU, which shows what the host costs where there is none."""

import threading
import time

import numpy as np
import torch

from streamdrift.encoders.neural.device import _BATCH_NUMBERS, _BATCH_ROWS
from streamdrift.encoders.opened import Opened

# ResNet-18 is about so many calls into torch, and each lets go of the interpreter's lock and must get it back.
_LAUNCHES = 70


def corner(images):
    """The model that the reference is fitted with: ten pixels."""
    return images[:, 0, 0, :10]


class StandIn(Opened):
    """Gives what `corner` gives, and does the host's part for a GPU: it stages each batch and calls into torch.

    With a `rate`, batches then take their time one after another, during which the caller sleeps.
    """

    def __init__(self, rate=None):
        self.on_gpu, self._seconds = rate is not None, 1 / rate if rate else 0.0
        self._lock, self._free_at, self._blocks, self._token = threading.Lock(), 0.0, [], torch.zeros(1)

    def run(self, rows, white, *, precise=False):
        size = int(np.clip(_BATCH_NUMBERS["cuda"] // rows[0].size, *_BATCH_ROWS["cuda"]))
        with self._lock:
            # As torch does with pinned memory, blocks are used again.
            block = self._blocks.pop() if self._blocks else np.empty((size, *rows.shape[1:]), rows.dtype)
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            np.copyto(block[: len(batch)], batch)
            with self._lock:
                begun = max(self._free_at, time.perf_counter())
                for _ in range(_LAUNCHES):
                    self._token.neg_()
                self._free_at = done = begun + len(batch) * self._seconds
        self._blocks.append(block)
        time.sleep(max(0.0, done - time.perf_counter()))
        return rows[:, 0, :10, 0] / np.float32(white)
