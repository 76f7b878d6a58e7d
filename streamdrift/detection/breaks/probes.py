"""What is measured in each tick. A probe is a ratio of two sums: a share, a mean or a count of records."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.panes.ticks import Ticker

VOLUME, DUPLICATES = SignalName(None, "volume"), SignalName(None, "duplicates")
# Jeffreys' prior (1946) adds half a record to a count, so that what was never seen is not impossible.
JEFFREYS = 0.5


class Measure(IntEnum):
    """What a probe's ratio is. Files hold these numbers."""

    # From the sums of all records, as panes have them.
    MISSING = 0  # the share of values that meet a condition, such as being missing
    INVALID = 1  # the same for a condition that only matters when it rises, such as being unreadable
    UNSEEN = 2  # the share of levels that the reference lacks
    LEVEL = 3  # the share of one level or class
    FAR = 4  # the share of values far outside the reference
    LOCATION = 5  # the mean normal score on the reference's grid
    SPREAD = 6  # the mean absolute normal score
    # From the sketch, and so on no grid that the stream could leave.
    SIZE = 7  # the mean of the inverse hyperbolic sine, which is a logarithm that takes zero and negative values
    PRECISION = 8  # the mean decimal place of the last significant digit
    OUTSIDE = 9  # the share of values far outside the recent range
    NEW = 10  # the share of values that the recent past lacks
    TIES = 11  # the chance that two records close in time hold the same value: Simpson's index
    SURPRISE = 12  # the same, with each value weighted by how much rarer it usually is
    PAIR = 13  # the mean distance from the line that relates two numbers
    COPIES = 14  # the share of records that repeat an earlier one
    SCATTER = 15  # the mean distance between two values of a tick: Gini's mean difference
    ALONE = 16  # the share of records that lack this value and no other
    RECORDS = 17  # the number of records
    # From the sums of all records again.
    REGION = 18  # the share of one cell of an encoder's regions
    SHELL = 19  # the same for a cell of foreign records, which only matters when it rises


CELLS = (Measure.REGION, Measure.SHELL)
_MEANS = (
    *(Measure.LOCATION, Measure.SPREAD, Measure.SIZE, Measure.SCATTER),
    *(Measure.PRECISION, Measure.SURPRISE, Measure.PAIR),
)
_UPWARD = (
    *(Measure.INVALID, Measure.UNSEEN, Measure.FAR, Measure.OUTSIDE, Measure.NEW),
    *(Measure.TIES, Measure.SURPRISE, Measure.PAIR, Measure.COPIES, Measure.ALONE, Measure.SHELL),
)
# A storm moves values together, gradually and within their range. The other measures are those that only a pipeline is
# likely to move: gaps, new values, another precision, point masses, copies and the volume.
_NATURAL = (
    *(Measure.UNSEEN, Measure.LEVEL, Measure.FAR, Measure.LOCATION, Measure.SPREAD, Measure.SIZE),
    *(Measure.OUTSIDE, Measure.SURPRISE, Measure.PAIR, Measure.SCATTER, *CELLS),
)


class Probe(NamedTuple):
    """`part` is the level of a LEVEL, or the dimension or the cell of an encoder, or the place of a PAIR."""

    signal: SignalName
    measure: Measure
    part: int = 0


@dataclass(frozen=True)
class Numbers:
    """For each numeric column that is sketched: the `unit` of its arcsinh, and what one record's SIZE and PRECISION
    vary by. `pairs` (pairs, 2) are places among them, and `lines` (pairs, 2) a slope and a deviation.
    """

    columns: tuple[str, ...]
    unit: NDArray[np.float64]
    size_deviation: NDArray[np.float64]
    precision_deviation: NDArray[np.float64]
    pairs: NDArray[np.int64]
    lines: NDArray[np.float64]


