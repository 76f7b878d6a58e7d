"""What a reference knows about one column."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from streamdrift.core.ports import State

FieldType: TypeAlias = Literal["number", "category", "boolean", "vector", "image", "text"]

# Inputs are monitored alone and jointly, and model outputs through BBSD. A label is never monitored.
Role: TypeAlias = Literal["input", "probability", "prediction", "label"]

# How the reference held a field's numbers. "repeated" is float64 with ties, where the last bit decides on which side
# of a grid point a whole share of the records falls.
Precision: TypeAlias = Literal["double", "repeated", "single", "byte"]


@dataclass(frozen=True)
class Field:
    """One typed column.

    `levels` are a category's known values in canonical spelling, most frequent first; a boolean has "false" and
    "true". `shape` is (length,) for a vector and (height, width, channels) for an image. The values of a `private`
    field never reach a report, an event or a stored sample, and its levels are digests. `words` are spellings that
    elsewhere mean missing and here are levels, such as the country NA.
    """

    name: str
    type: FieldType
    role: Role = "input"
    levels: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    private: bool = False
    precision: Precision = "double"
    words: tuple[str, ...] = ()

    def state(self) -> State:
        return {
            "name": self.name,
            "type": self.type,
            "role": self.role,
            "levels": self.levels,
            "shape": self.shape,
            "private": self.private,
            "precision": self.precision,
            "words": self.words,
        }

    @classmethod
    def from_state(cls, state: State) -> "Field":
        levels, shape, words = tuple(state["levels"]), tuple(state["shape"]), tuple(state["words"])
        return cls(
            state["name"], state["type"], state["role"], levels, shape, state["private"], state["precision"], words
        )
