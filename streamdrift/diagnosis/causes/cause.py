"""What is said of a fault."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    """`words` follow the column's name. They hold no share, count or time. `other` is a second column that it struck."""

    kind: str
    words: str
    other: str | None = None
