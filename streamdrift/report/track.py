"""The looks of a stream of any length, as a bounded row of steps."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State

MOST_STEPS = 192


@dataclass(frozen=True)
class Step:
    """One or more looks in a row. `strength` is each column's strongest evidence in them, NaN if it was untested.

    `row` and `time` (microseconds) are those of the last look, and `drift` says whether an incident was open at any.
    """

    row: int
    time: int | None
    rows: int
    looks: int
    drift: bool
    strength: NDArray[np.float32]

    def then(self, later: "Step") -> "Step":
        strength, drift = np.fmax(self.strength, later.strength), self.drift or later.drift
        return replace(
            later, rows=self.rows + later.rows, looks=self.looks + later.looks, drift=drift, strength=strength
        )


def extend(steps: list[Step], step: Step) -> None:
    """Add a look. Steps hold equally many, and merge in pairs when there are too many."""
    if len(steps) > 1 and steps[-1].looks < steps[0].looks:
        steps[-1] = steps[-1].then(step)
        return
    if len(steps) == MOST_STEPS:
        steps[:] = [first.then(second) for first, second in zip(steps[::2], steps[1::2], strict=True)]
    steps.append(step)


def to_state(steps: list[Step]) -> State:
    return {
        "places": [[step.row, step.time, step.rows, step.looks, step.drift] for step in steps],
        "strength": np.array([step.strength for step in steps], np.float16),
    }


def from_state(state: State, before: list[str], now: list[str]) -> list[Step]:
    """The steps with a strength for each column of `now`. One that was not among those `before` is untested."""
    places = {name: place for place, name in enumerate(before)}
    order = [places.get(name, -1) for name in now]
    return [
        Step(row, time, rows, looks, drift, np.append(strength, np.nan)[order].astype(np.float32))
        for (row, time, rows, looks, drift), strength in zip(state["places"], state["strength"], strict=True)
    ]
