"""A monitor's last tests, as little of them as the list of monitors draws."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# The drawing is this high, and the threshold of an incident lies half-way up.
HEIGHT = 20


class Peak(NamedTuple):
    """One test. `strength` is its strongest evidence of drift, 1 at the threshold. `time` is in microseconds."""

    row: int
    time: int | None
    rows: int
    strength: float
    drift: bool


class Outlines(NamedTuple):
    """SVG paths, one unit wide a test."""

    evidence: str
    drift: str
    breaks: str


@dataclass(frozen=True)
class Sketch:
    """`breaks` are the rows at which closed breaks opened and closed. Nothing in it is ever changed.

    It is drawn without NumPy, whose calls cost more than this little work, and hand the interpreter to busy monitors.
    """

    tests: tuple[Peak, ...] = ()
    breaks: tuple[tuple[int, int], ...] = ()
    timezone: str = "UTC"

    def outlines(self, open_since: Sequence[int]) -> Outlines:
        """`open_since` has the row at which each open break opened."""
        ends, broken = [test.row for test in self.tests], [False] * len(self.tests)
        for opened, closed in (*self.breaks, *((row, math.inf) for row in open_since)):
            if closed > ends[0] - self.tests[0].rows:
                first = min(bisect.bisect_left(ends, opened), len(ends) - 1)
                last = max(first + 1, min(bisect.bisect_left(ends, closed) + 1, len(ends)))
                broken[first:last] = [True] * (last - first)
        evidence = _bars(round(HEIGHT * height(test.strength)) for test in self.tests)
        return Outlines(evidence, _bars(HEIGHT * test.drift for test in self.tests), _bars(-4 * b for b in broken))


def height(strength: float) -> float:
    """From 0 to 1. The threshold sits half-way up, and what lies above it is squeezed so that nothing is cut off."""
    return strength / 2 if strength <= 1 else 1 - 0.5 / math.sqrt(strength)


def _bars(heights: Iterable[int]) -> str:
    runs = "".join(f"V{HEIGHT - own}h{len(list(run))}" for own, run in itertools.groupby(heights))
    return f"M0 {HEIGHT}{runs}V{HEIGHT}"
