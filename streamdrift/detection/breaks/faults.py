"""One fault from the step that shows it until it is over: when it began, what belongs to it, and when it has ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.bad_days import K
from streamdrift.detection.breaks.probes import Design, Measure
from streamdrift.detection.breaks.recent import Recent
from streamdrift.detection.breaks.steps import ABOVE, BELOW, HIGH, LONGEST, LOW, divergence
from streamdrift.ports import State

# Odds of 200 to 1 that the records are sound again. A fault in 30% of a slow sensor's records takes 15 sound ones.
_RECOVERY = float(np.log(200))
# Records are not independent, so those odds must also have held for some ticks: as many as it took to see the fault.
_LEAST_QUIET, _MOST_QUIET = 3, 8
_SOUND_RECORDS = 15
_TELLING_RECORDS = 8
_NATURAL = (
    *(Measure.LEVEL, Measure.LOCATION, Measure.SPREAD, Measure.FAR, Measure.SIZE, Measure.SCATTER),
    *(Measure.OUTSIDE, Measure.PAIR),
)
# Of a fault's probes, only those at least this strong beside the strongest hold it open.
_LEADING = 0.5
_MOST_SYMPTOMS = 8


@dataclass
class Symptom:
    """A probe that crossed on `side`, and Page's CUSUM (Biometrika 1954) for its return.

    `shift` is how far the band had followed the stream before the step. `faulty` and `quiet` are the sums above, below
    and expected, for the ticks that showed the fault and for those since the last that did.
    """

    probe: int
    side: int
    shift: float
    window: int
    strength: float
    faulty: list[float]
    quiet: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0, 0.0])
    quiet_ticks: int = 0
    quiet_since: int = 0
    over: bool = False

    def state(self) -> list[Any]:
        found = [self.probe, self.side, self.shift, self.window, self.strength]
        return [*found, list(self.faulty), list(self.quiet), self.quiet_ticks, self.quiet_since, self.over]


@dataclass
class Fault:
    """It began at tick `onset`, and was seen in a window of `window` ticks. Its ticks belong to `era`.

    `signals` lists the probe through which each signal joined. One that is not `told` causes no events.
    """

    era: int
    onset: int
    window: int
    told: bool = True
    subjects: list[int] = field(default_factory=list)
    signals: list[int] = field(default_factory=list)
    symptoms: list[Symptom] = field(default_factory=list)
    beyond: float = 0.0

    def began_with(self, onset: int, window: int) -> bool:
        """A step that takes a long window to see is placed less exactly."""
        return abs(onset - self.onset) <= max(1, max(window, self.window) // 2)

    def add(self, symptom: Symptom) -> None:
        self.symptoms = sorted([*self.symptoms, symptom], key=lambda each: -each.strength)[:_MOST_SYMPTOMS]

    def follow(self, design: Design, terms: NDArray[np.float64], tick: int) -> int | None:
        """Take one tick's `terms` (4, probes). If the fault is over, return the tick from which on it was."""
        strongest = max(each.strength for each in self.symptoms)
        leading = [each for each in self.symptoms if each.strength >= _LEADING * strongest]
        if moving := [each for each in self.symptoms if terms[BELOW, each.probe] > 0]:
            _weigh(design, moving, terms, tick)
        # A probe with no records left, as when its column has gone missing, cannot say either way.
        speaking = [each for each in leading if each in moving or each.over] or leading
        return max(each.quiet_since for each in speaking) if all(each.over for each in speaking) else None

    def swelled(self, design: Design, recent: Recent) -> bool:
        """Whether it rose and fell as a storm does, in a measure that nature moves, and was no plateau."""
        strongest = max(self.symptoms, key=lambda each: each.strength)
        if self.beyond < K["marg"]:
            return True
        if design.measures[strongest.probe] not in _NATURAL:
            return False
        terms = recent.terms[
            recent.at(self.onset, strongest.quiet_since if strongest.over else None), :, strongest.probe
        ]
        terms = terms[terms[:, BELOW] >= _TELLING_RECORDS]
        excess = (terms[:, ABOVE] - terms[:, LOW + strongest.side]) / terms[:, BELOW] - strongest.shift
        excess *= 1 if strongest.side else -1
        # Its first and last ticks may be partly sound.
        return len(excess) >= 4 and bool(np.median(excess[1:-1]) < K["steady"] * excess.max())

    def state(self) -> State:
        lists = {"subjects": list(self.subjects), "signals": list(self.signals)}
        symptoms = [each.state() for each in self.symptoms]
        return {
            "era": self.era,
            "onset": self.onset,
            "window": self.window,
            "told": self.told,
            **lists,
            "symptoms": symptoms,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Fault":
        lists = list(state["subjects"]), list(state["signals"]), [Symptom(*each) for each in state["symptoms"]]
        return cls(state["era"], state["onset"], state["window"], state["told"], *lists)


def _weigh(design: Design, symptoms: list[Symptom], terms: NDArray[np.float64], tick: int) -> None:
    probes = np.array([each.probe for each in symptoms])
    counts = design.measures[probes] == Measure.RECORDS
    sides, shifts = np.array([each.side for each in symptoms]), np.array([each.shift for each in symptoms])
    now = np.stack([terms[ABOVE, probes], terms[BELOW, probes], terms[LOW + sides, probes]])
    now[2] = _followed(now[2], now[1], shifts, counts)
    wide = terms[HIGH - sides, probes]
    now = np.vstack([now, wide])
    faulty, quiet = np.array([each.faulty for each in symptoms]).T, np.array([each.quiet for each in symptoms]).T + now
    usual = quiet[2] / quiet[1]
    # Half a record keeps a share that was always faulty, or traffic that was wholly lost, from being certain.
    level = np.where(design.shares[probes], (faulty[0] + 0.5) / (faulty[1] + 1), faulty[0] / faulty[1])
    factor = (faulty[0] + 0.5) / (faulty[3] + 0.5)

    def odds_of(sums: NDArray[np.float64]) -> NDArray[np.float64]:
        seen, usual = sums[0] / sums[1], sums[2] / sums[1]
        broken = np.where(counts, factor * sums[3] / sums[1], level)
        return sums[1] / 2 * (divergence(design, probes, seen, broken) - divergence(design, probes, seen, usual))

    odds, last = odds_of(quiet), odds_of(now)
    # Where the usual value has itself come round to the fault's, nothing is left to see.
    odds = np.where(((level > usual) != sides) & ~counts, np.inf, odds)
    for place, each in enumerate(symptoms):
        if counts[place] and (factor[place] * now[3, place] > now[2, place]) != sides[place]:
            continue
        if odds[place] > 0 and (last[place] > -_RECOVERY or odds[place] == np.inf):
            each.quiet_since = each.quiet_since if each.quiet_ticks else tick
            each.quiet, each.quiet_ticks = quiet[:, place].tolist(), each.quiet_ticks + 1
        else:
            each.faulty, each.quiet, each.quiet_ticks = (faulty + quiet)[:, place].tolist(), [0.0, 0.0, 0.0, 0.0], 0
        patience = min(max(each.window, _LEAST_QUIET), _MOST_QUIET)
        sure = odds[place] >= _RECOVERY and each.quiet[0 if counts[place] and not each.side else 1] >= _SOUND_RECORDS
        each.over = each.quiet_ticks >= patience and bool(sure or each.quiet_ticks >= LONGEST)


def _followed(
    usual: NDArray[Any], below: NDArray[Any], shift: NDArray[Any] | float, counts: Any
) -> NDArray[np.float64]:
    return np.where(counts, usual * (1 + shift), usual + shift * below)


def locate(
    design: Design, recent: Recent, probe: int, side: int, edge: float, window: int, tick: int, clear_from: int
) -> tuple[int, Symptom]:
    """The likeliest onset of a step that a window ending with `tick` shows beyond `edge` (Hinkley 1970)."""
    counts = design.measures[probe] == Measure.RECORDS
    first = max(tick + 1 - min(2 * window + 2, LONGEST), clear_from)
    # Row i adds up the last i + 1 ticks.
    sums = np.cumsum(recent.terms[recent.at(first, tick + 1), :, probe][::-1], axis=0)
    above, below, usual = sums[:, ABOVE], sums[:, BELOW], sums[:, HIGH if side else LOW]
    own = window - 1
    shift = edge * below[own] / max(usual[own], 1e-9) - 1 if counts and usual[own] >= 1 else 0.0
    shift = shift if counts else edge - usual[own] / below[own]
    usual, records = _followed(usual, below, shift, counts), np.maximum(below, 1e-9)
    squares = below * divergence(design, np.full(len(sums), probe), above / records, usual / records)
    best = int(np.argmax(squares * ((above > usual) == side) + (below > 0)))
    faulty = [float(above[best]), float(below[best]), float(usual[best]), float(sums[best, LOW if side else HIGH])]
    return tick - best, Symptom(probe, side, float(shift), window, 0.0, faulty)


@dataclass(frozen=True)
class Settled:
    """A fault that became the norm at `tick`, and ended the `eras` of its `subjects`.

    It moved `probe` most, from `former` to `level`.
    """

    tick: int
    subjects: list[int]
    eras: list[int]
    probe: int
    former: float
    level: float

    def undone(self, design: Design, terms: NDArray[np.float64]) -> bool:
        """Whether a window with these `terms` (4, probes) is back where the stream was before the fault."""
        above, below, low, high = terms[:, self.probe].tolist()
        if not below:
            return False
        if design.measures[self.probe] == Measure.RECORDS:
            return above > high if self.former > self.level else 0 < above < low
        return abs(above / below - self.former) < abs(self.level - self.former) / 2

    def state(self) -> list[Any]:
        return [self.tick, self.subjects, self.eras, self.probe, self.former, self.level]
