"""Batched inference on the CPU or a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from streamdrift.core.errors import ServiceError, SettingsError
from streamdrift.encoders.foreign import Turns
from streamdrift.encoders.stages import Array

# Input numbers in one batch. A CPU is fastest while the activations stay in its cache, and a GPU when
# a batch takes it longer than the host needs to queue the next.
_BATCH_NUMBERS = {"cpu": 2**16, "cuda": 2**25}
_BATCH_ROWS = {"cpu": (4, 4096), "cuda": (32, 16_384)}


def choose_device(name: str) -> torch.device:
    """The device for auto, cpu, cuda or cuda:N."""
    count = 0 if name == "cpu" or not torch.cuda.is_available() else torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    index = name.partition(":")[2]
    if int(index or 0) >= count:
        raise SettingsError(f"--device is {name}, but torch sees {count} CUDA devices. Use --device auto or cpu.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


class Batcher:
    """Runs `forward` over any number of records. Several threads may call it, and they take turns with `forward`.

    On a GPU, a batch is staged in pinned memory and copied on a stream of its own while the one before it is computed,
    and a thread waits for the device only once its last has been queued, and only for its own. A batch that runs out of
    memory is halved, and so are all later ones. With `half`, a record that overflows is run again in single precision.
    """

    def __init__(
        self, forward: Callable[..., torch.Tensor], device: torch.device, *, half: bool = False, width: int = 1
    ) -> None:
        """`width` is about how many numbers one record's input takes."""
        self.forward, self.device, self.half = forward, device, half and device.type == "cuda"
        least, most = _BATCH_ROWS[device.type]
        self.rows = min(most, max(least, _BATCH_NUMBERS[device.type] // width))
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._turns = Turns()

    def on_array(self, array: Array, *, precise: bool = False) -> Array:
        return self(len(array), lambda rows: [array[rows]], precise=precise)

    def __call__(self, count: int, inputs: Callable[[Any], Sequence[Array]], *, precise: bool = False) -> Array:
        """The outputs of `count` records, at least one. `inputs` gives the arguments for a slice or an index array."""
        half = self.half and not precise
        outputs = self._run(count, inputs, half)
        if half and len(again := np.flatnonzero(~np.isfinite(outputs).all(axis=1))):
            outputs[again] = self._run(len(again), lambda rows: inputs(again[rows]), False)
        return outputs

    def _run(self, count: int, inputs: Callable[[Any], Sequence[Array]], half: bool) -> Array:
        parts: list[torch.Tensor] = []
        # A blocking event lets the thread sleep, where a stream's own wait would spin on a core.
        done, arrived = 0, None if self._copies is None else torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
        with torch.inference_mode(), torch.autocast(self.device.type, torch.float16, enabled=half):
            while done < count:
                rows = min(self.rows, count - done)
                if (output := self._attempt(inputs(slice(done, done + rows)), arrived)) is not None:
                    parts.append(output)
                    done += rows
                elif rows > 1:
                    self.rows = rows // 2
                    torch.cuda.empty_cache()
                else:
                    raise ServiceError(
                        f"{self.device} ran out of memory on a single record. Free it, or use --half or --device cpu."
                    )
            if arrived is not None:
                arrived.synchronize()
            return np.concatenate([part.numpy() for part in parts])

    def _attempt(self, arrays: Sequence[Array], arrived: torch.cuda.Event | None) -> torch.Tensor | None:
        """None if memory ran out. The caller retries outside the handler, whose traceback holds the batch's tensors."""
        try:
            staged = [self._stage(array) for array in arrays]
            # All of a batch is queued in one turn, so that its output does not come back behind another thread's work.
            with self._turns.lock:
                output = self.forward(*map(self._place, staged)).float().to("cpu", non_blocking=arrived is not None)
                if arrived is not None:
                    arrived.record(torch.cuda.current_stream(self.device))
            return output
        except torch.OutOfMemoryError:
            return None

    def _stage(self, array: Array) -> torch.Tensor:
        if self._copies is None:
            # A copy, since the records may be read-only and a model may work in place.
            return torch.from_numpy(np.array(array, order="C"))
        # torch pools pinned blocks, and hands one out again only when the copy from it has finished.
        staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
        np.copyto(staged.numpy(), array)
        return staged

    def _place(self, staged: torch.Tensor) -> torch.Tensor:
        if self._copies is None:
            return staged
        computing = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._copies):
            placed = staged.to(self.device, non_blocking=True)
        computing.wait_stream(self._copies)
        placed.record_stream(computing)
        return placed
