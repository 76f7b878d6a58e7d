"""What a reference knows about one column."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

FieldType: TypeAlias = Literal["number", "category", "boolean", "vector", "image", "text"]

# Inputs are monitored alone and jointly, and model outputs through BBSD. A label is never monitored.
Role: TypeAlias = Literal["input", "probability", "prediction", "label"]


@dataclass(frozen=True)
class Field:
    """One typed column.

    `levels` are a category's known values in canonical spelling, most frequent first; a boolean has "false" and
    "true". `shape` is (length,) for a vector and (height, width, channels) for an image. The values of a `private`
    field never reach a report, an event or a stored sample.
    """

    name: str
    type: FieldType
    role: Role = "input"
    levels: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    private: bool = False
