"""A monitor's last tests, as little of them as the list of monitors draws."""

from dataclasses import dataclass
from typing import NamedTuple


class Point(NamedTuple):
    """One test. `strength` is its strongest evidence of drift, 1 at the threshold. `time` is in microseconds."""

    row: int
    time: int | None
    rows: int
    strength: float
    drift: bool


@dataclass(frozen=True)
class Sketch:
    """`breaks` are the rows at which closed breaks opened and closed. Nothing in it is ever changed."""

    points: tuple[Point, ...] = ()
    breaks: tuple[tuple[int, int], ...] = ()
    timezone: str = "UTC"
