"""Encoders that users write themselves."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import State
from streamdrift.encoders.foreign import guarded, imported, is_import_path, reason
from streamdrift.encoders.stages import Array, ModelStep, View
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Frame
from streamdrift.settings.values import Runtime


class CustomEncoder(Protocol):
    """A representation of your own. Pass it as `encoder=` when fitting, and as `model=` when loading the reference.

    `records` maps each of `columns` to a NumPy array with one entry a record: floats for a number, strings for a
    category, boolean or text, and further axes for a vector or image. Records that lack one of them are left out.

    An encoder that learns also has `fit(records)`, `state()` and `restore(state)`. The state is a dict of JSON values,
    NumPy arrays and bytes, and is kept in the reference. `fit` and `restore` are called on a copy of your object. A
    `version` attribute, if there is one, must be the same when the reference is loaded.
    """

    name: str
    columns: Sequence[str]

    def encode(self, records: Mapping[str, Array]) -> ArrayLike:
        """One row of numbers for each record, which depends on that record alone.

        It may block, and two threads may call it at once. A record that gets NaN, or raises, is counted and set aside.
        """


def is_custom(candidate: object) -> bool:
    return all(hasattr(candidate, part) for part in ("name", "columns", "encode"))


def supplied(runtime: Runtime) -> list[Any]:
    """The models and encoders that came as `model`, with import paths followed."""
    specs = runtime.model if isinstance(runtime.model, list | tuple) else [runtime.model]
    return [imported(spec) if is_import_path(spec) else spec for spec in specs if spec is not None]


def encoder_names(encoders: Iterable[Any]) -> tuple[str, ...]:
    """`FitSettings.encoder` with each object replaced by its name, as a reference keeps it."""
    return tuple(encoder if isinstance(encoder, str) else str(encoder.name) for encoder in encoders)


@dataclass(eq=False)
class Records(View):
    """Fields by name, with categories spelled out."""

    columns: tuple[str, ...]
    levels: Sequence[Sequence[str] | None]
    texts: Sequence[str]
    width: int

    @classmethod
    def of(cls, encoder: Any, fields: Sequence[Field]) -> "Records":
        if not is_custom(encoder) or isinstance(encoder.columns, str) or not len(encoder.columns):
            raise SettingsError(
                f"{type(encoder).__name__} is no encoder: one has a name, a list of columns and encode(records). "
                "A torch model goes in --model."
            )
        if not isinstance(encoder.name, str) or not re.fullmatch(r"[\w.-]{1,100}", encoder.name):
            raise SettingsError(f"An encoder is named {encoder.name!r}. Use letters, digits, dots and dashes.")
        known = {field.name: field for field in fields if field.role != "label"}
        if unknown := [name for name in encoder.columns if name not in known]:
            raise SettingsError(
                f'Encoder "{encoder.name}" reads "{unknown[0]}", which is not monitored. Choose from: '
                f"{', '.join(list(known)[:30])}."
            )
        read = [known[name] for name in encoder.columns]
        levels = [field.levels if field.type in ("category", "boolean") else None for field in read]
        texts = [field.name for field in read if field.type == "text"]
        return cls(tuple(encoder.columns), levels, texts, sum(int(np.prod(field.shape)) for field in read))

    def read(self, frame: Frame) -> dict[str, Array]:
        records = {}
        for name, levels in zip(self.columns, self.levels, strict=True):
            column = frame.columns[name]
            spelled = None if column.text is None else column.text.to_numpy(zero_copy_only=False)
            if levels is not None:
                known = np.array([*levels, None], object)[column.values.clip(-1)]
                records[name] = known if spelled is None else np.where(column.values < 0, spelled, known)
            else:
                records[name] = spelled if spelled is not None and name in self.texts else column.values.copy()
        return records

    def state(self) -> State:
        return {
            "stage": "records",
            "columns": self.columns,
            "levels": self.levels,
            "texts": self.texts,
            "length": self.width,
        }


@dataclass(eq=False)
class Custom(ModelStep):
    """A user's encoder. The reference keeps its name, version and packed state, and never its code."""

    name: str
    version: str
    kept: bytes | None
    width: int | None = None

    @classmethod
    def fit(cls, given: Any, records: Mapping[str, Array], *, private: bool) -> "Custom":
        step = cls(given.name, str(getattr(given, "version", "")), None)
        encoder, step.private = given, private
        if hasattr(given, "fit") and not (hasattr(given, "state") and hasattr(given, "restore")):
            raise SettingsError(f'Encoder "{step.name}" has fit, so it needs state() and restore(state) to be saved.')
        if hasattr(given, "state"):
            try:
                encoder = copy.deepcopy(given)
                if hasattr(encoder, "fit"):
                    encoder.fit(records)
                step.kept = pack(encoder.state())
            except Exception as error:
                said = f'Encoder "{step.name}" could not be fitted and saved: {reason(error, private=private)}.'
                raise InputError(said) from (None if private else error)
        vars(step)["encoder"] = encoder
        step.width = step({name: values[:16] for name, values in records.items()}).shape[1]
        return step

    @cached_property
    def encoder(self) -> Any:
        found = next((one for one in supplied(self.runtime) if is_custom(one) and one.name == self.name), None)
        if found is None:
            raise SettingsError(
                f'The reference was fitted with your encoder "{self.name}", and holds no code. Give it again, as '
                "--model package.module:name or as model= in Python."
            )
        if (version := str(getattr(found, "version", ""))) != self.version:
            raise SettingsError(
                f'Encoder "{self.name}" has version "{version}" but the reference was fitted with "{self.version}". '
                "Give that version, or fit again."
            )
        if self.kept is not None:
            try:
                found = copy.deepcopy(found)
                found.restore(unpack(self.kept, limit_bytes=self.runtime.limits.reference_bytes))
            except Exception as error:
                raise InputError(f'Encoder "{self.name}" could not be restored: {reason(error)}. Fit again.') from error
        return found

    def prepare(self) -> None:
        _ = self.encoder

    def __call__(self, rows: Mapping[str, Array]) -> Array:
        encoder = self.encoder

        def call(part: slice) -> Array:
            return np.asarray(encoder.encode({name: values[part] for name, values in rows.items()}), np.float64)

        return guarded(f'Encoder "{self.name}"', call, len(next(iter(rows.values()))), self.width, private=self.private)

    def describe(self) -> str:
        return f'your encoder "{self.name}"'

    def state(self) -> State:
        return {"stage": "custom", "name": self.name, "version": self.version, "kept": self.kept, "width": self.width}
