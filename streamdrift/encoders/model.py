"""The user's own model as a step. A reference keeps what identifies it, and neither its weights nor its code."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.ports import State
from streamdrift.encoders.foreign import guarded
from streamdrift.encoders.opened import Opened
from streamdrift.encoders.opening import check_path, is_onnx, open_model
from streamdrift.encoders.own import is_custom, supplied
from streamdrift.encoders.stages import Array, ModelStep, Rows
from streamdrift.settings.values import Runtime

_PROBE_TEXTS = ("Where is my order?", "the 3 quick brown foxes jumped over it", "No.", "I love this, thank you!")

# Relative to the largest output. Devices differ by a tenth of this at most.
_TOLERANCE = 0.02


def given_model(runtime: Runtime) -> Any:
    """The one entry of `runtime.model` that is not a custom encoder, or None."""
    models = [one for one in supplied(runtime) if not is_custom(one)]
    if len(models) > 1:
        raise SettingsError(f"{len(models)} models were given. Give one, and wrap any other as an encoder of your own.")
    return models[0] if models else None


def check_model_file(runtime: Runtime) -> None:
    """Raises SettingsError now for a file that could not be opened once a reference has been learnt."""
    if is_onnx(runtime.model):
        open_model(runtime.model, runtime)
    elif isinstance(runtime.model, str) and os.path.isfile(runtime.model):
        check_path(runtime.model)


@dataclass(eq=False)
class Model(ModelStep):
    """`digest` covers the parameters, and `answers` to made-up records cover the code and buffers around them.

    `shape` is that of one record, and empty for text or a table's `Inputs`. References of formats 1 and 2 have
    `basic_pooling`, which heeds only part of a sentence-transformers model.
    """

    origin: str
    embedding: bool
    shape: Sequence[int]
    white: float
    digest: str = ""
    answers: Array | None = None
    width: int | None = None
    basic_pooling: bool = False

    @classmethod
    def fit(cls, opened: Opened, rows: Rows, white: float, *, embedding: bool, subject: str, private: bool) -> "Model":
        """Tries the model on a few real records. Raises InputError if it cannot take them."""
        step = cls(opened.origin, embedding, () if isinstance(rows, pa.Array) else rows.shape[1:], white)
        step.private = private

        def outputs_of(some: Rows) -> Array:
            who = f"The model {opened.origin}, given {subject} as {opened.given(some)},"
            return guarded(
                who, lambda part: opened.run(some[part], white, precise=True), len(some), None, private=private
            )

        outputs, fewer = outputs_of(rows), outputs_of(rows[: max(2, len(rows) // 2)])
        if not _agree(fewer, outputs[: len(fewer)]):
            raise InputError(
                f"The model {opened.origin} gave two different outputs for one record. Turn off dropout and batch "
                "statistics, by calling eval() before exporting it."
            )
        step.width, step.digest, step.answers = outputs.shape[1], opened.digest(), step._probe(opened)
        vars(step)["opened"] = opened
        return step

    def _probe(self, opened: Opened) -> Array | None:
        if opened.sealed:
            return None
        if self.shape:
            # Arithmetic, since a random generator's stream may change between versions of NumPy.
            count = np.arange(4 * int(np.prod(self.shape)))
            records = ((count * count % 251) / 251 * self.white).astype(np.float32).reshape(4, *self.shape)
        try:
            return opened.run(records if self.shape else pa.array(_PROBE_TEXTS), self.white, precise=True)
        except Exception:
            return None

    @cached_property
    def opened(self) -> Opened:
        if (spec := given_model(self.runtime)) is None:
            raise SettingsError(
                f"The reference was fitted with the model {self.origin}, which it does not hold. Give that model with "
                "--model, or as model= in Python."
            )
        opened = open_model(spec, self.runtime, embedding=self.embedding, basic_pooling=self.basic_pooling)
        difference = None
        if opened.sealed != self.origin.lower().endswith(".onnx") and opened.digest() != self.digest:
            difference = "an ONNX file cannot be checked against a model in another form"
        elif opened.digest() != self.digest:
            difference = "its weights or its graph differ" if opened.sealed else "its weights differ"
        elif self.answers is not None and not _agree(self._probe(opened), self.answers):
            difference = "it gives other outputs"
        if difference:
            raise SettingsError(
                f"The model {opened.origin} is not the {self.origin} that the reference was fitted with: {difference}. "
                "Give that model, or fit again with this one."
            )
        return opened

    def prepare(self) -> None:
        _ = self.opened

    @property
    def torch_gpu(self) -> Any:
        return self.opened.torch_gpu

    @property
    def on_gpu(self) -> bool:
        return self.opened.on_gpu

    @property
    def calls_function(self) -> bool:
        return self.opened.is_function

    def __call__(self, rows: Rows) -> Array:
        opened = self.opened
        return guarded(
            f"The model {self.origin}",
            lambda part: opened.run(rows[part], self.white),
            len(rows),
            self.width,
            private=self.private,
        )

    def describe(self) -> str:
        return f"the model {self.origin}" + (f" ({self.digest[:12]})" if self.digest else "")

    def state(self) -> State:
        return {
            "stage": "model",
            "origin": self.origin,
            "embedding": self.embedding,
            "shape": self.shape,
            "white": self.white,
            "digest": self.digest,
            "answers": self.answers,
            "width": self.width,
            "basic_pooling": self.basic_pooling,
        }


def _agree(outputs: Array | None, expected: Array) -> bool:
    if outputs is None or outputs.shape != expected.shape:
        return False
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return bool(np.allclose(outputs, expected, rtol=0, atol=_TOLERANCE * largest + 1e-9, equal_nan=True))
