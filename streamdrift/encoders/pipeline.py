"""An encoder: a view, then steps, then a head."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.encoders.stages import Array, Encoded, Head, ModelStep, Step, View
from streamdrift.encoders.words import Words
from streamdrift.kernels import Library, compiled
from streamdrift.schema.frame import Frame

# Numbers worked on at once: few enough to stay in the processor's cache, or enough to keep a GPU busy.
_CACHED, _HEAD_INPUT = 2**19, 2**16
_MODEL_INPUT = 2**25
_LEAST_ROWS, _MOST_ROWS = 1024, 65_536
_BY_ROW = ("features", "directions", "inputs")


@dataclass(frozen=True, eq=False)
class Mapped:
    """The vectors and step scores of the records at `rows` of a frame, and the records that got none from a step."""

    rows: NDArray[np.intp]
    vectors: Array
    scores: list[Array]
    failed: NDArray[np.intp]


def mapped(view: View, steps: Sequence[Step], frame: Frame) -> Iterator[Mapped]:
    """The frame through a view and its steps, piece by piece, so that memory does not grow with the frame."""
    if steps and isinstance(steps[0], ModelStep):
        # The piece is only a view of the frame, and the model takes it in batches of its own.
        size = min(_MOST_ROWS, max(16, 8 * _MODEL_INPUT // view.width))
    elif any(isinstance(step, ModelStep) for step in steps):
        size = min(_MOST_ROWS, max(16, _MODEL_INPUT // view.width))
    else:
        size = max(_CACHED // view.width, min(_LEAST_ROWS, 8 * _CACHED // view.width), 1)
    for start in range(0, len(frame), size):
        span = slice(start, min(start + size, len(frame)))
        piece = frame if size >= len(frame) else _take(frame, view.columns, span)
        rows = np.arange(span.start, span.stop)
        if (absent := view.absent(piece)) is not None and absent.any():
            rows, piece = rows[~absent], _take(piece, view.columns, np.flatnonzero(~absent))
        if not len(rows):
            continue
        vectors, failed = view.read(piece), rows[:0]
        scores: list[Array] = []
        for step in steps:
            vectors = step(vectors)
            if not (finite := np.isfinite(vectors).reshape(len(vectors), -1).all(axis=1)).all():
                failed, rows = np.append(failed, rows[~finite]), rows[finite]
                vectors, scores = vectors[finite], [part[finite] for part in scores]
            if not len(rows):
                break
            if step.scores:
                scores.append(vectors[:, -step.scores :])
                vectors = vectors[:, : -step.scores]
        yield Mapped(rows, vectors, scores, failed)


def _take(frame: Frame, columns: Sequence[str], rows: NDArray[np.intp] | slice) -> Frame:
    return Frame(
        {name: frame.columns[name].take(rows) for name in columns}, frame.partitions[rows], frame.offsets[rows]
    )


@dataclass(frozen=True, eq=False)
class Encoder:
    """A fitted representation. A row's output depends on that row alone, up to rounding.

    The kind of its `signal` is `joint` or `model`, its column is set if it reads one field, and no two in a reference
    agree. `inputs` is the length of the vectors that reach its head.
    """

    signal: SignalName
    view: View
    steps: Sequence[Step]
    head: Head
    inputs: int
    may_fuse: bool = True
    words: Words | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.view.columns)

    def prepare(self) -> None:
        """Load its model now, and not at the first record. Raises SettingsError if that is missing or another one."""
        for step in self.steps:
            if isinstance(step, ModelStep):
                step.prepare()

    @property
    def on_gpu(self) -> bool:
        return any(isinstance(step, ModelStep) and step.on_gpu for step in self.steps)

    @property
    def calls_function(self) -> bool:
        return any(isinstance(step, ModelStep) and step.calls_function for step in self.steps)

    @cached_property
    def _fused(self) -> Callable[[Library, Frame], Encoded] | None:
        return self.head.fused(self.view) if self.may_fuse and not self.steps else None

    @property
    def runs_compiled(self) -> bool:
        return self._fused is not None and compiled() is not None

    def encode(self, frame: Frame) -> Encoded:
        """Blocks while the device works. Raises InputError if the model's output has the wrong shape."""
        if (library := compiled()) and self._fused:
            return self._fused(library, frame)
        no_rows = self._finish(np.empty((0, self.inputs)), [np.empty((0, s.scores)) for s in self.steps if s.scores])
        whole: dict[str, Any] = {
            # Tests read one dimension at a time, so each is kept contiguous.
            name: np.empty((len(frame), *part.shape[1:]), part.dtype, order="C" if name in _BY_ROW else "F")
            for name, part in vars(no_rows).items()
            if isinstance(part, np.ndarray)
        }
        blank, failed = np.ones(len(frame), bool), np.zeros(len(frame), bool)
        size = max(256, _HEAD_INPUT // self.inputs)
        for piece in mapped(self.view, self.steps, frame):
            failed[piece.failed] = True
            blank[piece.rows] = False
            for start in range(0, len(piece.vectors), size):
                some = slice(start, start + size)
                encoded = self._finish(piece.vectors[some], [part[some] for part in piece.scores])
                rows = piece.rows[some]
                unbroken = rows[-1] - rows[0] == len(rows) - 1
                for name, part in whole.items():
                    part[slice(rows[0], rows[-1] + 1) if unbroken else rows] = getattr(encoded, name)
        if blank.any():
            for name, part in whole.items():
                part[blank] = -1 if name == "classes" else np.nan
        if self.words is not None:
            whole["words"] = self.words(self.view.read(frame)) & ~blank[:, None]
        return replace(no_rows, **whole, failed=failed if failed.any() else None)

    def _finish(self, vectors: Array, scores: list[Array]) -> Encoded:
        encoded = self.head(vectors)
        if not scores:
            return encoded
        joined = np.hstack(scores if encoded.scores is None else [encoded.scores, *scores], dtype=np.float32)
        return replace(encoded, scores=joined)

    def describe(self) -> str:
        """One line for `inspect`."""
        stages = ", then ".join(filter(None, (stage.describe() for stage in (self.view, *self.steps, self.head))))
        return f"{stages}, {self.words.describe()}" if self.words else stages

    def state(self) -> State:
        """All that is needed to load it again, except the user's own model."""
        return {
            "signal": self.signal.state(),
            "view": self.view.state(),
            "steps": [step.state() for step in self.steps],
            "head": self.head.state(),
            "inputs": self.inputs,
            "words": self.words and self.words.state(),
        }
