"""What every model offers once it is opened."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdrift.encoders.stages import Array, Rows

# In one call of a module or function.
TEXTS_AT_ONCE = 256


class Opened:
    """A model on its device. `classifies` is None where only its output can tell.

    One that `regresses` gives quantities, of which several are no distribution over classes. One that is `sealed` has
    a digest that covers all that it computes.
    """

    origin: str
    classifies: bool | None = None
    regresses = False
    sealed = False
    is_function = False
    on_gpu = False
    torch_gpu: Any = None

    def accepts(self, kind: str) -> bool:
        """Whether it could take an image, text or numbers."""
        return True

    @abstractmethod
    def run(self, rows: Rows, white: float, *, precise: bool = False) -> Array:
        """Its outputs for Arrow text, a matrix, or (rows, height, width, channels) with white at `white`."""

    def given(self, rows: Rows) -> str:
        """The form in which it gets these records, for an error."""
        if not isinstance(rows, np.ndarray):
            return "a list of strings"
        shape = rows.shape
        return f"shape {(shape[0], shape[3], *shape[1:3]) if len(shape) == 4 else shape}"

    def digest(self) -> str:
        return ""


def main_output(output: Any) -> Any:
    """What counts of a module's or function's output that has several parts."""
    if isinstance(output, Mapping):
        return output["logits"] if "logits" in output else next(iter(output.values()))
    return output[0] if isinstance(output, tuple) else output
