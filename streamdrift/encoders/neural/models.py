"""A user's model that runs on torch."""

import copy
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from streamdrift.core.errors import SettingsError
from streamdrift.encoders.foreign import check_rows, reason, turns_with
from streamdrift.encoders.neural.device import Batcher, choose_device
from streamdrift.encoders.neural.opened import OpenedWithTorch
from streamdrift.encoders.opened import TEXTS_AT_ONCE, main_output
from streamdrift.encoders.stages import Array, Rows
from streamdrift.settings.values import Runtime


def open_with_torch(spec: Any, runtime: Runtime, *, embedding: bool, basic_pooling: bool) -> OpenedWithTorch:
    """`spec` is a module, an exported program or its file, a function, or a Hugging Face name or folder."""
    if not isinstance(spec, str | os.PathLike):
        if not callable(spec) and not isinstance(spec, torch.export.ExportedProgram):
            raise SettingsError(f"The model is a {type(spec).__name__}. Give a torch module, or a function of a batch.")
        return Program(spec, getattr(spec, "__name__", type(spec).__name__), runtime)
    path = Path(spec)
    if path.is_file():
        advice = "Save the model with torch.export.save, or name a function that builds it as package.module:name."
        try:
            program = torch.export.load(path)
        except Exception as error:
            raise SettingsError(f"Could not load {path}: {reason(error)}. {advice}") from error
        return Program(program, path.name, runtime)
    from streamdrift.encoders.neural.hub import Pretrained

    return Pretrained(os.fspath(spec), runtime, embedding=embedding, basic_pooling=basic_pooling)


class Program(OpenedWithTorch):
    """A module, exported program or function. Images reach it as floats of (rows, channels, height, width)."""

    def __init__(self, model: Any, origin: str, runtime: Runtime) -> None:
        self.origin, self._half, self._device = origin, runtime.half, choose_device(runtime.device)
        self._least_rows, self._most_rows = 1, None
        self._channels_last = True
        self._turns = turns_with(model)
        self._batchers: dict[tuple[Any, ...], Batcher] = {}
        if isinstance(model, torch.export.ExportedProgram):
            from torch.export.passes import move_to_device_pass

            self._least_rows, self._most_rows = _batch_range(model)
            # The pass works in place, and deepcopy breaks a program whose argument is named like a builtin.
            torch.export.save(model, saved := io.BytesIO())
            saved.seek(0)
            self.network = move_to_device_pass(torch.export.load(saved), self._device).module()
        elif isinstance(model, nn.Module):
            # A copy, so that the caller's module keeps its mode and device, and may go on training.
            self.network = copy.deepcopy(model).to(self._device)
            if not type(model).__module__.startswith(("torch.export", "torch.fx")):
                self.network.eval()
        else:
            # A function cannot be moved, so it gets its input on the CPU and places it itself.
            self.network, self._device, self.is_function = model, torch.device("cpu"), True
        self._note(self._device)
        parameters = self.network.parameters() if isinstance(self.network, nn.Module) else ()
        self._dtype = next((p.dtype for p in parameters if p.is_floating_point()), torch.float32)

    def run(self, rows: Rows, white: float, *, precise: bool = False) -> Array:
        if not isinstance(rows, np.ndarray):
            with torch.inference_mode():
                starts = range(0, len(rows), TEXTS_AT_ONCE)
                batches = (rows[start : start + TEXTS_AT_ONCE].to_pylist() for start in starts)
                return np.concatenate([self._on_texts(batch) for batch in batches])
        if (batcher := self._batchers.get(key := (white, rows.shape[1:]))) is None:
            batcher = Batcher(lambda x: self._forward(x, white), self._device, half=self._half, width=rows[0].size)
            batcher.rows = min(max(batcher.rows, self._least_rows), self._most_rows or batcher.rows)
            self._batchers[key] = batcher
        return batcher.on_array(rows, precise=precise)

    def _forward(self, batch: torch.Tensor, white: float) -> torch.Tensor:
        count = len(batch)
        if count < self._least_rows:
            batch = torch.cat([batch, batch[-1:].expand(self._least_rows - count, *batch.shape[1:])])
        with self._turns.lock:
            if batch.ndim == 4:
                output = self._on_images(batch.permute(0, 3, 1, 2), white)
            else:
                output = self.network(batch.to(self._dtype))
            # A copy, since the model may use the same memory for its next output.
            return _matrix(output, len(batch))[:count].clone()

    def _on_texts(self, texts: list[str]) -> Array:
        with self._turns.lock:
            return _matrix(self.network(texts), len(texts)).float().cpu().numpy().copy()

    def _on_images(self, images: torch.Tensor, white: float) -> Any:
        """Convolutions and pooling are faster with the channels last in memory, but a model that calls view() fails."""

        def floats(layout: torch.memory_format) -> torch.Tensor:
            return images.to(self._dtype, copy=True, memory_format=layout).div_(white)

        if self._channels_last:
            try:
                return self.network(floats(torch.channels_last))
            except torch.OutOfMemoryError:
                raise
            except Exception:
                pass
        output = self.network(floats(torch.contiguous_format))
        self._channels_last = False
        return output


def _batch_range(program: torch.export.ExportedProgram) -> tuple[int, int | None]:
    """The fewest and most rows that a program takes. One exported without a dynamic batch takes exactly one number."""
    name = program.graph_signature.user_inputs[0]
    size = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape[0]
    if isinstance(size, int):
        return size, size
    bounds = program.range_constraints[size.node.expr]
    return max(1, int(bounds.lower)), int(bounds.upper) if bounds.upper < 2**31 else None


def _matrix(output: Any, rows: int) -> torch.Tensor:
    tensor = torch.as_tensor(main_output(output))
    # A model that ends in squeeze() gives a lone record no first axis.
    if rows == 1 and tensor.ndim < 2:
        tensor = tensor.reshape(1, -1)
    check_rows("The model", tuple(tensor.shape), rows)
    return tensor.reshape(rows, -1)
