"""What every encoder gives and offers."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.schema.frame import Frame


@dataclass(frozen=True)
class Encoded:
    """A representation of each row of a frame. An encoder gives the same parts, as wide, for every frame.

    `values` (rows, k) are tested by KS per dimension. `scores` (rows, s) grow as a record gets more foreign, so their
    upper tail is tested too. `classes` (rows,) count from 0 to below `class_count` and are tested by chi-squared.
    `features` (rows, m) are random kernel features, whose mean gives MMD on a stream. Rows without the encoder's input
    are NaN, or -1 in `classes`. `failed` marks rows that had input and got no finite output; they are set aside.
    """

    values: NDArray[np.float32] | None = None
    scores: NDArray[np.float32] | None = None
    classes: NDArray[np.int32] | None = None
    class_count: int = 0
    features: NDArray[np.float32] | None = None
    failed: NDArray[np.bool_] | None = None

    def take(self, rows: NDArray[np.intp] | slice) -> "Encoded":
        parts: dict[str, Any] = {
            key: _take(part, rows) for key, part in vars(self).items() if isinstance(part, np.ndarray)
        }
        return replace(self, **parts)


def _take(part: NDArray[Any], rows: NDArray[np.intp] | slice) -> NDArray[Any]:
    if isinstance(rows, slice) or part.ndim < 2 or part.strides[0] != part.itemsize:
        return part[rows]
    # Tests read one dimension at a time, so each stays contiguous.
    taken = np.empty((len(rows), part.shape[1]), part.dtype, order="F")
    for place in range(part.shape[1]):
        taken[:, place] = part[:, place].take(rows)
    return taken


class Encoder(Protocol):
    """A fitted representation. A row's output depends on that row alone, up to rounding."""

    @property
    def signal(self) -> SignalName:
        """Its kind is `joint` or `model`, its column is set if it reads one field, and no two in a reference agree."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The fields it reads."""

    def prepare(self) -> None:
        """Load its model now, and not at the first record. Raises SettingsError if that is missing or another one."""

    def encode(self, frame: Frame) -> Encoded:
        """Blocks while the device works. Raises InputError if the model's output has the wrong shape."""

    def describe(self) -> str:
        """One line for `inspect`."""

    def state(self) -> State:
        """All that is needed to load it again, except the user's own model."""
