"""The last ticks, one by one: what windows reach back into, and what has not entered the past yet."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.steps import REACH
from streamdrift.detection.breaks.values import Values
from streamdrift.panes.tape import Tape
from streamdrift.panes.ticks import Sketch
from streamdrift.schema import Schema


class Recent:
    """Every tick below `end`, empty ones too, for `REACH` ticks or more.

    `sums` (ticks, 2, probes) are as measured. `terms` (ticks, 4, probes) are what windows add up, and are zero where a
    probe had no band or its fault is over. `eras` are (ticks, subjects), and `rows` counts the records up to each end.
    """

    def __init__(self, schema: Schema, design: Design, end: int, row: int) -> None:
        self._schema, self._design, self.end = schema, design, end
        probes, subjects = len(design.probes), len(design.subjects)
        blank = np.zeros((REACH, 2, probes)), np.zeros((REACH, 4, probes)), np.zeros((REACH, subjects), np.int32)
        self._tapes = [Tape(each) for each in (*blank, np.full(REACH, row))]
        self._values: list[Values] = []
        self._view()

    def _view(self) -> None:
        held = [tape.rows for tape in self._tapes]
        self.sums: NDArray[np.float64] = held[0]
        self.terms: NDArray[np.float64] = held[1]
        self.eras: NDArray[np.int32] = held[2]
        self.rows: NDArray[np.int64] = held[3]
        self.start = self.end - len(self.rows)

    def at(self, first: int, end: int | None = None) -> slice:
        """Where these ticks stand in the arrays."""
        return slice(max(first - self.start, 0), max((self.end if end is None else end) - self.start, 0))

    def row_before(self, tick: int) -> int:
        """Ticks from `end` on count as empty."""
        return int(self.rows[max(min(tick, self.end) - self.start - 1, 0)])

    def add_values(self, values: Values) -> None:
        """Those of the ticks that will be added next."""
        self._values.append(values)

    def add(self, *arrays: NDArray[Any]) -> None:
        """The next ticks' sums, terms, eras and rows."""
        for tape, rows in zip(self._tapes, arrays, strict=True):
            tape.add(rows)
        self.end += len(arrays[0])
        self._view()

    def rewind(self, end: int) -> None:
        self._tapes = [Tape(tape.rows[: end - self.start]) for tape in self._tapes]
        self.end = end
        self._view()

    def forget(self, before: int) -> None:
        for tape in self._tapes:
            tape.drop(max(before - self.start, 0))
        self._values = [each for each in self._values if each.sketch.ticks[-1] >= before]
        self._view()

    def _parts(self, first: int, end: int) -> list[tuple[Values, slice]]:
        reached = (each for each in self._values if each.sketch.ticks[-1] >= first and each.sketch.ticks[0] < end)
        return [(each, each.part(first, end)) for each in reached]

    def values(self, first: int, end: int) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.uint32]]:
        """The tick, the sizes and the hashes of each sketched record of these ticks."""
        parts, design = self._parts(first, end), self._design
        if len(parts) == 1:
            each, part = parts[0]
            return each.sketch.ticks[part], each.sizes[:, part], each.hashes[:, part]
        sizes, hashes = np.zeros((len(design.numbers.columns), 0)), np.zeros((len(design.valued), 0), np.uint32)
        return (
            np.concatenate([np.zeros(0, np.int64), *(each.sketch.ticks[part] for each, part in parts)]),
            np.hstack([sizes, *(each.sizes[:, part] for each, part in parts)]),
            np.hstack([hashes, *(each.hashes[:, part] for each, part in parts)]),
        )

    def keys(self, first: int, end: int) -> list[tuple[NDArray[np.uint64], NDArray[np.int64]]]:
        return [(each.sketch.keys[part], each.sketch.ticks[part]) for each, part in self._parts(first, end)]

    def sketch(self, first: int, end: int) -> Sketch:
        parts = [each.sketch.take(part) for each, part in self._parts(first, end)]
        return Sketch.join(parts) if parts else self._design.ticker.nothing(self._schema).sketch

    def state(self) -> State:
        arrays: dict[str, NDArray[Any]] = {"sums": self.sums, "terms": self.terms, "eras": self.eras, "rows": self.rows}
        sketch = self.sketch(self.start, self.end).state(self._schema)
        return {"end": self.end, "sketch": sketch} | {name: array.copy() for name, array in arrays.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.end, self._tapes = state["end"], [Tape(state[name].copy()) for name in ("sums", "terms", "eras", "rows")]
        sketch = Sketch.from_state(state["sketch"], self._schema)
        self._values = [Values.of(sketch, self._schema, self._design)] if len(sketch) else []
        self._view()