@dataclass(frozen=True)
class Design:
    """The probes of one reference. Those of the `ticker` come first, and then the others, measure by measure.

    `valued` are the columns whose values are compared for equality, the `numbers` first.
    """

    ticker: Ticker
    numbers: Numbers
    valued: tuple[str, ...]
    probes: tuple[Probe, ...]

    @cached_property
    def measures(self) -> NDArray[np.int64]:
        return np.array([probe.measure for probe in self.probes], np.int64)

    @cached_property
    def places(self) -> dict[Measure, slice]:
        """Where the probes of each measure of the sketch stand."""
        found = {measure: np.flatnonzero(self.measures == measure).tolist() for measure in Measure}
        return {measure: slice(at[0], at[-1] + 1) if at else slice(0) for measure, at in found.items()}

    @cached_property
    def counts(self) -> NDArray[np.bool_]:
        """The volume, which is the last probe if ticks are in time."""
        counts: NDArray[np.bool_] = self.measures == Measure.RECORDS
        return counts

    @cached_property
    def shares(self) -> NDArray[np.bool_]:
        return ~np.isin(self.measures, (*_MEANS, Measure.RECORDS))

    @cached_property
    def cells(self) -> NDArray[np.bool_]:
        return np.isin(self.measures, CELLS)

    @cached_property
    def kindred(self) -> list[NDArray[np.intp]]:
        """The cells of one measure, for each encoder."""
        kinds = dict.fromkeys(probe[:2] for probe in self.probes if probe.measure in CELLS)
        return [np.flatnonzero([probe[:2] == kind for probe in self.probes]) for kind in kinds]

    @cached_property
    def natural(self) -> NDArray[np.bool_]:
        return np.isin(self.measures, _NATURAL)

    @cached_property
    def of_values(self) -> NDArray[np.bool_]:
        """The probes that vary as their column's values do, unlike those that count gaps, copies or records."""
        return ~np.isin(
            self.measures, (Measure.MISSING, Measure.INVALID, Measure.ALONE, Measure.COPIES, Measure.RECORDS)
        )

    @cached_property
    def upward(self) -> NDArray[np.bool_]:
        """The probes that no fault lowers."""
        return np.isin(self.measures, _UPWARD)

    @cached_property
    def subjects(self) -> tuple[SignalName, ...]:
        """What a fault strikes as a whole: a column, which has no kind here, or a signal without one."""
        return tuple(dict.fromkeys(_subject(probe.signal) for probe in self.probes))

    @cached_property
    def subject_of(self) -> NDArray[np.intp]:
        places = {subject: place for place, subject in enumerate(self.subjects)}
        return np.array([places[_subject(probe.signal)] for probe in self.probes], np.intp)

    def probes_of(self, subjects: list[int] | NDArray[np.intp]) -> NDArray[np.bool_]:
        """For each probe, whether it belongs to one of these."""
        chosen = np.zeros(len(self.subjects), np.bool_)
        chosen[subjects] = True
        return chosen.take(self.subject_of)

    @cached_property
    def valued_subjects(self) -> NDArray[np.intp]:
        return self.subject_of[self.places[Measure.TIES]]

    @cached_property
    def echoes(self) -> list[int]:
        """The subjects that are computed from several columns, and so move with a fault in any of them."""
        derived = (place for place, each in enumerate(self.subjects) if each.kind in ("joint", "model"))
        return list(derived)

    def state(self) -> State:
        numbers = self.numbers
        return {
            "ticker": self.ticker.state(),
            "numbers": numbers.columns,
            "scales": [numbers.unit, numbers.size_deviation, numbers.precision_deviation],
            "pairs": [numbers.pairs, numbers.lines],
            "valued": self.valued,
            "probes": [[*probe.signal, int(probe.measure), probe.part] for probe in self.probes],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Design":
        numbers = Numbers(tuple(state["numbers"]), *state["scales"], *state["pairs"])
        probes = tuple(Probe(SignalName(*name), Measure(measure), part) for *name, measure, part in state["probes"])
        return cls(Ticker.from_state(state["ticker"]), numbers, tuple(state["valued"]), probes)


def _subject(signal: SignalName) -> SignalName:
    return SignalName(signal.column, "") if signal.column is not None else signal
