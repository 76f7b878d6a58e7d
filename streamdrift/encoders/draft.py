"""An encoder while it is being fitted: the stages so far, and the training records as they come out of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Progress
from streamdrift.core.results import SignalName
from streamdrift.encoders.pipeline import Encoder, mapped
from streamdrift.encoders.repeats import Repeats
from streamdrift.encoders.stages import Array, Head, ModelStep, Rows, Step, View, some_rows
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Frame

LEAST_ROWS = 2

_NUMBERS_HELD = 2**24
_ROWS_PER_REPORT = 1024
_REPEATS_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Draft:
    """`train` holds only records that the view can read. It is `private` if one of the view's fields is."""

    view: View
    train: Frame
    private: bool
    progress: Progress
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, view: View, train: Frame, fields: Sequence[Field], progress: Progress) -> "Draft":
        own = Frame({name: train.columns[name] for name in view.columns}, train.partitions, train.offsets)
        absent = view.absent(own)
        readable = own if absent is None or not absent.any() else own.take(np.flatnonzero(~absent))
        return cls(view, readable, any(field.private and field.name in own.columns for field in fields), progress)

    @property
    def subject(self) -> str:
        return f'"{self.view.columns[0]}"' if len(self.view.columns) == 1 else f"{len(self.view.columns)} columns"

    def then(self, step: Step) -> "Draft":
        return replace(self, steps=(*self.steps, step))

    def then_on_vectors(self, step: Step) -> "Draft":
        """As `then`, without running the earlier steps again."""
        longer = self.then(step)
        vectors = step(self.vectors)
        vars(longer)["vectors"] = vectors[:, : vectors.shape[1] - step.scores]
        return longer

    def steadied(self, step: ModelStep) -> ModelStep:
        """The step with fixed outputs for the records that repeat, unless they must leave no trace."""
        return step if self.private else Repeats.fit(step, self.inputs(_REPEATS_ROWS))

    def inputs(self, most: int) -> Rows:
        """Some training records exactly as the next step will get them."""
        most = min(most, max(16, _NUMBERS_HELD // self.view.width))
        if not self.steps:
            return self.view.read(self.at_most(most).train)
        return self.vectors[:most]

    def at_most(self, rows: int) -> "Draft":
        return replace(self, train=self.train.take(some_rows(len(self.train), rows, np.random.default_rng(0))))

    @cached_property
    def vectors(self) -> Array:
        """The training records after the steps: fewer of them if they are wide, and none that got no finite output."""
        order = np.random.default_rng(0).permutation(len(self.train))
        parts: list[Array] = []
        held = failed = 0
        for start in range(0, len(order), _ROWS_PER_REPORT):
            rows = np.sort(order[start : start + _ROWS_PER_REPORT])
            for piece in mapped(self.view, self.steps, self.train.take(rows)):
                failed += len(piece.failed)
                if len(piece.vectors):
                    parts.append(piece.vectors.clip(-1e18, 1e18).astype(np.float32, copy=False))
                    held += piece.vectors.size
            full = held >= _NUMBERS_HELD
            if any(isinstance(step, ModelStep) for step in self.steps):
                self.progress(f"Encoding {self.subject}", len(order) if full else start + len(rows), len(order))
            if full:
                break
        usable = sum(map(len, parts))
        if failed > usable:
            raise InputError(
                f"Encoding {self.subject} gave NaN or infinity for {failed:,} of {failed + usable:,} records. "
                "Check the model on these records, and that they are on the scale it expects."
            )
        return np.concatenate(parts)

    def finish(self, kind: str, name: str, head: Head) -> Encoder:
        column = self.view.columns[0] if len(self.view.columns) == 1 else None
        return Encoder(SignalName(column, kind, name), self.view, self.steps, head, self.vectors.shape[1])
