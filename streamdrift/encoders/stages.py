"""The three kinds of stage in an encoder: a view reads fields, steps map its rows, and a head makes them testable."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.kernels import Library
from streamdrift.schema.frame import Frame
from streamdrift.settings.values import Runtime

Array: TypeAlias = NDArray[Any]

# What a view hands to the first step: an array with one entry a record, or Arrow text.
Rows: TypeAlias = Any

# The K of Failing Loudly.
DIMENSIONS = 32


class Cell(NamedTuple):
    """Some classes that are counted together. An `outer` cell holds foreign records, so only its rise matters."""

    classes: tuple[int, ...]
    outer: bool


@dataclass(frozen=True)
class Encoded:
    """A representation of each row of a frame. An encoder gives the same parts, as wide, for every frame.

    `values` (rows, k) are tested by KS per dimension. `scores` (rows, s) grow as a record gets more foreign, so their
    upper tail is tested too. `classes` (rows,) count from 0 to below `class_count` and are tested by chi-squared.
    `features` (rows, m) are random kernel features, whose mean gives MMD on a stream. Rows without the encoder's input
    are NaN, or -1 in `classes`. `failed` marks rows that had input and got no finite output; they are set aside.

    With `cells`, which may overlap, a stream tests the share of each in place of the classes. `directions` (rows, d)
    are each scaled by a weight, and a stream asks whether they point the same way. `words` (rows, w) mark further
    cells, of which a row may be in several.
    """

    values: NDArray[np.float32] | None = None
    scores: NDArray[np.float32] | None = None
    classes: NDArray[np.int32] | None = None
    class_count: int = 0
    features: NDArray[np.float32] | None = None
    failed: NDArray[np.bool_] | None = None
    # What reached the head, if a comparison asked for it.
    inputs: Array | None = None
    cells: tuple[Cell, ...] = ()
    directions: NDArray[np.float32] | None = None
    words: NDArray[np.bool_] | None = None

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


class Stage:
    @abstractmethod
    def state(self) -> State:
        """Its entry in a reference file, which `loading.py` reads. `stage` names its kind."""

    def describe(self) -> str:
        """A few words for `inspect`, or none for a stage that goes without saying."""
        return ""


class View(Stage):
    """Reads the fields named in `columns`.

    `width` is about how many numbers a record takes, which bounds how many records are worked on at once.
    """

    columns: tuple[str, ...]
    width: int

    def absent(self, frame: Frame) -> NDArray[np.bool_] | None:
        """The records that have nothing to read."""
        masks = [mask for name in self.columns if (mask := frame.columns[name].absent) is not None]
        return np.any(masks, axis=0) if masks else None

    @abstractmethod
    def read(self, frame: Frame) -> Rows: ...


class Step(Stage):
    """Maps records to vectors. The last `scores` columns of its output are scores, which skip the later stages."""

    scores = 0

    @abstractmethod
    def __call__(self, rows: Rows) -> Array: ...


class ModelStep(Step):
    """A step that runs a network or a user's code. It wants large batches, and loads nothing until it is needed.

    It is `private` if a field that it reads is.
    """

    runtime = Runtime()
    private = False

    def bind(self, runtime: Runtime, *, private: bool = False) -> Self:
        self.runtime, self.private = runtime, private
        return self

    @abstractmethod
    def prepare(self) -> None: ...

    @property
    def torch_gpu(self) -> Any:
        """The CUDA device on which torch runs it, or None. It loads the model."""
        return None

    @property
    def on_gpu(self) -> bool:
        """Whether the host only waits while it runs."""
        return self.torch_gpu is not None

    @property
    def calls_function(self) -> bool:
        """Whether the model is a plain function of the user's. It loads the model."""
        return False


class Head(Stage):
    """Turns finite vectors, possibly none, into what the tests read."""

    @abstractmethod
    def __call__(self, vectors: Array) -> Encoded: ...

    def fused(self, view: View) -> Callable[[Library, Frame], Encoded] | None:
        """A kernel that does the work of this view and then of this head, if there is one."""
        return None


def quantise(values: Array, scale: float) -> NDArray[np.float32]:
    """Double-precision results on a lattice of about a millionth of `scale`. Overwrites `values`.

    Matrix products round differently for different numbers of rows. A record that repeats often would then fall on
    either side of a grid point depending on its batch, and look like drift.
    """
    shift = math.ldexp(1.5, math.frexp(scale)[1] + 32)
    values += shift
    values -= shift
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def squared_norms(vectors: Array) -> Array:
    norms: Array = np.einsum("ij,ij->i", vectors, vectors)
    return norms


def some_rows(count: int, most: int, rng: np.random.Generator) -> NDArray[np.intp] | slice:
    """At most `most` of `count` rows, drawn evenly and left in order."""
    return slice(None) if count <= most else np.sort(rng.choice(count, most, replace=False))
