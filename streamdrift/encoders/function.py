"""A function of texts as a model, where torch is not installed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamdrift.core.errors import MissingExtraError
from streamdrift.encoders.foreign import check_rows, turns_with
from streamdrift.encoders.opened import TEXTS_AT_ONCE, Opened, main_output
from streamdrift.encoders.stages import Array, Rows


class Function(Opened):
    """Numbers are refused: a function that got arrays here would break on the day that torch is installed."""

    is_function = True

    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        self.origin = getattr(function, "__name__", type(function).__name__)
        self._function, self._turns = function, turns_with(function)

    def run(self, rows: Rows, white: float, *, precise: bool = False) -> Array:
        if isinstance(rows, np.ndarray):
            raise MissingExtraError(
                f"The model {self.origin} would get numbers and images as tensors, and torch is not installed. In the "
                'streamdrift checkout, run: pip install ".[torch]". An ONNX file or your own encoder needs no torch.'
            )
        starts = range(0, len(rows), TEXTS_AT_ONCE)
        return np.concatenate([self._call(rows[start : start + TEXTS_AT_ONCE].to_pylist()) for start in starts])

    def _call(self, texts: list[str]) -> Array:
        with self._turns.lock:
            # A copy, since the function may use the same memory for its next output.
            output = np.array(main_output(self._function(texts)), np.float32)
        if len(texts) == 1 and output.ndim < 2:
            output = output.reshape(1, -1)
        check_rows("The model", output.shape, len(texts))
        return output.reshape(len(texts), -1)
